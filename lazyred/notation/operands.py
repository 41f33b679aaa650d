"""The leaves of a formula: users' arrays and numbers, and the shapes that they imply."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from lazyred.arrays import HOST, Array, Library, device_name
from lazyred.sparse.pattern import Pattern
from lazyred.sparse.ranges import Ranges
from lazyred_codegen.dtypes import ITEM_BYTES, computed_as
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import COLUMN, ROW, Input, Node

if TYPE_CHECKING:
    from lazyred.keops.marks import Marks


class ComplexOperandError(TypeError):
    """Real code met something complex. Operations with a complex meaning catch it and hand over."""

    def __str__(self) -> str:
        operation = self.args[0] if self.args else "this operation"
        return f"{operation} is not defined for complex values: apply it to .real, .imag or abs()"


@dataclass(eq=False, slots=True)
class Operand:
    """An array of shape (*batch, a, b, width), or a number. Two are never merged by value."""

    value: Any
    roams: bool = False
    """A constant in host memory, which follows the other arrays to their library and device."""


class Frame(NamedTuple):
    """What a formula's operands must agree on. None is not yet known."""

    batch: tuple[int, ...] = ()
    ni: int | None = None
    nj: int | None = None
    library: Library | None = None
    device: int | None = None
    ranges: Ranges | None = None
    marks: Marks | None = None

    def length(self, axis: int) -> int:
        size = self.ni if axis == ROW else self.nj
        return 1 if size is None else size

    def shape(self, width: int) -> tuple[int, ...]:
        return (*self.batch, self.length(ROW), self.length(COLUMN), width)

    def resized(self, axis: int, length: int) -> Frame:
        return self._replace(ni=length) if axis == ROW else self._replace(nj=length)

    def transposed(self) -> Frame:
        ranges = self.ranges and self.ranges.transposed()
        marks = self.marks and self.marks.transposed()
        return self._replace(ni=self.nj, nj=self.ni, ranges=ranges, marks=marks)

    def pattern(self, axis: int = COLUMN) -> Pattern | None:
        """What a reduction over `axis` visits, with the kept axis as rows; None for all pairs."""
        if self.ranges is None:
            return None
        if axis == ROW:
            return self.transposed().pattern()
        return self.ranges.pattern(self.length(ROW), self.length(COLUMN))

    def joined(self, other: Frame) -> Frame:
        """Raises a ValueError or TypeError that says what differs."""
        batch, ni, nj, library, device, ranges, marks = other
        if self.ni is not None:
            if ni is not None and ni != self.ni:
                raise ValueError(f"their i axes have lengths {self.ni} and {ni}")
            ni = self.ni
        if self.nj is not None:
            if nj is not None and nj != self.nj:
                raise ValueError(f"their j axes have lengths {self.nj} and {nj}")
            nj = self.nj
        if self.library is not None:
            if library is None or library is self.library or self.library.includes(library):
                library = self.library
            elif not library.includes(self.library):
                raise TypeError(f"they hold arrays of {self.library.name} and of {library.name}")
        if self.device is not None:
            if device is not None and device != self.device:
                devices = f"{device_name(self.device)} and {device_name(device)}"
                raise ValueError(f"their arrays are on different devices, {devices}")
            device = self.device
        if self.ranges is not None:
            if ranges is not None and not ranges.agrees_with(self.ranges):
                raise ValueError("they have different ranges")
            ranges = self.ranges
        if self.marks is not None:
            marks = self.marks.joined(marks)
        if batch != self.batch:
            batch = _broadcast_batches(self.batch, batch)
        return Frame(batch, ni, nj, library, device, ranges, marks)


NO_FRAME = Frame()


