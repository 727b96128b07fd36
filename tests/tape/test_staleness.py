"""A compiled call gives the plain call's answer, or says that it cannot know."""

import collections
import configparser
import ctypes
import importlib
import io
import itertools
import sqlite3
import sys
import textwrap
import threading
import time
import types
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.stats import qmc

import lumigrad as lg
from lumigrad import losses, nn, optim
from lumigrad._core import bytecode, executors
from lumigrad._tape import contents, walk
from tests.train.helpers import scalar

X = np.ones(2)
quiet = pytest.mark.filterwarnings("error")
quiet_but_for_cost = pytest.mark.filterwarnings("error", "ignore:.*compares all of the captured")
LARGE = contents.LARGE // 8 + 1000  # float64 elements


def array(rng):
    size = int(rng.choice([1, 40, 3000, LARGE]))
    dtype = rng.choice(["f8", "f4", "i8", ">f8"])
    base = rng.integers(9, size=(size, 3)).astype(dtype, order=rng.choice(["C", "F"]))
    seen = [base, base[::-1], base[:, 1], base.T, np.broadcast_to(base, base.shape)][
        rng.integers(5)
    ]
    use = [np.sum, lambda a: np.sum(a**2), lambda a: a.astype(float)][rng.integers(3)]

    def edit():
        base[rng.integers(size), rng.integers(3)] += 1

    return (lambda: use(seen)), edit


def frame(rng):
    table = pd.DataFrame(rng.normal(size=(int(rng.choice([3, 5000])), 2)), columns=["a", "b"])

    def edit():
        if rng.random() < 0.5:
            table.iloc[rng.integers(len(table)), 0] += 1
        else:
            table.index = np.roll(table.index, 1)

    return (lambda: table["a"].sum() + table.loc[0, "a"]), edit


def nested(rng):
    owner = types.SimpleNamespace(rows=collections.OrderedDict(a=[{1.0}, collections.deque([1])]))

    def edit():
        members, queue = owner.rows["a"]
        members.add(rng.random()) if rng.random() < 0.5 else queue.append(rng.random())

    return (lambda: sum(map(sum, owner.rows["a"]))), edit


def parser(rng):
    config = configparser.ConfigParser()
    config.read_string("[fit]\nrate = 1")
    return (lambda: config.getfloat("fit", "rate")), lambda: config.set(
        "fit", "rate", str(rng.random())
    )


def pipeline(rng):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), Ridge())

    def edit():
        model.fit(rng.normal(size=(9, 2)), rng.normal(size=9))

    edit()
    return (lambda: model.predict(np.eye(2))), edit


def sparse(rng):
    matrix = scipy.sparse.csr_array(np.eye(4))
    return (lambda: matrix.sum()), lambda: matrix.data.__setitem__(rng.integers(4), rng.random())


def spline(rng):
    curve = scipy.interpolate.CubicSpline(np.arange(5), rng.normal(size=5))
    return (lambda: curve(1.5)), lambda: curve.c.__setitem__((0, 1), rng.random())


def written_in_c(rng):
    record, numbers = np.zeros(1, [("a", float)])[0], (ctypes.c_double * 2)()
    texts = np.array(["1"], np.dtypes.StringDType())

    def edit():
        target, key = [(record, "a"), (numbers, 1), (texts, 0)][rng.integers(3)]
        target[key] = rng.random()

    return (lambda: record["a"] + numbers[1] + float(texts[0])), edit


def masked(rng):
    values = np.ma.array(np.arange(20.0), mask=False)
    return (lambda: float(values.sum())), lambda: values.__setitem__(rng.integers(19), np.ma.masked)


def tensor(rng):
    import torch

    layer = torch.nn.Linear(2, 1).requires_grad_(False)
    return (lambda: layer(torch.ones(2)).item()), lambda: layer.bias.add_(rng.random())


def flag(rng):
    event = threading.Event()
    return event.is_set, lambda: event.clear() if event.is_set() else event.set()


def stream(rng):
    text = io.StringIO("1")
    return (lambda: len(text.getvalue())), lambda: text.write("22")


KINDS = [
    frame,
    nested,
    parser,
    pipeline,
    sparse,
    spline,
    written_in_c,
    masked,
    tensor,
    flag,
    stream,
]


