from functools import partial

import numpy as np
import pytest
import torch

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import Case, both_backends, both_dtypes, compare, replayed, summed_gradient

OPERATIONS = ["add", "sub", "mul", "div", "max", "min", "mean"]


def by_slot(op, src, index, start=None, size=5):
    """Scatter as its definition: each slot from the rows that name it."""
    slots = []
    for slot in range(size):
        rows = src[index % size == slot]
        if op in ("max", "min"):
            rows = rows if start is None else torch.cat([rows, start[slot, None]])
            slots.append(getattr(rows, f"a{op}")(0) if len(rows) else rows.sum(0))
        elif op in ("mul", "div"):
            slots.append(
                rows.prod(0) ** (1 if op == "mul" else -1) * (1 if start is None else start[slot])
            )
        else:
            factor = {"add": 1, "sub": -1, "mean": 1 / max(len(rows), 1)}[op]
            slots.append(factor * rows.sum(0) + (0 if start is None else start[slot]))
    return torch.stack(slots)


@both_dtypes
@pytest.mark.parametrize("into", [False, True])
def test_scatter_and_gather_match_their_definitions(into, dtype):
    rng = np.random.default_rng(0)
    index = np.array([[0, 3, 0], [-1, 3, 0]], np.int32)
    src, start = rng.uniform(0.5, 2, (2, 3, 4)) * [1, -1, 1, -1], rng.normal(size=(5, 4))

    def ours(op, src, index, start=None):
        return ops.scatter(op, src, index, size=5, out=None if start is None else start.copy())

    arguments = [src, index, start][: 2 + into]
    cases = [Case(partial(ours, op), partial(by_slot, op), arguments, op) for op in OPERATIONS]
    cases.append(Case(ops.gather, lambda src, index: src[index], [start, index]))
    compare(cases, dtype, compiled=len(cases))


@pytest.mark.parametrize("op", OPERATIONS)
def test_higher_derivatives_of_scatter(op):
    src = np.array([1.5, -0.7, 2.0, 0.9])
    lg.testing.check_grads(lambda src: ops.scatter(op, src, [0, 2, 0, 0]) ** 2, (src,))


@both_backends
def test_repeated_indices_ties_and_empty_slots(run):
    def both(op, src, index):
        function = partial(ops.scatter, op, index=index, size=2)
        return function(src), summed_gradient(function)(src)

    value, gradient = replayed(run(both), "mul", np.array([5.0, 7]), np.array([0, 0]))
    assert (value.tolist(), gradient.tolist()) == ([35, 1], [7, 5])
    value, gradient = replayed(run(both), "max", np.array([1.0, 2, 2, 2]), np.zeros(4, int))
    np.testing.assert_allclose([*value, *gradient], [2, 0, 0, 1 / 3, 1 / 3, 1 / 3])


def test_scatter_of_scalars_integers_and_nothing():
    np.testing.assert_array_equal(
        ops.scatter("add", 1, [2, 0, 2]), np.array([1, 0, 2]), strict=True
    )
    assert ops.scatter("add", [True, True], [0, 0]).tolist() == [2]
    assert ops.scatter("mean", [1, 2], [0, 0]).tolist() == [1.5]
    assert ops.scatter("min", [-np.inf, np.inf], [0, 2]).tolist() == [-np.inf, 0, np.inf]
    assert ops.scatter("sub", 2.0, [1], out=np.ones((2, 2), "f")).tolist() == [[1, 1], [-1, -1]]
    assert ops.scatter("div", np.zeros((0, 1)), [], size=2).tolist() == [[1], [1]]
    assert ops.scatter("add", np.zeros((0, 3)), []).shape == (0, 3)


@both_backends
@pytest.mark.parametrize("bad", [4, -5, 2**40])
def test_a_bad_index_raises_and_writes_nothing(run, bad):
    for function in (ops.gather, partial(ops.scatter, "add")):
        call = run(lambda src, index, out, function=function: function(src, index, out=out))
        src, out = np.arange(4.0), np.zeros(4)
        replayed(call, src, np.arange(4), out)
        before = out.copy()
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            call(src + 1, np.array([0, 1, bad, 3]), out)
        np.testing.assert_array_equal(out, before)


def test_scatter_without_a_size_follows_the_largest_index():
    compiled = lg.jit(partial(ops.scatter, "add"))
    results = [compiled(np.ones(2), np.array(index)).tolist() for index in ([0, 1], [2, 2], [1, 1])]
    assert results == [[1, 1], [0, 0, 2], [0, 2]]


def test_gather_from_a_captured_table_replays_for_any_index():
    table = np.arange(5.0) ** 2
    look_up = lg.jit(lambda index: ops.gather(table, index))
    assert [look_up(np.array([i])).item() for i in range(5)] == table.tolist()
    assert look_up.recordings == 1


@both_backends
def test_one_hot(run):
    labels = np.array([[0, 2], [1, 1]], np.uint8)
    encode = run(
        lambda labels: (ops.one_hot(labels, 3), ops.one_hot(labels, 3, axis=1, dtype=bool))
    )
    last, middle = replayed(encode, labels)
    np.testing.assert_array_equal(last, np.eye(3, dtype=np.float32)[labels], strict=True)
    np.testing.assert_array_equal(middle, np.eye(3, dtype=bool)[labels].mT, strict=True)
    with pytest.raises(IndexError, match="label 3 is out of range"):
        encode(labels + 1)
