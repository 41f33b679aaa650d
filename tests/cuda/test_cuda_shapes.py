"""Each special shape of a GPU kernel, against dense float64 and bit for bit against the plain one.

Nearly all cases rank or sum one formula, so that they share a few kernels.
"""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from lazyred import Vi, Vj, ranges_from_mask
from lazyred.runtime import cuda, transfer
from lazyred_codegen.cuda.target import CudaTarget
from lazyred_codegen.cuda.tuning import TUNING
from tests.support import dense
from tests.support.dense import assert_close, assert_equal, clouds, lattice, normal
from tests.support.targets import numpy

SMALL = replace(TUNING, fewest_shared_columns=200, narrowest_split=200)
"""Takes the special shapes at sizes that the race checker can afford."""
PLAIN = TUNING.plain()
TARGETS = {tuning: CudaTarget(tuning) for tuning in (SMALL, PLAIN)}


@contextlib.contextmanager
def tuned(tuning):
    """Gives a list that grows with the variant of each launch."""
    executor, variants = cuda.executor(0), []

    def launch(launch, space):
        variants.append(launch.launchable.variant)
        cuda.CudaExecutor.launch(executor, launch, space)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor.compiler, "target", TARGETS[tuning])
        patch.setitem(vars(executor), "launch", launch)
        yield variants


def in_both_shapes(reduce, shared_rows, splits_width=False):
    """The special shape's result, and the plain one's."""
    with tuned(SMALL) as variants:
        special = numpy(reduce())
    assert [(v.shared_rows, v.splits_width) for v in variants] == [(shared_rows, splits_width)]
    with tuned(PLAIN) as variants:
        plain = numpy(reduce())
    assert [(v.shared_rows, v.splits_width) for v in variants] == [(0, False)]
    return special, plain


def check_ranking(target, x, y, count, shared_rows, splits_width=False):
    formula = target.squared_distances(x, y)
    (values, indices), plain = in_both_shapes(
        lambda: formula.Kmin_argKmin(count, x.ndim - 1), shared_rows, splits_width
    )
    assert_equal(values, plain[0])
    assert_equal(indices, plain[1])
    with np.errstate(invalid="ignore"):
        matrix = dense.squared_distances(x, y)
    assert_close(values, np.sort(matrix, -1)[..., :count])
    assert_close(values, np.take_along_axis(matrix, indices, -1))
    return indices, matrix


@pytest.mark.parametrize(
    ("rows", "columns", "width", "count", "shared_rows"),
    [
        (2, 201, 33, 201, 4),
        (3, 700, 35, 50, 4),
        (15, 530, 19, 10, 16),
        (61, 1300, 17, 33, 32),
        (19, 1500, 3, 40, 16),
        (2, 9000, 3, 300, 16),
    ],
)
def test_rankings_by_warps(cuda_target, rows, columns, width, count, shared_rows):
    check_ranking(cuda_target, *clouds(rows, columns, width), count, shared_rows)
    points = lattice(rows, columns, width, extent=2)
    indices, matrix = check_ranking(cuda_target, *points, count, shared_rows)
    assert_equal(indices, dense.ranked(matrix, count)[1])


AWKWARD = {
    "all equal": lambda n: np.ones(n),
    "descending": lambda n: np.arange(n, 0, -1),
    "ascending": lambda n: np.arange(n),
    "all NaN": lambda n: np.full(n, np.nan),
    "few numbers, late": lambda n: np.r_[np.full(n - 30, np.nan), np.full(10, np.inf), np.ones(20)],
    "NaN throughout": lambda n: np.where(np.arange(n) % 3, np.nan, np.arange(n) % 7),
}


@pytest.mark.parametrize("order", AWKWARD)
@pytest.mark.parametrize(("width", "shared_rows"), [(3, 16), (20, 4)])
def test_awkward_orders(cuda_target, order, width, shared_rows):
    x, y = np.zeros((2, width), "float32"), np.zeros((1400, width), "float32")
    y[:, -1] = AWKWARD[order](len(y))
    indices, matrix = check_ranking(cuda_target, x, y, 50, shared_rows)
    assert_equal(indices, dense.ranked(matrix, 50)[1])


def test_the_greatest_of_extreme_integers(cuda_target):
    limits = np.iinfo("int64")
    pool = [limits.min, limits.min + 1, -1, 0, 5, limits.max - 1, limits.max]
    y = np.random.default_rng(0).choice(pool, 900, p=[0.94] + [0.01] * 6)
    with tuned(SMALL) as variants:
        values, indices = cuda_target.j(y[:, None]).Kmax_argKmax(100, 1)
    assert variants[0].shared_rows
    order = np.argsort(~y, kind="stable")[None, :100]
    assert_equal(indices, order)
    assert_equal(values, y[order])


@pytest.mark.parametrize(("rows", "columns", "width"), [(2, 2, 200), (70, 33, 257), (9, 140, 384)])
def test_the_width_is_split(cuda_target, rows, columns, width):
    x, y = clouds(rows, columns, width)
    y[-1, -1] = np.nan
    check_ranking(cuda_target, x, y, min(columns, 10), shared_rows=1, splits_width=True)


def test_a_split_width_with_more_operations_than_any_tile_is_for(cuda_target):
    def chained(x, y):
        terms = x - y
        for _ in range(21):
            terms = terms * x - y
        return terms

    x, y = (points / 8 for points in clouds(3, 2, 200))
    formula = chained(x_i := cuda_target.i(x), cuda_target.j(y)).sum(-1) * x_i
    with tuned(SMALL) as variants:
        sums = formula.sum(1)
    assert variants[0].splits_width
    assert_close(sums, chained(x[:, None].astype("float64"), y).sum((1, 2))[:, None] * x, 1e-5)


