import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn, optim
from tests.files.helpers import assert_same
from tests.train.helpers import MSE, NOISY, everything, network, on_every_backend, regression


def scheduled(seed=0):
    return network(NOISY, optim.Adam(lambda step: 0.01 * 0.99**step), seed=seed)


def train(ts, epochs):
    ts.fit(MSE, regression(35), epochs=epochs, batch_size=8, rng=3)
    return ts


def resume(path):
    ts = scheduled(seed=1)
    ts.restore(path)
    train(ts, 10).save(path)


def test_resuming_in_a_new_process_gives_the_same_bits(tmp_path):
    path = tmp_path / "checkpoint"
    train(scheduled(), 10).save(path)
    code = f"from tests.train.test_checkpoints import resume; resume({str(path)!r})"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
    ts = train(scheduled(), 20)
    names = ("params", "state", "opt_state", "step")
    assert_same(lg.load(path), {name: getattr(ts, name) for name in names})


@on_every_backend
def test_what_changed_since_construction_is_restored(backend, tmp_path):
    ts, other = (network(NOISY, backend=backend, nonfinite="skip", seed=seed) for seed in (0, 1))
    x, y = regression(4)
    ts.train_step(MSE, (x, y * np.nan))
    ts.adjust(lr=0.3, betas=(0.5, 0.6))
    ts.frozen = ["layer_0"]
    ts.state = lg.testmode(ts.state, only="layer_2")
    ts.save(tmp_path / "file")
    other.adjust(eps=1.0)
    other.restore(tmp_path / "file")
    for each in (ts, other):
        each.train_step(MSE, (x, y))
    assert_same(everything(other), everything(ts))
    recordings = ts.recordings
    ts.restore(tmp_path / "file")
    ts.train_step(MSE, (x, y))
    assert_same(everything(ts), everything(other))
    assert (other.frozen, ts.recordings) == (("layer_0",), recordings)


def like_noisy(width):
    return nn.Chain(nn.Dense(3, width), nn.BatchNorm(width), np.tanh, nn.Dense(width, 2))


def truncated(path):
    network(NOISY).save(path)
    path.write_bytes(path.read_bytes()[:-1])


def altered(path):
    network(NOISY).save(path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x55")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (truncated, "truncated"),
        (altered, "altered"),
        (lambda path: lg.save(path, {"params": 1}), "not a checkpoint"),
        (
            lambda path: network(like_noisy(4)).save(path),
            r"another model.*layer_0.weight.*\(4, 3\)",
        ),
        (lambda path: network(like_noisy(5)).save(path), "another model.*state.layer_2.*absent"),
        (lambda path: network(NOISY, dtype=np.float64).save(path), "another model.*float64"),
        (lambda path: network(NOISY, optim.AdamW()).save(path), "another optimiser.*AdamW"),
        (lambda path: network(NOISY, optim.Adam(amsgrad=True)).save(path), "another optimiser"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(write, message, tmp_path):
    ts = network(NOISY, seed=1)
    before = everything(ts)
    write(tmp_path / "file")
    with pytest.raises(lg.LumigradError, match=message):
        ts.restore(tmp_path / "file")
    assert_same(everything(ts), before)


def test_pickles_of_the_first_release_train_on():
    """That release pickled a run with a frozen bias and an adjusted rate, and its next losses."""
    data = Path(__file__).with_name("version_1_run.pickle").read_bytes()
    ts, objective, stopping, history, batch, losses = pickle.loads(data)
    assert (ts.step, ts.lr, ts.frozen, len(history)) == (3, 0.05, ("layer_0.bias",), 3)
    np.testing.assert_allclose([ts.train_step(objective, batch)[0] for _ in losses], losses)
    assert len(ts.fit(objective, batch, epochs=2, callbacks=[stopping])) == 2
    assert_same(everything(pickle.loads(pickle.dumps(ts))), everything(ts))
