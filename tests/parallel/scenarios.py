"""What the ranks run. Each scenario is a test that all ranks enter together."""

import contextlib
import io
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim
from tests.files.helpers import assert_same
from tests.train.helpers import (
    BACKENDS,
    MSE,
    NOISY,
    assert_close,
    everything,
    network,
    regression,
    scalar,
)

SCENARIOS = {}
comm = rank = last = folder = None  # set by `main`, so that pytest itself does not start MPI


def scenario(function):
    SCENARIOS[function.__name__] = function


def on_every_backend(function):
    for backend in BACKENDS:
        SCENARIOS[f"{function.__name__}-{backend}"] = lambda backend=backend: function(backend)


def assert_shared(tree):
    for other in comm.allgather(tree):
        assert_same(other, tree)


def pair(backend, **options):
    """A parallel TrainState whose ranks start apart, and the single process that it must match."""
    options |= {"dtype": np.float64, "backend": backend}
    return network(seed=rank, comm=comm, **options), network(**options)


def own(data, sizes):
    start = sum(sizes[:rank])
    return tuple(array[start : start + sizes[rank]] for array in data)


def with_stats(model, params, state, batch):
    prediction, state = model(batch[0], params, state)
    error = np.abs(prediction - batch[1])
    stats = {"error": error.mean(), "columns": error.mean(axis=0)}
    return losses.mse(prediction, batch[1]), state, stats


def pull(model, params, state, batch):
    return np.mean((params.w - batch) ** 2), state, {}


@scenario
def groups_metrics_and_the_average_match_one_process():
    rules = optim.groups({"*.bias": optim.Adam(0.01), "*": optim.Muon(0.02)})
    objective, data = lg.supervised(losses.mse, metrics={"mae": losses.mae}), regression(20)

    def train(ts, rng):
        plateau = lg.ReduceOnPlateau(0, 0.5, monitor="mae", mode="max")
        options = {"batch_size": 8, "validation": 0.2, "callbacks": [plateau], "rng": rng}
        curves = ts.fit(objective, data, epochs=3, **options).curves()
        return curves, ts.evaluate(objective, data), ts.averaged_params, ts.lr

    ts, alone = pair("compiled", optimizer=rules, average=0.9)
    assert_close(train(ts, rank), train(alone, 0), 1e-10)
    assert ts.lr["*"] < 0.02
    assert_shared(ts.averaged_params)


@on_every_backend
def unequal_and_empty_shards_match_the_joined_batch(backend):
    ts, alone = pair(backend, optimizer=optim.chain(optim.ClipNorm(0.1), optim.Adam(0.01)))
    assert_same(ts.params, alone.params)
    for seed, sizes in enumerate([(7, 3, 3), (3, 7, 0), (0, 7, 3), (7, 0, 0)]):
        data = regression(sum(sizes[: comm.size]), seed)
        loss, stats = ts.train_step(with_stats, own(data, sizes))
        expected, expected_stats = alone.train_step(with_stats, data)
        assert_close((loss, stats), (expected, expected_stats), 1e-12)
        assert_close(everything(ts), everything(alone), 1e-10)
        assert_shared((everything(ts), loss))
    with pytest.raises(lg.LumigradError, match="every rank's batch is empty"):
        ts.train_step(with_stats, own(data, (0, 0, 0)))


@on_every_backend
def the_halves_of_a_step(backend):
    ts, alone = pair(backend, frozen="layer_0.bias")
    sizes = (5, 2, 4)[: comm.size]
    data = regression(sum(sizes))
    found, expected = (
        ts.compute_gradients(MSE, own(data, sizes)),
        alone.compute_gradients(MSE, data),
    )
    assert_close(found, expected, 1e-12)
    ts.apply_gradients(found[0])
    alone.apply_gradients(expected[0])
    ts.apply_gradients(found[0] * (rank + 1))
    alone.apply_gradients(expected[0] * (comm.size + 1) / 2)
    assert_close(everything(ts), everything(alone), 1e-10)
    with pytest.raises(lg.NonFiniteError):
        ts.apply_gradients(found[0] * (np.nan if rank == last else 1))
    assert_shared(everything(ts))


