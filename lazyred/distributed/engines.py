"""The engines on which the algorithms run, unchanged, over sharded leaves."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lazyred.arrays import Array
from lazyred.distributed import replicas
from lazyred.distributed.listed import Pairs
from lazyred.distributed.ranks import Partition, Ranks, partition_of
from lazyred.distributed.ring import Pass, Ring
from lazyred.distributed.shards import Sharded, array_leaves, partitions_in, point_dim, with_arrays
from lazyred.engine import Engine
from lazyred.operands import Frame
from lazyred_codegen.formula.graph import COLUMN, ROW, Node, transposed


class _ShardedEngine(Engine):
    holds_every_point = False

    def __init__(self, local: Engine, ranks: Ranks) -> None:
        super().__init__(local.placement, local.fast_math)
        self._local, self._ranks = local, ranks

    def opaque(
        self, procedure: Callable[[Node, Frame], Sequence[Array]], formula: Node, frame: Frame
    ) -> Sequence[Array]:
        with torch.no_grad():
            return procedure(formula, frame)


class RingEngine(_ShardedEngine):
    """Both axes are sharded. The algorithm sees this rank's kept points, and all reduced ones."""

    def __init__(self, local: Engine, ranks: Ranks, kept: Partition) -> None:
        super().__init__(local, ranks)
        self._kept = kept
        self._searched: list[Sharded] = []

    @staticmethod
    def _own_parts(formulas: Sequence[Node]) -> list[Node]:
        def own(leaf: Node) -> Any:
            value = leaf.detail.source.value
            return value.part.tensor if isinstance(value, Sharded) else value

        return with_arrays(formulas, own)

    def reduce(
        self,
        method: str,
        formulas: Sequence[Node],
        frame: Frame,
        axis: int,
        count: int = 1,
        pool: int = 0,
    ) -> list[Array]:
        if axis == ROW:
            formulas, frame = transposed(formulas), frame.transposed()
        if (columns := partitions_in(formulas).get(COLUMN)) is None:
            return self._local.reduce(method, formulas, frame, COLUMN, count, pool)
        work = Pass(self._local, method, frame.batch, count, pool)
        if self._searched:
            self._anyone_searches(True)
            return work.of_blocks(range(frame.length(ROW)), self._blocks(formulas))
        return Ring(self._ranks, self._kept, columns).reduce(work, self._own_parts(formulas))

    def listed(self, formula: Node, frame: Frame, i: Array, j: Array, mask: Array = None) -> Array:
        if not (partitions := partitions_in([formula])):
            return self._local.listed(formula, frame, i, j, mask)
        ((axis, columns),) = partitions.items()
        if axis == ROW:
            (formula,), frame, i, j = transposed([formula]), frame.transposed(), j, i
        pairs = Pairs(self._local, self._ranks, frame, range(frame.length(ROW)), columns, i, j)
        return pairs.values(*self._own_parts([formula]))

    def opaque(
        self, procedure: Callable[[Node, Frame], Sequence[Array]], formula: Node, frame: Frame
    ) -> Sequence[Array]:
        """A search's passes depend on its data, so they differ from rank to rank.

        The same shards therefore travel in every pass, and go round until no rank needs another.
        """
        values = [leaf.detail.source.value for leaf in array_leaves([formula])]
        self._searched = list(dict.fromkeys(v for v in values if isinstance(v, Sharded)))
        results = super().opaque(procedure, formula, frame)
        while self._searched and self._anyone_searches(False):
            for _ in self._circulate():
                pass
        self._searched = []
        return results

    def _anyone_searches(self, we_do: bool) -> bool:
        return [1] in self._ranks.table([int(we_do)])

    def _circulate(self) -> Iterator[tuple[range, list[Tensor]]]:
        return self._ranks.circulate([s.part for s in self._searched], self._searched[0].stored)

    def _blocks(self, formulas: Sequence[Node]) -> Iterator[tuple[range, list[Node]]]:
        places = {id(sharded.part): n for n, sharded in enumerate(self._searched)}
        values = [leaf.detail.source.value for leaf in array_leaves(formulas)]
        counted = next(value for value in values if isinstance(value, Sharded)).counted

        def block(stored: range, held: list[Tensor]) -> tuple[range, list[Node]]:
            span = counted(stored)

            def present(leaf: Node) -> Any:
                value = leaf.detail.source.value
                if isinstance(value, Sharded):
                    return value.points(stored, held[places[id(value.part)]])
                is_whole = leaf.axes == COLUMN
                return value.narrow(point_dim(leaf), span.start, len(span)) if is_whole else value

            return span, with_arrays(formulas, present)

        return (block(stored, held) for stored, held in self._circulate())


