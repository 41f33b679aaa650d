"""The dense helpers of `pykeops.torch.utils`."""

from lazyred.keops.dense import kernel_matrix as torch_kernel
from lazyred.keops.dense import squared_distances

__all__ = ["squared_distances", "torch_kernel"]
