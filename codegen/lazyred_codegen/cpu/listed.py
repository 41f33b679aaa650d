"""Wide folds of listed pairs, without gathers."""

from lazyred_codegen.cpu.llvm import LlvmBuilder
from lazyred_codegen.formula.graph import Node, walk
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
from lazyred_codegen.kernel.program import has_own_loop
from lazyred_codegen.kernel.values import Value, Variable
from lazyred_codegen.skeletons.tasks import Span

_LONG = 2048
"""Components from which a vector is a stream by itself. Of shorter ones, the next are fetched."""


def contract(evaluator: Evaluator, fold: Node, place: Place) -> None:
    """Reads each lane's vector where it is contiguous, and transposes. Sums keep their order."""
    builder = evaluator.builder
    assert isinstance(builder, LlvmBuilder)
    (term,), lanes = fold.args, builder.lanes
    if not place.varies(fold) or any(has_own_loop(node) for node in walk([term])):
        evaluator.hoist((fold,), place)
        return
    factors = [f for f in factors_of(fold) if f.width > 1 and place.varies(f)]
    pairs = [_of_lane(builder, place, lane) for lane in range(lanes)]
    scalars = scalars_in([term])
    evaluator.hoist(scalars, place)
    for scalar in scalars:
        for lane, pair in enumerate(pairs):
            if place.varies(scalar):
                own = builder.lane(evaluator.value(scalar, 0, place), lane)
                evaluator.provide(scalar, pair, always(own))
    squares = {f: builder.local_array(f.dtype, lanes * lanes).across_lanes() for f in factors}
    strides, width = evaluator.strides_along(factors), evaluator.arguments.width_of(term)
    is_stream = all(builder.is_consecutive(i) for i in place if i is not None and i.varying)
    ahead = builder.select(width < _LONG, lanes * width, 4 * lanes) if is_stream else 2 * lanes

    def include(part: Variable, component: Value, values: dict[Node, Value]) -> None:
        with builder.scope():
            for factor, value in values.items():
                evaluator.provide(factor, place, always(value))
            part.set(evaluator.fold_in(fold, part.get(), component, place))

    total = builder.variable(fold_identity(fold), fold.dtype, varying=True)
    for chunk in Span(builder.offset(0), width).pieces(SUM_BLOCK):
        part = builder.variable(fold_identity(fold), fold.dtype, varying=True)
        for first in builder.loop(*chunk, lanes):
            for is_whole in builder.versions(first + lanes <= chunk.stop, strides):
                components = builder.consecutive(first, chunk.stop)
                if is_whole:
                    with builder.reading_ahead(ahead):
                        vectors = {
                            f: builder.transposed(
                                [evaluator.value(f, components, p) for p in pairs]
                            )
                            for f in factors
                        }
                    for n in range(lanes):
                        include(part, first + n, {f: vectors[f][n] for f in factors})
                    continue
                # In loops, since this version is rare, and the code of each read is long.
                for member in builder.loop(0, lanes):
                    pair = _of_lane(builder, place, member)
                    for factor, square in squares.items():
                        square[member * lanes] = evaluator.value(factor, components, pair)
                for square in squares.values():
                    builder.transpose(square)
                for k in builder.loop(0, builder.minimum(chunk.stop - first, lanes)):
                    include(part, first + k, {f: s[k * lanes] for f, s in squares.items()})
        total.set(fold_combine(fold, total.get(), part.get()))
    evaluator.provide(fold, place, always(total.get()))


def _of_lane(builder: LlvmBuilder, place: Place, lane: Value | int) -> Place:
    return Place(*(None if index is None else builder.lane(index, lane) for index in place))
