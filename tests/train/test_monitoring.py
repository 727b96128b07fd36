"""Metrics, `evaluate`, a validation share, monitors, and the history of an interrupted run."""

import io
import logging
import signal
import sys

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim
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


@on_every_backend
def test_metrics_are_stats_and_evaluate_is_what_validation_computes(backend):
    x, y = regression(23)
    labels = y.argmax(1) ^ (np.arange(23) % 4 == 0)
    objective = lg.supervised(losses.cross_entropy, metrics={"accuracy": losses.accuracy})
    ts = network(NOISY, backend=backend)
    history = ts.fit(objective, (x, labels), epochs=2, batch_size=10, validation=(x, labels))
    before = everything(ts)
    loss, stats = ts.evaluate(objective, (x, labels), batch_size=10)
    assert (loss, stats) == (history.val_loss[-1], history.val_stats[-1])
    assert stats["accuracy"] == pytest.approx(np.mean(ts.predict(x).argmax(1) == labels))
    assert loss == pytest.approx(losses.cross_entropy(ts.predict(x), labels))
    batches = [(x[:10], labels[:10]), (x[10:], labels[10:])]
    for data in ((x, labels), batches, iter(batches)):
        assert ts.evaluate(objective, data)[0] == pytest.approx(loss)
    assert_close(everything(ts), before, 0)
    assert ts.history is history


def test_evaluate_takes_args_and_names_its_mistakes():
    def objective(model, params, state, batch, weight):
        return weight * params.w * np.mean(batch), state, {}

    assert scalar(3.0).evaluate(objective, np.arange(5.0), batch_size=2, args=(2.0,))[0] == 12
    with pytest.raises(lg.LumigradError, match="evaluate: data gave nothing"):
        scalar().evaluate(objective, iter([]))
    with pytest.raises(lg.LumigradError, match="metrics must map names to functions"):
        lg.supervised(losses.mse, metrics=[losses.mae])


def rows_seen(model, params, state, rows):
    seen = np.sum(rows[:, None] == np.arange(20), axis=0) / len(rows)
    return 0 * params.w, state, {"seen": seen}


def sides(ts, data=None, **options):
    history = ts.fit(rows_seen, np.arange(20) if data is None else data, epochs=2, **options)
    return [
        np.flatnonzero(stats["seen"][-1]).tolist() for stats in (history.stats, history.val_stats)
    ]


def test_a_share_of_the_rows_is_held_out_by_rng_alone(tmp_path):
    ts = scalar()
    training, held_out = expected = sides(ts, validation=0.25, batch_size=4, rng=3)
    assert len(held_out) == 5 and sorted(training + held_out) == list(range(20))
    np.save(tmp_path / "rows.npy", np.arange(20))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert sides(ts, mapped, validation=0.25, batch_size=6, rng=3, shuffle=False) == expected
    assert sides(ts, validation=0.25, rng=3) == expected
    assert sides(scalar(backend="eager"), validation=0.25, batch_size=4, rng=3) == expected
    assert sides(ts, validation=0.25, batch_size=4, rng=4) != expected


@pytest.mark.parametrize("share", [0.0, 1.0, 5, -0.2, 0.01, np.nan, True])
def test_a_share_must_leave_rows_on_both_sides(share):
    with pytest.raises(lg.LumigradError, match="share between 0 and 1"):
        sides(scalar(), validation=share)


def test_a_share_needs_rows_of_one_length():
    with pytest.raises(lg.LumigradError, match="held out of batches="):
        network().fit(MSE, batches=[regression(9)], epochs=1, validation=0.2)
    with pytest.raises(lg.LumigradError, match="need one length"):
        network().fit(MSE, (regression(9)[0], regression(8)[1]), epochs=1, validation=0.2)


SCORES = np.array([1, 3, 2, 3.0001, 5, 4, 4, 4, 4, 4, 4, 4])


def scripted(model, params, state, scores):
    """Its stat follows a script, and `w` falls by the learning rate in each step."""
    return params.w, state + 1, {"score": scores[state], "all": scores}


def test_early_stopping_follows_a_stat():
    ts = scalar(0.0, lr=1.0, state=np.int64(0))
    stopping = lg.EarlyStopping(3, monitor="score", mode="max")
    assert len(ts.fit(scripted, SCORES, epochs=12, callbacks=[stopping])) == 8
    assert (stopping.best_epoch, stopping.best_loss, ts.params.w) == (4, 5, -4)


