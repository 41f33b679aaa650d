"""Every Python block of the manual runs, and the manual is whole."""

import importlib
import re
import subprocess
import sys
import tomllib

import pytest

import lazyred
from tests.release.test_examples import EXAMPLES
from tests.support.manual import ROOT, blocks_of

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = {page.name: blocks for page in MANUAL if (blocks := blocks_of(page))}


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks(page, tmp_path):
    program = "\n".join(PAGES[page])
    finished = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert finished.returncode == 0, finished.stderr.decode()


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link
        if heading:
            text = (page.parent / link).read_text("utf-8").lower()
            assert f"#-{heading}" in text.replace(" ", "-")


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_commands_name_scripts_and_extras_that_exist(page):
    text = page.read_text("utf-8")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert set(re.findall(r'"\.\[(\w+)\]"', text)) <= set(project["optional-dependencies"])
    for script in re.findall(r"\b(?:tools|examples|tests)/[\w/-]+(?:\.py)?", text):
        assert (ROOT / script).exists(), script


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_pages_for_developers_name_files_that_exist(page):
    roots = [ROOT, ROOT / "lazyred", ROOT / "codegen", ROOT / "codegen/lazyred_codegen"]
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs" / page).read_text("utf-8"))
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_the_benchmarks_that_the_manual_names_can_be_imported():
    """They take too long to run, but they use internal names, which may move."""
    pytest.importorskip("torch", minversion="2.5")
    manual = "".join(page.read_text("utf-8") for page in MANUAL)
    for name in set(re.findall(r"python -m benchmarks\.?(\w*)", manual)):
        importlib.import_module(f"benchmarks.{name or '__main__'}")


def test_the_readme_lists_every_page_and_the_gallery_every_example():
    readme, gallery = (
        (ROOT / name).read_text("utf-8") for name in ("README.md", "docs/gallery.md")
    )
    assert all(f"(docs/{page.name})" in readme for page in MANUAL[1:])
    assert all(example.name in gallery for example in EXAMPLES)


def names_that_are_described(text):
    """Those that a span of code is about, as in `exp`, `F.T` or `clamp(min, max)`.

    A word of the prose, an argument, or a name that an example happens to use does not count.
    """
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    subject = re.compile(r"(?:(?:lazyred|F|K)?\.)?(\w+)(?:\(.*\))?", re.S)
    spans = re.findall(r"`([^`]+)`", prose)
    return {match[1] for span in spans if (match := subject.fullmatch(span))}


def test_only_a_span_about_a_name_describes_it():
    text = "To concatenate, `F.cat(t)` or `np.stack`; `dim=1`.\n```python\nF.exp()\n```\n`.T`"
    assert names_that_are_described(text) == {"cat", "T"}


def test_the_manual_has_every_public_name():
    for_users = [page for page in MANUAL if page.stem not in ("architecture", "extending")]
    described = set().union(*(names_that_are_described(p.read_text("utf-8")) for p in for_users))
    names = [*lazyred.__all__, *(name for name in dir(lazyred.LazyTensor) if name[0] != "_")]
    assert sorted({name.removesuffix("_reduction") for name in names} - described) == []
