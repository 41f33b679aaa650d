"""Runs a job on arrays: chooses the device, makes the outputs, and launches."""

from collections.abc import Sequence
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

from lazyred.arrays import HOST, Array, Library, Memory
from lazyred.runtime.cache import Memo
from lazyred.runtime.executor import Compiler, Shape
from lazyred.sparse.pattern import Pattern
from lazyred.sparse.ranges import Ranges
from lazyred_codegen.computation import BRACKETS, Computation, Job, prepare
from lazyred_codegen.reducers.bracket import TALLIES

_computations: Memo[Computation] = Memo(512)


class Placement(NamedTuple):
    library: Library
    home: int
    """The device of the operands and the results."""
    runs_on: int


class Call(NamedTuple):
    """A job, and all that running it takes but the operands."""

    job: Job
    batch: tuple[int, ...]
    rows: int
    """The length of the kept axis; for "listed", 1."""
    columns: int
    placement: Placement
    pool: int = 0
    ranges: Ranges | None = None
    """With the kept axis as rows."""

    def pattern(self) -> Pattern | None:
        return None if self.ranges is None else self.ranges.pattern(self.rows, self.columns)

    def output_shape(self, width: int) -> tuple[int, ...]:
        if self.job.method == "values":
            return (*self.batch, self.rows, self.columns, width)
        if self.job.method == "listed":
            return (*self.batch, self.columns, 1, width)
        if self.job.method in ("Kmin", "Kmax"):
            return (*self.batch, self.rows, self.job.ranks, width)
        return (*self.batch, self.rows, width)


def new_outputs(call: Call, computation: Computation) -> list[Memory]:
    library, home, _ = call.placement
    width = computation.program.width
    if call.job.method not in BRACKETS:
        shape = call.output_shape(width)
        return [library.empty(shape, dtype, home) for dtype in computation.outputs]
    groups = (*call.batch, call.rows if call.job.method == "bracket rows" else 1, width)
    tallies = library.empty((*groups, len(TALLIES)), "int64", home)
    pool = library.empty((*groups, call.pool), computation.outputs[1], home)
    tallies.owner[...], pool.owner[...] = 0, inf
    return [tallies, pool]


def computation_of(job: Job) -> Computation:
    return _computations.get(job, partial(prepare, job))


def compiler_for(target: str) -> Compiler:
    if target == "cpu":
        from lazyred.runtime import cpu

        return cpu.executor().compiler
    from lazyred.runtime.nvrtc import CudaCompiler

    return CudaCompiler(str(target))


def execute(call: Call, operands: Sequence[Any]) -> list[Array]:
    """The job's outputs. Operands are arrays of shape (*batch, a, b, width), or numbers."""
    library, home, runs_on = call.placement
    if home != HOST and runs_on == HOST:
        on_host = [o if isinstance(o, int | float) else library.on_host(o) for o in operands]
        results = execute(
            call._replace(placement=Placement(library.host_library, HOST, HOST)), on_host
        )
        return [library.on_device(result, home) for result in results]

    computation = computation_of(call.job)
    outputs = new_outputs(call, computation)
    if prod(outputs[0].shape):
        inputs = [o if isinstance(o, int | float) else library.memory(o) for o in operands]
        shape = Shape(
            call.batch, call.rows, call.columns, call.job.ranks, call.pool, call.pattern()
        )
        run = (
            _run_on_cpu if runs_on == HOST else _run_in_place if home != HOST else _run_by_transfer
        )
        run(computation, inputs, shape, outputs, call.placement)
    return [output.owner for output in outputs]


def _run_on_cpu(
    computation: Computation, inputs: list[Any], shape: Shape, outputs: list[Memory], _: Placement
) -> None:
    from lazyred.runtime import cpu

    cpu.executor().run(computation, inputs, shape, [o.address for o in outputs], cpu.HostSpace())


def _run_in_place(
    computation: Computation, inputs: list[Any], shape: Shape, outputs: list[Memory], at: Placement
) -> None:
    from lazyred.runtime import cuda

    executor, space = cuda.executor(at.home), cuda.LibrarySpace(at.library, at.home)
    with executor.gpu:
        executor.run(computation, inputs, shape, [output.address for output in outputs], space)


def _run_by_transfer(
    computation: Computation, inputs: list[Any], shape: Shape, outputs: list[Memory], at: Placement
) -> None:
    from lazyred.runtime import cuda, transfer

    executor, space = cuda.executor(at.runs_on), transfer.TransferSpace()
    with executor.gpu:
        try:
            uploaded = [space.upload(o) if isinstance(o, Memory) else o for o in inputs]
            addresses = [space.room_for(output, is_filled=shape.pool > 0) for output in outputs]
            executor.run(computation, uploaded, shape, addresses, space)
            for address, output in zip(addresses, outputs, strict=True):
                space.download(address, output)
        finally:
            space.release()
