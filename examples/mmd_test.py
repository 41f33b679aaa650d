"""A kernel two-sample test (MMD), with its bandwidth from the median heuristic.

The bandwidth is the exact median of the distances between all distinct points, found without
storing or sampling them. Then one kernel product gives the statistic for all permutations at once.
"""

import math

import torch
from common import DEVICE, arguments, check, relative_error

import lazyred

PERMUTATIONS = 199


def median_distance(points):
    distances = lazyred.cdist(points, points)
    each_pair_once = lazyred.where(distances.i < distances.j, distances, math.nan)
    return each_pair_once.nanquantile(0.5, dim=(0, 1))


def gaussian_kernel(points, bandwidth):
    return (-lazyred.Vi(points).sqdist(lazyred.Vj(points)) / (2 * bandwidth**2)).exp()


def squared_mmd(kernel, signs):
    """Each column of `signs` splits the points into two samples of equal size, +1 and -1."""
    return (signs * (kernel @ signs)).sum(0) / (len(signs) / 2) ** 2


def splits(count):
    """The true split, then shuffled ones."""
    signs = torch.tensor([1.0, -1.0], device=DEVICE).repeat_interleave(count // 2)
    return torch.stack([signs, *(signs[torch.randperm(count)] for _ in range(PERMUTATIONS))], 1)


def two_sample_test(x, y):
    points = torch.cat([x, y])
    bandwidth = median_distance(points)
    statistics = squared_mmd(gaussian_kernel(points, bandwidth), splits(len(points)))
    return bandwidth.item(), statistics[0], (statistics >= statistics[0]).float().mean()


def check_against_dense(points):
    bandwidth, signs = median_distance(points), splits(len(points))
    median = torch.pdist(points.double()).quantile(0.5)
    check("bandwidth, relative to dense float64", relative_error(bandwidth, median), 1e-6)
    kernel = (-torch.cdist(points.double(), points.double()).square() / (2 * median**2)).exp()
    error = relative_error(
        squared_mmd(gaussian_kernel(points, bandwidth), signs), squared_mmd(kernel, signs.double())
    )
    check("statistics, relative to dense float64", error, 1e-4)


if __name__ == "__main__":
    options = arguments(__doc__)
    torch.manual_seed(0)
    count, stretch = (300, 1.4) if options.small else (10_000, 1.05)
    x, y = torch.randn(2, count, 5, device=DEVICE)

    print(f"Two samples of {count:,} points: {math.comb(2 * count, 2):,} distances")
    for name, other in (("the same law", y), (f"one {stretch - 1:.0%} wider", stretch * y)):
        bandwidth, statistic, p = two_sample_test(x, other)
        print(f"  {name:14} bandwidth {bandwidth:.5f}, squared MMD {statistic:.2e}, p = {p:.3f}")
    check("p-value when the laws differ", p, 0.01)

    few = torch.cat([x[:2000], y[:2000]])
    print(f"On {len(few):,} of the points, whose matrix fits in memory")
    check_against_dense(few)
