"""Scans of plain arrays."""

from math import prod
from typing import Any

from lazyred.arrays import Array, Library, plain_array
from lazyred.engine import Engine, Rehearsal
from lazyred.notation.variables import unsupported_dtype
from lazyred.operands import Borrowed, Frame
from lazyred.operands.scalars import as_dim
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
    x, library = plain_array("x", x)
    stored, device = library.describe(x)
    if stored not in ITEM_BYTES and stored not in scans.PART_OF:
        raise unsupported_dtype(x, stored)
    if isinstance(dim, bool):
        raise TypeError(f"dim must be an integer, not {dim}")
    shape, held = tuple(x.shape), Borrowed(x, library)
    axis = as_dim(dim, shape)
    sizes = prod(shape[:axis]), prod(shape[axis : axis + 1]), prod(shape[axis + 1 :])

    def procedure(engine: Engine, frame: Frame | None = None) -> Array:
        if frame is not None:
            raise TypeError("logcumsumexp takes no ranges, which choose among pairs")
        lines = held.value.reshape(sizes)
        return _along_the_middle(engine, lines, _computed_dtype(stored, library)).reshape(shape)

    frame = Frame(library=library, device=device)
    reduction = Reduction(procedure, frame, stored, options)  # type: ignore[arg-type]
    return reduction() if call else reduction


def _computed_dtype(stored: str, library: Library) -> str:
    if stored in scans.PART_OF:
        return stored
    return computed_as(stored if is_float(stored) else library.default_float())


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
