"""An order of the rows and one of the columns, in which neighbours are mostly close."""

from collections.abc import Sequence
from math import prod

import numpy as np

from lazyred.arrays import HOST, Array, Memory
from lazyred.runtime.pruning.partitions import partitioned
from lazyred.runtime.pruning.sorts import sorted_order
from lazyred.runtime.pruning.walks import Orders, Walker
from lazyred.runtime.routines import Call, Launcher
from lazyred.sparse.pattern import Pattern
from lazyred_codegen.arithmetic import ceil_div, round_up
from lazyred_codegen.cpu.partition import PADDING
from lazyred_codegen.formula.graph import COLUMN, ROW
from lazyred_codegen.pruning.routines import POINTS_OF_AN_ITEM, Pruner, Sampling
from lazyred_codegen.pruning.tree import LEAF

_UNCUT = np.zeros((1, 2), np.int64)


def orders_of(walker: Walker, rows: range, columns: range) -> Orders:
    """Of those points. Under ranges they are all, and each stays within its blocks."""
    call, pruner, team_size = walker.call, walker.pruner, walker.team_size
    library, home, _ = call.placement
    pattern = call.pattern
    if not pruner.meetings or (pattern is not None and home != HOST):
        return as_given(call, rows, columns)
    tables = _coordinates(call.at_home(), pruner, {ROW: rows, COLUMN: columns})
    if home != HOST:
        sides = zip(tables, (rows, columns), strict=True)
        places = [(sorted_order(library, home, t[:, :-1, : len(p)]), p) for t, p in sides]
        return Orders(*(order * points.step + points.start for order, points in places))

    of_rows, of_columns = map(library.to_numpy, tables)
    is_shared = pattern is None and rows == columns and _agree(of_rows, of_columns, len(rows))
    row_starts, column_starts = (_UNCUT, _UNCUT) if pattern is None else _starts(pattern, call)
    row_order = column_order = partitioned(of_rows, len(rows), row_starts, min(LEAF, team_size))
    if not is_shared:
        column_order = partitioned(of_columns, len(columns), column_starts, LEAF)
    return Orders(library.on_device(row_order, HOST), library.on_device(column_order, HOST))


def as_given(call: Call, rows: range, columns: range) -> Orders:
    (library, home, _), entries = call.placement, prod(call.shape.batch)

    def order(points: range) -> Array:
        places = library.arange(entries * len(points), home) % len(points)
        return (places * points.step + points.start).reshape(entries, -1)

    return Orders(order(rows), order(columns))


def _agree(a: Array, b: Array, count: int) -> bool:
    """As they do for one set of points. A short look first spares the others a long one."""
    return all(np.array_equal(a[:, :-1, :n], b[:, :-1, :n]) for n in (1, count))


def _starts(pattern: Pattern, call: Call) -> tuple[Array, Array]:
    """Teams are counted from the first row of their block, and leaves from the first column."""
    rows, columns = (
        np.setdiff1d(np.append(ends, 0), length)
        for ends, length in ((pattern.rows, call.shape.rows), (pattern.columns, call.shape.columns))
    )
    return np.stack([rows, rows], 1), np.stack([columns, 0 * columns], 1)


def _coordinates(call: Call, pruner: Pruner, sides: dict[int, range]) -> list[Array]:
    """For each side, the table that `Sampling` describes."""
    lines = (prod(call.shape.batch), len(pruner.meetings) + 1)
    tables: list[Memory] = [
        call.empty((*lines, round_up(len(points), LEAF) + PADDING), pruner.coordinate_dtype)
        for points in sides.values()
    ]

    def launches(launcher: Launcher, _: Sequence[int], outputs: Sequence[int]) -> None:
        for (axis, points), table, output in zip(sides.items(), tables, outputs, strict=True):
            launcher.launch(
                pruner.coordinates[axis],
                Sampling(points.start, points.step, points=len(points), stride=table.shape[-1]),
                items=ceil_div(len(points), POINTS_OF_AN_ITEM),
                cost=16 * lines[1] * POINTS_OF_AN_ITEM,
                outputs=[output],
            )

    call.run(launches, (), tables)
    return [table.owner for table in tables]
