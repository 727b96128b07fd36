"""The choice between one thread and several, on made-up times."""

import numpy as np
import pytest

from lumigrad import _primitives as P
from lumigrad._executors.native import thread_choice
from lumigrad._executors.native.executable import NativeExecutable
from lumigrad._executors.native.thread_choice import ThreadChoice

from .harness import graph_of, threads


def total_time(choice, calls, shared, alone):
    total = 0.0
    while calls:
        count = min(calls, choice.calls_left, 50)
        seconds = count * (shared if choice.uses_threads else alone)
        choice.record(count, seconds)
        calls, total = calls - count, total + seconds
    return total


@pytest.mark.parametrize("alone", [2e-5, 5e-4, 0.03])
@pytest.mark.parametrize("ratio", [0.1, 0.55, 0.98, 1.15, 2.0])
def test_a_long_run_takes_little_more_than_the_faster_way(alone, ratio):
    calls = 20_000 + round(30 / alone)
    total = total_time(ThreadChoice(), calls, ratio * alone, alone)
    assert total < 1.04 * calls * min(ratio, 1) * alone


def test_the_choice_follows_a_machine_that_changes():
    choice = ThreadChoice()
    for shared in (3e-4, 9e-4, 3e-4, 9e-4):
        assert total_time(choice, 10_000, shared, 5e-4) < 1.06 * 10_000 * min(shared, 5e-4)


@pytest.mark.parametrize("moment", [0, 63, 64, 70, 400])
def test_one_pause_of_the_process_costs_little(moment):
    choice = ThreadChoice()
    total_time(choice, moment, 3e-4, 5e-4)
    choice.record(1, 2.0)
    assert total_time(choice, 5000, 3e-4, 5e-4) < 1.05 * 5000 * 3e-4


def test_repeats_that_are_cut_into_trials_all_run(monkeypatch):
    monkeypatch.setattr(thread_choice, "_FIRST_CALLS", 2)
    monkeypatch.setattr(thread_choice, "_TRIAL_SECONDS", 0.0)
    x = np.zeros(300_000)
    graph = graph_of(lambda x: (P.add(x, np.ones(x.shape)), P.reduce_max_p.bind(x, axes=(0,))), x)
    executable = NativeExecutable(graph, {0: 0})
    assert executable.table.most_threads > 1
    with threads(2):
        (largest,) = executable([x], 200)
    assert largest == 199
    np.testing.assert_array_equal(x, 200)
