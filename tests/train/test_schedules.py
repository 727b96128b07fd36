"""Schedules as users write them, in plain Python."""

import math

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import optim
from tests.train.helpers import on_every_backend

RATES = [0.1 / (1 + step) for step in range(40)]
SCHEDULES = {
    "table": lambda step: RATES[step],
    "branch": lambda step: 0.1 if step < 7 else 0.01,
    "branch, then math": lambda step: step / 50 if step < 5 else 0.1 * math.cos(step / 40),
    "inside a built-in": optim.Warmup(lambda step: math.exp(-step), 3),
}


def slope_of_one(model, params, state, batch):
    return params.w, state, {}


def descending(schedule, backend):
    return lg.TrainState(None, lg.ComponentArray(w=0.0), {}, optim.SGD(schedule), backend=backend)


@on_every_backend
@pytest.mark.parametrize("name", SCHEDULES)
def test_it_is_followed_with_few_recordings(name, backend):
    ts = descending(SCHEDULES[name], backend)
    ts.fit(slope_of_one, epochs=40)
    assert ts.params.w == pytest.approx(-sum(map(SCHEDULES[name], range(40))), rel=1e-12)
    assert ts.recordings <= 2


@pytest.mark.parametrize("schedule", [SCHEDULES["branch"], lambda step: np.cos(step / 40)])
def test_only_what_needs_python_goes_there(schedule):
    ts = descending(schedule, "compiled")
    ts.fit(slope_of_one, epochs=10)
    assert "host call" not in ts.explain()


@on_every_backend
def test_a_table_that_runs_out_stops_cleanly_and_can_be_overridden(backend):
    ts = descending(SCHEDULES["table"], backend)
    with pytest.raises(IndexError):
        ts.fit(slope_of_one, epochs=50)
    assert ts.step == 40
    ts.adjust(lr=1.0)
    ts.fit(slope_of_one, epochs=3)
    assert ts.params.w == pytest.approx(-sum(RATES) - 3, rel=1e-12)


@pytest.mark.filterwarnings("ignore::lumigrad.FallbackWarning")
@on_every_backend
def test_a_random_schedule_draws_once_a_step(backend):
    rng = np.random.default_rng(0)
    ts = descending(lambda step: rng.random(), backend)
    ts.fit(slope_of_one, epochs=5)
    assert ts.params.w == pytest.approx(-np.random.default_rng(0).random(5).sum(), rel=1e-12)
