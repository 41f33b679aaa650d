"""`torch.ops.lazyred.solve`: all iterations of a linear system. Its gradient is another solve."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lazyred.passes import Pass
from lazyred.solvers.symmetric import solve
from lazyred.torch_operator.arguments import SCHEMA, Arguments
from lazyred.torch_operator.engine import Recorded
from lazyred.transforms import rules
from lazyred.transforms.torch.passes import sum_by_segment

_SCHEMA = f"({SCHEMA}, Tensor alpha, Tensor? diagonal) -> Tensor"


def _holding(work: Pass, slot: int, vectors: Tensor) -> Pass:
    operands = list(work.operands)
    operands[slot] = vectors.reshape(operands[slot].shape)
    return work._replace(operands=operands)


def _right_hand_side(arguments: Arguments) -> Any:
    return arguments.work().operands[arguments.described.system.slot].flatten(-3, -2)


@torch.library.custom_op("lazyred::solve", mutates_args=(), schema=_SCHEMA)
def _solve(*given: Any) -> Any:
    arguments, (alpha, diagonal) = Arguments(*given[:-2]), given[-2:]
    (engine, work), (slot, stopping, coupled) = arguments.to_run(), arguments.described.system
    solution = solve(
        lambda vectors: engine.run(_holding(work, slot, vectors))[0],
        _right_hand_side(arguments).detach(),
        alpha=alpha.detach(),
        stopping=stopping,
        diagonal=diagonal,
        coupled=coupled,
    )
    return solution.clone(memory_format=torch.contiguous_format)


@_solve.register_fake
def _(*given: Any) -> Any:
    b = _right_hand_side(Arguments(*given[:-2]))
    return b.new_empty(b.shape)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    Arguments(*inputs[:-2]).save(ctx, output, *inputs[-2:])


def _backward(ctx: Any, cotangent: Tensor) -> tuple[Any, ...]:
    arguments, (solution, alpha, diagonal) = Arguments.saved(ctx)
    engine, work = Recorded.for_gradients(arguments), arguments.work()
    system = arguments.described.system
    slot, adjoint_system = (
        system.slot,
        system._replace(stopping=replace(system.stopping, is_derivative=True)),
    )
    adjoint = engine.solve(_holding(work, slot, cotangent), adjoint_system, alpha, diagonal)
    wanted = tuple(is_wanted and n != slot for n, is_wanted in enumerate(ctx.wanted))
    product = _holding(work, slot, solution)
    found = rules.gradients(engine, product, None, -adjoint, wanted, sum_by_segment)
    found[slot] = adjoint.reshape(work.operands[slot].shape)
    return *arguments.gradients(found), (-adjoint * solution).sum_to_size(alpha.shape), None


_solve.register_autograd(_backward, setup_context=_keep)
