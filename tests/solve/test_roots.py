import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import lumigrad as lg
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends, finite_jacobian, recorded


def by_root(f, x0, *args, **options):
    return lg.root(lambda x, *args: f(x, *args) - x, x0, *args, **options)


solvers = pytest.mark.parametrize("solve", [by_root, lg.fixed_point], ids=["root", "fixed_point"])
WEIGHTS = normal(5, 5) * 0.35


def layer(x, bias):
    return np.tanh(WEIGHTS @ x + bias)


def reference(bias):
    return optimize.root(lambda x: layer(x, bias) - x, np.zeros(5), tol=1e-14).x


@solvers
@backends
@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_values_and_jacobians_in_each_lane(solve, mode, run):
    def equilibrium(bias):
        return solve(layer, np.zeros(5), bias)

    def both(bias):
        return equilibrium(bias), lg.jacobian(lambda b: equilibrium(b * bias), mode=mode)(1.0)

    biases = normal(3, 5, seed=1) * np.array([[1], [0.01], [5]])
    slopes = [finite_jacobian(lambda b, bias=bias: reference(b * bias), 1.0) for bias in biases]
    expected = np.array(list(map(reference, biases))), np.array(slopes)
    assert_close(run(lg.vmap(both))(biases), expected, 1e-8)
    assert_close(equilibrium(biases[0]), expected[0][0], 1e-11)


@solvers
@backends
@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_second_derivatives_by_a_captured_value(solve, inner, outer, run):
    def square_root(a):
        return solve(lambda x: x - (x * x - a) / 5, a / 3)

    second = lg.jacobian(lg.jacobian(square_root, mode=inner), mode=outer)
    assert_close(run(second)(4.0), -1 / 32, 1e-10)


@solvers
@backends
def test_inside_a_loop_in_float32(solve, run):
    def implicit_euler(rate):
        def step(y, _):
            return solve(lambda z: y - 0.1 * rate * z, y), None

        return lg.scan(step, np.float32(1), length=5)[0]

    value, slope = run(lg.value_and_grad(implicit_euler))(np.float32(2))
    assert value.dtype == slope.dtype == np.float32
    assert_allclose([value, slope], [1.2**-5, -0.5 * 1.2**-6], rtol=1e-5)


def test_trees_and_complex_roots():
    found = lg.root(lambda p: {"a": p["a"] ** 2 - 2, "b": p["b"] * p["a"] - 1}, {"a": 1, "b": 2.0})
    assert_close(found, {"a": 2**0.5, "b": 2**-0.5}, 1e-15)
    got = lg.jvp(lambda c: lg.root(lambda z: z * z - c, 1 + 1j), (-4 + 0j,), (1 + 0j,))
    assert_close(got, (2j, 1 / 4j), 1e-14)
    assert_close(lg.fixed_point(lambda z: 0.5j * z + 1, 0j), 1 / (1 - 0.5j), 1e-11)


@pytest.mark.parametrize(
    ("f", "x0", "expected"),
    [
        (np.arctan, 30.0, 0),  # whole steps diverge
        (lambda x: np.log(x) + 5, 10.0, np.exp(-5)),  # a whole step gives NaN
        (lambda x: np.linalg.cholesky(x * np.eye(1))[0, 0] - 0.1, 9.0, 0.01),  # or fails
        (lambda x: 1e-30 * (x * x - 4), 5.0, 2),
        (lambda x: x * x - 1e-24, 1.0, 1e-12),
        (lambda x: x * x - 1e24, 1.0, 1e12),
        (lambda x: np.exp(x) - 1, 1.0, 0),
        (lambda x: x * x, 1.0, 0),
        (lambda x: x * x, 0.0, 0),
        (lambda x: (x + 1e6) - 1e6 - 0.1, 1.0, (0.1 + 1e6) - 1e6),
        (lambda x: np.array([1e12 * (x[0] - x[1] ** 2), x[1] - 3]), np.ones(2), [9, 3]),
    ],
)
def test_hard_roots(f, x0, expected):
    assert_allclose(lg.root(f, x0), expected, rtol=1e-9, atol=0 if np.any(expected) else 1e-15)


