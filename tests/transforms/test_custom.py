import functools
import math
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import lumigrad as lg
from lumigrad.testing import check_grads
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends, compiled, count, recorded


def scaled_sine(kind, opaque=False):
    """a * sin(x), whose rules give ten times the derivative, so that ignoring them shows."""
    sin, cos = (math.sin, math.cos) if opaque else (np.sin, np.cos)
    f = kind(lambda x, a: a * sin(x), opaque=opaque)
    if kind is lg.custom_jvp:
        f.defjvp(lambda p, t: (f(*p), 10 * (p[1] * cos(p[0]) * t[0] + sin(p[0]) * t[1])))
    else:
        f.defvjp(
            lambda x, a: (f(x, a), {"by_x": a * cos(x), "by_a": sin(x), "note": "kept"}),
            lambda saved, g: (10 * g * saved["by_x"], 10 * g * saved["by_a"]),
        )
    return f


kinds = pytest.mark.parametrize("kind", [lg.custom_jvp, lg.custom_vjp])
opacities = pytest.mark.parametrize("opaque", [False, True])


@backends
@kinds
@opacities
def test_rules_survive_every_surrounding(kind, opaque, run):
    f = scaled_sine(kind, opaque)

    def positive_only(x, a):
        return lg.cond(x > 0, f, lambda x, a: 0.0, x, a)

    def in_scan(xs, a):
        return lg.scan(lambda total, x: (total + f(x, a), None), 0.0, xs)[0]

    totals = [
        lambda xs, a: f(xs[0], a) + f(xs[1], a) + f(xs[2], a),
        lambda xs, a: np.sum(lg.vmap(f, (0, None))(xs, a)),
        in_scan,
        lambda xs, a: lg.vmap(in_scan, (0, None))(xs[None], a)[0],
        lambda xs, a: np.sum(lg.vmap(positive_only, (0, None))(np.append(xs, -1.0), a)),
    ]

    def everything(xs, a):
        gradients = [lg.value_and_grad(total, (0, 1))(xs, a) for total in totals]
        return gradients, lg.vmap(lg.grad(f), (0, None))(xs, a), lg.jacobian(in_scan)(xs, a)

    function = run(everything)
    for xs, a in ((np.array([0.3, 1.0, 2.0]), 2.0), (np.array([0.5, 0.1, 4.0]), -3.0)):
        by_x, sines = 10 * a * np.cos(xs), np.sum(np.sin(xs))
        assert_close(function(xs, a), ([(a * sines, (by_x, 10 * sines))] * 5, by_x, by_x))


@backends
@opacities
def test_forward_mode(opaque, run):
    f = scaled_sine(lg.custom_jvp, opaque)

    def twice(x):
        return lg.scan(lambda c, _: (f(c, 1.0), None), x, length=2)[0]

    got = run(lambda x: lg.jvp(twice, (x,), (1.0,)))(0.5)
    assert_close(got, (np.sin(np.sin(0.5)), 100 * np.cos(np.sin(0.5)) * np.cos(0.5)))
    with pytest.raises(lg.TraceError, match="no forward mode"):
        run(lambda x: lg.jvp(scaled_sine(lg.custom_vjp, opaque), (x, x), (x, x)))(0.5)


@backends
@kinds
def test_higher_orders_differentiate_the_rule(kind, run):
    def seconds(f, x):
        g = functools.partial(f, a=2.0)
        return lg.grad(lg.grad(g))(x), lg.hessian(g)(x), lg.hvp(g, x, 1.0)

    assert_close(run(lambda x: seconds(scaled_sine(kind), x))(0.5), (-20 * np.sin(0.5),) * 3)
    with pytest.raises(lg.TraceError, match="first derivatives only"):
        lg.grad(lg.grad(scaled_sine(kind, opaque=True)))(0.5, 2.0)


