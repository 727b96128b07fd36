"""Users' own functions in both formats, and what is refused."""

import inspect
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

import lumigrad as lg
from lumigrad import nn, ops
from tests.export.helpers import assert_close, doubles, exported, normal
from tests.numpy_api.cases import FAMILIES
from tests.numpy_api.harness import Case, assert_matches, leaves, make_inputs

NETWORK = nn.Chain(nn.Dense(2, 8, np.tanh), nn.Dense(8, 8, np.tanh), nn.Dense(8, 1))
PARAMS, STATE = lg.setup(NETWORK, rng=0, dtype=np.float64)


def solution(points):
    return NETWORK(points, PARAMS, STATE)[0]


def residual(points):
    u_t, u_x, u_xx = (lg.derivative(solution, points, wrt) for wrt in (0, 1, (1, 1)))
    return u_t + solution(points) * u_x - 0.01 * u_xx


def test_a_pinns_residual(path):
    model = exported(residual, doubles(5, 2), path)
    for rows in (1, 64) if path.suffix == ".onnx" else (5,):
        points, h = doubles(rows, 2, seed=2), 1e-4
        assert_close(model(points), residual(points))
        steps = [0, 0], [-h, 0], [h, 0], [0, -h], [0, h]
        u, before, after, left, right = (solution(points + step) for step in steps)
        first = (after - before + u * (right - left)) / (2 * h)
        assert_close(model(points), first - 0.01 * (left - 2 * u + right) / h**2, 1e-6)


def recurrence(x, reverse=False):
    return lg.scan(lambda c, row: (np.sin(c) + row, c * row), x[0], x, reverse=reverse)


def halving(x):
    return lg.while_loop(lambda y: np.abs(y).max() > 1, lambda y: np.sin(y) / 4 + y / 2, x, 40)


def branching(x):
    return lg.cond(x.sum() > 0, lambda y: np.exp(y), lambda y: recurrence(y)[1], x)


def squares(f):
    return lambda x: sum(np.sum(y**2) for y in lg.tree.leaves(f(x)))


