"""Prints the share of pairs that pruned passes evaluate. It needs no real GPU."""

import argparse

import torch

import lazyred
from benchmarks.workloads import radius_for

POINTS = 20_000
NEIGHBOURS = 50
RADIUS = radius_for(NEIGHBOURS, POINTS)

WORK = {
    "kNN, K=1": lambda D: D.argKmin(1, dim=1, prune=True),
    "kNN, K=10": lambda D: D.argKmin(10, dim=1, prune=True),
    f"Counting about {NEIGHBOURS} neighbours": lambda D: (D < RADIUS**2).count(dim=1, prune=True),
    "Gaussian sum of width 0.01": lambda D: (D / -(2 * 0.01**2)).exp().sum(dim=1, prune=True),
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.skipped", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    points = torch.rand(2, POINTS, 3, generator=torch.Generator().manual_seed(0))
    distances = lazyred.cdist(*points.to(parser.parse_args().device), metric="sqeuclidean")
    for name, reduce in WORK.items():
        with lazyred.profile() as report:
            reduce(distances)
        print(f"{name:30} {report.pairs / POINTS:6.0f} pairs a row, {report.pairs / POINTS**2:.1%}")


if __name__ == "__main__":
    main()
