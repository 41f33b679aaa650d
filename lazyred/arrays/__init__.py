"""One small adapter for each array library. None is imported before the user has imported it."""

import sys
from typing import Any

from lazyred.arrays.base import DTENSORS, HOST, Array, Library, Memory, device_name, library_named
from lazyred.arrays.for_numpy import LIBRARY as NUMPY

__all__ = ["HOST", "NUMPY", "Array", "Library", "Memory", "device_name", "library_of"]

_ARRAY_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "cupy": "ndarray"}
# Not functools.cache, about which torch.compile warns.
_libraries: dict[type, Library | None] = {}


def _library_of_class(kind: type) -> Library | None:
    if issubclass(kind, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())):
        return library_named(DTENSORS)
    for name, class_name in _ARRAY_CLASSES.items():
        if issubclass(kind, getattr(sys.modules.get(name), class_name, ())):
            return library_named(name)
    return None


def library_of(value: Any) -> Library | None:
    """None for what is not an array."""
    kind = type(value)
    if kind not in _libraries:
        _libraries[kind] = _library_of_class(kind)
    return _libraries[kind]
