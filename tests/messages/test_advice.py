"""Each refusal names what the user called, and each fix that it gives works."""

import math
import re
from math import erf as error_function

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.special
from scipy.stats import norm

import lumigrad as lg
from lumigrad import ops
from tests.train.helpers import on_every_backend, scalar

X = np.array([[0.9, 0.2], [0.3, 0.7]])
TABLE = np.array([[1.0, 2.0], [3.0, 5.0]])
SPARSE = scipy.sparse.csr_array(TABLE)


def filled(out, x):
    out[1] = x[0, 0]
    return out


def sliced(out, x):
    out[:] = x[0]
    return out


def added(out, x):
    out += x[0]
    return out


@lg.custom_jvp(opaque=True)
def struve(x):
    return scipy.special.struve(0, x)


@struve.defjvp
def struve_rule(primals, tangents):
    return struve(*primals), (2 / np.pi - scipy.special.struve(1, *primals)) * tangents[0]


def row(mistake, name, advice=None, mended=None, wraps=True):
    return pytest.param(mistake, name, advice, mended, wraps, id=name)


CASES = [
    row(lambda x: math.sin(x[0, 0]), "math.sin", "np.sin", lambda x: np.sin(x[0, 0])),
    row(
        lambda x: error_function(x[0, 0]),
        "math.erf",
        "scipy.special.erf",
        lambda x: scipy.special.erf(x[0, 0]),
    ),
    row(lambda x: float(x[0, 0]), "`float(x[0, 0])`", "Leave it out", lambda x: x[0, 0]),
    row(lambda x: x[0, 0].item(), "x.item()", "Leave it out", lambda x: x[0, 0]),
    row(
        lambda x: np.float64(x[0, 0]),
        "np.float64",
        "x.astype(np.float64)",
        lambda x: x[0, 0].astype(np.float64),
    ),
    row(
        lambda x: filled(np.zeros(3), x),
        "storing into a plain array, at `out[1]`",
        "np.zeros(shape, like=x)",
        lambda x: filled(np.zeros(3, like=x), x),
    ),
    row(
        lambda x: sliced(np.zeros(2), x),
        "storing into a plain array, at `out[:]`",
        "np.zeros_like(x)",
        lambda x: sliced(np.zeros_like(x[0]), x),
    ),
    row(
        lambda x: added(np.ones(2), x),
        "updating a plain array in place, at `out += x[0]`",
        "a = a + x",
        lambda x: np.ones(2) + x[0],
    ),
    row(lambda x: np.asarray(x), "np.asarray", "like=x", lambda x: np.asarray(x, like=x)),
    row(lambda x: np.array([x[1], x[0]]), "np.array", "np.stack", lambda x: np.stack([x[1], x[0]])),
    row(
        lambda x: np.mean([x[0], x[1]], axis=0),
        "np.mean",
        "np.stack",
        lambda x: np.mean(np.stack([x[0], x[1]]), axis=0),
    ),
    row(lambda x: np.r_[x[0], 1], "np.r_", "np.hstack", lambda x: np.hstack([x[0], 1])),
    row(
        lambda x: np.c_[x[0], x[1]],
        "np.c_",
        "np.column_stack",
        lambda x: np.column_stack([x[0], x[1]]),
    ),
    row(
        lambda x: np.vectorize(np.sin)(x[0]),
        "np.vectorize",
        "lg.vmap",
        lambda x: lg.vmap(np.sin)(x[0]),
    ),
    row(lambda x: TABLE.dot(x), "`TABLE.dot(x)`", "a @ x", lambda x: TABLE @ x),
    row(lambda x: SPARSE @ x, "a product with a sparse", "toarray", lambda x: SPARSE.toarray() @ x),
    row(lambda x: scipy.linalg.expm(x), "scipy.linalg.expm"),
    row(lambda x: norm.logpdf(x), "scipy.stats.norm.logpdf"),
    row(lambda x: scipy.stats.norm.cdf(x), "scipy.stats.norm.cdf"),
    row(lambda x: scipy.linalg.cosm(x), "scipy.linalg.cosm", "lg.custom_jvp", wraps=False),
    row(lambda x: pd.DataFrame(x).to_numpy(), "pandas.DataFrame", "lg.custom_jvp", wraps=False),
    row(lambda x: scipy.special.struve(0, x), "struve", "opaque=True", struve, wraps=False),
]


def total(f):
    return lambda x: np.sum(np.sin(f(x)))


def differences(f):
    steps = 1e-6 * np.eye(4).reshape(4, 2, 2)
    return np.reshape([(f(X + step) - f(X - step)) / 2e-6 for step in steps], (2, 2))


@pytest.mark.parametrize(("mistake", "name", "advice", "mended", "wraps"), CASES)
def test_a_refusal_names_the_call_and_its_advice_works(mistake, name, advice, mended, wraps):
    f = total(mistake)
    for run in (
        lambda: lg.grad(f)(X),
        lambda: lg.jit(lg.grad(f))(X),
        lambda: lg.vmap(f)(X[None]),
        lambda: lg.scan(lambda carry, x: (carry, f(x)), 0.0, X[None]),
    ):
        with pytest.raises(lg.TraceError, match=f"^{re.escape(name)}") as caught:
            run()
        assert (advice or "") in str(caught.value)
        assert ("lg.traceable" in str(caught.value)) == wraps
    for cure in filter(None, [mended, wraps and lg.traceable(mistake)]):
        slope = lg.jit(lg.grad(total(cure)), strict=True)(X)
        np.testing.assert_allclose(slope, differences(f), atol=1e-6)


