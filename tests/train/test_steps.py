import copy
import dataclasses
import pickle
import types

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, optim
from lumigrad._tape import store
from tests.files.helpers import assert_same
from tests.train.helpers import (
    MSE,
    NOISY,
    everything,
    network,
    on_every_backend,
    regression,
    scalar,
)


def squared(model, params, state, x):
    return (params.w * x) ** 2, state, {}


def linear(model, params, state, x):
    return params.w * x, state, {}


def slope(ts, objective, batch):
    return ts.compute_gradients(objective, batch)[0].w


@on_every_backend
def test_a_tape_follows_batches_parameters_and_objectives(backend):
    ts = scalar(backend=backend)
    kept = [ts.compute_gradients(squared, 2.0)[0] for _ in range(3)]
    assert slope(ts, squared, 1.0) == 6
    ts.params = lg.ComponentArray(w=1.0)
    assert [slope(ts, objective, 1.0) for objective in (squared, linear, squared)] == [2, 1, 2]
    assert [grads.w for grads in kept] == [24, 24, 24]
    assert ts.recordings == (2 if backend == "compiled" else 0)


@on_every_backend
def test_branches_and_captured_values(backend):
    settings, table = types.SimpleNamespace(a=2.0), np.array([1.0])

    def objective(model, params, state, x):
        y = params.w * x
        return settings.a * table[0] * (y if y > 0 else 0 * y), state, {}

    ts = scalar(1.0, backend=backend)
    assert [slope(ts, objective, x) for x in (-1.0, 2.0, -1.0, 3.0)] == [0, 4, 0, 6]
    settings.a = 5.0
    assert slope(ts, objective, 1.0) == 5
    table[0] = 2
    assert slope(ts, objective, 1.0) == 10


def test_objectives_made_anew_share_a_tape(monkeypatch):
    monkeypatch.setattr(store, "shared", store.Store(32))  # no recordings from other tests
    ts = network()
    for step in range(5):
        ts.train_step(lg.supervised(losses.mse), regression(4, step))
        ts.train_step(lambda *arguments: MSE(*arguments), regression(4, step))
    assert ts.recordings == 2
    assert "train_step on (float64[4,3], float64[4,2])" in ts.explain()


def test_host_randomness_falls_back():
    def objective(model, params, state, batch):
        return params.w * np.random.uniform(1, 2), state, {}

    ts = scalar()
    with pytest.warns(lg.FallbackWarning) as caught:
        drawn = {float(slope(ts, objective, None)) for _ in range(4)}
        history = ts.fit(objective, epochs=3)
    assert (len(drawn), len(history), ts.step, len(caught)) == (4, 3, 3, 1)


@on_every_backend
def test_batches_of_every_form(backend):
    def objective(model, params, state, batch):
        x = batch["x"] * (batch["scale"] if batch["use"] else 1)
        return params.w * np.sum(x) * len(batch["name"]), state, (x, batch["scale"])

    params = lg.ComponentArray(w=np.ones((), np.float32))
    ts = lg.TrainState(None, params, None, optim.SGD(0.1), backend=backend)
    base = {"x": np.arange(3.0), "scale": 2.0, "use": True, "name": "a"}
    changes = [
        ({}, 6),
        ({"scale": 3.0}, 9),
        ({"scale": np.float64(4)}, 12),
        ({"use": False}, 3),
        ({"name": "ab"}, 12),
        ({"x": np.arange(6.0)[::-2]}, 18),
        ({"x": np.arange(4, dtype=np.float16)}, 12),
        ({"x": np.arange(3, dtype=">f8")}, 6),
        ({}, 6),
    ]
    for change, expected in changes:
        grads, _, (x, scale) = ts.compute_gradients(objective, base | change)
        assert (grads.w, x.dtype, type(scale)) == (expected, np.float32, np.float32)


@on_every_backend
def test_state_may_change_its_structure(backend):
    def objective(model, params, state, x):
        seen = x if state["seen"] is None else np.concatenate([state["seen"], x])[-4:]
        state = {"seen": seen, "calls": state["calls"] + 1, "phase": "warm"}
        return params.w * np.sum(seen), state, {}

    ts = scalar(0.0, 1, {"seen": None, "calls": 0, "phase": "cold"}, backend=backend)
    batch = np.ones(2)
    for _ in range(2):
        ts.train_step(objective, batch)
    ts.fit(objective, batch, epochs=3)
    batch[:] = 9
    assert_same(ts.state, {"seen": np.ones(4), "calls": 5, "phase": "warm"})
    assert ts.params.w == -(2 + 4 * 4)


@on_every_backend
def test_an_objective_may_write_into_its_arguments(backend):
    def objective(model, params, state, x):
        x *= params.w
        params.w[...] = 100
        state["total"] += x
        return np.sum(x), state, {}

    batch, state = np.array([1.0, 2.0]), {"total": np.zeros(2)}
    ts = scalar(1.0, 0.25, state, backend=backend)
    assert [ts.train_step(objective, batch)[0] for _ in range(2)] == [3, 0.75]
    assert (ts.params.w, ts.state["total"].tolist()) == (-0.5, [1.25, 2.5])
    assert (batch.tolist(), state["total"].tolist()) == ([1, 2], [0, 0])


