"""Weighted quantiles: the least value up to which the weights reach the share q of their total."""

from math import inf, nan

from lazyred.algorithms.quantiles import descent, ordinals
from lazyred.algorithms.quantiles.groups import Groups
from lazyred.algorithms.quantiles.lines import BLOCK_VALUES, joined
from lazyred.arrays import Array
from lazyred.runtime.selection import Found
from lazyred_codegen.dtypes import is_float
from lazyred_codegen.formula.graph import Node, elementwise, where
from lazyred_codegen.formula.structure import broadcast

_AMOUNT_BITS = 61


def _by_sorting(groups: Groups, weight: Node, q: Array) -> Found:
    """With NumPy's own sums, whose roundings decide where q falls on a step."""
    library, lines = groups.engine.library, groups.lines()
    order = library.stable_order(lines)
    running = library.take_along(groups.lines(weight), order, -1).cumsum(-1)
    shares = library.module.where(running > 0, running / running[..., -1:].clip(5e-324, None), -1)
    found = library.module.stack([(shares < q[n]).sum(-1) for n in range(len(q))], -1)
    places = library.take_along(order, found.clip(0, groups.longest - 1), -1)
    return Found(library.take_along(lines, places, -1), None, places)


def _by_descent(groups: Groups, weight: Node, q: Array, totals: Array, with_places: bool) -> Found:
    """The weights become integers, so that they add up alike in any order."""
    library, module = groups.engine.library, groups.engine.library.module
    exponents = _AMOUNT_BITS - module.ceil(module.log2(module.where(totals > 0, totals, 1)))
    halves = groups.leaf(2.0 ** module.floor(exponents / 2))  # One power of two may overflow.
    amount = elementwise("ceil", weight * halves * halves).to("int64")
    whole = library.cast(groups.total(amount), "float64").clip(1, None)[..., None]

    def reached(running: Array) -> Array:
        return (running > 0) & (library.cast(running, "float64") / whole >= q[:, None])

    like, amount = module.broadcast_to(q, (*groups.shape, len(q))), groups.repeated(amount, len(q))
    values, before = descent.values_where(groups, amount, like, reached)
    places = descent.places_of(groups, values, amount, before, reached) if with_places else None
    return Found(values, None, places)


def weighted_values(
    groups: Groups, weights: Node, fractions: Array, skip_nan: bool, with_places: bool
) -> Found:
    """Of shape (*groups, questions). A GPU is not waited for, so there bad weights give NaN."""
    engine, formula = groups.engine, groups.formula
    weight, module = broadcast(weights.to("float64"), formula.width), engine.library.module
    is_bad = ~((weight >= 0) & (weight < inf))
    has_bad, has_nan = (groups.total(mask.to("int64")) > 0 for mask in (is_bad, formula.is_nan()))
    weight = where(is_bad | formula.is_nan(), 0, weight)
    totals = groups.total(weight)
    if not (engine.is_rehearsal or groups.must_not_wait):
        if engine.library.to_numpy(has_bad.any()):
            raise ValueError("weights must be finite, and not negative")
        if groups.frame.ranges is None and engine.library.to_numpy(
            ((totals == 0) & ~has_nan).any()
        ):
            raise ValueError("the weights of a quantile must not all be 0")
    q, is_at_hand = engine.upload(fractions), groups.frame.ranges is None and groups.is_whole
    if is_at_hand and groups.longest * groups.size <= ordinals.POOL_BUDGET * groups.rows:
        blocks = groups.in_blocks(BLOCK_VALUES[engine.processor] // groups.longest, weight)
        found = joined(groups, [_by_sorting(block, part, q) for _, block, (part,) in blocks])
    else:
        found = _by_descent(groups, weight, q, totals, with_places)
    is_undefined = has_bad | (totals == 0) | (has_nan & (not skip_nan))
    values = (
        module.where(is_undefined, nan, found.neighbours)
        if is_float(formula.dtype)
        else found.neighbours
    )
    return Found(
        values, None, module.where(is_undefined, -1, found.places) if with_places else None
    )
