"""Captured values are seen on the next call, and nothing else forces a recording."""

import collections
import dataclasses
import functools
import itertools
import logging
import random
import sys
import types

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import nn
from lumigrad._tape import contents

GAIN = 2.0
logger = logging.getLogger(__name__)
X = np.ones(2)


def times_gain(x):
    return x * GAIN


def set_gain(value):
    globals()["GAIN"] = value


class Holder:
    shared = 2.0

    def __init__(self):
        self.a = 2.0

    def times(self, x):
        return self.a * x

    __call__ = times

    @property
    def doubled(self):
        return self.a + self.a

    @classmethod
    def times_shared(cls, x):
        return cls.shared * x


class Child(Holder):
    def times(self, x):
        return super().times(x)


class Slotted:
    __slots__ = ("a",)


@dataclasses.dataclass(frozen=True)
class Gain(nn.Layer):
    def __call__(self, x, params, state):
        return times_gain(x), state


def setter(target, name):
    return lambda value: setattr(target, name, value)


def item_setter(target, key):
    return lambda value: target.__setitem__(key, value)


CASES = {}


def case(make):
    """`make()` gives a function that multiplies by some captured factor, and a way to set that."""
    CASES[make.__name__] = make


@case
def closure():
    a = 2.0

    def change(value):
        nonlocal a
        a = value

    return (lambda x: sum(a * x for _ in range(1))), change


@case
def default_argument():
    a = np.array([2.0])
    return (lambda x, a=a: a * x), item_setter(a, 0)


@case
def keyword_default():
    def f(x, *, a=2.0):
        return a * x

    return f, item_setter(f.__kwdefaults__, "a")


@case
def function_attribute():
    def f(x):
        return f.a * x

    f.a = 2.0
    return f, setter(f, "a")


@case
def rebound_function():
    functions = {2.0: lambda x: x + x, 5.0: lambda x: 5 * x}
    chosen = [functions[2.0]]
    return (lambda x: chosen[0](x)), lambda value: chosen.__setitem__(0, functions[value])


@case
def shadowed_class_attribute():
    holder = Holder()
    return (lambda x: holder.shared * x), setter(holder, "shared")


@case
def class_attribute():
    return (lambda x: Child.times_shared(x)), setter(Holder, "shared")


@case
def user_module():
    module = types.ModuleType("settings")
    module.a = 2.0
    return (lambda x: module.a * x), setter(module, "a")


@case
def import_inside():
    def f(x):
        from settings_for_tests import a

        return a * x

    return f, setter(sys.modules["settings_for_tests"], "a")


@case
def nested_items():
    config = {"layers": [{"a": 2.0}]}
    return (lambda x: config["layers"][0]["a"] * x), item_setter(config["layers"][0], "a")


@case
def missing_key():
    config = {}
    return (lambda x: config.get("a", 2.0) * x), item_setter(config, "a")


@case
def unpacked_dict():
    config = {"a": 2.0}
    return (lambda x: (lambda a: a * x)(**config)), item_setter(config, "a")


@case
def component_array():
    p = lg.ComponentArray(net={"a": 2.0})
    return (lambda x: p.net.a * x), setter(p.net, "a")


@case
def data_frame():
    frame = pd.DataFrame({"a": [2.0], "name": ["first"]})
    return (lambda x: frame["a"].to_numpy() * x), item_setter(frame.loc, (0, "a"))


@case
def partial():
    a = np.array([2.0])
    return functools.partial(np.multiply, a), item_setter(a, 0)


def _array_case(name, array, read):
    CASES[name] = lambda: ((lambda x: read(array) * x), item_setter(array, -1))


_array_case("small_array", np.full(2, 2.0), lambda a: a[-1:])
_array_case("derived_from_array", np.full(10_000, 2.0), lambda a: float(a[-1]))
_array_case("strided_array", np.full(10_000, 2.0)[::-2], lambda a: a[-1])
_array_case("deque", collections.deque([2.0]), lambda a: a[-1])
_array_case("object_array", np.array([2.0], object), lambda a: a[-1])


def _attribute_case(name, make, through):
    def build():
        holder = make()
        holder.a = 2.0
        return through(holder), setter(holder, "a")

    CASES[name] = build


_attribute_case("attribute", Holder, lambda h: lambda x: h.a * x)
_attribute_case("bound_method", Holder, lambda h: h.times)
_attribute_case("inherited_method", Child, lambda h: h.times)
_attribute_case("callable_object", Holder, lambda h: h)
_attribute_case("property", Holder, lambda h: lambda x: h.doubled / 2 * x)
_attribute_case("slots", Slotted, lambda h: lambda x: h.a * x)
_attribute_case("namespace", types.SimpleNamespace, lambda h: lambda x: h.a * x)
_attribute_case("handed_on", Holder, lambda h: lambda x: Holder.times(h, x))
_attribute_case("computed_name", Holder, lambda h: lambda x, n="A": getattr(h, n.lower()) * x)
_attribute_case("vars", Holder, lambda h: lambda x: sum(vars(h).values()) * x)


