"""Captured values that are reached, or changed, by indirect means."""

import collections
import configparser
import dataclasses
import enum
import gc
import importlib
import operator
import queue
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._tape import contents, store

LARGE = contents.LARGE // 8 + 1000  # float64 elements
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*compares all of the captured")


class Model:
    def __init__(self):
        self.gain_1, self.calls = 2.0, 0

    def gain(self):
        return self.gain_1


@pytest.mark.parametrize("read", [operator.attrgetter("gain_1"), operator.methodcaller("gain")])
def test_a_getter_that_was_made_outside(read):
    model = Model()
    f = lg.jit(lambda x: x * read(model), strict=True)
    assert f(1.0) == 2
    model.gain_1 = 3.0
    assert f(1.0) == 3


def test_a_counter_that_is_read_by_reflection():
    model = Model()

    def f(x):
        model.calls += 1
        return x * sum(vars(model).values())

    compiled = lg.jit(f)
    assert [compiled(1.0), compiled(1.0)] == [3, 4]


def test_an_object_that_gets_a_new_class():
    class Reloaded:
        def gain(self):
            return 5.0

    model = Model()
    f = lg.jit(lambda x: x * model.gain(), strict=True)
    assert f(1.0) == 2
    model.__class__ = Reloaded
    assert f(1.0) == 5


def test_a_read_only_array_that_is_refilled():
    data = np.ones(LARGE)
    f = lg.jit(lambda x: x * data.mean(), strict=True)
    for value in (2.0, 3.0):
        data.flags.writeable = True
        data[:] = value
        data.flags.writeable = False
        assert f(1.0) == value


def test_a_memory_map_is_watched_as_an_array(tmp_path):
    data = np.memmap(tmp_path / "data", float, "w+", shape=3)
    f = lg.jit(lambda x: x + float(data[0]), strict=True)
    assert f(1.0) == 1
    data[0] = 2
    assert f(1.0) == 3


def test_a_draw_in_another_thread_is_not_the_functions():
    asked, done = threading.Lock(), threading.Lock()

    def load():
        asked.acquire()
        np.random.rand()
        done.release()

    def f(x):
        asked.release()
        done.acquire()
        return 2 * x

    asked.acquire()
    done.acquire()
    loader = threading.Thread(target=load, daemon=True)
    loader.start()
    compiled = lg.jit(f, strict=True)
    assert (compiled(1.0), compiled(2.0), compiled.recordings) == (2, 4, 1)
    loader.join()


def test_its_own_draw_is_noticed_beside_another_thread():
    (timer := threading.Timer(60, print)).start()
    try:
        with pytest.raises(lg.TraceError, match=r"draws from np\.random"):
            lg.jit(lambda x: x + np.random.rand(), strict=True)(1.0)
    finally:
        timer.cancel()
        timer.join()


def test_replaced_data_sets_are_let_go(monkeypatch):
    monkeypatch.setattr(store, "MOST_IDLE_BYTES", 8 * LARGE)
    shard, references = types.SimpleNamespace(), []
    f = lg.jit(lambda x: np.mean(x * shard.rows), strict=True)
    for value in range(5):
        shard.rows = np.full(LARGE, float(value))
        references.append(weakref.ref(shard.rows))
        assert f(1.0) == value
    gc.collect()
    assert [reference() is not None for reference in references] == [False] * 3 + [True] * 2


def _compiled(body, **names):
    exec(f"def f(x, i=1, name='gain_1'): return x * {body}", names)
    return lg.jit(names["f"], strict=True), names


@pytest.mark.parametrize(
    "name",
    ["f'gain_{i}'", "'gain_' + str(i)", "'gain_%d' % i", "'gain_{}'.format(i)", "name"],
)
@pytest.mark.parametrize(
    "lookup", ["getattr(model, {})", "getattr(model, {}, 0)", "globals()[{}]", "eval({})"]
)
def test_a_computed_name(lookup, name):
    f, names = _compiled(lookup.format(name), model=Model(), gain_1=2.0)
    assert f(1.0) == 2
    names["model"].gain_1 = names["gain_1"] = 3.0
    assert f(1.0) == 3


def test_a_test_for_a_computed_name():
    f, names = _compiled("hasattr(model, f'gain_{i + 1}')", model=Model())
    assert f(1.0) == 0
    names["model"].gain_2 = None
    assert f(1.0) == 1


