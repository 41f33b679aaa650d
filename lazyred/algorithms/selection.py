"""Minima, maxima and rankings, with gradients through the selected pairs alone."""

from lazyred.algorithms import euclidean_filter
from lazyred.algorithms.totals import as_formula, fold, of_partials
from lazyred.arrays import Array
from lazyred.engine import Engine
from lazyred.operands import Frame, number_leaf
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
    if method in ("min", "Kmin") and euclidean_filter.pays(engine, formula, frame, axis, count):
        values, indices = euclidean_filter.nearest(engine, formula, frame, axis, method, count)
    else:
        values, indices = engine.reduce(method, [formula], frame, axis, count)
    if method in ("min", "max"):
        values, indices = values[..., None, :], indices[..., None, :]
    if with_values and is_float(formula.dtype) and engine.is_tracked([formula]):
        values = values_at(engine, formula, frame, axis, indices, values)
    return values, indices


def values_at(
    engine: Engine, formula: Node, frame: Frame, axis: int, indices: Array, values: Array
) -> Array:
    """The same bits again, from an evaluation that can be differentiated.

    `indices` have the shape (*batch, kept, count, width). Over both axes `kept` is 1. Under ranges
    an index may be -1, and its value then stays.
    """
    again = _evaluated(engine, formula, frame, axis, indices)
    return (
        again if frame.ranges is None else engine.library.module.where(indices < 0, values, again)
    )


def _evaluated(engine: Engine, formula: Node, frame: Frame, axis: int, indices: Array) -> Array:
    *batch, kept, count, width = indices.shape
    if width > NARROW:
        # Each component selects its own pair, so listing whole vectors would square the width.
        ranks = [
            indices[..., 0, k, :] if axis == PAIR else indices[..., k, :] for k in range(count)
        ]
        masks = [flat_index(frame, axis).equals(as_formula(engine, rank, axis)) for rank in ranks]
        picked = [fold(engine, where(mask, formula, 0), frame, axis) for mask in masks]
        return engine.library.module.stack(picked, -2).reshape(indices.shape)
    chosen = indices.reshape(*batch, kept * count * width)
    mask = None
    if frame.ranges is not None:
        mask, chosen = chosen >= 0, chosen.clip(0, None)
    if axis == PAIR:
        i, j = chosen // frame.length(COLUMN), chosen % frame.length(COLUMN)
    else:
        own = engine.library.arange(chosen.shape[-1], engine.placement.home) // (count * width)
        i, j = (chosen, own) if axis == ROW else (own, chosen)
    values = engine.listed(formula, frame, i, j, mask)
    return values.reshape(*batch, kept, count, width * width)[..., :: width + 1]


def flat_index(frame: Frame, axis: int) -> Node:
    if axis == PAIR:
        return index(ROW) * number_leaf(frame.length(COLUMN)) + index(COLUMN)
    return index(axis)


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
    return values[..., 0, :, :], engine.library.module.where(
        j < 0, -1, places // per_row * columns + j
    )
