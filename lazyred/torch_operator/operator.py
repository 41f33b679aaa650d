"""`torch.ops.lazyred.run`, its rules, and the engine that calls it for each pass."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from lazyred.arrays import HOST, NUMPY, broadcasts_to
from lazyred.arrays.for_torch import LIBRARY as TORCH
from lazyred.engines.base import Engine, Procedure, on_operands
from lazyred.engines.local import Rehearsal, planned
from lazyred.operands import Frame
from lazyred.passes import Pass, kinds
from lazyred.runtime.placement import Placement
from lazyred.stack import usual_stack
from lazyred.torch_compile import hide_from_tracer
from lazyred.torch_operator.text import Described, Settings, read, written
from lazyred.transforms import rules
from lazyred.transforms.torch.passes import sum_by_segment
from lazyred_codegen.formula.graph import COLUMN, ROW, Node
from lazyred_codegen.formula.listing import Listing


class Recorded(Engine):
    """Leaves each pass in the tracer's graph."""

    def __init__(self, home: int, settings: Settings) -> None:
        super().__init__(_placement(home, settings), settings.fast_math)
        self._settings = settings

    def run(self, work: Pass) -> list[Tensor]:
        return self._called(work, None)

    def opaque(self, procedure: Procedure, formula: Node, frame: Frame) -> Sequence[Tensor]:
        listing, operands = self.numbered([formula])
        constants = [o.detach() if isinstance(o, Tensor) else o for o in operands]
        return self._called(Pass(kinds.VALUES, listing, constants, frame), procedure)

    def check_room(self, *_: Any) -> None:
        """Sizes may be symbols here. The operator checks them when it runs."""

    def scan(self, *_: Any) -> NoReturn:
        raise NotImplementedError("a traced graph cannot hold a lazyred scan")

    def select(self, *_: Any) -> NoReturn:
        raise NotImplementedError("a selection is part of a procedure, which the operator runs")

    def _called(self, work: Pass, procedure: Procedure | None) -> list[Tensor]:
        _check_not_transformed()
        if work.frame.ranges is not None:
            raise NotImplementedError("a traced graph cannot hold lazyred's ranges")
        text = written(
            Described(work.kind, work.listing, work.axis, work.K, self._settings, procedure)
        )
        held: dict[str, list[Any]] = {"array": [], "int64": [], "float64": []}
        for operand, (op, stored, *_) in zip(
            work.operands, _leaves(read(text).listing), strict=False
        ):
            held[op if op == "array" else stored].append(operand)
        # As tensors, so that another temperature needs no other graph.
        reals = [
            r if isinstance(r, Tensor) else torch.scalar_tensor(r, dtype=torch.float64)
            for r in held["float64"]
        ]
        operands = [*held["array"], *work.lists], held["int64"], reals
        device = torch.device("cpu" if self.placement.home == HOST else self.placement.home)
        results: list[Tensor] = _run(text, *operands, work.frame.shape(1)[:-1], device)
        return results


def _check_not_transformed() -> None:
    """A registered operator has no forward mode, and torch would take its tangent for 0."""
    if TORCH.is_transformed():
        raise NotImplementedError(
            "a traced graph cannot hold lazyred under torch.func or forward mode"
        )


def _placement(home: int, settings: Settings) -> Placement:
    return Placement(TORCH, home, home if settings.runs_on is None else settings.runs_on)


def _home(device: torch.device) -> int:
    return HOST if device.type == "cpu" else device.index


@lru_cache(512)
def _leaves(listing: Listing) -> list[tuple[str, str, tuple[int, int], int]]:
    """For each slot: its operation, its stored dtype, its roles and its width."""
    reads = {
        d[0]: (op, d[1], d[2], width)
        for op, _, d, width, *_ in listing.lines
        if op in ("array", "number")
    }
    return [reads[slot] for slot in range(len(reads))]


def _pass(
    text: str,
    arrays: Sequence[Any],
    integers: Sequence[int],
    reals: Sequence[Any],
    sizes: Sequence[int],
) -> Pass:
    kind, listing, axis, K, *_ = read(text)
    following = {"array": iter(arrays), "int64": iter(integers), "float64": iter(reals)}
    operands = [
        next(following[op if op == "array" else stored]) for op, stored, *_ in _leaves(listing)
    ]
    *batch, rows, columns = sizes
    return Pass(
        kind, listing, [*operands, *following["array"]], Frame(tuple(batch), rows, columns), axis, K
    )


