"""What the table cannot say: errors, guards, Python numbers, and points without a derivative."""

import copy
import itertools
import math
import operator

import numpy as np
import pytest
from scipy import special

import lumigrad as lg
from lumigrad._core import GraphBuilder
from lumigrad._numpy_api import unwrap, wrap_array
from tests.numpy_api.harness import Case, assert_matches, eager, make_inputs

MODES = pytest.mark.parametrize("mode", [lambda f: f, lg.jit], ids=["eager", "compiled"])


@pytest.mark.parametrize(
    "source",
    [
        "float(v[0])",
        "math.sin(v[0])",
        "np.asarray(v)",
        "np.array([v, v])",
        "plain[0] = v[0]",
        "plain[0] = v[0, ...]",
        "plain[:] = v",
        "plain += v",
        "plain.dot(v)",
        "np.add.at(plain, [0], v[0])",
        "np.sum(v, keepdims=True, out=plain[:1])",
        "np.poly(v)",
        "special.struve(0, v)",
        "v.astype(np.float16)",
        "v.tolist()",
    ],
)
def test_what_would_cut_a_gradient_raises(source):
    plain = np.zeros(2)

    def function(v):
        exec(source, {"np": np, "math": math, "special": special, "plain": plain, "v": v})
        return v.sum()

    with pytest.raises(lg.TraceError, match="stop_gradient"):
        lg.grad(function)(np.array([2.0, 3.0]))
    assert not plain.any()


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("m + w", ValueError),
        ("m @ m", ValueError),
        ("m @ 2", ValueError),
        ("m.reshape(5, -1)", ValueError),
        ("m.sum(2)", np.exceptions.AxisError),
        ("m.sum((0, 0))", ValueError),
        ("m[:0].max()", ValueError),
        ("m[3]", IndexError),
        ("m[0, 0, 0]", IndexError),
        ("m[[0, 3]]", IndexError),
        ("m[1.0]", IndexError),
        ("m['name']", IndexError),
        ("m[::0]", ValueError),
        ("m[0.5:]", TypeError),
        ("v[flags[:, 0]]", IndexError),
        ("m[[0, 1], [0, 1, 2]]", IndexError),
        ("u = m.copy(); u[0] = w; u", ValueError),
        ("u = v.copy(); u += m; u", ValueError),
        ("u = whole.copy(); u += m; u", TypeError),
        ("np.broadcast_to(v, (2, 4))[0] = 1; v", ValueError),
        ("np.diagonal(m)[0] = 1; m", ValueError),
        ("whole.astype(np.int8) + 1000", OverflowError),
        ("whole ** -1", ValueError),
        ("flags - flags", TypeError),
        ("m & m", TypeError),
        ("bool(m)", ValueError),
        ("np.concatenate([m, v])", ValueError),
        ("np.stack([v, w])", ValueError),
        ("np.split(v, 3)", ValueError),
        ("np.einsum('ij,ij', m, square)", ValueError),
        ("np.sum(m, 0, out=w.copy())", ValueError),
        ("np.linalg.inv(m)", np.linalg.LinAlgError),
        ("np.linalg.inv(square * 0)", np.linalg.LinAlgError),
        ("np.linalg.cholesky(-square)", np.linalg.LinAlgError),
    ],
)
def test_errors_are_numpys_and_ours(source, kind):
    case, inputs = Case(source), make_inputs(0)
    with pytest.raises(kind):
        case(inputs)
    with pytest.raises(kind) as caught:
        eager(case)(inputs)
    assert isinstance(caught.value, lg.LumigradError)


