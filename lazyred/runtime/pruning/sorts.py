"""Orders points on a GPU, by its array library's batched sorts. Nothing waits for the host."""

from math import inf

from lazyred.arrays import Array, Library
from lazyred_codegen.arithmetic import ceil_div, round_up
from lazyred_codegen.pruning.tree import LEAF

_MOST_HALVINGS = 3
"""Of one sort. More would leave slabs too thin for the later cuts to mend."""


def sorted_order(library: Library, device: int, lines: Array) -> Array:
    """The order of each batch entry's points, from finite (entries, coordinates, points).

    Each round sorts aligned blocks by their widest coordinate, which cuts them into equal parts.
    """
    module, (entries, coordinates, count) = library.module, lines.shape
    order = (library.arange(entries * count, device) % count).reshape(entries, count)
    halvings = (ceil_div(count, LEAF) - 1).bit_length()
    while halvings:
        length = min(count, LEAF << halvings)
        # The last block is filled up with its last point, whose copies sort to the end.
        places = library.arange(round_up(count, length), device)
        order = library.take_along(order, places.clip(0, count - 1)[None], -1)
        blocks = library.take_along(lines, order[:, None], -1)
        blocks = blocks.reshape(entries, coordinates, -1, length)
        widest = (module.amax(blocks, -1) - module.amin(blocks, -1)).argmax(1)
        keys = library.take_along(blocks, widest[:, None, :, None], 1)[:, 0]
        keys = module.where(places.reshape(-1, length) < count, keys, inf)
        order = library.take_along(order.reshape(entries, -1, length), module.argsort(keys, -1), -1)
        order = order.reshape(entries, -1)
        halvings -= min(_MOST_HALVINGS, ceil_div(halvings, coordinates))
    return library.take_along(order, library.arange(count, device)[None], -1)
