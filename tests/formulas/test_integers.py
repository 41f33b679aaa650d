"""Bits, changes of dtype, and look-ups in tables."""

import pickle
from math import inf, nan

import numpy as np
import pytest
import torch

from lazyred import LazyTensor, Pm, Vi, Vj
from tests.support.dense import assert_close, assert_equal, clouds, normal, ranked
from tests.support.targets import numpy

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")


def words(dtype, *shape):
    limits = np.iinfo(dtype)
    data = np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)
    data.flat[:3] = limits.min, limits.max, 0
    return data


def set_bits(array):
    return np.unpackbits(array[..., None].view("uint8"), axis=-1).sum(-1, dtype="int64")


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bits_are_those_of_the_stored_dtype(dtype):
    a, b = words(dtype, 9, 1), words(dtype, 20, 1)
    x, y, b = Vi(a), Vj(b), b.T
    pairs = [
        *((x & y, a & b), (x ^ y, a ^ b), (x.bitwise_or(y), a | b), (~x & y, ~a & b)),
        *((~x, ~a), (6 & x, 6 & a), (x & (y > 5), a & (b > 5))),
        ((x ^ y).popcount(), set_bits(a ^ b)),
        ((x - y).popcount(), set_bits(a - b)),
        (np.bitwise_count(x ^ y), np.bitwise_count(a ^ b)),
    ]
    assert {formula.dtype for formula, _ in pairs} == {dtype}
    expected = np.stack(np.broadcast_arrays(*(value for _, value in pairs)), -1)
    assert_equal(LazyTensor.cat([formula for formula, _ in pairs]).dense(), expected)


@pytest.mark.parametrize(("dtype", "width"), [("int64", 4), ("uint8", 32)])
def test_nearest_neighbours_by_hamming_distance(target, dtype, width):
    a, b = words(dtype, 9, width), words(dtype, 70, width)
    distances = (target.i(a) ^ target.j(b)).popcount().sum(-1)
    expected = ranked(set_bits(a[:, None] ^ b).sum(-1), 3)
    for result, value in zip(distances.Kmin_argKmin(3, dim=1), expected, strict=True):
        assert_equal(result, value)


def test_a_comparison_of_floats_meets_integers_as_zero_or_one():
    x, flags = normal(5, 1), words("int16", 7, 1)
    formula = (Vi(x) > 0) ^ Vj(flags)
    assert formula.dtype == "int16"
    assert_equal(formula.dense(), (x > 0) ^ flags.T)


def test_astype_between_integers_wraps_around():
    data = words("int64", 50, 1)
    formula = LazyTensor.cat([Vi(data).astype(dtype) for dtype in (*INTEGERS, bool)])
    assert_equal(formula.dense()[:, 0], np.hstack([data.astype(d) for d in (*INTEGERS, bool)]))


def test_astype_of_floats_to_integers(target):
    x = target.i(np.array([-2.7, -0.5, 300.9, 2.0**62, 2.0**63, inf, -1e30, nan])[:, None])
    whole, wrapped = numpy(x.astype(int).concat(x.astype("uint8")).dense())[:, 0].T.tolist()
    assert whole == [-2, 0, 300, 2**62, 2**63 - 1, 2**63 - 1, -(2**63), 0]
    assert wrapped == [254, 0, 44, 0, 255, 255, 0, 0]


@pytest.mark.parametrize("source", [torch.float32, torch.float64])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_astype_to_half_precision_rounds_to_nearest_even(source, half):
    """Every positive number of that dtype, each tie between two, and the neighbours of the ties."""
    numbers = torch.arange(2**15, dtype=torch.int16).view(half).double()
    numbers = numbers[numbers.isfinite()]
    lower, steps = numbers, numbers.diff(append=2 * numbers[-1:] - numbers[-2:-1])
    upper = torch.cat([numbers[1:], torch.tensor([inf])])
    ties = (lower + steps / 2).to(source)
    even = torch.where(torch.arange(len(lower)) % 2 == 0, lower, upper)
    special = torch.tensor([inf, nan, torch.finfo(source).max], dtype=source)
    given = [lower.to(source), ties.nextafter(ties * 0), ties, ties.nextafter(ties * 2), special]
    expected = torch.cat([lower, lower, even, upper, torch.tensor([inf, nan, inf])])
    rounded = Vi(torch.cat(given)[:, None] * torch.tensor([1, -1])).astype(half)
    assert rounded.dtype == str(half).removeprefix("torch.")
    assert_equal(rounded.astype(source).dense()[:, 0], torch.stack([expected, -expected], 1))


def test_astype_sets_the_precision_and_passes_gradients_on():
    x, y = (torch.tensor(points, requires_grad=True) for points in clouds(5, 7, 3))
    total = Vi(x).astype(torch.float64).sqdist(Vj(y)).sum(1)
    assert total.dtype == torch.float64
    assert_close(total[:, 0], numpy(((x.double()[:, None] - y) ** 2).sum((1, 2))))
    halves = Vi(x).astype("float16").sum(1)
    assert halves.dtype == torch.float16
    assert_equal(torch.autograd.grad(halves.sum(), x)[0], np.ones((5, 3)))
    wide = Vi(x).astype(np.complex128) * (1 + 1j / 3)
    narrow = wide.astype("complex64")
    assert (wide.dtype, narrow.dtype) == ("complex128", "complex64")
    assert_equal(narrow.dense()[:, 0], (numpy(x).astype(complex) * (1 + 1j / 3)).astype("c8"))


