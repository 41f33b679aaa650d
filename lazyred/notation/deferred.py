"""Reductions of formulas with placeholders, which run when they are called with arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from typing import TYPE_CHECKING, Any, TypeVar

from lazyred.notation.formula import Formula
from lazyred.notation.placeholders import Filling
from lazyred.operands import NO_FRAME, Frame

if TYPE_CHECKING:
    from lazyred.notation.keops_methods import KeOpsMethods

Class = TypeVar("Class", bound=type)

_ENTRIES = (
    *("_reduce", "_select", "_exponential", "_quantify", "_quantile", "_trimmed", "_sum_over_j"),
    *("dense", "diagonal"),
)
"""Every reduction enters one of these before it looks at a length, and takes `options` there."""

_signature = cache(inspect.signature)


def joint_frame(formulas: list[Any]) -> Frame:
    frame = NO_FRAME
    for formula in formulas:
        frame = frame.joined(formula._frame)
    return frame


class Deferred:
    """Call it with the placeholders' arrays, by position, and any of a reduction's options.

    Vi takes (..., M, D), Vj takes (..., N, D), and Pm takes (..., D). No call affects the next.
    """

    def __init__(self, method: str, formula: KeOpsMethods, settings: dict[str, Any]) -> None:
        self._method = method
        self._settings = {"self": formula, **settings}
        self._formulas = {n: v for n, v in self._settings.items() if isinstance(v, Formula)}
        self._frame = joint_frame(list(self._formulas.values()))
        if "axis" in settings:
            formula._axis(settings["axis"], self._frame)
        # Made and never run, so that a wrong option is refused now.
        formula._result(NotImplemented, NO_FRAME, None, {**settings["options"], "call": False})

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        formulas: dict[str, Any] = self._formulas
        filling = Filling(self._frame, [f._dtype for f in formulas.values()], arguments)
        settings = self._settings | {name: f._filled(filling) for name, f in formulas.items()}
        options = {**settings.pop("options"), "call": True, **options}
        if "axis" in settings:
            axis, more = settings["axis"], len(filling.frame.batch) - len(self._frame.batch)
            is_pair = isinstance(axis, tuple | list)
            settings["axis"] = tuple(n + more for n in axis) if is_pair else axis + more
        method = getattr(settings.pop("self"), self._method)
        if self._method.startswith("_"):
            return method(**settings, options=options)
        return method(**settings, **options)


def _with_marks(name: str, method: Callable[..., Any], /, *values: Any, **keywords: Any) -> Any:
    """`method` of a formula that has a backend or placeholders, or whose weight has."""
    bound = _signature(method).bind(*values, **keywords)
    bound.apply_defaults()
    settings = dict(bound.arguments)
    settings.update(settings.pop("settings", {}))
    formula = settings.pop("self")
    marks = joint_frame([formula, *(v for v in settings.values() if isinstance(v, Formula))]).marks
    if marks is None or (name == "_quantify" and formula._is_components(settings["axis"])):
        return method(*values, **keywords)
    if marks.backend:
        settings["options"].setdefault("backend", marks.backend)
    if marks.placeholders:
        return Deferred(name, formula, settings)
    return method(*bound.args, **bound.kwargs)


def _honouring_marks(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    marked = partial(_with_marks, name, method)

    def entry(*values: Any, **keywords: Any) -> Any:
        for value in values:
            if isinstance(value, Formula) and value._frame.marks is not None:
                return marked(*values, **keywords)
        return method(*values, **keywords)

    return update_wrapper(entry, method)


def honours_marks(kind: Class) -> Class:
    """Has a class's reductions wait for placeholders, and run on the formula's `backend`.

    Only reductions are wrapped, so building a formula costs what it did.
    """
    for name in _ENTRIES:
        method = getattr(kind, name)
        if not hasattr(method, "__wrapped__"):
            entry = _honouring_marks(name, method)
            entry.__module__ = kind.__module__  # Where `hide_from_tracer` looks for it.
            setattr(kind, name, entry)
    return kind
