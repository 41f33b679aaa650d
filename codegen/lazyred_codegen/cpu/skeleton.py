"""A reduction on one CPU thread: SIMD lanes, register tiles, and terms packed into scratch."""

from collections.abc import Iterator, Sequence
from functools import partial

from lazyred_codegen.cpu.llvm import LlvmBuilder
from lazyred_codegen.formula.graph import Node
from lazyred_codegen.kernel.evaluate import Place
from lazyred_codegen.kernel.values import Pointer, Value
from lazyred_codegen.skeletons.reduction import Index, Skeleton, strided
from lazyred_codegen.skeletons.tasks import Span


class CpuSkeleton(Skeleton):
    builder: LlvmBuilder

    def end_phase(self) -> None:
        pass

    def _lanes_of(self, span: Span, offset: Value) -> Index:
        return Index(offset, self.builder.consecutive(span.first + offset, span.stop))

    def row_tiles(self, height: int) -> Iterator[list[Index]]:
        rows, lanes = self.task.rows, self.plan.lanes
        for first in self.builder.loop(
            0, rows.padded_length(self.plan.row_granule), height * lanes
        ):
            yield [self._lanes_of(rows, first + n * lanes) for n in range(height)]

    def staged_columns(self, block: Span) -> Iterator[Index]:
        for offset in self.builder.loop(0, block.length, self.plan.lanes):
            yield self._lanes_of(block, offset)

    def pair_offset(self, row: Value, column: Value) -> Value:
        return row * self.plan.block_columns + column * self.plan.lanes

    def begin_rows(self) -> None:
        terms, height = self.program.narrow_terms.of_rows, self.plan.block_rows
        self._row_terms = {t: self.allot(t, t.width * height).across_lanes() for t in terms}
        for (row,) in self.row_tiles(1):
            for term, buffer in self._row_terms.items():
                for component in range(term.width):
                    value = self.evaluator.value(term, component, Place(row.whole))
                    buffer[row.local + component * height] = value

    def hoist_row(self, row: Index) -> None:
        for term, buffer in self._row_terms.items():
            reader = strided(buffer, row.local, self.plan.block_rows)
            self.evaluator.provide(term, Place(row.whole), reader)
        super().hoist_row(row)

    def reduce_long_row(self, row: Value, columns: Span) -> None:
        builder, lanes = self.builder, self.plan.lanes
        lane_zero = builder.offset(0)
        ragged = columns.first + columns.length // lanes * lanes
        for block in Span(columns.first, ragged).pieces(lanes * self.plan.block_columns):
            starts = builder.loop(block.first, block.stop, lanes)
            places = (Place(row, builder.consecutive(start, block.stop)) for start in starts)
            self.sweep_long_row(lane_zero, block.first + builder.lane_numbers(), places)
        with builder.when(ragged < columns.stop):
            rest = (Place(row, column) for column in builder.loop(ragged, columns.stop))
            self.sweep_long_row(lane_zero, ragged, rest, per_lane=False)

    # Wide terms are read along their components, where arrays are contiguous.

    @property
    def _column_stride(self) -> int:
        return self.plan.staged_elements[1] // self.plan.block_columns

    def _allot_chunks(self, roots: Sequence[Node]) -> list[dict[Node, Pointer]]:
        terms = self.program.wide_terms(roots)
        of_rows, of_columns = self.plan.staged_elements
        return [
            {term: self.allot(term, of_rows).across_lanes() for term in terms.of_rows},
            {term: self.allot(term, of_columns) for term in terms.of_columns},
        ]

    def _chunk_vectors(self, chunk: Span) -> Iterator[Index]:
        length = chunk.padded_length(self.plan.component_granule)
        for offset in self.builder.loop(0, length, self.plan.lanes):
            # A chunk takes too little of each vector for the hardware to see a stream.
            self.builder.read_ahead = self.plan.chunk
            yield self._lanes_of(chunk, offset)
            self.builder.read_ahead = 0

    def _pack_columns(self, terms: dict[Node, Pointer], block: Span, chunk: Span) -> None:
        """As [column][component]."""
        for column in self.builder.loop(0, self.tabulated_columns(block)):
            place = Place(None, block.at(column))
            for component in self._chunk_vectors(chunk):
                for term, buffer in terms.items():
                    start = buffer.across_lanes() + column * self._column_stride
                    start[component.local] = self.evaluator.value(term, component.whole, place)

    def _pack_rows(self, terms: dict[Node, Pointer], rows: Sequence[Index], chunk: Span) -> None:
        """As [vector of rows][component][lane]: each square of lanes x lanes is transposed."""
        builder, lanes = self.builder, self.plan.lanes
        for term, buffer in terms.items():
            for first in builder.loop(0, len(rows) * lanes, lanes):
                for component in self._chunk_vectors(chunk):
                    square = buffer + (first * self.plan.chunk + component.local * lanes)
                    for lane in builder.loop(0, lanes):
                        place = Place(self.task.rows.at(rows[0].local + first + lane))
                        square[lane * lanes] = self.evaluator.value(term, component.whole, place)
                    builder.transpose(square)

    def _provide_rows(
        self, terms: dict[Node, Pointer], rows: Sequence[Index], components: Sequence[Index]
    ) -> None:
        lanes, chunk = self.plan.lanes, self.plan.chunk
        for n, row in enumerate(rows):
            offsets = {k.whole: k.local * lanes + n * chunk * lanes for k in components}
            self.provide_chunk(terms, Place(row.whole), offsets)

    def _provide_column(
        self, terms: dict[Node, Pointer], column: Index, components: Sequence[Index]
    ) -> None:
        offsets = {k.whole: column.local * self._column_stride + k.local for k in components}
        self.provide_chunk(terms, Place(None, column.whole), offsets)

    def contract(self, step: Node, buffer: Pointer, block: Span) -> None:
        builder, tile = self.builder, self.plan.contraction_tile
        of_rows, of_columns = self._allot_chunks(step.args)
        components = Span(builder.offset(0), self.arguments.width_of(step.args[0]))
        for chunk in components.pieces(self.plan.chunk):
            self._pack_columns(of_columns, block, chunk)
            for rows in self.row_tiles(tile.rows):
                self._pack_rows(of_rows, rows, chunk)
                for first in builder.loop(0, block.length, tile.across):
                    columns = [Index(first + n, block.at(first + n)) for n in range(tile.across)]
                    is_first = chunk.first.equals(0)
                    with self.contraction_tile(step, buffer, rows, columns, is_first) as include:
                        for offset in builder.loop(0, chunk.length):
                            component = Index(offset, chunk.first + offset)
                            self._provide_rows(of_rows, rows, [component])
                            for column in columns:
                                self._provide_column(of_columns, column, [component])
                            include(component.whole)

    def reduce_wide(self, block: Span) -> None:
        tile, window = self.plan.output_tile, self.task.components
        of_rows, of_columns = self._allot_chunks(self.program.roots)

        def place(components: Sequence[Index], row: Index, column: Index) -> Place:
            self._provide_column(of_columns, column, components)
            return self.place(row, column, narrow_terms=False)

        for chunk in window.pieces(self.plan.chunk):
            self._pack_columns(of_columns, block, chunk)
            for rows in self.row_tiles(tile.rows):
                self._pack_rows(of_rows, rows, chunk)
                for first in self.builder.loop(0, chunk.length, tile.across):
                    staged = [Index(first + n, chunk.at(first + n)) for n in range(tile.across)]
                    self._provide_rows(of_rows, rows, staged)
                    kept = [Index(chunk.first - window.first + k.local, k.whole) for k in staged]
                    self.sweep(rows, kept, block, 1, partial(place, staged))
