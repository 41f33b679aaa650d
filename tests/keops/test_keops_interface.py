"""Placeholders, Genred, KernelSolve, clusters, and KeOps's other spellings."""

import pickle

import numpy as np
import pytest
import torch

import lazyred
from lazyred.numpy import utils
from lazyred.torch import (
    ComplexLazyTensor,
    Genred,
    KernelSolve,
    LazyTensor,
    Pm,
    Vi,
    Vj,
    cluster,
    generic_argkmin,
    generic_argmin,
    generic_logsumexp,
    generic_sum,
)
from tests.support.dense import (
    assert_close,
    assert_equal,
    clouds,
    normal,
    ranked,
    squared_distances,
)

X, Y = clouds(9, 7, 3)
B = normal(7, 2)
D = squared_distances(X, Y)
K = np.exp(-D)
POINTS = ["x = Vi(3)", "y = Vj(3)"]


def test_there_is_one_lazy_tensor():
    assert LazyTensor is lazyred.LazyTensor is lazyred.numpy.LazyTensor


def test_attributes():
    x, y = Vi(X), Vj(Y)
    assert [f.axis for f in (x, y, x.T, Pm(2), Pm([1.0, 2]), x - y)] == [0, 1, 1, 2, 2, None]
    assert (x | y)._shape == (9, 7, 1) and Vi(X * 1j)._shape == (9, 1, 6)
    assert not x.is_complex and LazyTensor(X, 0, is_complex=True).is_complex
    formula = Vi(0, 3).sqdist(y) * Pm(2, 1)
    assert formula.symbolic_variables == ((0, 3, 0), (2, 1, 2))
    assert (formula.new_variable_index(), y.new_variable_index()) == (3, 0)
    assert (Pm(1j) * (0, 3, 0)).ndim == Pm((0, 3, 0)).ndim == 3
    assert not (Pm(1j) * (0, 3, 0)).symbolic_variables


def test_twins_reduce_only_over_i_or_j():
    formula = Vi(X).sqdist(Vj(Y))
    for name in ("sum", "min", "max", "argmin", "argmax", "min_argmin", "logsumexp"):
        twin = getattr(formula, f"{name}_reduction")
        assert_equal(np.array(twin(dim=1)), getattr(formula, name)(1))
        with pytest.raises(ValueError, match="use dim=0 for i"):
            twin(axis=-1)
    assert_equal(formula.argKmin_reduction(K=2, axis=1), ranked(D, 2)[1])
    assert_close(formula.reduction("KMin", opt_arg=2, dim=0), ranked(D, 2, 0)[0])


def test_an_assigned_backend_is_inherited(monkeypatch):
    seen, placement = [], lazyred.reduction.placement
    monkeypatch.setattr(
        lazyred.reduction, "placement", lambda f, name, d: seen.append(name) or placement(f)
    )
    x, y = Vi(X), Vj(Y)
    x.backend = "GPU_2D"
    formula = (y - x).sqnorm2().T
    formula.sum(0), formula.argmin(0), formula @ X, formula.sum(0, backend="CPU")
    (x - Vj(0, 3)).sum(0)(Y)
    assert seen == ["GPU_2D"] * 3 + ["CPU", "GPU_2D"] and y.backend is None
    y.backend = "CPU"
    with pytest.raises(ValueError, match="backends are GPU_2D and CPU"):
        x - y
    with pytest.raises(ValueError, match="backend"):
        x.backend = "gpu"


def test_placeholders_are_filled_at_each_call(target):
    convolve = ((-Vi(0, 3).sqdist(Vj(1, 3)) * Pm(3, 1)).exp() * Vj(2, 2)).sum(1)
    for dtype, rows in (("float32", 9), ("float64", 4), ("float32", 1)):
        arrays = [target.array(a.astype(dtype)) for a in (X[:rows], Y, B)]
        result = pickle.loads(pickle.dumps(convolve))(*arrays, 0.5)
        assert dtype in str(result.dtype)
        assert_close(result, np.exp(-D[:rows] / 2) @ B)


