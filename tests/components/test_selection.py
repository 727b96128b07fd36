"""p[["a", "b"]] and p.block."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg


@pytest.fixture
def p():
    return lg.ComponentArray(a=[0.0, 1.0], net={"w": [[2.0, 3.0]], "b": 4.0}, c=5.0)


def test_entries_come_in_the_order_asked_for_as_a_copy(p):
    chosen = p[["c", "net.b", "a", "net.w"]]
    assert chosen.keys() == ["c", "net", "a"] and chosen.net.w.tolist() == [[2, 3]]
    assert p[["c", "net"]].data.tolist() == [5, 2, 3, 4]
    assert p.net[["b"]].data.tolist() == [4] and p[[1, 3]].tolist() == [1, 3]
    chosen.a[0] = 9
    assert p.a[0] == 0


def test_assignment(p):
    p[["c", "net.w"]] += np.array([10, 20, 30])
    p[["a"]] = -1
    assert p.data.tolist() == [-1, -1, 22, 33, 4, 15]


def test_ties_stay(p):
    chosen = p.tie("c", "net.b")[["net", "c"]]
    assert chosen.data.tolist() == [2, 3, 5] and chosen.c == chosen.net.b == 5


def test_traced_and_stacked(p):
    slope = lg.jit(lg.grad(lambda p: np.sum(p[["c", "a"]] ** 2)), strict=True)
    assert slope(p).data.tolist() == [0, 2, 0, 0, 0, 10]
    assert lg.tree.stack([p, 2 * p])[["c", "a"]].data.tolist() == [[5, 0, 1], [10, 0, 2]]


def test_blocks(p):
    matrix = np.arange(36.0).reshape(6, 6)
    assert_array_equal(p.block(matrix, "a", "net"), matrix[:2, 2:5])
    assert_array_equal(p.block(matrix, ["c", "a"]), matrix[np.ix_([5, 0, 1], [5, 0, 1])])
    hessian = lg.hessian(lambda p: p.c * np.sum(p.a**2))
    compiled = lg.jit(lambda p: p.block(hessian(p), "a", "c"), strict=True)
    for found in (p.block(hessian(p), "a", "c"), compiled(p)):
        assert_allclose(found, [[0], [2]])


def test_an_entry_may_be_called_block():
    p = lg.ComponentArray(block=[1.0])
    p.block = 3
    assert p.block.tolist() == [3]


def test_mistakes(p):
    for call, text in [
        (lambda: p[["a", "d"]], "no entry 'd'"),
        (lambda: p[["net", "net.w"]], "twice"),
        (lambda: p.block(np.eye(5), "a", "c"), r"shape \(6, 6\)"),
        (lambda: p.block(np.eye(6), 0), "a path"),
    ]:
        with pytest.raises(lg.LumigradError, match=text):
            call()
