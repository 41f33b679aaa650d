"""When an iteration stops, and what it says if it stops short."""

import inspect
import operator
import warnings
from dataclasses import dataclass
from math import inf

from lazyred.arrays import Array


class ConvergenceWarning(UserWarning):
    """A solve ended above its tolerance. `residual` is the root mean square of b - A a."""

    def __init__(self, message: str, residual: float = inf, iterations: int = 0) -> None:
        super().__init__(message)
        self.residual = residual
        self.iterations = iterations


@dataclass(frozen=True)
class Stopping:
    """A system is solved when its residual's root mean square is within `eps`, or `rtol` of b's."""

    eps: float = 1e-6
    rtol: float = 0.0
    maxiter: int | None = None
    is_derivative: bool = False

    def __post_init__(self) -> None:
        for name, tolerance in (("eps", self.eps), ("rtol", self.rtol)):
            if not 0 <= tolerance < inf:
                raise ValueError(f"{name} must be finite and at least 0, not {tolerance!r}")
        if self.maxiter is not None and operator.index(self.maxiter) < 0:
            raise ValueError(f"maxiter must be at least 0, not {self.maxiter}")

    def iterations(self, unknowns: int) -> int:
        return min(100 + 10 * unknowns, 10_000) if self.maxiter is None else self.maxiter

    def tolerance(self, size: Array) -> Array:
        """For right-hand sides whose root mean square is `size`."""
        # `eps` was chosen for b. Held to it, a small cotangent would get a gradient of zero.
        absolute = self.eps * size.clip(None, 1) if self.is_derivative else self.eps
        return (self.rtol * size).clip(absolute, None)


def warn(reason: str, residual: float, tolerance: float, iterations: int) -> None:
    """Names the caller's line, however deep below it the solver runs."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("lazyred", "torch"):
        frame, level = frame.f_back, level + 1
    message = (
        f"conjugate gradients did not converge: after {iterations} iterations the residual's root "
        f"mean square is {residual:.3g}, for a tolerance of {tolerance:.3g}. {reason}"
    )
    warnings.warn(ConvergenceWarning(message, residual, iterations), stacklevel=level)
