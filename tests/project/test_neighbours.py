"""Numba shares llvmlite with us, and PyTorch and JAX bring their own LLVM and threads."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np

def with_lumigrad(x):
    import lumigrad as lg
    lg.set_num_threads(2)
    return lg.jit(lg.grad(lambda x: np.sum(np.tanh(x))))(x)

def with_numba(x):
    import numba
    return numba.njit(lambda value: 1 - np.tanh(value) ** 2)(x)

def with_torch(x):
    import torch
    x = torch.tensor(x, requires_grad=True)
    x.tanh().sum().backward()
    return x.grad

def with_jax(x):
    import jax
    return jax.jit(jax.grad(lambda x: jax.numpy.tanh(x).sum()))(x)

# Each is imported when first used, and compiles again for a new dtype once all are loaded.
for dtype in (np.float32, np.float64):
    x = np.linspace(-2, 2, 500_000, dtype=dtype)
    for name in sys.argv[1:]:
        slope = globals()["with_" + name](x)
        np.testing.assert_allclose(slope, np.cosh(x) ** -2, rtol=1e-4, err_msg=name)
"""
LIBRARIES = ["lumigrad", "numba", "torch", "jax"]


@pytest.mark.parametrize("order", [LIBRARIES, LIBRARIES[::-1]], ids=["first", "last"])
def test_all_compile_and_run_in_one_process(order):
    result = subprocess.run([sys.executable, "-c", SCRIPT, *order], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
