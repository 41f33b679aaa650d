"""torch's derivatives of a solution. Each is another solve, so every order works.

From A a = b follows A da = db - dA a, and A is its own transpose. No iterate is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lazyred.operands.saved import save_operands, saved_operands
from lazyred.torch_compile import hide_from_tracer

if TYPE_CHECKING:
    from lazyred.solvers.system import System


def solve(system: System, b: Tensor, operands: Sequence[Any]) -> Any:
    apply: Any = _Solve.apply
    return apply(system, b, *operands)


def _pullback(
    system: System, solution: Tensor, operands: Sequence[Any], slots: Sequence[int]
) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """Of the product with `solution`, which is held fixed, to the operands in `slots`."""

    def product(*varied: Tensor) -> Any:
        table = dict(enumerate(operands)) | dict(zip(slots, varied, strict=True))
        return system.multiply(solution, *table.values())

    return torch.func.vjp(product, *(operands[slot] for slot in slots))[1]


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(system: System, b: Tensor, *operands: Any) -> Any:
        return system.iterate(b, *operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        system, _, *operands = inputs
        ctx.system = replace(system, stopping=replace(system.stopping, is_derivative=True))
        ctx.set_materialize_grads(False)
        save_operands(ctx, [output, *operands])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:
            return (None,) * len(ctx.needs_input_grad)
        solution, *operands = saved_operands(ctx)
        adjoint = ctx.system.solve(cotangent, *operands)
        slots = [slot for slot, is_wanted in enumerate(ctx.needs_input_grad[2:]) if is_wanted]
        gradients = _pullback(ctx.system, solution, operands, slots)(-adjoint) if slots else ()
        return (
            None,
            adjoint,
            *map(dict(zip(slots, gradients, strict=True)).get, range(len(operands))),
        )

    @staticmethod
    def jvp(ctx: Any, _: None, change: Tensor | None, *tangents: Tensor | None) -> Any:
        solution, *operands = saved_operands(ctx)
        slots = [slot for slot, tangent in enumerate(tangents) if tangent is not None]
        # torch turns forward mode off here, which would drop the tangents of an outer `jvp`.
        with forward_ad._set_fwd_grad_enabled(True):
            operands = [
                forward_ad.unpack_dual(o).primal if isinstance(o, Tensor) else o for o in operands
            ]
            zeros = torch.zeros_like(solution)
            change = zeros if change is None else change
            if slots:
                # Dual levels do not nest, so dA a is the transpose of the pullback.
                push = torch.func.vjp(_pullback(ctx.system, solution, operands, slots), zeros)[1]
                change = change - push(tuple(tangents[slot] for slot in slots))[0]
            return ctx.system.solve(change, *operands)

    @staticmethod
    def vmap(
        info: Any, dimensions: tuple[int | None, ...], system: System, b: Tensor, *operands: Any
    ) -> tuple[Tensor, int]:
        """The mapped axis becomes the first batch axis."""
        _, mapped, *others = dimensions
        b = b.expand(info.batch_size, *b.shape) if mapped is None else b.movedim(mapped, 0)
        batched = replace(
            system,
            multiply=torch.vmap(system.multiply, (0, *others)),
            precondition=torch.vmap(system.precondition, (0, *others)),
        )
        return batched.solve(b, *operands), 0


hide_from_tracer(__name__)
