"""Sums of exponentials."""

from math import inf

import numpy as np

from lazyred.algorithms.totals import as_formula, fold, longer_axis, of_partials
from lazyred.arrays import Array
from lazyred.engine import Engine
from lazyred.operands import Frame
from lazyred_codegen.formula.graph import COLUMN, PAIR, Node, elementwise, where
from lazyred_codegen.kernel.program import NARROW


def shifted_sum(
    engine: Engine, exponent: Node, weight: Node | None, frame: Frame, axis: int
) -> list[Array]:
    """log(sum(w exp(x))), a shift m, and sum(w exp(x - m)). Only the last has a gradient."""
    if axis != PAIR:
        return engine.reduce(
            "logsumexp", [exponent] if weight is None else [exponent, weight], frame, axis
        )
    _, shifts, totals = shifted_sum(engine, exponent, weight, frame, longer_axis(frame))
    (exponent, frame), (weight, _) = of_partials(engine, shifts), of_partials(engine, totals)
    return [part[..., 0, :] for part in shifted_sum(engine, exponent, weight, frame, COLUMN)]


def _scaled(engine: Engine, exponent: Node, shift: Array, axis: int) -> Node:
    return elementwise("exp", exponent - as_formula(engine, shift, axis))


def _weighted(
    engine: Engine, exponent: Node, weight: Node, shift: Array, frame: Frame, axis: int
) -> Array:
    """A second pass, with one exponential for all the components of the weight."""
    return fold(engine, _scaled(engine, exponent, shift, axis) * weight, frame, axis)


def _where_weighted(exponent: Node, weight: Node | None) -> Node:
    """A term of weight 0 must not set the shift, or the terms that count could underflow."""
    return exponent if weight is None else where(weight.equals(0), -inf, exponent)


def logsumexp(
    engine: Engine, exponent: Node, weight: Node | None, frame: Frame, axis: int
) -> Array:
    if weight is not None and weight.width > max(exponent.width, NARROW):
        _, shift, _ = shifted_sum(engine, exponent, None, frame, axis)
        total = _weighted(engine, exponent, weight, shift, frame, axis)
    elif weight is not None and engine.is_tracked([weight]):
        # A weight of 0 still has a gradient, so its term stays unless that has overflowed.
        _, shift, _ = shifted_sum(engine, _where_weighted(exponent, weight), None, frame, axis)
        scaled = _scaled(engine, exponent, shift, axis)
        terms = where(weight.equals(0) & ~(scaled < inf), 0, scaled * weight)
        total = fold(engine, terms, frame, axis)
    else:
        counted = _where_weighted(exponent, weight)
        result, shift, total = shifted_sum(engine, counted, weight, frame, axis)
        if not engine.library.is_tracked([total]):
            return result
    module = engine.library.module
    with np.errstate(all="ignore"):
        return module.where(
            total == 0, -inf, shift + module.log(module.where(total == 0, 1, total))
        )


def softmax_average(engine: Engine, exponent: Node, weight: Node, frame: Frame, axis: int) -> Array:
    """Where every exponent is -inf, no term has any weight, and the result is 0."""
    _, shift, total = shifted_sum(engine, exponent, None, frame, axis)
    weighted = _weighted(engine, exponent, weight, shift, frame, axis)
    with np.errstate(all="ignore"):
        return weighted / engine.library.module.where(total == 0, 1, total)
