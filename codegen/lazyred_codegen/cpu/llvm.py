"""The kernel language, spelled as LLVM IR with explicit vectors."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from lazyred_codegen.cpu.functions import emit_function
from lazyred_codegen.cpu.machine import Cpu
from lazyred_codegen.dtypes import ITEM_BYTES, is_float
from lazyred_codegen.kernel.builder import COMPARISONS, Builder
from lazyred_codegen.kernel.values import Pointer, Value, Variable

# The instruction for floats, then for integers.
_INSTRUCTIONS = {
    "add": ("fadd", "add"),
    "subtract": ("fsub", "sub"),
    "multiply": ("fmul", "mul"),
    "divide": ("fdiv", ""),
    "approximate_divide": ("fdiv", ""),
    "quotient": ("", "udiv"),
    "remainder": ("", "urem"),
    "and": ("", "and"),
    "or": ("", "or"),
    "xor": ("", "xor"),
    "shift_left": ("", "shl"),
    "shift_right": ("", "ashr"),
    "less": ("fcmp olt", "icmp slt"),
    "less_equal": ("fcmp ole", "icmp sle"),
    "equal": ("fcmp oeq", "icmp eq"),
}
_INTRINSICS = {
    "abs": "fabs",
    "fma": "fma",
    "sqrt": "sqrt",
    "approximate_sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "rint": "rint",
    "trunc": "trunc",
    "copysign": "copysign",
}


def _element(dtype: str) -> str:
    if is_float(dtype):
        return "float" if dtype == "float32" else "double"
    return "i1" if dtype == "bool" else f"i{8 * ITEM_BYTES[dtype]}"


@dataclass
class Module:
    """The functions of one kernel."""

    cpu: Cpu
    lanes: int
    declarations: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)

    def text(self) -> str:
        # Without these, LLVM halves 512-bit vectors on processors that prefer 256.
        bits = 8 * self.cpu.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        attributes = f"attributes #0 = {{ nounwind {widths} }}\n"
        return "\n".join([*self.declarations.values(), *self.definitions.values(), attributes])


class _Run(NamedTuple):
    start: Pointer
    stride: Value
    length: Value
    """Lanes beyond it repeat the last element."""


def _read_lane(element: Pointer, lane: int, vector: Value) -> Value:
    builder = vector.builder
    assert isinstance(builder, LlvmBuilder)
    text = f"insertelement {builder.typed(vector)}, {builder.typed(element[0])}, i32 {lane}"
    return builder.value(text, vector.dtype, True)


def _write_lane(element: Pointer, lane: int, vector: Value) -> Value:
    assert isinstance(vector.builder, LlvmBuilder)
    element[0] = vector.builder.lane(vector, lane)
    return vector


class LlvmBuilder(Builder):
    """Writes one function of a module."""

    counter = "int64"
    read_ahead = 0
    """While this is set, a read of an operand also prefetches what lies that many elements on."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module
        self.cpu = module.cpu
        self.lanes = module.lanes
        self._allocations: list[str] = []
        self._spans: dict[str, tuple[Value, Value]] = {}

    def define(self, name: str, header: str, result: str = "void") -> None:
        """Adds what was written to the module, as a function."""
        body = "\n  ".join([*self._allocations, *self.lines, f"ret {result}"])
        self.module.definitions[name] = f"define {header} #0 {{\n  {body}\n}}\n"

    def type_of(self, dtype: str, varying: bool) -> str:
        return f"<{self.lanes} x {_element(dtype)}>" if varying else _element(dtype)

    def typed(self, value: Value) -> str:
        return f"{self.type_of(value.dtype, value.varying)} {value.text}"

    def instruction(self, text: str) -> str:
        name = self.fresh_name("%v")
        self.lines.append(f"{name} = {text}")
        return name

    def value(self, instruction: str, dtype: str, varying: bool) -> Value:
        return Value(self, self.instruction(instruction), dtype, varying)

    def external(self, name: str, result: str, arguments: Sequence[str]) -> str:
        """The call of an intrinsic or of the C library. Each argument is a type and a value."""
        types = (
            argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split()[0]
            for argument in arguments
        )
        self.module.declarations[name] = f"declare {result} @{name}({', '.join(types)})"
        return f"call {result} @{name}({', '.join(arguments)})"

    def subroutine(
        self, name: str, body: Callable[..., Value], values: Sequence[Value], inline: bool
    ) -> Value:
        """Calls `body`, generated once for the module. It returns a value like its first."""
        like = values[0]
        result = self.type_of(like.dtype, like.varying)
        name = f"{name}.{self._suffix(like.dtype, like.varying)}"
        if name not in self.module.definitions:
            inner = LlvmBuilder(self.module)
            inputs = [Value(inner, f"%x{n}", v.dtype, v.varying) for n, v in enumerate(values)]
            signature = f"{result} @{name}({', '.join(map(self.typed, inputs))})"
            header = f"internal {signature} {'alwaysinline' if inline else 'noinline'}"
            inner.define(name, header, self.typed(body(*inputs)))
        call = f"call {result} @{name}({', '.join(map(self.typed, values))})"
        return self.value(call, like.dtype, like.varying)

    def _suffix(self, dtype: str, varying: bool) -> str:
        element = f"{'f' if is_float(dtype) else 'i'}{8 * ITEM_BYTES[dtype]}"
        return f"v{self.lanes}{element}" if varying else element

    def spell(self, number: float, dtype: str) -> str:
        if dtype == "bool":
            return "true" if number else "false"
        if not is_float(dtype):
            return str(number)
        if dtype == "float32" and math.isfinite(number):
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex().upper()

    def emit_operation(self, name: str, values: Sequence[Value]) -> Value:
        first = values[0]
        real = is_float(first.dtype)
        if name in _INSTRUCTIONS:
            text = f"{_INSTRUCTIONS[name][not real]} {self.typed(first)}, {values[1].text}"
            return self.value(text, "bool" if name in COMPARISONS else first.dtype, first.varying)
        if name in ("minimum", "maximum"):
            a, b = values
            return self.select(a < b if name == "minimum" else a > b, a, b)
        if name == "negate" and real:
            return self.value(f"fneg {self.typed(first)}", first.dtype, first.varying)
        if name == "negate":
            return 0 - first
        if name == "abs" and not real:
            return self.maximum(first, -first)
        if name == "fma" and not self.cpu.has_fma:
            return first * values[1] + values[2]
        if name in _INTRINSICS:
            intrinsic = f"llvm.{_INTRINSICS[name]}.{self._suffix(first.dtype, first.varying)}"
            result = self.type_of(first.dtype, first.varying)
            call = self.external(intrinsic, result, [self.typed(value) for value in values])
            return self.value(call, first.dtype, first.varying)
        # Functions always run on vectors, so that a scalar gets the same bits as a lane.
        vector = emit_function(self, name, [self.conform(v, v.dtype, True) for v in values])
        return vector if first.varying else self.lane(vector, 0)

    def emit_select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        operands = ", ".join(map(self.typed, (condition, chosen, otherwise)))
        return self.value(f"select {operands}", chosen.dtype, chosen.varying)

    def emit_cast(self, value: Value, dtype: str) -> Value:
        unsigned = value.dtype == "bool" or value.dtype.startswith("u")
        widens = value.dtype == "bool" or ITEM_BYTES[dtype] > ITEM_BYTES[value.dtype]
        result = self.type_of(dtype, value.varying)
        if is_float(value.dtype) and not is_float(dtype):
            # Out of range, fptosi gives poison; frozen, it is merely some integer.
            converted = self.instruction(f"fptosi {self.typed(value)} to {result}")
            return self.value(f"freeze {result} {converted}", dtype, value.varying)
        if is_float(value.dtype):
            how = "fpext" if widens else "fptrunc"
        elif is_float(dtype):
            how = "uitofp" if unsigned else "sitofp"
        else:
            how = "trunc" if not widens else "zext" if unsigned else "sext"
        return self.value(f"{how} {self.typed(value)} to {result}", dtype, value.varying)

    def reinterpret(self, value: Value, dtype: str) -> Value:
        text = f"bitcast {self.typed(value)} to {self.type_of(dtype, value.varying)}"
        return self.value(text, dtype, value.varying)

    # Lanes.

    def spread(self, value: Value) -> Value:
        if value.literal is not None:
            return Value(self, f"splat ({self.typed(value)})", value.dtype, True, value.literal)

        def emit() -> Value:
            vector = self.type_of(value.dtype, True)
            text = f"insertelement {vector} poison, {self.typed(value)}, i32 0"
            first = self.value(text, value.dtype, True)
            return self.shuffle(first, first, [0] * self.lanes)

        return self.once(("spread", value.text), emit)

    def lane(self, vector: Value, number: Value | int) -> Value:
        if not vector.varying:
            return vector
        text = f"extractelement {self.typed(vector)}, {self.typed(self.offset(number))}"
        return self.value(text, vector.dtype, False)

    def lane_numbers(self, dtype: str = "int64") -> Value:
        numbers = ", ".join(f"{_element(dtype)} {number}" for number in range(self.lanes))
        return Value(self, f"<{numbers}>", dtype, True)

    def shuffle(self, a: Value, b: Value, order: Sequence[int]) -> Value:
        mask = f"<{self.lanes} x i32> <{', '.join(f'i32 {number}' for number in order)}>"
        return self.value(f"shufflevector {self.typed(a)}, {self.typed(b)}, {mask}", a.dtype, True)

    def transpose(self, square: Pointer) -> None:
        """Exchanges lanes and vectors in as many consecutive vectors as there are lanes."""
        half, vectors = self.lanes // 2, [square[n * self.lanes] for n in range(self.lanes)]
        low = [lane // 2 + lane % 2 * self.lanes for lane in range(self.lanes)]
        for _ in range(half.bit_length()):
            vectors = [
                self.shuffle(a, b, [number + shift for number in low])
                for a, b in zip(vectors[:half], vectors[half:], strict=True)
                for shift in (0, half)
            ]
        for n, vector in enumerate(vectors):
            square[n * self.lanes] = vector

    def any(self, condition: Value) -> Value:
        if not condition.varying:
            return condition
        bits = self.instruction(f"bitcast {self.typed(condition)} to i{self.lanes}")
        return self.value(f"icmp ne i{self.lanes} {bits}, 0", "bool", False)

    vote = any

    def consecutive(self, first: Value, stop: Value) -> Value:
        run = self.minimum(first + self.lane_numbers(), stop - 1)
        self._spans[run.text] = (first, stop)
        return run

    # Memory.

    def declare(self, dtype: str, varying: bool) -> str:
        name = self.fresh_name("%variable")
        self._allocations.append(f"{name} = alloca {self.type_of(dtype, varying)}")
        return name

    def read_variable(self, variable: Variable) -> Value:
        text = f"load {self.type_of(variable.dtype, variable.varying)}, ptr {variable.text}"
        return self.value(text, variable.dtype, variable.varying)

    def write_variable(self, variable: Variable, value: Value) -> None:
        self.lines.append(f"store {self.typed(value)}, ptr {variable.text}")

    def local_array(self, dtype: str, length: int) -> Pointer:
        name = self.fresh_name("%array")
        self._allocations.append(f"{name} = alloca [{length * ITEM_BYTES[dtype]} x i8], align 64")
        return Pointer(self, name, dtype)

    def argument(self, position: int) -> Value:
        table = Pointer(self, "%table", "int64")
        return self.once(("argument", position), lambda: table[position])

    def pointer(self, address: Value, dtype: str) -> Pointer:
        text = f"inttoptr {self.typed(address)} to ptr"
        return Pointer(self, self.once(text, lambda: self.instruction(text)), dtype)

    def advance(self, pointer: Pointer, offset: Value) -> str:
        if offset.literal == 0 and not offset.varying:
            return pointer.text
        element = f"i{8 * ITEM_BYTES[pointer.dtype]}"
        text = f"getelementptr {element}, ptr {pointer.text}, {self.typed(offset)}"
        return self.once(text, lambda: self.instruction(text))

    def retype(self, pointer: Pointer, dtype: str) -> str:
        return pointer.text

    def _lane_addresses(self, pointer: Pointer, offset: Value) -> str:
        if pointer.per_lane:
            offset = offset + self.lane_numbers(offset.dtype)
        return f"<{self.lanes} x ptr> {self.advance(pointer, offset)}"

    def load(self, pointer: Pointer, offset: Value) -> Value:
        dtype = pointer.dtype
        if dtype == "bool":
            return self.load(pointer.view("uint8"), offset).to("bool")
        if not offset.varying:
            address = f"ptr {self.advance(pointer, offset)}, align {ITEM_BYTES[dtype]}"
            text = f"load {self.type_of(dtype, pointer.per_lane)}, {address}"
            return self.value(text, dtype, pointer.per_lane)
        vector = self.type_of(dtype, True)
        everywhere = self.typed(self.conform(True, "bool", True))
        arguments = [self._lane_addresses(pointer, offset), "i32 1", everywhere, f"{vector} poison"]
        gather = f"llvm.masked.gather.{self._suffix(dtype, True)}.v{self.lanes}p0"
        return self.value(self.external(gather, vector, arguments), dtype, True)

    def store(self, pointer: Pointer, offset: Value, value: Value, where: Value | None) -> None:
        dtype = pointer.dtype
        if dtype == "bool":
            self.store(pointer.view("uint8"), offset, value.to("uint8"), where)
        elif offset.varying and where is not None:
            # Few lanes are chosen as a rule, and a scatter costs as much for one as for all.
            for lane, (place, element) in self._active_lanes(where, offset, value):
                self.store(pointer, place + lane if pointer.per_lane else place, element, None)
        elif offset.varying:
            mask = self.typed(self.conform(True, "bool", True))
            arguments = [self.typed(value), self._lane_addresses(pointer, offset), "i32 1", mask]
            scatter = f"llvm.masked.scatter.{self._suffix(dtype, True)}.v{self.lanes}p0"
            self.lines.append(self.external(scatter, "void", arguments))
        else:
            if where is not None:
                value = self.select(where, value, self.load(pointer, offset))
            address = f"ptr {self.advance(pointer, offset)}, align {ITEM_BYTES[dtype]}"
            self.lines.append(f"store {self.typed(value)}, {address}")

    def _active_lanes(self, mask: Value, *values: Value) -> Iterator[tuple[Value, list[Value]]]:
        """A loop over the lanes in which `mask` holds, with what each has of `values`."""
        tables = [self.local_array(value.dtype, self.lanes) for value in values]
        for table, value in zip(tables, values, strict=True):
            table.across_lanes()[0] = value
        mask = self.conform(mask, "bool", True)
        bits = self.instruction(f"bitcast {self.typed(mask)} to i{self.lanes}")
        left = self.variable_from(self.value(f"zext i{self.lanes} {bits} to i64", "int64", False))
        for leave_if in self.repeat():
            lanes = left.get()
            leave_if(lanes.equals(0))
            first = self.external("llvm.cttz.i64", "i64", [self.typed(lanes), "i1 true"])
            lane = self.value(first, "int64", False)
            yield lane, [table[lane] for table in tables]
            left.set(lanes & (lanes - 1))

    def _as_run(self, array: Pointer, terms: Sequence[tuple[Value, Value]]) -> _Run | None:
        """None unless the lanes' elements are evenly spaced."""
        varying = [term for term in terms if term[0].varying]
        if len(varying) != 1 or varying[0][0].text not in self._spans:
            return None
        ((coordinate, stride),) = varying
        first, stop = self._spans[coordinate.text]
        others = self.element_offset([term for term in terms if not term[0].varying])
        return _Run(array + (others + self.minimum(first, stop - 1) * stride), stride, stop - first)

    def _walk(
        self, name: str, run: _Run, visit: Callable[[Pointer, int, Value], Value], vector: Value
    ) -> Value:
        """Visits each lane's element in turn: faster than most CPUs' gather and scatter."""

        def body(vector: Value, address: Value, stride: Value, length: Value) -> Value:
            inner = vector.builder
            element = inner.pointer(address, run.start.dtype)
            for lane in range(self.lanes):
                vector = visit(element, lane, vector)
                element += inner.select(length > lane + 1, stride, 0)
            return vector

        address = self.value(f"ptrtoint ptr {run.start.text} to i64", "int64", False)
        values = [vector, address, run.stride, run.length]
        return self.subroutine(f"{name}.{run.start.dtype}", body, values, inline=False)

    def read_element(self, array: Pointer, terms: Sequence[tuple[Value, Value]]) -> Value:
        run = self._as_run(array, terms)
        if run is None:
            return super().read_element(array, terms)
        element = self.variable(0, array.dtype, varying=True)
        for is_contiguous in self._either(run.stride.equals(1) & (run.length >= self.lanes)):
            if is_contiguous:
                element.set(run.start.across_lanes()[0])
                if self.read_ahead:
                    ahead = [f"ptr {(run.start + self.read_ahead).text}", "i32 0", "i32 2", "i32 1"]
                    self.lines.append(self.external("llvm.prefetch.p0", "void", ahead))
            else:
                element.set(self._walk("read", run, _read_lane, element.get()))
        return element.get()

    def write_element(
        self, array: Pointer, terms: Sequence[tuple[Value, Value]], value: Value
    ) -> None:
        run = self._as_run(array, terms)
        if run is None:
            super().write_element(array, terms, value)
            return
        for is_contiguous in self._either(run.stride.equals(1) & (run.length >= self.lanes)):
            if is_contiguous:
                run.start.across_lanes()[0] = value
            else:
                self._walk("write", run, _write_lane, self.conform(value, array.dtype, True))

    def fetch_and_add(self, pointer: Pointer, offset: Value, amount: Value) -> Value:
        if not amount.varying:
            address = f"ptr {self.advance(pointer, offset)}"
            text = f"atomicrmw add {address}, {self.typed(amount)} monotonic"
            return self.value(text, "int64", False)
        before = self.local_array("int64", self.lanes)
        before.across_lanes()[0] = 0
        for lane, parts in self._active_lanes(amount > 0, offset, amount):
            before[lane] = self.fetch_and_add(pointer, *parts)
        return before.across_lanes()[0]

    def load_shared(self, pointer: Pointer) -> Value:
        """A word that another thread may be writing."""
        return self.value(f"load atomic i64, ptr {pointer.text} monotonic, align 8", "int64", False)

    # Control flow.

    def _jump(self, to: str, then_write: str) -> None:
        self.lines += [f"br label %{to}", f"{then_write}:"]

    def _fork(self, condition: Value, yes: str, no: str, then_write: str) -> None:
        self.lines += [f"br i1 {condition.text}, label %{yes}, label %{no}", f"{then_write}:"]

    def _either(self, condition: Value) -> Iterator[bool]:
        yes, no, end = map(self.fresh_name, ("then", "else", "end"))
        self._fork(condition, yes, no, yes)
        for holds, following in ((True, no), (False, end)):
            with self.scope():
                yield holds
            self._jump(end, following)

    @contextmanager
    def emit_branch(self, condition: Value) -> Iterator[None]:
        body, end = map(self.fresh_name, ("then", "end"))
        self._fork(condition, body, end, body)
        yield
        self._jump(end, end)

    @contextmanager
    def emit_loop(self, start: Value, stop: Value, step: Value, unroll: int) -> Iterator[Value]:
        # Out-of-order cores gain nothing from `unroll`, and it costs compile time.
        counter = self.variable_from(start)
        body, end = map(self.fresh_name, ("loop", "end"))
        self._fork(start < stop, body, end, body)
        index = counter.get()
        yield index
        with self.scope():
            counter.set(index + step)
            self._fork(index + step < stop, body, end, end)

    @contextmanager
    def emit_repeat(self) -> Iterator[Callable[[Value], None]]:
        body, end = map(self.fresh_name, ("repeat", "end"))

        def leave_if(condition: Value) -> None:
            stay = self.fresh_name("stay")
            self._fork(condition, end, stay, stay)

        self._jump(body, body)
        yield leave_if
        self._jump(body, end)
