"""Wide folds of listed pairs, without gathers."""

from lazyred_codegen.cpu.llvm import LlvmBuilder
from lazyred_codegen.formula.graph import Node, walk
from lazyred_codegen.kernel.evaluate import (
    SUM_BLOCK,
    Evaluator,
    Place,
    Provider,
    fold_combine,
    fold_identity,
)
from lazyred_codegen.kernel.program import has_own_loop
from lazyred_codegen.kernel.values import Pointer, Value
from lazyred_codegen.skeletons.tasks import Span


def contract(evaluator: Evaluator, fold: Node, place: Place) -> None:
    """Reads each lane's vector where it is contiguous, and transposes. Sums keep their order."""
    builder = evaluator.builder
    assert isinstance(builder, LlvmBuilder)
    (term,), lanes = fold.args, builder.lanes
    if not place.varies(fold) or any(has_own_loop(node) for node in walk([term])):
        evaluator.hoist((fold,), place)
        return
    factors = dict.fromkeys(term.args if fold.op == "sum" and term.op == "multiply" else [term])
    blocks = {f: builder.large_array(f.dtype, lanes * SUM_BLOCK).across_lanes() for f in factors}
    total = builder.variable(fold_identity(fold), fold.dtype, varying=True)
    for chunk in Span(builder.offset(0), evaluator.arguments.width_of(term)).pieces(SUM_BLOCK):
        for lane in builder.loop(0, lanes):
            pair = Place(*(None if index is None else builder.lane(index, lane) for index in place))
            for offset in builder.loop(0, chunk.length, lanes):
                components = builder.consecutive(chunk.first + offset, chunk.stop)
                for factor, block in blocks.items():
                    block[(offset + lane) * lanes] = evaluator.value(factor, components, pair)
        for offset in builder.loop(0, chunk.length, lanes):
            for block in blocks.values():
                builder.transpose(block + offset * lanes)
        part = builder.variable(fold_identity(fold), fold.dtype, varying=True)
        for offset in builder.loop(0, chunk.length):
            for factor, block in blocks.items():
                evaluator.provide(factor, place, _always(block, offset * lanes))
            part.set(evaluator.fold_in(fold, part.get(), chunk.first + offset, place))
        total.set(fold_combine(fold, total.get(), part.get()))
    result = total.get()
    evaluator.provide(fold, place, lambda _: result)


def _always(block: Pointer, offset: Value) -> Provider:
    return lambda _: block[offset]
