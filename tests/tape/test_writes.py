"""A compiled call leaves its arguments as the plain call would."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg


def kernel(a, b):
    a[0] += 10
    a *= 2
    first = b.sum()
    b[-1] = a[1]
    return first + a.sum()


PLACEMENTS = {
    "apart": lambda m: (m[:3], m[3:6]),
    "one object": lambda m: (m[:3],) * 2,
    "equal views": lambda m: (m[:3], m[:3]),
    "shifted": lambda m: (m[1:4], m[:3]),
    "shifted the other way": lambda m: (m[:3], m[2:5]),
    "reversed": lambda m: (m[:3], m[2::-1]),
    "interleaved": lambda m: (m[0:6:2], m[1:6:2]),
    "strided": lambda m: (m[0:6:2], m[2:5]),
}


def test_overlap_behaves_as_in_the_plain_call():
    compiled = lg.jit(kernel)
    for seed, (name, place) in enumerate([*PLACEMENTS.items()] * 2):
        plain = np.random.default_rng(seed).normal(size=7)
        memory = plain.copy()
        assert_allclose(compiled(*place(memory)), kernel(*place(plain)), err_msg=name)
        assert_allclose(memory, plain, err_msg=name)
    assert compiled.recordings == 7


def test_overlap_costs_a_reader_no_recording():
    f, series = lg.jit(lambda a, b: a @ b), np.arange(10.0)
    for shift in range(5):
        assert f(series[:5], series[shift : shift + 5]) == series[:5] @ series[shift : shift + 5]
    assert f.recordings == 1


def test_identity_can_be_tested():
    f = lg.jit(lambda a, b: 0.0 if a is b else (a + b).sum())
    x, y = np.ones(2), np.ones(2)
    assert [f(x, y), f(x, x), f(x, y)] == [4, 0, 4]


def test_a_failed_guard_has_written_nothing():
    @lg.jit
    def f(x):
        x += 1
        if x[0] > 2:
            x *= 10

    x, seen = np.zeros(2), []
    for _ in range(4):
        f(x)
        seen.append(x[1])
    assert seen == [1, 2, 30, 310]


def test_a_read_only_argument_is_refused_on_replay_too():
    compiled = lg.jit(kernel)
    compiled(np.ones(3), np.ones(3))
    a, b = np.ones(3), np.ones(3)
    b.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(a, b)
    assert_array_equal([a, b], np.ones((2, 3)))


def test_writes_into_component_arrays():
    @lg.jit
    def f(p):
        p.net.w[0] = p.nu
        p.nu += 1
        p.net.w *= 2
        p -= 0.5

    p = lg.ComponentArray(net={"w": [1, 2]}, nu=3)
    f(p), f(p)
    assert p.data.tolist() == [6.5, 6.5, 4]


@dataclasses.dataclass
class Tally:
    total: float


def test_edits_of_containers_reach_the_caller():
    @lg.jit
    def f(x, state, log, tally):
        state["count"] += 1
        state["last"] = x * state.pop("gain")
        log.append(x.sum())
        tally.total += x[0]

    for value in (1.0, 2.0):
        state, log, tally = {"gain": 3.0, "count": 4}, [], Tally(10.0)
        f(np.full(2, value), state, log, tally)
        assert list(state) == ["count", "last"] and state["count"] == 5
        assert (state["last"][1], log, tally.total) == (3 * value, [2 * value], 10 + value)
    assert f.recordings == 1


def test_one_container_passed_twice():
    @lg.jit
    def f(a, b):
        a["n"] += 1
        return b["n"]

    shared = {"n": 1}
    assert [f({"n": 1}, {"n": 1}), f(shared, shared), f(shared, shared)] == [1, 2, 3]


def test_an_argument_that_is_also_captured():
    buffer = np.zeros(2)

    @lg.jit
    def f(x):
        x += 1
        return buffer.sum()

    assert f(np.zeros(2)) == 0
    with pytest.warns(lg.FallbackWarning, match="shares memory"):
        assert f(buffer) == 2


def test_shadows_are_written():
    def square(y, x):
        y[:] = x**2

    compiled = lg.jit(
        lambda y, dy, x, dx: lg.autodiff(square, lg.Duplicated(y, dy), lg.Duplicated(x, dx))
    )
    dx = np.zeros(2)
    for _ in range(2):
        y, dy = np.zeros(2), np.ones(2)
        compiled(y, dy, np.array([1.0, 3.0]), dx)
    assert_array_equal([y, dy, dx], [[1, 9], [0, 0], [4, 12]])
    with pytest.raises(lg.LumigradError):
        compiled(y, dy, dx, dx)