@pytest.mark.parametrize(
    "body",
    [
        "getattr(model, 'gain_1')",
        "getattr(model, 'gain_1', None)",
        "hasattr(model.gain_1, 'real') * model.gain_1",
        "globals()['model'].gain_1",
    ],
)
def test_a_constant_name_watches_nothing_else(body):
    f, names = _compiled(body, model=Model())
    for step in range(3):
        names["model"].calls = names["step"] = step
        assert f(1.0) == 2
    assert f.recordings == 1


def test_numpys_names_are_not_taken_for_the_trainers():
    class Trainer:
        def __init__(self):
            self.mean, self.activation, self.step = 0.0, "exp", 0

        def log(self):
            return self.step

        def loss(self, x):
            return np.log(np.mean(getattr(np, self.activation)(x)))

    trainer = Trainer()
    f = lg.jit(trainer.loss, strict=True)
    for step in range(3):
        trainer.step = trainer.mean = step
        assert f(0.0) == 0
    assert f.recordings == 1


def test_numpy_may_call_the_users_method():
    class Table(Model):
        def sum(self, **options):
            return self.gain_1

    f, names = _compiled("np.sum(table)", table=Table(), np=np)
    assert f(1.0) == 2
    names["table"].gain_1 = 3.0
    assert f(1.0) == 3


@pytest.mark.parametrize("body", ["np.gain_1", "(model or np).gain_1"])
def test_an_owner_that_only_looks_like_numpy(body):
    model = Model()
    f, _ = _compiled(body, model=model, np=np if "model" in body else model)
    assert f(1.0) == 2
    model.gain_1 = 3.0
    assert f(1.0) == 3


@dataclasses.dataclass(order=True)
class Setting:
    depth: object


@pytest.mark.parametrize("kind", [Setting, types.SimpleNamespace])
@pytest.mark.parametrize("body", ["a == b", "a in [b]", "[b].count(a)"])
def test_fields_that_only_a_comparison_reads(body, kind):
    a, b = kind(depth=kind(depth=1)), kind(depth=kind(depth=1))
    f, _ = _compiled(f"({body})", a=a, b=b)
    assert f(1.0) == 1
    a.depth.depth = 2
    assert f(1.0) == 0


def test_a_dataclass_that_is_compared_with_a_new_one():
    f, names = _compiled("(a < Setting(2))", a=Setting(1), Setting=Setting)
    assert f(1.0) == 1
    names["a"].depth = 3
    assert f(1.0) == 0


def test_a_dataclass_with_nothing_to_be_compared_with_costs_no_recording():
    f, names = _compiled("(a is not None) * (b == c)", a=Setting(1), b=1, c=1)
    for names["a"].depth in range(3):
        assert f(1.0) == 1
    assert f.recordings == 1


@pytest.mark.parametrize(
    "body", ["Unit.A.value[0]", "Unit['A'].scale[0]", "sum(unit.scale[0] for unit in Unit)"]
)
def test_what_the_members_of_an_enum_hold(body):
    class Unit(enum.Enum):
        A = [2.0]  # noqa: RUF012

        def __init__(self, scale):
            self.scale = scale

    f, _ = _compiled(body, Unit=Unit)
    assert f(1.0) == 2
    Unit.A.scale[0] = 3.0
    assert f(1.0) == 3


@pytest.mark.parametrize(
    "body",
    [
        "importlib.import_module('late_gains').gain",
        "importlib.import_module(module).gain",
        "__import__(module).gain",
        "(importlib.import_module(module) and sys.modules[module].gain)",
    ],
)
def test_a_module_that_is_found_by_its_name(body, tmp_path, monkeypatch):
    (tmp_path / "late_gains.py").write_text("gain = 2.0")
    monkeypatch.syspath_prepend(tmp_path)
    f, _ = _compiled(body, importlib=importlib, sys=sys, module="late_gains")
    try:
        assert f(1.0) == 2
        sys.modules["late_gains"].gain = 3.0
        assert f(1.0) == 3
    finally:
        sys.modules.pop("late_gains", None)


@pytest.mark.parametrize(
    ("base", "body", "edit"),
    [
        (queue.Queue, "held.qsize()", lambda held: held.put(1)),
        (threading.Event, "held.is_set()", lambda held: held.set()),
        (collections.UserList, "len(held)", lambda held: held.append(1)),
        (
            configparser.ConfigParser,
            "held.getint('a', 'b', fallback=0)",
            lambda held: held.read_dict({"a": {"b": "1"}}),
        ),
    ],
)
def test_what_a_standard_base_class_holds_for_its_subclass(base, body, edit):
    class Subclass(base):
        pass

    f, names = _compiled(body, held=Subclass())
    assert f(1.0) == 0
    edit(names["held"])
    assert f(1.0) == 1
