"""Launches the walk of ordered rows down the tree of the ordered columns."""

from collections.abc import Sequence
from typing import NamedTuple

from lazyred.arrays import Array, Memory
from lazyred.runtime.pruning.trees import built
from lazyred.runtime.routines import Call, Launcher
from lazyred_codegen.arithmetic import ceil_div
from lazyred_codegen.pruning.routines import Pruner
from lazyred_codegen.pruning.walk import Walking
from lazyred_codegen.routines import Routine

_TYPICAL_COLUMNS = 4096
"""How many a team visits is not known before. This sizes the tasks of a CPU's threads."""


class Orders(NamedTuple):
    """Indices, as contiguous int64 arrays of shape (entries, count), beside the call's own."""

    rows: Array
    columns: Array


class Walker(NamedTuple):
    """One pass, as a walk."""

    call: Call
    pruner: Pruner
    share: float
    """Of a sum's magnitudes, what each skipped column may have."""
    skips: bool = True
    """If not, it has ranges, and visits all of their pairs."""

    @property
    def team_size(self) -> int:
        return self.call.placement.executor.compiler.team_size(self.pruner.lane_dtype)

    @property
    def _routine(self) -> Routine:
        if self.call.pattern is None:
            return self.pruner.walk
        return self.pruner.sparse_walk if self.skips else self.pruner.sweep

    def run(
        self,
        orders: Orders,
        outputs: Sequence[Memory],
        counts_pairs: bool,
        gate: Array | None = None,
    ) -> Array | None:
        """Fills the outputs, if there are any. It may return the pairs that each team evaluated.

        A `gate` is one int64 on the GPU. If that is 0, the usual kernel runs in place of the walk.
        """
        call, pattern = self.call, self.call.pattern
        rows, columns = orders.rows.shape[-1], orders.columns.shape[-1]
        words, teams = None, ceil_div(rows, self.team_size)
        if pattern is not None:
            words, teams = pattern.work_list(rows, self.team_size)
        visits = [call.empty((*call.shape.batch, teams), "int64")] if counts_pairs else []

        def launches(launcher: Launcher, arrays: Sequence[int], addresses: Sequence[int]) -> None:
            row_order, column_order, *gates = arrays
            results = addresses[: len(outputs)]
            tree = built(launcher, self.pruner.tree, columns, column_order)
            numbers = Walking(
                order=row_order,
                rows=rows,
                all_rows=call.shape.rows,
                columns=columns,
                packed=tree.packed,
                boxes=tree.boxes,
                leaves=tree.leaves,
                work_list=0 if words is None else launcher.space.copy(words),
                visits=addresses[-1] if visits else 0,
                gate=gates[0] if gates else 0,
                share=self.share,
            )
            cost = min(columns, _TYPICAL_COLUMNS) * call.computation.program.work_per_pair
            sizes = {"K": call.shape.K, "pool": call.shape.pool if results else 0}
            launcher.launch(
                self._routine, numbers, items=teams, cost=4 * cost, outputs=results, **sizes
            )
            if gates:
                launcher.unless_open(gates[0], call, results)

        arrays = [*orders, *([] if gate is None else [gate])]
        call.run(launches, list(map(call.placement.library.memory, arrays)), [*outputs, *visits])
        return visits[0].owner if visits else None
