"""Sums of exponentials."""

from math import inf

import numpy as np

from lazyred.algorithms.totals import as_formula, longer_axis, of_partials, total
from lazyred.arrays import Array
from lazyred.engines import Engine
from lazyred.operands import Frame
from lazyred.passes import kinds
from lazyred_codegen.formula.graph import COLUMN, PAIR, Node, elementwise, literal, where
from lazyred_codegen.formula.structure import concat
from lazyred_codegen.kernel.program import NARROW


def shifted_sum(
    engine: Engine, exponent: Node, weight: Node | None, frame: Frame, axis: int
) -> list[Array]:
    """log(sum(w exp(x))), a shift m, and sum(w exp(x - m)). Only the last has a gradient."""
    if axis != PAIR:
        formulas = [exponent] if weight is None else [exponent, weight]
        return engine.reduce(kinds.LOGSUMEXP, formulas, frame, axis)
    _, shifts, sums = shifted_sum(engine, exponent, weight, frame, longer_axis(frame))
    (exponent, frame), (weight, _) = of_partials(engine, shifts), of_partials(engine, sums)
    return [part[..., 0, :] for part in shifted_sum(engine, exponent, weight, frame, COLUMN)]


def _scaled(engine: Engine, exponent: Node, shift: Array, axis: int) -> Node:
    return elementwise("exp", exponent - as_formula(engine, shift, axis))


def _weighted_sums(
    engine: Engine, exponent: Node, weight: Node, frame: Frame, axis: int
) -> list[Array]:
    """A shift m, and sum(w exp(x - m)). One exponential serves all the components of the weight."""
    if axis != PAIR:
        return engine.reduce(kinds.SOFTMAX, [exponent, weight], frame, axis)
    shifts, sums = _weighted_sums(engine, exponent, weight, frame, longer_axis(frame))
    (exponent, frame), (weight, _) = of_partials(engine, shifts), of_partials(engine, sums)
    return [part[..., 0, :] for part in _weighted_sums(engine, exponent, weight, frame, COLUMN)]


def _where_weighted(exponent: Node, weight: Node | None) -> Node:
    """A term of weight 0 must not set the shift, or the terms that count could underflow."""
    return exponent if weight is None else where(weight.equals(0), -inf, exponent)


def logsumexp(engine: Engine, formula: Node, weight: Node | None, frame: Frame, axis: int) -> Array:
    if weight is not None and weight.width > max(formula.width, NARROW):
        shift, summed = _weighted_sums(engine, formula, weight, frame, axis)
    elif weight is not None and engine.is_tracked([weight]):
        # A weight of 0 still has a gradient, so its term stays unless that has overflowed.
        _, shift, _ = shifted_sum(engine, _where_weighted(formula, weight), None, frame, axis)
        scaled = _scaled(engine, formula, shift, axis)
        terms = where(weight.equals(0) & ~(scaled < inf), 0, scaled * weight)
        summed = total(engine, terms, frame, axis)
    else:
        counted = _where_weighted(formula, weight)
        result, shift, summed = shifted_sum(engine, counted, weight, frame, axis)
        if not engine.library.is_tracked([summed]):
            return result
    module = engine.library.module
    with np.errstate(all="ignore"):
        return module.where(
            summed == 0, -inf, shift + module.log(module.where(summed == 0, 1, summed))
        )


def softmax_average(engine: Engine, formula: Node, weight: Node, frame: Frame, axis: int) -> Array:
    """Where every exponent is -inf, no term has any weight, and the result is 0."""
    if formula.width == 1:
        with_one = concat([weight, literal(1, weight.dtype)])
        _, sums = _weighted_sums(engine, formula, with_one, frame, axis)
        weighted, summed = sums[..., :-1], sums[..., -1:]
    else:  # Each component has its own scores.
        _, shift, summed = shifted_sum(engine, formula, None, frame, axis)
        weighted = total(engine, _scaled(engine, formula, shift, axis) * weight, frame, axis)
    with np.errstate(all="ignore"):
        return weighted / engine.library.module.where(summed == 0, 1, summed)


def maximum_and_shifted_sums(
    engine: Engine, formula: Node, weight: Node | None, frame: Frame, axis: int
) -> Array:
    """m = max(x), then sum(w exp(x - m)). m has no gradient, which m + log(sum) does not need."""
    if axis == PAIR:
        raise ValueError("Max_SumShiftExp reduces over i or over j, not over both")
    maxima, _ = engine.reduce(kinds.MAX, [elementwise("detach", formula)], frame, axis)
    maximum = engine.library.detached(maxima[..., 0, :])
    shifted = where(formula.equals(-inf), -inf, formula - as_formula(engine, maximum, axis))
    terms = elementwise("exp", shifted)
    sums = total(engine, terms if weight is None else terms * weight, frame, axis)
    return engine.library.module.concatenate([maximum, sums], -1)
