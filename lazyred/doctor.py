"""What `lazyred doctor` prints: what was found, and whether each device computes rightly."""

import platform
from typing import Any

import numpy as np

import lazyred


def cache_summary() -> str:
    info = lazyred.cache_info()
    return f"{info.path} holds {info.bytes / 1e6:.1f} MB of kernels"


def _passes(name: str, **options: Any) -> bool:
    """A narrow and a wide reduction, against NumPy."""
    try:
        for width in (3, 40):
            x, y = np.random.default_rng(0).random((2, 100, width), "float32")
            expected = np.exp(-np.linalg.norm(x[:, None] - y, axis=-1)).sum(1, keepdims=True)
            result = (-lazyred.cdist(x, y)).exp().sum(1, **options)
            np.testing.assert_allclose(result, expected, rtol=1e-4)
    except Exception as error:
        print(f"{name}: self-test FAILED: {error}")
        return False
    print(f"{name}: self-test passed")
    return True


def _examine_gpus() -> bool:
    from lazyred.runtime import driver, nvrtc

    is_complete = True
    for label, version in (("GPU compiler", nvrtc.version), ("GPU driver", driver.version)):
        try:
            print(f"{label}: {version()}")
        except nvrtc.CudaUnavailableError as error:
            print(f"{label}: {error}")
            is_complete = False
    results = []
    for number in range(driver.device_count() if is_complete else 0):
        gpu = driver.Gpu(number)
        name = f"GPU {number}, {gpu.name} ({gpu.architecture})"
        results.append(_passes(name, backend="GPU", device_id=number))
    return all(results)


def examine() -> bool:
    """Whether every device that was found works. Having no GPU is no fault."""
    from lazyred.runtime import llvm

    cpu = llvm.host()
    print(f"lazyred {lazyred.__version__}, Python {platform.python_version()}, {cpu.triple}")
    print(f"Cache: {cache_summary()}")
    print(f"CPU compiler: {llvm.COMPILER}")
    vectors = f"{8 * cpu.vector_bytes}-bit vectors {'with' if cpu.has_fma else 'without'} FMA"
    cpu_works = _passes(f"CPU {cpu.name}, {vectors}, {lazyred.get_num_threads()} threads")
    return _examine_gpus() and cpu_works
