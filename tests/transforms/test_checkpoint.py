"""lg.checkpoint changes no result, and keeps less."""

import tracemalloc

import numpy as np
import pytest

import lumigrad as lg
from tests.passes.helpers import graph_of, program_of

X = np.array([0.3, -0.7, 1.1, 0.5])


def block(u, rate):
    return np.sin(u) * rate + np.roll(u, 1) ** 2 / 3


@lg.custom_jvp
def doubled_slope(x):
    return np.tanh(x)


doubled_slope.defjvp(lambda xs, ts: (doubled_slope(*xs), 2 * ts[0] * (1 - np.tanh(xs[0]) ** 2)))


def in_a_chain(keep, x):
    return np.sum(keep(block)(keep(block)(x, x[0]), 0.5) ** 2)


def nested(keep, x):
    return np.sum(keep(lambda u: np.cos(keep(block)(keep(block)(u, x[1]), u[2])))(x))


def trees_and_closures(keep, x):
    scale = np.exp(x[:2])

    def f(state, *, repeats, name):
        for _ in range(repeats):
            state = {"u": state["u"] * scale + state["v"][0], "v": (np.tanh(state["u"]),)}
        return state, name, np.argmax(state["u"]), np.ones(2)

    state, name, best, ones = keep(f)({"u": x[:2], "v": (x[2:],)}, repeats=2, name="a")
    assert name == "a"
    return np.sum(state["u"] * ones) * state["v"][0][best]


def as_a_scan_body(keep, x):
    step = keep(lambda u, row: (block(u, row * x[0]), np.sum(u**2)))
    last, sums = lg.scan(step, x, np.linspace(0.1, 1, 5))
    return np.sum(last) + np.sum(sums)


def around_a_scan(keep, x):
    stretch = keep(
        lambda u, _: (lg.scan(lambda v, _: (block(v, x[3]), None), u, length=3)[0], None)
    )
    return np.sum(lg.scan(stretch, x, length=2)[0] ** 2)


def writes_to_outer_arrays(keep, x):
    u, scratch = x.copy(), np.zeros_like(x)

    def inner(v):
        scratch[1:] = v[:-1] ** 2
        v[0] = v[1] * scratch[2]

    def outer(v):
        keep(inner)(v)
        v *= np.cos(scratch)
        return v

    keep(outer)(keep(outer)(u))
    return np.sum(u * scratch) + u[0]


def with_a_custom_rule(keep, x):
    return np.sum(keep(lambda u: doubled_slope(u * u) * lg.stop_gradient(u))(x))


def in_complex_numbers(keep, x):
    spectrum = keep(lambda z: z * z * np.exp(1j * x[0]))(np.fft.rfft(x))
    return np.sum(np.abs(spectrum) ** 2)


def with_a_gradient_inside(keep, x):
    return np.sum(keep(lg.grad(lambda u: np.sum(block(u, x[0]) ** 2)))(x) ** 2)


PROGRAMS = [
    in_a_chain,
    nested,
    trees_and_closures,
    as_a_scan_body,
    around_a_scan,
    writes_to_outer_arrays,
    with_a_custom_rule,
    in_complex_numbers,
    with_a_gradient_inside,
]