def test_two_split_widths_in_batches_of_doubles(cuda_target):
    x, y = normal(2, 5, 300, dtype="float64"), normal(2, 150, 300, dtype="float64")
    u, v = (cuda_target.i(x[..., :70]), cuda_target.j(y[:1, :, 100:170]))
    formula = cuda_target.squared_distances(x, y) + (u - v).max(-1)
    with tuned(SMALL) as variants:
        values, indices = formula.min_argmin(2)
    assert variants[0].splits_width
    greatest = dense.differences(x[..., :70], y[:1, :, 100:170]).max(-1)
    expected = dense.squared_distances(x, y) + greatest
    assert_equal(indices[..., 0], expected.argmin(2))
    assert_close(values[..., 0], expected.min(2))
    assert_equal(values[..., 0], numpy(formula.dense()).min(2))


@pytest.mark.parametrize(("rows", "columns", "shared_rows"), [(3, 777, 4), (7, 203, 4)])
def test_sums_by_threads_that_share_a_row(cuda_target, rows, columns, shared_rows):
    points = lattice(rows, columns, 21)
    formula = cuda_target.squared_distances(*points)
    special, plain = in_both_shapes(lambda: formula.sum(1), shared_rows)
    assert_equal(special, plain)
    assert_equal(special[:, 0], dense.squared_distances(*points).sum(1))


def test_ranges_leave_some_rows_short_of_K(cuda_target):
    x, y = lattice(8, 2000, 20, extent=2)
    intervals = [(0, 40), (40, 47), (47, 700), (900, 1990)]
    ranges = ranges_from_mask(
        [(0, 5), (5, 8)], intervals, [[True] * 4, [False, True, False, False]]
    )
    formula = cuda_target.squared_distances(x, y)
    special, plain = in_both_shapes(lambda: formula.Kmin_argKmin(10, 1, ranges=ranges), 4)
    assert_equal(special[0], plain[0])
    assert_equal(special[1], plain[1])
    matrix = dense.squared_distances(x, y)
    columns = np.r_[0:700, 900:1990]
    assert_equal(special[1][:5], columns[dense.ranked(matrix[:5, columns], 10)[1]])
    assert_equal(special[1][5:, :7], 40 + dense.ranked(matrix[5:, 40:47], 7)[1])
    assert (special[1][5:, 7:] == -1).all()


@pytest.fixture
def uploads_keep_layout(monkeypatch):
    """Views then reach a kernel as those of device arrays do, and not as compact copies."""

    def upload(space, view):
        whole = view.owner if view.owner.base is None else view.owner.base
        offset = view.address - whole.ctypes.data
        return view._replace(owner=None, address=space.copy(whole.tobytes()) + offset)

    monkeypatch.setattr(transfer.TransferSpace, "upload", upload)


LAYOUTS = {
    "aligned": lambda a, n: a[:n, :40],
    "aligned, with a ragged last pack": lambda a, n: a[:n, :39],
    "one element off": lambda a, n: a[:n, 1:41],
    "every other component": lambda a, n: a[:n, :80:2],
    "an odd step between points": lambda a, n: a.reshape(-1)[: n * 41].reshape(n, 41)[:, :40],
    "transposed": lambda a, n: a.T[:n, :40],
}


@pytest.mark.usefixtures("uploads_keep_layout")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_packs_are_loaded_only_where_the_layout_allows(cuda_target, layout, dtype):
    wholes = [normal(212, 212, seed=seed).astype(dtype) for seed in (1, 2)]
    x, y = (LAYOUTS[layout](cuda_target.array(a), n) for a, n in zip(wholes, (3, 211), strict=True))
    formula = Vi(x).sqdist(Vj(y))
    with tuned(SMALL) as variants:
        values = formula.Kmin(211, 1)
    assert variants[0].shared_rows == 4
    assert_equal(values, np.sort(numpy(formula.dense())))
    expected = np.sort(dense.squared_distances(numpy(x), numpy(y)))
    assert_close(values, expected, 1e-3 if dtype == "float16" else None)


def test_rankings_of_doubles_in_batches(cuda_target):
    x, y = normal(3, 2, 22, dtype="float64"), normal(1, 450, 22, dtype="float64")
    formula = cuda_target.squared_distances(x, y)
    with tuned(SMALL) as variants:
        values, indices = formula.Kmin_argKmin(70, 2)
    assert variants[0].shared_rows == 4
    assert_equal(indices, dense.squared_distances(x, y).argsort(-1)[..., :70])
    assert_equal(values, np.sort(numpy(formula.dense()))[..., :70])


@pytest.mark.parametrize(("columns", "width"), [(1100, 20), (257, 131), (300, 260)])
def test_one_query_is_read_along_its_width(cuda_target, columns, width):
    x, y = normal(2, 1, width, seed=1), normal(2, columns, width, seed=2)
    formula = cuda_target.i(x).normalize() | cuda_target.j(y).normalize()
    with tuned(SMALL) as variants:
        values, indices = formula.Kmin_argKmin(40, 2)
    assert [(v.stages_one_side, v.shared_rows) for v in variants] == [(True, 0), (False, 16)]
    with tuned(PLAIN) as variants:
        assert_equal(values, np.sort(numpy(formula.dense()))[..., :40])
    assert not any(variant.stages_one_side for variant in variants)
    x, y = (a / np.linalg.norm(a.astype("float64"), axis=-1, keepdims=True) for a in (x, y))
    assert_equal(indices, (x @ y.swapaxes(1, 2)).argsort(-1)[..., :40])
