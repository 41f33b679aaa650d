"""The little of the CUDA driver that lazyred uses. CUDA starts on first use."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from lazyred.runtime.nvrtc import HOW_TO_INSTALL, CudaUnavailableError

_OUT_OF_MEMORY = 2
_DEFAULT_SHARED_LIMIT = 48 * 1024


@cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise CudaUnavailableError(f"cuda-bindings is missing; {HOW_TO_INSTALL}") from error
    advice = 'Install the NVIDIA driver and check it with `nvidia-smi`, or use backend="CPU"'
    try:
        (status,) = driver.cuInit(0)
    except Exception as error:  # Its type differs among versions of the bindings.
        raise CudaUnavailableError(f"no CUDA driver was found, so no GPU. {advice}") from error
    if status:
        raise CudaUnavailableError(f"CUDA found no usable GPU ({status.name}). {advice}")
    return driver


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_driver(), name)(*arguments)
    if status:
        _, text = _driver().cuGetErrorString(status)
        kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"{name} failed with {status.name}: {(text or b'').decode()}")
    return results[0] if results else None


def version() -> str:
    """The newest CUDA that the driver supports."""
    major, rest = divmod(_call("cuDriverGetVersion"), 1000)
    return f"CUDA {major}.{rest // 10}"


def device_count() -> int:
    return int(_call("cuDeviceGetCount"))


class Gpu:
    """A device and its primary context, the one that torch and CuPy use.

    The context is current only within `with gpu:`, so any thread may call, and is left as it was.
    """

    def __init__(self, number: int) -> None:
        count = device_count()
        if not 0 <= number < count:
            raise ValueError(f"there is no GPU {number}: this machine has {count}")
        device, names = _call("cuDeviceGet", number), _driver().CUdevice_attribute
        major = _call(
            "cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = _call(
            "cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        self.architecture = f"sm_{major}{minor}"
        self.name = _call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        self._context = _call("cuDevicePrimaryCtxRetain", device)

    def __enter__(self) -> None:
        _call("cuCtxPushCurrent", self._context)

    def __exit__(self, *exception: object) -> None:
        _call("cuCtxPopCurrent")


class Module:
    """A loaded cubin. It is never unloaded: a stream or a captured graph may still need it."""

    def __init__(self, cubin: bytes) -> None:
        self._handle = _call("cuModuleLoadData", cubin)

    def function(self, name: str, shared_bytes: int = 0) -> Any:
        function = _call("cuModuleGetFunction", self._handle, name.encode())
        if shared_bytes > _DEFAULT_SHARED_LIMIT:
            limit = _driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuFuncSetAttribute", function, limit, shared_bytes)
        return function


def launch(
    function: Any,
    blocks: int,
    threads: int,
    shared_bytes: int,
    stream: int,
    values: Sequence[bytes],
) -> None:
    """`values` are the kernel's parameters, which the driver copies before this returns."""
    parameters = (ctypes.c_char_p * len(values))(*values)
    geometry = (blocks, 1, 1, threads, 1, 1, shared_bytes)
    _call("cuLaunchKernel", function, *geometry, stream, ctypes.addressof(parameters), 0)


def allocate(size: int) -> int:
    return int(_call("cuMemAlloc", max(1, size)))


def free(address: int) -> None:
    _call("cuMemFree", address)


def upload(device_address: int, host: int | bytes, size: int, stream: int) -> None:
    """Pageable host memory is read before this returns."""
    _call("cuMemcpyHtoDAsync", device_address, host, size, stream)


def download(host_address: int, device_address: int, size: int, stream: int) -> None:
    _call("cuMemcpyDtoHAsync", host_address, device_address, size, stream)


def synchronize(stream: int) -> None:
    _call("cuStreamSynchronize", stream)
