import numpy as np
import pytest

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import both_backends, both_dtypes, replayed, summed_gradient

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KEY = lg.random.key(0)


@both_dtypes
@both_backends
def test_the_gradient_uses_the_forward_mask(run, dtype):
    def both(key, x):
        return ops.dropout(key, x, 0.2), summed_gradient(ops.dropout, 1)(key, x, 0.2)

    y, gradient = replayed(run(both), KEY, np.full(10_000, 2, dtype))
    assert y.dtype == dtype and set(y.tolist()) == {0, 2.5}
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.015)
    np.testing.assert_array_equal(gradient, y / 2)
    np.testing.assert_array_equal(y, ops.dropout(KEY, np.full(10_000, 2.0), 0.2))
    assert (y != ops.dropout(lg.random.key(1), np.full(10_000, 2.0), 0.2)).any()


@pytest.mark.parametrize("function", [ops.dropout, ops.alpha_dropout])
def test_a_traced_rate_replays_and_is_checked(function):
    x, compiled = np.linspace(1, 2, 50), lg.jit(function)
    for p in (0.5, 0.0, 1.0, 0.1):
        np.testing.assert_allclose(compiled(KEY, x, p), function(KEY, x, p), atol=1e-14)
    for p in (1.5, -0.1, np.nan):
        with pytest.raises(ValueError, match=r"dropout: the rate p must be in \[0, 1\]"):
            compiled(KEY, x, p)
    assert compiled.recordings == 1
    np.testing.assert_array_equal(function(KEY, x, 0), x)
    np.testing.assert_array_equal(function(KEY, x, 1), 0)
    np.testing.assert_array_equal(summed_gradient(function, 1)(KEY, x, 1), 0)


def test_the_mask_varies_only_along_axes():
    y = ops.dropout(KEY, np.ones((8, 5, 8)), 0.5, axes=(0, -1))
    assert (y == y[:, :1]).all() and (y != y[:1]).any() and (y != y[..., :1]).any()


def test_alpha_dropout_keeps_mean_and_variance():
    y = ops.alpha_dropout(KEY, np.random.default_rng(0).normal(size=100_000), 0.3)
    assert (y.mean(), y.var()) == pytest.approx((0, 1), abs=0.015)
    assert np.mean(y == np.median(y[ops.dropout(KEY, np.ones(y.size), 0.3) == 0])) > 0.29


def test_split_mode_remembers_the_mask():
    x, y, dx, dy = np.ones(64), np.zeros(64), np.zeros(64), np.zeros(64)

    def kernel(y, x):
        ops.dropout(KEY, x, 0.2, out=y)

    _, reverse = lg.autodiff_split(kernel, lg.Duplicated(y, dy), lg.Duplicated(x, dx))
    dy[:] = seed = np.arange(1.0, 65)
    reverse()
    np.testing.assert_allclose(dx, np.where(y != 0, seed / 0.8, 0))
