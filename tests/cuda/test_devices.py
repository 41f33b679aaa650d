"""Arrays of a GPU stay there or travel as asked, and no kernel gets another device's address."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

from lazyred import LazyTensor, Vi, Vj, cdist
from lazyred.numpy import cluster
from lazyred.operands import Frame
from tests.support import dense
from tests.support.dense import assert_close, assert_equal, clouds, normal
from tests.support.strict import cupy as strict_cupy
from tests.support.targets import numpy

POINTS = clouds(30, 20, 3)
SUMS = dense.squared_distances(*POINTS).sum(1, keepdims=True)


def test_results_stay_on_the_device(device_target):
    values, indices = device_target.squared_distances(*POINTS).Kmin_argKmin(2, 1)
    assert values.device == indices.device == device_target.array(POINTS[0]).device
    assert numpy(indices).dtype == "int64"


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_host_arrays_travel_to_the_gpu_and_back(torch_device_target, convert):
    points = clouds(300, 200, 20)
    x, y = map(convert, points)
    result = Vi(x).sqdist(Vj(y)).sum(1, backend="GPU")
    assert type(result) is type(x) and result.device == x.device
    assert_close(result[:, 0], dense.squared_distances(*points).sum(1))


def test_device_arrays_travel_to_the_cpu_and_back(device_target):
    result = device_target.squared_distances(*POINTS).sum(1, backend="CPU")
    assert result.device == device_target.array(POINTS[0]).device
    assert_close(result, SUMS)


def test_arrays_on_different_devices_are_refused_but_a_scalar_follows(torch_device_target):
    points = normal(5, 3)
    x = torch_device_target.tensor(points)
    with pytest.raises(ValueError, match="different devices, GPU 0 and the CPU"):
        Vi(x) - Vj(x.cpu())
    scale = torch.tensor(2.0, requires_grad=True)
    (LazyTensor(scale) * Vj(x)).sum(1).sum().backward()
    assert_close(scale.grad, points.sum())


KEPT = {
    "formula": (lambda x, y: Vi(x).sqdist(Vj(y)), lambda kept, x: kept.sum(1)),
    "formula, with a scalar of the CPU": (
        lambda x, y: Vi(x).sqdist(Vj(y)) * torch.tensor(1.0),
        lambda kept, x: kept.sum(1),
    ),
    "half a formula": (lambda x, y: Vj(y), lambda kept, x: Vi(x).sqdist(kept).sum(1)),
    "complex formula": (lambda x, y: Vi(x).sqdist(Vj(y)) * 1j, lambda kept, x: kept.sum(1).imag),
    "reduction": (lambda x, y: Vi(x).sqdist(Vj(y)).sum(1, call=False), lambda kept, x: kept()),
    "placeholder": (lambda x, y: Vi(0, 3).sqdist(Vj(y)).sum(1), lambda kept, x: kept(x)),
}


def saved_and_loaded(value, map_location):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, map_location, weights_only=False)


@pytest.mark.parametrize(("saved", "loaded"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
@pytest.mark.parametrize("name", KEPT)
def test_a_pickle_runs_where_its_arrays_were_loaded(torch_device_target, name, saved, loaded):
    make, use = KEPT[name]
    x, y = (torch.tensor(points, device=saved) for points in POINTS)
    result = use(saved_and_loaded(make(x, y), loaded), x.to(loaded))
    assert result.device.type == loaded
    assert_close(result, SUMS)


def test_arrays_that_were_loaded_onto_different_devices_are_refused(torch_device_target):
    def all_but_x_to_the_cpu(storage, location):
        return None if storage.nbytes() == POINTS[0].nbytes else storage

    formula = torch_device_target.squared_distances(*POINTS)
    with pytest.raises(ValueError, match="for the CPU holds an array on GPU 0"):
        saved_and_loaded(formula, all_but_x_to_the_cpu).sum(1)
    reduction = saved_and_loaded(formula.sum(1, call=False), all_but_x_to_the_cpu)
    for _ in range(3):  # A third call would be a prepared one.
        with pytest.raises(ValueError, match="for the CPU holds an array on GPU 0"):
            reduction()


def test_a_released_pickle_that_kept_its_device_is_refused(torch_device_target, monkeypatch):
    monkeypatch.setattr(Frame, "__reduce__", lambda frame: (Frame, tuple(frame)))
    formula = saved_and_loaded(torch_device_target.squared_distances(*POINTS), "cpu")
    with pytest.raises(ValueError, match="for GPU 0 holds an array on the CPU"):
        formula.sum(1)


def test_cupy_opens_a_pickle_on_its_current_device(device_target):
    if device_target.name != "strict-cupy":
        pytest.skip("needs CuPy and two GPUs")
    saved = pickle.dumps(device_target.squared_distances(*POINTS))
    with strict_cupy.cuda.Device(1):
        result = pickle.loads(saved).sum(1)
    assert result.device.id == 1
    assert_close(result, SUMS)


def test_copies_stay_on_their_device(device_target):
    formula = device_target.squared_distances(*POINTS)
    for duplicate in (copy.deepcopy(formula), pickle.loads(pickle.dumps(formula))):
        assert duplicate.sum(1).device == formula.sum(1).device
        assert_close(duplicate.sum(1), SUMS)


def test_a_model_with_a_formula_opens_on_meta():
    model = {"formula": cdist(*map(torch.tensor, POINTS)), "steps": 7}
    assert saved_and_loaded(model, "meta")["steps"] == 7


def test_centroids_have_the_same_bits_on_every_run(device_target):
    points, labels = normal(3000, 2, dtype="float64"), np.arange(3000) % 7
    first, *later = (
        cluster.cluster_centroids(device_target.array(points), device_target.array(labels))
        for _ in range(3)
    )
    assert first.device == device_target.array(points).device
    assert_close(first, [points[labels == label].mean(0) for label in range(7)])
    for again in later:
        assert_equal(again, numpy(first))


def test_the_helpers_of_keops_agree_with_numpy(device_target):
    def clustered(points):
        labels = cluster.grid_cluster(points, 0.5)
        ordered, labels = cluster.sort_clusters(points, labels)
        ranges, centroids, weights = cluster.cluster_ranges_centroids(ordered, labels)
        keep = cdist(centroids, centroids).dense() < 1
        near = cdist(ordered, ordered).sum(1, ranges=cluster.from_matrix(ranges, ranges, keep))
        return centroids, weights, near

    points = abs(normal(60, 2))
    points[0] = 0  # Where torch's grid starts, as NumPy's does.
    for result, expected in zip(
        clustered(device_target.array(points)), clustered(points), strict=True
    ):
        assert_close(result, expected)
