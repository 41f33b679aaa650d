"""The engine through which JAX sees a pass as one primitive, and all of that primitive's rules."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from lazyred.arrays import Array
from lazyred.arrays.for_jax import LIBRARY, ON_THE_CPU_ONLY
from lazyred.engines.base import Engine, Procedure
from lazyred.operands import Frame
from lazyred.passes import Pass, kinds
from lazyred.transforms import rules
from lazyred.transforms.jax.steps import Step
from lazyred_codegen.formula.graph import Node
from lazyred_codegen.formula.listing import Listing, to_listing


class Staged(Engine):
    """Binds each pass as a primitive. `host` runs it, now or when XLA comes to it."""

    def __init__(self, host: Engine) -> None:
        super().__init__(host.placement._replace(library=LIBRARY), host.fast_math)
        self._host = host

    def run(self, work: Pass) -> list[Array]:
        return self._bound(work, None)

    def opaque(self, procedure: Procedure, formula: Node, frame: Frame) -> Sequence[Array]:
        listing, operands = self.numbered([formula])
        constants = [jax.lax.stop_gradient(o) if isinstance(o, jax.Array) else o for o in operands]
        return self._bound(Pass(kinds.VALUES, listing, constants, frame), procedure)

    def numbered(self, formulas: Sequence[Node]) -> tuple[Listing, list[Any]]:
        """Constants stay NumPy's, and so keep their 64 bits."""
        listing, sources = to_listing(formulas)
        return listing, [source.value for source in sources]

    def scan(self, *_: Any) -> NoReturn:
        raise NotImplementedError("scans do not take JAX arrays")

    def select(self, *_: Any) -> NoReturn:
        raise NotImplementedError("a selection is part of a procedure, which the host runs")

    def _bound(self, work: Pass, procedure: Procedure | None) -> list[Array]:
        held = [None if isinstance(operand, jax.Array) else operand for operand in work.operands]
        step = Step(self._host, work._replace(operands=held), procedure)
        return list(_primitive.bind(*_varying_alike(step.of_arrays(work.operands)), step=step))


def _varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """Under `shard_map`, so that a replicated operand's gradient is summed over the devices."""
    each = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    axes = frozenset().union(*each)
    pairs = zip(arrays, each, strict=True)
    return [
        jax.lax.pcast(a, tuple(axes - own), to="varying") if axes - own else a for a, own in pairs
    ]


def _eagerly(*arrays: Array, step: Step) -> list[Array]:
    return [jnp.asarray(result) for result in step(arrays)]


def _abstractly(*arrays: Any, step: Step) -> list[Any]:
    keywords = {}
    if arrays and arrays[0].manual_axis_type.varying:
        replicated = jax.sharding.NamedSharding(
            arrays[0].sharding.mesh, jax.sharding.PartitionSpec()
        )
        keywords = {"manual_axis_type": arrays[0].manual_axis_type, "sharding": replicated}
    return [
        jax.core.ShapedArray(shape, jnp.dtype(dtype), **keywords)
        for shape, dtype in step.forms(arrays)
    ]


def _called_back(*arrays: Array, step: Step) -> Any:
    def fill(_context: Any, outputs: Sequence[Any], *buffers: Any) -> None:
        for output, result in zip(outputs, step(buffers), strict=True):
            np.asarray(output)[...] = result

    shapes = [jax.ShapeDtypeStruct(*form) for form in step.forms(arrays)]
    return buffer_callback(fill, shapes)(*arrays)


def _refused(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(ON_THE_CPU_ONLY)


def _zero_like(output: Array) -> Any:
    return ad.Zero(jax.typeof(output).to_tangent_aval())


def _with_tangents(arrays: Sequence[Array], tangents: Sequence[Any], *, step: Step) -> Any:
    outputs, work = _primitive.bind(*arrays, step=step), step.with_arrays(arrays)
    changes = [_zero_like(output) for output in outputs]
    position = None if step.procedure else rules.differentiable_output(work)
    if position is not None:
        given = (None if type(t) is ad.Zero else t for t in tangents)
        moving = [None if held is not None else next(given) for held in step.work.operands]
        change = rules.tangent(Staged(step.host), work, rules.needed_output(work, outputs), moving)
        changes[position] = changes[position] if change is None else change
    return outputs, changes


def _sum_by_segment(values: Array, segments: Array, count: int) -> Array:
    *batch, length, width = values.shape
    places = jnp.broadcast_to(segments, (*batch, length)).reshape(prod(batch), length)
    add = jax.vmap(partial(jax.ops.segment_sum, num_segments=count))
    return add(values.reshape(prod(batch), length, width), places).reshape(*batch, count, width)


def _transposed(cotangents: Sequence[Any], *arrays: Any, step: Step) -> list[Array]:
    """Of a tangent's pass, which is linear in some arrays: its gradients never read those."""
    if type(cotangents[0]) is ad.Zero:
        return [None] * len(arrays)
    work = step.with_arrays([a.aval if ad.is_undefined_primal(a) else a for a in arrays])
    wanted = tuple(isinstance(operand, jax.core.ShapedArray) for operand in work.operands)
    found = rules.gradients(Staged(step.host), work, None, cotangents[0], wanted, _sum_by_segment)
    pairs = zip(step.of_arrays(found), step.of_arrays(work.operands), strict=True)
    return [None if gradient is None else gradient.astype(like.dtype) for gradient, like in pairs]


def _mapped(arrays: Sequence[Array], axes: Sequence[int | None], *, step: Step) -> Any:
    """The mapped axis becomes the first batch axis."""
    size = next(
        array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None
    )
    step = step.mapped(size)
    moved = [
        array
        if axis is None
        else jnp.moveaxis(array, axis, 0)[
            :, *[None] * (len(step.work.frame.batch) + 3 - array.ndim)
        ]
        for array, axis in zip(arrays, axes, strict=True)
    ]
    outputs = _primitive.bind(*moved, step=step)
    return outputs, [0] * len(outputs)


_primitive = Primitive("lazyred")
_primitive.multiple_results = True
_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(_abstractly)
mlir.register_lowering(_primitive, _refused)
mlir.register_lowering(_primitive, mlir.lower_fun(_called_back), platform="cpu")
ad.primitive_jvps[_primitive] = _with_tangents
ad.primitive_transposes[_primitive] = _transposed
batching.primitive_batchers[_primitive] = _mapped
