import sys

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, ops, optim
from tests.files.helpers import assert_same
from tests.train.helpers import (
    MSE,
    NOISY,
    assert_close,
    everything,
    network,
    on_every_backend,
    regression,
    scalar,
)

X, Y = regression(4)
STEPS = [
    (MSE, (X[:, :2], Y), ValueError, "layer_0"),
    (MSE, X, TypeError, r"pair \(x, y\)"),
    (MSE, (X * np.nan, Y), lg.NonFiniteError, "step 1: the loss is nan"),
    (MSE, (X, Y * np.inf), lg.NonFiniteError, "the loss is inf"),
    (MSE, (X, np.array(["a"] * 4)), TypeError, r"batch\[1\].*text"),
    (lambda m, p, s, b: (p.data**2, s, {}), None, ValueError, "must be a scalar"),
    (lambda m, p, s, b: np.sum(p.data), None, TypeError, r"\(loss, state, stats\), got one number"),
    (lambda m, p, s, b: (np.sum(p.data), s), None, TypeError, "a tuple of 2"),
    (lambda m, p, s, b: (s, np.sum(p.data), {}), None, TypeError, "its loss is a dict"),
    (
        lambda m, p, s, b: (np.sqrt(np.sum(0 * p.layer_3.bias)), s, {}),
        None,
        lg.NonFiniteError,
        r"gradient of 'layer_3\.bias' holds nan",
    ),
    (lambda m, p, s, b: (np.sum(p.data), {"a": 1.0}, s), None, TypeError, "state came last"),
    (lambda m, p, s, b: (np.sum(p.data), None, {}), None, TypeError, "would be lost"),
    (losses.mse, None, TypeError, r"called as objective\(model"),
    ((X, Y), MSE, TypeError, "expected a function"),
]


@on_every_backend
def test_a_failed_step_changes_nothing(backend):
    ts, twin = network(NOISY, backend=backend), network(NOISY, backend=backend)
    ts.train_step(MSE, (X, Y))
    before = everything(ts)
    for objective, batch, kind, message in STEPS:
        with pytest.raises(kind, match=message) as caught:
            ts.train_step(objective, batch)
        assert isinstance(caught.value, lg.LumigradError)
        assert_same(everything(ts), before)
    for each in (twin, twin, ts):
        each.train_step(MSE, (X, Y))
    assert_same(everything(ts), everything(twin))


@on_every_backend
def test_bad_halves_and_assignments_change_nothing(backend):
    ts = network(NOISY, backend=backend)
    before, other = everything(ts), network().params
    with pytest.raises(lg.NonFiniteError):
        ts.compute_gradients(MSE, (X, Y * np.nan))
    with pytest.raises(lg.NonFiniteError):
        ts.apply_gradients(ts.params + np.inf)
    with pytest.raises(ValueError, match="layout"):
        ts.apply_gradients(other)
    with pytest.raises(ValueError, match="layout"):
        ts.params = other
    with pytest.raises(ValueError, match="shape"):
        ts.params = np.ones(3)
    assert_same(everything(ts), before)


@on_every_backend
def test_a_bad_index_on_a_replay(backend):
    def objective(model, params, state, index):
        return np.sum(ops.gather(params, index)), state + 1, {}

    ts = lg.TrainState(None, np.zeros(4), 0, optim.SGD(1), backend=backend)
    ts.train_step(objective, np.array([3]))
    with pytest.raises(IndexError):
        ts.train_step(objective, np.array([4]))
    assert (ts.params.tolist(), ts.state, ts.step) == ([0, 0, 0, -1], 1, 1)


@on_every_backend
def test_skipping(backend):
    def objective(model, params, state, x):
        return params.w + x, state + 1, {"x": x}

    ts = scalar(0.0, 1, 0, backend=backend, nonfinite="skip")
    results = [ts.train_step(objective, x) for x in (1.0, np.inf, 2.0)]
    assert results == [(1, {"x": 1}), (np.inf, {"x": np.inf}), (1, {"x": 2})]
    ts.apply_gradients(ts.compute_gradients(objective, np.nan)[0])
    assert (ts.params.w, ts.state, ts.step, ts.skipped) == (-2, 2, 2, 2)


