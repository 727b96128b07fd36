import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim
from lumigrad._core import trees

BACKENDS = ("compiled", "eager", "inplace")
on_every_backend = pytest.mark.parametrize("backend", BACKENDS)
MSE = lg.supervised(losses.mse)
PLAIN = nn.Chain(nn.Dense(3, 5, np.tanh), nn.Dense(5, 2))
NOISY = nn.Chain(nn.Dense(3, 5), nn.BatchNorm(5), nn.Dropout(0.25), nn.Dense(5, 2))


def network(model=PLAIN, optimizer=None, dtype=np.float32, seed=0, **options):
    params, state = lg.setup(model, seed, dtype)
    return lg.TrainState(model, params, state, optimizer or optim.Adam(0.01), **options)


def scalar(value=3.0, lr=0.1, state=None, **options):
    """A TrainState with no model, whose one parameter is `w`."""
    return lg.TrainState(None, lg.ComponentArray(w=value), state, optim.SGD(lr), **options)


def regression(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, np.tanh(x @ np.arange(6).reshape(3, 2) / 4)


def everything(ts):
    return ts.params, ts.state, ts.opt_state, ts.step, ts.skipped


def assert_close(actual, expected, tolerance):
    (leaves, structure), (others, other_structure) = trees.flatten(actual), trees.flatten(expected)
    assert structure == other_structure
    for leaf, other in zip(leaves, others, strict=True):
        assert type(leaf) is type(other)
        assert np.asarray(leaf).dtype == np.asarray(other).dtype
        np.testing.assert_allclose(leaf, other, rtol=tolerance, atol=tolerance)
