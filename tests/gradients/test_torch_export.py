"""A tracer's graph gives the right result, or tracing says why there is none."""

import json
import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import lazyred
from lazyred import Vi, Vij, Vj
from lazyred.torch_operator import text
from tests.support.dense import assert_close, clouds
from tests.support.public_calls import REDUCTIONS
from tests.support.targets import numpy


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def points(rows=6, columns=5):
    return tuple(torch.tensor(cloud, requires_grad=True) for cloud in clouds(rows, columns, 2))


def density(x, y):
    distances = Vi(x).sqdist(Vj(y))
    near = distances.Kmin(2, 1).sum(1, keepdim=True) + distances.trimmed_mean(0.7, 1)
    return (-distances / 3).logsumexp(1) + (-distances).exp().mean(1) + near + distances.median(1)


def assert_alike(graph, function, at):
    results = [torch.utils._pytree.tree_leaves(f(*at)) for f in (graph, function)]
    for found, expected in zip(*results, strict=True):
        assert_close(found, numpy(expected), 1e-6)
        if expected.requires_grad:
            ours, theirs = (torch.autograd.grad(r.sin().sum(), at) for r in (found, expected))
            assert_close(torch.cat(ours), numpy(torch.cat(theirs)), 1e-5)


@pytest.mark.parametrize("name", [name for name in REDUCTIONS if not name.endswith("_reduction")])
@pytest.mark.parametrize("axis", [1, (0, 1)])
def test_every_reduction_is_recorded(name, axis):
    def reduce(x, y):
        return getattr(Vi(x).sqdist(Vj(y)) / 4, name)(*REDUCTIONS[name], axis)

    graph = make_fx(reduce, tracing_mode="fake")(*(p.detach() * 0 for p in points()))
    assert_alike(graph, reduce, points())


@pytest.mark.parametrize("keywords", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}])
def test_make_fx(keywords):
    def total(x):
        return Vi(x).sqdist(Vj(x)).sum(1)

    graph = make_fx(total, **keywords)(torch.ones(3, 1))
    assert graph(torch.arange(3.0)[:, None]).tolist() == [[5], [2], [5]]


def test_a_graph_refuses_arrays_that_it_was_not_traced_for():
    graph = make_fx(lambda x, y: Vi(x).sqdist(Vj(y)).sum(1))(*points())
    for others in (points(3, 5), [p.double() for p in points()]):
        with pytest.raises(ValueError, match="was traced for"):
            graph(*others)


def test_the_operator_passes_opcheck():
    graph, calls = make_fx(density)(*points()), []

    class Watcher(torch.fx.Interpreter):
        def call_function(self, target, arguments, keywords):
            calls.extend([arguments] if target is torch.ops.lazyred.run.default else [])
            return super().call_function(target, arguments, keywords)

    Watcher(graph).run(*points())
    kinds = {}
    for words, arrays, *rest in calls:
        arrays = [array.detach().requires_grad_(array.requires_grad) for array in arrays]
        kinds[json.loads(words)["kind"]] = (words, arrays, *map(list, rest[:-1]), rest[-1])
    assert kinds.keys() == {"sum", "logsumexp", "Kmin", "listed", "values"}
    for arguments in kinds.values():
        torch.library.opcheck(torch.ops.lazyred.run.default, arguments)


LOADED = """
import sys, torch, lazyred.torch
*points, expected = torch.load(sys.argv[2])
torch.testing.assert_close(torch.export.load(sys.argv[1]).module()(*points), expected)
"""


def test_an_exported_program_has_any_size_and_runs_in_a_new_process(tmp_path):
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 2
    program = torch.export.export(Model(density), points(), dynamic_shapes=sizes)
    others = points(9, 11)
    assert_alike(program.module(), density, others)
    paths = tmp_path / "density.pt2", tmp_path / "call.pt"
    torch.export.save(program, paths[0])
    torch.save([tensor.detach() for tensor in (*others, density(*others))], paths[1])
    subprocess.run([sys.executable, "-c", LOADED, *paths], check=True)


FORMAT_1 = (
    '{"version":1,"listing_version":2,"listing":[[["array",[],[0,"float32",[1,2]],1,"float32",3]],'
    '[0]],"kind":"values","axis":2,"K":1,"fast_math":true,"prune":"auto","tolerance":null,'
    '"runs_on":null,"procedure":"quantiles",'
    '"settings":[2,{"q":[0.5],"method":"linear","skip_nan":false},"float32"]}'
)


def test_the_text_of_format_1_is_read_and_a_newer_one_refused():
    from lazyred.torch_operator import operator  # noqa: F401

    rest = [torch.tensor([[[3.0], [1.0], [7.0]]])], [], [], [1, 3], torch.device("cpu")
    assert torch.ops.lazyred.run(FORMAT_1, *rest)[0].item() == 3
    with pytest.raises(ValueError, match="upgrade lazyred"):
        text.read(FORMAT_1.replace('"version":1', f'"version":{text.VERSION + 1}'))


RANGES = lazyred.ranges_from_batches([0] * 6, [0, 0])
REFUSED = {
    "nonzero": lambda x, y: (Vij(x) > 0).nonzero(),
    "solve": lambda x, y: Vij(x[:2]).solve(y[:2]),
    "scan": lambda x, y: lazyred.logcumsumexp(x, 0),
    "histogram": lambda x, y: Vij(x).histogram([0.0, 1.0], 1),
    "ranges": lambda x, y: Vij(x).sum(1, ranges=RANGES),
    "a tensor as q": lambda x, y: lazyred.quantile(x, y[0, 0].sigmoid()),
    "out": lambda x, y: Vij(x).sum(1, out=x[:, :1] * 0),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_graph_cannot_hold_says_so(name):
    with pytest.raises(NotImplementedError, match="a traced graph cannot hold"):
        make_fx(REFUSED[name])(*(p.detach() for p in points()))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_jit_trace_is_refused():
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.trace(density, points())