@on_every_backend
def trees_of_parameters(backend):
    def objective(model, params, state, x):
        return np.mean((x @ params["w"] + params["b"]) ** 2), state, {"rows": x[:, 0]}

    params, x = {"w": np.ones((3, 2)), "b": np.float32(1)}, regression(4 * comm.size)[0]
    ts, alone = (
        lg.TrainState(None, params, {}, optim.SGD(0.1), backend=backend, comm=given)
        for given in (comm, None)
    )
    _, stats = ts.train_step(objective, x[rank :: comm.size])
    alone.train_step(objective, x)
    assert_close(ts.params, alone.params, 1e-6)
    assert_same(stats["rows"], x[rank :: comm.size, 0])


@on_every_backend
def fit_matches_one_process(backend):
    ts, alone = pair(backend)
    data, validation = regression(19), regression(7, seed=1)
    stream = [regression(7, seed) for seed in range(2)]
    for options in (
        {"data": data, "batch_size": 8, "validation": validation},
        {"data": data, "batch_size": 8, "shuffle": False, "drop_last": True},
        {"data": regression(7)},
        {"batches": stream, "validation": stream},
    ):
        found = ts.fit(with_stats, epochs=2, rng=rank, **options)
        expected = alone.fit(with_stats, epochs=2, **options)
        for history in (found, expected):
            history.stats, history.val_stats = dict(history.stats), dict(history.val_stats)
        assert_close(found, expected, 1e-10)
        assert_close(everything(ts), everything(alone), 1e-9)
        assert_shared((found, everything(ts)))


