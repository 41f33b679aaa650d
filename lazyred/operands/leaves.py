"""The leaves of a formula, which hold arrays and numbers."""

from dataclasses import dataclass
from typing import Any

from lazyred.arrays import Array
from lazyred_codegen.dtypes import computed_as
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import Input, Node


@dataclass(eq=False, slots=True)
class Operand:
    """An array of shape (*batch, a, b, width), or a number. Two are never merged by value."""

    value: Any
    roams: bool = False
    """A constant in host memory, which follows the other arrays to their library and device."""


def number_leaf(value: float) -> Node:
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        value = float(value)
    return graph.number(Operand(value), "int64" if isinstance(value, int) else "float64")


def array_leaf(array: Array, dtype: str, roles: tuple[int, int], roams: bool = False) -> Node:
    """`array` has the shape (*batch, a, b, width)."""
    read = Input(Operand(array, roams), dtype, roles)
    return graph.array(read, array.shape[-1], computed_as(dtype))
