import io
import itertools
import os
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import optim
from lumigrad._train.shuffling import shuffled
from tests.files.helpers import assert_same
from tests.train.helpers import (
    BACKENDS,
    MSE,
    NOISY,
    assert_close,
    everything,
    network,
    on_every_backend,
    regression,
    scalar,
)


def remember(model, params, state, rows):
    """Keeps the last 64 rows that it saw, and each batch's size."""
    seen = np.concatenate([state["seen"], rows])[-64:]
    sizes = np.concatenate([state["sizes"][1:], [len(rows)]])
    return np.mean(rows) + 0 * params.w, {"seen": seen, "sizes": sizes}, {"largest": np.max(rows)}


def rememberer(**options):
    return scalar(state={"seen": np.full(64, -1), "sizes": np.zeros(8, int)}, **options)


@on_every_backend
@pytest.mark.parametrize(
    ("rows", "drop_last", "sizes"),
    [(8, False, [4, 4]), (10, False, [4, 4, 2]), (9, False, [4, 5]), (5, False, [5]),
     (1, False, [1]), (9, True, [4, 4])],
)  # fmt: skip
def test_batches_in_order(backend, rows, drop_last, sizes):
    ts = rememberer(backend=backend)
    options = {"batch_size": 4, "shuffle": False, "drop_last": drop_last}
    history = ts.fit(remember, np.arange(rows), epochs=2, **options)
    used = sum(sizes)
    assert ts.state["sizes"][-2 * len(sizes) :].tolist() == 2 * sizes
    assert ts.state["seen"][-2 * used :].tolist() == 2 * list(range(used))
    assert history.loss == pytest.approx([(used - 1) / 2] * 2)
    largest = np.average(np.cumsum(sizes) - 1, weights=sizes)
    assert history.stats == {"largest": pytest.approx([largest] * 2)}
    assert (history.stats[-1], history.val_loss) == ({"largest": pytest.approx(largest)}, [])


@pytest.mark.parametrize("rows", [16, 19])
def test_shuffling_depends_on_rng_and_step_alone(rows):
    def orders(backend="compiled", splits=(3,), **options):
        ts = rememberer(backend=backend)
        for epochs in splits:
            ts.fit(remember, np.arange(rows), epochs=epochs, batch_size=4, **options)
        return ts.state["seen"][-3 * rows :].reshape(3, rows).tolist()

    expected = orders()
    assert all(sorted(order) == list(range(rows)) for order in expected)
    assert len({tuple(order) for order in [*expected, range(rows)]}) == 4
    assert expected == orders(splits=(1, 2)) == orders("eager") == orders("inplace", (2, 1))
    assert expected == orders(callbacks=[lambda ts, history: None])
    assert expected != orders(rng=1) == orders(rng=np.random.default_rng(1))


