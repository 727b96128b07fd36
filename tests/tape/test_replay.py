"""Arguments, results and guards."""

import collections
import copy
import dataclasses
import enum
import gc
import numbers
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg
from lumigrad import _primitives as P
from lumigrad._core import Executable, executors
from lumigrad._tape import Buffers, Tape, recorder, store

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Point:
    x: object
    y: object


class Mode(enum.Enum):
    ADD = 1
    SUBTRACT = 2


def square_loss(w, x):
    return (w * x) ** 2


@lg.jit
def decorated(x):
    return 3 * x


def test_a_tape_keeps_neither_its_gradient_nor_its_first_batch():
    gradient = lg.jit(lg.grad(square_loss))
    assert [gradient(3.0, 2.0) for _ in range(3)] == [24, 24, 24]
    assert (gradient(3.0, 1.0), gradient(1.0, 1.0)) == (6, 2)
    assert gradient.recordings == 1


def test_the_body_runs_once_for_each_signature():
    calls = []

    @lg.jit
    def f(x, scale=2, *, mode="add", negate=False):
        calls.append(mode)
        y = x + scale if mode == "add" else x * scale
        return -y if negate else y

    ones = np.ones(3, np.float32)
    for _ in range(3):
        for args, kwargs, expected in [
            ((ones,), {}, 3),
            ((ones[:2],), {}, 3),
            ((ones.astype(float),), {}, 3),
            ((ones, 4), {}, 5),
            ((ones, 5), {}, 6),
            ((ones, 0.5), {}, 1.5),
            ((ones,), {"mode": "times"}, 2),
            ((ones,), {"negate": True}, -3),
            ((ones,), {"negate": False}, 3),
        ]:
            result = f(*args, **kwargs)
            assert_array_equal(result, np.full_like(args[0], expected), strict=True)
    assert len(calls) == f.recordings == 8


def test_results_are_fresh():
    f = lg.jit(lambda x: (x + 1, np.zeros(2), [1]))
    first = f(np.array([1.0]))
    first[1][0] = first[2][0] = 7
    second = f(np.array([2.0]))
    assert (first[0], second[0], second[1][0], second[2]) == (2, 3, 0, [1])


def test_results_have_the_plain_calls_types():
    def f(x, a, n, s):
        tree = {"sum": x.sum(), "number": a * 2, "count": n + 1, "test": a > 1, "scalar": s * 2}
        zero_axes = np.zeros_like(x, shape=())
        return Pair(tree, Point("text", None)), [Mode.ADD, 5, x.dtype, x.shape, zero_axes, 2j]

    def kinds(tree):
        return lg._core.trees.map_leaves(type, tree)

    args = (np.ones(2, np.float32), 1.5, 3, np.float32(2))
    compiled = lg.jit(f)
    for _ in range(2):
        assert compiled(*args) == f(*args)
        assert kinds(compiled(*args)) == kinds(f(*args))


def test_trees_as_arguments():
    def f(tree, p, mode):
        total = tree["a"][0] + tree["b"].x * tree["c"].second + p.w.sum()
        return total if mode is Mode.ADD else -total

    compiled = lg.jit(f)
    for value in (1.0, 2.0):
        for mode in Mode:
            tree = {"a": [value], "b": Point(np.full(2, value), None), "c": Pair("s", 3)}
            p = lg.ComponentArray(v=1.0, w=[value, 5])
            assert_allclose(compiled(tree, p, mode), f(tree, p, mode))
    assert compiled.recordings == 2
    swapped = lg.ComponentArray(w=[1, 5], v=2.0)
    assert_allclose(compiled(tree, swapped, mode), f(tree, swapped, mode))


def test_dict_order_and_keys_count():
    f = lg.jit(lambda d: d["a"] - d["b"])
    assert (f({"a": 1.0, "b": 3.0}), f({"b": 1.0, "a": 3.0})) == (-2, 2)


def test_any_strides_and_unusual_leaves():
    f = lg.jit(lambda x, n: (x * 2, n))
    base = np.arange(16.0).reshape(4, 4)
    for x in (base, base.T, base[::-1], np.broadcast_to(base[0], (4, 4)), base.astype(">f8")):
        for n in (1, 2**63, 2**70):
            result, same = f(x, n)
            assert_array_equal(result, x * 2)
            assert same == n


