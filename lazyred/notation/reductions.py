"""The reductions of a LazyTensor over i, over j, or over both."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from lazyred.algorithms import selection, softmax, totals
from lazyred.arrays import HOST, NUMPY, Array, library_of
from lazyred.engine import Engine
from lazyred.notation.formula import Formula
from lazyred.notation.vectors import Vectors, widths_error
from lazyred.operands import Frame
from lazyred.reduction import Reduction
from lazyred_codegen.dtypes import computed_as, is_float
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node

Axis: TypeAlias = int | tuple[int, int] | None
_VALUES, _INDICES, _BOTH = (0,), (1,), (0, 1)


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


class Reductions(Vectors):
    """Each takes its axis as `axis` or `dim`: with b batch axes, b is i, b + 1 is j, and the pair
    (b, b + 1) is both. Each also takes the keywords of `lazyred.reduction.Options`, and `call`.
    """

    __slots__ = ()

    def _is_components(self, axis: Axis) -> bool:
        return not isinstance(axis, tuple | list) and axis in (-1, len(self._frame.batch) + 2)

    def _axis(self, axis: Axis, frame: Frame | None = None) -> int:
        frame = frame or self._frame
        i = len(frame.batch)
        given: Any = axis if isinstance(axis, tuple | list) else (axis,)
        try:
            numbers = sorted(map(operator.index, given))
        except TypeError:
            numbers = []
        if numbers not in ([i], [i + 1], [i, i + 1]):
            raise ValueError(
                f"cannot reduce a formula of shape {frame.shape(self.ndim)} over axis {axis!r}: "
                f"use dim={i} for i, dim={i + 1} for j, or dim=({i}, {i + 1}) for all pairs"
            )
        return PAIR if len(numbers) == 2 else ROW if numbers[0] == i else COLUMN

    def _data(self, *others: Any, floating: bool = False) -> tuple[list[Node], Frame, str | None]:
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
        (node,), frame, dtype = self._data(floating=floating)
        procedure = partial(algorithm, formula=node, frame=frame, axis=self._axis(axis), **settings)
        return self._result(procedure, frame, dtype, options)

    def _stays_lazy(self, name: str, axis: Axis, options: dict[str, Any]) -> bool:
        if not self._is_components(axis):
            return False
        if options.keys() - {"keepdim", "keepdims"}:
            raise TypeError(f"{name} over components is lazy, and takes no {', '.join(options)}")
        return True

    # Sums and moments.

    def sum(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        """Over i or j, an array. By default, and for -1, the lazy sum of the components."""
        axis = axis if dim is None else dim
        if self._stays_lazy("sum", axis, options):
            return self._fold("sum")
        return self._reduce(totals.fold, axis, options)

    def mean(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        axis = axis if dim is None else dim
        if self._stays_lazy("mean", axis, options):
            return self._fold("sum") / self.ndim
        return self._reduce(totals.mean, axis, options, floating=True)

    def var(
        self, axis: Axis = None, dim: Axis = None, *, correction: float = 1, **options: Any
    ) -> Any:
        """The sum of squared deviations, over the number of terms less `correction`."""
        axis = axis if dim is None else dim
        if self._stays_lazy("var", axis, options):
            return (self - self.mean()).sqnorm2() / max(0, self.ndim - correction)
        return self._reduce(totals.var, axis, options, floating=True, correction=float(correction))

    def std(
        self, axis: Axis = None, dim: Axis = None, *, correction: float = 1, **options: Any
    ) -> Any:
        axis = axis if dim is None else dim
        if self._stays_lazy("std", axis, options):
            return self.var(-1, correction=correction).sqrt()
        return self._reduce(totals.std, axis, options, floating=True, correction=float(correction))

    def prod(self, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        axis = axis if dim is None else dim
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
            return self._with(self._mask())._fold(op) > 0
        procedure = partial(algorithm, mask=self._mask(), frame=self._frame, axis=self._axis(axis))
        return self._result(procedure, self._frame, "bool", options)

    def any(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        """Whether some value is not 0."""
        return self._quantify(totals.any_, "max", axis if dim is None else dim, options)

    def all(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        """Whether no value is 0."""
        return self._quantify(totals.all_, "min", axis if dim is None else dim, options)

    # Products with arrays.

    def __matmul__(self, vectors: Array, **options: Any) -> Any:
        """The product with an array of shape (N,) or (..., N, C)."""
        if isinstance(vectors, Formula) or library_of(vectors) is None:
            raise TypeError(f"@ takes a formula and an array, not a {type(vectors).__name__}")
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
        (node,), frame, dtype = self._data()
        procedure: Callable[[Engine], Any] = partial(
            totals.fold, formula=node, frame=frame, axis=COLUMN
        )
        return self._result(
            partial(_first_column, procedure) if flattened else procedure, frame, dtype, options
        )

    def __rmatmul__(self, vectors: Array) -> Any:
        if library_of(vectors) is None or vectors.ndim < 2:
            return self.T @ vectors
        return (self.T @ vectors.swapaxes(-1, -2)).swapaxes(-1, -2)

    def matvec(self, vectors: Array) -> Any:
        """`F @ vectors`. For SciPy's solvers, NumPy goes in and out wherever the formula lives."""
        library, device = self._frame.library, self._frame.device
        if library is None or library is NUMPY or library_of(vectors) is not NUMPY:
            return self @ vectors
        moved = library.on_device(vectors.copy(), HOST if device is None else device)
        return library.to_numpy(self @ moved)

    def rmatvec(self, vectors: Array) -> Any:
        return self.T.matvec(vectors)

    # Exponentials.

    def _exponential(
        self, algorithm: Callable[..., Any], weight: Any, axis: Axis, options: dict[str, Any]
    ) -> Any:
        (exponent, *rest), frame, dtype = self._data(
            *[weight] * (weight is not None), floating=True
        )
        formulas = {"exponent": exponent, "weight": rest[0] if rest else None}
        procedure = partial(algorithm, **formulas, frame=frame, axis=self._axis(axis, frame))
        return self._result(procedure, frame, dtype, options)

    def logsumexp(
        self, axis: Axis = None, dim: Axis = None, weight: Any = None, **options: Any
    ) -> Any:
        """log(sum(weight * exp(F))), without overflow. Terms of -inf are ignored."""
        return self._exponential(softmax.logsumexp, weight, dim if axis is None else axis, options)

    def sumsoftmaxweight(
        self, weight: Any, axis: Axis = None, dim: Axis = None, **options: Any
    ) -> Any:
        """sum(weight * exp(F)) / sum(exp(F)), as in attention."""
        if weight is None:
            raise widths_error("sumsoftmaxweight", "a weight", self)
        return self._exponential(
            softmax.softmax_average, weight, dim if axis is None else axis, options
        )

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
        return self._extremum("min", _VALUES, axis if dim is None else dim, options)

    def max(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        return self._extremum("max", _VALUES, axis if dim is None else dim, options)

    def argmin(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        return self._extremum("min", _INDICES, axis if dim is None else dim, options)

    def argmax(self, axis: Axis = -1, dim: Axis = None, **options: Any) -> Any:
        return self._extremum("max", _INDICES, axis if dim is None else dim, options)

    def min_argmin(self, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._select("min", 1, _BOTH, dim if axis is None else axis, options)

    def max_argmax(self, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._select("max", 1, _BOTH, dim if axis is None else axis, options)

    # Rankings: best first, NaN last, and equal values by index.

    def _rank(
        self, method: str, K: Any, wanted: tuple[int, ...], axis: Axis, options: dict[str, Any]
    ) -> Any:
        if isinstance(K, bool) or not hasattr(K, "__index__"):
            raise TypeError(f"K must be an integer, not {K!r}")
        return self._select(method, operator.index(K), wanted, axis, options)

    def Kmin(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmin", K, _VALUES, dim if axis is None else axis, options)

    def argKmin(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmin", K, _INDICES, dim if axis is None else axis, options)

    def Kmin_argKmin(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmin", K, _BOTH, dim if axis is None else axis, options)

    def Kmax(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmax", K, _VALUES, dim if axis is None else axis, options)

    def argKmax(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmax", K, _INDICES, dim if axis is None else axis, options)

    def Kmax_argKmax(self, K: int, axis: Axis = None, dim: Axis = None, **options: Any) -> Any:
        return self._rank("Kmax", K, _BOTH, dim if axis is None else axis, options)
