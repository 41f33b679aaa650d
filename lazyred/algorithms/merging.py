"""Joins what a reducer gave for two sets of columns, by running that reducer over the two."""

from collections.abc import Sequence

import numpy as np

from lazyred.arrays import Array
from lazyred.engine import Engine
from lazyred.operands import Frame
from lazyred_codegen.computation import BRACKETS
from lazyred_codegen.formula.graph import COLUMN, ROW

SELECTIONS = ("min", "max", "Kmin", "Kmax")


def shifted(engine: Engine, method: str, outputs: Sequence[Array], first: int) -> list[Array]:
    """With indices that count from the whole axis's start, where these columns began at `first`."""
    if method not in SELECTIONS:
        return list(outputs)
    values, indices = outputs
    return [values, engine.library.module.where(indices < 0, indices, indices + first)]


def merged(
    engine: Engine, method: str, count: int, earlier: Sequence[Array], later: Sequence[Array]
) -> list[Array]:
    """Each is what `Engine.reduce` returns. Ties go to `earlier`."""
    library, module = engine.library, engine.library.module
    if method in ("sum", "prod"):
        with np.errstate(all="ignore"):
            return [earlier[0] + later[0] if method == "sum" else earlier[0] * later[0]]
    if method in BRACKETS:
        # If all that lies between the pivots fits, the padding is what sorts last.
        pools = module.concatenate([earlier[1], later[1]], -1)
        order = module.argsort(pools, -1)[..., : earlier[1].shape[-1]]
        return [earlier[0] + later[0], library.take_along(pools, order, -1)]

    join = module.concatenate if method[0] == "K" else module.stack
    both = [join(pair, -2) for pair in zip(earlier, later, strict=True)]
    *batch, rows, columns, _ = both[0].shape
    frame = Frame(tuple(batch), rows, columns)
    formulas = [engine.leaf(part, (ROW, COLUMN)) for part in both]
    if method == "logsumexp":
        return engine.reduce(method, formulas[1:], frame, COLUMN)
    values, places = engine.reduce(method, formulas[:1], frame, COLUMN, min(count, columns))
    if method[0] == "K":
        return [values, library.take_along(both[1], places, -2)]
    return [values, library.take_along(both[1], places[..., None, :], -2)[..., 0, :]]
