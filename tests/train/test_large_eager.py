"""Eager steps on a model whose update is compiled, against the optimiser called in NumPy."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn, optim
from lumigrad._train.updates import FEWEST_COMPILED as FEWEST
from tests.train.helpers import MSE, assert_close, network, regression

LARGE = nn.Chain(nn.Dense(3, FEWEST // 5, np.tanh), nn.Dense(FEWEST // 5, 2))
OPTIMIZERS = [
    optim.chain(optim.ClipNorm(0.5), optim.AdamW(optim.StepDecay(0.01, 2))),
    optim.Accumulate(2, optim.SGD(1e-4, momentum=0.9)),
]


@pytest.mark.parametrize("backend", ["eager", "inplace"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_match_the_plain_optimiser(optimizer, backend):
    ts, data, calls = network(LARGE, optimizer, np.float64, backend=backend), regression(4), []
    params, state = ts.params, ts.state
    opt_state = optimizer.init(params)
    for step in range(4):
        ts.train_step(lambda *arguments: calls.append(1) or MSE(*arguments), data)
        grads = lg.grad(lambda params: MSE(LARGE, params, state, data)[0])(params)
        updates, opt_state = optimizer.update(grads, opt_state, params, step)
        params = params + updates
    assert_close((ts.params, ts.opt_state), (params, opt_state), 1e-10)
    assert (len(calls), ts.step, ts.recordings) == (4, 4, 0)


def test_changes_between_steps_are_seen():
    ts, data = network(LARGE, optim.SGD(1e-4), backend="eager", nonfinite="skip"), regression(4)

    def moved(batch=data):
        before = ts.params
        ts.train_step(MSE, batch)
        return [bool(np.any((ts.params - before)[name].weight)) for name in ("layer_0", "layer_1")]

    assert moved() == [True, True]
    assert moved((data[0], data[1] * np.nan)) == [False, False]
    ts.frozen = "layer_0"
    assert moved() == [False, True]
    ts.adjust(lr=0.0)
    assert moved() == [False, False]
    steps = []
    ts.adjust(lr=lambda step: steps.append(step) or 1e-4)  # the user's code runs on every step
    assert moved() == moved() == [False, True]
    assert steps == [3, 4]