@on_every_backend
def test_any_tree_of_parameters(backend):
    def objective(model, params, state, batch):
        return np.sum(params["a"][0] * params["b"]) + np.sum(params["c"].x), state, {}

    ones = np.ones(2, np.float32)
    params = {"a": [ones, ones], "b": 2.0, "c": lg.ComponentArray(x=ones, y=ones).tie("x", "y")}
    ts = lg.TrainState(None, params, {}, optim.SGD(0.5), backend=backend, frozen="c.y")
    ts.train_step(objective, None)
    assert_same(ts.params, {"a": [0 * ones, ones], "b": np.float32(1), "c": params["c"]})


def test_snapshots_are_read_only_copies():
    ts = network(NOISY)
    snapshots = everything(ts)
    kept = copy.deepcopy(snapshots)
    ts.train_step(MSE, regression(4))
    assert_same(snapshots, kept)
    for array in (ts.params.layer_0.bias, ts.state["layer_1"]["running_mean"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(AttributeError):
        ts.step = 0


@on_every_backend
@pytest.mark.parametrize("chained", [False, True])
def test_adjust(backend, chained):
    sgd = optim.chain(optim.ClipNorm(5.0), optim.SGD(0.1)) if chained else optim.SGD(0.1)
    ts = lg.TrainState(None, lg.ComponentArray(w=1.0), {}, sgd, backend=backend)
    ts.train_step(linear, 1.0)
    ts.adjust(lr=0.01)
    with pytest.raises(ValueError, match="speed"):
        ts.adjust(lr=1.0, speed=2)
    ts.train_step(linear, 1.0)
    assert ts.params.w == pytest.approx(0.89)
    assert ts.recordings <= 1
    ts.adjust(lr=lambda step: 0.1 * step)
    ts.train_step(linear, 1.0)
    assert ts.params.w == pytest.approx(0.69)


@on_every_backend
def test_frozen_entries_keep_their_bits(backend):
    ts = network(optimizer=optim.AdamW(0.1, weight_decay=0.5), backend=backend, frozen=["layer_0"])
    names = [name for name, _ in ts.params.axes.spans()]
    for frozen in (("layer_0",), ("layer_1.bias", "layer_0.weight"), (), ("layer_0",)):
        if ts.step:
            ts.frozen = list(frozen)
        before = ts.params
        ts.train_step(MSE, regression(4))
        kept = {name for name in names if ts.params[name].tobytes() == before[name].tobytes()}
        assert kept == {name for name in names if name.startswith(frozen)}
    with pytest.raises(ValueError, match="layer_7"):
        ts.frozen = ["layer_7"]
    assert ts.frozen == ("layer_0",)
    # In the last step, the entries of layer_1 have had different numbers of updates.
    assert ts.recordings <= 4


@dataclasses.dataclass(frozen=True)
class Lazy(optim.Optimizer):
    """Its state starts as None, and it writes into what it is given."""

    lr: float

    def init(self, params):
        return None

    def update(self, grads, opt_state, params, step):
        if opt_state is None:
            opt_state = 0 * grads
        opt_state += grads * (step + 1)
        return -self.lr * opt_state, opt_state


@on_every_backend
def test_a_users_optimiser(backend, tmp_path):
    ts, other = (
        lg.TrainState(None, lg.ComponentArray(w=0.0), {}, Lazy(1), backend=backend) for _ in "ab"
    )
    ts.fit(linear, 1.0, epochs=3)
    ts.save(tmp_path / "file")
    other.restore(tmp_path / "file")
    assert (other.params.w, other.opt_state.w) == (-(1 + 3 + 6), 6)


@on_every_backend
def test_pickles_and_copies_go_their_own_way(backend):
    ts = network(NOISY, backend=backend, frozen=["layer_0.bias"])
    ts.train_step(MSE, regression(4))
    ts.adjust(lr=0.5)
    clone, objective = pickle.loads(pickle.dumps((ts, MSE)))
    for each in (ts, clone, shallow := copy.copy(ts)):
        each.train_step(objective, regression(4, 1))
    assert_same(everything(clone), everything(ts))
    assert_same(everything(shallow), everything(ts))
    assert ts.step == 2


class Trainer:
    def __init__(self):
        self.ts, self.teacher, self.weight = network(), network(seed=1), 2.0

    def distil(self, model, params, state, x):
        prediction, state = self.ts.model(x, params, state)
        return self.weight * losses.mse(prediction, self.teacher.predict(x)), state, {}


def test_an_objective_may_hold_train_states():
    trainer, (x, y) = Trainer(), regression(4)
    for step in range(6):
        if step == 3:
            trainer.teacher.train_step(MSE, (x, y))
        expected = 2 * np.mean((trainer.ts.predict(x) - trainer.teacher.predict(x)) ** 2)
        assert trainer.ts.train_step(trainer.distil, x)[0] == pytest.approx(expected, rel=1e-5)
    assert trainer.ts.recordings <= 3


@pytest.mark.filterwarnings("ignore::lumigrad.FallbackWarning")
def test_an_objective_that_reads_the_step_is_never_stale():
    ts = scalar(0.0, 1)
    ts.fit(lambda model, params, state, batch: (params.w * ts.step, state, {}), epochs=6)
    assert ts.params.w == -15
