"""From what users ask for to ordinals, and from the values there to results and their gradients."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from math import nan, prod
from typing import Any, NamedTuple

import numpy as np

from lazyred.algorithms import totals
from lazyred.algorithms.quantiles.definitions import (
    DISCRETE,
    checked_fractions,
    ordinals_and_shares,
)
from lazyred.algorithms.quantiles.groups import Groups
from lazyred.algorithms.quantiles.ordinals import order_statistics
from lazyred.algorithms.quantiles.weighted import weighted_values
from lazyred.algorithms.selection import located, values_at
from lazyred.arrays import Array, library_of
from lazyred.engines import Engine
from lazyred.engines.base import Procedure
from lazyred.operands import Frame
from lazyred.runtime.selection import Wanted
from lazyred_codegen.dtypes import HALVES, computed_as, is_float
from lazyred_codegen.formula import functions
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node, transposed, where
from lazyred_codegen.selection.questions import interpolated


class Asked(NamedTuple):
    fractions: Array
    """In ascending order."""
    method: str
    skip_nan: bool = False


def _groups(engine: Engine, formula: Node, frame: Frame, axis: int) -> Groups:
    if axis == ROW:
        return Groups(engine, transposed([formula])[0], frame.transposed(), COLUMN)
    if axis == PAIR:
        formula, frame = totals.as_one_row(engine, formula, frame)
    return Groups(engine, formula, frame, axis)


@lru_cache(256)
def _of_one_length(method: str, count: int, fractions: bytes) -> tuple[Array, Array]:
    counts = np.array([float(count)])
    ordinals, shares = ordinals_and_shares(np, method, counts, np.frombuffer(fractions))
    return ordinals.astype("int64"), shares


def _counts(groups: Groups, skip_nan: bool) -> Array:
    """Of the values that have an ordinal: one int, or an array (*groups, 1) of floats."""
    counts, engine = groups.counts, groups.engine
    if skip_nan and is_float(groups.formula.dtype):
        numbers = groups.total((~groups.formula.is_nan()).to("int64"))
        return engine.library.cast(numbers, "float64")
    if isinstance(counts, int):
        return counts
    return engine.upload(np.broadcast_to(counts[..., None], (*groups.shape, 1)).astype("float64"))


def _wanted(groups: Groups, asked: Asked, counts: Array) -> Wanted:
    if isinstance(counts, int):
        return Wanted(
            *_of_one_length(asked.method, counts, asked.fractions.tobytes()), not asked.skip_nan
        )
    engine, library = groups.engine, groups.engine.library
    q = engine.upload(asked.fractions)
    ordinals, shares = ordinals_and_shares(library.module, asked.method, counts, q)
    return Wanted(library.cast(ordinals, "int64"), shares, not asked.skip_nan)


def _between(engine: Engine, neighbours: Array, shares: Array) -> Array:
    """In float64."""
    wide = engine.library.cast(neighbours, "float64")
    with np.errstate(all="ignore"):
        return interpolated(wide[..., 0], wide[..., 1], shares, engine.library.module.where)


def _results(
    engine: Engine, axis: int, asked: Asked, dtype: str, formula: Node, frame: Frame
) -> Sequence[Array]:
    groups = _groups(engine, formula, frame, axis)
    wanted = _wanted(groups, asked, _counts(groups, asked.skip_nan))
    in_the_kernel = computed_as(dtype) == formula.dtype and asked.method not in DISCRETE
    found = order_statistics(
        groups, wanted if in_the_kernel else wanted._replace(shares=None), asked.fractions
    )
    if found.results is not None:
        return [found.results]
    if asked.method in DISCRETE:
        return [found.neighbours[..., 0] * 1]
    return [_between(engine, found.neighbours, engine.upload(wanted.shares))]


def _neighbours(
    engine: Engine, axis: int, asked: Asked, with_places: bool, formula: Node, frame: Frame
) -> Sequence[Array]:
    """The two values around each quantile, the groups' counts, and the values' places."""
    groups = _groups(engine, formula, frame, axis)
    counts = _counts(groups, asked.skip_nan)
    wanted = _wanted(groups, asked, counts)._replace(shares=None, with_places=with_places)
    found = order_statistics(groups, wanted, asked.fractions)
    if isinstance(counts, int):
        counts = engine.library.module.broadcast_to(
            engine.upload(np.array([float(counts)])), (*groups.shape, 1)
        )
    return found.neighbours, counts, *([found.places] if with_places else [])


def _shares(engine: Engine, method: str, counts: Array, q: Array) -> Array:
    given = engine.library.cast(engine.upload(q), "float64")
    return ordinals_and_shares(engine.library.module, method, counts, given)[1]


def _placed(
    engine: Engine, axis: int, asked: Asked, formula: Node, frame: Frame
) -> Sequence[Array]:
    """With shares in place of the counts. JAX's float32 could put them between other ordinals."""
    neighbours, counts, places = _neighbours(engine, axis, asked, True, formula, frame)
    return neighbours, _shares(engine, asked.method, counts, asked.fractions), places


