"""Preconditioned conjugate gradients, for many systems at once, on any library's arrays."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from lazyred.arrays import Array, Library
from lazyred.solvers.convergence import Stopping, warn

LinearMap: TypeAlias = Callable[[Array], Array]

_NOT_FINITE = "It met NaN or infinity: check b, alpha and the formula's values."
_BREAKDOWN = "It broke down: matrix and preconditioner must be symmetric and positive definite."
_OUT_OF_ITERATIONS = (
    "Raise maxiter or alpha, or give a preconditioner; the matrix must be symmetric and positive "
    "definite."
)
_ROUNDING = "The system is too ill-conditioned for this dtype: raise alpha, or use float64."


def conjugate_gradients(
    library: Library,
    multiply: LinearMap,
    precondition: LinearMap,
    b: Array,
    stopping: Stopping,
    coupled: bool,
) -> Array:
    """Solves multiply(a) = b, of shape (*batch, M, C), starting from zero.

    Each batch entry, and each column unless they are `coupled`, takes its own steps and stops when
    it is solved, so that it does not depend on its neighbours.
    """
    module, axes = library.module, (-2, -1) if coupled else (-2,)
    if 0 in b.shape:
        return module.zeros_like(b)
    unknowns = b.shape[-2] * (b.shape[-1] if coupled else 1)
    precision = float(module.finfo(b.dtype).eps)

    def dot(u: Array, v: Array) -> Array:
        return (u * v).mean(axis=axes, keepdims=True)

    def size(v: Array) -> Array:
        return module.sqrt(dot(v, v))

    with np.errstate(all="ignore"):
        # With b near 1 no square overflows, nor underflows before the least tolerance is met.
        scale = module.amax(abs(b), axis=axes, keepdims=True)
        scale = module.where(scale == 0, 1, scale)
        b = b / scale
        start = size(b)
        tolerance = (stopping.tolerance(start * scale) / scale).clip(start * precision**2, None)

        solution, residual, direction = module.zeros_like(b), b, module.zeros_like(b)
        active, previous = start > tolerance, module.ones_like(start)
        iterations, limit = 0, stopping.iterations(unknowns)
        while iterations < limit and active.any():
            preconditioned = precondition(residual)
            energy = dot(residual, preconditioned)
            direction = module.where(active, preconditioned + (energy / previous) * direction, 0)
            image = multiply(direction)
            curvature = dot(direction, image)
            active = active & (curvature != 0) & (energy != 0)
            step = energy / curvature
            solution = module.where(active, solution + step * direction, solution)
            residual = module.where(active, residual - step * image, residual)
            active, previous = active & (size(residual) > tolerance), energy
            iterations += 1

        # The updated residual drifts from the true one. Some drift is the dtype's due.
        estimated = size(residual)
        actual = size(b - multiply(solution)) if iterations else estimated
        failed = ~((estimated <= tolerance) & (actual <= 2 * tolerance + start * precision**0.5))
        if failed.any():
            worst = int(module.where(failed, actual * scale, -1).argmax())
            residual_size, wanted = (
                float((x * scale).reshape(-1)[worst]) for x in (actual, tolerance)
            )
            if not np.isfinite(residual_size):
                reason = _NOT_FINITE
            elif active.reshape(-1)[worst]:
                reason = _OUT_OF_ITERATIONS
            else:
                reason = _ROUNDING if (estimated <= tolerance).reshape(-1)[worst] else _BREAKDOWN
            warn(reason, residual_size, wanted, iterations)
        return module.where(module.isfinite(start), solution * scale, np.nan)
