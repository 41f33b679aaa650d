"""Every Python block of the manual runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks(page, tmp_path):
    program = "\n".join(PAGES[page])
    finished = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert finished.returncode == 0, finished.stderr.decode()