@backends
def test_python_branches_and_arguments_without_derivatives(run):
    @functools.partial(lg.custom_vjp, nondiff_argnums=(0, 2))
    def clipped(shape, x, limit=1.0):
        return shape(x) if x > 0 else -x

    clipped.defvjp(
        lambda shape, x, limit: (clipped(shape, x, limit), None),
        lambda shape, limit, _, g: (g if g < limit else limit,),
    )
    f = run(lambda x, k: lg.value_and_grad(lambda x: k * clipped(np.square, x, limit=k / 2 + 1))(x))
    assert_close([f(3.0, 1.0), f(-3.0, 1.0), f(3.0, 8.0)], [(9, 1), (3, 1), (72, 5)])


@backends
def test_an_opaque_solver_keeps_any_object_as_its_residual(run):
    class Factors:
        def __init__(self, matrix):
            assert type(matrix) is np.ndarray
            self.lu = scipy.linalg.lu_factor(matrix, overwrite_a=True)

    @lg.custom_vjp(opaque=True)
    def solve(system):
        return scipy.linalg.solve(system["A"], system["b"])

    def forward(system):
        factors = Factors(system["A"])
        x = scipy.linalg.lu_solve(factors.lu, system["b"])
        return x, (factors, x)

    def backward(saved, g):
        adjoint = scipy.linalg.lu_solve(saved[0].lu, g, trans=1)
        return ({"b": adjoint, "A": -np.outer(adjoint, saved[1])},)

    solve.defvjp(forward, backward)
    jacobian = run(lg.jacobian(lambda b, matrix: solve({"A": matrix, "b": b})))
    for seed in range(2):
        matrix = np.asfortranarray(normal(3, 3, seed=seed) + 3 * np.eye(3))
        assert_close(jacobian(np.ones(3), matrix), np.linalg.inv(matrix))
    check_grads(solve, ({"A": matrix, "b": np.ones(3)},), order=1)


def test_compiled_code_calls_an_opaque_function_on_every_replay():
    source = iter(range(100))
    tick = lg.custom_jvp(lambda x: x + next(source), opaque=True)

    def f(x):
        return x + tick(np.zeros(())), lg.scan(lambda c, _: (tick(c), None), 0.0, length=1)[0]

    function = compiled(f)
    results = [function(0.0) for _ in range(4)]
    assert np.diff(results[1:], axis=0).tolist() == [[2, 2], [2, 2]]
    assert function.recordings == 1


def test_an_opaque_function_may_use_the_library_and_write_to_its_arguments():
    @lg.custom_jvp(opaque=True)
    def f(x):
        x += 1
        return scipy.special.j0(lg.grad(lambda x: np.sum(x**2))(x))

    x = np.ones(2)
    assert_close(compiled(lambda x: (f(x), x * 1))(x), (scipy.special.j0([4, 4]), np.ones(2)))
    assert_close((f(x), x), (scipy.special.j0([4, 4]), np.ones(2)))


def test_an_opaque_function_that_raises_or_changes_shape_on_a_replay():
    f = compiled(lg.custom_jvp(lambda x: np.ones(int(1 / float(x))), opaque=True))
    assert f(0.5).shape == (2,)
    with pytest.raises(ZeroDivisionError):
        f(0.0)
    with pytest.raises(lg.LumigradError, match=r"float64\[2\] and is now float64\[4\]"):
        f(0.25)


def test_an_opaque_function_that_refuses_made_up_values_says_what_to_do():
    f = lg.custom_jvp(lambda x: np.float64(math.acosh(x)), opaque=True)

    def loop():
        return lg.scan(lambda c, x: (c, f(x)), 0.0, np.array([1.0, 2.0]))[1]

    with pytest.raises(lg.TraceError, match="Call it once"):
        loop()
    f(np.float64(3))
    assert_close(loop(), np.arccosh([1, 2]))


@lg.custom_jvp
def doubled(x):
    return 2 * x


class Activations:
    @staticmethod
    @lg.custom_vjp
    def tripled(x):
        return 3 * x


def test_a_decorated_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(Activations.tripled)) is Activations.tripled
    assert pickle.loads(pickle.dumps(lg.custom_vjp(np.sin, opaque=True)))(0.0) == 0


@opacities
def test_a_new_rule_reaches_a_compiled_function(opaque):
    f = lg.custom_jvp(np.negative, opaque=opaque)
    gradient = compiled(lg.grad(lambda x: f(x)))
    for slope in (2.0, 3.0):
        f.defjvp(lambda p, t, slope=slope: (-p[0], slope * t[0]))
        assert gradient(1.0) == slope


