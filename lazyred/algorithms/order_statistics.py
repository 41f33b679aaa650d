"""The values of given ranks among a formula's, exactly, with no sort and no matrix.

A sample gives two pivots that almost surely bracket the rank (Floyd and Rivest). One pass counts
what lies below or on a pivot and keeps the few values between them, among which the answer is
selected. If the pivots miss, or too much lies between, counting passes narrow the bracket over
integer keys, 4 bits at a time.

A *group* is the values of one answer: those of a batch entry, a component and, unless all pairs
are reduced, a row. What steers the search is a few numbers for each group, held in NumPy. The
values stay on their device. NaN ranks last.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lazyred.algorithms import sampling
from lazyred.algorithms.totals import as_formula, fold, longer_axis, term_count
from lazyred.arrays import Array
from lazyred.engine import Engine
from lazyred.notation.blocks import Pick, restricted
from lazyred.notation.operands import Frame
from lazyred_codegen.dtypes import same_size_integer
from lazyred_codegen.formula.graph import COLUMN, PAIR, Node
from lazyred_codegen.formula.structure import arrange
from lazyred_codegen.reducers.bracket import AT_HIGH, AT_LOW, BELOW, BETWEEN, NANS

POOL_BUDGET = 1 << 25
"""The most values that are kept at a time."""
ALWAYS_KEPT = 4096
"""A group of no more values is not sampled."""
_PIVOTS = 16

Ranks: TypeAlias = Callable[[slice, Array], Array]
"""For some rows, from the groups' counts of NaN, the ranks wanted: (..., questions, neighbours)."""


@dataclass
class _Bracket:
    """What one pass has learnt of each group. Pivots have the shape (groups, 1)."""

    low: Array
    high: Array
    tallies: Array
    pool: Array

    def tally(self, which: int) -> Array:
        return self.tallies[:, which, None]


class _Search:
    """Over all pairs, or along the columns of each row."""

    def __init__(self, engine: Engine, formula: Node, frame: Frame, axis: int) -> None:
        self.engine, self.formula, self.frame, self.axis = engine, formula, frame, axis
        self.count = term_count(frame, axis)
        kept = 1 if axis == PAIR else frame.length(PAIR ^ axis)
        self.shape = (*frame.batch, kept, formula.width)
        self.groups = math.prod(self.shape)

    def _per_group(self, numbers: Array) -> Node:
        """(groups, n) as a formula with n components for each of ours."""
        shape = self.shape[:-2] if self.axis == PAIR else self.shape[:-1]
        array = self.engine.library.on_device(
            numbers.reshape(*shape, -1), self.engine.placement.home
        )
        return as_formula(self.engine, array, self.axis)

    def _everywhere(self, value: float) -> Array:
        return np.full((self.groups, 1), value, self.formula.dtype)

    def bracket(self, low: Array, high: Array, room: int) -> _Bracket:
        engine, per_row = self.engine, self.axis != PAIR
        formulas = [self.formula, self._per_group(low), self._per_group(high)]
        axis = self.axis if per_row else longer_axis(self.frame)
        tallies, pool = engine.bracket(formulas, self.frame, axis, per_row, room)
        tallies = engine.library.to_numpy(tallies).reshape(self.groups, -1)
        return _Bracket(low, high, tallies, pool.reshape(self.groups, room))

    def everything(self) -> _Bracket:
        return self.bracket(self._everywhere(-np.inf), self._everywhere(np.inf), self.count)

    def look_up(self, bracket: _Bracket, ranks: Array) -> tuple[Array, Array]:
        """The values at `ranks`, of shape (groups, n), and which of them the bracket holds."""
        inside = ranks - bracket.tally(BELOW) - bracket.tally(AT_LOW)
        between, room = bracket.tally(BETWEEN), bracket.pool.shape[-1]
        pooled = self.engine.library.order_statistics(bracket.pool, inside.clip(0, room - 1))
        values = np.where(inside < 0, bracket.low, np.where(inside < between, pooled, bracket.high))
        found = (ranks >= bracket.tally(BELOW)) & (inside < between + bracket.tally(AT_HIGH))
        found &= (between <= room) | (inside < 0) | (inside >= between)
        is_nan = ranks >= self.count - bracket.tally(NANS)
        return np.where(is_nan, np.nan, values), found | is_nan

    def sample(self, size: int) -> tuple[_Search, _Bracket]:
        if self.axis == PAIR:
            values = sampling.some_pairs(self.engine, self.formula, self.frame, size)
            frame = Frame(self.frame.batch, 1, size)
            search = _Search(self.engine, self.engine.along(COLUMN, values), frame, PAIR)
        else:
            pick = Pick.of_indices(sampling.some_indices(self.engine, self.count, size), self.axis)
            frame = self.frame.resized(self.axis, size)
            search = _Search(
                self.engine, restricted(self.formula, {self.axis: pick}), frame, self.axis
            )
        return search, search.everything()

    def _count_below(self, pivots: Array) -> Array:
        repeated = self.formula
        if repeated.width > 1:
            repeated = arrange(repeated, (repeated.width, _PIVOTS), (1, 0))
        is_below = (repeated < self._per_group(pivots)).to("int64")
        counts = fold(self.engine, is_below, self.frame, self.axis)
        return self.engine.library.to_numpy(counts).reshape(self.groups, _PIVOTS)

    def narrow_down(self, rank: Array, last: _Bracket, room: int) -> _Bracket:
        """A bracket that is sure to hold `rank`, of shape (groups, 1), starting from the last."""
        dtype, numbers = self.formula.dtype, self.count - last.tally(NANS)
        rank = np.minimum(rank, numbers - 1)
        # The answer's key is in [low, high]; `before` values lie below that, `through` not above.
        before, through = last.tally(BELOW), last.tallies.sum(-1, keepdims=True) - last.tally(NANS)
        under, over = rank < before, rank >= through
        low = _key(np.where(under, -np.inf, np.where(over, last.high, last.low)), dtype)
        high = _key(np.where(under, last.low, np.where(over, np.inf, last.high)), dtype)
        before, through = np.where(under, 0, before), np.where(over, numbers, through)
        while ((through - before > room) & (low < high)).any() or not self.engine.launches:
            step: Array = high // _PIVOTS - low // _PIVOTS + 1
            pivots: Array = np.minimum(low + step * np.arange(1, _PIVOTS + 1), high)
            counts = self._count_below(_value(pivots, dtype))
            reached: Array = counts <= rank
            low = np.where(reached, pivots, low).max(-1, keepdims=True)
            high = np.maximum(low, np.where(reached, high, pivots - 1).min(-1, keepdims=True))
            before = np.where(reached, counts, before).max(-1, keepdims=True)
            through = np.where(reached, through, counts).min(-1, keepdims=True)
            if not self.engine.launches:
                break
        return self.bracket(_value(low, dtype), _value(high, dtype), room)

    def answer(
        self, ranks_for: Callable[[Array], Array], design: sampling.Design
    ) -> tuple[Array, Array]:
        """The values, of shape (groups, questions, neighbours), and the counts of NaN."""
        if not design.sample:
            bracket = self.everything()
            ranks = ranks_for(bracket.tallies[:, NANS])
            values, _ = self.look_up(bracket, ranks.reshape(self.groups, -1))
            return values.reshape(ranks.shape), bracket.tallies[:, NANS]
        sampled, sample = self.sample(design.sample)
        scale = self.count / design.sample
        estimates = ranks_for((sample.tallies[:, NANS] * scale).astype("int64"))[..., 0] / scale
        places = np.stack([estimates - design.margin, estimates + design.margin], -1).astype(
            "int64"
        )
        pivots, _ = sampled.look_up(
            sample, places.clip(0, design.sample - 1).reshape(self.groups, -1)
        )
        pivots = pivots.reshape(places.shape)
        low = np.where((places[..., 0] < 0) | np.isnan(pivots[..., 0]), -np.inf, pivots[..., 0])
        high = np.where(
            (places[..., 1] >= design.sample) | np.isnan(pivots[..., 1]), np.inf, pivots[..., 1]
        )
        answers = []
        for question in range(places.shape[1]):
            bracket = self.bracket(
                low[:, question, None].copy(), high[:, question, None].copy(), design.room
            )
            ranks = ranks_for(bracket.tallies[:, NANS])[:, question]
            values, found = self.look_up(bracket, ranks)
            for neighbour in range(ranks.shape[1]):
                if not found[:, neighbour].all() or not self.engine.launches:
                    bracket = self.narrow_down(ranks[:, neighbour, None], bracket, design.room)
                    more, now_found = self.look_up(bracket, ranks)
                    values, found = np.where(found, values, more), found | now_found
            answers.append(values)
        return np.stack(answers, 1), bracket.tallies[:, NANS]


