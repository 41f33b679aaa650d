"""Solving (A + alpha I) a = b, for any symmetric linear map A."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyred.arrays import NUMPY, Array, Library, library_of
from lazyred.solvers.convergence import Stopping
from lazyred.solvers.system import System


def _shift(alpha: Any, b: Array, library: Library) -> Any:
    """`alpha` as a number, or as an array that goes with `b`."""
    owner = library_of(alpha)
    if isinstance(alpha, numbers.Real) or (owner is NUMPY and not alpha.ndim):
        return float(alpha)
    if owner is not library:
        raise TypeError(
            f"alpha must be a number or an array of {library.name}, not {type(alpha).__name__}"
        )
    sizes = zip(reversed(alpha.shape), reversed(b.shape), strict=False)
    if alpha.ndim > b.ndim or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"alpha of shape {tuple(alpha.shape)} does not broadcast to b's, {tuple(b.shape)}"
        )
    dtype, device = library.describe(b)
    if library.describe(alpha)[1] != device:
        alpha = library.on_device(alpha, device)
    return library.cast(alpha, dtype)


def solve(
    product: Callable[..., Array],
    b: Array,
    operands: Sequence[Any] = (),
    *,
    alpha: Any = 1e-10,
    stopping: Stopping | None = None,
    preconditioner: Callable[[Array], Array] | None = None,
    diagonal: Array | None = None,
    coupled: bool = True,
) -> Array:
    """The `a` for which `product(a, *operands) + alpha * a` is `b`, by conjugate gradients.

    `b` is a float32 or float64 array of shape (*batch, M, C), and so is what `product` takes and
    returns. Derivatives reach `b`, `alpha` and the `operands`, but no tensor that `product` holds
    by itself. Unless they are `coupled`, the columns are separate systems. A's `diagonal`, which
    broadcasts to `b`, gives Jacobi's preconditioner.
    """
    library = library_of(b)
    if library is None:
        raise TypeError(f"b must be an array of NumPy, torch or CuPy, not {type(b).__name__}")
    if b.ndim < 2:
        raise ValueError(f"b must have the shape (..., M, C), not {tuple(b.shape)}")
    dtype, alpha = library.describe(b)[0], _shift(alpha, b, library)

    def checked(name: str, result: Array, vectors: Array) -> Array:
        if library_of(result) is not library or result.shape != vectors.shape:
            raise ValueError(
                f"{name} must return an array of {library.name} of shape {tuple(vectors.shape)}, "
                f"not a {type(result).__name__} of shape {tuple(getattr(result, 'shape', ()))}"
            )
        return library.cast(result, dtype)

    def multiply(vectors: Array, alpha: Any, _: Array | None, *operands: Any) -> Array:
        return checked("the linear map", product(vectors, *operands), vectors) + alpha * vectors

    def precondition(vectors: Array, _: Any, divisors: Array | None, *__: Any) -> Array:
        if preconditioner is not None:
            return library.detached(checked("the preconditioner", preconditioner(vectors), vectors))
        return vectors if divisors is None else vectors / divisors

    divisors = None
    if diagonal is not None:
        with np.errstate(all="ignore"):
            divisors = library.cast(library.detached(abs(diagonal + alpha)), dtype)
        divisors = library.module.where(divisors == 0, 1, divisors)
    system = System(library, multiply, precondition, stopping or Stopping(), coupled)
    return system.solve(b, alpha, divisors, *operands)
