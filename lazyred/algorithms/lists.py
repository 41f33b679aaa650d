"""The pairs at which a mask holds, and a formula's values at listed pairs."""

from collections.abc import Sequence
from math import prod
from typing import Any

from lazyred.algorithms import totals
from lazyred.arrays import Array, as_numpy, library_of
from lazyred.engines import Engine
from lazyred.engines.base import Procedure
from lazyred.operands import Frame, array_leaf, number_leaf
from lazyred.passes import kinds
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import COLUMN, PAIR, ROW, Node, index


def _bits(length: int) -> int:
    return max(0, length - 1).bit_length()


def _sorted_keys(
    engine: Engine, mask: Node, frame: Frame, dtypes: Sequence[str]
) -> tuple[Array, Array]:
    """The count of each line, and a key for each pair: the bits of its line, column and component.

    A line is a row of a batch entry. `dtypes` are those of the arrays that the result will have.
    """
    library, home, _ = engine.placement
    rows, entries = frame.length(ROW), prod(frame.batch)
    shift = _bits(frame.length(COLUMN)) + _bits(mask.width)
    if _bits(entries * rows) + shift > 62:
        raise ValueError(f"a mask of shape {frame.shape(mask.width)} has too many pairs to list")
    counts = totals.count(engine, mask, frame, COLUMN).sum(-1).reshape(-1)
    size = int(counts.sum())
    engine.check_room((size,), dtypes)
    if not size and not engine.is_rehearsal:
        return counts, library.arange(0, home)
    line = index(ROW)
    if frame.batch:
        line += engine.leaf(
            (library.arange(entries, home) * rows).reshape(*frame.batch, 1, 1, 1), (0, 0)
        )
    keys = [line * number_leaf(1 << shift), index(COLUMN) * number_leaf(1 << _bits(mask.width))]
    found, pool = engine.reduce(kinds.COLLECT, [*keys, mask], frame, COLUMN, pool=size)
    if int(found[0]) != size:
        raise RuntimeError("the mask's arrays changed while its pairs were being listed")
    return counts, library.sorted(pool)


def _unravelled(keys: Array, frame: Frame, width: int) -> list[Array]:
    """An array for each axis of the mask. It uses `keys` up, so that nothing else is held."""
    indices = []
    for length in (width, frame.length(COLUMN))[width == 1 :]:
        indices.append(keys & ((1 << _bits(length)) - 1))
        keys >>= _bits(length)
    for length in (frame.length(ROW), *frame.batch[:0:-1])[: len(frame.batch)]:
        indices.append(keys % max(1, length))
        keys //= max(1, length)
    return [keys, *reversed(indices)]


def counts_and_indices(
    engine: Engine, batch: tuple[int, ...], values: Sequence[str], mask: Node, frame: Frame
) -> list[Array]:
    """The count of each line, and then the indices. `values` are dtypes that will be added."""
    if frame.batch != batch:
        raise NotImplementedError("vmap cannot map a result whose size depends on the data")
    axes = len(batch) + 2 + (mask.width > 1)
    counts, keys = _sorted_keys(engine, mask, frame, [*["int64"] * axes, *values])
    return [counts, *_unravelled(keys, frame, mask.width)]


def nonzero(engine: Engine, formula: Node, frame: Frame) -> tuple[Array, ...]:
    return tuple(
        engine.opaque(Procedure(counts_and_indices, (frame.batch, ())), formula, frame)[1:]
    )


def _entry_numbers(frame: Frame, indices: Sequence[Array]) -> Array:
    numbers: Any = 0
    for length, along in zip(frame.batch, indices, strict=False):
        numbers = numbers * length + along
    return numbers


