"""A pass in which each rank keeps its rows, and the shards of the columns come by in turn."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lazyred.algorithms import euclidean_filter
from lazyred.algorithms.merging import merged, shifted
from lazyred.distributed.ranks import Part, Partition, Ranks
from lazyred.distributed.shards import array_leaves, counted_from, point_dim
from lazyred.engine import Engine, Rehearsal
from lazyred.operands import Frame, Operand
from lazyred.operands.saved import save_operands, saved_operands
from lazyred.runtime.cache import Memo
from lazyred_codegen import gradients
from lazyred_codegen.computation import Job
from lazyred_codegen.dtypes import is_float
from lazyred_codegen.formula.graph import COLUMN, ROW, Node, transposed
from lazyred_codegen.formula.listing import Listing, from_listing
from lazyred_codegen.gradients import DIFFERENTIABLE_OUTPUT, NEEDED_OUTPUT, Derived

_backward_passes: Memo[list[Derived]] = Memo(512)


class Pass(NamedTuple):
    """A reduction over the columns. `engine` works on this rank's own device."""

    engine: Engine
    method: str
    batch: tuple[int, ...]
    K: int = 1
    pool: int = 0

    def is_differentiated(self, formulas: Sequence[Node]) -> bool:
        has_derivative = self.method in DIFFERENTIABLE_OUTPUT and is_float(formulas[0].dtype)
        return has_derivative and self.engine.is_tracked(formulas)

    def room_for(self, formulas: Sequence[Node], rows: int, columns: int) -> list[Tensor]:
        rehearsal = Rehearsal(self.engine.placement, self.engine.fast_math)
        frame, count = Frame(self.batch, rows, columns), min(self.K, max(1, columns))
        return rehearsal.reduce(self.method, formulas, frame, COLUMN, count, self.pool)

    def of_block(self, formulas: Sequence[Node], rows: range, columns: range) -> list[Tensor]:
        """The leaves hold these rows and columns. Indices are those of the whole."""
        engine, method, count = self.engine, self.method, min(self.K, max(1, len(columns)))
        if not (rows and columns) and method not in DIFFERENTIABLE_OUTPUT:
            return self.room_for(formulas, len(rows), len(columns))
        formulas = counted_from(formulas, {ROW: rows, COLUMN: columns})
        frame = Frame(self.batch, len(rows), len(columns))
        search = engine, formulas[0], frame, COLUMN
        if method in ("min", "Kmin") and euclidean_filter.pays(*search, count):
            outputs = euclidean_filter.nearest(*search, method, count)
        else:
            outputs = engine.reduce(method, formulas, frame, COLUMN, count, self.pool)
        return shifted(engine, method, outputs, columns.start)

    def joined(self, earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        if not (earlier and later):
            return earlier or later
        plain = Engine(self.engine.placement, self.engine.fast_math)
        return merged(plain, self.method, self.K, earlier, later)

    def of_blocks(self, rows: range, blocks: Iterable[tuple[range, list[Node]]]) -> list[Tensor]:
        """The columns ascend and wrap around once. The two runs join last, for the sake of ties."""
        runs: list[list[Tensor]] = [[], []]
        first = None
        for columns, formulas in blocks:
            if columns:
                first = columns.start if first is None else first
                run = int(columns.start >= first)
                runs[run] = self.joined(runs[run], self.of_block(formulas, rows, columns))
            del formulas  # Its shard is freed before room is made for another.
        return self.joined(*runs)


class Ring(NamedTuple):
    """Every leaf along an axis holds this rank's part of it."""

    ranks: Ranks
    rows: Partition
    columns: Partition

    def reduce(self, work: Pass, formulas: Sequence[Node]) -> list[Tensor]:
        listing, operands = work.engine._numbered(formulas)
        if work.is_differentiated(formulas):
            apply: Any = _RingPass.apply
            return list(apply(self, work, listing, *operands))
        with torch.no_grad():
            return self.run(work, listing, operands)

    def run(self, work: Pass, listing: Listing, operands: Sequence[Any]) -> list[Tensor]:
        blocks = (
            (columns, formulas_over(listing, present))
            for columns, present in visits(self.ranks, self.columns, listing, operands)
        )
        return work.of_blocks(self.rows[self.ranks.own], blocks)


def travellers(listing: Listing) -> dict[int, int]:
    """The slots of the columns' operands, each with the dimension of its points."""
    leaves = array_leaves(from_listing(listing))
    return {leaf.detail.source: point_dim(leaf) for leaf in leaves if leaf.axes == COLUMN}


def formulas_over(listing: Listing, operands: Iterable[Any]) -> list[Node]:
    return from_listing(listing, [Operand(value) for value in operands])


def visits(
    ranks: Ranks, columns: Partition, listing: Listing, operands: Sequence[Any]
) -> Iterator[tuple[range, list[Any]]]:
    """All columns, a piece at a time, and the operands with those columns in place of our own."""
    dims = travellers(listing)
    parts = [Part(operands[slot], dim) for slot, dim in dims.items()]
    for span, held in ranks.circulate(parts, columns):
        present = [*(dict(enumerate(operands)) | dict(zip(dims, held, strict=True))).values()]
        yield span, present
        present.clear()  # The caller's name for it must not keep a shard that has left.


class _RingPass(torch.autograd.Function):
    """Saves only this rank's shards. A parameter's gradient is this rank's share of it."""

    @staticmethod
    def forward(
        ctx: Any, ring: Ring, work: Pass, listing: Listing, *operands: Any
    ) -> tuple[Tensor, ...]:
        outputs, method = ring.run(work, listing, operands), work.method
        ctx.ring, ctx.work, ctx.position = ring, work, DIFFERENTIABLE_OUTPUT[method]
        ctx.job = Job(listing, method, len(work.batch), work.engine.fast_math)
        ctx.mark_non_differentiable(*(o for n, o in enumerate(outputs) if n != ctx.position))
        save_operands(
            ctx, [*operands, outputs[NEEDED_OUTPUT[method]] if method in NEEDED_OUTPUT else None]
        )
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        """For the columns' gradients it is the rows that travel, with their cotangents."""
        *operands, output = saved_operands(ctx)
        along_rows = [
            o if o is None else o[..., None, :] for o in (output, cotangents[ctx.position])
        ]
        table, wanted = [*operands, *along_rows], tuple(ctx.needs_input_grad[3:])
        engine = Engine(ctx.work.engine.placement, ctx.job.fast_math)
        results: dict[int, Tensor] = {}
        key = ctx.job, wanted, COLUMN
        for derived in _backward_passes.get(key, partial(gradients.backward, *key)):
            formulas = formulas_over(derived.job.listing, [table[slot] for slot in derived.slots])
            ring = ctx.ring
            if derived.job.axis == ROW:
                formulas, ring = transposed(formulas), Ring(ring.ranks, ring.columns, ring.rows)
            (sums,) = ring.reduce(Pass(engine, "sum", ctx.work.batch), formulas)
            parts = sums.split([piece.width for piece in derived.pieces], -1)
            for (slot, roles, _), part in zip(derived.pieces, parts, strict=True):
                part = part.unsqueeze(-3 if roles[1] else -2).sum_to_size(operands[slot].shape)
                results[slot] = results[slot] + part if slot in results else part
        for slot in gradients.attached_slots(ctx.job) - results.keys():
            if wanted[slot]:
                results[slot] = torch.zeros_like(operands[slot])
        return None, None, None, *map(results.get, range(len(operands)))
