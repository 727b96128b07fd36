"""`python -m lumigrad` reports on the installation."""

import os
import re
import subprocess
import sys

import numpy as np

import lumigrad as lg


def report(**settings):
    command = [sys.executable, "-m", "lumigrad"]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    return result.returncode, dict(re.findall(r"^([\w ]+): +(.*)$", result.stdout, re.MULTILINE))


def test_it_describes_the_machine_and_trains():
    status, lines = report(LUMIGRAD_NUM_THREADS="3")
    assert status == 0, lines
    assert lines["Lumigrad"] == lg.__version__
    assert f"numpy {np.__version__}" in lines["Required"]
    assert re.search(r"(128|256|512)-bit vectors", lines["Processor"])
    assert lines["Threads"].startswith("3,")
    assert lines["Devices"].startswith("cpu")
    first, last = map(float, re.match(r"loss (\S+) -> (\S+)", lines["Training"]).groups())
    assert last < first / 10
    assert float(re.search(r"(\S+) microseconds", lines["Training"])[1]) > 0


def test_a_bad_setting_is_named_and_the_rest_is_still_reported():
    status, lines = report(LUMIGRAD_CPU="abacus")
    assert status == 1
    assert lines["Processor"].startswith("FAILED: LUMIGRAD_CPU='abacus'")
    assert lines["Devices"].startswith("cpu")
