"""Scans of plain arrays."""

import operator
from math import prod
from typing import Any

from lazyred.arrays import Array, Library, library_of
from lazyred.engine import Engine, Rehearsal
from lazyred.operands import Frame
from lazyred.reduction import Reduction
from lazyred.runtime import scans
from lazyred_codegen.dtypes import ITEM_BYTES, computed_as, is_float
from lazyred_codegen.skeletons.scan import Method


def logcumsumexp(x: Array, dim: int, *, call: bool = True, **options: Any) -> Array:
    """log(cumsum(exp(x))) along `dim`, with no overflow, for NumPy, torch and CuPy.

    `x` may be complex: imaginary parts of the result are in [-pi, pi]. Integers give the library's
    default float. Entries of -inf add nothing, and have a gradient of 0. The options are those of
    any reduction.
    """
    library = library_of(x)
    if library is None:
        raise TypeError(f"x must be an array of NumPy, torch or CuPy, not {type(x).__name__}")
    stored, device = library.describe(x)
    dtype, axis = _computed_dtype(stored, library), _axis(dim, tuple(x.shape))

    def procedure(engine: Engine) -> Array:
        shape = tuple(x.shape)
        sizes = prod(shape[:axis]), prod(shape[axis : axis + 1]), prod(shape[axis + 1 :])
        return _along_the_middle(engine, library.plain(x).reshape(sizes), dtype).reshape(shape)

    frame = Frame(library=library, device=device)
    reduction = Reduction(procedure, frame, stored, options)  # type: ignore[arg-type]
    return reduction() if call else reduction


def _computed_dtype(stored: str, library: Library) -> str:
    if stored in scans.PART_OF:
        return stored
    if stored not in ITEM_BYTES:
        raise TypeError(
            f"x has dtype {stored}, which is not supported: "
            f"convert it to one of {', '.join([*ITEM_BYTES, *scans.PART_OF])}"
        )
    return computed_as(stored if is_float(stored) else library.default_float())


def _axis(dim: int, shape: tuple[int, ...]) -> int:
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise TypeError(f"dim must be one integer, not {dim!r}")
    rank = max(1, len(shape))
    if not -rank <= operator.index(dim) < rank:
        raise IndexError(f"an array of shape {shape} has no dim {dim}")
    return operator.index(dim) % rank


def _along_the_middle(engine: Engine, lines: Array, dtype: str) -> Array:
    call = scans.ScanCall(Method.LOG, dtype, engine.fast_math, engine.placement)
    if isinstance(engine, Rehearsal):
        engine.compile(scans.computation_of(call, [lines]))
        (result,) = scans.new_outputs(call, lines.shape)
        result.owner[...] = 0
        return result.owner
    if engine.library.is_tracked([lines]):
        from lazyred.autograd.scans import tracked_logcumsumexp

        return tracked_logcumsumexp(call, lines)
    return scans.execute(call, [lines])[0]