def _weighted(
    engine: Engine, axis: int, asked: Asked, with_places: bool, both: Node, frame: Frame
) -> Sequence[Array]:
    groups = _groups(engine, both, frame, axis)
    formula, weights = groups.formula.args
    values, _, places = weighted_values(
        groups._replace(formula=formula), weights, asked.fractions, asked.skip_nan, with_places
    )
    return [values, places] if with_places else [values]


def _again(
    engine: Engine, formula: Node, frame: Frame, axis: int, values: Array, places: Sequence[Array]
) -> Array:
    """From an evaluation that can be differentiated. All arrays start with the groups' axes."""
    groups = len(frame.batch) + 2
    flat = (*values.shape[:groups], prod(values.shape[groups:]))
    plain, *indices = (array.reshape(flat).swapaxes(-1, -2) for array in (values, *places))
    again = values_at(engine, formula, frame, axis, indices, plain)
    return again.swapaxes(-1, -2).reshape(values.shape)


def _quantiles(
    engine: Engine,
    formula: Node,
    frame: Frame,
    axis: int,
    asked: Asked,
    q: Array | None,
    dtype: str,
) -> Array:
    """(*groups, questions). `q` is given if it is a tensor with a gradient of its own."""
    is_tracked = engine.is_tracked([formula])
    if q is not None:
        search = Procedure(_neighbours, (axis, asked, is_tracked))
        neighbours, counts, *places = engine.opaque(search, formula, frame)
        shares = _shares(engine, asked.method, counts, q)
    elif is_tracked:
        search = Procedure(_placed, (axis, asked))
        neighbours, shares, *places = located(engine, search, formula, frame, axis)
    else:
        return engine.opaque(Procedure(_results, (axis, asked, dtype)), formula, frame)[0]
    if is_tracked:
        neighbours = _again(engine, formula, frame, axis, neighbours, places)
    if asked.method in DISCRETE and q is None:
        return neighbours[..., 0]
    return _between(engine, neighbours, shares)


def _weighted_quantiles(
    engine: Engine, formula: Node, weights: Node, frame: Frame, axis: int, asked: Asked
) -> Array:
    is_tracked = engine.is_tracked([formula])
    both = Node("both", (formula, weights), None, formula.width, formula.dtype)  # Never a kernel's.
    search = Procedure(_weighted, (axis, asked, is_tracked))
    if not is_tracked:
        return engine.opaque(search, both, frame)[0]
    values, *places = located(engine, search, both, frame, axis)
    again = _again(engine, formula, frame, axis, values, [part.clip(0, None) for part in places])
    return engine.library.module.where(places[0] < 0, values, again)


def _shape(frame: Frame, axis: int, formula: Node) -> tuple[int, ...]:
    return (*frame.batch, *([] if axis == PAIR else [frame.length(PAIR ^ axis)]), formula.width)


def numpy_quantile(
    engine: Engine,
    formula: Node,
    frame: Frame,
    axis: int,
    q: Any,
    method: str,
    skip_nan: bool,
    dtype: str,
    weights: Node | None = None,
    keepdims: bool = False,
) -> Array:
    """Several quantiles lie along a new first axis."""
    library, given = engine.library, checked_fractions(q)
    engine.check_room((*given.shape, *_shape(frame, axis, formula)), [computed_as(dtype)])
    if not is_float(formula.dtype):
        formula = formula.to("float64" if is_float(dtype) else "int64")
        if not is_float(dtype) and not np.all(totals.term_counts(frame, axis)):
            raise ValueError(
                f"some rows or clouds are empty, and {dtype} has no NaN for their quantiles"
            )
    fractions = given.reshape(-1)
    order = None if len(fractions) == 1 or (np.diff(fractions) >= 0).all() else fractions.argsort()
    asked = Asked(fractions if order is None else fractions[order], method, skip_nan)
    if weights is not None:
        result = _weighted_quantiles(engine, formula, weights, frame, axis, asked)
    else:
        tensor = q.reshape(-1) if library_of(q) is library and library.is_tracked([q]) else None
        tensor = tensor if tensor is None or order is None else tensor[order.tolist()]
        result = _quantiles(engine, formula, frame, axis, asked, tensor, dtype)
    result = library.cast(result, "float32" if dtype in HALVES else dtype)
    if keepdims:
        result = result[..., None, :, :, :] if axis == ROW else result[..., None, :, :]
    elif axis == PAIR:
        result = result[..., 0, :, :]
    if not given.ndim:
        return result[..., 0]
    result = library.module.moveaxis(result, -1, 0)
    return result if order is None else result[engine.upload(order.argsort())]


