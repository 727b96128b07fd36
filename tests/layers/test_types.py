"""The annotations of layers, kernels, losses and optimisers serve ordinary user code."""

import runpy
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("typed_usage.py")


def test_user_code_runs_and_passes_strict_checking(tmp_path):
    runpy.run_path(str(SCRIPT))
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, str(SCRIPT)], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