def _broadcast_batches(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        raise ValueError(f"their batch dimensions {a} and {b} do not broadcast")
    return tuple(y if x == 1 else x for x, y in reversed(pairs))


def number_leaf(value: float) -> Node:
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        value = float(value)
    return graph.number(Operand(value), "int64" if isinstance(value, int) else "float64")


def array_leaf(array: Array, dtype: str, roles: tuple[int, int], roams: bool = False) -> Node:
    """`array` has the shape (*batch, a, b, width)."""
    read = Input(Operand(array, roams), dtype, roles)
    return graph.array(read, array.shape[-1], computed_as(dtype))


def _checked(array: Array, library: Library) -> tuple[str, int]:
    dtype, device = library.describe(array)
    if dtype not in ITEM_BYTES:
        if dtype in ("complex64", "complex128"):
            raise ComplexOperandError
        raise TypeError(
            f"an array of shape {tuple(array.shape)} has dtype {dtype}, which is not supported: "
            f"convert it to one of {', '.join(ITEM_BYTES)}, complex64, complex128"
        )
    return dtype, device


def _with_three_axes(array: Array, axis: int | None) -> tuple[Array, tuple[int, int]]:
    shape = tuple(array.shape)
    if len(shape) >= 3:
        if axis is not None:
            raise ValueError(
                f"an array of shape {shape} already says which axis it depends on: pass it to "
                "LazyTensor with no axis. Vi and Vj take (M, D) arrays, and Pm takes (D,)"
            )
        if shape[-3] != 1 and shape[-2] != 1:
            raise ValueError(
                f"a LazyTensor takes (..., M, 1, D), (..., 1, N, D) or (..., 1, 1, D), "
                f"not {shape}: "
                "add an axis, as in x[:, None] and y[None]. For a dense operand, use Vij"
            )
        return array, (0 if shape[-3] == 1 else ROW, 0 if shape[-2] == 1 else COLUMN)
    if len(shape) == 2:
        if axis is None or (axis == 2 and shape[0] != 1):
            raise ValueError(
                f"an array of shape {shape} needs an axis: use Vi(x) or x[:, None] to index it by "
                "i, and Vj(x) or x[None] to index it by j"
            )
        return (
            (array[:, None], (ROW, 0))
            if axis == 0
            else (array[None], (0, COLUMN if axis == 1 else 0))
        )
    if axis in (0, 1):
        raise ValueError(
            f"Vi and Vj take arrays of shape (M, D), not {shape}: add an axis, x[:, None]"
        )
    return array[(None,) * (3 - len(shape))], (0, 0)


def _framed(
    array: Array, roles: tuple[int, int], library: Library, dtype: str, device: int | None
) -> tuple[Node, Frame]:
    *batch, a, b, width = array.shape
    if not width:
        raise ValueError(f"an array of shape {tuple(array.shape)} holds vectors of width 0")
    frame = Frame(tuple(batch), a if roles[0] else None, b if roles[1] else None, library, device)
    return array_leaf(array, dtype, roles, roams=device is None), frame


def points(array: Array, axis: int | None, library: Library) -> tuple[Node, Frame, str | None]:
    """A variable of i or of j, or a parameter; with its dtype, unless that is only a scalar's."""
    dtype, device = _checked(array, library)
    is_scalar = array.ndim == 0
    array, roles = _with_three_axes(library.plain(array), axis)
    node, frame = _framed(
        array, roles, library, dtype, None if is_scalar and device == HOST else device
    )
    return node, frame, None if is_scalar else dtype


def pairs(array: Array, library: Library) -> tuple[Node, Frame, str]:
    """A dense operand. An axis of length 1 broadcasts."""
    dtype, device = _checked(array, library)
    if array.ndim < 2:
        raise ValueError(f"Vij takes (M, N) or (..., M, N, D), not {tuple(array.shape)}")
    array = library.plain(array)
    array = array[:, :, None] if array.ndim == 2 else array
    roles = (0 if array.shape[-3] == 1 else ROW, 0 if array.shape[-2] == 1 else COLUMN)
    return (*_framed(array, roles, library, dtype, device), dtype)
