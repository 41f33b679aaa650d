"""Carries out reductions of formulas, under one call's options."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from lazyred.arrays import HOST, NUMPY, Array, device_name
from lazyred.notation.operands import Frame, Operand, array_leaf
from lazyred.runtime.cache import Kernel
from lazyred.runtime.dispatch import Call, Placement, computation_of, execute, new_outputs
from lazyred.runtime.executor import Compiler
from lazyred_codegen.computation import Job
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node
from lazyred_codegen.formula.listing import Listing, from_listing, to_listing

LONGEST_SHORT_AXIS = (1 << 31) - 1024
"""Indices up to here are kept in 32 bits, with room for a tile that overhangs."""


def placement(frame: Frame, backend: str = "auto", device_id: int = -1) -> Placement:
    home = HOST if frame.device is None else frame.device
    if backend not in ("auto", "CPU", "GPU"):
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

    def __init__(self, placement: Placement, fast_math: bool) -> None:
        self.placement = placement
        self.library = placement.library
        self._fast_math = fast_math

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

    def reduce(
        self, method: str, formulas: Sequence[Node], frame: Frame, axis: int, count: int = 1
    ) -> list[Array]:
        """The reducer's outputs, over the rows or the columns."""
        kept, reduced = frame.length(PAIR ^ axis), frame.length(axis)
        return self._call(method, formulas, frame.batch, kept, reduced, axis, count)

    def values(self, formula: Node, frame: Frame) -> Array:
        """At all pairs: (*batch, M, N, width)."""
        return self._call(
            "values", [formula], frame.batch, frame.length(ROW), frame.length(COLUMN)
        )[0]

    def listed(self, formula: Node, frame: Frame, i: Array, j: Array) -> Array:
        """At the pairs that int64 arrays of shape (*batch, P) list: (*batch, P, width)."""
        lists = [indices[..., None, None] for indices in (i, j)]
        return self._call("listed", [formula], frame.batch, 1, i.shape[-1], more=lists)[0][
            ..., 0, :
        ]

    def bracket(
        self, formulas: Sequence[Node], frame: Frame, axis: int, per_row: bool, pool: int
    ) -> list[Array]:
        """The tallies and the pool of `Bracket`, of shapes (*batch, kept or 1, width, ...)."""
        method, kept = "bracket rows" if per_row else "bracket pairs", frame.length(PAIR ^ axis)
        return self._call(method, formulas, frame.batch, kept, frame.length(axis), axis, pool=pool)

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
        from lazyred import autograd

        return autograd.opaque(run, frame.batch, operands)

    def _numbered(self, formulas: Sequence[Node]) -> tuple[Listing, list[Any]]:
        listing, sources = to_listing(formulas)
        library, home, _ = self.placement
        return listing, [library.on_device(s.value, home) if s.roams else s.value for s in sources]

    def _call(
        self,
        method: str,
        formulas: Sequence[Node],
        batch: tuple[int, ...],
        rows: int,
        columns: int,
        axis: int = COLUMN,
        count: int = 1,
        more: Sequence[Array] = (),
        pool: int = 0,
    ) -> list[Array]:
        listing, operands = self._numbered(formulas)
        long_axis = columns > LONGEST_SHORT_AXIS
        job = Job(listing, method, len(batch), self._fast_math, axis, count, long_axis)
        return self._run(Call(job, batch, rows, columns, self.placement, pool), [*operands, *more])

    def _run(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        if self.library.is_tracked(operands):
            from lazyred import autograd

            return autograd.execute(call, operands)
        return execute(call, operands)


class Rehearsal(Engine):
    """Launches nothing, and answers with zeros. With a compiler, it compiles what would run."""

    launches = False

    def __init__(
        self, placement: Placement, fast_math: bool, compiler: Compiler | None = None
    ) -> None:
        super().__init__(placement, fast_math)
        self._compiler = compiler
        self.kernels: dict[Kernel, None] = {}

    def _run(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        computation = computation_of(call.job)
        if self._compiler is not None:
            self.kernels.update(dict.fromkeys(self._compiler.kernels(computation)))
        outputs = [output.owner for output in new_outputs(call, computation)]
        for output in outputs:
            output[...] = 0
        return outputs
