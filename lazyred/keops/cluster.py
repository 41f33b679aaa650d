"""Groups points into clusters, and keeps some pairs of clusters, for block-sparse reductions."""

from typing import Any

from lazyred.arrays import NUMPY, Array, Library, library_of
from lazyred.sparse.builders import ranges_from_mask

__all__ = [
    "cluster_centroids",
    "cluster_ranges",
    "cluster_ranges_centroids",
    "from_matrix",
    "grid_cluster",
    "sort_clusters",
    "swap_axes",
]


def _library(array: Array) -> Library:
    library = library_of(array)
    if library is None:
        raise TypeError(f"expected an array of NumPy, torch or CuPy, not {type(array).__name__}")
    return library


def _ranks(values: Array, library: Library) -> tuple[Array, int]:
    """The place of each value among the distinct ones, and how many those are."""
    distinct, places = library.module.unique(values, return_inverse=True)
    return places, len(distinct)


def grid_cluster(x: Array, size: Any) -> Array:
    """Labels from 0 up for the cells that hold (M, D) points, in the order of their coordinates.

    `size` is a cell's side, or one for each coordinate. As in KeOps, the grid starts at the least
    coordinates for torch, with int32 labels, and at the origin for NumPy, with int64 labels.
    """
    library = _library(x)
    module, is_torch = library.module, library.name == "torch"
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(f"grid_cluster takes points of shape (M, D), not {tuple(x.shape)}")
    x = library.detached(x)
    if isinstance(size, list | tuple):
        size = library.on_device(NUMPY.module.array(size), library.describe(x)[1])
    if not (size > 0 if library_of(size) is None else (size > 0).all()):
        raise ValueError(f"a cell's size must be positive, not {size}")
    if not module.isfinite(x).all():
        raise ValueError("grid_cluster takes finite points")
    cells = module.floor((x - x.amin(0) if is_torch and len(x) else x) / size)
    labels, _ = _ranks(cells[:, 0], library)
    for column in range(1, x.shape[1]):
        # Ranked at each step, so that no number of cells or of coordinates overflows.
        places, count = _ranks(cells[:, column], library)
        labels, _ = _ranks(labels * count + places, library)
    return library.cast(labels, "int32" if is_torch else "int64")


def sort_clusters(x: Any, lab: Array) -> tuple[Any, Array]:
    """An array, or a tuple or list of them, in the order of its labels; and the sorted labels."""
    library, labels = _library(lab), lab.reshape(-1)
    stable = {"stable": True} if library.name == "torch" else {"kind": "stable"}
    order = library.module.argsort(labels, **stable)
    arrays = x if isinstance(x, tuple | list) else [x]
    if any(len(array) != len(labels) for array in arrays):
        raise ValueError(f"{len(labels)} labels cannot sort lengths {[len(a) for a in arrays]}")
    ordered = [array[order] for array in arrays]
    if isinstance(x, tuple | list):
        return tuple(ordered) if isinstance(x, tuple) else ordered, labels[order]
    return ordered[0], labels[order]


def cluster_ranges(lab: Array, Nlab: Array | None = None) -> Array:
    """The (start, end) of each cluster once points are sorted. `Nlab` is their sizes, if known."""
    library = _library(lab)
    counts = library.module.bincount(lab.reshape(-1)) if Nlab is None else Nlab
    counts = library.cast(counts, "int64")
    ends = counts.cumsum(0)
    return library.module.stack([ends - counts, ends], 1)


def _totals(values: Array, labels: Array, library: Library) -> Array:
    """For each label, the sum of its rows of `values`."""
    shape = (int(labels.max()) + 1 if len(labels) else 0, values.shape[1])
    if library.name != "torch":
        totals = library.module.zeros(shape, "float64")
        library.module.add.at(totals, labels, values)
        return totals
    zeros, values = values.new_zeros(shape).double(), values.double()
    # Each is the one that adds in a fixed order on its device.
    if values.is_cuda:
        return zeros.index_put((labels.long(),), values, True)
    return zeros.index_add(0, labels.long(), values)


def _weights_and_moments(x: Array, lab: Array, weights: Array | None) -> tuple[Array, Array, str]:
    """Each cluster's total weight and weighted sum, in float64; and the dtype of results."""
    library, labels = _library(x), lab.reshape(-1)
    if x.ndim != 2 or len(x) != len(labels):
        raise ValueError(f"{len(labels)} labels do not fit points of shape {tuple(x.shape)}")
    column = library.module.ones_like(x[:, :1]) if weights is None else weights.reshape(-1, 1)
    dtype = library.describe(x)[0]
    return (
        _totals(column, labels, library)[:, 0],
        _totals(column * x, labels, library),
        dtype if "float" in dtype else library.default_float(),
    )


def cluster_centroids(
    x: Array,
    lab: Array,
    Nlab: Array | None = None,
    weights: Array | None = None,
    weights_c: Array | None = None,
) -> Array:
    """The weighted mean of each cluster. `weights_c`, or `Nlab` without weights, is the divisor."""
    totals, moments, dtype = _weights_and_moments(x, lab, weights)
    given = Nlab if weights is None else weights_c
    return _library(x).cast(moments / (totals if given is None else given).reshape(-1, 1), dtype)


def cluster_ranges_centroids(
    x: Array, lab: Array, weights: Array | None = None, min_weight: float = 1e-9
) -> tuple[Array, Array, Array]:
    """Each cluster's range, weighted mean and total weight. No point weighs under `min_weight`."""
    library = _library(x)
    weights = None if weights is None else weights.clip(min_weight, None)
    totals, moments, dtype = _weights_and_moments(x, lab, weights)
    centroids = moments / library.module.where(totals == 0, 1, totals)[:, None]
    return cluster_ranges(lab), library.cast(centroids, dtype), library.cast(totals, dtype)


def from_matrix(ranges_i: Array, ranges_j: Array, keep: Array) -> Any:
    """The `ranges` that keep the pairs of clusters at which the boolean matrix `keep` is true."""
    return ranges_from_mask(ranges_i, ranges_j, keep)


def swap_axes(ranges: Any) -> Any:
    """The `ranges` of the transposed formula."""
    return None if ranges is None else (*ranges[3:6], *ranges[:3])