def batch_of(x):
    return np.stack([x, 0.5 * x])


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": lg.grad,
    "jit of grad": lambda f: lg.jit(lg.grad(f), strict=True),
    "jvp": lambda f: lambda x: lg.jvp(f, (x,), (X,))[1],
    "vmap of grad": lambda f: lambda x: lg.vmap(lg.grad(f))(batch_of(x)),
    "grad of vmap": lambda f: lg.grad(lambda x: np.sum(lg.vmap(f)(batch_of(x)))),
    "jit of hessian": lambda f: lg.jit(lg.hessian(f), strict=True),
    "grad of grad": lambda f: lg.grad(lambda x: lg.grad(f)(x) @ X),
    "grad of jvp": lambda f: lg.grad(lambda x: lg.jvp(f, (x,), (X,))[1]),
    "tall jacobian": lambda f: lg.jacobian(lambda x: f(x) * np.arange(6.0)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_it_changes_no_result(program, transform):
    expected = TRANSFORMS[transform](lambda x: program(lambda f: f, x))(X)
    actual = TRANSFORMS[transform](lambda x: program(lg.checkpoint, x))(X)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("backend", ["torch:cpu", "xla"])
@pytest.mark.parametrize("program", [nested, around_a_scan])
def test_it_runs_on_devices(program, backend):
    pytest.importorskip({"torch:cpu": "torch", "xla": "jax"}[backend])
    gradient = lg.grad(lambda x: program(lg.checkpoint, x))
    for function in (gradient, lg.jit(gradient, strict=True)):
        result = np.asarray(function(lg.device(backend)(X)))
        np.testing.assert_allclose(result, lg.grad(lambda x: program(lambda f: f, x))(X), 1e-10)


def test_python_may_branch_inside_but_not_cut_a_derivative():
    gradient = lg.grad(lg.checkpoint(lambda x: np.sum(x**2) if np.sum(x) > 0 else np.sum(x**3)))
    for function in (gradient, lg.jit(gradient, strict=True)):
        np.testing.assert_allclose(function(X), 2 * X)
        np.testing.assert_allclose(function(-X), 3 * X**2)
    with pytest.raises(lg.TraceError, match="derivative"):
        lg.grad(lg.checkpoint(lambda x: float(np.sum(x)) * x[0]))(X)


def test_python_runs_once_and_its_random_numbers_are_kept():
    draws = []

    @lg.checkpoint
    def noisy(x):
        draws.append(np.random.default_rng().normal(size=4))
        return np.sum(np.sin(x * draws[-1]))

    gradient = lg.grad(noisy)(X)
    (noise,) = draws
    np.testing.assert_allclose(gradient, noise * np.cos(X * noise))


def test_a_reverse_rule_works_inside():
    clipped = lg.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, dy: (np.clip(dy, -1, 1),))
    gradient = lg.grad(lg.checkpoint(lambda x: np.sum(clipped(x) ** 2)))
    np.testing.assert_allclose(gradient(X), np.clip(2 * X, -1, 1))


def test_an_error_inside_is_raised_on_a_replay():
    pick = lg.jit(lg.grad(lg.checkpoint(lambda x, i: x[i] ** 2)), strict=True)
    np.testing.assert_allclose(pick(X, np.array(1)), [0, 2 * X[1], 0, 0])
    with pytest.raises(IndexError):
        pick(X, np.array(7))


def python_loop(keep, side):
    def stretch(u):
        for _ in range(side):
            u = np.sin(u)
        return u

    def loss(u):
        for _ in range(side):
            u = keep(stretch)(u)
        return np.sum(u)

    return loss


def scan_loop(keep, side):
    def stretch(u, _):
        return lg.scan(lambda v, _: (np.sin(v), None), u, length=side)[0], None

    return lambda u: np.sum(lg.scan(keep(stretch), u, length=side)[0])


def eager_bytes(gradient, u):
    tracemalloc.start()
    try:
        gradient(u)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def compiled_bytes(gradient, u):
    return program_of(graph_of(gradient, u)).arena_bytes


@pytest.mark.parametrize("measure", [eager_bytes, compiled_bytes])
@pytest.mark.parametrize("loop", [python_loop, scan_loop])
@pytest.mark.parametrize("side", [7, 16])
def test_memory_grows_as_the_square_root_of_the_steps(side, loop, measure):
    u = np.linspace(0, 1, 1 << 14)
    assert measure(lg.grad(loop(lambda f: f, side)), u) > side * (side - 2) * u.nbytes
    assert measure(lg.grad(loop(lg.checkpoint, side)), u) < (3 * side + 10) * u.nbytes


def test_a_scan_keeps_only_its_carries():
    def loss(u):
        def step(v, _):
            return v + np.sum(np.tanh(np.sin(np.outer(v, u))), axis=1), None

        return np.sum(lg.scan(lg.checkpoint(step), u, length=50)[0])

    assert compiled_bytes(lg.grad(loss), np.ones(64)) < 8 * 64 * 64 * 8
