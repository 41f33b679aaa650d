"""Reductions a block at a time: of inputs larger than memory, and under a progress bar."""

import mmap
from collections.abc import Sequence
from contextlib import nullcontext
from math import prod
from typing import Any

from lazyred.algorithms.merging import merged, shifted
from lazyred.arrays import HOST, Array
from lazyred.engine import Engine
from lazyred.operands import Frame, Operand
from lazyred.operands.blocks import Pick, restricted
from lazyred.progress_bars import new_bar
from lazyred.runtime.placement import Placement
from lazyred.sparse.ranges import Ranges
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node
from lazyred_codegen.skeletons.plan import ceil_div

DEFAULT_SCRATCH = {"cpu": 256 << 20, "gpu": 1 << 30}
"""Bytes of input in one block."""
BLOCK_WORK = {"cpu": 10**10, "gpu": 2 * 10**12}
"""Operations between two updates of a bar."""
_ROWS_THAT_FILL = {"cpu": 1 << 12, "gpu": 1 << 16}


def _is_mapped(array: Any) -> bool:
    while array is not None and not isinstance(array, mmap.mmap):
        array = getattr(array, "base", None)
    return array is not None


def _arrays(formulas: Sequence[Node]) -> list[Node]:
    return [
        node for node in graph.walk(graph.interned(formulas)) if node.op == "array" and node.axes
    ]


def _spans(length: int, size: int) -> list[range]:
    return [range(first, min(first + size, length)) for first in range(0, length, size)]


