"""`traceable` leaves NumPy, SciPy, other threads and users' modules as they were."""

import builtins
import importlib
import math
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import lumigrad as lg

LAB = """
import numpy as np
from math import sin
from numpy import asarray, float64, zeros
from scipy.linalg import expm

START = np.arange(3.0)
calls = 0

class Model:
    def __init__(self):
        self.work = np.zeros(3)
        self.gain = 1.0

    def run(self, k, allocate=zeros):
        global calls
        calls += 1
        self.gain = float(k)
        self.work[:] = asarray([k, sin(k), float64(k)]) + allocate(3)
        u = START.copy()
        u += self.gain * self.work
        return u.sum() + expm(k * np.eye(1))[0, 0]

MODEL = Model()

def simulate(k, pause=lambda: None):
    u = zeros(2)
    pause()
    u[0] = k * START[2]
    v = START.copy()
    v[1] = sin(k)
    return float(u.sum() + v.sum())
"""
WATCHED = (np, np.linalg, np.random, math, scipy, scipy.linalg, scipy.stats, scipy.sparse)
WATCHED += (builtins, np.vectorize, type(np.r_), scipy.sparse.csr_matrix, type(scipy.stats.norm))


@pytest.fixture
def lab():
    module = types.ModuleType("lab")
    exec(LAB, vars(module))
    return module


def state_of(*owners):
    """Each owner's class, and the identity of each of its entries."""
    return [(type(o), {name: id(item) for name, item in vars(o).items()}) for o in owners]


def world(lab):
    entries = state_of(*WATCHED, lab, lab.Model)
    del entries[-2][1]["calls"]
    return entries, lab.Model.run.__defaults__, lab.START.tolist(), type(lab.MODEL.work)


def slope_of_run(k):
    return 4 * k + math.sin(k) + k * math.cos(k) + math.exp(k)


@pytest.mark.parametrize("transform", [lg.grad, lambda f: lg.jit(lg.grad(f), strict=True)])
def test_nothing_stays_changed(lab, transform):
    gradient = transform(lg.traceable(lab.MODEL.run))
    lab.MODEL.run(0.1)  # SciPy may import more of itself
    before = world(lab)
    for k in (0.3, 0.4):
        assert gradient(k) == pytest.approx(slope_of_run(k))
        assert world(lab) == before
    assert lab.calls > 1  # writes to globals reach the module


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("transform", [lg.grad, lg.jit, lambda f: lg.jit(lg.grad(f))])
def test_nothing_stays_changed_after_an_error(lab, transform, error):
    def fails(k):
        lab.MODEL.run(k)
        raise error

    before = world(lab)
    with pytest.raises(error):
        transform(lg.traceable(fails))(0.3)
    assert world(lab) == before
    assert lab.MODEL.work.tolist() == [0, 0, 0]
    assert type(lab.MODEL.gain) is float


def test_nested_wrappers_and_transformations(lab):
    inner = lg.traceable(lg.traceable(lab.simulate))

    @lg.traceable
    def outer(k):
        u = np.zeros(2)
        u[0] = lg.grad(inner)(k)
        with pytest.raises(KeyError):
            inner(k, lambda: {}[0])
        u[1] = lab.simulate(k)  # the inner calls took nothing away
        return u.sum()

    before = world(lab)
    assert lg.grad(outer)(0.3) == pytest.approx(-math.sin(0.3) + 2 + math.cos(0.3))
    assert world(lab) == before
    with pytest.raises(lg.TraceError):
        lg.grad(lab.simulate)(0.3)


def test_called_plainly_it_is_the_function(lab):
    def kinds(x, *, scale=1):
        """A docstring."""
        return type(np.zeros(1)), lab.zeros, type(lab.START), type(np), x * scale

    wrapped = lg.traceable(kinds)
    assert wrapped(2, scale=3) == kinds(2, scale=3)
    assert (wrapped.__name__, wrapped.__doc__) == ("kinds", "A docstring.")
    with pytest.raises(TypeError, match="expected a function"):
        lg.traceable(3)