@quiet_but_for_cost
@pytest.mark.parametrize(("seed", "make"), list(enumerate([*KINDS, *[array] * 16])))
def test_edits_between_calls_are_always_seen(seed, make):
    rng = np.random.default_rng(seed)
    read, edit = make(rng)

    def f(x):
        return np.sum(x[0] * read())

    compiled, ts = lg.jit(f, strict=True), scalar(1.0, lr=0.0)
    for _ in range(4):
        for x in rng.normal(size=(3, 2)):
            assert_allclose(compiled(x), f(x), rtol=1e-9)
            loss, _ = ts.train_step(lambda model, p, state, x: (p.w * f(x), state, {}), x)
            assert_allclose(loss, f(x), rtol=1e-9)
        edit()
    assert compiled.recordings <= 5


def test_an_object_that_cannot_be_watched_is_named_once():
    database = sqlite3.connect(":memory:")
    f = lg.jit(lambda x: x * database.execute("select 2").fetchone()[0])
    with pytest.warns(UserWarning, match="reaches database, whose contents cannot") as caught:
        assert [f(X)[0], f(X)[0], f(np.ones(3))[0]] == [2, 2, 2]
    database.close()
    assert len(caught) == 1 and "database" in f.explain()


@quiet_but_for_cost
@pytest.mark.parametrize("size", [10, LARGE])
def test_a_captured_scratch_buffer(size):
    scratch = np.empty(size)

    def f(w):
        total = 0
        for i in (1, 2, 3):
            scratch[:] = i
            total += np.mean(w * scratch)
        return total

    compiled = lg.jit(f, strict=True)
    assert [f(1.0), compiled(1.0), compiled(2.0), compiled.recordings] == [6, 6, 12, 1]


@quiet_but_for_cost
def test_a_callback_may_move_a_few_captured_points():
    points, model = np.zeros((LARGE, 2)), nn.Dense(2, 1)
    ts, expected = lg.TrainState(model, *lg.setup(model, 0), optim.SGD(0.0)), []

    def objective(model, params, state, batch):
        return np.mean(model(points, params, state)[0] ** 2), state, {}

    def move(ts, history):
        expected.append(objective(model, ts.params, {}, None)[0])
        points[1000:1020] += 100

    history = ts.fit(objective, epochs=3, callbacks=[move])
    assert_allclose(history.loss, expected, rtol=1e-4)


@quiet_but_for_cost
def test_an_edit_that_leaves_the_graph_as_it_was_compiles_nothing(monkeypatch):
    data = np.ones(LARGE)
    f = lg.jit(lambda w: np.sum(w * data))
    f(1.0)
    monkeypatch.delitem(executors._executors, "native")
    data[7] = 2
    assert f(1.0) == LARGE + 1


@quiet
def test_a_costly_comparison_is_reported_with_fixes_that_work():
    table = np.ones(LARGE)
    f = lg.jit(lambda x: x * table[0])
    with pytest.warns(UserWarning, match="captured table.*argument.*read-only") as caught:
        f(X), f(X), f(np.ones(3))
    assert len(caught) == 1
    assert lg.jit(lambda x, table: x * table[0])(X, table)[0] == 1
    table = np.array(table)
    table.flags.writeable = False
    f = lg.jit(lambda x: x * table[0])
    assert f(X)[0] == f(X)[0] == 1
    table.flags.writeable = True
    table[0] = 2
    with pytest.warns(UserWarning, match="captured table"):
        assert f(X)[0] == 2


def test_text_is_guarded_unless_it_is_shown():
    table, seen = {"k0": 1.0, "k1": 2.0, "0": 1.0, "1": 2.0, "[0]": 1.0, "[1]": 2.0}, []

    def collects(x, i):
        out = []
        out.append(x * table.get(f"k{i}"))
        return out[0]

    def prints_what_it_stores(x, i):
        out = {}
        print(out.setdefault("gain", table.get(str(i))))
        return x * out["gain"]

    def shadows_print(x, i):
        out = []

        def print(key):
            out.append(table[key])

        print(f"k{i}")
        return x * out[0]

    def reads_back(x, i):
        print(f"k{i}", end="", file=(text := io.StringIO()))
        return x * table[text.getvalue()]

    def reads_an_error(x, i):
        return x * table[str(ValueError(f"k{i}"))]

    def others(x, i):
        return x * table.get(repr(i), 0) * table.get(str(i + np.zeros(1, int)), 0) / (i + 1)

    for f in (collects, prints_what_it_stores, shadows_print, reads_back, reads_an_error, others):
        seen += [lg.jit(f, strict=True)]
        assert [seen[-1](1.0, i) for i in (0, 1, 0)] == [1, 2, 1], f.__name__


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(folder, name, source):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{name}.py").write_text(textwrap.dedent(source), encoding="utf-8")
        monkeypatch.syspath_prepend(tmp_path / folder)
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
        return importlib.import_module(name)

    return write