def quantile(
    engine: Engine,
    formula: Node,
    frame: Frame,
    axis: int,
    q: Any,
    interpolation: str,
    skip_nan: bool,
    keepdims: bool = False,
) -> Array:
    """With torch's definitions, in the formula's dtype."""
    dtype = formula.dtype
    if totals.is_narrowed(formula, "int64"):
        formula = formula.args[0].to("float64")  # So that only the result is rounded to float32.
    return numpy_quantile(
        engine, formula, frame, axis, q, interpolation, skip_nan, dtype, keepdims=keepdims
    )


def _cuts(engine: Engine, axis: int, asked: Asked, formula: Node, frame: Frame) -> Sequence[Array]:
    """For each quantile, the values that cut as it does: from below, and from above.

    No value lies between two neighbours, so one of them will do for the unrounded threshold.
    """
    groups, module = _groups(engine, formula, frame, axis), engine.library.module
    wanted = _wanted(groups, asked, _counts(groups, skip_nan=False))
    neighbours = order_statistics(groups, wanted._replace(shares=None), asked.fractions).neighbours
    low, high = neighbours[..., 0], neighbours[..., 1]
    if not is_float(formula.dtype):
        return low, high
    threshold = _between(engine, neighbours, engine.upload(wanted.shares))
    return module.where(threshold >= high, high, low), module.where(threshold > low, high, low)


def _kept(
    engine: Engine, by: Node, frame: Frame, axis: int, ends: dict[str, float], inclusive: bool
) -> tuple[Node, Array | None]:
    """The mask of what lies within the quantiles, and where those are NaN."""
    engine.check_room(_shape(frame, axis, by), [by.dtype])
    if by.op == "cast" and by.args[0].dtype == "int64":
        by = by.args[0]  # No float holds every int64.
    asked = Asked(np.array([*ends.values()]), "linear")
    cuts = engine.opaque(Procedure(_cuts, (axis, asked)), by, frame)
    at_most, at_least = (cut[..., 0, :, :] if axis == PAIR else cut for cut in cuts)
    masks = []
    for number, end in enumerate(ends):
        cut = at_least if (end == "high") != inclusive else at_most
        bound = totals.as_formula(engine, cut[..., number], axis)
        lesser, greater = (by, bound) if end == "high" else (bound, by)
        masks.append(lesser <= greater if inclusive else lesser < greater)
    if not is_float(by.dtype):
        return reduce(Node.__and__, masks), None
    is_undefined = engine.library.module.isnan(at_most[..., 0])
    if frame.ranges is not None and engine.sees_ranges:
        is_undefined = is_undefined & engine.upload(np.array(totals.term_counts(frame, axis) > 0))
    elif frame.ranges is not None:
        is_undefined = is_undefined & (totals.counted(engine, frame, axis) > 0)
    return reduce(Node.__and__, masks), is_undefined


def trimmed(
    engine: Engine,
    formula: Node,
    frame: Frame,
    axis: int,
    q: float,
    by: Node,
    weight: Node | None,
    inclusive: bool,
    average: bool,
    low: float = 0,
) -> Array:
    """Between the quantiles `low` and `q`. They are constants, and the same mask is part of the
    gradient's formula."""
    module = engine.library.module
    terms = [formula if weight is None else formula * weight]
    if average:
        terms.append(functions.ones_like(by) if weight is None else weight)
    is_undefined = None
    if ends := {end: at for end, at, no_cut in (("low", low, 0), ("high", q, 1)) if at != no_cut}:
        is_kept, is_undefined = _kept(engine, by, frame, axis, ends, inclusive)
        terms = [where(is_kept, term, 0) for term in terms]
    result, *weights = totals.sums(engine, terms, frame, axis)
    if average:
        is_empty = weights[0] == 0
        result = module.where(is_empty, nan, result / module.where(is_empty, 1, weights[0]))
    return result if is_undefined is None else module.where(is_undefined, nan, result)


PROCEDURES: dict[str, Callable[..., Sequence[Array]]] = {
    "quantiles": _results,
    "neighbours of quantiles": _neighbours,
    "places of quantiles": _placed,
    "weighted quantiles": _weighted,
    "cuts": _cuts,
}
"""By the names that exported programs hold."""