def test_placeholders_mix_with_arrays_in_any_reduction():
    formula, known = Vj(Y).sqdist(Vi(0, 3)), Vi(X).sqdist(Vj(Y))
    for reduce in (
        lambda f: f.Kmin(3, dim=0),
        lambda f: f.T.argmin(0),
        lambda f: f @ B,
        lambda f: f.mean((0, 1)),
        lambda f: f.median(1),
        lambda f: f.trimmed_sum(0.5, 1, by=-f),
        lambda f: (f > 2).any().all(1),
        lambda f: f.dense(),
        lambda f: known.sumsoftmaxweight(f, 1),
    ):
        assert_close(1.0 * reduce(formula)(X), 1.0 * reduce(known), 1e-6)
    assert_close(formula(X).dense(), D)
    assert_close((-formula).exp().grad(Vi(0, 3), 1).sum(1)(X), 2 * (K @ Y - K.sum(1)[:, None] * X))
    with pytest.raises(TypeError, match=r"Vi\(0, 3\) is a placeholder"):
        formula[:1, :]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_quantile_by_a_method_takes_its_dtype_from_the_placeholder_s_array(dtype):
    x = X[:, :1].astype(dtype)
    result = Vi(0, 1).quantile(0.3, 0, method="hazen")(x)
    assert result.dtype == dtype
    assert_close(result, np.quantile(x, 0.3, method="hazen", keepdims=True), 1e-6)


def test_complex_placeholders_take_complex_arrays_or_pairs():
    z, w = (normal(n, 4).view("complex64") for n in (5, 6))
    quotients = (ComplexLazyTensor((0, 4, 0)) / Vj(w)).sum(1)
    for argument in (z, z.view("float32")):
        np.testing.assert_allclose(quotients(argument), (z[:, None] / w).sum(1), rtol=1e-5)
    huge = np.full((1, 2), 1e30, "float32")
    assert_close(Genred("ComplexDivide(x, y)", ["x=Vi(2)", "y=Vj(2)"])(huge, huge), [[1, 0]])


@pytest.mark.parametrize(
    ("name", "keywords", "expected"),
    [
        ("Sum", {}, D.sum(1, keepdims=True)),
        ("Max", {}, D.max(1, keepdims=True)),
        ("ArgMin", {}, D.argmin(1)[:, None]),
        ("Min_ArgMin", {}, ranked(D, 1)),
        ("KMin_ArgKMin", {"opt_arg": 3}, ranked(D, 3)),
        ("LogSumExp", {"formula2": "Abs(b)"}, np.log(np.exp(D) @ abs(B))),
        ("SoftMax", {"formula2": "b"}, np.exp(D) @ B / np.exp(D).sum(1)[:, None]),
        (
            "Max_SumShiftExpWeight",
            {"formula2": "b"},
            np.c_[D.max(1), np.exp(D - D.max(1)[:, None]) @ B],
        ),
    ],
)
def test_genred_reductions(target, name, keywords, expected):
    reduce = Genred("SqDist(x, y)", [*POINTS, "b = Vj(2)"], name, axis=1, **keywords)
    result = reduce(*map(target.array, (X, Y, B)))
    pairs = (
        zip(result, expected, strict=True) if isinstance(result, tuple) else [(result, expected)]
    )
    for found, wanted in pairs:
        assert_close(found, wanted, 2e-5)


def test_genred_layout():
    x, y, p = normal(2, 1, 9, 3), normal(4, 7, 3), normal(2, 4, 1)
    reduce = Genred("p * SqDist(x, y)", ["y=Vj(2,3)", "p=Pm(0,1)", "x=Vi(1,3)"])
    assert_close(reduce(p, x, y), (p * squared_distances(x, y).sum(-2))[..., None])
    out = np.empty((7, 1), "float32")
    assert reduce(np.ones((1, 1), "float32"), X, Y, out=out, backend="CPU", ranges=None) is out
    assert_close(out[:, 0], D.sum(0))
    assert_close(Genred("x", POINTS, axis=1)(X, Y), 7 * X)


def test_genred_has_gradients():
    reduce = generic_logsumexp("-p * SqDist(x, y)", "a = Vi(1)", *POINTS, "p = Pm(1)")
    arrays = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (X[:3], Y, [0.3])]
    assert torch.autograd.gradgradcheck(reduce, arrays, fast_mode=True)


