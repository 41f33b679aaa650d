"""Codes the points of a pass panel by panel, and searches each pair of panels."""

from collections.abc import Sequence
from math import lcm, prod, sqrt
from typing import NamedTuple

from lazyred.arrays import Memory
from lazyred.runtime import threads
from lazyred.runtime.filtering.costs import Costs
from lazyred.runtime.routines import Call, Launcher
from lazyred_codegen.arithmetic import ceil_div, round_up
from lazyred_codegen.dtypes import ITEM_BYTES, greatest
from lazyred_codegen.filtering.centres import COMPONENTS_OF_AN_ITEM, Centring
from lazyred_codegen.filtering.codes import FACT_BYTES, Coding, Panel
from lazyred_codegen.filtering.facts import Facts
from lazyred_codegen.filtering.multipliers import CODES_IN_A_WORD
from lazyred_codegen.filtering.routines import Filter
from lazyred_codegen.filtering.search import LIMIT_BYTES, Searching
from lazyred_codegen.formula.graph import COLUMN, ROW

PANEL_BYTES = {"cpu": 8 << 20, "gpu": 256 << 20}
"""Of each side's codes, facts and states, however many points there are."""
_FEWEST_IN_A_PANEL = 16
"""Tiles."""
_BLOCK_BYTES = 192 << 10
"""Codes that stay in a core's second cache."""
_WARPS_THAT_FILL = 4096
_SPLIT_COLUMNS_PER_PLACE = 512
"""Each split starts its lists afresh, so a short one evaluates too much."""
_TRIED_SHARE = 32
_CHECKS_OF_A_TRIAL = 6
"""One team runs it while the others wait, so it should fail early."""
_FEWEST_TRIED_FOR_A_PLACE = 128
_TOLERATED_LOSS = 0.1
"""Of the usual kernel's time. Giving up would cost more."""
_ENDLESS = greatest("int64")


def _teams_at_work(processor: str) -> int:
    return threads.get_num_threads() if processor == "cpu" else _WARPS_THAT_FILL


