"""A reduction on one CUDA block: terms staged in shared memory, and a register tile per thread."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

from lazyred_codegen.cuda.source import CudaBuilder
from lazyred_codegen.formula.graph import Node
from lazyred_codegen.kernel.evaluate import SUM_BLOCK, Place
from lazyred_codegen.kernel.values import Pointer, Value
from lazyred_codegen.skeletons.plan import SizeClass, Tile
from lazyred_codegen.skeletons.reduction import WIDE_UNROLL, Index, Skeleton
from lazyred_codegen.skeletons.tasks import Span

PADDING = 4
"""Elements after each line of a transposed tile: fewer bank conflicts, and still aligned."""
_VECTOR = 4
"""Neighbours that a thread takes together, to read them with one instruction."""


class CudaSkeleton(Skeleton):
    builder: CudaBuilder

    @property
    def _thread(self) -> Value:
        return self.builder.builtin("threadIdx.x")

    def end_phase(self) -> None:
        self.builder.barrier()

    def begin_rows(self) -> None:
        pass

    def row_tiles(self, height: int) -> Iterator[list[Index]]:
        plan, rows = self.plan, self.task.rows
        count = plan.lanes if plan.size_class is SizeClass.LONG_ROWS else plan.block_rows
        for first in self._dealt_out(count, height * plan.lanes):
            offsets = [first + n * plan.lanes for n in range(height)]
            yield [Index(offset, rows.at(offset)) for offset in offsets]

    def _dealt_out(self, count: int, step: int, unroll: int = 1) -> Iterator[Value]:
        """This thread's share of range(count). Whole warps sit out, so that votes are complete."""
        builder, thread = self.builder, self._thread
        if count > step:
            for first in builder.loop(0, count, step, unroll):
                yield first + thread
        else:
            with builder.when(thread < count) if count < step else nullcontext(), builder.scope():
                yield thread

    def staged_columns(self, block: Span) -> Iterator[Index]:
        for offset in self._dealt_out(self.plan.block_columns, self.plan.lanes, unroll=2):
            yield Index(offset, block.at(offset))

    def pair_offset(self, row: Value, column: Value) -> Value:
        return column * self.plan.block_rows + row

    def tabulated_columns(self, block: Span) -> Value:
        return self.builder.offset(self.plan.block_columns)

    def reduce_long_row(self, row: Value, columns: Span) -> None:
        lanes, thread = self.plan.lanes, self._thread
        for block in columns.pieces(lanes * self.plan.block_columns):
            offsets = self.builder.loop(thread, block.length, lanes, unroll=8)
            places = (Place(row, block.first + offset) for offset in offsets)
            self.sweep_long_row(thread, block.first + thread, places)

    def _thread_tile(self, tile: Tile, across: int) -> tuple[list[Value], list[Value]]:
        """This thread's rows, and its share of `across` columns or components."""

        def share(position: Value, count: int, total: int) -> list[Value]:
            run = min(count, _VECTOR)
            return [
                position * run + (n // run * (total * run // count) + n % run) for n in range(count)
            ]

        down, rows = self.plan.block_rows // tile.rows, self.plan.block_rows
        thread = self._thread
        return share(thread % down, tile.rows, rows), share(thread // down, tile.across, across)

    def _stage(
        self,
        terms: dict[Node, Pointer],
        side: Span,
        place: Callable[[Value], Place],
        chunk: Span,
        shape: tuple[int, int],
        strides: tuple[int, int],
    ) -> None:
        """Fills a tile of `shape` (points, components). Neighbouring threads read along a point."""
        (points, components), thread = shape, self._thread
        at_once = self.plan.lanes // components
        component = thread % components
        whole = chunk.at(component)
        for first in self.builder.loop(0, points, at_once, unroll=16 if len(terms) < 3 else 1):
            point = first + thread // components
            with self.builder.when(point < points) if points % at_once else nullcontext():
                for term, buffer in terms.items():
                    value = self.evaluator.value(term, whole, place(side.at(point)))
                    buffer[point * strides[0] + component * strides[1]] = value

    def contract(self, step: Node, buffer: Pointer, block: Span) -> None:
        builder, plan = self.builder, self.plan
        terms = self.program.wide_terms(step.args)
        of_rows = {term: self.allot(term, plan.staged_elements[0]) for term in terms.of_rows}
        of_columns = {term: self.allot(term, plan.staged_elements[1]) for term in terms.of_columns}
        row_offsets, column_offsets = self._thread_tile(plan.contraction_tile, plan.block_columns)
        rows = [Index(offset, self.task.rows.at(offset)) for offset in row_offsets]
        columns = [Index(offset, block.at(offset)) for offset in column_offsets]
        sides: list[
            tuple[dict[Node, Pointer], Span, Callable[[Value], Place], int, list[Index]]
        ] = [
            (of_rows, self.task.rows, Place, plan.block_rows, rows),
            (of_columns, block, _column_place, plan.block_columns, columns),
        ]
        width = self.arguments.width_of(step.args[0])
        for summed in Span(builder.constant(0, "int64"), width).pieces(SUM_BLOCK):
            with self.contraction_tile(step, buffer, rows, columns, summed.first < 1) as include:
                for chunk in summed.pieces(plan.chunk):
                    for staged, side, place, points, _ in sides:
                        shape, strides = (points, plan.chunk), (1, points + PADDING)
                        self._stage(staged, side, place, chunk, shape, strides)
                    builder.barrier()
                    for offset in builder.loop(0, chunk.length, unroll=WIDE_UNROLL):
                        component = chunk.first + offset
                        for staged, _, place, points, indices in sides:
                            for index in indices:
                                at = offset * (points + PADDING) + index.local
                                self.provide_chunk(staged, place(index.whole), {component: at})
                        include(component)
                    builder.barrier()

    def reduce_wide(self, block: Span) -> None:
        plan, window = self.plan, self.task.components
        terms = self.program.wide_terms(self.program.roots)
        staged = {
            term: self.allot(term, plan.staged_output_elements[1]) for term in terms.of_columns
        }
        row_offsets, offsets = self._thread_tile(plan.output_tile, plan.output_chunk)
        rows = [Index(offset, self.task.rows.at(offset)) for offset in row_offsets]
        for chunk in window.pieces(plan.output_chunk):
            shape = (plan.block_columns, plan.output_chunk)
            self._stage(staged, block, _column_place, chunk, shape, (plan.output_chunk, 1))
            self.builder.barrier()
            kept = [Index(chunk.first - window.first + k, chunk.at(k)) for k in offsets]
            for term in terms.of_rows:
                for row in rows:
                    for component in kept:
                        self.evaluator.value(term, component.whole, Place(row.whole))

            def place(row: Index, column: Index, kept: list[Index] = kept) -> Place:
                line = column.local * plan.output_chunk
                lying = {k.whole: line + offset for k, offset in zip(kept, offsets, strict=True)}
                self.provide_chunk(staged, _column_place(column.whole), lying)
                return self.place(row, column, narrow_terms=False)

            self.sweep(rows, kept, block, 1, place)
            self.builder.barrier()


def _column_place(column: Value) -> Place:
    return Place(None, column)
