"""A masked L1 loss that ignores its worst 2% of residuals, with its gradient.

There are 17.4 million residuals, more than `torch.quantile` accepts. With `Vij`, the arrays become
a formula: the residuals are computed inside the kernels that select and sum them, and never stored.
"""

import numpy as np
import torch
from common import DEVICE, arguments, check, relative_error

from lazyred import Vij

Q = 0.98


def trimmed_l1(pred, gt, mask):
    residuals = (Vij(pred) - Vij(gt)).abs().mean(-1)
    return residuals.trimmed_mean(Q, dim=(0, 1), weight=Vij(mask))


def dense_trimmed_l1(pred, gt, mask):
    """Also says which residuals are so near the threshold that float32 may put them either side."""
    residuals = (pred - gt).abs().mean(-1)
    threshold = np.quantile(residuals.numpy(force=True), Q)
    weight = mask & (residuals < threshold)
    return (weight * residuals).sum() / weight.sum(), (residuals / threshold - 1).abs() < 5e-7


if __name__ == "__main__":
    options = arguments(__doc__)
    torch.manual_seed(0)
    shape = (367, 47, 3) if options.small else (36673, 475, 3)
    gt = torch.randn(shape, device=DEVICE)
    # Errors with heavy tails, as from a tracker that sometimes loses its point.
    pred = torch.empty_like(gt).cauchy_(sigma=0.01).add_(gt).requires_grad_()
    mask = torch.rand(shape[:2], device=DEVICE) < 0.8

    loss = trimmed_l1(pred, gt, mask)
    (gradient,) = torch.autograd.grad(loss, pred)
    print(f"pred and gt of shape {shape}: {mask.numel():,} residuals, trimmed at q={Q}")
    print(f"  loss {loss.item():.6f}")

    pred, gt = pred.double(), gt.double()
    dense_loss, borderline = dense_trimmed_l1(pred, gt, mask)
    (dense_gradient,) = torch.autograd.grad(dense_loss, pred)
    check("loss, relative to dense float64", relative_error(loss, dense_loss), 1e-5)
    check("residuals within rounding of the threshold", borderline.sum(), 10)
    error = relative_error(gradient[~borderline], dense_gradient[~borderline])
    check("gradient at all others, relative to dense float64", error, 1e-5)