@quiet
@pytest.mark.parametrize("folder", ["checkout", "site-packages"])
def test_where_a_package_lives_makes_no_difference(folder, install):
    source = """
        import numpy as np
        GAIN, rng = 2, np.random.default_rng(0)
        def scaled(x): return x * GAIN if isinstance(x, np.ndarray) else x * 0
        def coin(): return rng.integers(2)
    """
    package = install(folder, f"lab_{folder[:4]}", source)
    f = lg.jit(lambda x: package.scaled(x))
    assert f(X)[0] == 2
    package.GAIN = 3
    assert f(X)[0] == 3
    with pytest.warns(lg.FallbackWarning, match="generator rng"):
        lg.jit(lambda x: x * package.coin())(X)


@quiet
def test_a_package_that_is_too_large_to_read_is_named(install, monkeypatch):
    monkeypatch.setattr(walk, "MOST_FUNCTIONS", 5)
    chain = [f"def f{n + 1}(x): return f{n}(x)" for n in range(9)]
    package = install("checkout", "sprawl", "\n".join(["def f0(x): return 2 * x", *chain]))
    with pytest.warns(UserWarning, match="too much of the package sprawl"):
        assert lg.jit(lambda x: package.f9(x))(X)[0] == 2
    assert lg.jit(package.f9)(X)[0] == 2  # a function's own package is always read


def test_too_many_objects_are_walked_only_once(monkeypatch):
    monkeypatch.setattr(walk, "MOST_OBJECTS", 20)
    rows = [[n] for n in range(30)]
    f = lg.jit(lambda x: x * len(rows))
    with pytest.warns(lg.FallbackWarning, match="Keep the data in arrays"):
        assert f(1) == 30
    monkeypatch.setattr(walk.Walk, "__init__", None)
    assert f(2) == 60


def _torch_draw():
    import torch

    return torch.rand(1).item()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: qmc.LatinHypercube(1).random(4).sum(),
        lambda engine=qmc.Halton(1, scramble=False): engine.random(1).sum(),  # noqa: B008
        lambda: pd.Series(np.arange(1e4)).sample(3).sum(),
        lambda: time.perf_counter_ns() % 10**9,
        pytest.param(
            _torch_draw, marks=pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
        ),
    ],
)
def test_draws_in_other_packages_stay_fresh(draw):
    ts = scalar(1.0, lr=0.0)
    with pytest.warns(lg.FallbackWarning) as caught:
        history = ts.fit(lambda model, p, state, batch: (p.w * draw(), state, {}), epochs=8)
    assert (len(set(history.loss)), len(caught)) == (8, 1)


def test_the_check_finds_what_cannot_be_watched(tmp_path, monkeypatch):
    monkeypatch.setenv("LUMIGRAD_CHECK", "1")
    path, calls = str(tmp_path / "gain.npy"), itertools.count()

    def objective(model, params, state, batch):
        next(calls)
        return params.w * np.load(path), state, {}

    np.save(path, 2.0)
    ts = scalar(0.0, 1)
    for _ in range(3):
        ts.train_step(objective, None)
    np.save(path, 3.0)
    with pytest.raises(lg.TraceError, match="would be stale"):
        ts.train_step(objective, None)
    assert (next(calls), ts.params.w, ts.recordings) == (4, -6, 1)


def test_an_unknown_python_takes_every_name_as_read(monkeypatch):
    monkeypatch.setattr(bytecode.names, "IS_KNOWN_PYTHON", False)
    monkeypatch.setattr(bytecode.names, "_instructions", lambda code: [])
    config = types.SimpleNamespace(gains={"a": 2.0})
    f = lg.jit(lambda x: x * config.gains["a"] * losses.mse(x, 0 * x))
    assert f(X)[0] == 2
    config.gains["a"] = 3.0
    assert f(X)[0] == 3


def test_names_inside_strings_are_followed():
    config = types.SimpleNamespace(gain=2)
    f = lg.jit(lambda x: x * float("{0.gain}".format(config)))  # noqa: UP030, UP032
    assert f(X)[0] == 2
    config.gain = 3
    assert f(X)[0] == 3