def test_a_draw_with_a_traced_mean():
    def draw(mean):
        return np.random.normal(mean, 2)

    with pytest.raises(lg.TraceError, match=r"^np\.random\.normal.*lg\.random.*lg\.traceable"):
        lg.grad(draw)(1.0)
    assert lg.grad(lambda mean: mean + 2 * lg.random.normal(lg.random.key(0)))(1.0) == 1
    assert lg.grad(lg.traceable(draw))(1.0) == 1


def test_the_last_resort_drops_the_derivative():
    with pytest.raises(lg.TraceError, match=r"lg\.stop_gradient"):
        lg.grad(lambda x: x * math.sin(x))(1.0)
    assert lg.grad(lambda x: x * math.sin(lg.stop_gradient(x)))(1.0) == math.sin(1)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("lambda x: scipy.linalg.expm(x)", "scipy.linalg.expm"),
        ("lambda x: norm.logpdf(x)", "scipy.stats.norm.logpdf"),
        ("lambda x: math.sin(x[0, 0])", "float(x), a math function"),
    ],
)
def test_code_with_no_source_file_gets_a_message_too(source, name):
    with pytest.raises(lg.TraceError, match=f"^{re.escape(name)}"):
        lg.grad(eval(source))(X)


@pytest.mark.parametrize("transform", [lg.grad, lg.jit, lg.vmap])
@pytest.mark.parametrize("method", ["mean", "sum", "max", "cumsum", "std"])
def test_a_keyword_from_pytorch_is_named_with_numpys(method, transform):
    with pytest.raises(TypeError, match=rf"{method} got an unexpected .* 'dim'\. Write axis="):
        transform(lambda x: getattr(x, method)(dim=0).sum())(X)
    assert np.isfinite(transform(lambda x: getattr(x, method)(axis=0).sum())(X)).all()


@on_every_backend
def test_stats_need_no_item(backend):
    def objective(convert):
        return lambda model, p, state, batch: (p.w**2, state, {"loss": convert(p.w**2)})

    ts = scalar(backend=backend)
    with pytest.raises(lg.TraceError, match=r"x\.item\(\).*Stats and aux come back as plain"):
        ts.train_step(objective(lambda loss: loss.item()))
    stats = ts.train_step(objective(lambda loss: loss))[1]
    assert stats == {"loss": 9}
    assert isinstance(stats["loss"], np.floating)


@pytest.mark.parametrize("name", ["bisect", "brenth", "brentq", "ridder"])
def test_a_root_finder_of_scipys(name):
    solve = getattr(scipy.optimize, name)
    with pytest.raises(lg.TraceError, match=rf"scipy.optimize.{name} .* Use lg.root"):
        lg.grad(lambda a: solve(lambda x: x * x - a, 0, 3))(4.0)
    assert lg.grad(lambda a: lg.root(lambda x: x * x - a, 3.0))(4.0) == pytest.approx(0.25)


def test_a_buffer_in_an_odes_right_side():
    def rotation(zeros):
        def f(t, y):
            slope = zeros(y)
            slope[0], slope[1] = y[1], -y[0]
            return slope

        return f

    plain = rotation(lambda y: np.zeros(2))
    with pytest.raises(lg.TraceError, match=r"at `slope\[0\]`.*zeros_like.*traceable") as caught:
        lg.odeint(plain, np.array([0.0, 1.0]), [0, 1.0])
    assert "np.where" not in str(caught.value)
    for f in (rotation(np.zeros_like), lg.traceable(plain)):
        end = lg.odeint(f, np.array([0.0, 1.0]), [0, 1.0])[-1]
        np.testing.assert_allclose(end, [np.sin(1), np.cos(1)], atol=1e-4)


@pytest.mark.parametrize("index", [np.array([1, 0]), np.array([[1], [0]])])
def test_a_traced_index_into_a_plain_array(index):
    with pytest.raises(lg.TraceError, match=r"ops\.gather"):
        lg.vmap(lambda i: TABLE[i])(index)
    np.testing.assert_array_equal(lg.vmap(lambda i: ops.gather(TABLE, i))(index), TABLE[index])


def test_a_branch_in_a_batch():
    with pytest.raises(lg.TraceError, match=r"a Python branch.*np\.where or lg\.cond"):
        lg.vmap(lambda x: x if x > 0.5 else -x)(X[0])
    for f in (
        lambda x: np.where(x > 0.5, x, -x),
        lambda x: lg.cond(x > 0.5, lambda: x, lambda: -x),
    ):
        assert lg.vmap(f)(X[0]).tolist() == [0.9, -0.2]


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: scipy.optimize.fsolve(lambda x: x - a, 1.0)[0],
        lambda a: scipy.optimize.root(lambda x: x - a, 1.0).x[0],
        lambda a: scipy.optimize.brentq(lambda x: x - a, 0, 3),
        lambda a: scipy.optimize.brentq(lambda x: 1 / (3 - x) - a, 0, 3),  # it then divides by zero
    ],
)
def test_our_error_is_raised_where_c_code_replaces_it(solve):
    with pytest.raises(lg.TraceError, match=r"scipy.optimize.\w+ .* Use lg.root"):
        lg.grad(solve)(2.0)
    with pytest.raises(ValueError, match="different signs"):
        lg.grad(lambda a: a * scipy.optimize.brentq(lambda x: 1.0, 0, 3))(2.0)


def test_component_arrays_that_differ_only_in_their_layouts():
    point, tangent = lg.ComponentArray(a=1.0, b=2.0), lg.ComponentArray(b=0.0, a=1.0)
    with pytest.raises(TypeError, match=r"with Axes\(a: .*, got .* with Axes\(b: "):
        lg.jvp(lambda p: p.a, (point,), (tangent,))