def test_an_ill_conditioned_system_in_float32():
    size = 60
    matrix = (2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)) * size**2

    def solve(dtype):
        return lg.root(lambda u: matrix.astype(dtype) @ u - np.exp(u), np.zeros(size, dtype))

    assert_allclose(matrix @ solve(float), np.exp(solve(float)), rtol=1e-10)
    assert_allclose(solve(np.float32), solve(float), rtol=1e-3)


@pytest.mark.parametrize(
    ("f", "x0", "expected"),
    [
        (lambda x: 0.999 * x + 1, 0.0, 1000),
        (lambda x: 0.5 * np.sin(x), 1.0, 0),
        (lambda x: 1e-20 + x / 2, 0.0, 2e-20),
        (lambda x: 3 - 2 * x, 0.0, 1),
        (lambda x: -np.log(x), 3.0, 0.5671432904097838),  # the first step gives NaN
    ],
)
def test_hard_fixed_points(f, x0, expected):
    assert_allclose(lg.fixed_point(f, x0), expected, rtol=1e-8, atol=0 if expected else 1e-15)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-10)])
def test_an_equilibrium_layer_forms_no_jacobian(dtype, tolerance):
    weights, inputs = (normal(64, 64) * 0.1).astype(dtype), normal(50, 64, seed=1).astype(dtype)

    def implicit(w):
        return np.sum(lg.fixed_point(lambda z: np.tanh(z @ w + inputs), 0 * inputs) ** 2)

    def unrolled(w):
        return np.sum(
            lg.scan(lambda z, _: (np.tanh(z @ w + inputs), None), 0 * inputs, length=150)[0] ** 2
        )

    expected = lg.grad(unrolled)(weights)
    got = lg.jit(lg.grad(implicit), strict=True)(weights)
    assert_allclose(got, expected, atol=tolerance * abs(expected).max())
    nodes = recorded(lg.grad(implicit), weights).walk()
    assert max(np.prod(v.shape) for node in nodes for v in node.outputs) <= 8 * inputs.size


def test_a_loose_tolerance_stops_early():
    assert 0 < abs(lg.root(lambda x: x * x - 2, 1.0, tol=0.1, max_steps=3) - 2**0.5) < 0.01
    assert 0 < abs(lg.fixed_point(np.cos, 1.0, tol=0.01, max_steps=3) - 0.739085) < 0.01


@backends
@pytest.mark.parametrize(
    ("solve", "f", "options", "message"),
    [
        (lg.root, lambda x: x * x + 1, {}, "found no root"),
        (lg.root, lambda x: x * x + 1e-9, {}, "found no root"),
        (lg.root, lambda x: np.exp(x), {}, "no root in max_steps=100"),
        (lg.root, lambda x: (x - 2) ** 2 - 1, {}, "singular"),
        (lg.root, lambda x: np.cbrt(x - 2) + 1, {}, "found no root"),
        (lg.root, lambda x: np.log(-x), {}, "not finite at x0"),
        (lg.root, lambda x: np.array([x, x]), {}, "form of x0"),
        (lg.root, np.sin, {"tol": -1}, "tol"),
        (lg.fixed_point, lambda x: x + 1, {}, "did not converge"),
        (lg.fixed_point, lambda x: x * x + 1, {}, "did not converge"),
        (lg.fixed_point, lambda x: x + 2 + np.tanh(x), {}, "did not converge"),
        (lg.fixed_point, np.cos, {"max_steps": 2}, "max_steps=2"),
    ],
)
def test_failures_raise(solve, f, options, message, run):
    with pytest.raises(lg.LumigradError, match=message):
        run(lambda x0: solve(f, x0, **options))(2.0)


@solvers
@backends
def test_a_solution_that_is_not_isolated_has_no_derivative(solve, run):
    with pytest.raises(lg.LumigradError, match=r"singular|not be isolated"):
        run(lg.grad(lambda a: solve(lambda x: x + a, 1.0, max_steps=3)))(0.0)


@pytest.mark.parametrize("power", [2, 3])
def test_a_multiple_root_has_no_derivative(power):
    def solution(a):
        return lg.root(lambda x: (x - 1) ** power - a, 2.0)

    assert solution(0.0) == pytest.approx(1)
    for slope in (lg.grad(solution), lg.jit(lg.grad(solution), strict=True)):
        assert slope(1e-12) == pytest.approx(1e-12 ** (1 / power - 1) / power)
        with pytest.raises(lg.LumigradError, match="singular"):
            slope(0.0)
