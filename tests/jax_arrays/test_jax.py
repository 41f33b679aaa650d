"""JAX's arrays and tracers, under each of its transformations, against dense JAX and NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest

import lazyred
from lazyred import Vi, Vij, Vj
from tests.support.dense import clouds, lattice
from tests.support.public_calls import REDUCTIONS

os.environ["JAX_PLATFORMS"] = "cpu"  # Else it takes most of a GPU's memory from the other tests.
jax = pytest.importorskip("jax")
jnp = jax.numpy


def assert_alike(found, expected, tolerance=2e-5):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert isinstance(ours, jax.Array) and ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("name", [name for name in REDUCTIONS if not name.endswith("_reduction")])
def test_every_reduction_equals_that_of_numpy_arrays(name):
    def reduce(x, y, axis):
        return getattr(Vi(x).sqdist(Vj(y)) / 16, name)(*REDUCTIONS[name], axis)

    points = lattice(12, 9, 3)
    assert_alike(reduce(*map(jnp.asarray, points), 1), reduce(*points, 1))
    assert_alike(jax.jit(reduce, static_argnums=2)(*points, (0, 1)), reduce(*points, (0, 1)))


# Each lazily, and then densely, from squared distances and the columns.
PAIRS = {
    "a product": (lambda d, y: (-d).exp() @ y, lambda d, y: jnp.exp(-d) @ y),
    "logsumexp": (lambda d, y: (-d).logsumexp(0)[:, 0], lambda d, y: jax.nn.logsumexp(-d, 0)),
    "a softmax": (
        lambda d, y: (-d).sumsoftmaxweight(Vj(y), 1),
        lambda d, y: jax.nn.softmax(-d) @ y,
    ),
    "neighbours": (lambda d, y: d.Kmin(2, 1), lambda d, y: jnp.sort(d, 1)[:, :2]),
    "a quantile": (lambda d, y: d.quantile(0.3, 1)[:, 0], lambda d, y: jnp.quantile(d, 0.3, 1)),
}


def losses(name):
    lazily, densely = PAIRS[name]
    return (
        lambda x, y, t: jnp.sin(lazily(Vi(x).sqdist(Vj(y)) * t, y)).sum(),
        lambda x, y, t: jnp.sin(densely(((x[:, None] - y) ** 2).sum(-1) * t, y)).sum(),
    )


TRANSFORMS = {
    "jit of grad": lambda f: jax.jit(jax.grad(f, (0, 1, 2))),
    "jvp": lambda f: lambda *at: jax.jvp(f, at, tuple(map(jnp.cos, at))),
    "hessian": lambda f: jax.jit(jax.hessian(f, 1)),
    "vmap of grad": lambda f: jax.jit(
        lambda x, y, t: jax.vmap(jax.grad(f, 1), (1, None, 0))(
            jnp.stack([x, -x], 1), y, jnp.stack([t, 2 * t])
        )
    ),
    "checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(f))),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", PAIRS)
def test_transformations(name, transform):
    at = (*map(jnp.asarray, clouds(5, 4, 2)), jnp.asarray(0.7))
    assert_alike(*(TRANSFORMS[transform](loss)(*at) for loss in losses(name)), 1e-4)


def test_64_bits():
    x, y = clouds(5, 4, 2, "float64")
    assert Vi(jnp.asarray(x)).sqdist(Vj(jnp.asarray(y))).argmin(1).dtype == "int32"
    with jax.enable_x64():
        at = (jnp.asarray(x), jnp.asarray(y), jnp.asarray(0.7))
        assert Vi(at[0]).sqdist(Vj(at[1])).argmin(1).dtype == "int64"
        assert_alike(*(jax.jit(jax.grad(loss))(*at) for loss in losses("a product")), 1e-12)


def test_an_integer_that_does_not_fit_is_an_error():
    large = jnp.full((1, 3), 2**30)
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        Vij(large).sum(1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="jax_enable_x64"):
        jax.jit(lambda x: Vij(x).sum(1))(large).block_until_ready()


def test_ranges_halves_and_long_constants():
    x, y = clouds(6, 4, 20)
    numbers, scales = ([0, 0, 0, 1, 1, 1], [0, 0, 1, 1]), np.linspace(1, 2, 20).tolist()

    def reduce(x, y):
        return ((Vi(x) * scales) | Vj(y)).sum(1, ranges=lazyred.ranges_from_batches(*numbers))

    assert_alike(jax.jit(reduce)(x, y), reduce(x, y))
    halves = jax.jit(reduce)(*(jnp.asarray(points, "bfloat16") for points in (x, y)))
    assert halves.dtype == "bfloat16"
    assert_alike(halves.astype("float32"), reduce(x, y), 3e-2)


def test_the_kernel_reads_the_arrays_where_they_are(monkeypatch):
    x, seen, memory = jnp.ones((50, 1, 3)), [], lazyred.arrays.NUMPY.memory
    monkeypatch.setattr(
        lazyred.arrays.NUMPY, "memory", lambda a: seen.append(a.ctypes.data) or memory(a)
    )
    for wrap in (jax.jit, lambda function: function):
        seen.clear()
        wrap(lambda x: lazyred.LazyTensor(x).sum(0))(x).block_until_ready()
        assert x.unsafe_buffer_pointer() in seen


def test_sinkhorn_in_a_scan_is_trained_by_optax():
    optax = pytest.importorskip("optax")
    start, target = map(jnp.asarray, clouds(12, 10, 2))

    def lazily(x, y, potential):
        return -(Vj(potential) - Vi(x).sqdist(Vj(y))).logsumexp(1)[:, 0]

    def densely(x, y, potential):
        return -jax.nn.logsumexp(potential - ((x[:, None] - y) ** 2).sum(-1), 1)

    def trained(softmin):
        def cost(x):
            def sinkhorn(g, _):
                return softmin(target, x, softmin(x, target, g) - jnp.log(12)) - jnp.log(10), None

            g, _ = jax.lax.scan(sinkhorn, jnp.zeros(10), length=10)
            return softmin(x, target, g).mean() + g.mean()

        def step(carried, _):
            (x, state), (loss, gradient) = carried, jax.value_and_grad(cost)(carried[0])
            updates, state = optimizer.update(gradient, state)
            return (optax.apply_updates(x, updates), state), loss

        optimizer = optax.sgd(1.0)
        (x, _), history = jax.lax.scan(step, (start + 2, optimizer.init(start)), length=8)
        return x, history

    x, history = trained(lazily)
    assert history[-1] < history[0] - 5
    assert_alike((x, history), trained(densely), 1e-4)


SHARDED = """
import jax, numpy as np
from jax.sharding import Mesh, PartitionSpec as P
from lazyred import Vi, Vj

x, y = np.random.default_rng(0).random((2, 8, 3), "float32")
lazily = lambda x, y: (-Vi(x).sqdist(Vj(y))).exp().sum(1)
densely = lambda x, y: jax.numpy.exp(-((x[:, None] - y) ** 2).sum(-1)).sum(1, keepdims=True)
mesh = Mesh(np.array(jax.devices()), "rows")
sharded = jax.shard_map(lazily, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
trained = lambda f: jax.jit(jax.value_and_grad(lambda x, y: (f(x, y) ** 2).sum(), (0, 1)))(x, y)
ours, theirs = trained(sharded), trained(densely)
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), ours, theirs)
"""


def test_each_device_of_a_shard_map_reduces_its_rows():
    variables = {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | variables, check=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: (Vij(x) > 0).nonzero(),
        lambda x: Vij(x).solve(x),
        lambda x: lazyred.logcumsumexp(x, 0),
        lambda x: Vij(x).sum(1, out=x[:, :1]),
    ],
)
def test_what_is_not_supported_says_so(call):
    with pytest.raises(NotImplementedError, match="take JAX arrays"):
        call(jnp.eye(2))