@pytest.mark.parametrize("rows", [2, 3, 5, 8, 31, 1000, 2047, 2**31 + 5])
def test_the_order_is_a_well_mixed_permutation(rows):
    count, seed = min(rows, 2047), np.uint32([1, 2])
    orders = np.array([shuffled(np.arange(count), rows, seed, np.int64(e)) for e in range(200)])
    assert all(len(set(order)) == count for order in orders.tolist())
    assert orders.min() >= 0 and orders.max() < rows
    # Where the first row lands, and how far apart neighbours land, are both uniform.
    bins = min(rows - 1, 8)
    gaps = (np.diff(orders) % rows - 1) * bins // (rows - 1)
    expected = np.diff(-(-np.arange(bins + 1) * (rows - 1) // bins)) / (rows - 1) * gaps.size
    assert np.all(np.abs(np.bincount(gaps.ravel()) - expected) <= 5 * np.sqrt(expected))
    assert abs(orders[:, 0].mean() - (rows - 1) / 2) < 0.1 * rows


def test_backends_agree_and_learn():
    results = []
    for backend in BACKENDS:
        ts = network(NOISY, optim.SGD(0.1), np.float64, backend=backend)
        history = ts.fit(MSE, regression(35), epochs=6, batch_size=8, validation=regression(11, 1))
        results.append((history.loss, history.val_loss, everything(ts)))
        assert history.val_loss[-1] < 0.5 * history.val_loss[0]
        x, y = regression(11, 1)
        assert history.val_loss[-1] == pytest.approx(np.mean((ts.predict(x) - y) ** 2))
        assert_close(results[-1], results[0], 1e-10)


@pytest.mark.parametrize("tick", [1e-6, 0.011, 1.0])
def test_the_grouping_of_steps_changes_no_bits(tick, monkeypatch):
    # The clock decides how many steps make one native call, and when their reports are summed.
    clock = SimpleNamespace(perf_counter=itertools.count(0, tick).__next__)
    monkeypatch.setattr("lumigrad._train.epochs.time", clock)
    data, results = regression(32), []
    for splits in ([60], [1] * 60, [7, 53]):
        ts = network(NOISY, dtype=np.float64)
        losses = [ts.fit(MSE, data, epochs=epochs, batch_size=8).loss for epochs in splits]
        results.append((np.concatenate(losses), everything(ts)))
        assert_same(results[-1], results[0])
        assert ts.recordings == 1


def test_the_loop_and_its_shuffling_are_native():
    ts = network(NOISY)
    ts.fit(lambda *arguments: MSE(*arguments), regression(32), epochs=2, batch_size=8)
    assert "fit with batches of 8 rows" in ts.explain()
    assert "outside native code: nothing" in ts.explain()
    assert "promotion" not in ts.explain()


def count_down(model, params, state, batch):
    return params.w, state + 1, {}


def test_many_epochs_share_one_recording():
    ts = scalar(0.0, 1, 0)
    history = ts.fit(count_down, epochs=20_000)
    assert history.loss == list(range(0, -20_000, -1))
    assert (ts.step, ts.recordings, ts.fit(count_down, epochs=0).loss) == (20_000, 1, [])


@on_every_backend
def test_branches_in_the_middle_of_a_run(backend):
    def objective(model, params, state, batch):
        if state % 20 < 15:
            return params.w, state + 1, {"early": state}
        return 2 * params.w, state + 1, {"late": np.ones(2) * state}

    ts = scalar(0.0, 1, 0, backend=backend)
    history, steps = ts.fit(objective, epochs=60), np.arange(60)
    early = steps % 20 < 15
    np.testing.assert_array_equal(history.stats["early"], np.where(early, steps, np.nan))
    np.testing.assert_array_equal(history.stats["late"][15:20], np.c_[15:20, 15:20])
    assert (ts.params.w, len(history.stats["late"])) == (-75, 60)


@on_every_backend
def test_stats_of_any_size(backend):
    def objective(model, params, state, rows):
        return params.w, state, {"rows": rows, "wide": np.mean(rows) * np.ones(9000), "flag": True}

    ts = scalar(backend=backend)
    stats = ts.fit(objective, np.arange(14.0), epochs=2, batch_size=4).stats
    assert (stats["rows"], stats["flag"]) == (pytest.approx([6.5, 6.5]), [1, 1])
    np.testing.assert_allclose(stats["wide"], np.full((2, 9000), 6.5))


@on_every_backend
def test_values_that_are_not_finite(backend):
    def objective(model, params, state, batch):
        return params.w * np.mean(batch["x"]), state, {}

    data = {"x": np.where(np.arange(12) == 9, np.nan, 1)}
    options = {"epochs": 3, "batch_size": 2, "shuffle": False}
    ts = scalar(0.0, 1, backend=backend)
    with pytest.raises(lg.NonFiniteError, match=r"step 4.*data\['x'\] has missing.*row 9"):
        ts.fit(objective, data, **options)
    assert (ts.step, ts.params.w) == (4, -4)
    ts = scalar(0.0, 1, backend=backend, nonfinite="skip")
    assert ts.fit(objective, data, **options).loss == [-2, -7, -12]
    assert (ts.step, ts.skipped) == (15, 3)


@on_every_backend
def test_streams(backend):
    ts, batches = rememberer(backend=backend), [np.arange(3), np.array([5])]
    history = ts.fit(remember, batches=batches, epochs=2, validation=np.array([7, 9]))
    assert (history.loss, history.val_loss, ts.step) == ([2, 2], [8, 8], 4)
    assert (history.val_stats, ts.state["seen"][-1]) == ({"largest": [9, 9]}, 5)
    with pytest.raises(ValueError, match=r"epoch 2.*empty"):
        ts.fit(remember, batches=iter(batches), epochs=2)


@on_every_backend
def test_callbacks_can_steer_and_stop(backend):
    def steer(ts, history):
        ts.adjust(lr=len(history) + 1)
        return len(history) == 3

    ts = scalar(0.0, 1, 0, backend=backend)
    history = ts.fit(count_down, epochs=9, callbacks=[lambda ts, history: "ignored", steer])
    assert (history.loss, ts.params.w) == ([0, -1, -3], -6)


@pytest.mark.parametrize(
    ("epochs", "restore", "expected"), [(20, True, (5, 3)), (20, False, (5, 5)), (4, True, (4, 3))]
)
def test_early_stopping(epochs, restore, expected):
    def objective(model, params, state, target):
        return np.abs(params.w - target), state + 1, {}

    stopper = lg.EarlyStopping(2, restore_best=restore)
    for _ in range(2):
        ts = scalar(0.0, 1, 0)
        history = ts.fit(objective, 100.0, epochs=epochs, validation=3.0, callbacks=[stopper])
        assert (len(history), ts.params.w, ts.state) == (*expected, expected[1])


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs POSIX signals")
def test_ctrl_c_ends_fit_at_a_whole_step():
    ts = scalar(0.0, 1, 0)
    ts.fit(count_down, epochs=2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            ts.fit(count_down, epochs=10**12)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    reached = ts.step
    assert ts.fit(count_down, epochs=1).loss == [-reached]
    assert ts.state == ts.step == reached + 1


def test_progress_shows_on_terminals_only(capsys, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    ts, threads = scalar(0.0, 1, 0, backend="eager"), threading.active_count()
    ts.fit(count_down, epochs=3)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    ts.fit(count_down, epochs=3, progress=False)
    assert not terminal.getvalue()
    ts.fit(count_down, epochs=3)
    assert "3/3" in terminal.getvalue() and "loss=-8" in terminal.getvalue()
    assert threading.active_count() == threads


def test_plot():
    import matplotlib

    matplotlib.use("Agg")
    axes = lg.History([3.0, 2.0], [4.0, 5.0]).plot()
    assert [line.get_ydata().tolist() for line in axes.lines] == [[3, 2], [4, 5]]
    matplotlib.pyplot.close(axes.figure)


@on_every_backend
@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_callback_may_edit_the_data(backend, batch_size):
    def objective(model, params, state, x):
        return np.mean(x) + 0 * params, state, {}

    x = np.zeros(4)[::2]
    ts = lg.TrainState(None, np.float32(0), None, optim.SGD(1), backend=backend)
    options = {"batch_size": batch_size, "callbacks": [lambda ts, history: x.fill(ts.step)]}
    assert ts.fit(objective, x, epochs=3, **options).loss == [0, 1, 2]
