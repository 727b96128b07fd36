"""Training on a device gives what training on the CPU gives."""

import pickle
import signal

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim
from lumigrad._executors.accelerator import executable
from tests.devices.helpers import CPU, assert_on, floats, is_xla
from tests.train.helpers import MSE, everything, network, on_every_backend, regression

MODEL = nn.Chain(nn.Dense(3, 4, bias=False), nn.BatchNorm(4), nn.Dropout(0.25), nn.Dense(4, 2))
DATA = regression(22)


@on_every_backend
def test_steps_their_halves_and_settings(device, backend):
    def train(place):
        optimizer = optim.chain(optim.ClipNorm(1.0), optim.Adam(0.01))
        ts = network(MODEL, optimizer, device=place, backend=backend, frozen=["layer_3.bias"])
        first = ts.params
        results = [
            ts.train_step(MSE, batch) for batch in (DATA, place(tuple(map(floats_of, DATA))))
        ]
        ts.adjust(lr=0.1)
        results.append(ts.compute_gradients(MSE, DATA))
        ts.apply_gradients(results[-1][0])
        ts.params = CPU(ts.params) * 0.5
        results.append(ts.train_step(MSE, DATA))
        return first, results, everything(ts), ts.predict(DATA[0])

    assert_on(device, train(device), train(CPU), 1e-4)


@pytest.mark.parametrize("rule", [optim.Muon(0.02), optim.SOAP(0.02, precondition_frequency=2)])
def test_groups_metrics_a_validation_share_and_the_average(device, rule):
    model = nn.Chain(nn.Dense(3, 3, np.tanh), nn.Dense(3, 2))
    objective = lg.supervised(losses.cross_entropy, metrics={"accuracy": losses.accuracy})
    data = DATA[0], DATA[1].argmax(1)

    def train(place):
        optimizer = optim.groups({"*.bias": optim.Adam(0.01), "layer_0": rule, "*": optim.SGD(0.1)})
        ts = network(model, optimizer, device=place, average=0.9, frozen="*0.bias")
        history = ts.fit(objective, data, epochs=2, batch_size=8, validation=6 / 22)
        assert ts.lr == {"*.bias": 0.01, "layer_0": 0.02, "*": 0.1}
        return (ts.params, ts.averaged_params), np.array(list(history.curves().values()))

    (ours, curves), (expected, expected_curves) = train(device), train(CPU)
    assert_on(device, ours, expected, 1e-3)
    np.testing.assert_allclose(curves, expected_curves, atol=1e-3)


def floats_of(array):
    return array.astype(np.float32)


@pytest.mark.parametrize("source", ["host", "device", "stream"])
def test_fit_and_predict(device, source):
    def train(place):
        data = tuple(map(floats_of, DATA))
        options = {"data": place(data) if source == "device" else data, "batch_size": 8}
        if source == "stream":
            options = {"batches": place.batches([data, data])}

        def edit(ts, history):
            options.get("data", data)[1][:5] *= 0.5

        ts = network(device=place)
        callbacks = [edit, lg.EarlyStopping(5)]
        history = ts.fit(
            MSE, epochs=3, validation=DATA, callbacks=callbacks, progress=False, **options
        )
        output = lg.predict(ts.model, place(floats_of(DATA[0])), ts.params, ts.state, batch_size=11)
        return history.loss + history.val_loss, (everything(ts), output)

    (history, results), (expected_history, expected) = train(device), train(CPU)
    assert history == pytest.approx(expected_history, 1e-4)
    assert_on(device, results, expected, 1e-4)


def classify(model, params, state, batch):
    x, labels = batch
    logits, state = model(x, params, state)
    loss = losses.cross_entropy(logits, labels)
    return (2 * loss if x[0, 0] > 100 else loss), state, {"loss": loss}


@on_every_backend
def test_a_step_is_atomic(device, backend):
    x, labels = DATA[0], np.arange(22) % 2
    ts = network(device=device, backend=backend)
    for _ in range(3):
        ts.train_step(classify, (x, labels))
    before = CPU(everything(ts))
    with pytest.raises(lg.NonFiniteError, match="step 3: the loss is nan"):
        ts.train_step(classify, (x * np.nan, labels))
    with pytest.raises(lg.LumigradError, match="7"):
        ts.train_step(classify, (x, labels * 7))
    assert_on(device, everything(ts), before, 0)
    loss, stats = ts.train_step(classify, (x + 200, labels))
    assert (ts.step, float(loss)) == (4, 2 * float(stats["loss"]))


def test_a_guard_inside_fit_and_skipped_steps(device):
    def objective(model, params, state, batch):
        loss = np.sum(params.w**2) * (1 if params.w[0] > 0.5 else np.nan)
        return loss, state, {}

    def train(place):
        params = lg.ComponentArray(w=floats(1))
        ts = lg.TrainState(None, place(params), None, optim.SGD(0.05), nonfinite="skip")
        ts.fit(objective, epochs=20, progress=False)
        assert (ts.device, ts.step, ts.skipped) == (place, 7, 13)
        return ts.params

    assert_on(device, train(device), train(CPU))


def test_an_interrupt_waits_for_the_commit(device, monkeypatch):
    ts, reference = network(device=device), network()
    for trainer in (ts, reference, reference):
        trainer.train_step(MSE, DATA)
    store = executable._store

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        store(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executable, "_store", interrupted)
        ts.train_step(MSE, DATA)
    assert_on(device, everything(ts), everything(reference), 1e-4)


def test_a_checkpoint_moves_between_devices(device, tmp_path):
    path, reference = tmp_path / "checkpoint", network(MODEL)
    reference.save(path)
    for place in (device, CPU, lg.device("torch:cpu")):
        ts = network(MODEL, seed=5, device=place)
        ts.restore(path)
        ts = pickle.loads(pickle.dumps(ts))
        for trainer in (ts, reference):
            trainer.train_step(MSE, DATA)
        assert_on(place, everything(ts), everything(reference), 1e-4)
        ts.save(path)


def test_snapshots_outlive_the_buffers_that_a_step_gives_up(device):
    ts = network(device=device)
    snapshot, buffer = ts.params, ts._engine.buffers.values[0].data
    expected = CPU(snapshot)
    ts.train_step(MSE, DATA)
    assert_on(device, snapshot, expected, 0)
    with pytest.raises(ValueError, match="read-only"):
        snapshot[0] = 1
    if is_xla(device):
        assert buffer.is_deleted()
        assert "as one XLA program" in ts.explain()


def test_a_batch_on_another_device_is_refused():
    batch = lg.device("xla:0")(DATA)
    for name in ("cpu", "torch:cpu"):
        with pytest.raises(ValueError, match=f"on {name}, got some on xla:0"):
            network(device=name).train_step(MSE, batch)
