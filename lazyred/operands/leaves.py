"""The leaves of a formula, which hold arrays and numbers."""

from dataclasses import dataclass
from typing import Any

from lazyred.arrays import Array, Library
from lazyred.operands.scalars import as_float
from lazyred_codegen.dtypes import computed_as
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import Input, Node


@dataclass(eq=False, slots=True)
class Operand:
    """An array of shape (*batch, a, b, width), or a number. Two are never merged by value."""

    value: Any
    roams: bool = False
    """A constant in host memory, which follows the other arrays to their library and device."""

    def holding(self, array: Array) -> "Operand":
        """An operand of the same kind, for a part of this one's array."""
        return Operand(array)


def changed_in_place(form: tuple[Any, ...]) -> RuntimeError:
    shape, dtype, *_ = form
    return RuntimeError(
        f"an array that had the shape {tuple(shape)} and dtype {dtype} has since been "
        "resized, reshaped, converted or moved in place: build the formula again"
    )


class Borrowed(Operand):
    """A user's array. Kernels trust the shape and dtype that it had, so each use checks those."""

    __slots__ = ("_array", "_form", "_library")

    def __init__(self, array: Array, library: Library, roams: bool = False) -> None:
        self._array, self._library, self._form = array, library, library.form(array)
        self.roams = roams

    @property
    def value(self) -> Array:
        array = self._array
        if self._library.form(array) != self._form:
            raise changed_in_place(self._form)
        return array

    def holding(self, array: Array) -> "Borrowed":
        return Borrowed(array, self._library)

    def __reduce__(self) -> tuple[Any, ...]:
        return Borrowed, (self.value, self._library, self.roams)


def number_leaf(value: float) -> Node:
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        value = as_float("an integer constant", value)
    return graph.number(Operand(value), "int64" if isinstance(value, int) else "float64")


def array_leaf(array: Array, dtype: str, roles: tuple[int, int], roams: bool = False) -> Node:
    """`array` has the shape (*batch, a, b, width)."""
    read = Input(Operand(array, roams), dtype, roles)
    return graph.array(read, array.shape[-1], computed_as(dtype))