def test_a_replay_raises_what_depends_on_values():
    take = lg.jit(lambda x, i: x[i])
    assert take(np.arange(4.0), -1) == 3
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        take(np.arange(4.0), 4)
    invert = lg.jit(np.linalg.inv)
    invert(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        invert(np.zeros((2, 2)))
    shift = lg.jit(operator.add)
    assert shift(np.int8(1), 100).dtype == np.int8
    with pytest.raises(OverflowError, match="200"):
        shift(np.int8(1), 200)


def _filled(x, i):
    u = x.copy()
    u[u > 1] = 0
    print(u, f"{u[0]:.2f} {i:3d} {u}")
    return u


@pytest.mark.parametrize(
    ("function", "recordings"),
    [
        (_filled, 1),
        (lambda x, i: x[i] + np.roll(x, i) ** i, 1),
        (lambda x, i: x[:i], 2),
        (lambda x, i: x[x > 1], 2),
        (lambda x, i: np.arange(3.0)[i] * x, 2),
        (lambda x, i: np.poly(x), 2),
        (lambda x, i: sum([x] * i), 2),
        (lambda x, i: np.sin(np.arange(i)), 2),
        (lambda x, i: x / (2 * i + 1), 1),
        (lambda x, i: np.array([x[0], -x[1]]) * x[:2], 1),
    ],
)
def test_only_conversions_are_guarded(function, recordings):
    compiled = lg.jit(function)
    for arguments in ((np.array([0.5, 2.0, 3.0]), 1), (np.array([4.0, 0.0, 1.0]), 2)):
        np.testing.assert_allclose(compiled(*arguments), function(*arguments))
    assert compiled.recordings == recordings


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "eq", "lshift", "and_"]
)
def test_python_numbers_keep_pythons_meaning(name):
    operation = getattr(operator, name)
    integers = [(7, 2), (-7, 2), (7, -2), (3, 0), (0, -1), (2**62, 2), (True, True)]
    floats = [] if name in ("lshift", "and_") else [(-7.5, 2), (2, 0.5), (1.5, 0.0)]
    for kind, pairs in (("integers", integers), ("floats", floats)):
        compiled = lg.jit(lambda a, b: np.float32(1) * operation(a, b))
        for pair in pairs:
            try:
                expected = np.float32(1) * operation(*pair)
            except (ZeroDivisionError, ValueError) as error:
                with pytest.raises(type(error)):
                    compiled(*pair)
            else:
                assert_matches([compiled(*pair)], [expected], f"{name} of {kind} {pair}")


def test_a_ufunc_makes_a_python_number_strong():
    def function(x, rate):
        return x * (rate * 2), x * np.multiply(rate, 2), x * math.floor(rate), x * round(rate)

    arguments = np.ones(2, np.float32), 2.5
    assert_matches(lg.jit(function)(*arguments), function(*arguments), "weak and strong")


@MODES
@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: np.abs(x).sum(), [0.0, -2], [0, -1]),
        (np.linalg.norm, [0.0, 0], [0, 0]),
        (lambda x: np.linalg.norm(x, 3), [0.0, 0], [0, 0]),
        (lambda x: np.hypot(x[0], x[1]), [0.0, 0], [0, 0]),
        (np.std, [1.0, 1], [0, 0]),
        (np.max, [1.0, 2, 2, 2], [0, 1 / 3, 1 / 3, 1 / 3]),
        (np.max, np.float32([1, 3]), [0, 1]),
        (lambda x: np.maximum(x[0], x[1]), [1.0, 1], [0.5, 0.5]),
        (np.prod, [0.0, 2, 3], [6, 0, 0]),
        (lambda x: np.cumprod(x).sum(), [2.0, 0, 3], [1, 8, 0]),
        (np.logaddexp.reduce, [-np.inf, 0], [0, 1]),
        (np.logaddexp.reduce, [-np.inf, -np.inf], [0, 0]),
        (lambda x: special.xlogy(x[0], x[1]), [0.0, np.e], [1, 0]),
        (lambda x: x[0] ** x[1], [0.0, 2], [0, 0]),
        (lambda x: (x ** np.arange(3)).sum(), [0.0, 0, 0], [0, 1, 0]),
        (np.linalg.det, [[1.0, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (lambda x: np.linalg.eigvalsh(x).sum(), np.eye(2), np.eye(2)),
        (lambda x: np.linalg.pinv(x).sum(), np.eye(2), -np.ones((2, 2))),
    ],
)
def test_gradients_at_awkward_points(function, at, expected, mode):
    at = np.array(at)
    gradient = mode(lg.grad(lambda x: function(x)))(at)
    assert_matches([gradient], [np.array(expected, at.dtype)], "the gradient")


@pytest.mark.parametrize(
    ("function", "derivatives"),
    [
        (lambda x: np.logaddexp(0, x), [1 / 2, 1 / 4, 0, -1 / 8]),
        (special.expit, [1 / 4, 0, -1 / 8, 0]),
        (special.log_expit, [1 / 2, -1 / 4, 0, 1 / 8]),
        (lambda x: special.logit(x + 0.5), [4, 0, 32, 0]),
        (np.sinc, [0, -(np.pi**2) / 3, 0, np.pi**4 / 5]),
        (np.arcsinh, [1, 0, -1, 0]),
        (lambda x: x**3, [0, 0, 6, 0]),
        (lambda x: np.sum(x ** np.array([2.0, 3.0])), [0, 2, 6, 0]),
        (lambda x: np.linalg.det(x * np.eye(2)), [0, 2, 0, 0]),
    ],
)
def test_smooth_functions_are_smooth_at_zero(function, derivatives):
    for expected in derivatives:
        function = lg.grad(function)
        np.testing.assert_allclose(function(np.float64(0)), expected, atol=1e-12)


@MODES
def test_ufuncs_match_numpy_on_special_values(mode):
    points = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-310, 1e300, np.inf, -np.inf, np.nan]
    x, y = np.array(list(itertools.product(points, points))).T
    unary = [np.modf, np.frexp, np.signbit, np.isinf, np.sinc, special.log_expit, special.logit]
    binary = [np.logaddexp, np.logaddexp2, np.fmax, np.fmin, np.heaviside, special.xlogy]

    def function(x, y):
        x, y = (np.asarray(value, like=x) for value in (x, y))
        results = [f(x) for f in unary] + [f(x, y) for f in binary] + [np.ldexp(x, 1100)]
        return [leaf for r in results for leaf in (r if isinstance(r, tuple) else [r])]

    results = mode(lg.grad(lambda x: (x[0], function(x, y)), has_aux=True))(x)[1]
    with np.errstate(all="ignore"):
        assert_matches(results, function(x, y), "special values")


