"""What one JAX operation does, as data: a pass, or a procedure, without its traced arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lazyred.arrays import Array
from lazyred.arrays.for_jax import in_jax
from lazyred.engines.base import Engine, Procedure, on_operands
from lazyred.engines.local import Rehearsal, planned
from lazyred.passes import Pass

Form = tuple[tuple[int, ...], str]
"""A shape and a dtype."""


def _narrowed(result: Array) -> Array:
    dtype = in_jax(result.dtype)
    if result.dtype.kind == "i" and result.dtype != dtype and result.size:
        limits = np.iinfo(dtype)
        if result.min() < limits.min or result.max() > limits.max:
            raise OverflowError(
                f"an index or an integer result does not fit in {dtype}: set jax_enable_x64"
            )
    with np.errstate(over="ignore"):
        return result.astype(dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Step:
    host: Engine
    """It runs on NumPy's views of the arrays."""
    work: Pass
    """Its operands are numbers and constants, and None for each array of the operation."""
    procedure: Procedure | None = None
    """If given, it runs on the pass's formula, in place of the pass."""

    def __repr__(self) -> str:
        return self.work.kind.name if self.procedure is None else self.procedure.function.__name__

    def with_arrays(self, arrays: Sequence[Any]) -> Pass:
        following = iter(arrays)
        operands = [next(following) if held is None else held for held in self.work.operands]
        return self.work._replace(operands=operands)

    def of_arrays(self, for_operands: Sequence[Any]) -> list[Any]:
        """Of what each operand has, that of the operation's arrays."""
        pairs = zip(for_operands, self.work.operands, strict=True)
        return [value for value, held in pairs if held is None]

    def mapped(self, size: int) -> "Step":
        """With one more batch axis in front."""
        frame = self.work.frame._replace(batch=(size, *self.work.frame.batch))
        return replace(self, work=self.work._replace(frame=frame))

    def forms(self, arrays: Sequence[Any]) -> list[Form]:
        """Of its results, from those of its arrays."""
        if self.procedure is None:
            work = self.with_arrays(arrays)
            dtypes = planned(work, self.host.fast_math)[0].outputs
            return [(work.output_shape(n), in_jax(dtype)) for n, dtype in enumerate(dtypes)]
        zeros = [np.broadcast_to(np.zeros((), array.dtype), array.shape) for array in arrays]
        results = self._results(Rehearsal(self.host.placement, self.host.fast_math), zeros)
        return [(result.shape, in_jax(result.dtype)) for result in results]

    def __call__(self, arrays: Sequence[Any]) -> list[Array]:
        return [_narrowed(result) for result in self._results(self.host, arrays)]

    def _results(self, engine: Engine, arrays: Sequence[Any]) -> Sequence[Array]:
        work = self.with_arrays([np.asarray(array) for array in arrays])
        # What an algorithm made as int64 or float64 has come in 32 bits, unless JAX has those.
        stored = {line[2][0]: line[2][1] for line in work.listing.lines if line[0] == "array"}
        operands = [
            operand.astype(stored.get(slot, "int64"), copy=False)
            if isinstance(operand, np.ndarray)
            else operand
            for slot, operand in enumerate(work.operands)
        ]
        if self.procedure is None:
            return engine.run(work._replace(operands=operands))
        return on_operands(self.procedure, engine, work.listing, work.frame, operands)