def _check(work: Pass) -> None:
    """A graph may be given other arrays than it was traced with, and kernels trust their forms."""
    *batch, rows, columns, _ = work.frame.shape(1)
    lengths = [1, rows, columns, work.lists[0].shape[-3] if work.lists else 0]
    for operand, (op, stored, roles, width) in zip(
        work.operands, _leaves(work.listing), strict=False
    ):
        if op == "array":
            shape = (*batch, *(lengths[role] for role in roles), width)
            is_whole = operand.shape[-3:] == shape[-3:] and broadcasts_to(operand, shape)
            if not is_whole or TORCH.describe(operand)[0] != stored:
                raise ValueError(
                    f"this graph was traced for an operand of shape {shape} and dtype {stored}, "
                    f"and got one of {tuple(operand.shape)} and {operand.dtype}"
                )


@torch.library.custom_op("lazyred::run", mutates_args=())
def _run(
    text: str,
    arrays: list[Tensor],
    integers: Sequence[int],
    reals: list[Tensor],
    sizes: Sequence[int],
    device: torch.device,
) -> list[Tensor]:
    *_, settings, procedure = read(text)
    work = _pass(text, [array.detach() for array in arrays], integers, [*map(float, reals)], sizes)
    engine = usual_stack(_placement(_home(device), settings), settings.fast_math, settings.pruning)
    _check(work)
    _check_not_transformed()
    TORCH.check_device(arrays, _home(device))
    if procedure is None:
        return [output.contiguous() for output in engine.run(work)]
    results = on_operands(procedure, engine, work.listing, work.frame, work.operands)
    return [result.clone(memory_format=torch.contiguous_format) for result in results]


def _forms_of_procedure(work: Pass, described: Described) -> list[tuple[tuple[Any, ...], str]]:
    """From a rehearsal on a few points. After the batch, each result has a side's length or 1."""
    procedure, lengths = described.procedure, {0: 1, ROW: 2, COLUMN: 3}
    assert procedure is not None
    operands = [
        np.zeros((*map(lengths.__getitem__, roles), width), stored.replace("bfloat16", "float16"))
        if op == "array"
        else 0
        for op, stored, roles, width in _leaves(work.listing)
    ]
    rehearsal = Rehearsal(Placement(NUMPY, HOST, HOST), described.settings.fast_math)
    results = on_operands(procedure, rehearsal, work.listing, Frame((), 2, 3), operands)
    real = {1: 1, 2: work.frame.ni, 3: work.frame.nj}
    return [((*work.frame.batch, real[len(r)], *r.shape[1:]), r.dtype.name) for r in results]


@_run.register_fake
def _(
    text: str,
    arrays: list[Tensor],
    integers: Sequence[int],
    reals: list[Tensor],
    sizes: Sequence[int],
    device: torch.device,
) -> list[Tensor]:
    work, described = _pass(text, arrays, integers, reals, sizes), read(text)
    if described.procedure is None:
        one_pair = work._replace(frame=Frame((1,) * len(work.frame.batch), 1, 1))
        dtypes = planned(one_pair, described.settings.fast_math, tiles=False)[0].outputs
        forms = [(work.output_shape(number), dtype) for number, dtype in enumerate(dtypes)]
    else:
        forms = _forms_of_procedure(work, described)
    return [
        torch.empty(shape, dtype=getattr(torch, dtype), device=device) for shape, dtype in forms
    ]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.text, arrays, ctx.integers, reals, ctx.sizes, ctx.device = inputs
    work, ctx.arrays = _pass(*inputs[:-1]), len(arrays)
    ctx.position = None if read(ctx.text).procedure else rules.differentiable_output(work)
    ctx.mark_non_differentiable(*(o for n, o in enumerate(output) if n != ctx.position))
    ctx.wanted = tuple(getattr(operand, "requires_grad", False) for operand in work.operands)
    ctx.save_for_backward(rules.needed_output(work, output), *arrays, *reals)


def _backward(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    needed, *saved = ctx.saved_tensors
    arrays, reals = saved[: ctx.arrays], saved[ctx.arrays :]
    work = _pass(ctx.text, arrays, ctx.integers, reals, ctx.sizes)
    engine, cotangent = (
        Recorded(_home(ctx.device), read(ctx.text).settings),
        cotangents[ctx.position],
    )
    found = rules.gradients(engine, work, needed, cotangent, ctx.wanted, sum_by_segment)
    of_arrays = [
        None if gradient is None else gradient.to(operand.dtype)
        for gradient, operand in zip(found, work.operands, strict=True)
        if isinstance(operand, Tensor) and operand.ndim
    ]
    # torch takes an empty list for one of tensors.
    return None, of_arrays, None if ctx.integers else [], [None] * len(reals), None, None


_run.register_autograd(_backward, setup_context=_keep)
hide_from_tracer("lazyred.torch_operator")
