"""A Gaussian product inside torch.compile and jax.jit. These rows run only when they are named."""

from functools import partial

import numpy as np
import torch

from benchmarks import sizes
from benchmarks.measure import Workload
from benchmarks.workloads import clouds, exact_distances, relative_to
from lazyred import Vi, Vj


def _product(x, y):
    return (-Vi(x).sqdist(Vj(y))).exp() @ y


def compiled(device, size, goal):
    x, y = clouds(device, size, size, 3)
    in_one_graph = torch.compile(_product, fullgraph=True, dynamic=True)
    contenders = {"lazyred": lambda: in_one_graph(x, y), "eager": lambda: _product(x, y)}
    expected = (-(exact_distances(x, y) ** 2)).exp() @ y.double()
    name = f"under torch.compile, {sizes.short(size)} x {sizes.short(size)}"
    return Workload(name, contenders, relative_to(expected), goals={"eager": goal})


def jitted(device):
    import jax

    def written_out(x, y):
        return jax.numpy.exp(-sum((x[:, k, None] - y[:, k]) ** 2 for k in range(3))) @ y

    x, y = clouds(device, 20_000, 20_000, 3)
    at = [jax.dlpack.from_dlpack(cloud) for cloud in (x, y)]

    def with_gradient(product):
        step = jax.jit(jax.value_and_grad(lambda x, y: (product(x, y) ** 2).sum()))
        return lambda: torch.from_numpy(np.array(step(*at)[1]))

    rows = x[: len(exact_distances(x, y))].double().requires_grad_()
    (((-(torch.cdist(rows, y.double()) ** 2)).exp() @ y.double()) ** 2).sum().backward()
    contenders = {"lazyred": with_gradient(_product), "XLA": with_gradient(written_out)}
    name = "under jax.jit, with its gradient, 20k x 20k"
    return Workload(name, contenders, relative_to(rows.grad), goals={"XLA": 5}, with_memory=True)


ON_REQUEST = {
    "compiled-small": partial(compiled, size=100, goal=1 / 2),
    "compiled-large": partial(compiled, size=20_000, goal=1 / 1.05),
    "jax": jitted,
}