def _in_chain():
    model = nn.Chain(Gain(), nn.Chain(lambda x: x))
    params, state = lg.setup(model, rng=0, dtype=np.float64)
    return lambda x: model(x, params, state)[0]


def _in_custom_rule():
    rule = lg.custom_vjp(lambda x: x.sum())
    rule.defvjp(lambda x: (x.sum(), x), lambda x, g: (times_gain(x) * g,))
    return lg.grad(rule)


for _name, _make in {
    "global": lambda: times_gain,
    "helper": lambda: lambda x: times_gain(x),
    "grad": lambda: lg.grad(lambda x: times_gain(x**2).sum() / 2),
    "nested_jit": lambda: lg.jit(times_gain),
    "vmap": lambda: lg.vmap(times_gain),
    "decorator": lambda: np.errstate(all="ignore")(times_gain),
    "layer": _in_chain,
    "custom_rule": _in_custom_rule,
}.items():
    CASES[_name] = lambda make=_make: (make(), set_gain)


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen_and_changing_back_reuses_the_tape(name, monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    monkeypatch.setattr(Holder, "shared", 2.0)
    monkeypatch.setitem(sys.modules, "settings_for_tests", types.ModuleType("settings_for_tests"))
    sys.modules["settings_for_tests"].a = 2.0
    function, change = CASES[name]()
    compiled = lg.jit(function)
    assert_allclose([compiled(X), compiled(X)], 2)
    for value in (5.0, 2.0, 5.0):
        change(value)
        assert_allclose([compiled(X), compiled(X)], value)
    # These two start without the attribute or key, and never return to that.
    assert compiled.recordings == (3 if name in ("missing_key", "shadowed_class_attribute") else 2)


def test_objects_as_arguments_and_methods():
    @dataclasses.dataclass
    class Model:
        a: float
        history: list

        @lg.jit
        def times(self, x):
            return self.a * x

    first, second = Model(2.0, []), Model(3.0, [])
    for _ in range(3):
        first.history.append(0)
        assert (first.times(1.0), second.times(1.0)) == (2, 3)
    first.a = 3.0
    assert (first.times(2.0), first.times.recordings) == (6, 2)
    f, holder = lg.jit(lambda h, x: h.times(x)), Holder()
    assert (f(holder, 1.0), f(Holder(), 2.0), f.recordings) == (2, 4, 1)
    holder.a = 7.0
    assert f(holder, 1.0) == 7


def test_logs_counters_and_unread_values_force_no_recording():
    calls, count, tally, config = [], 0, collections.Counter(), {"a": 2.0, "epoch": 0}
    holder = Holder()
    holder.calls, holder.history, ticks = 0, [], itertools.count()

    @lg.jit
    def f(x):
        nonlocal count
        count += 1
        holder.calls += 1
        tally["f"] += 1
        tally["g"] = tally["g"] + 1
        next(ticks)
        calls.append(x)
        logger.debug("recording")
        return holder.a * config["a"] * x

    for epoch in range(30):
        config["epoch"] = epoch
        holder.history.append(epoch)
        assert_allclose(f(np.ones(1 + epoch % 2)), 4)
    assert f.recordings == count == holder.calls == tally["f"] == tally["g"] == next(ticks) == 2
    assert [x.tolist() for x in calls] == [[1], [1, 1]]


def test_a_lambda_made_anew_reuses_its_tape():
    calls = []
    apply = lg.jit(lambda function, x: function(x))
    for a in (2.0, 2.0, 3.0, 2.0, 3.0):
        assert lg.jit(lambda x, a=a: calls.append(0) or a * x)(1.0) == a
        assert apply(lambda x, a=a: a + x, 1.0) == a + 1
    assert len(calls) == apply.recordings == 2


def test_a_returned_captured_array_is_that_array():
    table = np.zeros(2)
    f = lg.jit(lambda x: table)
    assert f(1.0) is table and f(2.0) is table


def test_a_large_array_is_read_in_place():
    data = np.ones((contents.LARGE // 8, 2))
    f = lg.jit(lambda w: (data @ w).sum() + data[:3].T[0] @ np.repeat(w[0], 3) + data.max())
    total = data.size + 4
    assert f(X) == total
    data[1, 0] = 0
    assert f(X) == total - 2 and "read in place" in f.explain()
    data *= 2
    assert f(X) == 2 * (total - 2)


def _unseeded():
    return np.random.default_rng().integers(2)


DRAWS = {
    "global": lambda: lambda x: x + np.random.normal(),
    "python": lambda: lambda x: x + random.random(),
    "generator": lambda rng=None: lambda x, rng=np.random.default_rng(0): x + rng.normal(),  # noqa: B008
    "legacy": lambda: functools.partial(lambda r, x: x + r.rand(), np.random.RandomState(0)),
    "bound": lambda: functools.partial(lambda d, x: x + d(), np.random.default_rng(0).normal),
    "instance": lambda: functools.partial(lambda r, x: x + r.random(), random.Random(0)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_host_randomness_runs_eagerly_on_the_same_stream(name):
    def three_calls(f):
        np.random.seed(0), random.seed(0)
        return [f(1.0) for _ in range(3)]

    with pytest.warns(lg.FallbackWarning, match=r"lg\.random") as caught:
        assert three_calls(lg.jit(DRAWS[name]())) == three_calls(DRAWS[name]())
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(lg.LumigradError, match="draws from"):
        lg.jit(DRAWS[name](), strict=True)(1.0)


def test_a_generator_made_inside_needs_a_seed():
    for draw in (
        _unseeded,
        lambda: np.random.RandomState().rand(),
        lambda: random.Random().random(),
    ):
        with pytest.raises(lg.LumigradError, match="no seed"):
            lg.jit(lambda x, draw=draw: x + draw(), strict=True)(1.0)
    unused = np.random.default_rng()

    def seeded(x):
        noise = np.random.default_rng(1).normal() + np.random.RandomState(2).rand()
        return x + noise + random.Random(3).random() + (unused is None)

    assert lg.jit(seeded, strict=True)(1.0) == pytest.approx(seeded(1.0))


def test_keys_give_new_draws_on_a_replay():
    @lg.jit
    def mask(key):
        key, use = lg.random.split(key)
        return lg.random.bernoulli(use, 0.5, (64,)), key

    first, key = mask(lg.random.key(0))
    assert (mask(key)[0] != first).any() and (mask(lg.random.key(0))[0] == first).all()
    assert mask.recordings == 1


def test_state_that_the_function_changes_is_never_stale():
    holder, buffer = Holder(), np.zeros(1)

    @lg.jit
    def f(x):
        holder.a += 1
        buffer[0] += 2
        return holder.a * x

    assert [f(1.0) for _ in range(3)] == [3, 4, 5]
    holder.a = buffer[0] = 2.0
    with pytest.warns(lg.FallbackWarning, match=r"holder\.a changed"):
        assert ([f(1.0) for _ in range(2)], buffer[0]) == ([3, 4], 6)


def test_a_stored_result_is_a_real_array():
    holder = Holder()

    @lg.jit
    def f(x):
        holder.last = x * 2

    with pytest.warns(lg.FallbackWarning, match=r"holder\.last"):
        f(X)
    assert type(holder.last) is np.ndarray and holder.last[0] == 2
    f(X * 2)
    assert holder.last[0] == 4


def test_a_write_into_a_large_array_is_not_lost():
    data = np.zeros(contents.LARGE // 4)

    @lg.jit
    def f(x):
        before = x * data[:2]
        data[1] += 1
        return before[1], (x * data[:2])[1]

    with pytest.warns(lg.FallbackWarning, match="data changed"):
        assert [f(X) for _ in range(4)] == [(0, 1), (1, 2), (2, 3), (3, 4)]


def test_an_iterator_or_an_opaque_result_runs_eagerly():
    stream = iter([1.0, 2.0])
    f = lg.jit(lambda x: x * next(stream))
    with pytest.warns(lg.FallbackWarning, match="iterator"):
        assert (f(3.0), f(3.0)) == (3, 6)
    with pytest.warns(lg.FallbackWarning, match="SimpleNamespace"):
        assert lg.jit(lambda x: types.SimpleNamespace(y=x + 1))(1.0).y == 2


def test_thrashing_warns_once_but_occasional_changes_do_not():
    holder = Holder()
    occasional = lg.jit(holder.times, strict=True)
    for step in range(75):
        holder.a = float(step // 3)
        assert occasional(1.0) == holder.a
    for f, cause in [(holder.times, r"\.a changed"), (lambda x: holder.a + 0 * float(x), "guard")]:
        compiled = lg.jit(f)
        with pytest.warns(lg.FallbackWarning, match=cause) as caught:
            for step in range(40):
                holder.a = -1.0 if cause == "guard" else step + 0.5
                assert compiled(float(step)) == f(float(step))
        assert len(caught) == 1 and "runs eagerly" in compiled.explain()


def test_an_opaque_function_keeps_its_own_state():
    holder = Holder()

    def advance(x):
        holder.a = holder.a * 2
        return x * holder.a

    opaque = lg.custom_jvp(advance, opaque=True)
    opaque.defjvp(lambda primals, tangents: (primals[0], tangents[0]))
    f = lg.jit(lambda x: opaque(x), strict=True)
    f(1.0)
    assert ([f(1.0) / holder.a for _ in range(3)], f.recordings) == ([1, 1, 1], 1)