def test_a_returned_argument_or_view_is_the_callers():
    f = lg.jit(lambda x, state: (x, x[1:].T, state, x.copy()))
    for _ in range(2):
        x, state = np.arange(6.0).reshape(3, 2), {"h": np.ones(2)}
        same, view, same_state, copied = f(x, state)
        assert same is x and same_state is state
        assert_array_equal(view, x[1:].T)
        assert np.shares_memory(view, x) and not np.shares_memory(copied, x)
    x = np.arange(6.0).reshape(2, 3).T
    assert_array_equal(f(x, state)[1], x[1:].T)


def test_an_array_of_traced_scalars_can_be_returned():
    f = lg.jit(lambda y, p: np.array([p.a, p.b]) * np.array([y[1], -y[0]]))
    result = f(np.array([1.0, 2.0]), lg.ComponentArray(a=2, b=3))
    assert_array_equal(result, np.array([4.0, -3.0]), strict=True)


def test_a_branch_is_guarded():
    f = lg.jit(lg.value_and_grad(lambda x: x if x > 0 else 0 * x))
    assert [f(x) for x in (-1.0, 2.0, -3.0, 4.0)] == [(0, 0), (2, 1), (0, 0), (4, 1)]
    assert f.recordings == 2


def test_each_path_is_recorded_once():
    def f(x, n):
        for _ in range(n):
            x = x + 1
        while x > 4:
            x = x / 2
        return x

    compiled, cases = lg.jit(f), [(x, n) for x in (1.0, 7.0, 20.0) for n in (0, 2)]
    for x, n in cases * 3:
        assert compiled(x, n) == f(x, n)
    assert compiled.recordings == len(cases)


def test_floating_guards_compare_bits():
    f = lg.jit(lambda x: np.copysign(1.0, float(x)))
    assert [f(x) for x in (0.0, -0.0, np.nan, np.nan, 0.0)] == [1, -1, 1, 1, 1]
    assert f.recordings == 3


def test_a_guard_protects_the_indexing_after_it():
    f = lg.jit(lambda x, i: x[i] if i < len(x) else -1.0)
    assert [f(np.arange(3.0), i) for i in (1, 7, 2)] == [1, -1, 2]
    with pytest.raises(IndexError):
        f(np.arange(3.0), -9)


def test_a_guard_inside_a_loop_body():
    def f(x, n):
        return lg.scan(lambda c, _: (sum(c for _ in range(n)), None), x, length=2)[0]

    compiled = lg.jit(f)
    assert [compiled(1.0, n) for n in (2, 3, 2)] == [4, 9, 4]


def test_printing_shows_values_and_leaves_no_guard(capsys):
    @lg.jit
    def f(x):
        print(x * 21)
        return x + 1

    assert (f(2.0), f(3.0), f.recordings) == (3, 4, 1)
    assert capsys.readouterr().out.count("42") == 1


class RoundsUp(Executable):
    """An executor whose first input comes out one unit in the last place too high."""

    def __call__(self, inputs, repeat=1):
        return super().__call__([np.nextafter(inputs[0], np.inf), *inputs[1:]], repeat)


def test_an_executor_that_rounds_a_guard_differently(monkeypatch):
    monkeypatch.setitem(executors._executors, "native", RoundsUp)
    converts = lg.jit(lambda x: 2 * float(x))
    assert [converts(1.5) for _ in range(3)] == [3, 3, 3]
    assert converts.recordings == 1
    branches = lg.jit(lambda x: "above" if x > 1 else "not above")
    assert [branches(x) for x in (1.0, 2.0, 0.0)] == ["not above", "above", "not above"]


def test_an_error_is_raised_each_time_and_spoils_nothing():
    @lg.jit
    def f(x):
        x[0] = 5
        if x[1] < 0:
            raise KeyError("negative")
        return x.sum()

    for _ in range(2):
        x = np.array([1.0, -1.0])
        with pytest.raises(KeyError, match="negative"):
            f(x)
        assert x[0] == 1
        assert f(np.ones(2)) == 6
    assert f.recordings == 1


