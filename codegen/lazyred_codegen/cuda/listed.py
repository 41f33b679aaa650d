"""Wide folds of a pair for each lane, with loads that coalesce."""

from lazyred_codegen.cuda.source import WARP, CudaBuilder
from lazyred_codegen.dtypes import ITEM_BYTES
from lazyred_codegen.formula.graph import Node
from lazyred_codegen.kernel.evaluate import (
    SUM_BLOCK,
    Evaluator,
    Place,
    always,
    factors_of,
    fold_combine,
    fold_identity,
    scalars_in,
)
from lazyred_codegen.skeletons.tasks import Span

_PIECE_BYTES = 128
"""Of one vector, that are read at a time."""


def contract(evaluator: Evaluator, fold: Node, place: Place) -> None:
    """The warp reads each lane's vectors along their width, and the lane sums them in order."""
    builder = evaluator.builder
    assert isinstance(builder, CudaBuilder)
    factors, scalars = [f for f in factors_of(fold) if f.width > 1], scalars_in(fold.args)
    evaluator.hoist(scalars, place)
    length = _PIECE_BYTES // max(4, ITEM_BYTES[fold.dtype])
    line = length + 1  # The padding gives each lane's line its own banks.
    squares = {factor: builder.team_array(factor.dtype, WARP * line) for factor in factors}
    width = evaluator.arguments.width_of(fold.args[0])
    total = builder.variable(fold_identity(fold), fold.dtype)
    for chunk in Span(builder.offset(0), width.to("int32")).pieces(SUM_BLOCK):
        part = builder.variable(fold_identity(fold), fold.dtype)
        for piece in chunk.pieces(length):
            for first in builder.loop(0, WARP, WARP // length, unroll=8):
                lane, at = first + builder.lane // length, builder.lane % length
                pair = Place(*(None if i is None else builder.from_lane(i, lane) for i in place))
                for scalar in scalars:
                    if scalar.axes:
                        own = builder.from_lane(evaluator.value(scalar, 0, place), lane)
                        evaluator.provide(scalar, pair, always(own))
                for factor, square in squares.items():
                    value = evaluator.value(factor, piece.at(at), pair)
                    square[lane * line + at] = value
            builder.team_barrier()
            for offset in builder.loop(0, piece.length, unroll=8):
                for factor, square in squares.items():
                    evaluator.provide(factor, place, always(square[builder.lane * line + offset]))
                part.set(evaluator.fold_in(fold, part.get(), piece.first + offset, place))
            builder.team_barrier()
        total.set(fold_combine(fold, total.get(), part.get()))
    evaluator.provide(fold, place, always(total.get()))