@MODES
def test_the_last_write_to_a_slot_takes_the_gradient(mode):
    def written(values):
        u = np.zeros(1, like=values)
        u[[0, 0]] = values
        return u.sum()

    value, gradient = mode(lg.value_and_grad(written))(np.array([5.0, 7.0]))
    assert (value, gradient.tolist()) == (7, [0, 1])


def test_a_plain_operand_may_change_after_it_is_used():
    def function(x):
        scratch, total = np.zeros(2), 0
        for number in (1, 2):
            scratch[:] = number
            total = total + np.sum(scratch * x)
        return total

    assert lg.grad(function)(np.ones(2)).tolist() == [3, 3]


def test_copies_are_separate_and_carry_the_derivative():
    def function(x):
        other = copy.deepcopy(x)
        other[0] = 0
        return np.sum(other + x)

    assert lg.grad(function)(np.ones(2)).tolist() == [1, 2]


def test_variance_does_not_cancel():
    assert lg.jit(np.var)(np.float32([10000, 10001, 10002, 10003])) == 1.25


def test_a_component_array_keeps_its_layout():
    scaled = lg.jit(lambda rate, p: rate * p)(2.0, lg.ComponentArray(a=np.ones(2)))
    assert scaled.a.tolist() == [2, 2]


def _elements(u, x, i):
    u.reshape(-1)[i] = u.reshape(-1)[i - 1] * x.ravel()[i]


def _rows(u, x, i):
    u[i, 1:-1] = u[i - 1, 2:] * x[i, :-2]
    u[i, 0] = u[i, 1]


def _columns(u, x, i):
    u.T[:, i] += u.T[:, i - 1] * x[i]


def _overlapping(u, x, i):
    u[i - 1 : i + 1] += x[i] * u[i - 1][0]


@pytest.mark.parametrize("step", [_elements, _rows, _columns, _overlapping])
def test_a_loop_over_parts_of_an_array_does_linear_work(step):
    def loss(x):
        u = x.copy()
        for i in range(1, len(x)):
            step(u, x, i)
        return np.sum(u * u)

    def work(rows):
        """The elements that the gradient's operations make, views aside."""
        with GraphBuilder() as builder:
            x = wrap_array(builder.new_input(np.ones((rows, 4))))
            graph, _ = builder.finish([unwrap(lg.grad(loss)(x))])
        made = [n for n in graph.nodes if n.primitive.name not in ("slice", "reshape", "transpose")]
        return sum(math.prod(node.outputs[0].shape) for node in made)

    assert work(200) < 4.6 * work(50)
    lg.testing.check_grads(loss, (np.random.default_rng(0).uniform(0.1, 0.4, (24, 4)),), order=1)


def test_an_array_of_integers_stays_traced_where_they_have_no_one_value():
    def pair(i):
        return np.array([i, i + 1])

    expected = [[0, 1], [1, 2]]
    assert lg.vmap(pair)(np.arange(2)).tolist() == expected
    assert lg.scan(lambda carry, i: (carry, pair(i)), 0.0, np.arange(2))[1].tolist() == expected