class StreamingEngine(Engine):
    """Cuts a pass into blocks of rows and columns if it must, and merges their results."""

    def __init__(
        self, placement: Placement, fast_math: bool, scratch: int | None, bar: dict[str, Any] | None
    ) -> None:
        super().__init__(placement, fast_math)
        self._plain = Engine(placement, fast_math)
        self._scratch = scratch
        self._bar = bar

    def _too_large(self, leaves: Sequence[Node], shares: dict[int, float]) -> dict[int, float]:
        """The bytes of a block, by the axes that they lie along; nothing if they fit."""
        arrays = [leaf.detail.source.value for leaf in leaves]
        is_uploaded = self.placement.home != self.placement.runs_on != HOST
        if self._scratch is None and not is_uploaded and not any(map(_is_mapped, arrays)):
            return {}
        sizes = dict.fromkeys(shares, 0.0)
        for leaf, array in zip(leaves, arrays, strict=True):
            strides = array.stride() if hasattr(array, "stride") else array.strides
            stored = prod(n for n, stride in zip(array.shape, strides, strict=True) if stride)
            sizes[leaf.axes] += stored * array.itemsize * shares[leaf.axes]
        return sizes if sum(sizes.values()) > (self._scratch or DEFAULT_SCRATCH[self.kind]) else {}

    def _block_shape(self, formulas: Sequence[Node], frame: Frame) -> tuple[int, int]:
        rows, columns = height, length = frame.length(ROW), frame.length(COLUMN)
        leaves = _arrays(formulas)
        while height > 1 or length > 1:
            down, across = height / rows, length / columns
            if not (
                sizes := self._too_large(leaves, {ROW: down, COLUMN: across, PAIR: down * across})
            ):
                break
            if length == 1 or (height > 1 and sizes[ROW] + sizes[PAIR] > sizes[COLUMN]):
                height = ceil_div(height, 2)
            else:
                length = ceil_div(length, 2)
        if self._bar is not None:
            work = 1 + sum(node.width for node in graph.walk(formulas) if node.axes == PAIR)
            pairs = max(1, BLOCK_WORK[self.kind] // (work * max(1, prod(frame.batch))))
            if (pattern := frame.pattern()) is not None:
                pairs = pairs * rows * columns // max(1, pattern.pairs)
            height = min(height, max(pairs // length, _ROWS_THAT_FILL[self.kind]))
            length = min(length, max(1, pairs // height))
        return height, length

    def _block(
        self, formulas: Sequence[Node], frame: Frame, rows: range, columns: range
    ) -> tuple[list[Node], Frame]:
        picks = {ROW: Pick.of_range(rows, ROW), COLUMN: Pick.of_range(columns, COLUMN)}
        block = frame._replace(ni=len(rows), nj=len(columns))
        if (pattern := frame.pattern()) is not None:
            mirror = frame.pattern(ROW) if self.is_tracked(formulas) else None
            ranges = Ranges.of_patterns(
                pattern.within(rows, columns), mirror and mirror.within(columns, rows)
            )
            block = block._replace(ranges=ranges)
        return [restricted(formula, picks) for formula in formulas], block

    def reduce(
        self,
        method: str,
        formulas: Sequence[Node],
        frame: Frame,
        axis: int,
        count: int = 1,
        pool: int = 0,
    ) -> list[Array]:
        if axis == ROW:
            formulas, frame = graph.transposed(formulas), frame.transposed()
        sizes = frame.length(ROW), frame.length(COLUMN)
        shape = self._block_shape(formulas, frame) if all(sizes) else sizes
        if not all(sizes) or (shape == sizes and self._bar is None):
            return self._plain.reduce(method, formulas, frame, COLUMN, count, pool)
        if method != "bracket pairs":
            width = max(formula.width for formula in formulas)
            self.check_room((*frame.batch, sizes[0], count, width), [formulas[0].dtype])
        strips: list[list[Array]] = []
        with (
            nullcontext() if self._bar is None else new_bar(method, _pairs(frame), self._bar) as bar
        ):
            for rows in _spans(sizes[0], shape[0]):
                total: list[Array] = []
                for columns in _spans(sizes[1], shape[1]):
                    parts, block = self._block(formulas, frame, rows, columns)
                    part = self._plain.reduce(
                        method, parts, block, COLUMN, min(count, len(columns)), pool
                    )
                    part = shifted(self, method, part, columns.start)
                    total = merged(self._plain, method, count, total, part) if total else part
                    if bar is not None:
                        self.placement.wait()
                        bar.update(_pairs(block))
                if strips and method == "bracket pairs":
                    total = merged(self._plain, method, count, strips.pop(), total)
                strips.append(total)
        return [
            self.library.module.concatenate(o, len(frame.batch)) for o in zip(*strips, strict=True)
        ]

    def values(self, formula: Node, frame: Frame) -> Array:
        sizes, join = (frame.length(ROW), frame.length(COLUMN)), self.library.module.concatenate
        if not all(sizes) or (shape := self._block_shape([formula], frame)) == sizes:
            return super().values(formula, frame)
        self.check_room((*frame.batch, *sizes, formula.width), [formula.dtype])

        def block(rows: range, columns: range) -> Array:
            (part,), part_frame = self._block([formula], frame, rows, columns)
            return self._plain.values(part, part_frame)

        down, across = (_spans(*axis) for axis in zip(sizes, shape, strict=True))
        return join([join([block(rows, columns) for columns in across], -2) for rows in down], -3)

    def listed(self, formula: Node, frame: Frame, i: Array, j: Array, mask: Array = None) -> Array:
        """Only the listed points travel to the GPU."""
        whole = dict.fromkeys((ROW, COLUMN, PAIR), 1.0)
        if self.kind == "cpu" or not self._too_large(_arrays([formula]), whole):
            return super().listed(formula, frame, i, j, mask)
        library, lists = self.library, {0: 0, ROW: i, COLUMN: j}

        def gathered(node: Node) -> Node:
            if node.op != "array" or not node.axes:
                return node
            array = node.detail.source.value
            array = library.module.broadcast_to(array, (*frame.batch, *array.shape[-3:]))
            entries = [
                library.arange(size, HOST).reshape(-1, *[1] * (len(frame.batch) - axis))
                for axis, size in enumerate(frame.batch)
            ]
            points = array[(*entries, *(lists[role] for role in node.detail.roles))]
            read = node.detail._replace(source=Operand(points[..., None, :]), roles=(PAIR, 0))
            return graph.array(read, node.width, node.dtype)

        return super().listed(graph.transform([formula], gathered)[0], frame, i, j, mask)


def _pairs(frame: Frame) -> int:
    pattern = frame.pattern()
    each = frame.length(ROW) * frame.length(COLUMN) if pattern is None else pattern.pairs
    return prod(frame.batch) * each
