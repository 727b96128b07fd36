"""What variety costs. Each function gives the seconds of a case and of its baseline."""

import time

import numpy as np

import lumigrad as lg
from lumigrad import losses, nn, optim

_OBJECTIVE = lg.supervised(losses.mse)
_MODEL = nn.Chain(nn.Dense(4, 64, np.tanh), nn.Dense(64, 64, np.tanh), nn.Dense(64, 2))


def _train_state(model: nn.Layer = _MODEL, **options) -> lg.TrainState:
    return lg.TrainState(model, *lg.setup(model, rng=0), optim.Adam(), **options)


def _batches(sizes) -> list:
    rng = np.random.default_rng(0)
    return [tuple(rng.random((size, width), np.float32) for width in (4, 2)) for size in sizes]


def _each(action, items, rounds: int = 1) -> float:
    """The seconds for one item, in the best of `rounds` passes."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for item in items:
            action(item)
        times.append((time.perf_counter() - start) / len(items))
    return min(times)


def _steps(ts: lg.TrainState, batches: list, rounds: int = 1) -> float:
    return _each(lambda batch: ts.train_step(_OBJECTIVE, batch), batches, rounds)


def new_sizes() -> tuple[float, float]:
    batches = _batches(np.random.default_rng(0).integers(10, 201, 300))
    baseline = _steps(_train_state(backend="eager"), batches, 2)
    return _steps(_train_state(), batches), baseline


def cycling() -> tuple[float, float]:
    ts, batches = _train_state(), _batches(range(10, 160))
    _steps(ts, batches, 3)
    return _steps(ts, batches, 20), _steps(ts, [batches[75]] * 150, 20)


def predicting() -> tuple[float, float]:
    ts, inputs = _train_state(), [x for x, _ in _batches(range(1, 301))]
    params, state = ts.params, lg.testmode(ts.state)
    ts.predict(inputs.pop())
    return _each(ts.predict, inputs), _each(lambda x: _MODEL(x, params, state), inputs, 2)


def frozen_table() -> tuple[float, float]:
    def step(rows: int) -> float:
        ts = _train_state(nn.Chain(nn.Embedding(rows, 300), nn.Dense(300, 2)), frozen="layer_0")
        return _steps(ts, [(np.arange(32) % 20, np.ones((32, 2), np.float32))] * 500, 10)

    return step(20_000), step(20)


CASES = {
    "300 steps at random batch sizes from an empty cache; the eager backend": new_sizes,
    "Cycling through 150 batch sizes; the middle one alone": cycling,
    "`predict` at a new number of rows; a plain call of the model": predicting,
    "A frozen table of 20,000 rows; one of 20": frozen_table,
}
