"""Symbolic derivatives of a formula."""

from lazyred.notation.vectors import Vectors


class Calculus(Vectors):
    __slots__ = ()
