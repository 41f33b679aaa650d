"""Every example runs, and passes the checks that it makes itself."""

import runpy
import sys

import pytest
import torch
from PIL import Image

from tests.support.manual import ROOT

EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if "__main__" in path.read_text())


@pytest.fixture(autouse=True)
def as_a_script(monkeypatch, tmp_path):
    """In this process, since importing torch again would take longer than most examples."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with torch.random.fork_rng():
        yield


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, monkeypatch, capsys):
    if "DTensor" in example.read_text():
        pytest.importorskip("torch", minversion="2.5")
    picture = ["--picture", "picture.png"] if "draws=True" in example.read_text() else []
    monkeypatch.setattr(sys, "argv", [example.name, "--small", *picture])
    runpy.run_path(str(example), run_name="__main__")
    assert "  ok  " in capsys.readouterr().out
    if picture:
        with Image.open("picture.png") as image:
            assert image.entropy() > 0


@pytest.mark.parametrize("value", [2, float("nan")])
def test_a_failed_check_ends_the_program(value):
    check = runpy.run_path(str(ROOT / "examples/common.py"))["check"]
    with pytest.raises(SystemExit, match="1"):
        check("error", value, at_most=1)