@pytest.mark.parametrize("name", ["score", "val_score"])
def test_a_monitor_reads_the_validation_data_if_there_is_any(name):
    stopping = lg.EarlyStopping(2, monitor=name)
    ts = scalar(state=np.int64(0))
    ts.fit(scripted, SCORES, epochs=11, validation=-SCORES, callbacks=[stopping])
    assert stopping.best_loss == -5


@pytest.mark.parametrize(("patience", "mode"), [(0, "max"), (1, "max"), (2, "min")])
def test_reduce_on_plateau_matches_pytorch(patience, mode):
    import torch

    sgd = torch.optim.SGD([torch.zeros(1)], 1.0)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(sgd, mode, 0.5, patience)
    expected = [plateau.step(score) or sgd.param_groups[0]["lr"] for score in SCORES]
    ts, rates = scalar(0.0, lr=1.0, state=np.int64(0)), []
    reducing = lg.ReduceOnPlateau(patience, 0.5, monitor="score", mode=mode)
    ts.fit(scripted, SCORES, epochs=12, callbacks=[reducing, lambda ts, _: rates.append(ts.lr)])
    assert rates == expected
    assert ts.params.w == -1 - sum(expected[:-1]) and ts.recordings == 1


@pytest.mark.parametrize(
    ("name", "best"), [("accuracy", 4), ("top5_acc", 4), ("inaccuracy", 0), ("acceleration", 0)]
)
def test_an_accuracy_is_maximised_by_default(name, best):
    def objective(model, params, state, scores):
        return 0 * params.w, state + 1, {name: scores[state]}

    stopping = lg.EarlyStopping(3, monitor=name)
    scalar(state=np.int64(0)).fit(objective, SCORES, epochs=12, callbacks=[stopping])
    assert stopping.best_epoch == best


@pytest.mark.parametrize("kind", [lg.EarlyStopping, lg.ReduceOnPlateau])
def test_a_score_with_no_mode_gives_a_warning(kind):
    with pytest.warns(UserWarning, match="'score' rose while the loss fell"):
        scalar(state=np.int64(0)).fit(
            scripted, SCORES, epochs=4, callbacks=[kind(2, monitor="score")]
        )


def test_reduce_on_plateau_scales_a_schedule():
    ts = scalar(0.0, lr=lambda step: 1.0 + step, state=np.int64(0))
    reducing = lg.ReduceOnPlateau(0, 0.5, monitor="score", mode="min")
    ts.fit(scripted, SCORES, epochs=3, callbacks=[reducing])
    assert (ts.params.w, ts.lr, ts.recordings) == (-(1 + 2 + 3 / 2), 4 / 4, 1)


@pytest.mark.parametrize("kind", [lg.EarlyStopping, lg.ReduceOnPlateau])
def test_a_bad_monitor_is_named(kind):
    ts = scalar(state=np.int64(0), backend="eager")
    with pytest.raises(lg.LumigradError, match=r"monitor='scor' is not.*\['score', 'all'\]"):
        ts.fit(scripted, SCORES, epochs=3, callbacks=[kind(1, monitor="scor")])
    with pytest.raises(lg.LumigradError, match="must be one number"):
        ts.fit(scripted, SCORES, epochs=3, callbacks=[kind(1, monitor="all")])
    with pytest.raises(lg.LumigradError, match='"min" or "max"'):
        kind(1, mode="best")


def until_zero(model, params, state, batch):
    """With `scalar(n, lr=1)`, step n fails."""
    return params.w + 0 * np.log(params.w) + 0 * np.sum(batch), state, {"w": params.w}


@on_every_backend
def test_the_history_has_the_epochs_that_finished_before_an_error(backend):
    ts = scalar(47.0, lr=1.0, backend=backend)
    assert len(ts.history) == 0
    with pytest.raises(lg.NonFiniteError):
        ts.fit(until_zero, np.ones(10), epochs=100, batch_size=2)
    assert ts.history.loss == ts.history.stats["w"] == [45.0 - 5 * n for n in range(9)]


