"""When a call is compiled, judged by counts: of recordings, and of runs of the Python body."""

import itertools
import math
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import nn
from lumigrad._tape import policy
from tests.train.helpers import MSE, network, regression, scalar


def counted(strict=False):
    runs = []
    return lg.jit(lambda x: runs.append(len(x)) or np.sum(x), strict=strict), runs


def python_calls(action):
    calls = itertools.count()
    sys.setprofile(lambda *event: next(calls))
    try:
        action()
    finally:
        sys.setprofile(None)
    return next(calls)


def test_shapes_that_keep_changing_run_eagerly_and_disable_nothing():
    f, runs = counted()
    for size in [5, *range(10, 200)]:
        assert f(np.ones(size)) == size
    assert f.recordings == policy.FREE_SHAPES
    runs.clear()
    assert (f(np.ones(5)), runs) == (5, [])
    for _ in range(20):
        f(np.ones(7))
    assert runs == [7] * policy.RECURRENCES
    assert "ran eagerly" in f.explain()


def test_strict_compiles_every_shape():
    f, _ = counted(strict=True)
    assert [f(np.ones(size)) for size in range(1, 61)] == list(range(1, 61))
    assert f.recordings == 60


def test_a_cycle_of_shapes_is_compiled_and_found_in_constant_time():
    (f, runs), arrays = counted(), [np.ones(size) for size in range(1, 151)]
    for x in arrays * 3:
        f(x)
    runs.clear()
    costs = [python_calls(lambda x=x: f(x)) for x in arrays]
    assert (runs, f.recordings) == ([], 150)
    assert max(costs) == min(costs) < 30


def test_training_on_random_batch_sizes_repeats_exactly_and_matches_eager_steps():
    sizes, results = np.random.default_rng(0).integers(10, 30, 60), []
    for backend in ("compiled", "compiled", "eager"):
        ts = network(dtype=np.float64, backend=backend)
        for size in sizes:
            ts.train_step(MSE, regression(size))
        results.append((ts.params.data, ts.recordings))
    assert results[0][0].tobytes() == results[1][0].tobytes() and results[0][1] < 20
    assert_allclose(results[0][0], results[2][0], rtol=1e-9)


def test_fit_compiles_a_new_shape_only_if_it_will_take_many_steps():
    ts = network()
    for size in range(10, 20):
        ts.fit(MSE, regression(size), epochs=2)
    assert (ts.recordings, ts.step) == (policy.FREE_SHAPES, 20)
    ts.fit(MSE, regression(40), epochs=50)
    assert ts.recordings == policy.FREE_SHAPES + 1


def test_predictions_at_new_sizes_run_eagerly():
    runs = []
    ts = network(nn.Chain(nn.Dense(3, 2), lambda x: runs.append(type(x)) or x))
    for predict in (ts.predict, lambda x: lg.predict(ts.model, x, ts.params, ts.state)):
        runs.clear()
        for size in range(1, 30):
            x = regression(size)[0]
            assert_allclose(
                predict(x), x @ ts.params.layer_0.weight.T + ts.params.layer_0.bias, 1e-4, 1e-6
            )
        assert runs.count(np.ndarray) == 28


def test_a_float_that_python_needs_is_reported_at_once():
    f = lg.jit(lambda x: x * math.exp(x))
    with pytest.warns(lg.FallbackWarning, match="NumPy's functions in place of math's"):
        assert [f(x) for x in (0.1, 0.2, 0.3, 0.4)][-1] == 0.4 * math.exp(0.4)
    assert f.recordings == 3


def test_an_annealed_weight_is_reported_with_a_fix_that_works():
    settings, ts = types.SimpleNamespace(weight=1.0), scalar(0.0, 1)
    with pytest.warns(lg.FallbackWarning, match=r"settings\.weight changed.*args=") as caught:
        for settings.weight in range(8):
            ts.train_step(lambda model, p, state, batch: (p.w * settings.weight, state, {}), None)
    assert (len(caught), ts.params.w) == (1, -28)
    before = ts.recordings
    for weight in range(8):
        ts.train_step(
            lambda model, p, state, batch, weight: (p.w * weight, state, {}), None, weight
        )
    assert (ts.recordings - before, ts.params.w) == (1, -56)


def test_a_value_that_settles_is_compiled_again():
    settings, runs = types.SimpleNamespace(gain=0), []
    f = lg.jit(lambda x: runs.append(0) or x * settings.gain)
    with pytest.warns(lg.FallbackWarning):
        for settings.gain in [*range(30), *[99] * 10]:
            assert f(1.0) == settings.gain
    runs.clear()
    assert f(2.0) == 198
    settings.gain = 0
    assert (f(2.0), runs) == (0, [])


def test_a_path_that_cannot_be_recorded_leaves_the_others_compiled():
    runs = []

    @lg.jit
    def f(x, noisy):
        runs.append(0)
        return x + np.random.random() if noisy or x < 0 else x

    with pytest.warns(lg.FallbackWarning, match="np.random") as caught:
        f(1.0, True), f(1.0, False), f(-1.0, False)
    assert len({f(x, noisy) for x, noisy in [(1.0, True), (-1.0, False)] * 2}) == 4
    runs.clear()
    assert (f(2.0, False), runs, len(caught)) == (2, [], 1)
