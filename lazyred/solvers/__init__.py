"""Linear systems whose matrix is known only by its products with vectors."""

from lazyred.solvers.convergence import ConvergenceWarning, Stopping
from lazyred.solvers.symmetric import solve

__all__ = ["ConvergenceWarning", "Stopping", "solve"]
