"""The backends against PyTorch and against each other."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, ops, optim
from tests.files.helpers import assert_same
from tests.train.helpers import BACKENDS, NOISY, assert_close, everything, network, regression


@pytest.mark.parametrize("size", [1, 3, 17, 130])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-11)])
def test_step_by_step_with_pytorch(size, dtype, tolerance):
    import torch

    model = nn.Chain(nn.Dense(size, 17, np.tanh), nn.Dense(17, size))
    states = [network(model, optim.Adam(1e-3), dtype, backend=backend) for backend in BACKENDS]
    entries = [states[0].params[f"layer_{i}.{name}"] for i in (0, 1) for name in ("weight", "bias")]
    weights = [torch.tensor(entry, requires_grad=True) for entry in entries]
    adam = torch.optim.Adam(weights, 1e-3)
    objective, rng = lg.supervised(losses.mse), np.random.default_rng(size)
    for _ in range(100):
        x, y = rng.normal(size=(2, size, size)).astype(dtype)
        hidden = torch.tanh(torch.from_numpy(x) @ weights[0].T + weights[1])
        expected = ((hidden @ weights[2].T + weights[3] - torch.from_numpy(y)) ** 2).mean()
        adam.zero_grad()
        expected.backward()
        adam.step()
        flat = torch.cat([weight.detach().ravel() for weight in weights]).numpy()
        for ts in states:
            loss, stats = ts.train_step(objective, (x, y))
            assert (type(loss), stats) == (dtype, {})
            np.testing.assert_allclose(loss, expected.item(), rtol=tolerance, atol=tolerance)
            np.testing.assert_allclose(ts.params.data, flat, rtol=0, atol=tolerance)
    assert [(ts.step, ts.recordings) for ts in states] == [(100, 1), (100, 0), (100, 0)]


def with_stats(model, params, state, batch):
    x, y = batch
    prediction, state = model(x, params, state)
    stats = {"errors": np.abs(prediction - y).mean(axis=0), "rows": len(x), "name": "mse"}
    return losses.mse(prediction, y), state, {**stats, "positive": (prediction > 0).sum()}


def test_state_stats_and_mode_switches():
    states = [network(NOISY, optim.SGD(0.05, 0.9), np.float64, backend=b) for b in BACKENDS]
    for step in range(12):
        results = []
        for ts in states:
            ts.state = (lg.testmode if step % 4 == 2 else lg.trainmode)(ts.state)
            before = ts.state
            loss, stats = ts.train_step(with_stats, regression(17, step))
            assert (stats.pop("name"), stats["rows"]) == ("mse", 17)
            if step % 4 == 2:
                assert_same(ts.state, before)
            results.append((loss, stats, everything(ts)))
        for result in results[1:]:
            assert_close(result, results[0], 1e-10)
    assert states[0].recordings == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_halves_make_a_whole_step(backend):
    whole, halves = (
        network(NOISY, optim.SGD(0.05, 0.9), np.float64, backend=backend) for _ in "ab"
    )
    for step in range(3):
        before = halves.params
        grads, loss, _ = halves.compute_gradients(with_stats, regression(17, step))
        assert (halves.step, grads.axes) == (step, before.axes)
        assert_same(halves.params, before)
        assert halves.apply_gradients(grads) is None
        assert_close(loss, whole.train_step(with_stats, regression(17, step))[0], 1e-12)
        assert_close(everything(halves), everything(whole), 1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_dropout_masks_follow_the_state(backend):
    def objective(model, params, state, batch):
        key, use = lg.random.split(state)
        return params.w**2, key, ops.dropout(use, np.ones(64), 0.5)

    first = lg.random.key(0)
    ts = lg.TrainState(None, lg.ComponentArray(w=1.0), first, optim.SGD(0.1), backend=backend)
    masks = [ts.train_step(objective, None)[1] for _ in range(2)]
    ts.state = first
    assert not np.array_equal(*masks)
    assert np.array_equal(ts.train_step(objective, None)[1], masks[0])
