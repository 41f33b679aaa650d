"""Writes each point as 8-bit codes, with its facts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import sqrt
from typing import Any, NamedTuple, TypeAlias

from lazyred_codegen.dtypes import PRECISION, same_size_integer
from lazyred_codegen.filtering.facts import TINY, Measures, facts_of
from lazyred_codegen.filtering.multipliers import CODES_IN_A_WORD, Multiplier
from lazyred_codegen.filtering.subjects import Subject
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW
from lazyred_codegen.kernel.arguments import Arguments
from lazyred_codegen.kernel.evaluate import Evaluator, Place, scalars_in
from lazyred_codegen.kernel.values import Pointer, Value, Variable
from lazyred_codegen.routines import of_members

FACT_BYTES = 8

Inside: TypeAlias = Callable[[Value], Value]


class Panel(NamedTuple):
    """Evenly spaced points of one side, which are coded together."""

    first: Any
    step: Any
    points: Any
    padded: Any
    """To whole tiles and teams, with copies of the last point."""
    codes: Any
    facts: Any
    """[entry][fact, then each component of the side's narrow terms][point]"""

    def source(self, point: Value) -> Value:
        """Its index in the arrays."""
        index: Value = self.first + point.builder.minimum(point, self.points - 1) * self.step
        return index

    def lines(self, entry: Value, line: Value) -> Pointer:
        first: Value = entry * line * self.padded
        return entry.builder.pointer(self.codes, "int32") + first

    def fact_lines(self, entry: Value, dtypes: Sequence[str]) -> list[Pointer]:
        lines = (entry * len(dtypes) + number for number in range(len(dtypes)))
        addresses = [self.facts + line * self.padded * FACT_BYTES for line in lines]
        return list(map(entry.builder.pointer, addresses, dtypes))


class Coding(NamedTuple):
    """The numbers with which a panel is coded."""

    panel: Panel
    width: Any
    words: Any
    centres: Any
    gate: Any


class Coder:
    """Emits the coding of as many points as a team has lanes, into one `entry` of a panel.

    Lanes run along a point's components, and then along the points for what each has one of.
    """

    def __init__(
        self,
        subject: Subject,
        multiplier: Multiplier,
        axis: int,
        arguments: Arguments,
        given: Coding,
        batch: Value,
    ) -> None:
        product, builder = subject.product, arguments.builder
        self._product, self._narrow, self._axis = product, subject.narrow[axis], axis
        self._multiplier, self._builder, self._given = multiplier, builder, given
        self._evaluator = Evaluator(arguments)
        self._dtype, self._term = product.dtype, product.side(axis)
        of_rows = builder.pointer(given.centres, self._dtype) + batch * 2 * given.width
        of_columns = of_rows + given.width
        self._centres = {ROW: of_columns if product.is_distance else of_rows, COLUMN: of_columns}
        self._sign = None
        if product.weight is not None:
            is_negative = self._evaluator.value(product.weight, 0, Place()) < 0
            self._sign = builder.select(is_negative, builder.constant(-1, self._dtype), 1)
            self._evaluator.hoist(scalars_in([product.weight]), Place())

    def emit(self, entry: Value, first: Value) -> None:
        builder, given, panel = self._builder, self._given, self._given.panel
        tables = [builder.team_array(self._dtype, builder.team_size) for _ in range(4)]
        *_, scales, remainders = tables
        for number, place in self._points(first):
            with builder.reading_ahead(given.width * builder.team_size):
                self._note(tables[:3], number, self._measured(place))
        builder.team_barrier()
        lines = panel.lines(entry, self._multiplier.line(given.words))
        for number, place in self._points(first):
            remainder = self._write_codes(lines, first, number, place, scales[number])
            self._note([remainders], number, [remainder])
        builder.team_barrier()
        if self._multiplier.interleaved(self._axis) > 1:
            self._interleave(lines, first)

        measures = Measures(*(of_members(table)[0] for table in tables))
        centres = [] if self._product.is_distance else [*map(self._square_of, (ROW, COLUMN))]
        place = Place.along(self._axis, panel.source(first + builder.member()))
        values = [*facts_of(measures, self._axis, given.width, self._sign, centres)]
        values += [self._evaluator.value(*part, place) for part in self._narrow]
        for line, value in zip(
            panel.fact_lines(entry, [v.dtype for v in values]), values, strict=True
        ):
            of_members(line)[first] = value
        builder.team_barrier()

    def _points(self, first: Value) -> Iterator[tuple[Value, Place]]:
        for number in self._builder.loop(0, self._builder.team_size):
            place = Place.along(self._axis, self._given.panel.source(first + number))
            self._evaluator.hoist(scalars_in([self._term]), place)
            yield number, place

    def _note(self, tables: Sequence[Pointer], number: Value, values: Sequence[Value]) -> None:
        with self._builder.when(self._builder.is_leader()):
            for table, value in zip(tables, values, strict=True):
                table[number] = value

    # Reading.

    def _new_sum(self) -> Variable:
        return self._builder.variable(0, self._dtype, varying=True)

    def _add_product(self, total: Variable, a: Value, b: Value) -> None:
        total.set(self._builder.fma(a, b, total.get()))

    def _total(self, of_lanes: Variable) -> Value:
        return self._builder.across_team("add", of_lanes.get())

    def _centre(self, axis: int, component: Value) -> Value:
        one = self._builder.constant(1, "int64")
        with self._builder.reading_ahead(None):
            return self._builder.read_element(self._centres[axis], [(component, one)])

    def _vectors(self, place: Place, word: Value) -> Iterator[tuple[int, Value, Value, Inside]]:
        """For each code of the team's words from `word` on: its byte, component, and centred value.

        Beyond the width the value is 0, and the last item makes any other one so.
        """
        builder, team, width = self._builder, self._multiplier.team_size, self._given.width
        first, weight = word * CODES_IN_A_WORD, self._product.weight
        strides = self._evaluator.strides_along([self._term, *([] if weight is None else [weight])])
        for is_whole in builder.versions(first + CODES_IN_A_WORD * team <= width, strides):
            for byte in range(CODES_IN_A_WORD):
                start = first + byte * team
                inside: Inside = (
                    (lambda value: value)
                    if is_whole
                    else partial(_zero_unless, start + builder.member() < width)
                )
                component = builder.for_members(start, width)
                value = self._evaluator.value(self._term, component, place)
                value -= self._centre(self._axis, component)
                if weight is not None and self._sign is not None:
                    signed = self._evaluator.value(weight, component, Place()) * self._sign
                    value *= builder.apply("sqrt", signed)
                yield byte, component, inside(value), inside

    def _square_of(self, axis: int) -> Value:
        """The squared length of that side's centre."""
        builder, width, square = self._builder, self._given.width, self._new_sum()
        for first in builder.loop(0, width, builder.team_size):
            value = self._centre(axis, builder.for_members(first, width))
            value = _zero_unless(first + builder.member() < width, value)
            self._add_product(square, value, value)
        return self._total(square)

    def _measured(self, place: Place) -> tuple[Value, Value, Value]:
        """The point's |X|^2 and offset, and the least scale at which its codes fit."""
        builder, multiplier = self._builder, self._multiplier
        square, offset, peak = self._new_sum(), self._new_sum(), self._new_sum()
        longest = builder.variable(0, self._dtype)
        for first, length, _ in multiplier.runs(self._given.words):
            halves = [self._new_sum(), self._new_sum()]
            for word in builder.loop(first, first + length, multiplier.team_size):
                for byte, component, value, inside in self._vectors(place, word):
                    peak.set(builder.maximum(abs(value), peak.get()))
                    self._add_product(halves[byte // 2], value, value)
                    if not self._product.is_distance:
                        if self._axis == ROW:
                            value = inside(self._evaluator.value(self._term, component, place))
                        self._add_product(offset, value, self._centre(PAIR ^ self._axis, component))
            for half in halves:
                square.set(square.get() + half.get())
                if multiplier.halves is not None:
                    longest.set(builder.maximum(self._total(half), longest.get()))
        scale = builder.across_team("maximum", peak.get()) * (1 / multiplier.greatest_code)
        if multiplier.halves is not None:
            # Rounding moves each of the codes by a half, and the hundredth is for `longest`'s own.
            room = multiplier.halves.longest - 0.5 * sqrt(2 * multiplier.run) - 0.01
            scale = builder.maximum(builder.apply("sqrt", longest.get()) * (1 / room), scale)
        return self._total(square), self._total(offset), builder.maximum(scale, TINY[self._dtype])

    # Writing.

    def _words_of(self, lines: Pointer, first: Value, number: Value | int, word: Value) -> Pointer:
        """Where the team writes a point's words from `word` on.

        Where points are to be interleaved, it is in the square that the team's points will fill.
        """
        apart = self._multiplier.interleaved(self._axis)
        line: Value = self._multiplier.line(self._given.words)
        if apart == 1:
            return lines + ((first + number) * line + word)
        return lines + (first // apart * apart * line + first % apart + (word + number) * apart)

    def _write_codes(
        self, lines: Pointer, first: Value, number: Value, place: Place, scale: Value
    ) -> Value:
        """Returns |r|^2."""
        builder, multiplier = self._builder, self._multiplier
        # A sum with this is rounded to a whole number, and ends in that number's lowest byte.
        rounder = 1.5 * 2.0 ** (PRECISION[self._dtype] - 1)
        rounder += multiplier.row_offset * (self._axis == ROW)
        inverse, remainder = 1 / scale, self._new_sum()
        for first_word, length, start in multiplier.runs(self._given.words):
            halves = [self._new_sum(), self._new_sum()]
            for word in builder.loop(0, length, multiplier.team_size):
                packed = builder.variable(0, "int32", varying=True)
                for byte, _, value, _ in self._vectors(place, first_word + word):
                    rounded = builder.fma(value, inverse, rounder)
                    bits = rounded.bits_as(same_size_integer(self._dtype)) & 0xFF
                    packed.set(packed.get() | bits.to("int32") << 8 * byte)
                    code = rounded - rounder
                    halves[byte // 2].set(halves[byte // 2].get() + code)
                    rest = builder.fma(-code, scale, value)
                    self._add_product(remainder, rest, rest)
                of_members(self._words_of(lines, first, number, start + word))[0] = packed.get()
            if multiplier.row_offset and self._axis == COLUMN:
                low, high = (self._total(h).to("int32") * -multiplier.row_offset for h in halves)
                opening = (low & 0xFFFF) | high << 16 if multiplier.halves else low + high
                self._words_of(lines, first, number, start - 1)[0] = opening
        return self._total(remainder)

    def _interleave(self, lines: Pointer, first: Value) -> None:
        builder, size = self._builder, self._multiplier.team_size
        for _, length, start in self._multiplier.runs(self._given.words):
            for word in builder.loop(start, start + length, size):
                square = [of_members(self._words_of(lines, first, n, word)) for n in range(size)]
                for at, vector in zip(
                    square, builder.transposed([at[0] for at in square]), strict=True
                ):
                    at[0] = vector


def _zero_unless(condition: Value, value: Value) -> Value:
    return value.builder.select(condition, value, 0)
