"""Programs whose replay could part from the plain call without any error."""

import contextvars
import dataclasses
import functools
import itertools
import logging
import os
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_array_equal

import lumigrad as lg
from lumigrad._core import trees
from lumigrad._tape import recorder

X = np.ones(2)


def context_variable():
    variable = contextvars.ContextVar("gain", default=1)
    return variable.get, variable.set


def thread_local():
    local = threading.local()
    local.gain = 1
    return lambda: local.gain, lambda value: setattr(local, "gain", value)


def dict_view():
    table = {"gain": 1}
    values = table.values()
    return lambda: sum(values), lambda value: table.update(gain=value)


def dispatched():
    state = [1]
    gain = functools.singledispatch(lambda kind: 0)
    gain.register(str, lambda kind: state[0])
    return lambda: gain(""), lambda value: state.insert(0, value)


def empty_slot():
    holder = type("Holder", (), {"__slots__": ("gain",)})()
    return lambda: getattr(holder, "gain", 1), lambda value: setattr(holder, "gain", value)


def function_attribute():
    def read():
        return getattr(read, "gain", 1)

    return read, lambda value: setattr(read, "gain", value)


def metaclass_property():
    state = [1]
    kind = type("Meta", (type,), {"gain": property(lambda _: state[0])})("Kind", (), {})
    return lambda: kind.gain, lambda value: state.insert(0, value)


def packed_dataclass():
    holder = dataclasses.make_dataclass("Holder", ["gain"])(1.0)
    return lambda: lg.ComponentArray(holder)[0], lambda value: setattr(holder, "gain", value)


@pytest.mark.parametrize(
    "make",
    [
        *(context_variable, thread_local, dict_view, dispatched, empty_slot),
        *(function_attribute, metaclass_property, packed_dataclass),
    ],
)
def test_a_change_is_seen(make):
    read, write = make()
    f = lg.jit(lambda x: x * read())
    assert f(X)[0] == f(X)[0] == 1
    write(5)
    assert f(X)[0] == f(X)[0] == 5
    assert f.recordings == 2


def test_an_environment_variable_is_watched(monkeypatch):
    f = lg.jit(lambda x: x * float(os.environ.get("GAIN", "1")))
    assert f(X)[0] == 1
    monkeypatch.setenv("GAIN", "5")
    assert f(X)[0] == 5


@pytest.mark.parametrize(
    "take", [lambda items: items.__next__(), lambda items: sum(itertools.islice(items, 2))]
)
def test_any_use_of_a_captured_iterator_falls_back(take):
    items = itertools.count(1)
    f = lg.jit(lambda x: x * take(items))
    with pytest.warns(lg.FallbackWarning, match="iterator"):
        first = f(X)
    assert f(X)[0] > first[0]


def test_a_generator_inside_a_foreign_object_is_noticed():
    normal = scipy.stats.norm()
    normal.random_state = np.random.default_rng(0)
    f = lg.jit(lambda x: x * normal.rvs())
    with pytest.warns(lg.FallbackWarning, match="generator inside normal"):
        assert f(X)[0] != f(X)[0]


@pytest.mark.parametrize("key", [lambda i: f"0{i}", lambda i: f"{i:02d}", lambda i: "0" + str(i)])
def test_a_key_made_from_a_number_is_guarded(key):
    f = lg.jit(lambda table, i: table[key(i)] + 0)
    assert [f({"00": X, "01": -X}, i)[0] for i in (0, 1, 0)] == [1, -1, 1]


def test_printing_a_number_costs_no_guard(capsys):
    @lg.jit
    def f(x, step):
        print(f"step {step}, total {x.sum():.1f}", step)
        return x * step

    assert [f(X, step)[0] for step in (1, 2, 3)] == [1, 2, 3]
    assert capsys.readouterr().out == "step 1, total 2.0 1\n"


def test_percent_formatting_for_a_log_cuts_nothing_and_costs_no_guard(capsys, caplog):
    def loss(x, step):
        template = "step %d, total %.1f"
        print(template % (step, x.sum()))
        logging.getLogger(__name__).warning(template, step, x.sum())
        return x.sum() * step

    gradient = lg.jit(lg.grad(loss))
    assert [gradient(X * step, step)[0] for step in (1, 2, 3)] == [1, 2, 3]
    assert capsys.readouterr().out == "step 1, total 2.0\n"
    assert caplog.text.endswith("step 1, total 2.0\n")


@pytest.mark.parametrize("scales", [(1, -1, 4), (-1, 4, -1)])
def test_an_except_clause_catches_what_the_values_raise(scales):
    def factor(matrix, out):
        out += 1
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return 0 * matrix

    compiled, out = lg.jit(factor), np.zeros(1)
    for scale in scales:
        assert_array_equal(compiled(scale * np.eye(2), out), max(scale, 0) ** 0.5 * np.eye(2))
    assert out == 3


def test_a_write_through_asarray_falls_back():
    def f(u):
        np.asarray(u)[0] = 7

    u = np.zeros(2)
    with pytest.warns(lg.FallbackWarning, match="np.asarray"):
        lg.jit(f)(u)
    assert u.tolist() == [7, 0]


@pytest.mark.parametrize("first", range(3))
def test_strides_decide_whether_a_write_through_a_reshape_arrives(first):
    def layouts():
        wide = np.arange(12.0).reshape(2, 6)
        return [wide[:, :3].copy(), wide[:, :3].copy("F"), wide[:, ::2]]

    def f(a):
        a.ravel()[1] = -1
        a.reshape(-1)[2] = -2
        return a[0]

    compiled = lg.jit(f)
    for position in range(first, first + 4):
        given, expected = layouts()[position % 3], layouts()[position % 3]
        assert_array_equal(compiled(given), f(expected))
        assert_array_equal(given, expected)


def test_too_many_guards_are_refused(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_GUARDS", 5)

    def f(x):
        plain = np.zeros(10)
        for i in range(10):
            plain[i] = x[i]
        return plain

    with pytest.raises(lg.TraceError, match=r"more than 5 traced values.*lg\.scan"):
        lg.jit(f, strict=True)(np.arange(10.0))


@pytest.mark.parametrize("transform", [lg.jit, lg.grad, lg.vmap])
def test_a_tree_that_is_too_deep_is_refused(transform):
    def nested(depth):
        return functools.reduce(lambda tree, _: [tree], range(depth), X)

    transform(lambda tree: 1.0)(nested(trees.MAXIMUM_DEPTH - 5))
    with pytest.raises(lg.LumigradError, match="flat list"):
        transform(lambda tree: 1.0)(nested(10_000))


def test_a_result_that_is_a_series_stays_one():
    weights = pd.Series([1.0, 2.0], ["a", "b"])
    with pytest.warns(lg.FallbackWarning, match="to_numpy"):
        assert lg.jit(lambda x: x * weights)(X)["b"] == 2