def _key(values: Array, dtype: str) -> Array:
    """Integers in the order of the floats, in which the two zeros are one."""
    size = np.abs(values).astype(dtype).view(same_size_integer(dtype)).astype("int64")
    return np.where(values < 0, -size, size)


def _value(keys: Array, dtype: str) -> Array:
    size = np.abs(keys).astype(same_size_integer(dtype)).view(dtype)
    return np.where(keys < 0, -size, size)


def order_statistics(
    engine: Engine, formula: Node, frame: Frame, axis: int, ranks: Ranks, questions: int
) -> tuple[Array, Array]:
    """NumPy arrays: the values at `ranks`, and each group's count of NaN.

    The groups have the shape (*batch, kept, width), where over all pairs `kept` is 1.
    """
    whole = _Search(engine, formula, frame, axis)
    kept = whole.shape[-2]
    per_row = max(1, whole.groups // max(1, kept))
    design = sampling.design(
        whole.count, whole.groups, questions, ALWAYS_KEPT, POOL_BUDGET // per_row
    )
    if not engine.launches:
        design = sampling.Design(sample=min(whole.count, 16), margin=1, room=1)
    if not whole.groups:
        none = np.zeros(whole.shape, "int64")
        return ranks(slice(0, kept), none).astype(formula.dtype), none
    height = max(1, POOL_BUDGET // 8 // (per_row * max(design.room, design.sample)))
    values, nans = [], []
    for first in range(0, kept, height):
        rows, search = slice(first, min(first + height, kept)), whole
        if height < kept:
            pick = Pick.of_range(range(rows.start, rows.stop), PAIR ^ axis)
            block = restricted(formula, {PAIR ^ axis: pick})
            search = _Search(engine, block, frame.resized(PAIR ^ axis, pick.length), axis)

        def ranks_for(counts: Array, rows: slice = rows, search: _Search = search) -> Array:
            wanted = ranks(rows, counts.reshape(search.shape))
            return wanted.reshape(search.groups, *wanted.shape[-2:])

        found, counts = search.answer(ranks_for, design)
        values.append(found.reshape(*search.shape, *found.shape[1:]))
        nans.append(counts.reshape(search.shape))
    return np.concatenate(values, -4), np.concatenate(nans, -2)
