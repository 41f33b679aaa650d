"""JAX's arrays and tracers, under each of its transformations, against dense JAX and NumPy."""

from functools import partial

import numpy as np
import pytest

import lazyred
from lazyred import Vi, Vij, Vj
from lazyred.numpy import cluster
from lazyred.runtime.placement import Placement
from tests.support.dense import clouds, lattice
from tests.support.public_calls import REDUCTIONS

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("jax")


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
    "the least of all": (lambda d, y: d.min((0, 1)), lambda d, y: d.min()[None]),
    "listed pairs": (
        lambda d, y: d.at(jnp.array([0, -1]), [2, 2])[:, 0],
        lambda d, y: d[jnp.array([0, -1]), 2],
    ),
}


def losses(name):
    lazily, densely = PAIRS[name]
    return (
        lambda x, y, t: jnp.sin(lazily(Vi(x).sqdist(Vj(y)) * t, y)).sum(),
        lambda x, y, t: jnp.sin(densely(((x[:, None] - y) ** 2).sum(-1) * t, y)).sum(),
    )


TRANSFORMS = {
    "jvp": lambda f: lambda *at: jax.jvp(f, at, tuple(map(jnp.cos, at))),
    "hessian": lambda f: jax.jit(jax.hessian(f, 1)),
    "vmap of grad": lambda f: jax.jit(
        lambda x, y, t: jax.vmap(jax.grad(f, 1), (1, None, 0))(
            jnp.stack([x, -x], 1), y, jnp.stack([t, 2 * t])
        )
    ),
    "checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(f))),
}


def solved(x, b, noise, **options):
    return (-Vi(x).sqdist(Vj(x))).exp().solve(b, alpha=noise, eps=1e-13, **options)


def solved_densely(x, b, noise):
    return jnp.linalg.solve(jnp.exp(-((x[:, None] - x) ** 2).sum(-1)) + noise * jnp.eye(len(x)), b)


def scanned(scan, unit):
    return lambda x, y, t: abs(jnp.exp(scan((x * y[0] * t) * unit))).sum()


OTHERS = {
    "solve": [
        lambda x, y, t, solve=solve: jnp.sin(solve(x, x * y[0], t)).sum()
        for solve in (solved, solved_densely)
    ],
    "Jacobi, for one column": [
        lambda x, y, t, solve=solve: jnp.sin(solve(x * y[0], jnp.arange(5.0), t)).sum()
        for solve in (partial(solved, preconditioner="jacobi"), solved_densely)
    ],
    **{
        name: [
            scanned(partial(lazyred.logcumsumexp, dim=0), unit),
            scanned(lambda x: jnp.log(jnp.exp(x).cumsum(0)), unit),
        ]
        for name, unit in (("a scan", 1), ("a complex scan", 1 + 2j))
    },
}


def check_transform(name, transform):
    """Solves and scans take 64 bits, and the rest JAX's usual 32."""
    with jax.enable_x64(name in OTHERS):
        at = (*map(jnp.asarray, clouds(5, 4, 2, "float64")), jnp.asarray(0.7))
        results = (transform(loss)(*at) for loss in OTHERS.get(name) or losses(name))
        assert_alike(*results, 1e-9 if name in OTHERS else 1e-4)


@pytest.mark.parametrize("name", [*PAIRS, *OTHERS])
def test_gradients_under_jit(name):
    check_transform(name, lambda f: jax.jit(jax.grad(f, (0, 1, 2))))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", [*PAIRS, *OTHERS])
def test_transformations(name, transform):
    check_transform(name, TRANSFORMS[transform])


def test_pairs_are_listed_outside_jit_and_their_indices_checked_inside():
    x = jnp.array([[3.0, 1.0, 2.0], [0.0, 8.0, 4.0]])
    i, j = (Vij(x) < 3).nonzero()
    at = jax.jit(lambda x, i, j: Vij(x).at(i, j))
    assert at(x, i, j).tolist() == [[1], [2], [0]]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="index 3 is out of bounds"):
        at(x, i, j + 1).block_until_ready()


def test_a_quantile_lies_where_float64_puts_it():
    """In float32, (n - 1) * q rounds up to the next ordinal."""
    x, q = jnp.arange(11.0), 0.3 - 1e-9
    assert_alike(jax.jit(lambda x: lazyred.quantile(x, q))(x), np.array(3.0))


@pytest.mark.parametrize("width", [1, 17])
@pytest.mark.parametrize("name", ["min", "median"])
def test_values_of_more_pairs_than_an_index_can_number(name, width, monkeypatch):
    def loss(x, y):
        return (getattr((Vi(x) * Vj(y)).sin(), name)((0, 1)) ** 2).sum()

    at = clouds(7, 5, width)
    expected = jax.value_and_grad(loss, (0, 1))(*map(jnp.asarray, at))
    monkeypatch.setattr(lazyred.arrays.library_named("jax"), "largest_index", lambda: 7)
    assert_alike(jax.jit(jax.value_and_grad(loss, (0, 1)))(*at), expected)


def test_moments_and_masks_of_more_pairs_than_an_int32_can_count():
    def reduce(x):
        sums = Vi(x) + Vj(x)
        return sums.mean((0, 1)), sums.var((0, 1)), (sums >= 0).any((0, 1)), (sums < 0).all((0, 1))

    mean, variance, some, every = jax.jit(reduce)(jnp.arange(46_400.0) % 2)
    assert_alike((mean, variance), (np.array([1.0]), np.array([0.5])))
    assert some and not every


def test_clusters_are_sorted_stably():
    points, labels = cluster.sort_clusters(jnp.arange(4.0), jnp.array([1, 0, 1, 0]))
    assert (points.tolist(), labels.tolist()) == ([1, 3, 0, 2], [0, 0, 1, 1])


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
    x, seen, run = jnp.ones((50, 1, 3)), [], Placement.run

    def watched(placement, work, inputs, *rest):
        seen.extend(memory.address for memory in inputs)
        return run(placement, work, inputs, *rest)

    monkeypatch.setattr(Placement, "run", watched)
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


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: (Vij(x) > 0).nonzero(), "jit cannot hold it"),
        (lambda x: Vij(x).to_sparse(), "use nonzero and at"),
        (lambda x: Vij(x).solve(x, preconditioner=jnp.sin), "nor can JAX"),
        (lambda x: Vij(x).sum(1, out=x[:, :1]), "cannot be written"),
        (lambda x: Vij(x).quantile(x[0, 0], 1), "cannot trace them"),
        (lambda x: Vij(x).histogram(x[1], 1), "cannot trace them"),
        (lambda x: lazyred.ranges_from_batches(x[1].astype(int), [0]), "cannot trace them"),
    ],
)
def test_what_is_not_supported_says_so(call, words):
    with pytest.raises(NotImplementedError, match=words):
        jax.jit(call)(jnp.eye(2))
