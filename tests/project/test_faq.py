"""Each message that the FAQ quotes is what its mistake really gives."""

import math
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim

PAGE = Path(__file__).parents[2] / "docs" / "faq.md"
QUOTED = re.findall(r"^\| `([^`]+)` \|", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
X, ROWS = np.ones(3), np.ones((4, 3))
MODEL = nn.Chain(nn.Dense(3, 2), nn.BatchNorm(2))


def run_model(x):
    MODEL(x, *lg.setup(MODEL, rng=0))


def train_state():
    return lg.TrainState(MODEL, *lg.setup(MODEL, rng=0), optim.SGD())


def use_an_escaped_value():
    kept = []
    lg.grad(lambda x: kept.append(x) or x)(1.0)
    return 2 * kept[0]


def push_through_a_reverse_rule():
    f = lg.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (g,))
    lg.jvp(f, (X,), (X,))


def predict_on_other_columns():
    ts = train_state()
    ts.train_step(lg.supervised(losses.mse), (pd.DataFrame(ROWS, columns=[*"abc"]), ROWS[:, :2]))
    ts.predict(pd.DataFrame(ROWS, columns=[*"abd"]))


def call_on_each(f, arguments):
    list(map(lg.jit(f), arguments))


MISTAKES = {
    "would cut the derivative of a traced value": lambda: lg.grad(math.sin)(1.0),
    "has no rule for traced values": lambda: lg.jacobian(np.poly)(X),
    "can differentiate only by float32 and float64 values": lambda: lg.grad(np.sin)(2),
    "the function must return a scalar": lambda: lg.grad(np.sin)(X),
    "a Python branch on a traced value needs": lambda: lg.vmap(lambda x: x if x > 0 else -x)(X),
    "whose transformation has finished": use_an_escaped_value,
    "the carry went from ... to": lambda: lg.scan(lambda c, x: (np.append(c, x), x), X, X),
    "f mixes rows": lambda: lg.derivative(lambda x: x - x.mean(0), ROWS, 0),
    "a custom_vjp function has no forward mode": push_through_a_reverse_rule,
    "in max_steps=... steps": lambda: lg.odeint(lambda t, y: -1e6 * y, X, np.arange(2.0)),
    "expected an input of shape": lambda: run_model(ROWS.T),
    "missing 2 required positional arguments": lambda: MODEL(ROWS),
    "training needs more than one value a channel": lambda: run_model(ROWS[:1]),
    "losses do not broadcast": lambda: losses.mse(X[:, None], X),
    "is out of range for ... classes": lambda: losses.cross_entropy(ROWS, np.arange(4)),
    "the objective must return (loss, state, stats)": lambda: train_state().train_step(
        lambda model, params, state, batch: np.sum(params), None
    ),
    "targets must be": lambda: losses.binary_cross_entropy_with_logits(X, -X),
    "have one class on axis": lambda: losses.cross_entropy(ROWS[:, :1], np.zeros(4, int)),
    "returns the state that it was given": lambda: train_state().train_step(
        lambda model, params, state, x: (np.sum(model(x, params, state)[0]), state, {}), ROWS
    ),
    "does not have the columns of training": predict_on_other_columns,
    "would round, as the other columns are floats": lambda: train_state().predict(
        pd.DataFrame(ROWS[:, :2]).assign(id=2**24 + 1)
    ),
    "If each is a sample": lambda: train_state().predict([ROWS] * 20, batch_size=2),
    "which is not finite": lambda: train_state().train_step(
        lambda model, params, state, batch: (np.sum(params) * batch, state, {}), np.nan
    ),
    "assignment destination is read-only": lambda: train_state().params.layer_0.bias.fill(0),
    "need one floating dtype": lambda: lg.ComponentArray(a=X, b=X.astype(np.float32)),
    "have different layouts": lambda: lg.ComponentArray(a=X) + lg.ComponentArray(b=X),
    "it draws from np.random": lambda: lg.jit(lambda x: x + np.random.rand())(X),
    "last because a guard failed": lambda: call_on_each(lambda a: float(a), np.arange(60.0)),
}


def test_every_quoted_message_has_a_mistake():
    assert list(MISTAKES) == QUOTED


@pytest.mark.parametrize("words", MISTAKES)
def test_the_mistake_gives_the_quoted_message(words):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        with pytest.raises(Exception, match=".+".join(map(re.escape, words.split("...")))):
            MISTAKES[words]()