@on_every_backend
def test_skipping_a_step_that_would_change_the_states_structure(backend):
    ts = scalar(0.0, 1, backend=backend, nonfinite="skip")
    for x, state in ((np.nan, None), (1.0, 1.0)):
        ts.train_step(lambda model, params, state, x: (params.w * x, x, {}), x)
        assert ts.state == state
    assert (ts.params.w, ts.step, ts.skipped) == (-1, 1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "fast"}, "'compiled' or 'eager' or 'inplace'"),
        ({"nonfinite": "ignore"}, "'raise' or 'skip'"),
        ({"optimizer": optim.Adam}, "instance"),
        ({"params": {"w": np.arange(2)}}, "at 'w'.*int64"),
        ({"frozen": ["v"]}, "no 'v'.*has w"),
        ({"frozen": [0]}, "dotted paths"),
    ],
)
def test_bad_arguments(options, message):
    arguments = {"params": {"w": np.ones(2)}, "state": {}, "optimizer": optim.Adam()} | options
    with pytest.raises(lg.LumigradError, match=message):
        lg.TrainState(None, **arguments)


@on_every_backend
def test_an_interrupt_at_any_line_leaves_a_whole_step(backend):
    def objective(model, params, state, batch):
        return params.w, state + 1, {}

    def interrupt(frame, event, argument):
        nonlocal countdown
        if "_train" not in frame.f_code.co_filename or frame.f_code.co_name == "<genexpr>":
            return None
        countdown -= 1
        if countdown == 0:
            raise KeyboardInterrupt
        return interrupt

    ts, previous = scalar(0.0, 1, 0, backend=backend), sys.gettrace()
    ts.train_step(objective, None)
    for lines in range(1, 10_000):
        countdown = lines
        sys.settrace(interrupt)
        try:
            ts.train_step(objective, None)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(previous)
        assert ts.step == ts.state == -ts.params.w
        if countdown > 0:
            break
    assert lines > 5 and ts.step > 1


@on_every_backend
def test_running_out_of_memory_changes_nothing(backend):
    def all_triples(model, params, state, x):
        y, state = model(x, params, state)
        triples = np.cumsum(np.broadcast_to(y[:, 0], (len(y),) * 3), axis=0)
        return np.mean(np.tanh(triples)), state, {}

    ts, twin = network(NOISY, backend=backend), network(NOISY, backend=backend)
    ts.train_step(all_triples, X)
    before = everything(ts)
    huge = np.tile(X, (1 << 14, 1))  # its triples would not fit in the address space
    with pytest.raises(MemoryError):
        ts.train_step(all_triples, huge)
    with pytest.raises(MemoryError):
        ts.fit(all_triples, huge, epochs=2)
    assert_same(everything(ts), before)
    ts.train_step(all_triples, X)
    twin.fit(all_triples, X, epochs=2)
    assert_close(everything(ts), everything(twin), 1e-6)


def test_parameters_and_gradients_may_come_as_dicts():
    ts = network(optimizer=optim.SGD(1.0))
    start = ts.params
    ts.params = (3 * start).to_dict()
    ts.apply_gradients(start.to_dict())
    np.testing.assert_allclose(ts.params, 2 * start, rtol=1e-6)
    with pytest.raises(ValueError, match="layout"):
        ts.params = {"layer_0": start.layer_0}


def test_frozen_names_itself_and_takes_none():
    ts = network(frozen="layer_0")
    with pytest.raises(ValueError, match=r"frozen: .*'layer_9'"):
        ts.frozen = ["layer_9"]
    ts.frozen = None
    assert ts.frozen == ()
