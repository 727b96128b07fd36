"""Independent chains of kernels on two threads, and the small batches that are halved for them."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn
from lumigrad._executors.native import fork_join
from lumigrad._executors.native.dependences import may_overlap
from lumigrad._executors.native.memory import allocate
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.steps import LoopStep, estimated_cycles
from lumigrad._executors.native.target import CROSS_TARGETS

from . import graphs
from .harness import Case, check, with_gradients
from .networks import numpy_graph

AVX2 = CROSS_TARGETS["x86-64-windows"]


def parallel_share(graph):
    steps = build_program(graph, {}, AVX2).steps
    loops = [step for step in steps if isinstance(step, LoopStep) and step.parallel]
    return estimated_cycles(loops) / estimated_cycles(steps)


@pytest.mark.parametrize("family", ["graphs", "loops", "blocks", "recurrences", "matrices"])
def test_random_graphs_are_right_with_the_later_side_of_each_fork_first(family, monkeypatch):
    """On one thread that order is certain, so a dependence that was missed shows."""
    fork, made = fork_join._fork, []

    def swapped(first, second, context):
        made.append(fork(second, first, context))
        return made[-1]

    monkeypatch.setattr(fork_join, "_fork", swapped)
    monkeypatch.setattr(fork_join, "_MOST_TIME", 0.99)
    for seed in range(7000, 7012):
        monkeypatch.setattr(fork_join, "_HANDOVER", [0.5, 4, 30][seed % 3])
        check(graphs.generate(seed, family))
    assert made


def test_a_gather_waits_for_a_write_to_any_row_of_its_table(monkeypatch):
    monkeypatch.setattr(fork_join, "_HANDOVER", 0.5)
    fork = fork_join._fork
    monkeypatch.setattr(fork_join, "_fork", lambda first, second, *rest: fork(second, first, *rest))

    def function(a, b):
        table = np.concatenate([np.exp(a @ a), np.sin(b @ b)])
        return [table[np.array([9, 0, 15, 8])] * 2]

    a, b = np.random.default_rng(0).normal(0, 0.3, (2, 8, 8))
    check(Case(numpy_graph(function, a, b), [a, b], exact=0))


def test_views_are_taken_as_apart_only_if_they_share_no_element():
    numbers, apart = np.random.default_rng(0), 0
    places = np.arange(4 * 5 * 6).reshape(4, 5, 6)
    whole = allocate(places)
    for _ in range(2000):
        regions = [
            tuple(
                range(*sorted(numbers.choice(n + 1, 2, replace=False)))[
                    :: numbers.choice([1, -1, 2])
                ]
                for n in places.shape
            )
            for _ in range(2)
        ]
        if not may_overlap(*map(whole.sliced, regions)):
            apart += 1
            assert not np.intersect1d(*(places[np.ix_(*region)] for region in regions)).size
    assert apart > 1000


def layer_case(layer, shape):
    params, state = lg.setup(layer, rng=0)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)

    def loss(data):
        return [np.mean(layer(x, params.with_data(data), state)[0] ** 2)]

    return Case(with_gradients(numpy_graph(loss, params.data)), [params.data], exact=0, smooth=True)


@pytest.mark.parametrize("batch", [7, 12, 19, 24])
def test_a_small_batch_of_sequences_is_divided_among_threads(batch):
    case = layer_case(nn.Recurrence(nn.GRUCell(6, 32), return_sequence=True), (batch, 60, 6))
    assert parallel_share(case.graph) > 0.7
    check(case)


def test_the_two_directions_of_one_sequence_run_side_by_side():
    case = layer_case(nn.Bidirectional(nn.LSTMCell(6, 32)), (1, 80, 6))
    steps = build_program(case.graph, {}, AVX2).steps
    assert [step.is_fork for step in steps if isinstance(step, LoopStep)] == [True, True]
    assert "side by side" in check(case).describe()


def test_short_branches_stay_on_one_thread():
    def function(a, b):
        return [np.tanh(a @ a) @ np.tanh(b @ b)]

    a, b = np.ones((2, 12, 12))
    assert parallel_share(numpy_graph(function, a, b)) == 0


@pytest.mark.parametrize("batch", [6, 7])
def test_a_few_large_fields_run_in_blocks_of_their_own(batch):
    layer = nn.Chain(nn.SpectralConv(12, 12, (4, 8)), np.tanh, nn.SpectralConv(12, 12, (4, 8)))
    case = layer_case(layer, (batch, 12, 48, 64))
    assert parallel_share(case.graph) > 0.7
    check(case)