class Searcher(NamedTuple):
    """One pass, as a filtered search."""

    call: Call
    filter: Filter

    @property
    def costs(self) -> Costs:
        return Costs(self.filter, self.call.placement.processor, self.call.shape.K)

    @property
    def splits(self) -> int:
        batch, rows, columns, count, *_ = self.call.shape
        tiles = prod(batch) * ceil_div(rows, self.filter.multiplier.tile.rows)
        wanted = ceil_div(_teams_at_work(self.call.placement.processor), tiles)
        return max(1, min(wanted, columns // (_SPLIT_COLUMNS_PER_PLACE * count)))

    @property
    def spare(self) -> float:
        batch, rows, columns, *_ = self.call.shape
        return self.costs.spare(prod(batch), rows, columns, self.splits)

    @property
    def tried_columns(self) -> int:
        columns = self.call.shape.columns
        return min(
            columns, max(columns // _TRIED_SHARE, _FEWEST_TRIED_FOR_A_PLACE * self.call.shape.K)
        )

    def allowance(self, columns: int, are_first: bool) -> float:
        """The survivors that a row may have among that many of a split's columns."""
        length = ceil_div(self.call.shape.columns, self.splits)
        whole = self.costs.allowance(length, self.spare + _TOLERATED_LOSS)
        if not are_first:
            return 2 * whole * columns / length
        return max(whole * sqrt(columns / length), 2 * self.costs.fewest_survivors(columns))

    @property
    def risk(self) -> float:
        """The share of the usual kernel's time that a trial loses if it fails."""
        (_, rows, columns, *_), tried = self.call.shape, self.tried_columns
        lost = self.costs.trial(tried, self.allowance(tried, are_first=True))
        return lost / (rows * self.costs.direct(columns))

    def run(self, outputs: Sequence[Memory], may_give_up: bool, counts: Memory | None) -> None:
        """`counts` are three zeros. They become the gates, and the pairs that were evaluated."""

        def launches(launcher: Launcher, _: Sequence[int], addresses: Sequence[int]) -> None:
            results = addresses[: len(outputs)]
            search = _Search(self, launcher, None if counts is None else addresses[-1])
            if may_give_up:
                search.try_a_sample()
            search.fill(results, may_give_up and not self.call.adds_to_outputs)
            if may_give_up:
                launcher.unless_open(search.gate, self.call, results)

        call = self.call._replace(adds_to_outputs=self.call.adds_to_outputs or counts is not None)
        call.run(launches, [], [*outputs, *([] if counts is None else [counts])])


class _Search:
    """The memory and the launches of one."""

    def __init__(self, searcher: Searcher, launcher: Launcher, counts: int | None) -> None:
        self._searcher, self._launcher, self._filter = searcher, launcher, searcher.filter
        subject, multiplier = self._filter.subject, self._filter.multiplier
        shape = self._shape = searcher.call.shape
        self._processor, self._splits = searcher.call.placement.processor, searcher.splits
        self._entries, self._words = prod(shape.batch), multiplier.words(subject.width)
        self._line_bytes = multiplier.line(self._words) * CODES_IN_A_WORD
        self._tile = {ROW: multiplier.tile.rows, COLUMN: multiplier.tile.across}

        cell_bytes = subject.reducer.cell_bytes(subject.reducer.capacity(shape.K))
        self._rooms = {
            ROW: self._room(ROW, shape.rows, self._splits, cell_bytes + LIMIT_BYTES),
            COLUMN: self._room(COLUMN, shape.columns, 1, 0),
        }
        cells = self._splits * self._rooms[ROW].padded
        self._states, self._limits = (self._allocate(cells * n) for n in (cell_bytes, LIMIT_BYTES))
        self._centres = self._allocate(2 * subject.width * ITEM_BYTES[subject.product.dtype])
        self._gates = launcher.space.allocate(16) if counts is None else counts
        self.gate, self._tallies = self._gates + 8, 0 if counts is None else counts + 16
        numbers = Centring(shape.rows, shape.columns, subject.width, self._centres, self._gates)
        items = ceil_div(subject.width, COMPONENTS_OF_AN_ITEM)
        launcher.launch(self._filter.centres, numbers, items=items, cost=4096)

    def _allocate(self, for_each_entry: int) -> int:
        return self._launcher.space.allocate(self._entries * for_each_entry)

    def _padded(self, axis: int, points: int) -> int:
        return round_up(points, lcm(self._tile[axis], self._filter.multiplier.team_size))

    def _room(self, axis: int, length: int, copies: int, more_bytes: int) -> Panel:
        """For that side's largest panel."""
        facts = (len(Facts._fields) + len(self._filter.subject.narrow[axis])) * FACT_BYTES
        each = self._entries * copies * (self._line_bytes + facts + more_bytes)
        most = max(PANEL_BYTES[self._processor] // each, _FEWEST_IN_A_PANEL * self._tile[axis])
        points = self._padded(axis, ceil_div(length, ceil_div(length, most)))
        addresses = (self._allocate(copies * points * size) for size in (self._line_bytes, facts))
        return Panel(0, 1, points, points, *addresses)

    def _panels(self, axis: int, length: int) -> list[range]:
        size = self._rooms[axis].points
        return [range(first, min(first + size, length)) for first in range(0, length, size)]

    def _panel(self, axis: int, points: range) -> Panel:
        padded = self._padded(axis, len(points))
        return Panel(points.start, points.step, len(points), padded, *self._rooms[axis][-2:])

    def _coded(self, columns: range) -> Panel:
        panel, width = self._panel(COLUMN, columns), self._filter.subject.width
        team_size = self._filter.multiplier.team_size
        self._launcher.launch(
            self._filter.code_columns,
            Coding(panel, width, self._words, self._centres, self.gate),
            items=panel.padded // team_size,
            cost=team_size * 16 * (width + 64),
        )
        return panel

    def _numbers(self, rows: Panel, columns: Panel, splits: int) -> Searching:
        tiles, across = rows.padded // self._tile[ROW], self._tile[COLUMN]
        fair_share = max(1, self._entries * tiles * splits // (4 * _teams_at_work(self._processor)))
        return Searching(
            rows=rows,
            columns=columns,
            all_rows=self._shape.rows,
            starts=1,
            seals=1,
            item_rows=min(fair_share * self._tile[ROW], self._filter.multiplier.item_rows),
            splits=splits,
            split_columns=round_up(ceil_div(columns.points, splits), across),
            block_columns=round_up(ceil_div(_BLOCK_BYTES, self._line_bytes), across),
            seed_tiles=ceil_div(self._searcher.costs.seed_columns, across),
            width=self._filter.subject.width,
            words=self._words,
            centres=self._centres,
            states=self._states,
            limits=self._limits,
            gates=self._gates,
            is_trial=0,
            allowance=_ENDLESS,
            tallies=self._tallies,
        )

    def _allowing(self, numbers: Searching) -> Searching:
        for_a_row = self._searcher.allowance(numbers.split_columns, bool(numbers.starts))
        rows = min(numbers.item_rows, numbers.rows.points)
        # A row's limit lags while its survivors wait in the queue.
        return numbers._replace(allowance=int(rows * (for_a_row + self._tile[COLUMN])))

    def _search(self, numbers: Searching, outputs: Sequence[int]) -> None:
        self._launcher.launch(
            self._filter.search,
            numbers,
            items=ceil_div(numbers.rows.padded, numbers.item_rows) * numbers.splits,
            cost=numbers.item_rows * numbers.split_columns * (self._words + 16),
            outputs=outputs,
            K=self._shape.K,
            pool=self._shape.pool if outputs else 0,
        )

    def _is_shut(self) -> bool:
        word = self._launcher.space.peek(self.gate)
        return word is not None and word <= 0

    def try_a_sample(self) -> None:
        """Shuts the gate if the codes prove too little."""
        _, rows, columns, *_ = self._shape
        tried = min(self._searcher.tried_columns, self._rooms[COLUMN].points)
        some_rows = self._panel(ROW, range(0, rows, ceil_div(rows, self._tile[ROW])))
        some_columns = self._coded(range(0, columns, ceil_div(columns, tried)))
        block = round_up(ceil_div(some_columns.points, _CHECKS_OF_A_TRIAL), self._tile[COLUMN])
        numbers = self._numbers(some_rows, some_columns, 1)
        numbers = numbers._replace(seals=0, is_trial=1, block_columns=block)
        self._search(self._allowing(numbers), ())

    def fill(self, outputs: Sequence[int], may_give_up: bool) -> None:
        of_columns = self._panels(COLUMN, self._shape.columns)
        columns = None
        for points in self._panels(ROW, self._shape.rows):
            if self._is_shut():
                return
            rows = self._panel(ROW, points)
            for part in of_columns:
                if columns is None or len(of_columns) > 1:
                    columns = self._coded(part)
                numbers = self._numbers(rows, columns, self._splits)._replace(
                    starts=int(part is of_columns[0]), seals=int(part is of_columns[-1])
                )
                self._search(self._allowing(numbers) if may_give_up else numbers, outputs)
            teams = ceil_div(rows.points, self._filter.multiplier.team_size)
            cost = 256 * self._splits * self._shape.K
            self._launcher.launch(
                self._filter.finish,
                numbers,
                items=teams,
                cost=cost,
                outputs=outputs,
                K=self._shape.K,
            )
