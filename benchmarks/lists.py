"""Radius graphs and histograms, beside trees and a plain sum."""

from functools import partial

import numpy as np
import torch

import lazyred
from benchmarks import peers, sizes
from benchmarks.measure import Workload
from benchmarks.pruning import uniform
from benchmarks.workloads import exact_distances, on_cpu, radius_for

PLAIN_SUM = "a plain sum"


def _cube(device, size, neighbours):
    """Points, and the radius within which each has about that many."""
    x = uniform(device, size, 3)[0]
    return x, radius_for(neighbours, len(x))


def _off_by(found, exact):
    return float((torch.as_tensor(found).cpu() - exact.cpu()).abs().sum() / exact.sum())


def radius_graph(device):
    x, radius = _cube(device, 200_000, 16.5)

    def ours():
        distances = lazyred.cdist(x, x)
        return distances.to_sparse(where=distances <= radius).crow_indices()

    contenders = {"lazyred": ours}
    if device == "cpu" and peers.is_installed("sklearn"):
        from scipy.spatial import cKDTree
        from sklearn.neighbors import radius_neighbors_graph

        def by_tree():
            tree = cKDTree(x)
            return (
                tree.sparse_distance_matrix(tree, radius, output_type="coo_matrix").tocsr().indptr
            )

        options = {"mode": "distance", "include_self": True, "n_jobs": lazyred.get_num_threads()}
        contenders["scikit-learn"] = lambda: radius_neighbors_graph(x, radius, **options).indptr
        contenders["cKDTree"] = by_tree
    exact = (exact_distances(x, x) <= radius).sum(1)

    def error(starts):
        return _off_by(torch.as_tensor(starts).diff()[: len(exact)], exact)

    goals = on_cpu(device, {"scikit-learn": 5, "cKDTree": 1.5})
    return Workload("radius graph of 200k points, 3.4M edges", contenders, error, 2e-3, goals)


def listed_pairs(device):
    x, radius = _cube(device, 200_000, 50)
    exact = (exact_distances(x, x) < radius).sum(1)
    contenders = {"lazyred": lambda: (lazyred.cdist(x, x) < radius).nonzero()}

    def error(pairs):
        return _off_by(pairs[0].bincount()[: len(exact)], exact)

    name = "nonzero of 200k points, with a result of 156 MB"
    return Workload(name, contenders, error, 2e-3, with_memory=True)


def all_pairs(device, bins, is_even):
    x, y = uniform(device, 20_000, 3)
    shares = np.random.default_rng(0).random(bins + 1)
    edges = 1.8 * (np.linspace(0, 1, bins + 1) if is_even else np.sort(shares))
    contenders = {
        "lazyred": lambda: lazyred.cdist(x, y).histogram(edges, (0, 1)),
        PLAIN_SUM: lambda: lazyred.cdist(x, y).sum((0, 1)),
    }
    blocks = (torch.cdist(rows.double(), y.double()).cpu() for rows in x.split(1000))
    exact = sum(torch.histogram(block, torch.tensor(edges)).hist for block in blocks)

    def error(counts):
        return _off_by(counts, exact) if len(counts) == bins else 0

    name = f"all pairs of 20k points into {bins:,} {'even' if is_even else 'uneven'} bins"
    goals = on_cpu(device, {PLAIN_SUM: 1 / 10 if is_even else 1 / 25})
    return Workload(name, contenders, error, 1e-4, goals)


def pair_correlation(device):
    x, edges = uniform(device, 200_000, 3)[0], np.linspace(0.002, 0.1, 51)
    contenders = {"lazyred": lambda: lazyred.cdist(x, x, box=1).histogram(edges, (0, 1))}
    if device == "cpu" and peers.is_installed("scipy"):
        from scipy.spatial import cKDTree

        def by_tree():
            tree = cKDTree(x, boxsize=1)
            return tree.count_neighbors(tree, edges, cumulative=False)[1:]

        contenders["cKDTree"] = by_tree
    exact = lazyred.cdist(x.double(), x.double(), box=1).histogram(edges, (0, 1))
    name = f"g(r) of {sizes.short(200_000)} points, to a tenth of the box"
    error = partial(_off_by, exact=exact)
    return Workload(name, contenders, error, 1e-3, on_cpu(device, {"cKDTree": 5}))


WORKLOADS = {
    "radius-graph": radius_graph,
    "nonzero": listed_pairs,
    **{f"bins-{bins}": partial(all_pairs, bins=bins, is_even=True) for bins in (100, 1000)},
    **{f"uneven-{bins}": partial(all_pairs, bins=bins, is_even=False) for bins in (100, 1000)},
    "pair-correlation": pair_correlation,
}
