"""What the parts of a filtered search cost, in the time of one multiply-add in the usual kernel.

They decide only which kernel runs. A CPU's were measured, and a GPU's come from instruction counts.
"""

from math import log
from typing import NamedTuple

from lazyred_codegen.arithmetic import round_up
from lazyred_codegen.filtering.routines import Filter


class _Prices(NamedTuple):
    difference: float
    """What the usual kernel adds for a component of a distance."""
    bound: float
    coded_component: float
    evaluated_component: float
    evaluated_pair: float
    launches: float


_PRICES = {"cpu": _Prices(0.4, 8, 32, 16, 1000, 1e8), "gpu": _Prices(1, 16, 40, 24, 2000, 4e9)}


class Costs(NamedTuple):
    """Of one row, unless they say otherwise."""

    filter: Filter
    processor: str
    K: int

    def direct(self, columns: int) -> float:
        subject, prices = self.filter.subject, _PRICES[self.processor]
        return columns * subject.width * (1 + prices.difference * subject.product.is_distance)

    def bounding(self, columns: int) -> float:
        product = self.filter.subject.width * self.filter.multiplier.cost
        return columns * (product + _PRICES[self.processor].bound)

    @property
    def survivor(self) -> float:
        prices = _PRICES[self.processor]
        return prices.evaluated_pair + self.filter.subject.width * prices.evaluated_component

    @property
    def seed_columns(self) -> int:
        """In each group. One more would cost as much as it saves."""
        best = self.survivor / self.bounding(1)
        return round(best) if self.filter.subject.sieve.is_selection and best > 2 * self.K else 0

    def fewest_survivors(self, columns: int) -> float:
        """Those that enter a selection's list, if they come in random order."""
        if not self.filter.subject.sieve.is_selection:
            return 0
        each = max(1, columns / self.K)
        saved = log(max(1, min(self.seed_columns, each) / self.K))
        return min(columns, self.K * (1 + log(each) - saved))

    def spare(self, batch: int, rows: int, columns: int, splits: int) -> float:
        """The share of the usual kernel's time that is saved if the codes prove all they can."""
        prices, tile = _PRICES[self.processor], self.filter.multiplier.tile
        seeds = min(columns, splits * self.K * self.seed_columns)
        coding = (rows + columns) * self.filter.subject.width * prices.coded_component
        bounding = round_up(rows, tile.rows) * self.bounding(columns + seeds)
        evaluating = rows * splits * self.fewest_survivors(columns // splits) * self.survivor
        total = coding + bounding + evaluating + prices.launches / batch
        return 1 - total / (rows * self.direct(columns))

    def allowance(self, columns: int, spare: float) -> float:
        """The survivors among that many columns that would use up that share of the time."""
        return self.fewest_survivors(columns) + spare * self.direct(columns) / self.survivor

    def trial(self, columns: int, survivors: float) -> float:
        """Of one tile of rows."""
        rows, prices = self.filter.multiplier.tile.rows, _PRICES[self.processor]
        coding = (rows + columns) * self.filter.subject.width * prices.coded_component
        seeds = min(columns, self.K * self.seed_columns)
        return coding + rows * (self.bounding(columns + seeds) + survivors * self.survivor)
