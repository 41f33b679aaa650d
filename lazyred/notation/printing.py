"""A formula as text, as LaTeX and as SymPy."""

from lazyred.notation.vectors import Vectors


class Printing(Vectors):
    __slots__ = ()
