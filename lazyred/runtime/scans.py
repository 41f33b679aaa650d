"""Runs a scan on arrays of shape (outer, length, inner)."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from lazyred.arrays import HOST, Array, Library, Memory
from lazyred.runtime.cache import Memo
from lazyred.runtime.dispatch import Placement
from lazyred.runtime.executor import Executor, Shape, Space
from lazyred_codegen.kernel.scan import Method, Scan
from lazyred_codegen.scans import ScanComputation, passes, prepare

PART_OF = {"complex64": "float32", "complex128": "float64"}

_computations: Memo[ScanComputation] = Memo(128)


class ScanCall(NamedTuple):
    """All that running a scan takes but the operands: x, then w and m if the method has them."""

    method: Method
    dtype: str
    """Of the result."""
    fast_math: bool
    placement: Placement


def _parts(library: Library, operands: Sequence[Array]) -> list[Array]:
    return [
        part
        for array in operands
        for part in ((array.real, array.imag) if library.describe(array)[0] in PART_OF else [array])
    ]


def computation_of(call: ScanCall, operands: Sequence[Array]) -> ScanComputation:
    library = call.placement.library
    stored = tuple(library.describe(part)[0] for part in _parts(library, operands))
    dtype, parts = (PART_OF[call.dtype], 2) if call.dtype in PART_OF else (call.dtype, 1)
    scan = Scan(call.method, dtype, parts, stored, call.fast_math)
    return _computations.get(scan, partial(prepare, scan))


def new_outputs(call: ScanCall, shape: Sequence[int]) -> list[Memory]:
    library, home, _ = call.placement
    dtypes = [call.dtype]
    if call.method is Method.LOG_AND_STATE:
        dtypes += [PART_OF.get(call.dtype, call.dtype), call.dtype]
    return [library.empty(shape, dtype, home) for dtype in dtypes]


def execute(call: ScanCall, operands: Sequence[Array]) -> list[Array]:
    library, home, runs_on = call.placement
    if home != HOST and runs_on == HOST:
        on_host = call._replace(placement=Placement(library.host_library, HOST, HOST))
        results = execute(on_host, [library.on_host(operand) for operand in operands])
        return [library.on_device(result, home) for result in results]

    outputs = new_outputs(call, operands[0].shape)
    if prod(operands[0].shape):
        inputs = [library.memory(part) for part in _parts(library, operands)]
        _run_where_placed(computation_of(call, operands), inputs, outputs, call.placement)
    return [output.owner for output in outputs]


def _run_where_placed(
    computation: ScanComputation, inputs: list[Memory], outputs: list[Memory], at: Placement
) -> None:
    addresses = [output.address for output in outputs]
    if at.runs_on == HOST:
        from lazyred.runtime import cpu

        _run(cpu.executor(), computation, inputs, addresses, cpu.HostSpace())
        return
    from lazyred.runtime import cuda, transfer

    executor = cuda.executor(at.runs_on)
    with executor.gpu:
        if at.home != HOST:
            _run(executor, computation, inputs, addresses, cuda.LibrarySpace(at.library, at.home))
            return
        space = transfer.TransferSpace()
        try:
            addresses = [space.room_for(output, is_filled=False) for output in outputs]
            _run(executor, computation, [space.upload(part) for part in inputs], addresses, space)
            for address, output in zip(addresses, outputs, strict=True):
                space.download(address, output)
        finally:
            space.release()


def _run(
    executor: Executor,
    computation: ScanComputation,
    inputs: Sequence[Memory],
    outputs: Sequence[int],
    space: Space,
) -> None:
    outer, length, inner = inputs[0].shape
    for numbers in passes(computation.scan, outer, length, inner, space.allocate):
        shape = Shape((), 1, outer * numbers.chunks * inner)
        executor.run(computation, [*inputs, *numbers], shape, outputs, space)
