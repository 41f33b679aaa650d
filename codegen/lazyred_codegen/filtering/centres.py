"""Finds a point amid each side's, from which codes are taken."""

from math import inf
from typing import Any, NamedTuple

from lazyred_codegen.filtering.products import Product
from lazyred_codegen.formula.graph import COLUMN, ROW
from lazyred_codegen.kernel.arguments import Arguments
from lazyred_codegen.kernel.evaluate import Evaluator, Place
from lazyred_codegen.kernel.values import Value
from lazyred_codegen.routines import each_member, median, numbers

COMPONENTS_OF_AN_ITEM = 64
_POINTS_OF_A_MEAN = 16


class Centring(NamedTuple):
    """The numbers of the launch that writes each batch entry's centres: [side][component]."""

    rows: Any
    columns: Any
    width: Any
    centres: Any
    gates: Any
    """This launch opens the search's two."""


def emit_centres(product: Product, arguments: Arguments, batch: Value, item: Value) -> None:
    """Any point is right, and one amid the data is tight: the median of three samples' means."""
    builder, evaluator, given = (
        arguments.builder,
        Evaluator(arguments),
        numbers(arguments, Centring),
    )
    centres = builder.pointer(given.centres, product.dtype) + batch * 2 * given.width
    with builder.when(batch.equals(0) & item.equals(0) & builder.is_leader()):
        for gate in range(2):
            builder.pointer(given.gates, "int64")[gate] = 1
    first = item * COMPONENTS_OF_AN_ITEM
    for component in each_member(
        first, builder.minimum(first + COMPONENTS_OF_AN_ITEM, given.width)
    ):
        for axis in (COLUMN,) if product.is_distance else (ROW, COLUMN):
            count = given.rows if axis == ROW else given.columns
            means = builder.local_array(product.dtype, 3 * builder.lanes).across_lanes()
            for sample in builder.loop(0, 3):
                total = builder.variable(0, product.dtype, varying=True)
                for n in builder.loop(sample, 3 * _POINTS_OF_A_MEAN, 3):
                    place = Place.along(axis, n * count // (3 * _POINTS_OF_A_MEAN))
                    value = evaluator.value(product.side(axis), component, place)
                    total.set(total.get() + builder.select(abs(value) < inf, value, 0))
                means[sample * builder.lanes] = total.get() * (1 / _POINTS_OF_A_MEAN)
            centre = median(*(means[sample * builder.lanes] for sample in range(3)))
            line = centres + given.width * int(axis == COLUMN)
            builder.write_element(line, [(component, builder.offset(1))], centre)
