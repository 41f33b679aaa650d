"""Functions of NumPy and torch, such as `np.exp(F)` and `torch.exp(F)`, stay lazy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lazyred.notation.formula import Formula

_OPERATORS: dict[str, Callable[..., Any]] = {
    name: function
    for function, names in (
        (operator.add, "add"),
        (operator.sub, "sub subtract"),
        (operator.mul, "mul multiply"),
        (operator.truediv, "div divide true_divide truediv"),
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


class Interop(Formula):
    __slots__ = ()

    @classmethod
    def _dispatch(cls, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        name = name.strip("_").removeprefix("special_")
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
        if method != "__call__":
            return NotImplemented
        return self._dispatch(ufunc.__name__, inputs, keywords)

    @classmethod
    def __torch_function__(
        cls,
        function: Any,
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        given = {name: value for name, value in (keywords or {}).items() if value is not None}
        return cls._dispatch(function.__name__, arguments, given)
