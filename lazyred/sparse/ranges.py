"""KeOps's six arrays of `ranges`: checked, and turned into a pattern for each direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyred.arrays import Array, library_of
from lazyred.sparse.pattern import Pattern

_NAMES = ("ranges_i", "slices_i", "redranges_j", "ranges_j", "slices_j", "redranges_i")


def as_numpy(array: Any) -> Array:
    library = library_of(array)
    return np.asarray(array if library is None else library.to_numpy(array))


def integers(name: str, array: Any, is_intervals: bool) -> Array:
    numbers = as_numpy(array)
    if not numbers.size:
        return np.zeros((0, 2) if is_intervals else 0, np.int64)
    if numbers.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {numbers.dtype}")
    if numbers.shape[1:] != ((2,) if is_intervals else ()) or not numbers.ndim:
        shape = "(n, 2)" if is_intervals else "(n,)"
        raise ValueError(f"{name} must have the shape {shape}, not {numbers.shape}")
    numbers = numbers.astype(np.int64)
    if is_intervals and (wrong := (numbers[:, 0] < 0) | (numbers[:, 0] > numbers[:, 1])).any():
        raise ValueError(f"{name} holds {numbers[wrong][0].tolist()}, which is not an interval")
    return numbers


def _pattern(names: Sequence[str], blocks: Array, ends: Array, intervals: Array) -> Pattern:
    counts = np.diff(ends, prepend=0)
    if len(ends) != len(blocks) or (counts < 0).any() or counts.sum() > len(intervals):
        raise ValueError(
            f"{names[1]} must hold, for each of the {len(blocks)} rows of {names[0]}, a rising "
            f"offset into the {len(intervals)} rows of {names[2]}; not {ends}"
        )
    ordered = blocks[blocks[:, 0] < blocks[:, 1]]
    ordered = ordered[ordered[:, 0].argsort()]
    if (ordered[1:, 0] < ordered[:-1, 1]).any():
        raise ValueError(f"the intervals of {names[0]} overlap")
    rows, columns = np.repeat(blocks, counts, 0), intervals[: counts.sum()]
    if not (filled := (rows[:, 0] < rows[:, 1]) & (columns[:, 0] < columns[:, 1])).all():
        rows, columns = rows[filled], columns[filled]
    down = np.diff(rows[:, 0])
    if ((down < 0) | ((down == 0) & (np.diff(columns[:, 0]) < 0))).any():
        order = np.lexsort((columns[:, 0], rows[:, 0]))
        rows, columns = rows[order], columns[order]
    same_rows, gaps = np.diff(rows[:, 0]) == 0, columns[1:, 0] - columns[:-1, 1]
    if (same_rows & (gaps < 0)).any():
        raise ValueError(f"the intervals of {names[2]} overlap within one block")
    if not len(rows):
        return Pattern(rows, columns)
    # Intervals that touch are walked as one.
    apart = ~same_rows | (gaps > 0)
    firsts, lasts = np.append(True, apart), np.append(apart, True)
    return Pattern(rows[firsts], np.stack([columns[firsts, 0], columns[lasts, 1]], 1))


class _Direction:
    """Three of the arrays. Users may leave nonsense in the three that they never need."""

    def __init__(self, names: Sequence[str], arrays: Sequence[Any]) -> None:
        self.given = tuple(arrays)
        self.names = names
        self.arrays = [integers(n, a, "ranges" in n) for n, a in zip(names, arrays, strict=True)]
        self.pattern: Pattern | None = None


class Ranges:
    def __init__(self, of_rows: _Direction, of_columns: _Direction) -> None:
        self._of_rows, self._of_columns = of_rows, of_columns

    @classmethod
    def of(cls, arrays: Any) -> Ranges:
        if not isinstance(arrays, tuple | list) or len(arrays) != len(_NAMES):
            raise TypeError(f"ranges are six arrays, ({', '.join(_NAMES)}); not {arrays!r:.80}")
        return cls(_Direction(_NAMES[:3], arrays[:3]), _Direction(_NAMES[3:], arrays[3:]))

    @property
    def given(self) -> tuple[Any, ...]:
        return self._of_rows.given + self._of_columns.given

    def transposed(self) -> Ranges:
        return Ranges(self._of_columns, self._of_rows)

    def agrees_with(self, other: Ranges) -> bool:
        ours, theirs = (r._of_rows.arrays + r._of_columns.arrays for r in (self, other))
        return all(a is b or np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True))

    def pattern(self, rows: int, columns: int) -> Pattern:
        """For reducing over the columns."""
        direction, mirror = self._of_rows, self._of_columns.pattern
        for position, length in ((0, rows), (2, columns)):
            if (end := direction.arrays[position].max(initial=0)) > length:
                name = direction.names[position]
                raise ValueError(
                    f"{name} reaches {end}, out of bounds for an axis of length {length}"
                )
        if direction.pattern is None:
            pattern = _pattern(direction.names, *direction.arrays)
            if mirror is not None and mirror.fingerprint(transposed=True) != pattern.fingerprint():
                raise ValueError(
                    "the last three arrays of ranges hold other pairs than the first three"
                )
            direction.pattern = pattern
        return direction.pattern

    @classmethod
    def of_patterns(cls, pattern: Pattern, mirror: Pattern | None = None) -> Ranges:
        """Without `mirror`, they serve only for reducing over the columns."""
        of_rows, of_columns = _Direction(_NAMES[:3], [()] * 3), _Direction(_NAMES[3:], [()] * 3)
        of_rows.pattern, of_columns.pattern = pattern, mirror
        return cls(of_rows, of_columns)
