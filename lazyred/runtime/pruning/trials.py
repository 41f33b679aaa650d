"""Whether a walk would pay, from a few teams' walk through a fixed sample of the columns."""

from math import log, pow, prod

from lazyred.arrays import Array
from lazyred.runtime.pruning.orders import orders_of
from lazyred.runtime.pruning.walks import Orders, Walker
from lazyred.runtime.routines import Call
from lazyred_codegen.arithmetic import ceil_div, next_power_of_two

_TEAMS = {"cpu": 8, "gpu": 128}
_PAIRS_FOR_A_POINT = 1 << 17
"""Of the pass, for each point of the sample. Its trial then takes a few hundredths of the time."""
_FEWEST_POINTS, _MOST_POINTS = 1 << 9, 1 << 15
_COLUMNS_ON_A_GPU = 1 << 12
"""One warp may have to visit them all."""

_WALKED_PAIR = 2.2
"""In the time that the usual kernel takes for one."""
# In operations of the usual kernel.
_ORDERED_POINT = 6000
_RANKED_PLACE = 5000
"""What a row's insertions cost for each of its K, beyond those in the order of a walk."""


def typical_block(call: Call) -> tuple[range, range]:
    """The rows and columns of the pass. Under ranges, those of a typical rectangle."""
    if (pattern := call.pattern) is None:
        return range(call.shape.rows), range(call.shape.columns)
    return pattern.typical_rectangle


def operations(call: Call) -> int:
    """Of visiting every pair."""
    insertions = prod(call.shape.batch) * call.shape.rows * (call.shape.K - 1) * _RANKED_PLACE
    return call.pairs * call.computation.program.work_per_pair + insertions


def cost_of_ordering(call: Call) -> float:
    """As a share of visiting every pair."""
    rows, columns = map(len, typical_block(call))
    return _ORDERED_POINT * (1 / rows + 1 / columns) * call.pairs / operations(call)


def likely_cost(walker: Walker) -> float:
    """Of the walk with its ordering, as a share of visiting every pair. For arrays on the host."""
    call, block = walker.call, typical_block(walker.call)
    size = min(max(call.pairs // _PAIRS_FOR_A_POINT, _FEWEST_POINTS), _MOST_POINTS)
    rows, columns = (points[:: ceil_div(len(points), size)] for points in block)
    sample = walker._replace(call=call.at_home().for_a_sample())
    orders = orders_of(sample, rows, columns)
    visited = float(_visited_share(sample, orders))
    return _WALKED_PAIR * pow(visited, _growth(len(columns), len(block[1]))) + cost_of_ordering(
        call
    )


def gate(walker: Walker, orders: Orders) -> Array:
    """One int64 on the GPU, which is 1 if the walk is likely to pay. The host does not wait."""
    library, home, _ = walker.call.placement
    columns = walker.call.shape.columns
    step = next_power_of_two(ceil_div(columns, _COLUMNS_ON_A_GPU))  # It keeps the tree's cuts.
    places = library.arange(ceil_div(columns, step), home) * step
    sampled = orders._replace(columns=library.take_along(orders.columns[:1], places[None], -1))
    visited = _visited_share(walker._replace(call=walker.call.for_a_sample()), sampled)
    most = (1 / _WALKED_PAIR) ** (1 / _growth(len(places), columns))
    return library.cast(visited < most, "int64").reshape(1)


def _growth(sampled: int, columns: int) -> float:
    """Boxes shrink as points are added. The share that is visited falls about by this power."""
    return log(1 + columns / 4) / log(1 + sampled / 4)


def _visited_share(walker: Walker, orders: Orders) -> Array:
    """By evenly spaced teams of the first batch entry."""
    placement, size, rows = walker.call.placement, walker.team_size, orders.rows.shape[-1]
    teams = max(1, min(_TEAMS[placement.processor], rows // size))
    step = rows // size // teams
    places = placement.library.arange(min(rows, teams * size), placement.home)
    places = (places // size * step + step // 2) * size + places % size
    chosen = placement.library.take_along(orders.rows[:1], places[None], -1)
    visits = walker.run(orders._replace(rows=chosen), (), counts_pairs=True)
    assert visits is not None
    return visits.sum() / (len(places) * orders.columns.shape[-1])
