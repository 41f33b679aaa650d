"""A formula as a matrix: its entries, its diagonal, and its blocks."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np

from lazyred.arrays import HOST, NUMPY, Array, library_of
from lazyred.engine import Engine
from lazyred.notation.operands import Frame, Operand, array_leaf, number_leaf
from lazyred.notation.reductions import Reductions
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import COLUMN, ROW, Node

_EVERYTHING = slice(None)


def _dense(engine: Engine, formula: Node, frame: Frame) -> Array:
    values = engine.values(formula, frame)
    return values[..., 0] if formula.width == 1 else values


def _diagonal(engine: Engine, formula: Node, frame: Frame) -> Array:
    count = min(frame.length(ROW), frame.length(COLUMN))
    indices = engine.library.arange(count, engine.placement.home)
    values = engine.listed(formula, frame, indices, indices)
    return values[..., 0] if formula.width == 1 else values


class _Pick:
    """Some rows, or some columns."""

    def __init__(self, key: Any, frame: Frame, axis: int) -> None:
        library, length = frame.library or NUMPY, frame.length(axis)
        if isinstance(key, slice) and key.indices(length)[2] > 0:
            span = range(*key.indices(length))
            self.key, self.length = slice(span.start, span.stop, span.step), len(span)
            self.index = number_leaf(span.start) + number_leaf(span.step) * graph.index(axis)
            return
        if isinstance(key, slice):
            key = np.arange(*key.indices(length))
        owner = library_of(key)
        indices = np.asarray(key if owner is None else owner.on_host(key))
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise IndexError("rows and columns are picked by a slice or a list of integers")
        if indices.size and not -length <= indices.min() <= indices.max() < length:
            raise IndexError(
                f"indices {indices.min()} to {indices.max()} exceed a length of {length}"
            )
        indices = indices.astype(np.int64) % max(1, length)
        self.key = library.on_device(indices, HOST if frame.device is None else frame.device)
        self.length = len(indices)
        self.index = array_leaf(self.key[:, None, None], "int64", (axis, 0))


class Matrix(Reductions):
    __slots__ = ()

    def dense(self, **options: Any) -> Any:
        """Every value, as an array of the formula's `shape`."""
        (node,), frame, dtype = self._data()
        return self._result(partial(_dense, formula=node, frame=frame), frame, dtype, options)

    def diagonal(self, **options: Any) -> Any:
        """The values at i = j, of shape (*batch, min(M, N)), and the width unless that is 1."""
        (node,), frame, dtype = self._data()
        return self._result(partial(_diagonal, formula=node, frame=frame), frame, dtype, options)

    def block(self, rows: Any = _EVERYTHING, columns: Any = _EVERYTHING) -> Self:
        """The formula on some rows and columns, each a slice or a list of indices.

        Its values are those of the whole: indices already in the formula keep their meaning.
        """
        frame = self._frame
        picks = {ROW: _Pick(rows, frame, ROW), COLUMN: _Pick(columns, frame, COLUMN)}

        def restricted(node: Node) -> Node:
            if node.op == "index":
                return picks[node.detail].index
            if node.op != "array" or not node.axes:
                return node
            array, (first, second) = node.detail.source.value, node.detail.roles
            array = array[..., picks[first].key, :, :] if first else array
            array = array[..., picks[second].key, :] if second else array
            return graph.array(node.detail._replace(source=Operand(array)), node.width, node.dtype)

        (node,) = graph.transform([self._node], restricted)
        return self._of(
            node, frame._replace(ni=picks[ROW].length, nj=picks[COLUMN].length), self._dtype
        )

    def __getitem__(self, key: Any) -> Self:
        """F[k] and F[a:b] pick components, F[rows, columns] a block, and three keys both."""
        if not isinstance(key, tuple):
            return self._components(key)
        if len(key) == 2 and key[0] is Ellipsis:
            return self._components(key[1])

        def is_everything(part: Any) -> bool:
            return isinstance(part, slice) and part == _EVERYTHING

        rank = self.nbatchdims
        if len(key) == 3 and is_everything(key[0]) and is_everything(key[1]):
            return self._components(key[2])
        if len(key) - rank not in (2, 3) or not all(map(is_everything, key[:rank])):
            raise IndexError(
                f"a formula of shape {self.shape} takes F[components] "
                f"or F[{':, ' * rank}rows, columns]"
            )
        rows, columns, *components = key[rank:]
        whole = is_everything(rows) and is_everything(columns)
        block = self if whole else self.block(rows, columns)
        return block._components(components[0]) if components else block