FUNCTIONS = {
    "scan": recurrence,
    "reverse scan": lambda x: recurrence(x, True),
    "while": halving,
    "cond": branching,
    "scan's gradient": lg.value_and_grad(squares(recurrence)),
    "while's gradient": lg.grad(squares(halving)),
    "cond's gradient": lg.grad(squares(branching)),
    "jacobian": lg.vmap(lg.jacobian(lambda row: np.tanh(row * row[::-1]))),
    "jit inside": lg.jit(lambda x: {"b": x, "a": np.ones(2), "c": x}),
    "fourier": lambda x: np.abs(np.fft.rfft(x)),
    "ode": lambda x: lg.odeint(lambda t, y: -np.sin(y), x, np.linspace(0, 1, 3)),
    "pooling's gradient": lg.grad(squares(lambda x: ops.max_pool(x[None], (2,), stride=1))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_control_flow_and_derivatives(name, path):
    f = FUNCTIONS[name]
    model = exported(f, doubles(5, 4), path)
    for x in (9 * np.abs(doubles(5, 4, seed=1)), -np.abs(doubles(5, 4, seed=2)) / 9):
        assert_close(model(x), f(x), 1e-9)


@pytest.mark.parametrize("family", ["indexing", "shapes", "reductions", "products", "ufuncs"])
def test_the_table_of_numpy_cases_in_onnx(family, tmp_path):
    inputs, cases, count = make_inputs(0, "float32"), FAMILIES[family][::2], 0
    for case in filter(lambda case: case.accepts(inputs), map(Case, cases)):
        arguments = tuple(inputs[name] for name in case.names)

        def f(*arrays, case=case):
            return [np.bool_(x) if type(x) is bool else x for x in leaves(case.function(*arrays))]

        try:
            model = exported(f, arguments, tmp_path / "case.onnx")
        except lg.TraceError:
            continue
        assert_matches(model(*arguments), case.reference(inputs), case.source)
        count += 1
    assert count > 0.6 * len(cases)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_composed_functions_keep_their_relative_accuracy(dtype, tmp_path):
    names = "log1p expm1 sinh cosh arcsinh arccosh arctanh arctan arcsin arccos cbrt sign trunc"
    functions = [*(getattr(np, name) for name in names.split()), special.erf, special.erfc]
    sizes = np.r_[0, 1, np.geomspace(1e-20, 1e20, 41), np.linspace(0.01, 8, 50), np.inf, np.nan]
    x = np.r_[sizes, -sizes].astype(dtype)
    model = exported(lambda x: [f(x) for f in functions], x, tmp_path / "model.onnx")
    for f, result in zip(functions, model(x), strict=True):
        with np.errstate(all="ignore"):
            expected = f(x.astype(float)).astype(dtype)
        limits = np.finfo(dtype)
        np.testing.assert_allclose(result, expected, 200 * limits.eps, limits.tiny, err_msg=str(f))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_are_exact(dtype, path):
    def f(x, distance):
        totals = x.sum(1), x.prod(1), x * x + x
        return *totals, x < x[:, ::-1], x <= 5, x << distance, x >> distance

    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    x = rng.integers(limits.min, limits.max, (4, 9), dtype, endpoint=True) | dtype(1)
    distance = np.array([0, 1, 7, 8, 31, 32, 63, 64, -1]).astype(dtype)
    for result, wanted in zip(
        exported(f, (x, distance), path)(x, distance), f(x, distance), strict=True
    ):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_draws_from_a_key(path):
    def f(key):
        return lg.random.uniform(key, (50,)), lg.random.normal(key, (50,))

    model = exported(f, lg.random.key(0), path)
    assert_close(model(lg.random.key(7)), f(lg.random.key(7)), 2e-5)


def test_extremes_keep_nan_and_infinity(path):
    def f(x):
        high, low = np.zeros_like(x[:2]), np.zeros_like(x[:2])
        np.maximum.at(high, [0, 0, 0, 1, 1, 1], x)
        np.minimum.at(low, [0, 0, 0, 1, 1, 1], x)
        return high, low, ops.max_pool(x[None, None], (2,))

    x = np.array([1, np.nan, -np.inf, -np.inf, 3, -np.inf], np.float32)
    with np.errstate(invalid="ignore"):
        assert_close(exported(f, x, path)(x), f(x))


def test_nan_sorts_last_and_wins_extremes(tmp_path):
    def f(x):
        return np.argsort(x, kind="stable"), x.max(), x.min(), np.maximum(x, 0), np.minimum(0, x)

    x = np.array([1, np.nan, np.inf, 1, -2.0])
    assert_close(exported(f, x, tmp_path / "model.onnx")(x), f(x))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x - x.mean(0),
        lambda x: x.sum(),
        lambda x: x / len(x),
        lambda x: x @ x.T,
        lambda x: x * np.arange(1.0, 4.0)[:, None],
        lambda x: x if len(x) < 500 else 2 * x,
        lambda x: x if len(x) > 3 else 2 * x,
        lambda x: x if len(x) > 1 else 2 * x,
    ],
)
def test_the_first_axis_is_fixed_unless_rows_are_independent(f, tmp_path):
    model = exported(f, doubles(3, 2), tmp_path / "model.onnx")
    assert model.shapes == [[3, 2]]
    assert_close(model(doubles(3, 2, seed=1)), f(doubles(3, 2, seed=1)))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.roll(x, 5, 0),
        lambda x: x[::-1],
        lambda x: np.where(x == x[0], x, x[-1]),
        lambda x: x if len(x) > 7 else x == 0,
        lambda x: x if len(x) != 2 else x * x[:, ::-1],
    ],
)
def test_one_row_of_zeros_does_not_hide_that_rows_mix(f, dtype, tmp_path):
    assert exported(f, np.zeros((1, 8), dtype), tmp_path / "model.onnx").shapes == [[1, 8]]


def test_rows_are_free_where_only_the_examples_values_pass_a_check(tmp_path):
    def f(index):
        return ops.gather(np.array([7.0]), index)

    assert exported(f, np.zeros(1, int), tmp_path / "model.onnx").shapes == [["batch"]]


def test_a_mask_may_be_as_long_as_the_batch(tmp_path):
    layer = nn.MultiHeadAttention(4, 2)
    params, state = lg.setup(layer, rng=0)

    def f(*inputs):
        return layer(inputs, params, state)[0]

    def arguments(rows):
        return *(normal(rows, 3, 4, seed=seed) for seed in range(3)), np.tri(3, dtype=bool)

    assert_close(
        exported(f, arguments(3), tmp_path / "model.onnx")(*arguments(5)), f(*arguments(5))
    )


