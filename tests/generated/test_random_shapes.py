"""Random sizes, strides, dtypes, ranges and options, on values that are exact and often equal."""

import signal
import subprocess
import sys
from random import Random

import numpy as np
import pytest

import lazyred
from lazyred import LazyTensor, Vij
from tests.support import fuzzing
from tests.support.dense import assert_close, assert_equal
from tests.support.manual import ROOT

pytestmark = pytest.mark.usefixtures("guard_pages")

# Lanes, tiles, blocks and size classes end near these.
EDGES = [1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1536, 4096]
STORED = ["float32"] * 4 + ["float64"] * 2 + ["float16", "uint8", "int16", "int64"]


class Problem:
    def __init__(self, seed, target):
        self.random, self.numbers, self.target = Random(seed), np.random.default_rng(seed), target
        choose = self.random.choice
        self.batch = choose([(), (), (), (3,), (2, 1, 2)])
        self.dtype = choose(["float32", "float32", "float64"])
        while True:
            self.rows, self.columns = self.size(), self.size()
            self.width = choose([1, 3, 3, 16, max(17, self.size()), max(17, self.size())])
            work = np.prod([*self.batch, self.rows, self.columns, self.width])
            if work < (2e5 if target.is_emulated else 4e6):
                break

    def size(self):
        edge = self.random.choice(EDGES)
        return self.random.choice([edge, edge + 1, max(1, edge - 1), self.random.randint(1, edge)])

    def array(self, *shape, dtype=None):
        """Small integers, in a view of random order and steps, and as float64."""
        shape = (*(self.random.choice([size, size, 1]) for size in self.batch), *shape)
        order = list(range(len(shape)))
        steps = [1] * len(shape)
        if self.random.random() < 0.5:
            self.random.shuffle(order)
            steps[self.random.choice(order)] = self.random.choice([-1, 2, -3])
        stored = self.numbers.integers(0, 4, [shape[n] * abs(steps[n]) for n in order])
        stored = stored.astype(dtype or self.random.choice(STORED)).transpose(np.argsort(order))
        view = stored[tuple(slice(None, None, step) for step in steps)]
        return self.target.array(view), view.astype("float64")

    def formula(self):
        """It, and its values of shape (*batch, rows, columns, width)."""
        x, dense_x = self.array(self.rows, 1, self.width, dtype=self.dtype)
        y, dense_y = self.array(1, self.columns, self.width)
        lazy, dense = (LazyTensor(x) - LazyTensor(y)) ** 2, (dense_x - dense_y) ** 2
        kind = self.random.choice(["scalar", "scalar", "vector", "product", "biased"])
        if kind != "vector":
            lazy, dense = lazy.sum(-1), dense.sum(-1, keepdims=True)
        if kind == "product":
            lazy, dense = lazy * LazyTensor(y), dense * dense_y
        if kind == "biased":
            bias, dense_bias = self.array(self.rows, self.columns, 1)
            lazy, dense = lazy + Vij(bias), dense + dense_bias
        return lazy, dense

    def ranges(self):
        """Some pairs of random clusters, and their mask."""
        cuts = [
            np.sort(self.numbers.integers(0, size + 1, self.random.randint(2, 7)))
            for size in (self.rows, self.columns)
        ]
        blocks, intervals = (np.stack([c[:-1], c[1:]], 1) for c in cuts)
        kept = self.numbers.random((len(blocks), len(intervals))) < 0.6
        mask = np.zeros((self.rows, self.columns, 1), bool)
        for i, j in np.argwhere(kept):
            mask[slice(*blocks[i]), slice(*intervals[j])] = True
        return lazyred.ranges_from_mask(blocks, intervals, kept), mask


# Each takes the values with the reduced axis last, and NaN outside the ranges.


def check_sum(problem, formula, values, **options):
    assert_close(formula.sum(**options), np.nansum(values, -1))


def check_logsumexp(problem, formula, values, **options):
    expected = np.logaddexp.reduce(np.nan_to_num(values + 1, nan=-np.inf), -1)
    assert_close((formula + 1).logsumexp(**options), expected)


def ranked(values, count):
    order = np.argsort(values, -1, kind="stable")[..., :count]
    least = np.take_along_axis(values, order, -1)
    return np.nan_to_num(least, nan=np.inf), np.where(np.isnan(least), -1, order)


def check_minimum(problem, formula, values, **options):
    for result, expected in zip(formula.min_argmin(**options), ranked(values, 1), strict=True):
        assert_equal(result, expected[..., 0])


def check_ranking(problem, formula, values, **options):
    count = min(values.shape[-1], problem.random.choice([2, 5, 32, 33 + problem.size()]))
    results = formula.Kmin_argKmin(count, **options)
    for result, expected in zip(results, ranked(values, count), strict=True):
        expected = expected.swapaxes(-1, -2)
        assert_equal(result, expected[..., 0] if formula.ndim == 1 else expected)


def check_quantile(problem, formula, values, **options):
    q = problem.random.choice([0, 1, 0.5, problem.random.random()])
    places = ((~np.isnan(values)).sum(-1, keepdims=True) - 1).clip(0) * q
    expected = np.take_along_axis(np.sort(values), places.astype("int64"), -1)[..., 0]
    assert_equal(formula.quantile(q, interpolation="lower", **options), expected)


CHECKS = [check_sum, check_logsumexp, check_minimum, check_ranking, check_ranking, check_quantile]


@fuzzing.seeds(40)
def test_random_reduction(target, seed):
    fuzzing.emulate_only(3, target, seed)
    problem = Problem(seed, target)
    random, (formula, values), options = problem.random, problem.formula(), {}
    if random.random() < 0.3 and min(problem.rows, problem.columns) > 1:
        options["ranges"], mask = problem.ranges()
        values = np.where(mask, values, np.nan)
    if random.random() < 0.2:
        options["scratch_bytes"] = 8 * problem.width * (problem.rows + problem.columns) // 3 + 2048
    i = len(problem.batch)
    dim = random.choice([i, i + 1, i + 1, (i, i + 1)])
    if random.random() < 0.1:
        expected = np.nan_to_num(values if formula.ndim > 1 else values[..., 0])
        assert_equal(formula.dense(**options), expected)
        assert_equal(
            formula.diagonal(**options), np.moveaxis(expected.diagonal(0, i, i + 1), -1, i)
        )
    elif isinstance(dim, tuple):
        lines = values.reshape(*values.shape[:i], -1, values.shape[-1]).swapaxes(-1, -2)
        random.choice(CHECKS)(problem, formula, lines, dim=dim, **options)
    else:
        random.choice(CHECKS)(problem, formula, np.moveaxis(values, dim, -1), dim=dim, **options)


@fuzzing.seeds(6)
def test_random_scan(target, seed):
    fuzzing.emulate_only(1, target, seed)
    problem = Problem(seed, target)
    x, dense = problem.array(problem.rows, problem.columns, dtype=problem.dtype)
    dim = problem.random.randrange(x.ndim)
    assert_close(lazyred.logcumsumexp(x, dim) + 1, np.logaddexp.accumulate(dense, dim) + 1)


def test_the_guards_catch_a_kernel_that_reads_too_far():
    program = """
import numpy as np, pytest, lazyred
from lazyred_codegen.skeletons.tasks import Span
from tests.support import guarded_memory

guarded_memory.install(pytest.MonkeyPatch())
Span.at = lambda span, offset: span.first + offset
x = np.ones((9, 40), "float32")
for _ in range(20):
    lazyred.cdist(x, x).sum(1)
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=ROOT)
    assert ended.returncode == -signal.SIGSEGV
