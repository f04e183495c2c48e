"""Each page's code, run as a reader would run it: in order, in a new process."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [x for x in PAGES if BLOCK.search(x.read_text())], ids=lambda x: x.stem
)
def test_a_pages_code_runs(page, tmp_path):
    code = "\n".join(BLOCK.findall(page.read_text()))
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
