"""Where `torch.compile` stops reading lazyred's Python: a request is one call in its graph.

Its tracer follows the notation, and so leaves flat data and tensors. The algorithm then runs on
symbolic tensors, where each pass becomes the registered operator.
"""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from lazyred.arrays import HOST
from lazyred.arrays.for_torch import LIBRARY as TORCH
from lazyred.engines.pruning import Pruning
from lazyred.operands import Frame, Operand
from lazyred.requests import Request
from lazyred.torch_operator.operator import Recorded
from lazyred.torch_operator.text import Settings
from lazyred_codegen.dtypes import HALVES
from lazyred_codegen.formula.graph import Node
from lazyred_codegen.formula.listing import Listing, from_listing, to_listing

_BREAK_THE_GRAPH = ("at", "histogram", "logcumsumexp", "nonzero", "solve", "to_sparse")
_OPTIONS = (
    "use_fast_math",
    "prune",
    "tolerance",
    "sum_scheme",
    "dtype_acc",
    "use_double_acc",
    "enable_chunks",
)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_plain(part) for part in value)
    return value is None or isinstance(value, int | float | str)


def _constant(value: Any) -> Any:
    """The graph is for this one value, even if the tracer would rather vary it."""
    if isinstance(value, list | tuple):
        return tuple([_constant(part) for part in value])
    return guard_scalar(value) if isinstance(value, int | float) else value


def _varying(value: Any) -> Any:
    """torch lets a float vary from call to call only where it is a factor or a term of a tensor."""
    if not isinstance(value, float):
        return value
    return torch.ones((), dtype=torch.float64, device="cpu") * value


def _replayed(
    request: Any, listing: Any, sizes: Any, settings: Any, roams: Any, *values: Any
) -> Any:
    (name, names, others, shape), (home, fast_math, *pruning) = request, settings
    formulas = from_listing(Listing(*listing), list(map(Operand, values, roams)))
    arguments = dict(others) | dict(zip(names, formulas, strict=True))
    frame = Frame(tuple(sizes[:-2]), sizes[-2], sizes[-1], TORCH, home)
    engine = Recorded(home, Settings(fast_math, Pruning(*pruning), None))
    return Request(name, arguments, shape).run(engine, frame)


torch.compiler.allow_in_graph(_replayed)


def in_the_graph(request: Request, frame: Frame, options: Any, pruning: Pruning) -> Any:
    """Its result; or None if the graph must break, and the request run as ever."""
    formulas = {name: v for name, v in request.arguments.items() if isinstance(v, Node)}
    others = tuple([(name, v) for name, v in request.arguments.items() if name not in formulas])
    given = [(name, v) for name, v in options.items() if v is not None and name not in _OPTIONS]
    if request.name in _BREAK_THE_GRAPH or frame.ranges is not None or not _is_plain(others):
        return None
    if TORCH.is_transformed() or any(
        option != ("backend", "auto") and option != ("device_id", -1) for option in given
    ):
        return None
    (lines, roots), sources = to_listing(list(formulas.values()))
    if any(op == "array" and detail[1] in HALVES for op, _, detail, *_ in lines):
        return None
    home = HOST if frame.device is None else frame.device
    return _replayed(
        (request.name, tuple(formulas), _constant(others), request.shape),
        (_constant(lines), roots),
        frame.shape(1)[:-1],
        _constant((home, bool(options.get("use_fast_math", True)), *pruning)),
        tuple([source.roams for source in sources]),
        *[_varying(source.value) for source in sources],
    )
