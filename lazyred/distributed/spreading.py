"""Spreads one reduction over the ranks: DTensors in, the right engine, DTensors out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from lazyred.algorithms import quantiles
from lazyred.distributed import replicas
from lazyred.distributed.agreement import AXIS_NAMES, agreed_partitions, is_sharded
from lazyred.distributed.engines import ReplicatingEngine, RingEngine
from lazyred.distributed.ranks import Part, Partition, Ranks
from lazyred.distributed.shards import Sharded, array_leaves, point_dim, with_arrays
from lazyred.engine import Engine
from lazyred.operands import Frame
from lazyred_codegen.formula import graph
from lazyred_codegen.formula.graph import PAIR, Node

_SUPPORTED_MODULES = {
    "lazyred.algorithms.quantiles",
    "lazyred.algorithms.softmax",
    "lazyred.algorithms.totals",
    "lazyred.notation.reductions",
}


def _algorithm(procedure: Any) -> "partial[Any]":
    """The call that names the formulas and the axis. A matrix product wraps its own in another."""
    while isinstance(procedure, partial) and procedure.args and not procedure.keywords:
        procedure = procedure.args[0]
    if not isinstance(procedure, partial) or procedure.func.__module__ not in _SUPPORTED_MODULES:
        raise NotImplementedError(
            "DTensors support reductions of real formulas over i, j or both; not dense, diagonal, "
            "solve, scans or complex formulas. Use full_tensor() or to_local() for those"
        )
    return procedure


def _request(algorithm: "partial[Any]", frame: Frame) -> str:
    settings = [
        f"{name}={value.tolist() if hasattr(value, 'tolist') else value}"
        for name, value in algorithm.keywords.items()
        if not isinstance(value, Node | Frame) and name != "axis"
    ]
    axis = AXIS_NAMES.get(algorithm.keywords["axis"], "both axes")
    name = algorithm.func.__name__.strip("_")
    return f"{name}({', '.join(settings)}) over {axis} of {frame.shape(1)[:-1]} pairs"


def _rank_view(
    engine: Engine, ranks: Ranks, formulas: Sequence[Node], cuts: Mapping[int, Partition], kept: int
) -> list[Node]:
    """The formulas without DTensors. Along `kept`, if it is cut, only this rank's points remain."""

    def local(leaf: Node) -> Any:
        source = leaf.detail.source
        value, dim = source.value, point_dim(leaf)
        if isinstance(value, DTensor):
            is_one_point = is_sharded(value) and not leaf.axes
            value = value.full_tensor() if is_one_point else value.to_local()
        value = engine.upload(value) if source.roams else value
        if leaf.axes not in cuts:
            return replicas.shared(ranks, value) if kept in cuts else value
        if not is_sharded(source.value):
            value = replicas.own_part(ranks, cuts[leaf.axes], dim, value)
        return value if leaf.axes == kept else Sharded(Part(value, dim), cuts[leaf.axes])

    def with_global_index(node: Node) -> Node:
        if node.op != "index" or node.detail != kept or kept not in cuts:
            return node
        # An array and not an offset, since it travels with its points in a backward pass.
        span = cuts[kept][ranks.own]
        indices = engine.library.arange(len(span), engine.placement.home) + span.start
        return engine.leaf(indices[:, None, None], (kept, 0))

    return graph.transform(with_arrays(formulas, local), with_global_index)


def _as_dtensor(ranks: Ranks, dim: int | None, length: int, local: Tensor) -> DTensor:
    if dim is None:
        return DTensor.from_local(local, ranks.mesh, [Replicate()], run_check=False)
    whole = torch.empty((*local.shape[:dim], length, *local.shape[dim + 1 :]), device="meta")
    return DTensor.from_local(
        local.contiguous(),
        ranks.mesh,
        [Shard(dim)],
        run_check=False,
        shape=whole.shape,
        stride=whole.stride(),
    )


def spread(procedure: Callable[..., Any], whole: Frame, engine: Engine, **changes: Any) -> Any:
    """Runs `procedure` on every rank of the mesh. `engine` does this rank's share."""
    algorithm = _algorithm(procedure)
    if not engine.launches:
        raise NotImplementedError("out= and compile are not supported with DTensors")
    if changes or whole.ranges is not None:
        raise NotImplementedError("ranges are not supported with DTensors")
    settings = algorithm.keywords
    named = {name: value for name, value in settings.items() if isinstance(value, Node)}
    formulas, frame = list(named.values()), whole._replace(library=engine.library)
    arrays = [leaf.detail.source.value for leaf in array_leaves(formulas)]
    meshes = [array.device_mesh for array in arrays if isinstance(array, DTensor)]
    if not meshes:  # A formula of indices alone.
        return procedure(engine, frame=frame)
    if isinstance(settings.get("q"), DTensor):
        raise TypeError("q must be a number, a list or a plain tensor, not a DTensor")

    ranks, kept = Ranks(meshes[0]), PAIR ^ settings["axis"]
    cuts = agreed_partitions(ranks, formulas, frame, _request(algorithm, frame))
    changes = dict(zip(named, _rank_view(engine, ranks, formulas, cuts, kept), strict=True))
    dim = None
    if kept in cuts:
        frame, dim = frame.resized(kept, len(cuts[kept][ranks.own])), len(frame.batch)
        engine = RingEngine(engine, ranks, cuts[kept]) if len(cuts) == 2 else engine
        if algorithm.func is quantiles.quantile:
            dim += quantiles.checked_fractions(settings["q"]).ndim
            if isinstance(settings["q"], Tensor):
                changes["q"] = replicas.shared(ranks, engine.upload(settings["q"]))
    elif cuts:
        engine = ReplicatingEngine(engine, ranks)
    result = procedure(engine, frame=frame, **changes)
    wrap = partial(_as_dtensor, ranks, dim, whole.length(kept))
    return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)
