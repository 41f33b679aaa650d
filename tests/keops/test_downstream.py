"""Code that was written for KeOps, installed from PyPI and run unchanged."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from tests.conftest import unavailable
from tests.support import keops_programs
from tests.support.dense import assert_close
from tests.support.keops_programs import KERNELS, LOSSES

ON_LAZYRED = [sys.executable, "-m", "lazyred", "run"]
ENVIRONMENTS = {"cpu": {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}, "cuda": {}}

ON_PYKEOPS = {
    "sinkhorn-online": (8.368821748874e-03, 9.074393387749e-03, -2.374819328409e-03),
    "sinkhorn-multiscale": (8.480596087708e-03, 6.693941446933e-03, -2.294031278154e-03),
    "sinkhorn_p1-online": (5.329123947642e-02, 7.777278916229e-02, -2.048827728700e-02),
    "sinkhorn_p1-multiscale": (5.522195663722e-02, 7.938646571760e-02, -2.075339749716e-02),
    "gaussian-online": (4.511603364530e-03, 2.083847504324e-02, 1.836878252459e-03),
    "gaussian-multiscale": (4.511602387849e-03, 2.083858678809e-02, 1.836871360821e-03),
    "energy-online": (1.122382084292e-02, -2.885961995948e-01, -1.780402474510e-03),
    "energy-multiscale": (1.122382084292e-02, -2.885961995948e-01, -1.780402474510e-03),
}
"""The `fingerprint` of each loss on pykeops 2.3, which takes minutes to compile them."""


@pytest.fixture(params=["cpu", "cuda"], ids=["cpu", "gpu"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def folder_of(package):
    spec = importlib.util.find_spec(package)
    if spec is None:
        unavailable(f"{package} is not installed")
    return Path(spec.origin).parent


def run(command, folder, device):
    environment = os.environ | ENVIRONMENTS[device]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]


def results(launcher, names, folder, device="cpu"):
    """For each program, what it returned and how many of lazyred's kernels it used."""
    run([*launcher, keops_programs.__file__, "results.pt", device, *names], folder, device)
    return torch.load(folder / "results.pt")


def assert_agree(ours, theirs, tolerance):
    (our_results, our_kernels), (their_results, their_kernels) = ours, theirs
    assert our_kernels > 0 and their_kernels == 0
    for result, expected in zip(our_results, their_results, strict=True):
        assert_close(result, expected, tolerance)


def test_the_suite_inside_pykeops_passes(tmp_path, device):
    for source in (folder_of("pykeops") / "test").glob("test_*.py"):
        shutil.copy(source, tmp_path)
    (tmp_path / "conftest.py").write_text(
        "import lazyred, pykeops.torch\n"
        "def pytest_sessionfinish():\n"
        "    assert pykeops.torch.LazyTensor is lazyred.LazyTensor\n"
        "    assert sum(lazyred.cache_info()[:2]) > 50\n"
        # Some of its tests draw unseeded inputs, and then allow only a few roundings.
        "def pytest_collectstart():\n"
        "    import numpy, torch\n"
        "    numpy.random.seed(0), torch.manual_seed(0)\n"
    )
    run([*ON_LAZYRED, "-m", "pytest", "-q", "--junitxml=report.xml"], tmp_path, device)
    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    passed = sum(case.find("skipped") is None for case in cases)
    assert passed == (len(cases) if device == "cuda" else 72)


def fingerprint(parts):
    """The loss, and a signed sum of each gradient."""
    return [(part.flatten() @ torch.arange(part.numel()).double().cos()).item() for part in parts]


def test_geomloss_agrees_with_its_dense_backend_and_with_a_record_of_pykeops(tmp_path, device):
    folder_of("geomloss")
    names = [name for name in keops_programs.PROGRAMS if "Kernel" not in name]
    found = results(ON_LAZYRED, names, tmp_path, device)
    for name, recorded in ON_PYKEOPS.items():
        parts, kernels = found[name]
        assert kernels > 0 and fingerprint(parts) == pytest.approx(recorded, rel=1e-8), name
    compiled, kernels = found["gaussian-compiled"]
    assert kernels > 0 and fingerprint(compiled) == pytest.approx(
        ON_PYKEOPS["gaussian-online"], rel=1e-8
    )
    for loss in LOSSES:
        # Its dense distances are never below 1e-4.
        tolerance = 1e-3 if loss in ("energy", "sinkhorn_p1") else 1e-6
        assert_agree(found[f"{loss}-online"], found[f"{loss}-tensorized"], tolerance)


@pytest.mark.live_keops
def test_geomloss_agrees_with_itself_on_pykeops(tmp_path):
    folder_of("geomloss"), folder_of("pykeops")
    ours, theirs = (results(on, ON_PYKEOPS, tmp_path) for on in (ON_LAZYRED, [sys.executable]))
    for name, recorded in ON_PYKEOPS.items():
        assert_agree(ours[name], theirs[name], 1e-11)
        assert fingerprint(theirs[name][0]) == pytest.approx(recorded, rel=1e-8)


def test_gpytorch_trains_as_with_its_dense_kernels(tmp_path, device):
    folder_of("gpytorch")
    names = [name for name in keops_programs.PROGRAMS if "Kernel" in name]
    found = results(ON_LAZYRED, names, tmp_path, device)
    for kernel in KERNELS:
        assert_agree(found[f"{kernel}-keops"], found[f"{kernel}-dense"], 5e-4)
        losses = found[f"{kernel}-keops"][0][0]
        assert losses[-1] < losses[0]