class ReplicatingEngine(_ShardedEngine):
    """Every rank gets the whole result of each pass, so all take the same steps."""

    def _own_parts(self, formulas: Sequence[Node], cuts: Mapping[int, Partition]) -> list[Node]:
        ranks = self._ranks

        def own(leaf: Node) -> Any:
            value = leaf.detail.source.value
            if isinstance(value, Sharded):
                return value.points(value.stored[ranks.own], value.part.tensor)
            if leaf.axes in cuts:
                return replicas.own_part(ranks, cuts[leaf.axes], point_dim(leaf), value)
            return replicas.shared(ranks, value)

        return with_arrays(formulas, own)

    def reduce(
        self,
        method: str,
        formulas: Sequence[Node],
        frame: Frame,
        axis: int,
        count: int = 1,
        pool: int = 0,
    ) -> list[Array]:
        if axis == ROW:
            formulas, frame = transposed(formulas), frame.transposed()
        if not (cuts := partitions_in(formulas)):
            return self._local.reduce(method, formulas, frame, COLUMN, count, pool)
        ranks, work = self._ranks, Pass(self._local, method, frame.batch, count, pool)
        rows, columns = (
            cuts.get(side, (range(frame.length(side)),) * ranks.count) for side in (ROW, COLUMN)
        )
        with torch.set_grad_enabled(work.is_differentiated(formulas)):
            own = self._own_parts(formulas, cuts)
            if len(cuts) == 2:
                outputs = Ring(ranks, rows, columns).reduce(work, own)
            else:
                outputs = work.of_block(own, rows[ranks.own], columns[ranks.own])
            if ROW in cuts and method != "bracket pairs":
                return [self._gathered(rows, len(frame.batch), output) for output in outputs]
            total: list[Tensor] = []
            for partial in self._partials(work, own, outputs, frame, cuts.get(ROW, columns)):
                total = work.joined(total, partial)
            return total

    def _gathered(self, partition: Partition, dim: int, own: Tensor) -> Tensor:
        whole: Tensor = replicas.gathered(self._ranks, partition, dim, own)
        return whole

    def _partials(
        self, work: Pass, formulas: list[Node], own: list[Tensor], frame: Frame, cut: Partition
    ) -> Iterator[list[Tensor]]:
        """Each rank's outputs, in rank order."""
        ranks = self._ranks
        if torch.is_grad_enabled():
            # An empty rank counts too: its backward pass must take the same steps as the others'.
            one_each = partition_of([1] * ranks.count)
            stacks = [self._gathered(one_each, 0, output[None]).unbind() for output in own]
            yield from map(list, zip(*stacks, strict=True))
            return
        for rank, span in enumerate(cut):
            if span:
                is_ours = rank == ranks.own
                room = own if is_ours else work.room_for(formulas, frame.length(ROW), len(span))
                yield [ranks.broadcast(tensor, rank) for tensor in room]

    def listed(self, formula: Node, frame: Frame, i: Array, j: Array, mask: Array = None) -> Array:
        if not (cuts := partitions_in([formula])):
            return self._local.listed(formula, frame, i, j, mask)
        if ROW not in cuts:
            return self.listed(transposed([formula])[0], frame.transposed(), j, i)
        ranks = self._ranks
        pairs = Pairs(self._local, ranks, frame, cuts[ROW][ranks.own], cuts.get(COLUMN), i, j)
        return replicas.total(ranks, pairs.values(*self._own_parts([formula], cuts)))
