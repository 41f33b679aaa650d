"""The wheel works outside the checkout, and the three packages import one way."""

import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.manual import ROOT


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert len(list(site.glob("*/py.typed"))) == 3
    program = f"""
import numpy as np, lazyred, lazyred_cache, lazyred_codegen
assert all(m.__file__.startswith({str(site)!r}) for m in (lazyred, lazyred_cache, lazyred_codegen))
assert lazyred.cdist(np.eye(3), np.eye(3)).argmin(1).ravel().tolist() == [0, 1, 2]
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("package", ["codegen/lazyred_codegen", "cache/lazyred_cache"])
def test_the_inner_packages_import_only_the_standard_library(package):
    imported = set()
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    outside = {name.split(".")[0] for name in imported} - sys.stdlib_module_names
    assert outside <= {Path(package).name}