def test_another_thread_sees_plain_numpy(lab):
    def look():
        arrays = [np.zeros(2), lab.zeros(2), lab.START.copy(), lab.START[1:], 2 * lab.START]
        with pytest.raises(lg.TraceError):
            lg.grad(lab.simulate)(0.3)
        seen.extend([{*map(type, arrays)}, np.zeros is vars(np)["zeros"], lab.simulate(0.0)])

    def pause():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(look).result()

    seen = []
    gradient = lg.grad(lg.traceable(lambda k: lab.simulate(k, pause)))
    assert gradient(0.3) == pytest.approx(2 + math.cos(0.3))
    assert seen == [{np.ndarray}, True, 2.0]


def test_a_thread_that_ends_first_takes_nothing_from_the_other(lab):
    both_inside, first_done = threading.Barrier(2, timeout=30), threading.Event()

    def work(k, is_first):
        def pause():
            both_inside.wait()
            assert is_first or first_done.wait(30)

        try:
            return lg.grad(lg.traceable(lambda k: lab.simulate(k, pause)))(k)
        finally:
            first_done.set()

    before = world(lab)
    with ThreadPoolExecutor(2) as pool:
        slopes = list(pool.map(work, (0.3, 0.5), (True, False)))
    assert slopes == pytest.approx([2 + math.cos(0.3), 2 + math.cos(0.5)])
    assert world(lab) == before


def test_the_insides_of_numpy_scipy_and_pandas_see_no_change():
    import pandas as pd
    from scipy import interpolate, ndimage, optimize

    def constants():
        x = np.linspace(0, 1, 5)
        frame = pd.DataFrame({"x": x, "group": [0, 1, 0, 1, 0]})
        return [
            np.random.default_rng(0).normal(x, size=5).sum(),  # Cython that calls np.empty
            interpolate.CubicSpline(x, x**2)(0.3),
            ndimage.gaussian_filter(x, 1)[0],
            optimize.least_squares(lambda p: p - x[:2], np.ones(2)).x[1],
            scipy.stats.gamma(2).ppf(x[1:-1]).sum(),
            scipy.linalg.sqrtm(np.diag(x + 1))[1, 1],
            frame.groupby("group").x.mean().to_numpy()[0] + frame.x.rolling(2).sum().iloc[-1],
            np.polynomial.Chebyshev.fit(x, x**3, 3)(0.5),
        ]

    found = lg.jacobian(lg.traceable(lambda k: k * np.array(constants())))(1.0)
    np.testing.assert_allclose(found, constants(), rtol=1e-12)


def test_classes_stay_themselves_where_they_are_not_called():
    def probe(k):
        u = np.zeros(2, dtype=np.float64)
        assert isinstance(u, np.ndarray) and u.dtype.type is np.float64
        assert isinstance(0.5, float) and np.zeros(1, float).dtype == float
        u[0] = np.float64(float(k))
        assert isinstance(u, np.ndarray) and isinstance(u[0], float | int)
        return u[0]

    assert lg.grad(lg.traceable(probe))(1.0) == 1


@pytest.mark.parametrize("folder", ["checkout", "site-packages"])
def test_a_module_that_is_first_imported_inside(tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "late_lab.py").write_text(LAB)
    monkeypatch.syspath_prepend(tmp_path / folder)
    importlib.invalidate_caches()

    @lg.grad
    @lg.traceable
    def gradient(k):
        import late_lab

        return late_lab.MODEL.run(k)

    try:
        assert [gradient(0.3), gradient(0.4)] == pytest.approx(list(map(slope_of_run, (0.3, 0.4))))
    finally:
        late = sys.modules.pop("late_lab")
    assert (late.zeros, type(late.START), type(late.MODEL.work)) == (np.zeros, *[np.ndarray] * 2)
    assert late.zeros is np.zeros and late.Model.run.__defaults__[0] is np.zeros


def test_scipy_is_imported_only_by_the_function():
    script = """
import sys, numpy as np, lumigrad as lg
def f(k):
    assert "scipy.linalg" not in sys.modules and "scipy.stats" not in sys.modules
    from scipy.linalg import det
    return det(k * np.eye(2))
print(lg.grad(lg.traceable(f))(3.0), "scipy.stats" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    slope, imported = result.stdout.split() or pytest.fail(result.stderr)
    assert (float(slope), imported) == (pytest.approx(6), "False")
