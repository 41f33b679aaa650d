"""CUDA C++ to a cubin. This needs neither a GPU nor a driver."""

import re
from functools import cache
from typing import Any

from lazyred.runtime.cache import Kernel, kernel_for
from lazyred.runtime.executor import Compiler
from lazyred_codegen.cuda.target import CudaTarget

# Every fused multiply-add is written out, so that a pair's bits do not depend on its kernel.
OPTIONS = ("--std=c++17", "--fmad=false")

HOW_TO_INSTALL = (
    "install lazyred with its extra for your driver's CUDA version: "
    'in its folder, `pip install ".[cuda13]"` or `pip install ".[cuda12]"`'
)


class CudaUnavailableError(RuntimeError):
    """Something that the GPU target needs is missing."""


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise CudaUnavailableError(f"cuda-bindings is missing; {HOW_TO_INSTALL}") from error
    try:
        nvrtc.nvrtcVersion()
    except Exception as error:  # Its type differs among versions of the bindings.
        raise CudaUnavailableError(f"the compiler NVRTC is missing; {HOW_TO_INSTALL}") from error
    return nvrtc


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_nvrtc(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed: {status!r}")
    return results[0] if len(results) == 1 else results


@cache
def version() -> str:
    return "NVRTC {}.{}".format(*_call("nvrtcVersion"))


def compile_cubin(source: str, architecture: str, *more_options: str) -> tuple[bytes, str]:
    """The cubin, and the compiler's log."""
    options = [o.encode() for o in (f"--gpu-architecture={architecture}", *OPTIONS, *more_options)]
    program = _call("nvrtcCreateProgram", source.encode(), b"lazyred.cu", 0, [], [])
    try:
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(options), options)
        # The bindings write into the bytes that they are given.
        log = bytes(_call("nvrtcGetProgramLogSize", program))
        _call("nvrtcGetProgramLog", program, log)
        message = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"{version()} could not compile for {architecture}:\n{message}")
        cubin = bytes(_call("nvrtcGetCUBINSize", program))
        _call("nvrtcGetCUBIN", program, cubin)
        return cubin, message
    finally:
        _call("nvrtcDestroyProgram", program)


class CudaCompiler(Compiler):
    kind = "gpu"

    def __init__(self, architecture: str) -> None:
        if not re.fullmatch(r"sm_\d+", architecture):
            raise ValueError(f'a target is "cpu", or a GPU such as "sm_90", not {architecture!r}')
        known = [f"sm_{number}" for number in _call("nvrtcGetSupportedArchs")]
        if architecture not in known:
            raise ValueError(f"{version()} compiles for {', '.join(known)}; not for {architecture}")
        self.architecture = architecture
        self.target = CudaTarget()

    def compile(self, source: str) -> Kernel:
        compiler, target = f"{version()} {' '.join(OPTIONS)}", self.architecture
        return kernel_for(source, target, compiler, lambda: compile_cubin(source, target)[0])
