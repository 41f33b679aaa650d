"""A driver, a GPU or an NVRTC that does not fit the rest; errors, interrupts and forks."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from lazyred import cdist
from lazyred.arrays.base import library_named
from lazyred.runtime import cuda, driver, skew
from lazyred.runtime.placement import Placement
from tests.support import emulator
from tests.support.dense import clouds
from tests.support.manual import ROOT

KNOWN = {
    (12, 1): [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    (12, 8): [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120],
    (13, 0): [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
}


def pretend(monkeypatch, nvrtc, release):
    monkeypatch.setattr(nvrtc, "release", lambda: release)
    monkeypatch.setattr(nvrtc, "architectures", lambda: KNOWN[release])


def on_gpu(**options):
    return cdist(*clouds(5, 6, 3)).sum(1, backend="GPU", **options)


@pytest.fixture
def new_gpu(emulated_driver):
    cuda.executor.cache_clear()
    yield
    cuda.executor.cache_clear()


@pytest.mark.parametrize(
    ("release", "gpu", "code"),
    [
        ((12, 1), "sm_89", "sm_89"),
        ((12, 1), "sm_120", "compute_90"),
        ((12, 8), "sm_103", "sm_100"),
        ((12, 8), "sm_110", "compute_100"),
        ((12, 8), "sm_121", "sm_120"),
        ((13, 0), "sm_70", None),
    ],
)
def test_what_is_compiled_for_a_gpu(nvrtc, monkeypatch, release, gpu, code):
    pretend(monkeypatch, nvrtc, release)
    assert nvrtc.code_for(gpu) == code


@pytest.mark.parametrize(
    ("release", "supported", "gpu", "advice"),
    [
        ((12, 8), (12, 0), "sm_90", None),
        ((12, 1), (13, 0), "sm_120", None),
        ((13, 0), (12, 8), "sm_90", r"only CUDA 12.8.*NVRTC 13.0: update the driver, or .*cuda12"),
        ((13, 0), (13, 0), "sm_70", r"as old as sm_70: .*cuda12"),
        ((12, 8), (12, 4), "sm_110", r"update the driver$"),
        ((12, 1), (11, 8), "sm_80", r"only CUDA 11.8: update it"),
        ((12, 1), (12, 1), "sm_37", r"as old as sm_37$"),
    ],
)
def test_skew_is_explained(nvrtc, monkeypatch, release, supported, gpu, advice):
    pretend(monkeypatch, nvrtc, release)
    monkeypatch.setattr(driver, "release", lambda: supported)
    reason = skew.mismatch(gpu)
    assert reason is None if advice is None else re.search(advice, reason)


def test_a_gpu_newer_than_nvrtc_gets_ptx_that_it_may_not_contract(new_gpu, nvrtc, monkeypatch):
    monkeypatch.setenv("EMULATOR_ARCHITECTURE", "990")
    assert on_gpu() == pytest.approx(cdist(*clouds(5, 6, 3)).sum(1), rel=1e-5)
    for kernel in cdist(*clouds(5, 6, 3)).sum(1, call=False).compile("sm_990"):
        assert kernel.target.startswith("compute_") and kernel.binary.endswith(b"\0")
        assert b"add.rn.f32" in kernel.binary
        assert not re.search(rb"\b(add|sub|mul)\.f32", kernel.binary)


def test_a_gpu_that_cannot_be_served_is_refused(new_gpu, nvrtc, monkeypatch):
    monkeypatch.setenv("EMULATOR_ARCHITECTURE", "37")
    with pytest.raises(nvrtc.CudaUnavailableError, match="as old as sm_37"):
        on_gpu()


def test_a_kernel_beyond_an_old_gpus_shared_memory_is_refused(new_gpu, nvrtc, monkeypatch):
    monkeypatch.setenv("EMULATOR_ARCHITECTURE", "61")
    monkeypatch.setattr(nvrtc, "code_for", lambda _: "sm_90")
    with pytest.raises(RuntimeError, match="as old as sm_61 has 49152"):
        cdist(np.ones((600, 40)), np.ones((9, 40))).sum(1, backend="GPU")


def test_torch_for_rocm_is_refused_before_cuda_is_looked_for(monkeypatch):
    monkeypatch.setattr("torch.version.hip", "6.2")
    with pytest.raises(RuntimeError, match="ROCm"):
        Placement(library_named("torch"), home=7, runs_on=7).run(None, [], [])


def test_the_first_error_is_the_one_raised(emulated_driver, monkeypatch):
    bindings = driver._driver()
    fault = (bindings.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,)
    free = bindings.cuMemFree
    monkeypatch.setattr(bindings, "cuMemFree", lambda address: free(address) and fault)
    for name in ("cuLaunchKernel", "cuStreamSynchronize"):
        monkeypatch.setattr(bindings, name, lambda *_: fault)
    addresses, allocate = [], driver.allocate
    monkeypatch.setattr(
        driver, "allocate", lambda n: addresses.append(allocate(n)) or addresses[-1]
    )
    with pytest.raises(RuntimeError, match=r"(?s)^cuLaunchKernel failed.*cannot be used again"):
        on_gpu()
    for address in addresses:
        cuda.executor(0).gpu.run(free, address)
    assert emulator.live_allocations() == 0


def test_an_interrupt_leaves_the_context_as_it_was(emulated_driver, monkeypatch):
    call = driver._call

    def interrupted(name, *arguments):
        result = call(name, *arguments)
        if name == "cuCtxSetCurrent":
            raise KeyboardInterrupt
        return result

    def on_another_gpu():
        before = int(call("cuCtxGetCurrent"))
        monkeypatch.setattr(driver, "_call", interrupted)
        with pytest.raises(KeyboardInterrupt):
            on_gpu(device_id=1)
        assert int(call("cuCtxGetCurrent")) == before != 0

    cuda.executor(0).gpu.run(on_another_gpu)
    assert int(call("cuCtxGetCurrent")) == 0


PROCESS = """
import ctypes, locale, os, numpy as np, pytest, lazyred
from lazyred.runtime import cuda, driver, nvrtc
from tests.support import emulator

