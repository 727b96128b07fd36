"""Functions made anew on each call: no second walk, and no stale answer."""

import functools
import gc
import weakref

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._tape import watch
from tests.train.helpers import scalar

X = np.arange(3.0)
OFFSET = 0.0


def scaled(x, scale, *, shift=0.0):
    return np.sum(x * scale["by"]) + shift + OFFSET


def closure(scale, shift):
    return lambda x: scaled(x, scale, shift=shift)


def nested(scale, shift):
    inner = closure(scale, shift)
    return lambda x: inner(x)


MAKERS = {
    "closure": closure,
    "nested": nested,
    "defaults": lambda a, b: lambda x, a=a, *, b=b: scaled(x, a, shift=b),
    "partial": lambda a, b: functools.partial(scaled, scale=a, shift=b),
}


def through_jit():
    return lambda function: lg.jit(function)(X)


def through_train_step():
    ts = scalar(lr=0.0)
    return lambda f: ts.train_step(lambda m, p, s, x: (f(x) + 0 * p.w, s, {}), X)[0]


through_both = pytest.mark.parametrize("through", [through_jit, through_train_step])


@pytest.fixture(autouse=True)
def no_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@through_both
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_twins_are_not_walked_and_see_every_change(through, make, monkeypatch):
    call, scale, walks = through(), {"by": np.ones(3)}, []
    monkeypatch.setattr(watch, "Walk", lambda *a, walk=watch.Walk: walks.append(1) or walk(*a))

    def settle(scale, shift):
        for _ in range(3):
            walks.clear()
            assert call(make(scale, shift + 0.0)) == scaled(X, scale, shift=shift)
        assert not walks

    settle(scale, 1.0)
    settle(scale, 2.0)
    scale["by"][1] = 5
    settle(scale, 2.0)
    scale["by"] = X
    settle(scale, 2.0)
    monkeypatch.setitem(globals(), "OFFSET", 7.0)
    settle(scale, 2.0)
    settle({"by": -X}, 2.0)


@through_both
def test_twins_that_part(through):
    def make():
        factor = 2.0

        def change(value):
            nonlocal factor
            factor = value

        return lambda x: np.sum(x) * factor, change

    call, made = through(), [make() for _ in range(4)]
    assert [call(function) for function, _ in made] == [6] * 4
    for number, (_, change) in enumerate(made):
        change(float(number))
    assert [call(function) for function, _ in made] == [0, 3, 6, 9]

    for _ in range(3):
        function, change = make()
        kept = lg.jit(function)
        assert kept(X) == 6
    change(3.0)
    assert (kept(X), kept.recordings) == (9, 2)


@through_both
def test_each_counter_counts(through):
    def make():
        calls = 0

        def function(x):
            nonlocal calls
            calls += 1
            return np.sum(x)

        return function, lambda: calls

    call = through()
    for function, count in [make() for _ in range(3)]:
        assert (call(function), count()) == (3, 1)


def test_a_twin_keeps_nothing_alive():
    scale = {"by": np.ones(3)}
    alive = weakref.ref(scale["by"])
    for _ in range(3):
        compiled = lg.jit(closure(scale, 0.0))
        assert (compiled(X), compiled(X), compiled.recordings) == (3, 3, 1)
    del scale, compiled
    gc.collect()
    assert alive() is None
