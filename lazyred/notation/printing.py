"""A formula as text, as LaTeX and as SymPy."""

from typing import Any

from lazyred.notation.calculus import leaves_of
from lazyred.notation.spelling import LATEX, TEXT, spell
from lazyred.notation.vectors import Vectors
from lazyred.operands.naming import array_names

_MOST_LISTED = 6


class Printing(Vectors):
    __slots__ = ()

    def __repr__(self) -> str:
        text = spell(self._node, TEXT)
        arrays = [f"{name}: {name.width}" for name in array_names(self._node).values()]
        if len(arrays) > _MOST_LISTED:
            arrays[_MOST_LISTED:] = ["..."]
        widths = f", widths={{{', '.join(arrays)}}}" if arrays else ""
        return f"{type(self).__name__}({text}, shape={self.shape}, dtype={self.dtype}{widths})"

    def _repr_latex_(self) -> str:
        summary = f"shape {self.shape}" + (f", {self.dtype}" if self.dtype else "")
        return rf"$\displaystyle {spell(self._node, LATEX)} \qquad \text{{{summary}}}$"

    def to_sympy(self, /, **variables: Any) -> Any:
        """A SymPy expression in real symbols; for a width above 1, a column `Matrix` of them.

        Keywords name the variables, and the others have their names in `repr`. A variable `x` of
        width 1 is a `Symbol`, and a wider one an `IndexedBase` with components x[0], x[1], ...
        Numbers appear as their values, unless they are named. With the same keywords,
        `lazyred.from_sympy(F.to_sympy(x=x, y=y), x=x, y=y)` has the values of `F`.
        """
        from lazyred.notation.to_sympy import to_sympy

        named = {name: leaves_of(v, f"to_sympy({name}=...)") for name, v in variables.items()}
        return to_sympy(self._node, named)
