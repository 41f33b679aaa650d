"""Quantiles and trimmed sums of plain arrays, of any size."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from lazyred.arrays import Array, Library, library_of
from lazyred.tensor import LazyTensor, Vij

Dims: TypeAlias = int | Sequence[int] | None


def _library(name: str, array: Array) -> Library:
    library = library_of(array)
    if library is None:
        raise TypeError(
            f"{name} must be an array of NumPy, torch or CuPy, not {type(array).__name__}"
        )
    if library.is_distributed:
        raise NotImplementedError(f"{name} is a DTensor: take quantiles of Vi({name}) instead")
    library.describe(array)
    return library


class _Lines:
    """An array as a matrix: a row for each result, and in it the values that are reduced."""

    def __init__(self, x: Array, dim: Dims) -> None:
        self._library = _library("x", x)
        self._shape = shape = tuple(x.shape)
        given = range(x.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
        rank = max(1, x.ndim)
        if not all(-rank <= operator.index(d) < rank for d in given):
            raise IndexError(f"an array of shape {shape} has no dim {dim}")
        self._reduced = sorted(operator.index(d) % rank for d in given)[: x.ndim and None]
        if len(set(self._reduced)) < len(self._reduced):
            raise ValueError(f"dim={dim} names an axis twice")
        self._kept = [size for axis, size in enumerate(shape) if axis not in self._reduced]
        self._length = prod(shape[axis] for axis in self._reduced)
        if not self._length:
            raise ValueError(f"a quantile of no values: the array has shape {shape}")

    def formula(self, array: Array) -> LazyTensor:
        module, last = self._library.module, tuple(range(-len(self._reduced), 0))
        moved = module.moveaxis(self._library.plain(array), tuple(self._reduced), last)
        return Vij(moved.reshape(prod(self._kept), self._length))

    def weights(self, weight: Any) -> Any:
        if library_of(weight) is None or not weight.ndim:
            return weight
        if _library("weight", weight) is not self._library:
            raise TypeError(f"weight must be an array of {self._library.name}, as x is")
        sizes = zip(reversed(weight.shape), reversed(self._shape), strict=False)
        if weight.ndim > len(self._shape) or any(size not in (1, full) for size, full in sizes):
            raise ValueError(
                f"a weight of shape {tuple(weight.shape)} does not fit x, of shape {self._shape}"
            )
        return self.formula(self._library.module.broadcast_to(weight, self._shape))

    def restored(self, result: Array, keepdim: bool) -> Array:
        kept = [1 if axis in self._reduced else size for axis, size in enumerate(self._shape)]
        return result.reshape((*result.shape[:-2], *(kept if keepdim else self._kept)))


def quantile(
    x: Array,
    q: Any,
    dim: Dims = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    **options: Any,
) -> Array:
    """`torch.quantile` with no size limit, for NumPy, torch and CuPy."""
    lines = _Lines(x, dim)
    return lines.restored(
        lines.formula(x).quantile(q, 1, interpolation=interpolation, **options), keepdim
    )


def nanquantile(
    x: Array,
    q: Any,
    dim: Dims = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    **options: Any,
) -> Array:
    """The quantile of the values that are not NaN."""
    lines = _Lines(x, dim)
    return lines.restored(
        lines.formula(x).nanquantile(q, 1, interpolation=interpolation, **options), keepdim
    )


def trimmed_sum(
    x: Array,
    q: Any,
    dim: Dims = None,
    weight: Any = None,
    inclusive: bool = False,
    *,
    keepdim: bool = False,
    **options: Any,
) -> Array:
    """The sum of weight * x over the entries strictly below the q-quantile of x.

    `inclusive` also keeps equal ones, and q=1 keeps all. Without it, constant data keeps nothing:
    the sum is 0. The quantile ignores `weight`, and has no gradient.
    """
    lines = _Lines(x, dim)
    total = lines.formula(x).trimmed_sum(
        q, 1, weight=lines.weights(weight), inclusive=inclusive, **options
    )
    return lines.restored(total, keepdim)


def trimmed_mean(
    x: Array,
    q: Any,
    dim: Dims = None,
    weight: Any = None,
    inclusive: bool = False,
    *,
    keepdim: bool = False,
    **options: Any,
) -> Array:
    """`trimmed_sum` over the sum of the kept weights. If nothing is kept, NaN with gradient 0."""
    lines = _Lines(x, dim)
    mean = lines.formula(x).trimmed_mean(
        q, 1, weight=lines.weights(weight), inclusive=inclusive, **options
    )
    return lines.restored(mean, keepdim)
