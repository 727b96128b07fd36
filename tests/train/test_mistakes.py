"""The weights that early stopping restores, and objectives that drop the model's state."""

from dataclasses import dataclass

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim
from tests.train.helpers import MSE, NOISY, network, on_every_backend, regression

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def square(model, params, state, batch):
    return np.sum(params**2), state + 1, {}


def nudge(ts, history):
    ts.params = ts.params + 0.01


@on_every_backend
@pytest.mark.parametrize("epochs", [1, 4, 50])
@pytest.mark.parametrize("data", [{"data": None}, {"batches": [None]}])
@pytest.mark.parametrize("others", [[], [nudge]])
def test_early_stopping_restores_the_weights_that_gave_the_best_loss(backend, epochs, data, others):
    ts = lg.TrainState(None, np.ones(1), 0, optim.SGD(0.1, momentum=0.9), backend=backend)
    stopper = lg.EarlyStopping(2)
    history = ts.fit(square, epochs=epochs, callbacks=[stopper, *others], **data)
    assert ts.params[0] ** 2 == pytest.approx(stopper.best_loss, rel=1e-12)
    assert stopper.best_loss == min(history.loss)
    assert ts.state == stopper.best_epoch
    assert set(vars(history)) == set(vars(lg.History()))


def test_after_several_batches_the_best_epochs_last_weights_are_restored():
    ts = lg.TrainState(None, np.ones(1), 0, optim.SGD(0.1, momentum=0.9))
    stopper = lg.EarlyStopping(1)
    ts.fit(square, batches=[None] * 2, epochs=50, callbacks=[stopper])
    assert ts.state == 2 * (stopper.best_epoch + 1) < ts.step


@dataclass(frozen=True)
class Noise(nn.Layer):
    def init_state(self, rng):
        return {"key": lg.random.key(0)}

    def __call__(self, x, params, state):
        key, later = lg.random.split(state["key"])
        return x + lg.random.normal(key, x.shape, x.dtype), {"key": later}


def dropping(model, params, state, batch):
    pred, _ = model(batch[0], params, state)
    return losses.mse(pred, batch[1]), state, {}


def through_stateful(model, params, state, batch):
    return losses.mse(nn.Stateful(model, params, state)(batch[0]), batch[1]), {**state}, {}


def in_test_mode(model, params, state, batch):
    pred, _ = model(batch[0], params, lg.testmode(state))
    return losses.mse(pred, batch[1]), state, {}


@on_every_backend
@pytest.mark.parametrize("layer", [nn.BatchNorm(2), nn.Dropout(0.5), Noise()], ids=type)
@pytest.mark.parametrize("objective", [dropping, through_stateful])
def test_returning_the_given_state_warns_once(backend, layer, objective):
    ts = network(nn.Chain(nn.Dense(3, 2), layer), backend=backend)
    with pytest.warns(UserWarning, match="returns the state that it was given") as caught:
        ts.train_step(objective, regression(6))
        ts.fit(objective, regression(10), epochs=2, batch_size=4)
    assert [warning.filename for warning in caught] == [__file__]


@on_every_backend
@pytest.mark.parametrize(
    ("model", "objective"),
    [
        (NOISY, MSE),
        (NOISY, in_test_mode),
        (nn.Chain(nn.Dense(3, 2), nn.LayerNorm(2), nn.Dropout(0)), dropping),
        (nn.StatefulRecurrentCell(nn.GRUCell(3, 2)), dropping),
    ],
)
def test_a_state_that_is_passed_on_or_meant_to_stand_still_is_no_mistake(backend, model, objective):
    ts = network(model, backend=backend)
    ts.fit(objective, regression(6), epochs=2, validation=regression(6))
    assert ts.step == 2


def test_supervised_gives_args_to_the_loss():
    objective = lg.supervised(lambda pred, y, scale: scale * losses.mse(pred, y))
    once, twice = (network().train_step(objective, regression(4), scale)[0] for scale in (1.0, 2.0))
    assert twice == pytest.approx(2 * once)
