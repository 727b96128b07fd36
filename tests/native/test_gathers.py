"""Products move across gathers and scatters, and rows are moved as vectors."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import _primitives as P
from lumigrad import ops
from lumigrad._executors.native.steps import Launch, walk

from .harness import Case, check, graph_of, ramp, with_gradients
from .networks import numpy_graph
from .test_convolutions import operations
from .test_structure import program_of, singles

NODES, EDGES, WIDTH = 50, 900, 16
SENDERS, RECEIVERS = np.random.default_rng(0).integers(NODES - 5, size=(2, EDGES))


def messages(h, weight, features):
    ends = [ops.gather(h, SENDERS), features, ops.gather(h, RECEIVERS)]
    sent = np.tanh(np.concatenate(ends, 1) @ weight / 8)
    return ops.scatter("add", sent, RECEIVERS, size=NODES)


def inputs():
    return singles((NODES, WIDTH), (2 * WIDTH + 1, WIDTH), (EDGES, 1))


def test_only_the_features_of_edges_are_multiplied_for_each_edge():
    one_product = 2 * WIDTH * (NODES * 2 * WIDTH + EDGES)
    assert operations(program_of(messages, *inputs())) <= 3 * one_product
    graph = with_gradients(numpy_graph(lambda *values: [messages(*values)], *inputs()))
    check(Case(graph, inputs(), exact=0, smooth=True))


def test_a_few_rows_of_a_large_table_are_gathered_first():
    program = program_of(
        lambda h, w: ops.gather(h, SENDERS[:20]) @ w, *singles((900, 32), (32, 32))
    )
    assert operations(program) == 3 * 2 * 20 * 32 * 32


def test_rows_are_moved_as_vectors_and_gathers_are_fused():
    def layers(h, weight, features):
        return messages(np.tanh(messages(h, weight, features) @ weight[:WIDTH]), weight, features)

    launches = [s for s in walk(program_of(layers, *inputs()).steps) if isinstance(s, Launch)]
    scatters = [step for step in launches if "scatter" in step.name]
    assert scatters
    assert all(step.kernel.lanes > 1 for step in scatters)
    assert any(step.name.startswith("gather, ") for step in launches)


@pytest.mark.parametrize("padding", [np.nan, np.inf])
def test_rows_that_no_index_names_spoil_nothing(padding):
    h, *rest = inputs()
    h[-5:] = padding
    gradient = lg.grad(lambda values: messages(*values).sum())
    found = lg.jit(gradient, strict=True)([h, *rest])
    for own, wanted in zip(found, gradient([h, *rest]), strict=True):
        np.testing.assert_allclose(own, wanted, rtol=1e-4, atol=1e-4, equal_nan=False)


def test_many_uses_of_one_row_lose_no_accuracy():
    index, (h, weight) = np.zeros(200_000, int), np.full((2, 16, 16), 0.1, np.float32)
    gradient = lg.jit(lg.grad(lambda w, h, i: (h[i] @ w * 0.1).sum()), strict=True)
    np.testing.assert_allclose(gradient(weight, h, index), 2000, rtol=1e-5)


def test_a_table_is_not_overwritten_while_it_is_gathered_from():
    order = np.random.default_rng(0).permutation(64)

    def shuffled(h):
        return lg.scan(lambda h, _: (h[order] + 2 * h, None), h, length=3)[0]

    (h,) = singles((64, 16))
    np.testing.assert_array_equal(lg.jit(shuffled, strict=True)(h), shuffled(h))


def test_rows_of_four_are_moved_as_vectors():
    def softmax_by_receiver(scores):
        weights = np.exp(scores[SENDERS])
        return weights / ops.scatter("add", weights, RECEIVERS, size=NODES)[RECEIVERS]

    steps = walk(program_of(softmax_by_receiver, *singles((NODES, 4))).steps)
    moves = [s.kernel for s in steps if isinstance(s, Launch) and "gather" in s.name]
    assert moves
    assert all(kernel.shape[kernel.vector] == 4 for kernel in moves)


def test_weighted_messages_are_never_stored():
    (weights,) = singles((EDGES, 1))
    program = program_of(
        lambda h: ops.scatter("add", weights * h[SENDERS], RECEIVERS, size=NODES),
        *singles((NODES, 43)),
    )
    assert program.arena_bytes < 4 * EDGES * 43 / 2


@pytest.mark.parametrize("operation", ["add", "set", "maximum"])
@pytest.mark.parametrize("row", [(4,), (27,), (64,), (150,), (3, 7)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_a_fused_scatter_keeps_its_order_and_stays_in_bounds(operation, row, dtype):
    def send(start, h, scales, senders, receivers):
        sent = P.multiply(P.gather(h, [senders]), scales)
        return [P.scatter(operation, start, sent, [receivers])]

    indices = np.random.default_rng(0).integers(-3, 14, (2, 40))
    values = [*(ramp(count, *row, dtype=dtype) for count in (9, 11, 40)), *indices]
    executable = check(Case(graph_of(send, *values), values, general=True))
    assert "gather, multiply, scatter" in executable.describe()


def test_fusion_does_not_copy_a_table_that_is_updated_in_place():
    def swap(first, second, index):
        return [
            P.scatter("set", own, P.negative(P.gather(other, [index])), [index])
            for own, other in ((first, second), (second, first))
        ]

    values = [ramp(500, 8), ramp(500, 8) + 1, np.array([3, 7, 3])]
    executable = check(Case(graph_of(swap, *values), values, updates={0: 0, 1: 1}))
    assert executable.program.arena_bytes < values[0].nbytes
