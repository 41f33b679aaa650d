"""Every operation on record gives under a tracer what it gives in an eager call."""

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from lazyred import Vi, Vij, Vj
from tests.support import fuzzing
from tests.support.dense import assert_close
from tests.support.op_records import RECORDS
from tests.support.targets import numpy

BEYOND_DYNAMO = ("__invert__", "round as NumPy's")
WIDTH = 16
SHARES = 8
"""A seed takes one share of the records, since Dynamo is slow. This many seeds take all."""


def total_of(records):
    def total(x, y):
        """From points in the unit cube, each record gets operands within its domain."""
        both, terms = (Vi(x) + Vj(y)) / 2, []
        for record in records:
            (low, high), operands = record.domain, []
            scaled, first = both * (high - low) + low, 0
            for width in record.widths:
                operands.append(scaled.extract(first, width))
                first += width
            terms.append((record.lazy(*operands) * 1.0).sum(-1))
        return sum(terms).sum(1)

    return total


def with_gradient(function, x, y):
    x = torch.tensor(x, requires_grad=True)
    result = function(x, torch.tensor(y))
    return result, torch.autograd.grad(result.sum(), x)[0]


@fuzzing.seeds(1)
def test_random_records_agree_with_the_eager_call(seed, jax):
    records = RECORDS[seed % SHARES :: SHARES]
    total, (x, y) = total_of(records), np.random.default_rng(seed).random((2, 3, WIDTH))
    expected = [*map(numpy, with_gradient(total, x, y))]
    assert all(np.isfinite(part).all() for part in expected)

    torch.compiler.reset()
    is_whole = not any(record.name.startswith(BEYOND_DYNAMO) for record in records)
    graphs = [
        make_fx(total)(torch.zeros(x.shape).double(), torch.zeros(y.shape).double()),
        torch.compile(total, fullgraph=is_whole, backend="eager"),
    ]
    found = [with_gradient(graph, x, y) for graph in graphs]
    with jax.enable_x64():
        steps = total, jax.grad(lambda x, y: total(x, y).sum())
        found.append([np.asarray(jax.jit(step)(x, y)) for step in steps])
    for parts in found:
        for ours, eager in zip(parts, expected, strict=True):
            assert_close(ours, eager, 1e-12)


def test_a_slope_that_is_infinite_and_unused_adds_nothing_in_jax(jax):
    p = jax.numpy.array([[0.0, 1.0]])
    assert jax.grad(lambda p: Vij(p).xlogx().sum(0)[1, 0])(p).tolist() == [[0, 1]]