def closing_over(a, x):
    f = lg.custom_jvp(lambda x: a * x)
    f.defjvp(lambda p, t: (f(*p), 10 * a * t[0]))
    return f(x)


def looping_over(a, x):
    return lg.scan(lambda c, _: (closing_over(a, c), None), x, length=1)[0]


@backends
@pytest.mark.parametrize("f", [closing_over, looping_over])
def test_closures_work_or_say_why_not(f, run):
    assert run(lg.grad(f, 1))(2.0, 3.0) == 20
    with pytest.raises(lg.TraceError, match="closes over"):
        run(lg.grad(f, (0, 1)))(2.0, 3.0)
    with pytest.raises(lg.TraceError, match="closes over"):
        run(lg.grad(lambda x: np.sum(lg.vmap(f)(np.ones(2), x))))(np.ones(2))


@backends
def test_a_rule_may_loop_and_branch_over_its_tangent(run):
    @lg.custom_jvp
    def factorial_times(x):
        return 24 * np.abs(x)

    @factorial_times.defjvp
    def rule(primals, tangents):
        (x,), (t,) = primals, tangents
        t = lg.cond(x > 0, lambda t: t, np.negative, t)
        _, t = lg.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, s[0] * s[1]), (1, t), 9)
        return factorial_times(x), t

    f = run(lg.grad(lambda xs: np.sum(lg.vmap(factorial_times)(xs))))
    assert_close(f(np.array([2.0, -1.0])), np.array([24, -24]))


@backends
def test_one_element_is_a_sparse_cotangent(run):
    pick = lg.custom_vjp(lambda x, i: x[i])
    pick.defvjp(lambda x, i: (x[i], i), lambda i, g: (lg.OneElement(g, i, (20,)), None))
    gradient = lg.grad(lambda x: sum(pick(x, i) ** 2 for i in range(20)))
    x = normal(20)
    assert_close(run(gradient)(x), 2 * x)
    assert count(recorded(gradient, x), "scatter") == 1
    assert_close(run(lg.vmap(lg.grad(pick), (None, 0)))(x, np.array([3, -1])), np.eye(20)[[3, -1]])


def test_one_element_is_dense_on_demand():
    one = lg.OneElement(np.float32(2), (1, -1), (2, 3))
    dense = np.array([[0, 0, 0], [0, 0, 2]], np.float32)
    assert (one.shape, one.dtype, np.asarray(one).dtype) == ((2, 3), np.float32, np.float32)
    assert_close(
        (np.asarray(one), dense + one, 3 * one, np.sum(one), one[1]),
        (dense, 2 * dense, 3 * dense, 2, dense[1]),
    )
    assert_close(lg.vjp(np.square, dense)[1](one), (4 * dense,))
    assert lg.OneElement(1.0, 5, 10**15).size == 10**15
    with pytest.raises(IndexError, match="out of bounds"):
        lg.OneElement(1.0, 3, (3,))


@opacities
@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: x, lambda _, g: (g,), "residuals"),
        (lambda x: (x, None), lambda _, g: g, r"\(dx,\)"),
        (lambda x: (x, None), lambda _, g: (g, g), "got 2"),
        (lambda x: (x, None), lambda _, g: (g[:2],), r"shape \(3,\), got \(2,\)"),
    ],
)
def test_malformed_rules(forward, backward, message, opaque):
    f = lg.custom_vjp(lambda x: x, opaque=opaque)
    with pytest.raises(lg.TraceError, match="no rule yet"):
        lg.vjp(f, np.ones(3))
    f.defvjp(forward, backward)
    with pytest.raises(lg.LumigradError, match=message):
        lg.grad(lambda x: np.sum(f(x)))(np.ones(3))


def test_a_rule_that_is_not_linear_is_refused_in_reverse_mode():
    for slope in (np.sin, lambda t: t * t):
        f = lg.custom_jvp(lambda x: x)
        f.defjvp(lambda p, t, slope=slope: (p[0], slope(t[0])))
        with pytest.raises(lg.LumigradError, match="linear"):
            lg.grad(f)(1.0)
