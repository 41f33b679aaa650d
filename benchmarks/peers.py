"""The other ways to do the same work, each at its best. One that is not installed is left out."""

import importlib.util
import os
from functools import cache

import torch

import lazyred

left_out = set()
"""The peers that `--without` names."""


def is_installed(module):
    return module not in left_out and importlib.util.find_spec(module) is not None


@cache
def lazy_tensors():
    """lazyred's LazyTensor and pykeops's, which take the same formulas."""
    classes = {"lazyred": lazyred.LazyTensor}
    if is_installed("pykeops"):
        os.environ.setdefault("PYKEOPS_VERBOSE", "0")
        os.environ.setdefault("KEOPS_VERBOSE", "0")
        from pykeops.torch import LazyTensor

        classes["pykeops"] = LazyTensor
    return classes


def lazily(function, x, y, skip=()):
    """Contenders that build `function(x_i, y_j, LazyTensor)` anew in each call."""
    return {
        name: lambda kind=kind: function(kind(x[:, None]), kind(y[None]), kind)
        for name, kind in lazy_tensors().items()
        if name not in skip
    }


def every_pair(kind):
    """Options for the rows that set brute force against brute force."""
    return {"prune": False} if kind is lazyred.LazyTensor else {}


def chunks(x, y):
    """Blocks of rows whose matrix stays in a CPU's cache, or keeps a GPU busy."""
    pairs = 1 << 27 if x.is_cuda else 1 << 17 if x.shape[1] <= 3 else 1 << 22
    return x.split(max(1, pairs // len(y)))


def chunked(function, x, y):
    return lambda: torch.cat([function(block, y) for block in chunks(x, y)])


def written_out(x, y_transposed):
    """Squared distances, in the form that torch.compile vectorises best."""
    return sum((x[:, k, None] - y_transposed[k]) ** 2 for k in range(x.shape[1]))


def compiled(function, x, y):
    """`function` of the squared distances, fused by torch.compile."""
    if "torch.compile" in left_out:
        return None
    torch.compiler.reset()
    fused = torch.compile(lambda x, y: function(written_out(x, y)), dynamic=False)
    return lambda: fused(x, y.T.contiguous())


def neighbour_searches(x, y, count, p=2, metric="distance"):
    """Those of FAISS and scikit-learn, which run on the CPU. They return indices."""
    if x.is_cuda:
        return {}
    queries, points, searches = x.numpy(), y.numpy(), {}
    if is_installed("faiss"):
        import faiss

        kind = faiss.METRIC_L2 if p == 2 else faiss.METRIC_L1
        kind = kind if metric == "distance" else faiss.METRIC_INNER_PRODUCT

        def stored():
            return torch.nn.functional.normalize(y).numpy() if metric == "cosine" else points

        searches["FAISS"] = lambda: faiss.knn(queries, stored(), count, kind)[1]
    if is_installed("sklearn") and metric != "dot product":
        from sklearn.neighbors import NearestNeighbors

        named = "cosine" if metric == "cosine" else "minkowski"
        index = NearestNeighbors(n_neighbors=count, algorithm="brute", metric=named, p=p)
        searches["scikit-learn"] = lambda: index.fit(points).kneighbors(queries)[1]
    return searches


def trees(x, y, count):
    """The k-d trees of SciPy and pykdtree, each built anew. They return indices."""
    if x.is_cuda:
        return {}
    queries, points, searches = x.contiguous().numpy(), y.contiguous().numpy(), {}
    if is_installed("scipy"):
        from scipy.spatial import cKDTree

        workers = lazyred.get_num_threads()
        searches["cKDTree"] = lambda: cKDTree(points).query(queries, count, workers=workers)[1]
    if is_installed("pykdtree"):
        from pykdtree.kdtree import KDTree

        searches["pykdtree"] = lambda: KDTree(points).query(queries, count)[1].astype("int64")
    return searches