def test_cutting_a_gradient_raises():
    def copies(x):
        plain = np.zeros(2)
        for i in range(2):
            plain[i] = x[i]
        return plain.sum()

    with pytest.raises(lg.TraceError):
        lg.jit(lg.grad(copies))(np.array([2.0, 3.0]))


def test_under_a_transformation_it_just_calls():
    inner = lg.jit(lambda x: np.sin(x))
    assert_allclose(lg.grad(inner)(1.0), np.cos(1))
    assert_allclose(lg.jit(lambda x: inner(x) * 2)(1.0), 2 * np.sin(1))
    assert inner.recordings == 0


def test_bad_input():
    with pytest.raises(lg.LumigradError, match="expected a function"):
        lg.jit(3)
    endless = []
    endless.append(endless)
    with pytest.raises(lg.LumigradError, match="contains itself"):
        lg.jit(len)(endless)


def test_pickling():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    compiled = lg.jit(square_loss, strict=True)
    compiled(1.0, 1.0)
    for twin in (pickle.loads(pickle.dumps(compiled)), copy.deepcopy(compiled)):
        assert twin(2.0, 3.0) == 36


def test_threads_share_recordings():
    f = lg.jit(lambda x: x * 2 if x.sum() > 0 else x - 1)

    def work(seed):
        for x in np.random.default_rng(seed).normal(size=(50, 3)):
            assert_allclose(f(x), x * 2 if x.sum() > 0 else x - 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert f.recordings == 2


def test_the_cache_is_bounded_and_frees_what_it_drops(monkeypatch):
    monkeypatch.setattr(store, "MOST_KEYS", 2)
    monkeypatch.setattr(store, "shared", store.Store(2))
    made, build = [], executors._executors["native"]
    monkeypatch.setitem(
        executors._executors, "native", lambda *a: made.append(build(*a)) or made[0]
    )
    f = lg.jit(lambda x: x + 1.25, strict=True)
    f(np.ones(1))
    first = weakref.ref(made.pop())
    monkeypatch.setitem(executors._executors, "native", build)
    for size in range(2, 8):
        f(np.ones(size))
    gc.collect()
    assert first() is None
    assert f(np.ones(1)) == 2.25


def test_a_tape_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_OPERATIONS", 50)

    def f(x):
        for _ in range(100):
            x = x + 1
        return x

    with pytest.raises(lg.LumigradError, match=r"lg\.scan"):
        lg.jit(f, strict=True)(0.0)
    with pytest.warns(lg.FallbackWarning, match=r"lg\.scan"):
        assert lg.jit(f)(0.0) == 100


def test_explain_gives_reasons_and_promotions():
    scale = np.ones(1)
    f = lg.jit(lambda x: x * scale if x[0] > 0 else x + x)
    x = np.ones(2, np.float32)
    f(x), f(-x), f(x[:1])
    scale[0] = 2
    f(x)
    text = f.explain(profile=True)
    for part in ("first call", "guard failed", "new shapes", "scale changed", "to float64"):
        assert part in text


def test_a_profile_survives_large_inputs_for_which_ones_fail():
    f = lg.jit(lambda x: 2 * x if np.sum(x) < 100 else x)
    f(np.full(100_000, 1e-6))
    assert "no profile" not in f.explain(profile=True)


def test_repeated_updates_stop_at_a_guard():
    def advance(buffers):
        (x,) = buffers.values
        small = lg._core.concrete(P.less(x, 3.0), "a test")
        buffers.assign(None, [P.add(x, 1.0) if small else P.multiply(x, 2.0)])

    steps, buffers = Tape(advance, "steps"), Buffers(None, [x := np.array(0.0)])
    assert steps.repeater(buffers) is None
    steps(buffers)
    steps.repeater(buffers).run(5)
    assert x == 3
    steps(buffers)
    steps.repeater(buffers).run(2)
    assert (x, steps.recordings) == (24, 2)


def test_arguments_pass_isinstance_tests():
    def f(x, size):
        assert isinstance(x, np.ndarray) and not isinstance(x, float)
        return x * (size if isinstance(size, int) else -1) + isinstance(size, numbers.Real)

    compiled = lg.jit(f)
    for size in (2, 2.0, np.float32(2), np.ones(2)):
        assert_array_equal(compiled(np.ones(2), size), f(np.ones(2), size))