emulator.install()
encoding = locale.getencoding()
nvrtc.compile_cubin('extern "C" __global__ void nothing() {}', "sm_90")
assert locale.getencoding() == encoding
assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())), "CUDA started"

def in_child(check):
    if not (child := os.fork()):
        check()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

x = np.ones((2, 1))
reduction = lazyred.Vi(x).sum(0, call=False)
in_child(lambda: driver.Gpu(0))

# Any bindings can talk to the oldest driver, so only NVRTC's version counts.
assert driver.release() == (12, 0)
nvrtc.release = lambda: (12, 1)
for kernel in reduction.compile("sm_90"):
    emulator.register(kernel.binary, kernel.source)
assert reduction(backend="GPU") == 2

def only_the_cpu_works():
    with pytest.raises(nvrtc.CudaUnavailableError, match='"spawn"'):
        reduction(backend="GPU")
    lazyred.clear_cache()
    assert reduction() == 2

in_child(only_the_cpu_works)
assert reduction(backend="GPU") == 2
"""


def test_compiling_leaves_a_process_alone_and_a_fork_after_cuda_is_told(emulated_driver, tmp_path):
    settings = {"EMULATOR_DRIVER_VERSION": "12000", "LAZYRED_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", PROCESS]
    subprocess.run(command, env=os.environ | settings, cwd=ROOT, check=True, timeout=120)


@pytest.mark.parametrize(
    ("status", "advice"), [(3, "spawn"), (100, "CUDA_VISIBLE_DEVICES"), (803, "DRIVER_MISMATCH")]
)
def test_a_driver_that_does_not_start(emulated_driver, nvrtc, monkeypatch, status, advice):
    monkeypatch.setenv("EMULATOR_INIT_STATUS", str(status))
    driver._driver.cache_clear()
    with pytest.raises(nvrtc.CudaUnavailableError, match=advice):
        driver.device_count()
