"""Products of small tensors, splines and soft-DTW."""

from lazyred.notation.vectors import Vectors


class Tensors(Vectors):
    __slots__ = ()
