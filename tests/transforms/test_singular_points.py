"""Derivatives at the zero of a root: strong zeros, norms, and squares that are smooth there."""

import numpy as np
import pytest
import scipy.special

import lumigrad as lg

norm = np.linalg.norm
ORIGIN, EYE = np.zeros(2), np.eye(2)


def on_device(name):
    return lambda f: lambda x: lg.cpu_device()(lg.jit(f, True)(lg.device(name)(x)))


BACKENDS = {
    "eager": lambda f: f,
    "compiled": lambda f: lg.jit(f, strict=True),
    "torch": on_device("torch:cpu"),
    "xla": on_device("xla:1"),
}
ORDERS = [(inner, outer) for inner in ("reverse", "forward") for outer in ("forward", "reverse")]


def second(f, inner, outer):
    return lg.jacobian(lg.jacobian(f, mode=inner), mode=outer)


def length(x):
    return np.sqrt(np.sum(x**2))


def twice(f):
    return lambda x: (lambda r: 0.5 * r * r)(f(x))


def huber(size, capped):
    return capped**2 / 2 + 0.5 * (size - capped)


def in_a_loop(x):
    return lg.scan(lambda total, w: (total + w * norm(x) ** 2, None), 0.0, np.ones(2))[0]


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def matern(r):
    return (1 + r + r**2 / 3) * np.exp(-r)


# Each function with its Hessian at the origin.
SMOOTH = {
    "norm": (lambda x: norm(x) ** 2 / 2, EYE),
    "norm times itself": (twice(norm), EYE),
    "np.square": (lambda x: np.square(norm(x)), 2 * EYE),
    "np.power": (lambda x: np.power(norm(x), 2.0), 2 * EYE),
    "fourth power": (lambda x: norm(x) ** 4, 0 * EYE),
    "Gaussian": (lambda x: np.exp(-((norm(x) / 2) ** 2)), -EYE / 2),
    "rows": (lambda x: np.sum(norm(x[:, None] * [1, 2], axis=1, keepdims=True) ** 2), 10 * EYE),
    "abs": (lambda x: np.sum(abs(x) ** 2), 2 * EYE),
    "abs twice": (lambda x: np.sum(abs(x) * np.fabs(x)), 2 * EYE),
    "abs, indexed": (lambda x: np.sum((3 * abs(x))[[0, 0]] ** 2), np.diag([36.0, 0])),
    "cosh of abs": (lambda x: np.sum(np.cosh(abs(x))), EYE),
    "Huber": (lambda x: np.sum(np.where(abs(x) < 1, abs(x) ** 2 / 2, abs(x) - 0.5)), EYE),
    "Huber by minimum": (lambda x: np.sum(huber(abs(x), np.minimum(abs(x), 0.5))), EYE),
    "clipped abs": (lambda x: np.sum(np.clip(abs(x), 0, 0.5) ** 2), 2 * EYE),
    "clipped to zero": (lambda x: np.sum(np.minimum(abs(x), 0) ** 2), 0 * EYE),
    "clipped norm": (lambda x: np.minimum(1, norm(x)) ** 2, 2 * EYE),
    "chosen abs": (lambda x: np.sum(np.where([True, False], abs(x), x) ** 2), 2 * EYE),
    "dot": (lambda x: (lambda a: a @ a)(abs(x)), 2 * EYE),
    "several exponents": (lambda x: np.sum(abs(x) ** np.array([2, 4.5])), np.diag([2.0, 0])),
    "traced exponent": (lambda x: norm(x) ** (2 + 0 * x[0]), 2 * EYE),
    "hypot": (lambda x: np.hypot(*x) ** 2, 2 * EYE),
    "std": (lambda x: np.std(x) ** 2, EYE - 0.5),
    "sqrt": (lambda x: length(x) ** 2, 2 * EYE),
    "** 0.5": (twice(lambda x: (x @ x) ** 0.5), EYE),
    "stable cross-entropy": (lambda x: np.sum(softplus(x) - 0.3 * x), EYE / 4),
    "squared softplus": (lambda x: np.sum(softplus(x) ** 2), (1 + np.log(2)) / 2 * EYE),
    "stable log cosh": (lambda x: np.sum(abs(x) + np.log1p(np.exp(-2 * abs(x)))), EYE),
    "Matern": (lambda x: np.sum(matern(abs(x) / 2)), -EYE / 12),
    "quotient": (lambda x: np.sum(abs(x) + 1 / (1 + abs(x))), 2 * EYE),
    "stacked": (lambda x: np.sum(np.stack([abs(x[0]), abs(2 * x[1])]) ** 2), np.diag([2.0, 8])),
    "softplus in a loop": (
        lambda x: lg.scan(lambda c, v: (c + softplus(v), 0), 0.0, x)[0],
        EYE / 4,
    ),
    "scan": (in_a_loop, 4 * EYE),
    "vmap": (lambda x: np.sum(lg.vmap(lambda w: norm(w * x) ** 2)(np.ones(2))), 4 * EYE),
}


