"""The search: bounds each tile of pairs from its codes, and evaluates those that may matter.

Such survivors wait in a queue until each lane has one. They are evaluated by the formula's own
code and handed to the reducer's own, so results have the bits of the usual kernel.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from lazyred_codegen.bounds.formulas import Intervals, bounds
from lazyred_codegen.bounds.intervals import Interval, exactly
from lazyred_codegen.dtypes import greatest, least
from lazyred_codegen.filtering.codes import Coder, Coding, Panel
from lazyred_codegen.filtering.facts import Facts, bound
from lazyred_codegen.filtering.mail import Mail
from lazyred_codegen.filtering.multipliers import (
    Multiplier,
    Register,
    Seat,
    multiplied,
    tile_places,
)
from lazyred_codegen.filtering.subjects import Subject
from lazyred_codegen.formula.graph import COLUMN, ROW, Node
from lazyred_codegen.kernel.arguments import Arguments
from lazyred_codegen.kernel.evaluate import Evaluator, Place
from lazyred_codegen.kernel.values import Pointer, Value, ValueLike
from lazyred_codegen.pruning.terms import provide_components
from lazyred_codegen.reducers.base import Cell, Owner, field_offsets
from lazyred_codegen.routines import is_open, numbers, of_members
from lazyred_codegen.skeletons.tasks import Span

LIMIT_BYTES = 8


class Searching(NamedTuple):
    """The numbers of a search's launch. An item is some rows, with one split of the columns."""

    rows: Panel
    """Each item codes its own, so these have an entry for each split of each batch entry."""
    columns: Panel
    all_rows: Any
    starts: Any
    seals: Any
    """Whether these are the first, and the last, columns that these rows meet."""
    item_rows: Any
    splits: Any
    split_columns: Any
    block_columns: Any
    """Whose codes stay in the cache while all of an item's rows meet them."""
    seed_tiles: Any
    """In each of the K groups of columns from which a selection's limits start. It may be 0."""
    width: Any
    words: Any
    centres: Any
    states: Any
    """[batch entry][split][team of rows][field][slot][row]"""
    limits: Any
    """[batch entry][split][row]"""
    gates: Any
    """Two words: one that only a trial shuts, and one that any search may. So no launch on a GPU
    reads a word that it writes."""
    is_trial: Any
    allowance: Any
    """An item gives up, and shuts its gates, once it has evaluated more pairs than this times the
    root of the share of its columns that it has seen. Most survivors come early."""
    tallies: Any
    """If not 0, where each item adds the pairs that it evaluated to an int64."""


class _States:
    """Those of one batch entry."""

    def __init__(self, subject: Subject, arguments: Arguments, batch: Value) -> None:
        self._reducer, self._arguments, self._batch = subject.reducer, arguments, batch
        self._given = numbers(arguments, Searching)

    def first_row(self, split: ValueLike) -> Value:
        """Its number among those of all entries and splits."""
        first: Value = (self._batch * self._given.splits + split) * self._given.rows.padded
        return first

    def cell(self, first: Value, split: ValueLike) -> Cell:
        """For a team's rows from `first` on."""
        arguments, builder, given = self._arguments, first.builder, self._given
        offsets = field_offsets(self._reducer.fields, arguments, 1)
        start = given.states + (self.first_row(split) + first) * offsets[-1]
        fields = [
            of_members(builder.pointer(start + offset * builder.team_size, field.dtype))
            for field, offset in zip(self._reducer.fields, offsets, strict=False)
        ]
        row, one = first + builder.member(), builder.constant(1, "int64")
        exists = row < given.rows.points
        owner = Owner(self._batch, given.rows.source(row), one - 1, exists, given.all_rows, one)
        return Cell(arguments, tuple(fields), builder.team_size, lambda: owner)


