"""Keeps `torch.compile` out of lazyred, so that a formula is a graph break and runs as ever.

Left alone, its tracer would compile hundreds of this package's own frames. Wrapping each entry in
`torch.compiler.disable` would import the tracer, and slow every call for those who never compile.
These are the same two marks, made directly, which cost nothing at run time.
"""

import sys
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any


def _functions(members: Iterable[Any], module: str) -> Iterator[FunctionType]:
    for member in members:
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, staticmethod | classmethod):
            member = member.__func__
        if isinstance(member, FunctionType) and member.__module__ == module:
            yield member
        elif isinstance(member, type) and member.__module__ == module:
            yield from _functions(vars(member).values(), module)


def hide_from_tracer(package: str) -> None:
    """Has the functions of a module, and of those loaded below it, run untraced with all they call.

    A release of torch without these marks traces them, to the same result.
    """
    # This may run under the tracer, which leaves alone a function that names no global `torch`.
    tracer = getattr(sys.modules["torch"]._C, "_dynamo", None)
    frames: Any = getattr(tracer, "eval_frame", None)
    if not hasattr(frames, "_FrameExecStrategy"):
        return
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for name, module in list(sys.modules.items()):
        if name == package or name.startswith(f"{package}."):
            for function in _functions(list(vars(module).values()), name):
                vars(function)["_torchdynamo_disable"] = True
                frames.set_code_exec_strategy(function.__code__, skip)
