"""Launches the kernel that selects within each row of a formula."""

from collections.abc import Sequence
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from lazyred.arrays import Array, Memory
from lazyred.runtime import room, threads
from lazyred.runtime.cache import Memo
from lazyred.runtime.executor import Compiler, Shape
from lazyred.runtime.routines import Call, Launcher
from lazyred_codegen.arithmetic import ceil_div, round_up
from lazyred_codegen.computation import Computation
from lazyred_codegen.dtypes import ITEM_BYTES, is_float
from lazyred_codegen.routines import Routine, routine, with_numbers
from lazyred_codegen.selection import networks
from lazyred_codegen.selection.lines import PADDING, Lines, Selection
from lazyred_codegen.selection.questions import Selecting

SCRATCH_BYTES = 256 << 20
"""For the lines of all teams. One team always gets its own."""
FEWEST_SORTED_ROWS = 8
_WARPS_THAT_FILL = 8192
_LONGEST_RUN = 16
"""Of groups that one team takes together, since neighbouring rows may share cache lines."""


class Wanted(NamedTuple):
    """For all groups alike, or with their axes (*batch, rows, width) in front. They are arrays of
    NumPy or of the call's library, and contiguous."""

    ordinals: Array
    """(questions, 2), in ascending order. Each pair is one ordinal twice, or two neighbours."""
    shares: Array | None = None
    """(questions,). With them, results are interpolated."""
    propagates: bool = False
    """Whether a group with a NaN is asked for its last value instead."""
    with_places: bool = False


class Found(NamedTuple):
    """Of shape (*batch, rows, width, questions, 2). A group of no values has NaN, at -1."""

    neighbours: Array
    results: Array | None
    """Without the last axis. It may be None although there were shares."""
    places: Array | None


_routines: Memo[Routine] = Memo(512)


def _lane_dtype(computation: Computation) -> str:
    return "float32" if ITEM_BYTES[computation.outputs[0]] == 4 else "float64"


def _new_routine(
    computation: Computation, sorts: bool, with_places: bool, contract: Any
) -> Routine:
    program, signature, lanes = computation.program, computation.signature, _lane_dtype(computation)
    if sorts:
        network = partial(networks.Network, program, with_places)
        return routine(
            lambda *at: network(*at).emit(), with_numbers(signature, networks.Sorting), lanes
        )
    selection = partial(Selection, program, with_places, contract)
    return routine(
        lambda table, _, item: selection(table, item).emit(), with_numbers(signature, Lines), lanes
    )


def _is_sorted_by_lanes(call: Call) -> bool:
    is_short = call.shape.columns <= networks.LONGEST_ROW and call.pattern is None
    return is_short and call.shape.rows >= FEWEST_SORTED_ROWS


def _routine(call: Call, wanted: Wanted, compiler: Compiler) -> Routine:
    # A GPU's lanes read their own vectors: its shared memory has room for one contraction only.
    contract = compiler.target.contract if compiler.kind == "cpu" else None
    key = (call.computation, _is_sorted_by_lanes(call), wanted.with_places, contract)
    return _routines.get(key, partial(_new_routine, *key))


def computations(call: Call, wanted: Wanted, compiler: Compiler) -> list[Computation]:
    """All that it launches."""
    return [
        *(prelude.computation for prelude in call.computation.preludes),
        _routine(call, wanted, compiler),
    ]


def new_outputs(call: Call, wanted: Wanted) -> list[Memory | None]:
    """In the order of `Found`."""
    (library, home, _), (dtype,) = call.placement, call.computation.outputs
    shape = (
        *call.shape.batch,
        call.shape.rows,
        call.computation.program.width,
        *wanted.ordinals.shape[-2:],
    )
    room.check("what these quantiles hold", 3 * prod(shape) * ITEM_BYTES[dtype], home)
    interpolates = wanted.shares is not None and is_float(dtype)
    return [
        library.empty(shape, dtype, home),
        library.empty(shape[:-1], dtype, home) if interpolates else None,
        library.empty(shape, "int64", home) if wanted.with_places else None,
    ]


@cache
def _network(length: int) -> bytes:
    return np.array(networks.network(length) or [(0, 0)], "int32").tobytes()


def _sort(launcher: Launcher, call: Call, kernel: Routine, asked: Selecting) -> None:
    network = _network(asked.columns)
    numbers = networks.Sorting(asked, launcher.space.copy(network), len(network) // 8)
    items = ceil_div(
        asked.rows, launcher.executor.compiler.team_size(_lane_dtype(call.computation))
    )
    cost = asked.width * (
        numbers.exchanges + asked.columns * call.computation.program.work_per_pair
    )
    launcher.launch(kernel, numbers, items=items, cost=4 * cost)


def _select(launcher: Launcher, call: Call, kernel: Routine, asked: Selecting) -> None:
    executor, space, pattern = launcher.executor, launcher.space, call.pattern
    groups, work_list = asked.entries * asked.rows * asked.width, 0
    longest = asked.columns if pattern is None else int(pattern.counts(asked.rows).max(initial=0))
    if pattern is not None:
        work_list = space.copy(pattern.work_list(asked.rows, 1)[0])
    length = round_up(longest + PADDING, PADDING)
    size = 2 * length * ITEM_BYTES[call.computation.outputs[0]]
    teams = 2 * threads.get_num_threads() if executor.compiler.kind == "cpu" else _WARPS_THAT_FILL
    teams = max(1, min(teams, groups, SCRATCH_BYTES // size))
    run = max(1, min(_LONGEST_RUN, groups // (4 * teams)))
    numbers = Lines(asked, space.allocate(teams * size), length, run, work_list)
    work = call.pairs * (call.computation.program.work_per_pair + 24 * asked.width) + 4096 * groups
    cost = executor.compiler.item_columns(work // (16 * teams))
    launch = executor.planned(kernel, Shape((), teams, cost))
    executor.launch(
        launch.over(launcher.batch, [*launcher.operands, *asked, *numbers[1:]], ()), space
    )


def execute(call: Call, wanted: Wanted) -> tuple[Found, str]:
    """With the name of the method."""
    outputs, library = new_outputs(call, wanted), call.placement.library
    kernel, sorts = (
        _routine(call, wanted, call.placement.executor.compiler),
        _is_sorted_by_lanes(call),
    )
    tables = [table for table in wanted[:2] if table is not None]
    is_on_host = isinstance(wanted.ordinals, np.ndarray)

    def launches(launcher: Launcher, arrays: Sequence[int], addresses: Sequence[int]) -> None:
        if is_on_host:
            start = launcher.space.copy(b"".join([table.tobytes() for table in tables]))
            arrays = [start, start + tables[0].nbytes]
        following, (batch, rows, columns, *_) = iter(addresses), call.shape
        asked = Selecting(
            *(
                prod(batch),
                rows,
                columns,
                call.computation.program.width,
                wanted.ordinals.shape[-2],
            ),
            *(arrays[0], arrays[-1], int(wanted.ordinals.ndim > 2), int(wanted.propagates)),
            *(0 if output is None else next(following) for output in outputs),
        )
        (_sort if sorts else _select)(launcher, call, kernel, asked)

    made = [output for output in outputs if output is not None]
    if 0 not in made[0].shape:
        call.run(launches, [] if is_on_host else list(map(library.memory, tables)), made)
    found = Found(*(None if output is None else output.owner for output in outputs))
    return found, "a sorting network for each lane" if sorts else "a line for each team"
