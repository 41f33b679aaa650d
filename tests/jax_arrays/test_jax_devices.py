"""Where JAX's reductions run: on each device of a mesh, and on XLA's stream."""

import sys

import numpy as np
import pytest

from lazyred import Vi, Vj
from lazyred.arrays import library_named
from tests.support import programs
from tests.support.dense import assert_close, clouds
from tests.support.strict import gpu

jax = pytest.importorskip("jax")

SHARDED = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from lazyred import Vi, Vj

x, y = np.random.default_rng(0).random((2, 8, 3), "float32")
lazily = lambda x, y: (-Vi(x).sqdist(Vj(y))).exp().sum(1)
densely = lambda x, y: jax.numpy.exp(-((x[:, None] - y) ** 2).sum(-1)).sum(1, keepdims=True)
mesh = Mesh(np.array(jax.devices()), "rows")
sharded = jax.shard_map(lazily, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
trained = lambda f: jax.jit(jax.value_and_grad(lambda x, y: (f(x, y) ** 2).sum(), (0, 1)))(x, y)
ours, theirs = trained(sharded), trained(densely)
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), ours, theirs)

spread = jax.device_put(x, NamedSharding(mesh, P("rows")))
for function in (lazily, jax.jit(lazily)):
    np.testing.assert_allclose(function(spread, jax.numpy.asarray(y)), densely(x, y), 1e-5)
"""


def test_each_device_of_a_shard_map_reduces_its_rows():
    programs.run(SHARDED, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")


def step(x, y, **options):
    def loss(x):
        distances = Vi(x).sqdist(Vj(y))
        values, indices = distances.Kmin_argKmin(2, 1, **options)
        return values.sum() + (-distances).logsumexp(1, **options).sum(), indices

    return jax.grad(loss, has_aux=True)(x)


def test_it_is_lowered_for_cuda_and_refused_elsewhere():
    traced = jax.jit(step).trace(*clouds(6, 5, 2))
    assert "gpu_callback" in traced.lower(lowering_platforms=("cuda",)).as_text()
    with pytest.raises(NotImplementedError, match="CPU or on an NVIDIA GPU"):
        traced.lower(lowering_platforms=("tpu",))


@pytest.fixture
def jax_cuda():
    from tests.support.strict import jax_cuda

    yield jax_cuda
    jax.clear_caches()


def test_cuda_kernels_go_to_the_stream_of_xla_and_nothing_waits(
    emulated_driver, jax_cuda, monkeypatch
):
    x, y = clouds(6, 5, 2)
    expected, streams = step(*map(jax.numpy.asarray, (x, y))), []
    jax_cuda.install(monkeypatch, emulated=True)
    stream = (cupy := library_named("cupy")).stream
    monkeypatch.setattr(cupy, "stream", lambda device: streams.append(stream(device)))
    with gpu.waits() as waits:
        gradient, indices = jax.block_until_ready(jax.jit(step)(x, y))
    assert set(streams) == {jax_cuda.STREAM} and not waits
    assert_close(np.asarray(gradient), np.asarray(expected[0]), 1e-5)
    assert (indices == expected[1]).all()


def test_the_backend_cpu_takes_a_gpu_s_buffers_to_the_host(jax_cuda, monkeypatch):
    x, y = clouds(6, 5, 2)
    expected = step(*map(jax.numpy.asarray, (x, y)))[0]
    jax_cuda.install(monkeypatch)
    with gpu.waits() as waits:
        found = np.asarray(jax.jit(lambda x, y: step(x, y, backend="CPU"))(x, y)[0])
    assert "a copy to the host" in waits
    assert_close(found, np.asarray(expected), 1e-6)


def test_a_gpu_without_cupy_says_what_to_install(jax_cuda, monkeypatch):
    jax_cuda.install(monkeypatch)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "lazyred.arrays.for_cupy", raising=False)
    with pytest.raises(ImportError, match="cupy13 extra"):
        step(*map(jax.numpy.asarray, clouds(6, 5, 2)))