@scenario
def fit_splits_batches_unless_lengths_differ():
    seen = []

    def objective(model, params, state, batch):
        seen.append([len(part) for part in batch])
        return sum(np.mean((params.w - part) ** 2) for part in batch), state, {}

    ts, alone = scalar(backend="eager", comm=comm), scalar(backend="eager")
    for data in [(np.arange(12.0),) * 2, (np.arange(12.0), np.arange(5.0))]:
        for trainer in (ts, alone):
            trainer.fit(objective, data, epochs=1)
    assert seen[::2] == [[12 // comm.size] * 2, [12, 5]]
    assert_close(ts.params, alone.params, 1e-12)


@on_every_backend
def dropout_masks_differ_by_rank_and_step(backend):
    def objective(model, params, state, x):
        y, state = model(x, params, state)
        return np.mean(y), state, {"kept": y != 0}

    model = nn.Chain(nn.Dense(3, 64), nn.Dropout(0.5))
    ts = network(model, backend=backend, comm=comm)
    masks = [ts.train_step(objective, np.ones((2, 3)))[1]["kept"].tobytes() for _ in range(3)]
    assert len({mask for part in comm.allgather(masks) for mask in part}) == 3 * comm.size
    assert_shared(everything(ts))


@on_every_backend
def state_is_shared(backend):
    def objective(model, params, state, x):
        new = {"mean": x.mean(), "count": state["count"] + 1, "carry": x}
        return params.w * x.mean(), state | new, {}

    first = {"mean": 0.0, "count": 0, "carry": None, "key": lg.random.key(rank), "tenth": 0.1}
    ts = scalar(state=first | {"mean": np.float64(0)}, backend=backend, comm=comm)
    for sizes in [(3, 1, 2), (0, 2, 2)]:
        x = np.arange(sum(sizes[: comm.size]), dtype=float)
        (mine,) = own((x,), sizes)
        ts.train_step(objective, mine)
        assert ts.state["mean"] == pytest.approx(x.mean())
        assert not len(mine) or np.array_equal(ts.state["carry"], mine)
    assert (ts.state["count"], ts.state["tenth"]) == (2, 0.1)
    assert_same(ts.state["key"], lg.random.key(0))
    with pytest.raises(lg.LumigradError, match=r"state\.mean is float64\[1\] on rank 0.*'carry'"):
        ts.train_step(lambda m, p, s, x: (p.w, s | {"mean": x}, {}), np.ones(rank + 1))


@on_every_backend
def running_statistics_are_shared(backend):
    ts, alone = pair(backend, model=NOISY)
    sizes = (6, 3, 4)[: comm.size]
    data = regression(sum(sizes))
    ts.train_step(MSE, own(data, sizes))
    alone.train_step(MSE, data)
    assert_close(ts.state["layer_1"]["running_mean"], alone.state["layer_1"]["running_mean"], 1e-12)
    assert_same(ts.state["layer_2"], alone.state["layer_2"])
    ts.fit(MSE, regression(9), epochs=1, batch_size=6)  # no rank may get one of the last 3 rows
    assert_shared(everything(ts))


@on_every_backend
def nan_on_one_rank(backend):
    bad = np.full(2, np.nan if rank == last else 1.0)
    ts = scalar(backend=backend, comm=comm)
    with pytest.raises(lg.NonFiniteError):
        ts.train_step(pull, bad)
    assert (ts.step, ts.params.w) == (0, 3)
    ts.train_step(pull, np.ones(2))
    assert ts.params.w == pytest.approx(2.6)

    ts = scalar(backend=backend, comm=comm, nonfinite="skip")
    ts.train_step(pull, bad)
    ts.apply_gradients(ts.compute_gradients(pull, bad)[0])
    assert (ts.step, ts.skipped, ts.params.w) == (0, 2, 3)
    x = np.ones(4 * comm.size)
    x[0] = np.inf
    history = ts.fit(pull, x, epochs=1, batch_size=2 * comm.size, shuffle=False)
    assert (ts.step, ts.skipped, history.loss) == (1, 3, [4])


@on_every_backend
def an_exception_on_one_rank(backend):
    def failing(model, params, state, batch):
        if rank == last:
            raise ValueError("bad batch " + "é" * 2000)
        return pull(model, params, state, batch)

    ts = scalar(backend=backend, comm=comm)
    message = "bad batch" if rank == last else f"rank {last} raised ValueError: bad batch"
    for call in (ts.train_step, ts.compute_gradients, lambda *given: ts.fit(*given, epochs=2)):
        with pytest.raises(ValueError, match=message):
            call(failing, np.ones(8))
        assert (ts.step, ts.params.w) == (0, 3)
    with pytest.raises(lg.LumigradError, match="must hold numbers"):
        ts.train_step(pull, np.ones(2) if rank else np.array(["a", "b"]))
    ts.train_step(pull, np.ones(2))
    assert ts.params.w == pytest.approx(2.6)


@scenario
def failures_between_the_steps_of_fit():
    def stream():
        yield np.ones(6)
        if rank == last:
            raise OSError("the disk is gone")
        yield np.ones(6)

    ts = scalar(backend="eager", comm=comm)
    with pytest.raises(OSError, match="disk"):
        ts.fit(pull, batches=stream(), epochs=1)
    with pytest.raises(ZeroDivisionError):
        ts.fit(pull, np.ones(6), epochs=3, callbacks=[lambda *_: 1 / rank])
    with pytest.raises(lg.LumigradError, match="epochs must be"):
        ts.fit(pull, np.ones(6), epochs=rank - 1)
    with pytest.raises(lg.LumigradError, match=r"data of 8 rows.*data of 9 rows"):
        ts.fit(pull, np.ones(8 + rank), epochs=1, batch_size=4)
    with pytest.raises(lg.LumigradError, match="same calls"):
        ts.fit(pull, batches=[np.ones(6)] * (1 + rank), epochs=1)
    assert ts.step == 3
    assert_shared(everything(ts))


@on_every_backend
def ctrl_c_on_one_rank(backend):
    ts = scalar(lr=0.001, backend=backend, comm=comm)
    ts.fit(pull, np.ones(6), epochs=1)
    for victim, delay in ((0, 0.03), (last, 0.02), (last, 0.05)):
        if rank == victim:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            ts.fit(pull, np.ones(6), epochs=10**6)
        assert ts.params.w == pytest.approx(1 + 2 * 0.998**ts.step)
        assert_shared(everything(ts))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@scenario
def all_ranks_stop_together():
    ts = scalar(backend="eager", comm=comm)
    callbacks = [lambda ts, history: len(history) == 3] if rank == last else []
    assert len(ts.fit(pull, np.ones(6), epochs=9, callbacks=callbacks)) == ts.step == 3
    results = []
    for ts in (scalar(backend="eager", comm=comm), scalar(backend="eager")):
        options = {"validation": np.arange(5.0), "callbacks": [lg.EarlyStopping(2)]}
        results.append((ts.fit(pull, np.zeros(6), epochs=50, **options).val_loss, ts.params))
    assert len(results[0][0]) == 4
    assert_close(*results, 1e-12)


@on_every_backend
def checkpoints(backend):
    ts, path = pair(backend, model=NOISY)[0], folder / f"{backend}.safetensors"
    options = {"data": regression(12), "epochs": 2, "batch_size": 6}
    ts.save(folder / f"{backend}-{rank}")
    assert [file.name for file in folder.glob(f"{backend}-*")] == [f"{backend}-0"]
    if rank == 0:
        ts.save(path)
    ts.fit(MSE, **options)
    time.sleep(0.05 * (rank == 0))
    ts.save(path)
    assert lg.load(path)["step"] == 4
    ts.fit(MSE, **options)
    resumed = network(NOISY, dtype=np.float64, seed=9, backend=backend, comm=comm)
    for other, error in ((folder / "absent", OSError), (folder / f"{backend}-0", lg.LumigradError)):
        with pytest.raises(error):
            resumed.restore(other if rank == last else path)
        assert resumed.step == 0
    resumed.restore(path)
    resumed.fit(MSE, **options)
    assert_same(everything(resumed), everything(ts))
    with pytest.raises(OSError):
        ts.save(path / "inside a file")
    copy = pickle.loads(pickle.dumps(ts))
    if rank == last:
        copy.train_step(MSE, regression(3))  # a copy works alone
        assert copy.step == 9


@scenario
def ranks_that_disagree():
    for options, message in (
        ({"model": nn.Dense(3, 2 + rank)}, r"params\.weight is float32 \(2, 3\) on rank 0 and"),
        ({"dtype": np.float64 if rank else np.float32}, "float64 .* on rank 1"),
        ({"optimizer": optim.SGD(0.1) if rank else optim.Adam()}, "optimiser is Adam on rank 0"),
        ({"optimizer": optim.SGD(0.1 + rank)}, "hyperparameters"),
        ({"frozen": "layer_0" if rank else ()}, "frozen"),
        ({"backend": "fast" if rank else "eager"}, "backend must be"),
    ):
        with pytest.raises(lg.LumigradError, match=message):
            network(comm=comm, **options)
    ts, other = (scalar(backend="eager", comm=comm) for _ in range(2))
    with pytest.raises(lg.LumigradError, match="same calls"):
        (ts if rank else other).train_step(pull, np.ones(2))
    with pytest.raises(lg.LumigradError, match=r"train_step.*compute_gradients"):
        (ts.compute_gradients if rank else ts.train_step)(pull, np.ones(2))
    for who in (0, *range(1, comm.size)):
        if rank == who:
            ts.params = lg.ComponentArray(w=5.0)
        if who < last:
            with pytest.raises(lg.LumigradError, match="parameters' checksum"):
                ts.train_step(pull, np.ones(2))
    assert ts.train_step(pull, np.ones(2))[0] == 16


@scenario
def only_the_first_rank_shows_progress():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with contextlib.redirect_stderr(Terminal()) as terminal:
        scalar(backend="eager", comm=comm).fit(pull, np.ones(6), epochs=2)
    assert ("epoch 2/2" in terminal.getvalue()) == (rank == 0)


@scenario
def communicators_of_the_users_own():
    part = comm.Split(rank == 0)
    ts = scalar(backend="eager", comm=part)
    ts.train_step(pull, np.full(2, float(rank > 0)))
    assert ts.params.w == pytest.approx(2.6 if rank else 2.4)
    part.Free()


@scenario
def on_a_device():
    data, host = regression(14), lg.cpu_device()
    for backend in ("compiled", "eager"):
        results = []
        for device in ("torch:cpu", None):
            ts = network(NOISY, dtype=np.float64, backend=backend, comm=comm, device=device)
            steps = [ts.train_step(with_stats, own(data, s)) for s in ((4, 3, 3), (0, 3, 3))]
            grads = ts.compute_gradients(MSE, own(data, (4, 3, 3)))[0]
            assert lg.get_device(grads) == lg.get_device(ts.params) == lg.device(device or "cpu")
            ts.apply_gradients(grads)
            ts.adjust(lr=0.02)
            history = ts.fit(MSE, data, epochs=1, batch_size=7, validation=data)
            stats = [float(stats["error"]) for _, stats in steps]
            results.append((host(ts.params), host(ts.state), stats, history.loss))
        assert_close(*results, 1e-6)


@scenario
def ranks_share_the_cores():
    from lumigrad._executors.threads import usable_cpus

    scalar(comm=comm)
    assert lg.get_num_threads() == max(usable_cpus() // comm.size, 1)


def main(directory, *names):
    """Run the scenarios, and leave a file for each: empty, or its traceback."""
    from mpi4py import MPI

    global comm, rank, last, folder
    comm, folder = MPI.COMM_WORLD, Path(directory)
    rank, last = comm.rank, comm.size - 1
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for name in names:
        outcome = ""
        try:
            SCENARIOS[name]()
        except BaseException:
            outcome = traceback.format_exc()
        (folder / f"{name}.{rank}.outcome").write_text(outcome)
        comm.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
