"""Functions of NumPy and torch, such as `np.exp(F)` and `torch.exp(F)`, stay lazy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyred.arrays import library_of
from lazyred.notation.formula import Formula

_OPERATORS: dict[str, Callable[..., Any]] = {
    name: function
    for function, names in (
        (operator.add, "add"),
        (operator.sub, "sub subtract"),
        (operator.mul, "mul multiply"),
        (operator.truediv, "div divide true_divide truediv"),
        (operator.floordiv, "floor_divide floordiv"),
        (operator.mod, "mod remainder"),
        (operator.neg, "neg negative"),
        (operator.pos, "positive"),
        (operator.pow, "pow power"),
        (operator.lt, "lt less"),
        (operator.le, "le less_equal"),
        (operator.gt, "gt greater"),
        (operator.ge, "ge greater_equal"),
        (operator.eq, "eq equal"),
        (operator.ne, "ne not_equal"),
        (operator.and_, "and bitwise_and logical_and"),
        (operator.or_, "or bitwise_or"),
        (operator.xor, "xor bitwise_xor logical_xor"),
        (operator.invert, "invert bitwise_not logical_not"),
        (lambda a, b: ~(~a & ~b), "logical_or"),
        (lambda x: 1 / x, "reciprocal"),
        (operator.attrgetter("real"), "real"),
        (operator.attrgetter("imag"), "imag"),
    )
    for name in names.split()
}
_METHODS = {
    **{
        name: name
        for name in (
            *("abs", "sign", "relu", "minimum", "maximum", "clamp", "floor", "ceil", "isnan"),
            *("square", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan"),
            *("asin", "acos", "atan", "atan2", "sinc", "tanh", "sigmoid", "softplus", "erf"),
        )
    },
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
    **dict.fromkeys(("conj", "conjugate", "conj_physical"), "conj"),
    "angle": "angle",
    "absolute": "abs",
    "fabs": "abs",
    "clip": "clamp",
    "expit": "sigmoid",
    "where": "_where",
}
_CLIP_BOUNDS = {"a_min": "min", "a_max": "max"}


def _unsupported(call: str, name: str, arguments: Iterable[Any], protocol: str) -> Any:
    """Says what to write instead, unless an argument of another package may yet take the call."""
    for value in arguments:
        if hasattr(value, protocol) and not (isinstance(value, Formula) or library_of(value)):
            return NotImplemented
    if name in _METHODS or name in _OPERATORS:
        advice = "only the plain call stays lazy, with its operands by position and no out="
    elif callable(getattr(Formula._complex, name, None)):
        advice = f"use the method LazyTensor.{name}"
    else:
        advice = "build it from LazyTensor's methods, or apply it to F.dense()"
    raise TypeError(f"{call} cannot take a formula here: {advice}")


class Interop(Formula):
    __slots__ = ()

    @classmethod
    def _dispatch(cls, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        name = name.strip("_").removeprefix("special_")
        if not arguments:
            return NotImplemented
        first, *rest = arguments
        if name == "matmul" and not keywords:
            return first @ rest[0] if isinstance(first, Formula) else rest[0].__rmatmul__(first)
        is_method = name in _METHODS
        if not (is_method or name in _OPERATORS) or (keywords and name not in ("clamp", "clip")):
            return NotImplemented
        if not isinstance(first, Formula):
            first = cls(first)  # type: ignore[call-arg]
        if is_method:
            return getattr(first, _METHODS[name])(*rest, **keywords)
        return _OPERATORS[name](first, *rest)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        result = self._dispatch(name, inputs, keywords)
        if result is NotImplemented:
            return _unsupported(f"numpy.{name}", name, inputs, "__array_ufunc__")
        return result

    def __array_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> Any:
        if function is np.where and len(arguments) == 3:
            return self._dispatch("where", arguments, keywords)
        if function is np.clip and keywords.keys() <= {"min", "max", *_CLIP_BOUNDS}:
            bounds = {_CLIP_BOUNDS.get(name, name): value for name, value in keywords.items()}
            return self._dispatch("clip", arguments, bounds)
        if function in (np.mean, np.var, np.std):  # They pass a dtype, and count ddof otherwise.
            name = function.__name__
            return _unsupported(f"numpy.{name}", name, arguments, "__array_function__")
        # NumPy's own code, in which np.shape(F) and np.sum(F, axis=1) find the attribute they need.
        return np.empty(0).__array_function__(function, (np.ndarray,), arguments, dict(keywords))

    @classmethod
    def __torch_function__(
        cls,
        function: Any,
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        given = {name: value for name, value in (keywords or {}).items() if value is not None}
        name = function.__name__
        result = cls._dispatch(name, arguments, given)
        if result is NotImplemented:
            return _unsupported(f"torch.{name}", name, arguments, "__torch_function__")
        return result
