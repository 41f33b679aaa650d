"""Carries out reductions of formulas, under one call's options."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from lazyred.arrays import HOST, NUMPY, Array, device_name
from lazyred.operands import Frame, Operand, array_leaf
from lazyred.runtime import room
from lazyred.runtime.cache import Kernel
from lazyred.runtime.dispatch import Call, computation_of, execute, new_outputs
from lazyred.runtime.executor import Compiler
from lazyred.runtime.placement import Placement
from lazyred_codegen.computation import Computation, Job
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node, where
from lazyred_codegen.formula.listing import Listing, from_listing, to_listing

LONGEST_SHORT_AXIS = (1 << 31) - 1024
"""Indices up to here are kept in 32 bits, with room for a tile that overhangs."""
_GPU_SCHEMES = [f"GPU_{n}D{place}" for n in (1, 2) for place in ("", "_device", "_host")]
"""KeOps's names for ways to use a GPU. Here the plan chooses, so they all mean "GPU"."""


def placement(frame: Frame, backend: str = "auto", device_id: int = -1) -> Placement:
    home = HOST if frame.device is None else frame.device
    if backend not in ("auto", "CPU", "GPU", *_GPU_SCHEMES):
        raise ValueError(f'backend must be "auto", "CPU" or "GPU", not {backend!r}')
    device_id = operator.index(device_id)
    if backend == "CPU" or (backend == "auto" and home == HOST):
        runs_on = HOST
    elif home == HOST:
        runs_on = max(device_id, 0)
    elif device_id in (-1, home):
        runs_on = home
    else:
        raise ValueError(f"device_id is {device_id}, but the arrays are on {device_name(home)}")
    return Placement(frame.library or NUMPY, home, runs_on)


class Engine:
    launches = True
    holds_every_point = True
    """False if some are on other ranks, where an algorithm cannot pick them."""

    def __init__(self, placement: Placement, fast_math: bool) -> None:
        self.placement = placement
        self.library = placement.library
        self.kind = "cpu" if placement.runs_on == HOST else "gpu"
        self.fast_math = fast_math

    def leaf(self, array: Array, roles: tuple[int, int]) -> Node:
        """An array of shape (*batch, a, b, width), as a formula."""
        return array_leaf(array, self.library.describe(array)[0], roles)

    def along(self, axis: int, result: Array) -> Node:
        """A result of shape (*batch, length, width), as a formula of that axis."""
        return self.leaf(result[..., None, :], (axis, 0))

    def is_tracked(self, formulas: Sequence[Node]) -> bool:
        library = self.library
        return library is not NUMPY and library.is_tracked(
            [o.value for o in to_listing(formulas)[1]]
        )

    def upload(self, array: Array) -> Array:
        """A NumPy array, beside the formula's own."""
        return self.library.on_device(array, self.placement.home)

    def check_room(self, shape: tuple[int, ...], dtypes: Sequence[str]) -> None:
        """For a result that takes work before it is allocated."""
        room.check(*room.result(shape, dtypes), self.placement.home)

    def reduce(
        self,
        method: str,
        formulas: Sequence[Node],
        frame: Frame,
        axis: int,
        count: int = 1,
        pool: int = 0,
    ) -> list[Array]:
        """The reducer's outputs, over the rows or the columns."""
        kept, reduced, ranges = frame.length(PAIR ^ axis), frame.length(axis), frame.ranges
        if ranges is not None:
            frame.pattern(axis)  # Checks them.
            ranges = ranges.transposed() if axis == ROW else ranges
        listing, operands = self._numbered(formulas)
        is_long, is_sparse = reduced > LONGEST_SHORT_AXIS, ranges is not None
        job = Job(
            listing, method, len(frame.batch), self.fast_math, axis, count, is_long, is_sparse
        )
        return self._run(
            Call(job, frame.batch, kept, reduced, self.placement, pool, ranges), operands
        )

    def values(self, formula: Node, frame: Frame) -> Array:
        """At all pairs: (*batch, M, N, width). Outside the ranges they are 0."""
        sizes = frame.length(ROW), frame.length(COLUMN)
        if (pattern := frame.pattern()) is not None:
            self.check_room((*frame.batch, *sizes, formula.width), [formula.dtype])
            mask = self.leaf(self.upload(pattern.mask(*sizes)[:, :, None]), (ROW, COLUMN))
            formula = where(mask, formula, 0)
        return self._evaluate("values", formula, frame.batch, *sizes)

    def listed(self, formula: Node, frame: Frame, i: Array, j: Array, mask: Array = None) -> Array:
        """At the pairs that int64 arrays of shape (*batch, P) list: (*batch, P, width).

        Where `mask` is false they are 0.
        """
        if mask is not None:
            formula = where(self.leaf(mask[..., None, None], (PAIR, 0)), formula, 0)
        lists = [indices[..., None, None] for indices in (i, j)]
        return self._evaluate("listed", formula, frame.batch, 1, i.shape[-1], *lists)[..., 0, :]

    def diagonal(self, formula: Node, frame: Frame) -> Array:
        count, pattern = min(frame.length(ROW), frame.length(COLUMN)), frame.pattern()
        indices = self.library.arange(count, self.placement.home)
        mask = None if pattern is None else self.upload(pattern.diagonal(count))
        return self.listed(formula, frame, indices, indices, mask)

    def opaque(
        self, procedure: Callable[[Node, Frame], Sequence[Array]], formula: Node, frame: Frame
    ) -> Sequence[Array]:
        """Runs a procedure that looks at data, and has no derivative, on plain arrays.

        Its results start with the batch axes.
        """
        listing, operands = self._numbered([formula])

        def run(batch: tuple[int, ...], *plain: Any) -> Sequence[Array]:
            (rebuilt,) = from_listing(listing, [Operand(value) for value in plain])
            return procedure(rebuilt, frame._replace(batch=batch))

        if not self.library.is_tracked(operands):
            return run(frame.batch, *operands)
        from lazyred.autograd import reductions

        return reductions.opaque(run, frame.batch, operands)

    def _numbered(self, formulas: Sequence[Node]) -> tuple[Listing, list[Any]]:
        listing, sources = to_listing(formulas)
        return listing, [self.upload(s.value) if s.roams else s.value for s in sources]

    def _evaluate(
        self,
        method: str,
        formula: Node,
        batch: tuple[int, ...],
        rows: int,
        columns: int,
        *lists: Array,
    ) -> Array:
        listing, operands = self._numbered([formula])
        job = Job(listing, method, len(batch), self.fast_math)
        return self._run(Call(job, batch, rows, columns, self.placement), [*operands, *lists])[0]

    def _run(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        if self.library.is_tracked(operands):
            from lazyred.autograd import reductions

            return reductions.execute(call, operands)
        return execute(call, operands)


class Rehearsal(Engine):
    """Launches nothing, and answers with zeros. With a compiler, it compiles what would run."""

    launches = False

    def __init__(
        self, placement: Placement, fast_math: bool, compiler: Compiler | None = None
    ) -> None:
        super().__init__(placement, fast_math)
        self._compiler = compiler
        if compiler is not None:
            self.kind = compiler.kind
        self.kernels: dict[Kernel, None] = {}

    def compile(self, computation: Computation) -> None:
        if self._compiler is not None:
            self.kernels.update(dict.fromkeys(self._compiler.kernels(computation)))

    def _run(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        computation = computation_of(call.job)
        self.compile(computation)
        outputs = [output.owner for output in new_outputs(call, computation)]
        for output in outputs:
            output[...] = 0
        return outputs
