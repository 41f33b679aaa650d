"""What a selection is asked, and how it answers.

A *group* is the values of one row and component. Each of its *questions* is two ordinals, of which
the second is the first or the next. Questions come in ascending order.
"""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Selecting(NamedTuple):
    """The numbers of a launch. Its arrays are contiguous. An output at address 0 is left out."""

    entries: Any
    rows: Any
    columns: Any
    width: Any
    questions: Any
    ordinals: Any
    """[group][question][2], as int64."""
    shares: Any
    """[group][question]: how far from the first value to the second the result lies."""
    are_each_groups: Any
    """If 0, those two arrays hold one group's, which are those of all."""
    propagates: Any
    """If not 0, a group with a NaN is asked for its last value instead."""
    neighbours: Any
    """[group][question][2]: the values."""
    results: Any
    """[group][question], in the values' dtype."""
    places: Any
    """Like `neighbours`: the columns from which a stable sort would have taken them."""


def interpolated(low: Any, high: Any, share: Any, where: Callable[[Any, Any, Any], T]) -> T:
    """Of arrays, or of a kernel's values. From the nearer end, so that each end is met exactly."""
    is_plain = abs(high - low) < inf
    gap = where(is_plain, high - low, 0)
    plain = where(share < 0.5, low + gap * share, high - gap * (1 - share))
    return where(is_plain, plain, where(low >= high, low, low * (1 - share) + high * share))
