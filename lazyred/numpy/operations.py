"""What `pykeops.numpy.operations` offers."""

from lazyred.keops.kernel_solve import KernelSolve

__all__ = ["KernelSolve"]
