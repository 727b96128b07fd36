"""Importing the package is cheap and has no side effect."""

import subprocess
import sys

SCRIPT = """
import os, sys, threading
import numpy  # its BLAS may start threads, which are not ours

def threads():
    native = os.listdir("/proc/self/task") if os.path.exists("/proc/self/task") else []
    return threading.active_count(), len(native)

before = threads()
import lumigrad
from lumigrad import *
from lumigrad import TrainState, jit, minimize, odeint
from lumigrad import init, losses, nn, ops, optim, random, testing

assert threads() == before, "a thread was started"
heavy = {"scipy", "torch", "jax", "pandas", "matplotlib", "mpi4py", "sklearn"} & set(sys.modules)
assert not heavy, heavy
"""


def test_import_loads_no_heavy_library_and_starts_no_thread():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
