"""The reductions of a complex formula."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lazyred.algorithms import complex as algorithms
from lazyred.algorithms import softmax, totals
from lazyred.arrays import NUMPY
from lazyred.notation.complex_operands import aligned
from lazyred.notation.reductions import Axis, Reductions
from lazyred.notation.variables import ComplexOperandError
from lazyred.operands import Frame
from lazyred_codegen.dtypes import computed_as
from lazyred_codegen.formula.complex import Complex
from lazyred_codegen.formula.graph import COLUMN

_ALGORITHMS: dict[Any, Callable[..., Any]] = {
    totals.fold: algorithms.total,
    totals.mean: algorithms.mean,
    totals.var: algorithms.var,
    totals.std: algorithms.std,
    softmax.logsumexp: algorithms.logsumexp,
    softmax.softmax_average: algorithms.softmax_average,
}


def _counterpart(algorithm: Callable[..., Any]) -> Callable[..., Any]:
    if algorithm not in _ALGORITHMS:
        raise ComplexOperandError
    return _ALGORITHMS[algorithm]


class ComplexReductions(Reductions):
    """Takes the place of the entries that the public reductions go through."""

    __slots__ = ()

    def _values(self, *others: Any) -> tuple[list[Complex], Frame, str]:
        """What to reduce. Constants and indices alone take their library's default precision."""
        values, frame, dtype = aligned([self, *others])
        precision = computed_as(dtype or (frame.library or NUMPY).default_float())
        return [z.map(lambda part: part.to(precision)) for z in values], frame, precision

    def _run(self, algorithm: Callable[..., Any], options: dict[str, Any], **settings: Any) -> Any:
        (z,), frame, dtype = self._values()
        return self._result(partial(algorithm, z=z, frame=frame, **settings), frame, dtype, options)

    def _reduce(
        self,
        algorithm: Callable[..., Any],
        axis: Axis,
        options: dict[str, Any],
        floating: bool = False,
        **settings: Any,
    ) -> Any:
        return self._run(_counterpart(algorithm), options, axis=self._axis(axis), **settings)

    def _sum_over_j(self, flattened: bool, options: dict[str, Any]) -> Any:
        if flattened:
            return self._run(algorithms.product_with_vector, options)
        return self._run(algorithms.total, options, axis=COLUMN)

    def _exponential(
        self, algorithm: Callable[..., Any], weight: Any, axis: Axis, options: dict[str, Any]
    ) -> Any:
        (exponent, *rest), frame, dtype = self._values(*[weight] * (weight is not None))
        procedure = partial(
            _counterpart(algorithm),
            exponent=exponent,
            weight=rest[0] if rest else None,
            frame=frame,
            axis=self._axis(axis, frame),
        )
        return self._result(procedure, frame, dtype, options)

    def dense(self, **options: Any) -> Any:
        return self._run(algorithms.dense, options)

    def diagonal(self, **options: Any) -> Any:
        return self._run(algorithms.diagonal, options)
