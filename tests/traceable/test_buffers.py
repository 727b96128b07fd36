"""Plain arrays that take traced values: made inside the function, passed to it, or made before."""

import ctypes
import functools
import pickle

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn, optim


def compiled_gradient(f):
    return lg.jit(lg.grad(lg.traceable(f)), strict=True)


def jacobians(f, k):
    """Eager, compiled, and by central differences."""
    jacobian = lg.jacobian(lg.traceable(f))
    return jacobian(k), lg.jit(jacobian, strict=True)(k), (f(k + 1e-6) - f(k - 1e-6)) / 2e-6


@pytest.mark.parametrize(
    "view",
    [
        lambda u: u[1:, ::-1],
        lambda u: u.T[0],
        lambda u: u.reshape(-1)[2:5],
        lambda u: u.T.reshape(-1),  # a copy
        lambda u: u.ravel(),
        lambda u: u[[0, 1]],  # a copy
        lambda u: np.asarray(u),
        lambda u: np.array(u),  # a copy
        lambda u: np.split(u, 3, axis=1)[1],
        lambda u: np.swapaxes(u, 0, 1)[1:],
        lambda u: u.view(),
        lambda u: next(iter(u)),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_views_taken_before_the_first_traced_write_share_what_numpys_would(view, order):
    def f(k):
        u = np.ones((2, 3), order=order)
        early = view(u)
        early += 1
        u[1] *= k
        early[-1] *= k**2
        return np.r_[u.ravel(), early.ravel()]

    eager, compiled, expected = jacobians(f, 0.7)
    np.testing.assert_allclose([eager, compiled], [expected] * 2, atol=1e-7)


@pytest.mark.parametrize(
    "write",
    [
        lambda u, k: u.fill(k),
        lambda u, k: u.put([0, 2], k),
        lambda u, k: np.copyto(u, k, where=np.eye(2, dtype=bool)),
        lambda u, k: np.fill_diagonal(u, k),
        lambda u, k: np.add.at(u, ([0, 0], [1, 1]), k),
        lambda u, k: np.multiply(u, k, u),
        lambda u, k: np.dot(u.copy(), k * np.ones((2, 2)), out=u),
        lambda u, k: np.dot(u.copy(), k * np.ones((2, 2)), u),
        lambda u, k: np.cumsum(k * np.ones((2, 2)), axis=0, out=u),
        lambda u, k: u.__setitem__(np.arange(4).reshape(2, 2) * k > 1, k),
        lambda u, k: u.__setitem__(0, [k, 2 * k]),
        lambda u, k: setattr(u, "flat", k),
    ],
)
def test_every_way_of_writing(write):
    def f(k):
        u = np.ones((2, 2))
        write(u, k)
        return u

    eager, compiled, expected = jacobians(f, 0.7)
    assert expected.any()
    np.testing.assert_allclose([eager, compiled], [expected] * 2, atol=1e-7)


def test_a_row_that_a_traced_index_selects_is_a_view():
    def f(k):
        u = np.ones((3, 2))
        row = u[np.argmax(k * np.arange(3))]
        u += 1
        row[0] *= k
        return u

    eager, compiled, expected = jacobians(f, 0.7)
    np.testing.assert_allclose([eager, compiled], [expected] * 2, atol=1e-7)
    assert compiled[2, 0] == 2


def test_work_space_that_is_made_on_first_use():
    class Solver:
        work = None

        def run(self, k):
            if self.work is None:
                self.work = np.zeros(3)
            self.work[:] = k
            return np.sum(self.work**2)

    solver = Solver()
    gradient = compiled_gradient(solver.run)
    assert [gradient(k) for k in (1.0, 2.0, 3.0, 4.0)] == [6, 12, 18, 24]
    assert gradient.recordings <= 2 and type(solver.work) is np.ndarray


@pytest.mark.parametrize("filled", [False, True])
def test_arrays_and_objects_from_a_cache(filled):
    @functools.cache
    def setup(n):
        return np.ones(n), Particle()

    def f(k):
        start, particle = setup(2)
        u = start.copy()
        particle.scratch[:] = k
        u *= particle.scratch
        return u.sum()

    if filled:
        f(1.0)
    assert compiled_gradient(f)(3.0) == lg.grad(lg.traceable(f))(3.0) == 2
    assert type(setup(2)[0]) is type(setup(2)[1].scratch) is np.ndarray


def test_constants_are_computed_by_numpy_and_not_recorded(monkeypatch):
    from lumigrad._core import Primitive

    def f(k, size):
        table = np.zeros(size)
        for i in range(1, size):
            table[i] = table[i - 1] + np.sin(i)
        return k * table.sum()

    bound, bind = [], Primitive.bind
    monkeypatch.setattr(Primitive, "bind", lambda *a, **k: bound.append(1) or bind(*a, **k))
    counts = []
    for size in (10, 300):
        bound.clear()
        assert lg.grad(lg.traceable(f))(1.0, size) == pytest.approx(f(1.0, size))
        counts.append(len(bound))
    assert counts[0] == counts[1]


def test_a_plain_buffer_serves_c_code_and_caches():
    cache = {}

    @functools.lru_cache
    def grid(n):
        return np.linspace(0, 1, n)

    def f(k):
        u, ones = cache.setdefault("u", np.zeros(3)), np.ones(3)
        ctypes.memmove(u.ctypes.data, ones.ctypes.data, u.nbytes)
        return k * (pickle.loads(pickle.dumps(u)) + grid(3)).sum()

    assert lg.grad(lg.traceable(f))(1.0) == 4.5
    assert type(cache["u"]) is np.ndarray
    assert type(grid(3) + 1) is np.ndarray and f(2.0) == 9


def test_a_compiled_function_of_another_package_gets_real_arrays():
    numba = pytest.importorskip("numba")
    weights = np.arange(3.0)

    @numba.njit
    def fill(out, source):
        for i in range(len(out)):
            out[i] = weights[2] * source[i]

    def f(k):
        u = np.zeros(3)
        fill(u, weights)
        fill(u[:1], k * np.ones(1))  # this one runs as Python
        return k * u.sum()

    assert lg.grad(lg.traceable(f))(1.0) == 10


def test_a_plain_argument_is_written_as_in_the_plain_call():
    def kernel(a, b):
        b[1:] = a[1:] * a[:-1]
        return b.sum()

    a, b = np.array([1.0, 2, 3]), np.ones(3)
    assert lg.grad(lg.traceable(lambda a: kernel(a, b)))(a).tolist() == [2, 4, 2]
    assert b.tolist() == [1, 2, 6]
    assert lg.grad(lambda a: lg.traceable(kernel)(a, b.copy()))(a).tolist() == [2, 4, 2]
    with pytest.warns(UserWarning, match="into 'b'"):
        lg.grad(lambda a: lg.traceable(kernel)(a, b) + b.sum())(a)


def test_a_temporary_argument_is_no_state():
    def accumulate(a, total):
        total += a**2
        return total

    gradient = lg.jit(lg.grad(lambda a: lg.traceable(accumulate)(a, np.ones(2)).sum()), strict=True)
    assert [gradient(np.full(2, k))[0] for k in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert gradient.recordings == 1


class Particle:
    def __init__(self):
        self.position, self.scratch, self.time = np.ones(2), np.zeros(2), 0.0

    def push(self, k):
        self.scratch[:] = k * self.position
        self.position += self.scratch
        return self.position.sum()

    def jump(self, k):
        self.position = self.position * (1 + k)
        return self.position.sum()

    def wait(self, k):
        self.time = self.time + k
        return self.time**2


@pytest.mark.filterwarnings("ignore::lumigrad.FallbackWarning")
@pytest.mark.parametrize("method", ["push", "jump", "wait"])
@pytest.mark.parametrize(
    "transform",
    [lg.jit, lambda f: lambda k: lg.value_and_grad(f)(k)[0]]
    + [lambda f: lg.jit(lambda k: lg.value_and_grad(f)(k)[0])],
)
def test_state_goes_on_from_call_to_call(method, transform):
    plain, ours = Particle(), Particle()
    run = transform(lg.traceable(getattr(ours, method)))
    for k in (0.0, 0.5, 0.5, 0.25):
        assert run(k) == getattr(plain, method)(k)
        assert type(ours.position) is np.ndarray
        assert (ours.position.tolist(), ours.time) == (plain.position.tolist(), plain.time)


@pytest.mark.parametrize("method", ["push", "jump"])
def test_the_derivative_passes_through_an_object_from_one_wrapped_call_to_the_next(method):
    particle = Particle()
    step = lg.traceable(getattr(particle, method))

    def loss(k):
        step(k)
        step(k)
        return particle.position.sum()

    assert lg.grad(loss)(0.5) == pytest.approx(4 * 1.5)
    assert particle.position.tolist() == [2.25, 2.25]


def test_state_under_vmap_is_refused():
    particle = Particle()
    with pytest.raises(lg.TraceError, match="made outside"):
        lg.vmap(lg.traceable(particle.push))(np.ones(3))
    assert particle.position.tolist() == [1, 1]


def test_an_output_array_gets_every_result_of_a_compiled_function():
    out = np.zeros(2)

    def fill(k):
        out[:] = k

    compiled = lg.jit(lg.traceable(fill))
    for k in (0.0, 1.0, 2.0):
        compiled(k)
        assert out.tolist() == [k, k]


def test_captured_arrays_that_share_memory():
    state = np.ones((2, 3))
    first, second, column = *state, state[::-1, 1]

    def f(k):
        state[...] = 1
        first[:] = k
        second[:] += state[0] ** 2
        column[:] *= [2, 0]
        return state.sum()

    assert compiled_gradient(f)(2.0) == 18
    assert lg.grad(lg.traceable(f))(2.0) == 18
    assert state.tolist() == [[2, 0, 2], [5, 10, 5]]


def test_an_edit_of_a_captured_array_is_seen():
    start = np.ones(3)

    def f(k):
        u = start.copy()
        u *= k
        return u.sum()

    gradient = compiled_gradient(f)
    assert gradient(1.0) == 3
    start[0] = 5
    assert gradient(1.0) == 7


SETTINGS = {"rate": 1.0}
GAIN = 1.0


def _with_settings():
    u = np.ones(2)
    u *= SETTINGS["rate"] * GAIN
    return u.sum()


def test_parameters_that_are_handed_over_in_globals_and_dicts():
    def f(p):
        global GAIN
        SETTINGS["rate"] = np.exp(p[0])
        GAIN = p[1]
        return _with_settings()

    gradient = compiled_gradient(f)
    for p in ([0.0, 3.0], [1.0, 2.0]):
        np.testing.assert_allclose(gradient(np.array(p)), 2 * np.exp(p[0]) * np.array([p[1], 1]))
    assert gradient.recordings == 1


@pytest.mark.parametrize("wrapped", ["inside", "outside"])
def test_loops_and_solvers(wrapped):
    inner, outer = (lg.traceable, lambda f: f)[:: 1 if wrapped == "inside" else -1]

    def rate(t, y, k):
        slope = np.zeros(2)
        slope[0], slope[1] = y[1], -(k**2) * y[0]
        return slope

    def f(k):
        start = np.array([1.0, 0.0])
        end = lg.odeint(inner(rate), start, np.linspace(0, 1, 3), k, rtol=1e-9, atol=1e-9)[-1, 0]
        swap = inner(lambda y, _: (np.array([y[1], k * y[0]]), None))
        return end + lg.scan(swap, start, length=4)[0][0]

    for transform in (lg.grad, lambda f: lg.jit(lg.grad(f), strict=True)):
        assert transform(outer(f))(0.7) == pytest.approx(1.4 - np.sin(0.7))


def test_a_loop_body_may_not_write_to_a_buffer_from_outside():
    def f(k):
        u = np.zeros(2)
        return lg.scan(lambda c, _: (u.__setitem__(0, c) or c, None), k, length=2)[0]

    with pytest.raises(lg.TraceError, match="made outside it"):
        lg.grad(lg.traceable(f))(1.0)


def test_training_through_existing_code():
    model = nn.Dense(1, 1)
    x = np.linspace(-1, 1, 8, dtype=np.float32)[:, None]

    @lg.traceable
    def objective(model, params, state, batch):
        residual = np.zeros(batch.shape, np.float32)
        residual += model(batch, params, state)[0]
        residual -= 2 * batch + model(np.zeros((1, 1), np.float32), params, state)[0]
        return np.mean(np.asarray(residual) ** 2), state, {}

    ts = lg.TrainState(model, *lg.setup(model, rng=0), optim.SGD(0.5))
    for _ in range(40):
        ts.train_step(objective, x)
    assert ts.params["weight"].item() == pytest.approx(2, abs=1e-4)


class Decay:
    def __init__(self):
        self.u, self.history = np.empty(3), []

    def run(self, rate):
        self.history.clear()
        self.u[:] = [1, 2, 3]
        for _ in range(4):
            self.u *= 1 - rate
            self.history.append(self.u.copy())
        return self.u.copy()


@pytest.mark.filterwarnings("error::lumigrad.FallbackWarning")
def test_least_squares_records_a_simulator_with_scratch_space_once():
    simulator, runs = Decay(), []
    observed = simulator.run(0.3)
    fit = lg.least_squares(
        lg.traceable(lambda k: runs.append(0) or simulator.run(k) - observed), 0.1
    )
    assert fit.success and fit.x == pytest.approx(0.3)
    assert len(runs) <= 3 < fit.nfev  # the residuals, and the Jacobian's look at them and its pass
    np.testing.assert_array_equal(simulator.u, observed)


@pytest.mark.parametrize(
    "make",
    [lambda: np.empty(50), lambda: np.empty_like(np.ones(50)), lambda: np.ndarray((50,))],
)
def test_what_an_empty_array_held_does_not_reach_the_recording(make):
    leftovers = iter(range(1, 100))

    def ramp(x):
        np.arange(50.0).fill(next(leftovers))  # freed at once, and so likely to be used again
        out = make()
        assert not out.any()
        out[x > 0] = x[x > 0] ** 2
        out[x <= 0] = 0
        return out.sum()

    x = np.linspace(-1, 1, 50)
    np.testing.assert_allclose(lg.grad(lg.traceable(ramp))(x), 2 * np.maximum(x, 0))
