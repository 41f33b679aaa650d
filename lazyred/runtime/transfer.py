"""Host arrays on their way to a GPU, and results on their way back."""

import ctypes
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lazyred.arrays import Memory
from lazyred.runtime import driver
from lazyred.runtime.cuda import DeviceSpace


class TransferSpace(DeviceSpace):
    """Memory straight from the driver, so that NumPy input needs no GPU array library."""

    def __init__(self) -> None:
        self._addresses: list[int] = []

    def allocate(self, size: int) -> int:
        self._addresses.append(driver.allocate(size))
        return self._addresses[-1]

    def release(self) -> None:
        try:
            driver.synchronize(self.stream)
        finally:
            while self._addresses:
                driver.free(self._addresses.pop())

    def upload(self, array: Memory) -> Memory:
        """A compact copy. An axis along which the array repeats itself is sent once."""
        size = array.owner.itemsize
        if not prod(array.shape):
            return array._replace(address=0)
        shape = [n if stride else 1 for n, stride in zip(array.shape, array.strides, strict=True)]
        first = np.frombuffer((ctypes.c_char * size).from_address(array.address), f"u{size}")
        compact = np.ascontiguousarray(as_strided(first, shape, [s * size for s in array.strides]))
        address = self.allocate(compact.nbytes)
        driver.upload(address, compact.ctypes.data, compact.nbytes, self.stream)
        strides = [prod(shape[axis + 1 :]) if n > 1 else 0 for axis, n in enumerate(shape)]
        return Memory(None, address, array.shape, strides)

    def room_for(self, output: Memory, is_filled: bool) -> int:
        address = self.allocate(output.owner.nbytes)
        if is_filled:
            driver.upload(address, output.address, output.owner.nbytes, self.stream)
        return address

    def download(self, address: int, into: Memory) -> None:
        driver.download(into.address, address, into.owner.nbytes, self.stream)