class Search:
    """Emits the work of one item."""

    def __init__(
        self,
        subject: Subject,
        multiplier: Multiplier,
        contract: Callable[[Evaluator, Node, Place], None],
        arguments: Arguments,
        batch: Value,
        item: Value,
    ) -> None:
        builder = self._builder = arguments.builder
        given = self._given = numbers(arguments, Searching)
        self._subject, self._multiplier, self._contract = subject, multiplier, contract
        self._arguments, self._evaluator = arguments, Evaluator(arguments)
        self._batch, self._split = batch, item % given.splits
        self._entries = {ROW: batch * given.splits + self._split, COLUMN: batch}
        first_row = item // given.splits * given.item_rows
        self._rows = Span(
            first_row, builder.minimum(first_row + given.item_rows, given.rows.padded)
        )
        first = self._split * given.split_columns
        self._columns = Span(
            first, builder.minimum(first + given.split_columns, given.columns.points)
        )
        self._states = _States(subject, arguments, batch)
        limits = given.limits + self._states.first_row(self._split) * LIMIT_BYTES
        self._limits = builder.pointer(limits, subject.reducer.dtype)
        self._seat = Seat(builder, multiplier.instruction)
        self._queue = [builder.team_array("int32", 2 * builder.team_size) for _ in (ROW, COLUMN)]
        self._waiting = builder.variable(0, "int32")
        self._evaluated = builder.variable(0, "int64")
        self._gave_up = builder.variable(False, "bool")
        cell_of = partial(self._states.cell, split=self._split)
        self._mail = Mail(subject, multiplier.item_rows, self._rows, cell_of, self._limits)

    def emit(self) -> None:
        builder, given, reducer = self._builder, self._given, self._subject.reducer
        self._evaluator.hoist(self._subject.constants, Place())
        gate = given.gates + 8 * (
            builder.lanes > 1
        )  # A CPU's items wait their turn, so they listen.
        with builder.when(is_open(builder.select(given.is_trial > 0, 0, gate))):
            coding = Coding(given.rows, given.width, given.words, given.centres, 0)
            coder = Coder(
                self._subject, self._multiplier, ROW, self._arguments, coding, self._batch
            )
            for first, cell in self._cells(given.starts):
                coder.emit(self._entries[ROW], first)
                reducer.start(cell)
                of_members(self._limits)[first] = self._subject.sieve.limit(cell)
            builder.team_barrier()
            if self._subject.sieve.is_selection:
                self._seed()
            self._mail.open()
            for rows, columns, is_last in self._tiles():
                self._take(rows, columns, self._survivors(rows, columns), is_last)
            self._mail.close()
            for _, cell in self._cells(given.seals):
                reducer.seal(cell)
        evaluated, zero = self._evaluated.get(), builder.offset(0)
        with builder.when(self._gave_up.get() & builder.is_leader()):
            for gate in builder.loop(1 - given.is_trial, 2):
                builder.fetch_and_add(
                    builder.pointer(given.gates, "int64"), gate, zero.to("int64") - 1
                )
        with builder.when(~given.tallies.equals(0) & builder.is_leader()):
            builder.fetch_and_add(builder.pointer(given.tallies, "int64"), zero, evaluated)

    def _cells(self, is_due: Value) -> Iterator[tuple[Value, Cell]]:
        with self._builder.when(is_due > 0):
            for first in self._builder.loop(*self._rows, self._builder.team_size):
                yield first, self._states.cell(first, self._split)

    def _tiles(self) -> Iterator[tuple[Value, Value, Value]]:
        """The first row and column of each, and whether it is the last."""
        builder, given, tile = self._builder, self._given, self._multiplier.tile
        for first in builder.long_loop(*self._columns, given.block_columns):
            stop = builder.minimum(first + given.block_columns, self._columns.stop)
            done = (stop - self._columns.first).to("float32") / given.split_columns.to("float32")
            allowed = given.allowance.to("float32") * builder.apply("sqrt", done)
            for rows in builder.loop(*self._rows, tile.rows):
                is_last = (rows + tile.rows >= self._rows.stop) & stop.equals(self._columns.stop)
                last = builder.select(is_last, stop - tile.across, stop)
                for columns in builder.loop(
                    first, builder.select(self._gave_up.get(), first, stop), tile.across
                ):
                    yield rows, columns, columns >= last
                self._gave_up.set(
                    self._gave_up.get() | (self._evaluated.get().to("float32") > allowed)
                )

    # Bounding a tile.

    def _read(self, line: Pointer, axis: int, point: Value) -> Value:
        """What each lane has of a line of points, for a register whose first lane has `point`."""
        own = self._seat.read(line, self._multiplier.instruction.c, int(axis == COLUMN))
        return self._builder.once(("fact", line.text, point.text), lambda: own[point])

    def _side(self, axis: int, point: Value) -> tuple[Facts, Value]:
        """Its facts and index. The evaluator learns its narrow terms."""
        narrow = self._subject.narrow[axis]
        panel = self._given.rows if axis == ROW else self._given.columns
        dtypes = [self._subject.product.dtype] * len(Facts._fields)
        lines = panel.fact_lines(
            self._entries[axis], [*dtypes, *(part.term.dtype for part in narrow)]
        )
        values = [self._read(line, axis, point) for line in lines]
        shift = self._seat.shift(self._multiplier.instruction.c, int(axis == COLUMN))
        index = panel.source(point + shift)
        place = Place.along(axis, index)
        provide_components(self._evaluator, place, narrow, values[len(dtypes) :])
        return Facts(*values[: len(dtypes)]), index

    def _bounded(self, rows: Value, columns: Value) -> Iterator[tuple[int, list[Interval]]]:
        """For each of a tile's registers, its row in the tile and its watched inputs."""
        given, line = self._given, self._multiplier.line(self._given.words)
        of_rows = given.rows.lines(self._entries[ROW], line) + rows * line
        of_columns = given.columns.lines(self._batch, line) + columns * line
        for register in multiplied(self._multiplier, of_rows, of_columns, given.words):
            yield register.row, self._intervals(rows, columns, register)

    def _survivors(self, rows: Value, columns: Value) -> Value:
        """For each lane, a bit for each of its registers."""
        builder = self._builder
        bits = builder.conform(0, "int32", varying=True)
        for bit, (row, watched) in enumerate(self._bounded(rows, columns)):
            passes = self._subject.sieve.passes(watched, self._read(self._limits, ROW, rows + row))
            bits |= builder.select(passes, builder.constant(_bit(bit), "int32"), 0)
        return bits

    def _seed(self) -> None:
        """Lowers the limits before any pair is evaluated, since most of the first would be in vain.

        Each of K groups of columns holds a value no greater than the least of its upper bounds.
        """
        builder, given, tile = self._builder, self._given, self._multiplier.tile
        dtype, count = self._limits.dtype, self._arguments["K"]
        whole_tiles = builder.maximum(self._columns.length, 0) // tile.across
        size = builder.minimum(given.seed_tiles, whole_tiles // count) * tile.across
        own_rows = dict.fromkeys(row for row, _ in tile_places(self._multiplier))
        with builder.when((size > 0) & (given.starts > 0)):
            for rows in builder.loop(*self._rows, tile.rows):
                worst = {row: builder.variable(least(dtype), dtype, True) for row in own_rows}
                for group in builder.loop(0, count):
                    best = {row: builder.variable(greatest(dtype), dtype, True) for row in own_rows}
                    first = self._columns.first + group * size
                    for columns in builder.loop(first, first + size, tile.across):
                        for row, (value,) in self._bounded(rows, columns):
                            high = builder.select(value.nan, greatest(dtype), value.high)
                            best[row].set(builder.minimum(high, best[row].get()))
                    for row in own_rows:
                        worst[row].set(builder.maximum(best[row].get(), worst[row].get()))
                self._lower({rows + row: limit.get() for row, limit in worst.items()})

    def _lower(self, limits: dict[Value, Value]) -> None:
        """The lanes that share a row take turns."""
        builder, instruction = self._builder, self._multiplier.instruction
        own = self._seat.read(self._limits, instruction.c, 0)
        for seat in range(instruction.seats):
            with builder.when(self._seat.seat.equals(seat)):
                for row, limit in limits.items():
                    own[row] = builder.minimum(own[row], limit)
            builder.team_barrier()

    def _intervals(self, rows: Value, columns: Value, register: Register) -> list[Interval]:
        subject = self._subject
        of_row, row = self._side(ROW, rows + register.row)
        of_column, column = self._side(COLUMN, columns + register.column)

        def of_term(node: Node) -> Intervals:
            if node is subject.contraction:
                return [bound(of_row, of_column, register.value, node.dtype)]
            place = Place(row, column)
            return [exactly(self._evaluator.value(node, n, place)) for n in range(node.width)]

        vectors = bounds(self._builder, subject.watched, of_term, (), subject.derived.__contains__)
        return [interval for (interval,) in vectors]

    # Evaluating the survivors.

    def _place_of(self, bit: Value) -> tuple[Value, Value]:
        """In the tile. It undoes `tile_places`."""
        instruction = self._multiplier.instruction
        fragment, down = instruction.c, self._multiplier.repeats.rows
        repeat, register = bit // len(fragment.registers), bit % len(fragment.registers)
        row = repeat % down * instruction.rows + self._seat.shift(fragment, 0)
        column = repeat // down * instruction.columns + self._seat.shift(fragment, 1)
        for number, (own_row, own_column) in enumerate(fragment.registers):
            is_this = register.equals(number).to("int32")
            row, column = row + is_this * own_row, column + is_this * own_column
        return row, column

    def _take(self, rows: Value, columns: Value, survivors: Value, is_last: Value) -> None:
        builder, waiting = self._builder, self._waiting
        with builder.when(builder.vote(~survivors.equals(0)) | is_last):
            left = builder.variable_from(survivors)
            for leave_if in builder.repeat():
                bits = left.get()
                has_one = ~bits.equals(0)
                bit = builder.select(has_one, builder.apply("trailing_zeros", bits), 0)
                left.set(bits & ~(1 << bit))
                row, column = self._place_of(bit)
                row, column = row + rows.to("int32"), column + columns.to("int32")
                exists = (row < self._given.rows.points.to("int32")) & (
                    column < self._columns.stop.to("int32")
                )
                waiting.set(
                    builder.append(self._queue, waiting.get(), [row, column], has_one & exists)
                )
                is_done = ~builder.vote(~left.get().equals(0))
                fewest = builder.select(
                    is_done & is_last, builder.constant(1, "int32"), builder.team_size
                )
                for leave_queue_if in builder.repeat():
                    leave_queue_if(waiting.get() < fewest)
                    self._evaluate()
                leave_if(is_done)

    def _evaluate(self) -> None:
        """The last of the queue, one for each lane."""
        builder, subject, given = self._builder, self._subject, self._given
        evaluator = self._evaluator
        stop = self._waiting.get()
        first = builder.maximum(stop - builder.team_size, 0)
        self._waiting.set(first)
        self._evaluated.set(self._evaluated.get() + (stop - first))
        position = first + builder.member("int32")
        row, column = (array[builder.minimum(position, stop - 1)] for array in self._queue)
        place = Place(given.rows.source(row), given.columns.source(column))
        for step in subject.program.contractions:
            self._contract(evaluator, step, place)
        inputs = {root: evaluator.value(root, 0, place) for root in subject.program.roots}
        watched = [exactly(inputs[root]) for root in subject.watched]
        passes = subject.sieve.passes(watched, self._limits[row]) & (position < stop)
        builder.team_barrier()
        values = [
            row,
            column + given.columns.first.to("int32"),
            *(inputs[root] for root in subject.program.roots),
        ]
        arrays = [builder.team_array(value.dtype, builder.team_size) for value in values]
        count = builder.append(arrays, builder.constant(0, "int32"), values, passes)
        for at in builder.loop(0, count):
            self._mail.post(*(array[at] for array in arrays))
        builder.team_barrier()


def _bit(number: int) -> int:
    """As an int32."""
    return 1 << number if number < 31 else -(1 << 31)


def emit_finish(subject: Subject, arguments: Arguments, batch: Value, item: Value) -> None:
    """Merges the splits of a team's rows, and writes the outputs."""
    builder, given, reducer = arguments.builder, numbers(arguments, Searching), subject.reducer
    with builder.when(is_open(given.gates + 8)):
        cell_of = partial(_States(subject, arguments, batch).cell, item * builder.team_size)
        cell = cell_of(0)
        reducer.merge(cell, map(cell_of, builder.loop(1, given.splits)))
        owner = cell.owner()

        def write(output: int, k: ValueLike, value: Value) -> None:
            array = arguments.pointer(f"output{output}", reducer.outputs[output])
            array.store(owner.line * arguments["K"] + k, value, owner.exists)

        reducer.finish(cell, write)
