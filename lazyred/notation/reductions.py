"""The reductions of a LazyTensor over i, over j, or over both."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lazyred.algorithms import selection, softmax, totals
from lazyred.arrays import HOST, NUMPY, Array, check_dense, library_of
from lazyred.engine import Engine
from lazyred.notation.vectors import Vectors, widths_error
from lazyred.operands import Frame
from lazyred.operands.scalars import as_float, as_integer
from lazyred.reduction import Reduction
from lazyred_codegen.dtypes import computed_as, is_float
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node

Axis: TypeAlias = int | tuple[int, int] | None
_VALUES, _INDICES, _BOTH = (0,), (1,), (0, 1)


def one_axis(yielding: Any, winning: Any) -> Any:
    """`axis` and `dim` name one argument. -1 is the default of some reductions."""
    if winning is None:
        return yielding
    is_default = yielding is None or (type(yielding) is int and yielding == -1)
    if not (is_default or np.array_equal(yielding, winning)):
        warnings.warn(
            f"axis and dim are two names for one argument, so this reduces over {winning!r} and "
            f"ignores {yielding!r}. For all pairs, give both axes as one tuple",
            stacklevel=3,
        )
    return winning


def _selected(
    engine: Engine,
    formula: Node,
    frame: Frame,
    axis: int,
    method: str,
    count: int,
    wanted: tuple[int, ...],
) -> Any:
    results = selection.select(engine, formula, frame, axis, method, count, 0 in wanted)
    if method in ("min", "max"):
        parts = [results[n][..., 0, :] for n in wanted]
    else:
        parts = [results[n][..., 0] if formula.width == 1 else results[n] for n in wanted]
    return parts[0] if len(parts) == 1 else tuple(parts)


def _first_column(procedure: Callable[..., Array], engine: Engine, **changes: Any) -> Array:
    return procedure(engine, **changes)[..., 0]


def _factor(vectors: Any) -> Array:
    check_dense(vectors)
    library = library_of(vectors)
    if library is None:
        raise TypeError(f"@ takes a formula and an array, not a {type(vectors).__name__}")
    return library.plain(vectors)


class Reductions(Vectors):
    """Each takes its axis as `axis` or `dim`: with b batch axes, b is i, b + 1 is j, and the pair
    (b, b + 1) is both. Each also takes the keywords of `lazyred.reduction.Options`, and `call`.
    """

    __slots__ = ()

    def _axis(self, axis: Axis, frame: Frame | None = None) -> int:
        frame = frame or self._frame
        i = len(frame.batch)
        given: Any = axis if isinstance(axis, tuple | list) else (axis,)
        try:
            numbers = sorted([as_integer("dim", number) for number in given])
        except TypeError:
            check_dense(axis)
            numbers = []
        if numbers not in ([i], [i + 1], [i, i + 1]):
            raise ValueError(
                f"cannot reduce a formula of shape {frame.shape(self.ndim)} over axis {axis!r}: "
                f"use dim={i} for i, dim={i + 1} for j, or dim=({i}, {i + 1}) for all pairs"
            )
        return PAIR if len(numbers) == 2 else ROW if numbers[0] == i else COLUMN

    def _reducible(
        self, *others: Any, floating: bool = False
    ) -> tuple[list[Node], Frame, str | None]:
        """The nodes to reduce. Constants and indices alone take their library's default dtype."""
        if not others and self._dtype == self._node.dtype and self._dtype in ("float32", "float64"):
            return [self._node], self._frame, self._dtype
        nodes, frame, dtype = self._operands(self, *others, floating=floating)
        if dtype is None and is_float(nodes[0].dtype):
            dtype = (frame.library or NUMPY).default_float()
            nodes = [node.to(computed_as(dtype)) for node in nodes]
        return nodes, frame, dtype

    @staticmethod
    def _result(
        procedure: Callable[[Engine], Any], frame: Frame, dtype: str | None, options: dict[str, Any]
    ) -> Any:
        call = options.pop("call", True)
        reduction = Reduction(procedure, frame, dtype, options)  # type: ignore[arg-type]
        return reduction() if call else reduction

    def _reduce(
        self,
        algorithm: Callable[..., Any],
        axis: Axis,
        options: dict[str, Any],
        floating: bool = False,
        **settings: Any,
    ) -> Any:
        (node,), frame, dtype = self._reducible(floating=floating)
        procedure = partial(algorithm, formula=node, frame=frame, axis=self._axis(axis), **settings)
        return self._result(procedure, frame, dtype, options)

    def _stays_lazy(self, name: str, axis: Axis, options: dict[str, Any]) -> bool:
        if not self._is_components(axis):
            return False
        # np.sum(F, -1) passes out=None.
        if options and {n for n, v in options.items() if v is not None} - {"keepdim", "keepdims"}:
            raise TypeError(f"{name} over components is lazy, and takes no {', '.join(options)}")
        return True

    # Sums and moments.

    def sum(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        """Over i or j, an array. By default, and for -1, the lazy sum of the components."""
        axis = one_axis(axis, dim)
        if self._stays_lazy("sum", axis, options):
            return self._fold("sum")
        return self._reduce(totals.fold, axis, options)

    def mean(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        axis = one_axis(axis, dim)
        if self._stays_lazy("mean", axis, options):
            return self._fold("sum") / self.ndim
        return self._reduce(totals.mean, axis, options, floating=True)

    def var(
        self, axis: Axis = None, dim: Axis = None, *, correction: float = 1, **options: Any
    ) -> Any:
        """The sum of squared deviations, over the number of terms less `correction`."""
        axis, correction = one_axis(axis, dim), as_float("correction", correction)
        if self._stays_lazy("var", axis, options):
            return (self - self.mean()).sqnorm2() / max(0, self.ndim - correction)
        return self._reduce(totals.var, axis, options, floating=True, correction=correction)

    def std(
        self, axis: Axis = None, dim: Axis = None, *, correction: float = 1, **options: Any
    ) -> Any:
        axis, correction = one_axis(axis, dim), as_float("correction", correction)
        if self._stays_lazy("std", axis, options):
            return self.var(-1, correction=correction).sqrt()
        return self._reduce(totals.std, axis, options, floating=True, correction=correction)

    def prod(self, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        axis = one_axis(axis, dim)
        if not self._stays_lazy("prod", axis, options):
            return self._reduce(totals.prod, axis, options)
        product = self._fold("sum") if self.ndim == 1 else self
        while product.ndim > 1:
            half = product.ndim // 2
            halves = product.extract(0, half) * product.extract(half, half)
            product = halves.concat(product.elem(-1)) if product.ndim % 2 else halves
        return product

    def _quantify(
        self, algorithm: Callable[..., Any], op: str, axis: Axis, options: dict[str, Any]
    ) -> Any:
        if self._stays_lazy("any or all", axis, options):
            return self._with(self._as_mask())._fold(op) > 0
        procedure = partial(
            algorithm, mask=self._as_mask(), frame=self._frame, axis=self._axis(axis)
        )
        return self._result(procedure, self._frame, "bool", options)

    def any(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        """Whether some value is not 0."""
        return self._quantify(totals.any_, "max", one_axis(axis, dim), options)

    def all(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        """Whether no value is 0."""
        return self._quantify(totals.all_, "min", one_axis(axis, dim), options)

    # Products with arrays.

    def __matmul__(self, vectors: Array, **options: Any) -> Any:
        """The product with an array of shape (N,) or (..., N, C)."""
        vectors = _factor(vectors)
        shape, nj = tuple(vectors.shape), self._frame.nj
        length = shape[-2] if len(shape) > 1 else shape[0] if shape else None
        if self.ndim != 1 or length is None or nj not in (None, length):
            raise ValueError(
                f"cannot multiply a formula of shape {self.shape} by an array of shape {shape}: "
                "the formula must have width 1, and the array the shape (N,) or (..., N, C)"
            )
        along_j = vectors[None, :, None] if len(shape) == 1 else vectors[..., None, :, :]
        terms = self * along_j
        return terms._sum_over_j(len(shape) == 1, options)

    def _sum_over_j(self, flattened: bool, options: dict[str, Any]) -> Any:
        (node,), frame, dtype = self._reducible()
        procedure: Callable[[Engine], Any] = partial(
            totals.fold, formula=node, frame=frame, axis=COLUMN
        )
        return self._result(
            partial(_first_column, procedure) if flattened else procedure, frame, dtype, options
        )

    def __rmatmul__(self, vectors: Array) -> Any:
        vectors = _factor(vectors)
        if not vectors.ndim or self.ndim != 1 or self.ni not in (None, vectors.shape[-1]):
            raise ValueError(
                f"cannot multiply an array of shape {tuple(vectors.shape)} by a formula of shape "
                f"{self.shape}: the formula must have width 1, and the array the shape (M,) or "
                "(..., C, M)"
            )
        if vectors.ndim == 1:
            return self.T @ vectors
        return (self.T @ vectors.swapaxes(-1, -2)).swapaxes(-1, -2)

    def matvec(self, vectors: Array) -> Any:
        """`F @ vectors`. For SciPy's solvers, NumPy goes in and out wherever the formula lives."""
        library, device = self._frame.library, self._frame.device
        if library is None or library is NUMPY or library_of(vectors) is not NUMPY:
            return self @ vectors
        # A copy, since torch takes no negative strides, foreign byte order or read-only memory.
        native = np.array(_factor(vectors), vectors.dtype.newbyteorder("="), order="C")
        moved = library.on_device(native, HOST if device is None else device)
        return library.to_numpy(self @ moved)

    def rmatvec(self, vectors: Array) -> Any:
        return self.T.matvec(vectors)

    # Exponentials.

    def _exponential(
        self, algorithm: Callable[..., Any], weight: Any, axis: Axis, options: dict[str, Any]
    ) -> Any:
        (exponent, *rest), frame, dtype = self._reducible(
            *[weight] * (weight is not None), floating=True
        )
        formulas = {"exponent": exponent, "weight": rest[0] if rest else None}
        procedure = partial(algorithm, **formulas, frame=frame, axis=self._axis(axis, frame))
        return self._result(procedure, frame, dtype, options)

    def logsumexp(
        self, axis: Axis = None, dim: Axis = None, weight: Any = None, **options: Any
    ) -> Any:
        """log(sum(weight * exp(F))), without overflow. Terms of -inf are ignored."""
        return self._exponential(softmax.logsumexp, weight, one_axis(dim, axis), options)

    def sumsoftmaxweight(
        self, weight: Any, axis: Axis = None, dim: Axis = None, **options: Any
    ) -> Any:
        """sum(weight * exp(F)) / sum(exp(F)), as in attention."""
        if weight is None:
            raise widths_error("sumsoftmaxweight", "a weight", self)
        return self._exponential(softmax.softmax_average, weight, one_axis(dim, axis), options)

    # Extrema. NaN wins, and of equal values the lowest index.

    def _select(
        self, method: str, count: int, wanted: tuple[int, ...], axis: Axis, options: dict[str, Any]
    ) -> Any:
        length = totals.term_count(self._frame, self._axis(axis))
        if not 1 <= count <= length:
            asked = (
                f"K={count} must be from 1 to {length}"
                if method[0] == "K"
                else f"{method} is undefined"
            )
            raise ValueError(
                f"{asked}: axis {axis} of a formula of shape {self.shape} has length {length}"
            )
        return self._reduce(_selected, axis, options, method=method, count=count, wanted=wanted)

    def _extremum(
        self, op: str, wanted: tuple[int, ...], axis: Axis, options: dict[str, Any]
    ) -> Any:
        if self._stays_lazy(op, axis, options):
            return self._fold(op) if wanted == _VALUES else self._arg_fold(op)
        return self._select(op, 1, wanted, axis, options)

    def min(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        return self._extremum("min", _VALUES, one_axis(axis, dim), options)

    def max(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        return self._extremum("max", _VALUES, one_axis(axis, dim), options)

    def argmin(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        return self._extremum("min", _INDICES, one_axis(axis, dim), options)

    def argmax(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        return self._extremum("max", _INDICES, one_axis(axis, dim), options)

    def min_argmin(self, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._select("min", 1, _BOTH, one_axis(dim, axis), options)

    def max_argmax(self, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._select("max", 1, _BOTH, one_axis(dim, axis), options)

    # Rankings: best first, NaN last, and equal values by index.

    def _rank(
        self, method: str, K: Any, wanted: tuple[int, ...], axis: Axis, options: dict[str, Any]
    ) -> Any:
        if isinstance(K, bool):
            raise TypeError(f"K must be an integer, not {K!r}")
        return self._select(method, as_integer("K", K), wanted, axis, options)

    def Kmin(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmin", K, _VALUES, one_axis(dim, axis), options)

    def argKmin(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmin", K, _INDICES, one_axis(dim, axis), options)

    def Kmin_argKmin(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmin", K, _BOTH, one_axis(dim, axis), options)

    def Kmax(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmax", K, _VALUES, one_axis(dim, axis), options)

    def argKmax(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmax", K, _INDICES, one_axis(dim, axis), options)

    def Kmax_argKmax(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmax", K, _BOTH, one_axis(dim, axis), options)
