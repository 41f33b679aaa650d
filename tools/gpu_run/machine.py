"""Writes the card and the versions to a JSON file. It fails if torch or lazyred finds no GPU."""

import importlib.metadata
import json
import os
import platform
import sys
from pathlib import Path

import torch

import lazyred
from lazyred.runtime import driver, nvrtc

_PACKAGES = (
    *("torch", "numpy", "llvmlite", "cuda-bindings", "cupy-cuda12x", "cupy-cuda13x"),
    *("jax", "jaxlib", "pykeops", "geomloss", "gpytorch", "pytest"),
)


def main(path: Path) -> None:
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU. Without one, there is tools/test-gpu --rehearse")
    versions = {"python": platform.python_version(), "lazyred": lazyred.__version__}
    for package in _PACKAGES:
        for installed in importlib.metadata.distributions(name=package):
            versions.setdefault(package, installed.version)
    gpu = driver.Gpu(0)
    machine = {
        "card": gpu.name,
        "architecture": gpu.architecture,
        "cores": os.cpu_count(),
        "versions": {"driver": driver.version(), "nvrtc": nvrtc.version(), **versions},
    }
    path.write_text(json.dumps(machine))
    print(machine)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
