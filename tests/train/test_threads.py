"""Other threads see whole steps only."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lumigrad as lg
from lumigrad import optim
from tests.train.helpers import on_every_backend


def count(model, params, state, batch):
    return np.sum(params), state + 1, {}


def counter(backend):
    return lg.TrainState(None, np.zeros(5000), 0, optim.SGD(1.0), backend=backend)


@on_every_backend
def test_saving_reading_and_stepping_during_fit(backend, tmp_path):
    ts, epochs = counter(backend), 100_000 if backend == "compiled" else 300
    with ThreadPoolExecutor(1) as pool:
        running, extra = pool.submit(ts.fit, count, epochs=epochs), 0
        while not (running.done() and extra):
            ts.save(tmp_path / "file")
            saved, clone = lg.load(tmp_path / "file"), copy.copy(ts)
            assert set(saved["params"]) == {-saved["step"]} == {-saved["state"]}
            assert set(clone.params) == {-clone.step} and len(set(ts.params)) == 1
            ts.train_step(count, None)
            extra += 1
        assert len(running.result()) == epochs
    assert set(-ts.params) == {ts.step} == {ts.state} == {epochs + extra}


@on_every_backend
def test_no_step_is_lost_between_threads(backend):
    ts = counter(backend)
    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(lambda _: ts.train_step(count, None)[0], range(200)))
    assert sorted(losses, reverse=True) == [-5000 * step for step in range(200)]
