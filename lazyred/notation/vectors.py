"""Operations along the components of a formula's vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from lazyred.arrays import check_dense
from lazyred.notation.elementwise import Elementwise
from lazyred.notation.formula import Formula
from lazyred.notation.variables import ComplexOperandError
from lazyred.operands.scalars import as_float, as_integer, as_range, unboxed
from lazyred_codegen.formula import functions, structure
from lazyred_codegen.formula.graph import Node


def widths_error(name: str, rule: str, *formulas: Formula) -> ValueError:
    shapes = " and ".join(str(f._frame.shape(f.ndim)) for f in formulas)
    return ValueError(f"{name} needs {rule}, but got formulas of shapes {shapes}")


def joined(*parts: Node) -> Node:
    return structure.concat(parts)


class Vectors(Elementwise):
    __slots__ = ()

    def _mix(self, function: Callable[..., Node], *others: Any) -> Self:
        """`function` of this formula and of others, whose widths may differ."""
        return self._apply(function, self, *others, equal_widths=False)

    def _fold(self, op: str) -> Self:
        return self._apply(partial(structure.fold, op), self)

    def _arg_fold(self, op: str) -> Self:
        return self._apply(lambda x: functions.arg_extreme(op, x).to(x.dtype), self)

    def _is_components(self, axis: Any) -> bool:
        if type(axis) is not int:
            check_dense(axis)
            if isinstance(axis, tuple | list) or getattr(axis, "ndim", 0) > 0:
                return False
        return axis in (-1, len(self._frame.batch) + 2)

    def _require_components(self, name: str, axis: int) -> None:
        if not self._is_components(axis):
            raise ValueError(
                f"{name} acts on the last axis of shape {self.shape}, not on axis {axis}"
            )

    # Picking and joining components.

    def elem(self, k: int) -> Self:
        """The k-th component. Negative numbers count from the end."""
        k = as_integer("a component's number", k)
        if not -self.ndim <= k < self.ndim:
            raise IndexError(f"there is no component {k} in a formula of width {self.ndim}")
        return self.extract(k % self.ndim, 1)

    def extract(self, start: int, length: int) -> Self:
        """The components from `start` on."""
        start, length = as_integer("start", start), as_integer("length", length)
        if start < 0 or length < 1 or start + length > self.ndim:
            raise IndexError(
                f"a formula of width {self.ndim} has no components {start}:{start + length}"
            )
        return self._with(structure.take(self._node, start, length))

    def _components(self, key: Any) -> Self:
        if not isinstance(key, slice):
            return self.elem(key)
        span = as_range(key, self.ndim)
        if span.step != 1:
            raise IndexError(f"components are sliced with a step of 1, not {span.step}")
        return self.extract(span.start, span.stop - span.start)

    def concat(self, other: Any) -> Self:
        """This formula's components, followed by those of `other`."""
        return self._mix(joined, other)

    def concatenate(self: Any, axis: int = -1) -> Any:
        """LazyTensor.concatenate((a, b, ...)) joins their components."""
        parts = [self] if isinstance(self, Formula) else list(self)
        first = next((part for part in parts if isinstance(part, Vectors)), None)
        if first is None:
            raise TypeError("concatenate takes a sequence that holds at least one formula")
        result = first._apply(joined, *parts, equal_widths=False)
        result._require_components("concatenate", axis)
        return result

    def cat(self: Any, dim: int = -1) -> Any:
        """LazyTensor.cat((a, b, ...)) joins their components."""
        return Vectors.concatenate(self, dim)

    def one_hot(self, width: int) -> Self:
        """A vector that is 1 at the nearest integer to this scalar, and 0 elsewhere."""
        width = as_integer("width", width)
        if self.ndim != 1 or width < 1:
            raise widths_error(f"one_hot({width})", "a scalar formula and a positive width", self)
        return self._apply(partial(functions.one_hot, width=width), self)

    # Products and norms.

    def __or__(self, other: Any) -> Self:
        """The dot product; of two masks, their union."""
        try:
            lifted = self._lift(other)
        except ComplexOperandError:
            product: Self = self._as_complex() | other
            return product
        if self._node.dtype == "bool" and (
            lifted._node.dtype == "bool" or isinstance(unboxed(other), bool)
        ):
            return self._logical("|", operator.or_, self, other)
        if self.ndim != lifted.ndim:
            raise widths_error("the dot product |", "equal widths", self, lifted)
        return self._apply(functions.dot, self, lifted)

    __ror__ = __or__

    def sqnorm2(self) -> Self:
        return self._apply(functions.squared_norm, self)

    def norm2(self) -> Self:
        """The Euclidean norm. Its gradient at 0 is 0."""
        return self.norm()

    def norm(self, dim: int = -1, p: float = 2) -> Self:
        """The p-norm of each vector, for p from 0 to infinity."""
        self._require_components("norm", dim)
        p = as_float("p", p)
        if not p >= 0:
            raise ValueError(f"a norm needs p >= 0, not {p}")
        return self._apply(partial(functions.norm, p=p), self, floating=True)

    def normalize(self) -> Self:
        """Unit vectors. The zero vector stays zero."""
        return self._apply(functions.normalize, self, floating=True)

    def sqdist(self, other: Any) -> Self:
        return self.__sub__(other).sqnorm2()

    def weightedsqnorm(self, weight: Any) -> Self:
        """x' W x, where a `weight` of width 1, D or D * D is a scalar, a diagonal or a matrix."""
        weight = self._lift(weight)
        if weight.ndim not in (1, self.ndim, self.ndim**2):
            raise widths_error("weightedsqnorm", "a weight of width 1, D or D * D", self, weight)
        return self._mix(functions.weighted_squared_norm, weight)

    def weightedsqdist(self, other: Any, weight: Any) -> Self:
        return self.__sub__(other).weightedsqnorm(weight)

    # Small matrices, flattened row by row.

    def matvecmult(self, vector: Any) -> Self:
        vector = self._lift(vector)
        if self.ndim % vector.ndim:
            raise widths_error("matvecmult", "a matrix of whole rows", self, vector)
        return self._mix(functions.matrix_times_vector, vector)

    def vecmatmult(self, matrix: Any) -> Self:
        matrix = self._lift(matrix)
        if matrix.ndim % self.ndim:
            raise widths_error("vecmatmult", "a matrix of whole columns", self, matrix)
        return self._mix(functions.vector_times_matrix, matrix)

    def tensorprod(self, other: Any) -> Self:
        """The outer product."""
        return self._mix(functions.outer, other)
