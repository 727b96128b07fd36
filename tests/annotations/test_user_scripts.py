"""Annotated programs pass mypy's strict mode, with the types that they assert, and they run."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import lumigrad as lg

SCRIPTS = [Path(__file__).with_name(name) for name in ("tour.py", "functions.py", "layers.py")]


def test_scripts_pass_strict_mypy(tmp_path):
    # As for an installed package, the library's own lines are read but not judged.
    options = ["--strict", "--follow-imports=silent", "--config-file="]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, *SCRIPTS],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(lg.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_script_runs_with_its_own_assertions(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
