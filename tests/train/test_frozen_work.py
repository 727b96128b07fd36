"""Compiled steps compute no gradient for what is frozen."""

import math
import re

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim

MODEL = nn.Chain(
    body=nn.Chain(nn.Dense(3, 5, np.tanh), nn.Dense(5, 4, np.tanh)), head=nn.Dense(4, 2)
)


@pytest.mark.parametrize(
    ("frozen", "products"),
    [
        ((), 8),
        (("body",), 4),
        (("body", "body.layer_1.bias"), 4),
        (("body.layer_0",), 6),
        (("body.layer_1.weight", "head.weight"), 6),
    ],
)
def test_only_the_needed_products_run(frozen, products):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(8, 3)), rng.normal(size=(8, 2))
    params, state = lg.setup(MODEL, rng=0, dtype=np.float64)
    ts = lg.TrainState(MODEL, params, state, optim.SGD(0.5), frozen=frozen)
    ts.train_step(lg.supervised(losses.mse), (x, y))

    expected = params - 0.5 * lg.grad(lambda p: losses.mse(MODEL(x, p, state)[0], y))(params)
    for path in frozen:
        expected[path] = params[path]
    np.testing.assert_allclose(ts.params.data, expected.data, rtol=1e-12)
    assert ts.explain().count("contract") == products


@pytest.mark.parametrize("nonfinite", ["raise", "skip"])
def test_no_kernel_goes_over_a_frozen_table(nonfinite):
    model = nn.Chain(
        nn.Embedding(5, 3),
        nn.Dense(3, 2),
        lambda x: x.argmax(-1),
        nn.Embedding(7001, 4),
        nn.Dense(4, 2),
    )
    clipped = optim.chain(optim.ClipNorm(1.0), optim.AdamW())
    ts = lg.TrainState(model, *lg.setup(model, 0), clipped, frozen="layer_3", nonfinite=nonfinite)
    ts.train_step(lg.supervised(losses.mse), (np.arange(5), np.ones((5, 2))))
    sizes = re.findall(r"\[\w+, ([\dx]+)", ts.explain())
    assert max(math.prod(map(int, size.split("x"))) for size in sizes) < 100
