"""The routines that one computation is pruned with."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from lazyred_codegen.computation import Computation
from lazyred_codegen.dtypes import LARGEST_FINITE, same_size_integer
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW
from lazyred_codegen.kernel.arguments import Arguments
from lazyred_codegen.kernel.evaluate import Evaluator, Place
from lazyred_codegen.kernel.program import UNROLLED_STRUCTURE
from lazyred_codegen.kernel.values import Value
from lazyred_codegen.pruning.terms import Meeting
from lazyred_codegen.pruning.tree import Tree
from lazyred_codegen.pruning.walk import SweepOfIntervals, Walk, Walking
from lazyred_codegen.routines import Routine, each_member, numbers, routine, with_numbers

POINTS_OF_AN_ITEM = 1024


class Sampling(NamedTuple):
    """The numbers of a launch that writes the coordinates of evenly spaced points.

    Its output has a line for each coordinate, and a last one with the bits of the points' indices.
    """

    first: Any
    step: Any
    points: Any
    stride: Any
    """From one line to the next."""


class Pruner:
    """For a narrow computation whose reducer has a criterion."""

    def __init__(self, computation: Computation, count: int, meetings: Sequence[Meeting]) -> None:
        reducer = computation.reducer
        assert reducer is not None
        self.computation = computation
        self._reducer = reducer.walked(count)
        self._capacity = self._reducer.capacity(count)
        self._signature = computation.signature._replace(is_sparse=False)

        roots = computation.program.roots
        self.meetings = meetings
        self.tree = Tree(roots, self._signature, COLUMN, UNROLLED_STRUCTURE, is_ordered=True)
        dtypes = {part.term.dtype for meeting in self.meetings for part in meeting}
        self.coordinate_dtype = "float32" if dtypes <= {"float32"} else "float64"
        pairs = [node for node in computation.program.nodes if node.axes == PAIR] or roots
        self.lane_dtype = "float32" if any(n.dtype == "float32" for n in pairs) else "float64"

    @cached_property
    def coordinates(self) -> dict[int, Routine]:
        signature = with_numbers(self._signature, Sampling)
        return {
            axis: routine(partial(self._emit_coordinates, axis), signature, self.coordinate_dtype)
            for axis in (ROW, COLUMN)
        }

    @cached_property
    def walk(self) -> Routine:
        return self._walking(Walk, is_sparse=False)

    @cached_property
    def sparse_walk(self) -> Routine:
        return self._walking(Walk, is_sparse=True)

    @cached_property
    def sweep(self) -> Routine:
        return self._walking(SweepOfIntervals, is_sparse=True)

    def _walking(self, kind: type[Walk], is_sparse: bool) -> Routine:
        def emit(arguments: Arguments, batch: Value, item: Value) -> None:
            parts = (self.computation.program, self._reducer, self.tree, self._capacity)
            kind(*parts, is_sparse, arguments, batch, item).emit()

        return routine(emit, with_numbers(self._signature, Walking), self.lane_dtype)

    def _emit_coordinates(self, axis: int, arguments: Arguments, batch: Value, item: Value) -> None:
        builder, evaluator, dtype = arguments.builder, Evaluator(arguments), self.coordinate_dtype
        origin, step, count, stride = numbers(arguments, Sampling)
        lines = arguments.pointer("output0", dtype) + batch * stride * (len(self.meetings) + 1)
        first = item * POINTS_OF_AN_ITEM
        for position in each_member(first, builder.minimum(first + POINTS_OF_AN_ITEM, count)):
            index = origin + position * step
            place = Place(row=index) if axis == ROW else Place(column=index)
            values = []
            for meeting in self.meetings:
                value = evaluator.value(*meeting[axis == COLUMN], place).to(dtype)
                largest = LARGEST_FINITE[dtype] / 2  # So that extents are finite. NaN goes last.
                values.append(builder.maximum(builder.minimum(value, largest), -largest))
            values.append(index.to(same_size_integer(dtype)).bits_as(dtype))
            for number, value in enumerate(values):
                builder.write_element(
                    lines + number * stride, [(position, builder.offset(1))], value
                )
