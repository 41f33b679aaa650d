"""Minima, maxima and rankings, with gradients through the selected pairs alone."""

from typing import Any

from lazyred.algorithms.best_pairs import best_pairs
from lazyred.algorithms.totals import as_formula, total
from lazyred.arrays import Array
from lazyred.engines import Engine
from lazyred.engines.base import Procedure
from lazyred.operands import Frame, number_leaf
from lazyred.passes import Kind
from lazyred_codegen.dtypes import is_float
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node, index, where
from lazyred_codegen.kernel.program import NARROW


def selected(
    engine: Engine,
    formula: Node,
    frame: Frame,
    axis: int,
    kind: Kind,
    wanted: tuple[int, ...],
    K: int | None = None,
) -> Any:
    """Values (0), indices (1) or both, as users get them. An extremum has no `K`."""
    results = _select(engine, formula, frame, axis, kind, K or 1, with_values=0 in wanted)
    if K is None:
        parts = [results[n][..., 0, :] for n in wanted]
    else:
        parts = [results[n][..., 0] if formula.width == 1 else results[n] for n in wanted]
    return parts[0] if len(parts) == 1 else tuple(parts)


def _select(
    engine: Engine, formula: Node, frame: Frame, axis: int, kind: Kind, K: int, with_values: bool
) -> tuple[Array, Array]:
    """Values and indices, of shape (*batch, kept, K, width).

    Over both axes there is no kept one, and the index of a pair is i * N + j.
    """
    if axis == PAIR:
        return _over_all_pairs(engine, formula, frame, kind, K, with_values)
    values, indices = engine.reduce(kind, [formula], frame, axis, K=K)
    if with_values and is_float(formula.dtype) and engine.is_tracked([formula]):
        values = values_at(engine, formula, frame, axis, indices, values)
    return values, indices


def values_at(
    engine: Engine, formula: Node, frame: Frame, axis: int, indices: Array, values: Array
) -> Array:
    """The same bits again, from an evaluation that can be differentiated.

    `indices` have the shape (*batch, kept, K, width). Over both axes `kept` is 1. Under ranges
    an index may be -1, and its value then stays.
    """
    again = _evaluated(engine, formula, frame, axis, indices)
    return (
        again if frame.ranges is None else engine.library.module.where(indices < 0, values, again)
    )


def _evaluated(engine: Engine, formula: Node, frame: Frame, axis: int, indices: Array) -> Array:
    *batch, kept, K, width = indices.shape
    if width > NARROW:
        # Each component selects its own pair, so listing whole vectors would square the width.
        places = [indices[..., 0, k, :] if axis == PAIR else indices[..., k, :] for k in range(K)]
        masks = [
            flat_index(frame, axis).equals(as_formula(engine, place, axis)) for place in places
        ]
        picked = [total(engine, where(mask, formula, 0), frame, axis) for mask in masks]
        return engine.library.module.stack(picked, -2).reshape(indices.shape)
    chosen = indices.reshape(*batch, kept * K * width)
    mask = None
    if frame.ranges is not None:
        mask, chosen = chosen >= 0, chosen.clip(0, None)
    if axis == PAIR:
        i, j = chosen // frame.length(COLUMN), chosen % frame.length(COLUMN)
    else:
        own = engine.library.arange(chosen.shape[-1], engine.placement.home) // (K * width)
        i, j = (chosen, own) if axis == ROW else (own, chosen)
    values = engine.listed(formula, frame, i, j, mask)
    return values.reshape(*batch, kept, K, width * width)[..., :: width + 1]


def flat_index(frame: Frame, axis: int) -> Node:
    if axis == PAIR:
        return index(ROW) * number_leaf(frame.length(COLUMN)) + index(COLUMN)
    return index(axis)


def _over_all_pairs(
    engine: Engine, formula: Node, frame: Frame, kind: Kind, K: int, with_values: bool
) -> tuple[Array, Array]:
    values, indices = engine.opaque(Procedure(best_pairs, (kind, K)), formula, frame)
    if with_values and is_float(formula.dtype) and engine.is_tracked([formula]):
        values = values_at(engine, formula, frame, PAIR, indices, values)
    return values[..., 0, :, :], indices[..., 0, :, :]