@pytest.mark.parametrize(("inner", "outer"), ORDERS)
@pytest.mark.parametrize("name", SMOOTH)
def test_the_square_of_a_root_is_smooth(name, inner, outer):
    f, expected = SMOOTH[name]
    np.testing.assert_allclose(second(f, inner, outer)(ORIGIN), expected, atol=1e-15)


@pytest.mark.parametrize("name", SMOOTH)
def test_squares_keep_their_derivatives_elsewhere(name):
    lg.testing.check_grads(SMOOTH[name][0], (np.array([0.3, -0.7]),))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_hessians_on_every_backend(backend):
    hessians = BACKENDS[backend](lambda x: [lg.hessian(f)(x) for f, _ in SMOOTH.values()])(ORIGIN)
    np.testing.assert_allclose(hessians, [expected for _, expected in SMOOTH.values()], atol=1e-15)


def test_the_square_of_a_square_root_has_a_slope_of_one():
    assert lg.grad(lambda x: np.sqrt(x) ** 2)(0.0) == 1
    assert lg.hessian(lambda x: norm(x) ** 3)(ORIGIN).tolist() == [[0, 0], [0, 0]]


# Each function with a point where its root is zero, and its slope there, by Taylor's series.
FLAT = {
    "cos": (lambda x: np.cos(np.sqrt(x)), 0, -0.5),
    "product": (lambda x: np.sqrt(x) * np.sin(3 * np.sqrt(x)), 0, 3),
    "Matern": (lambda x: matern(x**0.5), 0, -1 / 6),
    "cancelling": (lambda x: np.sqrt(x) - np.log1p(np.sqrt(x)), 0, 0.5),
    "squared angle": (lambda x: np.arccos(x) ** 2, 1, -2),
    "Chebyshev": (lambda x: np.cos(3 * np.arccos(x)), 1, 9),
    "Chebyshev outside": (lambda x: np.cosh(3 * np.arccosh(x)), 1, 9),
    "arcsin": (lambda x: (np.arcsin(x) + np.pi / 2) ** 2, -1, 2),
    "staying at zero": (lambda x: np.sin(np.sqrt(0 / x)) ** 2, 1, 0),
    "masked": (lambda x: np.where(x > 0, np.cos(np.sqrt(x)), x), 0, 1),
    "not flat": (lambda x: np.exp(-np.sqrt(x)), 0, -np.inf),
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_function_that_is_flat_at_a_roots_zero_has_its_slope(backend):
    def slopes(x):
        return [lg.grad(f)(x + point) for f, point, _ in FLAT.values()]

    expected = [slope for _, _, slope in FLAT.values()]
    np.testing.assert_allclose(BACKENDS[backend](slopes)(np.zeros(())), expected)


ROOTS = {
    "sum of squares": length,
    "unrecognised": lambda x: np.sqrt(np.sum((x + 0) * (x - 0))),
    "traced exponent": lambda x: np.sum(x * x) ** np.full_like(x[0], 0.5),
    "norm": norm,
    "hypot": lambda x: np.hypot(*x),
}


@pytest.mark.parametrize(("inner", "outer"), ORDERS)
@pytest.mark.parametrize("root", ROOTS)
def test_other_smooth_functions_of_a_root_are_loud(root, inner, outer):
    if root in ("norm", "hypot") and outer == "reverse":
        return  # there the gradient of zero is differentiated as a constant
    assert not np.isfinite(second(lambda x: np.cos(ROOTS[root](x)), inner, outer)(ORIGIN)).all()


def test_a_slope_that_is_infinite_stays_so():
    for f in (np.sqrt, np.cbrt, lambda x: x**0.25, lambda x: np.arcsin(x + 1)):
        assert lg.grad(f)(0.0) == lg.jvp(f, (0.0,), (1.0,))[1] == np.inf
        for inner, outer in ORDERS:
            assert not np.isfinite(second(f, inner, outer)(0.0))


STEEP = {
    "sqrt": (np.sqrt, 0),
    "** 0.5": (lambda x: x**0.5, 0),
    "** 0.3": (lambda x: x**0.3, 0),
    "** -1.5": (lambda x: x**-1.5, 0),
    "** array": (lambda x: x ** np.full_like(x, 0.5), 0),
    "cbrt": (np.cbrt, 0),
    "arcsin": (np.arcsin, 1),
    "arccos": (np.arccos, -1),
    "arccosh": (np.arccosh, 1),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_zero_passes_through_an_infinite_slope(backend, dtype):
    def slopes(x):
        results = []
        for f, point in STEEP.values():
            at = x + point
            results.append(lg.vjp(f, at)[1](0 * x)[0])
            results.append(lg.jvp(f, (at,), (0 * x,))[1])
        return results

    assert not np.any(BACKENDS[backend](slopes)(np.zeros(3, dtype)))


POINTS = np.random.default_rng(0).normal(size=(3, 2))
APART = ~np.eye(3, dtype=bool)


def filled(r):
    np.fill_diagonal(r, np.inf)
    return np.sum(1 / r)


DISTANCES = {
    "sqrt": lambda d: np.sqrt(np.sum(d**2, -1)),
    "** 0.5": lambda d: (d * d).sum(-1) ** 0.5,
    "einsum": lambda d: np.sqrt(np.einsum("ijk,ijk->ij", d, d)),
    "by coordinate": lambda d: np.sqrt(d[..., 0] ** 2 + d[..., 1] ** 2),
    "norm": lambda d: norm(d, axis=-1),
    "hypot": lambda d: np.hypot(d[..., 0], d[..., 1]),
    "unrecognised": lambda d: np.sqrt(np.sum(d * (d + 0), -1)),
}
# Each is the sum of 1 / r over the pairs that are apart.
MASKED_FIRST = {
    "index": lambda r: np.sum(1 / r[APART]),
    "triangle": lambda r: 2 * np.sum(1 / r[np.triu_indices(3, 1)]),
    "fill_diagonal": filled,
    "where": lambda r: np.sum(APART / np.where(APART, r, 1)),
}
MASKED_LATE = {
    "added eye": lambda r: np.sum(1 / (r + np.eye(3))) - 3,
    "where last": lambda r: np.sum(np.where(APART, 1 / r, 0)),
}


def energy(distance, total):
    return lambda x: total(distance(x[:, None] - x[None]))


def exact_energy(x):
    first, second = np.nonzero(APART)
    return np.sum(np.sum((x[first] - x[second]) ** 2, -1) ** -0.5)


@pytest.mark.parametrize("mask", MASKED_FIRST)
@pytest.mark.parametrize("distance", DISTANCES)
def test_masked_distances_have_first_and_second_derivatives(distance, mask):
    f = energy(DISTANCES[distance], MASKED_FIRST[mask])
    for mode in ("forward", "reverse"):
        np.testing.assert_allclose(lg.jacobian(f, mode=mode)(POINTS), lg.grad(exact_energy)(POINTS))
    for order in ORDERS:
        hessian = second(f, *order)(POINTS)
        # In this order alone, a masked square root looks like one that is used.
        if order != ("forward", "reverse") or not np.isnan(hessian).all():
            np.testing.assert_allclose(hessian, lg.hessian(exact_energy)(POINTS))


@pytest.mark.parametrize("mask", MASKED_LATE)
@pytest.mark.parametrize("distance", list(DISTANCES)[:-2])
def test_a_norm_drops_whatever_reaches_its_zero(distance, mask):
    f = energy(DISTANCES[distance], MASKED_LATE[mask])
    np.testing.assert_allclose(lg.grad(f)(POINTS), lg.grad(exact_energy)(POINTS))
    np.testing.assert_allclose(lg.hessian(f)(POINTS), lg.hessian(exact_energy)(POINTS))


@pytest.mark.parametrize("backend", BACKENDS)
def test_masked_distances_on_every_backend(backend):
    gradients = [lg.grad(energy(distance, filled)) for distance in DISTANCES.values()]
    for gradient in BACKENDS[backend](lambda x: [g(x) for g in gradients])(POINTS):
        np.testing.assert_allclose(gradient, lg.grad(exact_energy)(POINTS))


CANCELLED = {
    "cube of cbrt": lambda x: np.cbrt(x) ** 3,
    "two square roots": lambda x: np.sqrt(x) * np.sqrt(2 * x),
    "two powers": lambda x: x**0.25 * x**0.75,
    "power of a power": lambda x: (x**0.4) ** 2.5,
    "cosine of cbrt": lambda x: np.cos(np.cbrt(x)),
}


@pytest.mark.parametrize("backend", ["eager", "compiled"])
@pytest.mark.parametrize("name", CANCELLED)
def test_a_cancelled_infinite_slope_is_nan_unless_it_is_masked(name, backend):
    f, run, x = CANCELLED[name], BACKENDS[backend], np.array([0.0, 2.0])
    slope = (f(2 + 1e-6) - f(2 - 1e-6)) / 2e-6
    np.testing.assert_allclose(run(lg.grad(lambda x: f(x).sum()))(x), [np.nan, slope], 1e-6)
    masked = lg.grad(lambda x: np.where(x > 0, f(x), 0).sum())
    np.testing.assert_allclose(run(masked)(x), [0, slope], 1e-6)


@pytest.mark.parametrize("backend", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: np.cbrt(x) ** 4, 0),
        (lambda x: x * x ** (1 / 3), 0),
        (lambda x: (0 * np.cbrt(x)) * np.cbrt(x), 0),
        (lambda x: np.cos(np.cbrt(x + 1) * np.sqrt(x)), -0.5),
        (lambda x: scipy.special.j0(np.sqrt(x)), -0.25),
    ],
)
def test_products_of_roots_that_have_a_slope_at_zero(f, slope, backend):
    assert BACKENDS[backend](lg.grad(f))(0.0) == pytest.approx(slope)