def test_only_the_inputs_that_hold_rows_are_free(tmp_path):
    def f(weight, data, scale):
        return data["x"] @ weight * scale

    model = exported(f, (doubles(3, 3), {"x": doubles(3, 3, seed=1)}, 2.0), tmp_path / "model.onnx")
    assert model.shapes == [[3, 3], ["batch", 3], []]
    arguments = doubles(3, 3, seed=2), {"x": doubles(7, 3)}, 0.5
    assert_close(model(*arguments), f(*arguments))


def look_up(index):
    return ops.gather(np.arange(4.0), index)


@pytest.mark.parametrize(
    "f",
    [
        look_up,
        lambda index: lg.scan(lambda c, i: (c + look_up(i), None), 0.0, index)[0],
        lambda index: lg.cond(index[0] > 0, look_up, lambda i: 1.0 * i, index),
    ],
)
def test_a_failed_check_is_an_error(f, path):
    model = exported(f, np.array([1, 2]), path)
    assert_close(model(np.array([3, -1])), f(np.array([3, -1])))
    with pytest.raises(Exception, match="out of bounds for axis 0 with size 4"):
        model(np.array([3, 4]))


def branches_in_python(x):
    try:
        return x if x.sum() > 0 else -x  # culprit
    except Exception:
        return x


opaque = lg.custom_jvp(lambda x: np.sin(x), opaque=True)


def calls_python(x):
    y = np.cos(x)
    return 2 * opaque(y)  # culprit


def factorises(x):
    y = np.outer(x, x)
    return np.linalg.eigvalsh(y)  # culprit


def calls_scipy(x):
    y = np.tanh(x)
    return special.erfinv(y)  # culprit


def calls_scipy_in_a_loop(x):
    def step(carry, _):
        return special.erfinv(carry), None

    return lg.scan(step, x / 9, length=2)[0]  # culprit


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (branches_in_python, "lg.cond"),
        (calls_python, "without opaque=True"),
        (factorises, "outside the exported function"),
        (calls_scipy, "erfinv"),
        (calls_scipy_in_a_loop, "erfinv"),
    ],
)
def test_a_refusal_has_the_line_and_the_fix_and_loses_nothing(f, message, path):
    path.write_bytes(b"earlier")
    lines, first = inspect.getsourcelines(f)
    number = first + next(i for i, line in enumerate(lines) if "culprit" in line)
    with pytest.raises(lg.TraceError, match=rf'(?s){message}.*test_functions.py", line {number}\n'):
        lg.export(f, doubles(3), path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"earlier")


def test_a_function_may_import_and_use_a_seeded_generator(path, tmp_path, monkeypatch):
    (tmp_path / "seeds_itself.py").write_text("import numpy\nnumpy.random.default_rng()\n")
    monkeypatch.syspath_prepend(tmp_path)

    def f(x):
        import seeds_itself  # noqa: F401

        return x + np.random.RandomState(0).normal(size=3)

    try:
        assert_close(exported(f, doubles(3), path)(doubles(3)), f(doubles(3)))
    finally:
        sys.modules.pop("seeds_itself", None)


def test_mistakes(path):
    x, rng = doubles(3), np.random.default_rng(0)
    for arguments, message in [
        ((lambda x: x + rng.normal(size=3), x, path), "draws from"),
        ((lambda x: x + np.random.default_rng().normal(), x, path), "no seed"),
        ((lambda x: x + np.random.RandomState().normal(), x, path), "no seed"),
        ((lambda x: x + time.perf_counter_ns(), x, path), "a clock"),
        ((lambda x: (x, SimpleNamespace(y=x)), x, path), "result holds a SimpleNamespace"),
        ((lambda x: x.y, SimpleNamespace(y=x), path), "example holds a SimpleNamespace"),
        ((lambda x: np.fft.rfft(x).real, doubles(1031), path), "small prime factors"),
        ((lambda x: np.nextafter(x, 9), x, path), "nextafter.*Compute it outside"),
        ((lambda x: None, x, path), "returns no array"),
        ((lambda x: 1j * x, x, path), "imaginary parts"),
        ((np.sin, np.array(["a"]), path), "example"),
        ((np.sin, x, path.with_suffix(".pt")), r"\.onnx or \.o"),
        ((np.sin, path, x), "path after the example"),
        ((x, x, path), "expected a function"),
        ((np.sin, x, path.parent / "missing" / path.name), "nothing was written"),
    ]:
        with pytest.raises(lg.LumigradError, match=message):
            lg.export(*arguments)
    with pytest.raises(ValueError, match="cpu="):
        lg.export(np.sin, x, path, cpu="pentium")
    assert os.listdir(path.parent) == []
