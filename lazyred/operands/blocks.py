"""Restricting a formula to some of its rows or columns."""

from collections.abc import Mapping
from typing import NamedTuple

from lazyred.arrays import Array, check_dense
from lazyred.operands.leaves import array_leaf, number_leaf
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import Node


class Pick(NamedTuple):
    """Some places along one axis."""

    key: slice | Array
    length: int
    original_index: Node

    @classmethod
    def of_range(cls, span: range, axis: int) -> "Pick":
        index = number_leaf(span.start) + number_leaf(span.step) * graph.index(axis)
        return cls(slice(span.start, span.stop, span.step), len(span), index)

    @classmethod
    def of_indices(cls, indices: Array, axis: int) -> "Pick":
        """`indices` are int64, within the axis, and on the formula's device."""
        return cls(indices, len(indices), array_leaf(indices[:, None, None], "int64", (axis, 0)))


def restricted(formula: Node, picks: Mapping[int, Pick]) -> Node:
    """`picks` has an entry for each axis to restrict. Indices keep their meaning."""

    def restrict(node: Node) -> Node:
        if node.op == "index" and node.detail in picks:
            return picks[node.detail].original_index
        if node.op != "array" or not picks.keys() & node.detail.roles:
            return node
        source, (first, second) = node.detail.source, node.detail.roles
        check_dense(array := source.value)
        array = array[..., picks[first].key, :, :] if first in picks else array
        array = array[..., picks[second].key, :] if second in picks else array
        return graph.array(
            node.detail._replace(source=source.holding(array)), node.width, node.dtype
        )

    return graph.transform([formula], restrict)[0]
