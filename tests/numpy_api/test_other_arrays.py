"""Values that are not plain arrays get NumPy's own answer or a clear error."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import lumigrad as lg
from lumigrad import losses, nn

VALUES = np.array([1.0, np.nan, 4.0])
W = np.array([1.0, 2.0, 3.0])


class Degrees(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        inputs = [np.radians(x.view(np.ndarray)) if x is self else x for x in inputs]
        return getattr(ufunc, method)(*inputs, **options)


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


OTHERS = {
    "Series": lambda: pd.Series(VALUES, index=[2, 1, 0]),
    "DataFrame": lambda: pd.DataFrame([VALUES, 2 * W]),
    "Index": lambda: pd.Index(W),
    "polars": lambda: pl.Series(W),
    "DataArray": lambda: xr.DataArray(VALUES),
    "matrix": lambda: np.matrix(np.arange(9.0).reshape(3, 3)),
    "masked": lambda: np.ma.array(W, mask=[0, 1, 0]),
    "subclass": lambda: W.view(Degrees),
}
USES = [
    "(w * s).std()",
    "(s * w).std()",
    "(w[0] * s).std()",
    "(s * w[0]).std()",
    "np.sum(s * w[:, None])",
    "np.sum(w - s)",
    "np.sum(np.maximum(w, s))",
    "np.sum(np.add(s, w))",
    "np.clip(w, s, None).std()",
    "np.clip(s, w, None).std()",
    "(s @ w).std()",
    "(w @ s.T).std()",
    "np.sum(np.dot(s, w) * w)",
    "np.sum(np.where(w > 1, s, w))",
    "np.sum(np.concatenate([w, s]))",
    "np.average(s, weights=w)",
    "np.sum(w.__imul__(s))",
    "np.multiply.outer(w, s).std()",
    "(w * s)[0]",
    "np.sum((w * s + s[::-1]) * w)",
    "np.sum((w * s).cumsum())",
    "(w.__iadd__(w * s)).std()",
    "(w * s).clip(0, 5).std()",
    "np.sum((w * s) // 0)",
    "(w * s)[1:].std() + (w * s).iloc[0] + (w * s).loc[1:0].sum()",
    "np.cumsum(w * s).std() + np.clip(w * s, 5, 0).std()",
    "np.cumsum(w * s).std() + (w * s).dot(w)",
    "w.__isub__(s).std() + np.sum(w)",
    "(w * s)[(w * s > 2)[::-1]].sum()",
]


def plain_answer(f):
    try:
        return float(np.sum(np.asarray(f(W.copy()), float)))
    except Exception:
        return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", OTHERS)
def test_a_captured_value_gives_numpys_answer_or_a_clear_error(kind):
    for use in USES:
        f = eval(f"lambda w: {use}", {"np": np, "s": OTHERS[kind]()})
        if (expected := plain_answer(f)) is None:
            continue
        runs = {
            "jvp": lambda w, f=f: lg.jvp(f, (w,), (w,))[0],
            "vmap": lambda w, f=f: lg.vmap(f)(w[None])[0],
            "strict": lg.jit(f, strict=True),
            "jit": lg.jit(f),
        }
        for name, run in runs.items():
            try:
                answer = plain_answer(lambda w, result=run(W.copy()): result)  # noqa: B008
            except lg.LumigradError:
                assert name != "jit", use
            else:
                np.testing.assert_allclose(answer, expected, err_msg=f"{use}, {name}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", OTHERS)
def test_an_argument_gives_numpys_answer_or_a_clear_error(kind):
    s = OTHERS[kind]()

    def f(s):
        return np.sum(np.asarray((s * s).std()))

    runs = [
        lg.jit(f),
        lambda s: lg.value_and_grad(f)(s)[0],
        lambda s: lg.value_and_grad(lambda w, s: w * f(s))(1.0, s)[0],
        lambda s: lg.cond(True, f, f, s),
        lambda s: lg.vmap(lambda w, s: w * f(s), (0, None))(np.ones(1), s)[0],
    ]
    if plain_answer(lambda _: f(s)) is not None:
        for run in runs:
            try:
                np.testing.assert_allclose(run(s), f(s))
            except lg.LumigradError:
                assert run is not runs[0]


@pytest.mark.parametrize(
    ("kind", "fix", "convert"),
    [
        *[
            (kind, "to_numpy", lambda s: s.to_numpy())
            for kind in ("DataFrame", "polars", "DataArray")
        ],
        ("matrix", "np.asarray", np.asarray),
        ("masked", "filled", lambda s: s.filled(0)),
    ],
)
def test_the_error_names_a_fix_that_works(kind, fix, convert):
    s = OTHERS[kind]()
    with pytest.raises(lg.TraceError, match=fix):
        lg.grad(lambda w: (w * s).std())(W)
    value = lg.value_and_grad(lambda w: (w * convert(s)).std())(W)[0]
    np.testing.assert_allclose(value, (W * convert(s)).std())


SERIES_USES = [
    "(w * s).std() + (s * w).var(ddof=0) + np.std(w * s) + np.var(s * w[0], ddof=1)",
    "np.mean((np.eye(3) @ w - s) ** 2) + (s / w[1]).abs().max() + np.min(-np.exp(w * s / 9) + w)",
    "np.sum(np.maximum(s, w) * s) + (w * s).prod() + np.sum(w * (s > w))",
    "np.linalg.norm(w - s) + np.sum(np.where(s > w, w * s, 0)) + np.sum(np.diff(w * s))",
    "(w * s).to_numpy().std() + (w * s).values[0] + np.stack([w * s, w]).std() + len(w * s)",
    "w @ s + (w * s) @ (w * s) + (np.ones((2, 3)) @ (w * s)).std()",
    "(w * s).__iadd__(s).std() + losses.mse(w * s, s) + sum(w * s)",
    "(lambda u: u.__iadd__(s).std() + u.std() + u.__imul__(w * s)[0])(2 * w)",
    "(w * s)[0] + (w * s).iloc[0] + (w * s)[1:].std() + (w * s).loc[[0, 2]].iloc[-1]",
    "np.sum((w * s)[s > 1]) + (w * s)[w * s > 2].mean() + (w * s)[w > 1.5].std()",
    "np.cumsum(w * s).std() + np.clip(w * s, 1.2, 5).std() + (w * s).copy().astype(float).dot(w)",
]


@pytest.mark.parametrize("use", SERIES_USES)
def test_arithmetic_with_a_series_is_traced_as_pandas_does_it(use):
    series = pd.Series([1.5, 0.5, 4], index=[2, 1, 0])
    f = eval(f"lambda w: {use}", {"np": np, "losses": losses, "s": series})
    slopes = [(f(W + step) - f(W - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    for run in (lg.value_and_grad(f), lg.jit(lg.value_and_grad(f), strict=True)):
        value, gradient = run(W)
        np.testing.assert_allclose(value, f(W))
        np.testing.assert_allclose(gradient, slopes, 1e-5)


def test_residuals_may_be_a_series():
    frame = pd.DataFrame({"x": W, "y": 2 * W})
    assert lg.jacobian(lambda k: k * frame.x - frame.y)(1.0).tolist() == W.tolist()
    np.testing.assert_allclose(lg.least_squares(lambda k: k * frame.x - frame.y, np.ones(1)).x, 2)
    fit = lg.minimize(lambda k: np.mean((k[0] * frame.x - frame.y) ** 2), np.ones(1))
    np.testing.assert_allclose(fit.x, 2, 1e-5)
    with pytest.raises(lg.TraceError, match="to_numpy"):
        lg.grad(lambda k: (k * frame.x).rolling(2).mean().sum())(1.0)


def test_what_numpy_reads_as_a_plain_array_is_still_traced():
    series = pd.Series(W)
    for f in (lambda w: np.sum(w * W.view(Tagged)), lambda w: np.dot(w, series)):
        np.testing.assert_allclose(lg.jit(lg.grad(f), strict=True)(W), W)


def test_layers_and_losses_take_frames_and_matrices():
    frame, model = pd.DataFrame(np.eye(3)), nn.Dense(3, 1)
    params, state = lg.setup(model, rng=0)

    def gradient(x, y):
        return lg.grad(lambda p: losses.mse(model(x, p, state)[0][:, 0], y))(params).data

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_allclose(gradient(frame, pd.Series(W)), gradient(np.eye(3), W))
    matrix = np.matrix(np.eye(3))
    np.testing.assert_allclose(gradient(matrix, W), gradient(np.eye(3), W))
    assert losses.mse(matrix, 3 * matrix) == losses.mse(np.eye(3), 3 * np.eye(3))


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: (1j * np.array([a, b])).imag[0],
        lambda a, b: np.exp(-2 * np.sin(np.array([a, b])) * 1j).real[0],
        lambda a, b: abs(np.linalg.norm(np.array([a, b]) + np.array([1j, 2]))),
    ],
)
def test_an_array_of_objects_that_turns_complex_warns(f):
    for number in (float, np.float32):
        with pytest.warns(UserWarning, match=r"np\.stack"):
            lg.jit(f)(number(1), number(2))


def test_other_ways_to_a_complex_number_are_quiet():
    def f(a, b):
        scalars = np.float64(2) * a * np.sum(np.ones(2) * b) * np.sin(a) * np.clip(b, 0, a)
        return (1j * np.stack([a, b])).imag[0] + (1j * scalars).imag + (np.complex64(1j) * a).imag

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_allclose(lg.value_and_grad(f)(1.0, 2.0)[0], f(1.0, 2.0))
        wrapped = lg.traceable(lambda a, b: (1j * np.array([a, b])).imag[0])
        assert lg.grad(wrapped)(1.0, 2.0) == 1


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "std"])
def test_missing_values_of_a_series_add_nothing_to_the_gradient(name):
    series = pd.Series([1.5, np.nan, 4])

    def f(w):
        return getattr((w * series - np.sin(w[0] + series)) ** 2, name)()

    slopes = [(f(W + step) - f(W - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    for run in (lg.grad(f), lg.jit(lg.grad(f), strict=True)):
        np.testing.assert_allclose(run(W), slopes, 1e-5, 1e-7)


def test_conj_takes_an_output():
    def f(z):
        out = np.zeros_like(z)
        z.conj(out)
        return z.conj(None) + out

    np.testing.assert_array_equal(lg.jit(f, strict=True)(W + 1j), f(W + 1j))
