"""torch tensors."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import mul
from typing import Any

import torch
from torch.autograd import forward_ad

from lazyred.arrays.base import HOST, Array, Library, Memory, misplaced
from lazyred.arrays.for_numpy import LIBRARY as NUMPY
from lazyred.torch_compile import hide_from_tracer


@cache
def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@cache
def _device(device: int) -> torch.device:
    return torch.device("cpu") if device == HOST else torch.device("cuda", device)


def _is_one_number_on_the_cpu(array: Array) -> bool:
    """Under `vmap`, a tensor that looks like one number may be many."""
    is_plain = isinstance(array, torch.Tensor) and not torch._C._are_functorch_transforms_active()
    return is_plain and array.is_cpu and array.numel() == 1


def _fills_its_storage(array: Array, offset: int) -> bool:
    """The usual case, which is quicker to tell than where a tensor's last element is."""
    return not offset and array.is_contiguous() and array.untyped_storage().nbytes() >= array.nbytes


class Torch(Library):
    name = "torch"
    module = torch

    def describe(self, array: Array) -> tuple[str, int]:
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"only dense tensors are supported, not {array.layout} or nested ones")
        if array.is_cpu:
            return _dtype_name(array.dtype), HOST
        if not array.is_cuda:
            raise ValueError(f"tensors must be on the CPU or a CUDA GPU, not on {array.device}")
        return _dtype_name(array.dtype), array.get_device()

    def check_storage(self, array: Array) -> None:
        try:
            held = array.untyped_storage().nbytes() // array.itemsize
        except NotImplementedError:
            return  # A wrapper of torch.func. What it wraps is checked before a launch.
        strides = array.stride()
        last = array.storage_offset() + sum(map(mul, array.shape, strides)) - sum(strides)
        if last >= held and array.numel() and not array._is_zerotensor():
            raise RuntimeError(
                f"a tensor of shape {tuple(array.shape)} needs {last + 1} elements of storage, "
                f"but that has been resized to {held}"
            )

    def check_device(self, operands: Sequence[Any], device: int) -> None:
        expected = _device(device)
        for operand in operands:
            if isinstance(operand, torch.Tensor) and operand.device != expected:
                raise misplaced(self.describe(operand)[1], device)

    def memory(self, array: Array) -> Memory:
        address, size, offset = array.data_ptr(), array.itemsize, array.storage_offset()
        # Without memory, a view's address is its offset from 0.
        if address == offset * size or not address:
            if array._is_zerotensor():
                return self.memory(torch.zeros(array.shape, dtype=array.dtype, device=array.device))
            if array.numel():
                self.check_storage(array)
                raise TypeError(f"a {type(array).__name__} has no memory of its own to read")
        if not _fills_its_storage(array, offset):
            self.check_storage(array)
        if array.is_neg():
            return self.memory(array.resolve_neg())
        if address % size:
            return self.memory(array.clone())
        return Memory(array, address, array.shape, array.stride())

    def empty(self, shape: Sequence[int], dtype: str, device: int) -> Memory:
        array = torch.empty(shape, dtype=getattr(torch, dtype), device=_device(device))
        address = array.data_ptr()
        if not address and array.numel():
            raise TypeError(f"torch is making {type(array).__name__}s, with no memory for a result")
        return Memory(array, address, shape, ())

    def on_device(self, array: Array, device: int) -> Array:
        if device != HOST and _is_one_number_on_the_cpu(array):
            # The number travels as a kernel's argument, so the host does not wait for a copy.
            room = torch.empty(array.shape, dtype=array.dtype, device=_device(device))
            return room.fill_(array.reshape(()))
        return torch.as_tensor(array, device=_device(device))

    def on_host(self, array: Array) -> Array:
        self.check_storage(array)
        return array.cpu()

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(torch, dtype))

    def join_complex(self, real: Array, imag: Array) -> Array:
        return torch.complex(real, imag)

    def split_complex(self, array: Array) -> tuple[Array, Array, bool]:
        stored = array.conj() if array.is_conj() else array
        return stored.real, stored.imag, array.is_conj()

    def promote(self, a: str, b: str) -> str:
        return _dtype_name(torch.promote_types(getattr(torch, a), getattr(torch, b)))

    def default_float(self) -> str:
        return _dtype_name(torch.get_default_dtype())

    def stream(self, device: int) -> int:
        if torch.version.hip:
            raise RuntimeError('torch was built for ROCm, but kernels need CUDA: use backend="CPU"')
        # The public way builds a Stream object, which costs as much as a launch.
        return int(torch._C._cuda_getCurrentRawStream(device))

    def take_along(self, array: Array, indices: Array, axis: int) -> Array:
        return torch.take_along_dim(array, indices, axis)

    def arange(self, count: int, device: int) -> Array:
        return torch.arange(count, device=_device(device))

    def stable_order(self, lines: Array) -> Array:
        return lines.argsort(dim=-1, stable=True)

    def sorted(self, line: Array) -> Array:
        if not line.is_cpu:
            return line.sort()[0]
        NUMPY.sorted(line.numpy())  # In place, and in SIMD.
        return line

    def sparse(self) -> Callable[[Array, Array, Array, tuple[int, int]], Any]:
        return lambda values, columns, starts, shape: torch.sparse_csr_tensor(
            starts, columns, values, shape, device=values.device, check_invariants=False
        )

    def narrowed(self, result: Any, dtype: str) -> Any:
        return self.cast(result, dtype) if result.dtype is torch.float32 else result

    def is_capturing(self, device: int) -> bool:
        with torch.cuda.device(device):
            return bool(torch.cuda.is_current_stream_capturing())

    def to_numpy(self, array: Array) -> Array:
        return array.numpy(force=True)

    def is_writable(self, array: Array) -> bool:
        return not (array.requires_grad and array.is_leaf and torch.is_grad_enabled())

    def is_tracked(self, operands: Sequence[Any]) -> bool:
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            return True
        return torch.is_grad_enabled() and any(getattr(o, "requires_grad", False) for o in operands)

    def detached(self, array: Array) -> Array:
        return array.detach()


LIBRARY = Torch()
hide_from_tracer("lazyred")
