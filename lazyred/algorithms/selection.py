"""Minima, maxima and rankings, with gradients through the selected pairs alone."""

from lazyred.algorithms.totals import fold, of_partials
from lazyred.arrays import Array
from lazyred.engine import Engine
from lazyred.notation.operands import Frame
from lazyred_codegen.dtypes import is_float
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node, index, where
from lazyred_codegen.kernel.program import NARROW


def select(
    engine: Engine,
    formula: Node,
    frame: Frame,
    axis: int,
    method: str,
    count: int,
    with_values: bool,
) -> tuple[Array, Array]:
    """Values and indices, of shape (*batch, kept, count, width).

    Over both axes there is no kept one, and the index of a pair is i * N + j.
    """
    if axis == PAIR:
        return _over_all_pairs(engine, formula, frame, method, count, with_values)
    values, indices = engine.reduce(method, [formula], frame, axis, count)
    if method in ("min", "max"):
        values, indices = values[..., None, :], indices[..., None, :]
    if with_values and is_float(formula.dtype) and engine.is_tracked([formula]):
        evaluate = _at_listed_pairs if formula.width <= NARROW else _by_masked_sums
        values = evaluate(engine, formula, frame, axis, indices)
    return values, indices


def _at_listed_pairs(
    engine: Engine, formula: Node, frame: Frame, axis: int, indices: Array
) -> Array:
    """The same bits again, from an evaluation that can be differentiated."""
    *batch, kept, count, width = indices.shape
    places = kept * count * width
    chosen = indices.reshape(*batch, places)
    own = engine.library.arange(places, engine.placement.home) // (count * width)
    values = engine.listed(formula, frame, *((chosen, own) if axis == ROW else (own, chosen)))
    return values.reshape(*batch, kept, count, width * width)[..., :: width + 1]


def _by_masked_sums(
    engine: Engine, formula: Node, frame: Frame, axis: int, indices: Array
) -> Array:
    """Each component selects its own pair, so listing whole vectors would square the width."""
    ranks = [engine.along(PAIR ^ axis, indices[..., k, :]) for k in range(indices.shape[-2])]
    picked = [fold(engine, where(index(axis).equals(r), formula, 0), frame, axis) for r in ranks]
    return engine.library.module.stack(picked, -2)


def _over_all_pairs(
    engine: Engine, formula: Node, frame: Frame, method: str, count: int, with_values: bool
) -> tuple[Array, Array]:
    columns = frame.length(COLUMN)
    per_row = min(count, columns)
    values, indices = select(engine, formula, frame, COLUMN, method, per_row, with_values)
    flat = (*frame.batch, frame.length(ROW) * per_row, formula.width)
    candidates, one_row = of_partials(engine, values.reshape(flat))
    values, places = select(engine, candidates, one_row, COLUMN, method, count, with_values)
    places = places[..., 0, :, :]
    j = engine.library.take_along(indices.reshape(flat), places, -2)
    return values[..., 0, :, :], places // per_row * columns + j