def _values_at(
    engine: Engine, formula: Node, frame: Frame, indices: Sequence[Array], mask: Array = None
) -> Array:
    """(P, width). The batch entries are laid end to end, so that one list serves them all."""
    *entries, i, j = indices
    if not entries:
        return engine.listed(formula, frame, i, j, mask)
    module, lists = engine.library.module, {0: 0, ROW: i, COLUMN: j}
    count = prod(frame.batch)

    def joined(node: Node) -> Node:
        if node.op == "index":
            return engine.leaf(lists[node.detail][:, None, None], (PAIR, 0))
        if node.op != "array":
            return node
        source = node.detail.source
        array = engine.upload(source.value) if source.roams else source.value
        if not node.axes and prod(array.shape[:-1]) == 1:
            return engine.leaf(array.reshape(1, 1, -1), (0, 0))
        array = module.broadcast_to(array, (*frame.batch, *array.shape[-3:]))
        if node.axes in (ROW, COLUMN):
            points = count * frame.length(node.axes)
            return engine.leaf(array.reshape(points, 1, node.width), (node.axes, 0))
        picked = array[(*entries, *(lists[role] for role in node.detail.roles))]
        return engine.leaf(picked[:, None], (PAIR, 0))

    rows, columns = frame.length(ROW), frame.length(COLUMN)
    flat = frame._replace(batch=(), ni=count * rows, nj=count * columns)
    numbers = _entry_numbers(frame, entries)
    (formula,) = graph.transform([formula], joined)
    return engine.listed(formula, flat, numbers * rows + i, numbers * columns + j, mask)


def _counted_from_the_start(engine: Engine, axis: int, listed: Node, frame: Frame) -> list[Array]:
    """A procedure, which checks one index for each row against the number of columns."""
    indices, length = listed.detail.source.value[..., 0, 0], frame.length(COLUMN)
    lowest, highest = (0, -1) if 0 in indices.shape else (int(indices.min()), int(indices.max()))
    if lowest < -length or highest >= length:
        wrong = lowest if lowest < -length else highest
        raise IndexError(f"index {wrong} is out of bounds for axis {axis}, of length {length}")
    indices = engine.upload(indices % length if lowest < 0 else indices)
    return [engine.library.module.broadcast_to(indices, (*frame.batch, frame.length(ROW)))]


def _within(engine: Engine, indices: Array, axis: int, length: int) -> Array:
    """As int64 beside the formula's arrays, counted from the start."""
    library, home, _ = engine.placement
    if library_of(indices) is not library:
        indices = as_numpy(indices).astype("int64")
        listed = array_leaf(indices[:, None, None], "int64", (ROW, 0), roams=True)
    else:
        indices = library.cast(library.on_device(indices, home), "int64")
        listed = engine.leaf(indices[:, None, None], (ROW, 0))
    check = Procedure(_counted_from_the_start, (axis,))
    return engine.opaque(check, listed, Frame((), len(indices), length))[0]


def at(engine: Engine, formula: Node, frame: Frame, indices: Sequence[Array]) -> Array:
    lengths = enumerate(frame.shape(1)[:-1])
    checked = [_within(engine, along, *axis) for along, axis in zip(indices, lengths, strict=True)]
    mask = None
    if (pattern := frame.pattern()) is not None:
        mask = engine.upload(pattern.holds(*map(engine.library.to_numpy, checked[-2:])))
    return _values_at(engine, formula, frame, checked, mask)


def to_sparse(engine: Engine, formula: Node, frame: Frame, where: Node) -> Any:
    library, home, _ = engine.placement
    library.sparse()  # If a package is missing, before the work.
    listing = Procedure(counts_and_indices, (frame.batch, [formula.dtype]))
    counts, *indices = engine.opaque(listing, where, frame)
    values = _values_at(engine, formula, frame, indices)[:, 0]
    starts = library.module.concatenate([library.arange(1, home), counts.cumsum(0)])
    columns, entries = indices[-1], prod(frame.batch)
    if frame.batch:
        columns = columns + _entry_numbers(frame, indices) * frame.length(COLUMN)
    shape = (entries * frame.length(ROW), entries * frame.length(COLUMN))
    return library.sparse()(values, columns, starts, shape)