def test_a_table_of_pair_types_and_its_gradient(torch_target):
    kinds = 9
    (x, y), depths = clouds(20, 37, 3, "float64"), normal(kinds * kinds, dtype="float64")
    s, t = (np.random.default_rng(n).integers(0, kinds, (n, 1), "int8") for n in (20, 37))
    table, points = torch_target.tensor(depths, True), torch_target.tensor(x, True)
    pair_type = Vi(torch_target.tensor(s)) * kinds + Vj(torch_target.tensor(t))
    squares = Vi(points).sqdist(Vj(torch_target.tensor(y)))
    energy = (Pm(table).take(pair_type) * squares).sum(1)
    energy.sum().backward()
    named, vectors = s * kinds + t.T, x[:, None] - y
    assert_close(energy[:, 0], (depths[named] * (vectors**2).sum(-1)).sum(1))
    assert_close(table.grad, np.bincount(named.ravel(), (vectors**2).sum(-1).ravel(), kinds**2))
    assert_close(points.grad, 2 * (depths[named][..., None] * vectors).sum(1))


@pytest.mark.parametrize("length", [1, 5, 100])
def test_nothing_is_read_outside_a_table(length, guard_pages):
    inside, outside = (
        [0, length - 1, -1, -length],
        [length, -length - 1, 2**32, 2**63 - 1, -(2**63)],
    )
    index, table = Vj(np.array(inside + outside)[:, None]), np.arange(1, length + 1)
    for entries, filler in ((table / 2, nan), (table.astype("int16"), 0)):
        expected = [*entries[inside], *[filler] * len(outside)]
        assert_equal(Pm(entries).take(index).sum(0)[:, 0], expected)
    weights = torch.ones(length, dtype=torch.float64, requires_grad=True)
    Pm(weights).take(Vj(torch.tensor(inside + outside)[:, None])).sum(1).backward()
    assert_equal(weights.grad, np.bincount(np.array(inside) % length))


@pytest.mark.parametrize(("length", "width"), [(3, 2), (70, 20)])
def test_any_formula_is_a_table_and_an_index_may_be_a_vector(length, width):
    x, y = (torch.tensor(points, requires_grad=True) for points in clouds(6, 9, length, "float64"))
    index = torch.tensor(np.random.default_rng(0).integers(0, length, (9, width)))
    result = (Vi(x) * Vj(y)).take(Vj(index)).sqnorm2().sum(1)[:, 0]
    expected = (x[:, None] * y).gather(-1, index.expand(6, 9, width)).square().sum((1, 2))
    assert_close(result, numpy(expected))
    found, wanted = (torch.autograd.grad(total.sum(), x)[0] for total in (result, expected))
    assert_close(found, numpy(wanted))


def test_tables_of_lists_batches_and_placeholders():
    types, batched = np.array([[2], [0], [1], [2]]), normal(2, 1, 1, 3)
    listed = pickle.loads(pickle.dumps(Pm([0.5, 1.5, 2.5]).take(Vi(types))))
    assert_equal(listed.sum(1), types + 0.5)
    assert (listed * Vi(normal(4, 1))).dtype == "float32"
    assert_equal(LazyTensor(batched).take(Vi(types)).sum(2), batched[:, 0, 0][:, types])
    assert_equal(Pm(0, 3).take(Vi(types)).sum(1)(batched[0, 0, 0]), batched[0, 0, 0][types])


def test_the_jacobian_of_a_look_up():
    data, index = normal(3, dtype="float64"), np.array([[2, 0], [1, 1], [5, -1]])
    table = Pm(data)
    expected = (index % 3 == np.arange(3)[:, None, None]) * (index < 3) * 2 * data[:, None, None]
    jacobian = (table**2).take(Vi(index)).grad_matrix(table).dense()
    assert_close(jacobian[:, 0], expected.transpose(1, 2, 0).reshape(3, 6))


FLOATS, WHOLE = Vi(normal(5, 3)), Vj(words("int32", 7, 1))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: FLOATS & WHOLE, TypeError, r"not floats: write \(a < b\) &"),
        (lambda: WHOLE ^ 1.5, TypeError, "not floats"),
        (lambda: ~FLOATS, TypeError, "~ takes comparisons, bool arrays or integers"),
        (lambda: FLOATS.popcount(), TypeError, "popcount takes .*astype"),
        (lambda: WHOLE.bitwise_or(FLOATS), TypeError, "bitwise_or takes"),
        (lambda: FLOATS.take(WHOLE / 2), TypeError, r"integer indices.*\(1, 7\).*astype"),
        (lambda: FLOATS.take(Vi(np.ones((4, 1), int))), ValueError, "lengths 5 and 4"),
        (lambda: FLOATS.cross(WHOLE), ValueError, r"width 3.*\(5, 1, 3\) and \(1, 7, 1\)"),
        (lambda: FLOATS.cross(FLOATS, 0), ValueError, "not on axis 0"),
        (lambda: FLOATS.astype("uint64"), TypeError, "one of the dtypes .*not 'uint64'"),
        (lambda: FLOATS.astype("tiny"), TypeError, "not 'tiny'"),
        (lambda: FLOATS.astype(None), TypeError, "not None"),
        (lambda: FLOATS.astype("bfloat16"), TypeError, "torch's or JAX's arrays"),
        (lambda: (FLOATS * 1j).astype("float32"), TypeError, r"astype\(float32\) .*\.real"),
        (lambda: Vi(0, 3).astype("int64"), TypeError, "placeholders"),
        (lambda: Vi(np.ones((2, 1), "uint64")), TypeError, r'packed bits, use .view\("int64"\)'),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