def test_the_output_alias_chooses_the_axis():
    assert_close(generic_sum("SqDist(x,y)", "a=Vj(1)", *POINTS)(X, Y)[:, 0], D.sum(0))
    assert_equal(generic_argmin("SqDist(x,y)", "a=Vi(1)", *POINTS)(X, Y)[:, 0], D.argmin(1))
    assert_equal(generic_argkmin("SqDist(x,y)", "a=Vi(4)", *POINTS)(X, Y), ranked(D, 4)[1])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda f: f(X), "expected 2 arguments, not 1"),
        (lambda f: f(X, B), r"argument 1, Vj\(1, 3\), must have the shape \(..., N, 3\)"),
        (lambda f: f(X, None), "is an array, not NoneType"),
        (lambda f: f(X, torch.tensor(Y)), "argument 1.*numpy and of torch"),
        (lambda f: f(X, Y, optional_flags=[]), "unknown option"),
        (lambda f: (Vi(0, 3) + Vi(X)).sum(0)(Y), "lengths 9 and 7"),
        (lambda f: Pm(0, 3).sum(0)(X), r"shape \(3,\), not \(9, 3\)"),
        (lambda f: Genred("x", POINTS, "Argmin"), "did you mean 'ArgMin'"),
        (lambda f: Genred("x", POINTS, "KMin"), "needs K"),
        (lambda f: Genred("x", POINTS, axis=2), "axis is 0"),
        (lambda f: Genred("x", POINTS, sum_scheme="fast"), "sum_scheme"),
        (lambda f: Genred("x", POINTS * 2), "declared twice"),
        (lambda f: KernelSolve("x", POINTS, "2 * x"), "must name a Vi or a Vj"),
        (lambda f: Vi(X, 3), "position and a width"),
        (lambda f: Vi(X)(X), "only a formula with placeholders"),
    ],
)
def test_mistakes_are_explained(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt(Genred("SqDist(x, y)", POINTS))


def test_solving_with_placeholders():
    y, b = Y.astype("float64"), B.astype("float64")
    expected = np.linalg.solve(np.exp(-squared_distances(y, y)) + 0.1 * np.eye(7), b)
    known, unknown = (-Vi(y).sqdist(Vj(y))).exp(), (-Vi(0, 3).sqdist(Vj(1, 3))).exp()
    settings = {"alpha": 0.1, "eps": 1e-11}
    text = "Exp(-SqDist(x, y)) * a"
    for result in (
        known.solve(Vi(0, 2))(b, **settings),
        unknown.solve(b, **settings)(y, y),
        unknown.solve(Vi(2, 2), **settings)(y, y, b),
        (known * Vj(0, 2)).solve(Vi(b), var=Vj(0, 2), **settings),
        (known * Vj(0, 2)).solve(b, Vj(0, 2), call=False)(**settings),
        (unknown * Vj(2, 2)).solve(b, Vj(2, 2), **settings)(y, y),
        KernelSolve(text, [*POINTS, "a=Vj(2)"], "a", axis=1)(y, y, b, **settings),
        KernelSolve(text, ["a=Vi(2)", *POINTS], "Var(0,2,0)")(b, y, y, **settings),
    ):
        assert_close(result, expected, 1e-9)


def test_kernel_solve_has_gradients():
    inverse = KernelSolve("Exp(-SqDist(x, y)) * a", [*POINTS, "a = Vj(2)"], "a", axis=1)
    arrays = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (Y, B, [0.3])]
    assert torch.autograd.gradcheck(
        lambda y, b, alpha: inverse(y, y, b, alpha=alpha, eps=1e-12), arrays, fast_mode=True
    )


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_clusters(convert):
    points, weights = normal(200, 4), abs(normal(200))
    labels = cluster.grid_cluster(convert(points), 1.5)
    corner = points.min(0) if convert is torch.tensor else 0
    expected = np.unique(np.floor((points - corner) / 1.5), axis=0, return_inverse=True)[1].ravel()
    assert_equal(labels, expected)
    assert_equal(cluster.grid_cluster(convert(points), [1.5] * 4), expected)

    x, w = convert(points), convert(weights)
    ranges, centroids, totals = cluster.cluster_ranges_centroids(x, labels, weights=w)
    members = (expected == np.arange(expected.max() + 1)[:, None]) * weights
    assert_close(totals, members.sum(1))
    assert_close(centroids, members @ points / members.sum(1)[:, None])
    assert_close(cluster.cluster_centroids(x, labels, weights=w), np.asarray(centroids))

    (x, w), labels = cluster.sort_clusters((x, w), labels)
    assert_equal(x, points[np.argsort(expected, kind="stable")])
    keep = squared_distances(*[np.asarray(centroids)] * 2) < np.arange(len(ranges)) / 9
    blocks, mask = cluster.from_matrix(ranges, ranges, convert(keep)), keep[labels][:, labels]
    reduce = Genred("w", ["x = Vi(4)", "w = Vj(1)"], axis=1)
    assert_close(reduce(x, w[:, None], ranges=blocks)[:, 0], mask @ np.asarray(w))
    assert_close(
        reduce(x, w[:, None], ranges=cluster.swap_axes(blocks))[:, 0], np.asarray(w) @ mask
    )


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "cauchy", "inverse_multiquadric"])
def test_dense_kernels_have_their_slopes(kernel):
    origin, (near, far) = np.zeros((1, 1)), np.sqrt([[[0.7 - 1e-6]], [[0.7 + 1e-6]]])
    rise = utils.np_kernel(origin, far, 0.5, kernel) - utils.np_kernel(origin, near, 0.5, kernel)
    assert_close(utils.grad_np_kernel(origin, far, 0.5, kernel), rise / 2e-6, 1e-4)