def test_an_epoch_whose_validation_fails_is_left_out():
    def batches():
        yield np.ones(2)
        raise OSError("the disk is gone")

    class Validation:
        def __iter__(self):
            return batches() if ts.step == 3 else iter([np.ones(2)])

    ts = scalar(9.0, lr=1.0)
    with pytest.raises(OSError):
        ts.fit(until_zero, np.ones(2), epochs=5, validation=Validation())
    assert ts.history.curves() == {"loss": [9, 8], "val_loss": [8, 7], "w": [9, 8], "val_w": [8, 7]}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_the_history_is_whole_wherever_ctrl_c_comes():
    ts = scalar(1e9, lr=1.0)
    ts.fit(until_zero, np.ones(6), epochs=9, batch_size=2)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for seconds in np.linspace(0.01, 0.06, 8):
            first, w, before = ts.step, float(ts.params.w), ts.history
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            with pytest.raises(KeyboardInterrupt):
                ts.fit(until_zero, np.ones(6), epochs=10**9, batch_size=2)
            if ts.history is not before:
                expected = (w - 1 - 3 * np.arange((ts.step - first) // 3)).tolist()
                assert ts.history.loss == ts.history.stats.get("w", []) == expected
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert ts.step > 100


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def lines(self):
        """What a person sees, where a carriage return makes text overwrite the line."""
        for line in self.getvalue().split("\n"):
            shown = ""
            for part in line.split("\r"):
                shown = part + shown[len(part) :]
            yield shown.rstrip()


def test_a_callback_that_prints_or_logs_does_not_garble_the_bar(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(terminal)])

    def report(ts, history):
        (print if len(history) % 2 else logging.warning)(f"epoch {len(history)}")

    network(nn.Dense(3, 2), optim.SGD(), backend="eager").fit(
        MSE, regression(4), epochs=4, callbacks=[report]
    )
    *printed, bar, _ = terminal.lines()
    assert printed == ["epoch 1", "epoch 2", "epoch 3", "epoch 4"]
    assert bar.startswith("100%") and sys.stdout is terminal


@on_every_backend
def test_the_best_epochs_average_is_restored_with_its_parameters(backend):
    def objective(model, w, state, target):
        return (w - target) ** 2, state, {}

    # Each step halves the way to 8, so w is 4, 6, 7 and its average 2, 4, 5.5.
    ts = lg.TrainState(None, 0.0, None, optim.SGD(0.25), average=0.5, backend=backend)
    history = ts.fit(objective, 8.0, epochs=9, validation=6.0, callbacks=[lg.EarlyStopping(2)])
    assert (len(history), ts.params, ts.averaged_params) == (4, 6, 4)


def test_nan_in_the_padding_is_not_blamed_for_a_failed_step():
    model = nn.Recurrence(nn.GRUCell(1, 1))
    ts = lg.TrainState(model, *lg.setup(model, 0), optim.Adam(), backend="eager")
    values, y = np.ones((3, 4, 1)), np.array([[0], [0], [np.nan]])
    values[0, 2:] = np.nan
    with pytest.raises(lg.NonFiniteError, match=r"data\[1\] has missing.* row 2"):
        ts.fit(MSE, (nn.Padded(values, [2, 4, 3]), y), epochs=1)
    values[1, 3] = np.nan
    with pytest.raises(lg.NonFiniteError, match=r"data\[0\]\.values has missing.* row 1"):
        ts.fit(MSE, (nn.Padded(values, [2, 4, 3]), y), epochs=1)


@pytest.mark.parametrize(
    "optimizer", [optim.Rprop(0.1), optim.chain(optim.ClipNorm(1.0), optim.Rprop(lambda step: 0.1))]
)
def test_lowering_the_rate_of_rprop_says_that_it_has_no_effect(optimizer):
    def slope(model, w, state, batch):
        return 0 * w + 1 + (w - lg.stop_gradient(w)), state, {}  # a flat loss with a gradient

    lowered, untouched = (lg.TrainState(None, 1.0, None, optimizer) for _ in range(2))
    with pytest.warns(UserWarning, match="Rprop's lr is only its first step size"):
        lowered.fit(slope, epochs=4, callbacks=[lg.ReduceOnPlateau(1)])
    untouched.fit(slope, epochs=4)
    assert lowered.params == untouched.params < 1
    with pytest.warns(UserWarning, match="step_sizes"):
        untouched.adjust(lr=0.01)


@pytest.mark.filterwarnings("error")
def test_what_rprop_still_reads_is_adjusted_quietly():
    ts = lg.TrainState(None, 1.0, None, optim.Rprop(0.1))
    ts.adjust(lr=0.5)
    ts.train_step(lambda model, w, state, batch: (w, state, {}))
    ts.adjust(step_sizes=(1e-6, 0.125))
    ts.train_step(lambda model, w, state, batch: (w, state, {}))
    assert ts.params == 1 - 0.5 - 0.125
