"""grid_sample against PyTorch, and rotate against SciPy."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import ndimage

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import Case, both_dtypes, compare


@both_dtypes
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, dtype):
    rng, cases = np.random.default_rng(0), []
    shapes = [(4, 5), (1, 3)] + [(3, 2, 4)] * (mode != "bicubic")
    paddings = ["zeros", "reflection", "border"]
    for shape, align, padding in itertools.product(shapes, [False, True], paddings):
        x = rng.normal(size=(2, 3, *shape))
        grid = 1.5 * rng.normal(size=(2, *[3] * len(shape), len(shape)))
        if dtype is np.float64:
            grid[0, 0, 0], grid[0, 0, 1], grid[0, 1, 0] = -1, 1, 0
        options = {"mode": mode, "padding_mode": padding, "align_corners": align}
        functions = ops.grid_sample, torch.nn.functional.grid_sample
        cases.append(Case(*[partial(f, **options) for f in functions], [x, grid], (shape, options)))
    compare(cases, dtype, compiled=2 if mode == "bilinear" else 1)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_far_points_read_zero_and_nan_stays(mode):
    grid = np.array([[[[np.inf, 0], [0, -1e30], [np.nan, 0]]]])
    found = ops.grid_sample(np.ones((1, 1, 3, 3)), grid, mode)
    np.testing.assert_array_equal(found.ravel(), [0, 0, np.nan])


def test_rotate():
    x, angles = np.random.default_rng(0).normal(size=(2, 3, 5, 8)), np.array([0.4, -2.0])
    options = {"axes": (1, 2), "reshape": False, "order": 1, "mode": "grid-constant"}
    expected = [ndimage.rotate(x[i], np.degrees(angles[i]), **options) for i in range(2)]
    compiled = lg.jit(ops.rotate, strict=True)
    compiled(x, angles + 1)
    assert_allclose(compiled(x, angles), expected, atol=1e-12)
    assert_allclose(lg.vmap(lambda a: ops.rotate(x, a))(angles)[1, 1], expected[1], atol=1e-12)
    assert ops.rotate(x.astype(np.float32), angles).dtype == np.float32
    assert_allclose(ops.rotate(x, 1.0, center=(1, 2))[..., 1, 2], x[..., 1, 2])
    slope = lg.grad(lambda angle: np.sum(ops.rotate(x, angle) * x))(0.4)
    change = np.sum((ops.rotate(x, 0.4 + 1e-7) - ops.rotate(x, 0.4 - 1e-7)) * x)
    assert_allclose(slope, change / 2e-7, rtol=1e-6)


def test_mistakes():
    x = np.ones((2, 1, 3, 3))
    for call, text in [
        (lambda: ops.grid_sample(x, np.ones((2, 3, 3, 3))), "a grid"),
        (lambda: ops.grid_sample(x, np.ones((2, 3, 3, 2)), "linear"), "mode must be one of"),
        (lambda: ops.rotate(x, np.ones(3)), "one angle or N"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
