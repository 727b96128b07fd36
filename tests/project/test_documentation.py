"""The examples that users read first really run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def program(page):
    """A page's Python blocks, each on the lines that it has in the page."""
    text, source = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


def run_script(path, folder):
    environment = {**os.environ, "MPLBACKEND": "Agg", "PYTHONUTF8": "1"}
    result = subprocess.run(
        [sys.executable, path], cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(program(page), encoding="utf-8")
    run_script(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_demo_learns_the_digits(tmp_path):
    output = run_script(ROOT / "examples" / "digits.py", tmp_path)
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) >= 96
