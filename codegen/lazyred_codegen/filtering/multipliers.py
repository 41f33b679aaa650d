"""How a target multiplies 8-bit codes: its instruction, the codes it takes, and a tile of them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from lazyred_codegen.arithmetic import ceil_div
from lazyred_codegen.formula.graph import ROW
from lazyred_codegen.kernel.builder import Builder
from lazyred_codegen.kernel.fragments import Fragment, MatrixInstruction
from lazyred_codegen.kernel.values import Pointer, Value, Variable
from lazyred_codegen.skeletons.plan import Tile

CODES_IN_A_WORD = 4
_TILES_AHEAD = 2
WIDEST = 1 << 16
"""Up to here no product of codes overflows 32 bits, and roundings take under a hundredth."""


class Halves(NamedTuple):
    """Sums that wrap in 16 bits: one for the first two codes of each word, one for the others."""

    run: int
    """The words after which they are emptied into 32 bits."""
    longest: int
    """The codes that meet in one sum are no longer than this, as a vector. Its square is below
    2^15, so by Cauchy and Schwarz the sum ends up in range, however often it wrapped."""
    widened: Callable[[Value], Value]


class Multiplier(NamedTuple):
    """A point is stored as a line of words. A word holds 4 codes, and the lines of both sides have
    their components in the same order, which may be any."""

    instruction: MatrixInstruction
    team_size: int
    repeats: Tile
    """Instructions down and across a tile."""
    cost: float
    """Of a component of a pair, in the time of a multiply-add of floats."""
    pack: int = 1
    """The consecutive words that a lane loads at once."""
    greatest_code: int = 127
    row_offset: int = 0
    """Added to the rows' codes, if they must be unsigned. Each run of words then starts with one
    more, the *opening*, in which a column has the sum that takes the offset out again."""
    halves: Halves | None = None

    @property
    def tile(self) -> Tile:
        """In pairs."""
        instruction, (down, across) = self.instruction, self.repeats
        return Tile(instruction.rows * down, instruction.columns * across)

    @property
    def item_rows(self) -> int:
        """The most. A CPU's thread takes several tiles, for which it fetches the columns once."""
        return self.tile.rows * (8 if self.pack == 1 else 1)

    @property
    def run(self) -> int:
        return WIDEST // CODES_IN_A_WORD if self.halves is None else self.halves.run

    def words(self, width: int) -> int:
        """That hold a point's codes."""
        return ceil_div(width, CODES_IN_A_WORD * self.team_size) * self.team_size

    def line(self, words: Any) -> Any:
        """With the openings."""
        return words + (words + (self.run - 1)) // self.run if self.row_offset else words

    def interleaved(self, axis: int) -> int:
        """How many points' lines alternate word by word, so that SIMD lanes read neighbours."""
        return self.tile.rows if axis == ROW and self.pack == 1 else 1

    def runs(self, words: Value) -> Iterator[tuple[Value, Value, Value]]:
        """For each: its first word, its length, and where in a line that word is."""
        builder = words.builder
        if self.halves is None:
            yield builder.offset(0), words, builder.offset(int(self.row_offset > 0))
            return
        for first in builder.loop(0, words, self.run):
            yield first, builder.minimum(words - first, self.run), self.line(first) + 1


class Seat:
    """A lane's place among those that an instruction takes."""

    def __init__(self, builder: Builder, instruction: MatrixInstruction) -> None:
        member = builder.member("int32")
        self.group, self.seat = member // instruction.seats, member % instruction.seats

    def shift(self, fragment: Fragment, axis: int) -> Value:
        return fragment.shift(axis, self.group, self.seat)

    def read(self, array: Pointer, fragment: Fragment, axis: int) -> Pointer:
        """`array` as this lane sees it, if it runs along that axis of the fragment."""
        if array.builder.lanes == 1:
            return array + self.shift(fragment, axis)
        return array.across_lanes() if fragment.by_group[axis] else array


class Register(NamedTuple):
    """One of a tile's, with the row and column that the first lane has in it."""

    row: int
    column: int
    value: Value


def tile_places(multiplier: Multiplier) -> list[tuple[int, int]]:
    instruction, (down, across) = multiplier.instruction, multiplier.repeats
    return [
        (m * instruction.rows + row, n * instruction.columns + column)
        for n in range(across)
        for m in range(down)
        for row, column in instruction.c.registers
    ]


class _Operand:
    """Reads one side's fragments."""

    def __init__(
        self, multiplier: Multiplier, lines: Pointer, line: Value, fragment: Fragment, apart: int
    ) -> None:
        builder, instruction = lines.builder, multiplier.instruction
        seat = Seat(builder, instruction)
        self._pack, self._fragment, self._instruction = multiplier.pack, fragment, instruction
        self._apart, self._line = apart, line if apart == 1 else builder.offset(1)
        if multiplier.pack == 1:
            self._start = seat.read(lines, fragment, 0)
        else:  # Each seat takes a whole pack, which only changes the order of the components.
            self._start = lines + (seat.shift(fragment, 0) * line + seat.seat * multiplier.pack)

    def at(self, point: int, word: Value) -> Pointer:
        return self._start + self._line * point + word * self._apart

    def registers(self, first_point: int, word: Value, turn: int) -> list[Value]:
        """For the `turn`-th instruction that the packs at `word` serve."""
        builder, seats = word.builder, self._instruction.seats
        values = []
        for point, depth in self._fragment.registers:
            address = self.at(first_point + point, word)
            load = partial(builder.load_several, address, self._pack)
            pack = builder.once(("pack", address.text), load)
            values.append(pack[(turn * self._instruction.words + depth) // seats])
        return values


def multiplied(
    multiplier: Multiplier, rows: Pointer, columns: Pointer, words: Value
) -> list[Register]:
    """The exact products of a tile's codes, given the lines of its first row and column."""
    builder, instruction, (down, across) = words.builder, multiplier.instruction, multiplier.repeats
    line, places, halves = multiplier.line(words), tile_places(multiplier), multiplier.halves
    a = _Operand(multiplier, rows, line, instruction.a, multiplier.interleaved(ROW))
    b = _Operand(multiplier, columns, line, instruction.b, 1)
    sums: list[Variable] = [builder.variable(0, "int32", varying=True) for _ in places]
    totals = builder.local_array("int32", len(places) * builder.lanes).across_lanes()
    if halves is not None:  # In memory, since the halves take the registers.
        for number in range(len(places)):
            totals[number * builder.lanes] = 0
    step, each = multiplier.pack * instruction.seats, len(instruction.c.registers)
    following = columns + line * (_TILES_AHEAD * multiplier.tile.across)
    for _, length, start in multiplier.runs(words):
        if multiplier.row_offset:
            openings = [b.at(column, start - 1)[0] for column in range(across)]
            for total, (_, column) in zip(sums, places, strict=True):
                total.set(openings[column])
        for word in builder.loop(start, start + length, step):
            builder.prefetch(following + word * multiplier.tile.across)
            for turn in range(step // instruction.words):
                for n in range(across):
                    for m in range(down):
                        own = sums[(n * down + m) * each :][:each]
                        results = instruction.emit(
                            a.registers(m * instruction.rows, word, turn),
                            b.registers(n * instruction.columns, word, turn),
                            [total.get() for total in own],
                        )
                        for total, result in zip(own, results, strict=True):
                            total.set(result)
        if halves is not None:
            for number, total in enumerate(sums):
                totals[number * builder.lanes] += halves.widened(total.get())
    return [
        Register(*place, sums[n].get() if halves is None else totals[n * builder.lanes])
        for n, place in enumerate(places)
    ]
