"""The routines that one computation is filtered with."""

from functools import cache, partial
from typing import Any, NamedTuple

from lazyred_codegen.computation import Computation, Target
from lazyred_codegen.filtering.centres import Centring, emit_centres
from lazyred_codegen.filtering.codes import Coder, Coding
from lazyred_codegen.filtering.multipliers import Multiplier, Seat, multiplied
from lazyred_codegen.filtering.search import Search, Searching, emit_finish
from lazyred_codegen.filtering.subjects import Subject
from lazyred_codegen.formula.graph import COLUMN
from lazyred_codegen.kernel.arguments import Arguments, Signature
from lazyred_codegen.kernel.values import Value
from lazyred_codegen.routines import Routine, is_open, numbers, routine, with_numbers


class Filter:
    """In the order of their launches."""

    def __init__(
        self, computation: Computation, subject: Subject, multiplier: Multiplier, target: Target
    ) -> None:
        self.subject, self.multiplier = subject, multiplier
        product, signature = subject.product, computation.signature

        def code(arguments: Arguments, batch: Value, item: Value) -> None:
            given, builder = numbers(arguments, Coding), arguments.builder
            with builder.when(is_open(given.gate)):
                coder = Coder(subject, multiplier, COLUMN, arguments, given, batch)
                coder.emit(batch, item * builder.team_size)

        def search(arguments: Arguments, batch: Value, item: Value) -> None:
            Search(subject, multiplier, target.contract, arguments, batch, item).emit()

        self.centres = routine(partial(emit_centres, product), with_numbers(signature, Centring))
        self.code_columns = routine(code, with_numbers(signature, Coding))
        self.search = routine(search, with_numbers(signature, Searching))
        self.finish = routine(partial(emit_finish, subject), with_numbers(signature, Searching))

    @property
    def routines(self) -> list[Routine]:
        return [
            self.centres,
            self.code_columns,
            self.search,
            self.finish,
            probe(self.multiplier),
        ]


class Probing(NamedTuple):
    """The numbers of a launch that multiplies one tile, and writes it as [row][column]."""

    words: Any
    rows: Any
    columns: Any


@cache
def probe(multiplier: Multiplier) -> Routine:
    def emit(arguments: Arguments, batch: Value, item: Value) -> None:
        builder, (words, *lines) = arguments.builder, numbers(arguments, Probing)
        seat, fragment = Seat(builder, multiplier.instruction), multiplier.instruction.c
        rows, columns = (builder.pointer(address, "int32") for address in lines)
        for row, column, value in multiplied(multiplier, rows, columns, words):
            i, j = row + seat.shift(fragment, 0), column + seat.shift(fragment, 1)
            arguments.pointer("output0", "int32")[i * multiplier.tile.across + j] = value

    return routine(emit, with_numbers(Signature(0, ()), Probing))
