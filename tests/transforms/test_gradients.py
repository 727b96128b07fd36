import gc
import math
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import lumigrad as lg
from lumigrad.testing import check_grads
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends

Pair = namedtuple("Pair", "left right")


@dataclass
class Box:
    inside: object


@backends
def test_a_gradient_has_its_arguments_tree_kinds_and_dtypes(run):
    def loss(tree):
        return np.sum(tree["z"].left ** 2) * tree["z"].right + tree["a"][0].inside * tree["a"][2]

    tree = {
        "z": Pair(np.array([1, 2], np.float32), 3.0),
        "a": [Box(np.array(2.0)), None, np.float32(5), np.ones(2)],
    }
    got = run(lg.grad(loss))(tree)
    assert_close(got, {"z": Pair(np.array([6, 12]), 5), "a": [Box(5), None, 2, np.zeros(2)]})
    assert got["z"].left.dtype == np.float32
    assert type(got["z"].right) is np.float64
    assert type(got["a"][0].inside) is np.ndarray
    assert type(got["a"][2]) is np.float32


@backends
def test_argnums_keywords_and_aux(run):
    def f(x, y, scale=1.0):
        return scale * x * y**2, {"name": "fit", "training": True, "twice": 2 * x * np.ones(2)}

    (value, aux), grads = run(lg.value_and_grad(f, (1, 0), has_aux=True))(2.0, 3.0, scale=10.0)
    assert_close((value, grads, aux["twice"]), (180, (120, 90), np.array([4, 4])))
    assert aux["name"] == "fit"
    assert aux["training"] is True


def test_python_control_flow_and_recursion():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    def halve(x):
        while x > 1:
            x = x / 2
        return x if x > 0 else 0

    assert lg.grad(power)(2.0, 5) == 80
    assert lg.grad(halve)(5.0) == 1 / 8
    assert lg.grad(halve)(-1.0) == 0


@backends
def test_nested_derivatives_are_not_confused(run):
    def outer(x):
        return x * lg.grad(lambda y: x + y)(1.0) + lg.jvp(lambda y: x * y, (x,), (1.0,))[1]

    def sixth(x):
        f = np.sin
        for _ in range(6):
            f = lg.grad(f)
        return f(x)

    def slope_loss(w):
        return lg.grad(lambda x: w * x**2)(1.0) ** 2

    got = run(lambda x, w: (lg.grad(outer)(x), sixth(x), lg.value_and_grad(slope_loss)(w)))(
        0.3, 3.0
    )
    assert_close(got, (2, -math.sin(0.3), (36, 24)))


@backends
def test_arguments_stay_unchanged_and_results_share_nothing(run):
    def f(x, y, scratch):
        scratch[0] = 7
        x[0] += 1
        return np.sum(x + y), x

    x, y, scratch = np.zeros(3), np.zeros(3), np.zeros(2)
    (dx, dy), aux = run(lg.grad(f, (0, 1), has_aux=True))(x, y, scratch)
    dx += 1
    aux += 1
    assert not (x.any() or y.any() or scratch.any())
    assert_close((dx, dy, aux), (np.full(3, 2), np.ones(3), np.array([2, 1, 1])))


def test_a_pullback_can_be_reused_after_its_inputs_change():
    x = np.array([1.0, 2.0])
    y, pullback = lg.vjp(lambda x: {"square": x * x, "count": 3, "exp": np.exp(x)}, x)
    x[:] = y["exp"][:] = 0
    for scale in (1.0, 2.0):
        seed = {"exp": np.ones(2), "count": 0, "square": np.full(2, scale)}
        assert_close(pullback(seed), (scale * np.array([2, 4]) + np.exp([1, 2]),))


@backends
def test_strided_and_read_only_seeds(run):
    x, seed = normal(2, 3), normal(3, 2, seed=1).T[::-1]
    seed.flags.writeable = False
    got = run(lambda x, v: (lg.vjp(np.sin, x)[1](v)[0], lg.jvp(np.sin, (x,), (v,))[1]))(x, seed)
    assert_close(got, (np.cos(x) * seed,) * 2)


@backends
def test_an_array_of_traced_scalars_can_be_returned(run):
    def field(y):
        return np.array([y[1], -np.sin(y[0])])

    got = run(lambda y: lg.jvp(field, (y,), (np.array([1.0, 2.0]),)))(np.array([0.0, 3.0]))
    assert_close(got, (np.array([3, 0]), np.array([2, -1])))


@backends
def test_stop_gradient_holds_at_every_order(run):
    def f(x):
        held = lg.stop_gradient({"x": x, "label": "kept"})
        assert held["label"] == "kept"
        return x**2 * held["x"]

    assert_close(run(lambda x: (lg.grad(f)(x), lg.grad(lg.grad(f))(x)))(3.0), (18, 6))


def test_tied_entries_add_and_keep_the_layout():
    p = lg.ComponentArray(x=np.ones(2), y=np.ones(1), z=np.ones(2)).tie("x", "z")
    gradient = lg.grad(lambda p: 3 * np.sum(p.x) + 13 * np.sum(p.z))(p)
    assert gradient.axes == p.axes
    assert_close((gradient.x, gradient.y), (np.full(2, 16), np.zeros(1)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lg.grad(np.sin)(1), TypeError, "int64"),
        (lambda: lg.grad(np.sum)(np.ones(2, np.float16)), TypeError, "float16"),
        (lambda: lg.grad(np.sum)(np.ones(2, complex)), TypeError, "real number"),
        (
            lambda: lg.grad(lambda p: p["w"])({"w": 1.0, "name": "a"}),
            TypeError,
            "argument 0, at 'name'.*str",
        ),
        (lambda: lg.grad(np.sin)(np.ones(3)), ValueError, r"scalar, got the shape \(3,\)"),
        (lambda: lg.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: lg.grad(lambda x: None)(1.0), TypeError, "None"),
        (lambda: lg.grad(lambda x: x, has_aux=True)(1.0), TypeError, "aux"),
        (lambda: lg.grad(np.add, 2)(1.0, 1.0), ValueError, "argnums=2"),
        (lambda: lg.grad(np.add, (0, -2))(1.0, 1.0), ValueError, "twice"),
        (lambda: lg.grad(3.0), TypeError, "function"),
        (lambda: lg.grad(math.sin)(1.0), lg.TraceError, "np.sin"),
        (lambda: lg.jvp(np.sin, np.ones(2), np.ones(2)), TypeError, "tuples"),
        (lambda: lg.jvp(np.sin, (np.ones(2),), (np.ones(3),)), ValueError, r"\(2,\), got \(3,\)"),
        (lambda: lg.vjp(np.sin, np.ones(2))[1](1.0), ValueError, "cotangent"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lg.LumigradError)
    assert type(lg.grad(np.sin)(0.0)) is np.float64


def test_an_escaped_value_raises():
    leaked = []
    lg.grad(lambda x: leaked.append(x) or x)(1.0)
    with pytest.raises(lg.TraceError, match="escaped"):
        leaked[0] * 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_check_grads_passes_right_rules_and_finds_wrong_ones(dtype):
    def with_slope(slope):
        f = lg.custom_jvp(lambda x: x**3)
        f.defjvp(lambda x, t: (f(x[0]), slope(x[0]) * t[0]))
        return f

    args = (np.array([0.5, -1.5], dtype),)
    check_grads(with_slope(lambda x: 3 * x**2), args, order=3)
    first_order_only = with_slope(lambda x: 3 * lg.stop_gradient(x) ** 2)
    check_grads(first_order_only, args, order=1)
    with pytest.raises(AssertionError, match="mode of forward mode"):
        check_grads(first_order_only, args)
    for mode in ("forward", "reverse"):
        for slope in (lambda x: 2 * x**2, lambda x: x * np.nan):
            with pytest.raises(AssertionError, match=mode):
                check_grads(with_slope(slope), args, order=1, modes=[mode])


def test_an_eager_gradient_frees_its_arrays_without_the_cycle_collector():
    x = normal(300, 300)
    gradient = lg.grad(lambda w: np.sum(np.tanh(np.tanh(x @ w) @ w)))
    gradient(x)
    gc.disable()
    tracemalloc.start()
    try:
        gradient(x)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < x.nbytes


@backends
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", [0.0, -0.0, 2.0])
def test_a_large_choice_against_a_constant_keeps_every_bit(run, dtype, constant):
    rng = np.random.default_rng(0)
    x = rng.choice(np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, -1.5], dtype), (40, 50)).T
    mask = rng.random(x.shape) < 0.5

    def choose(x, mask):
        return np.where(mask, x, constant), np.where(mask, constant, x)

    def traced(x, mask):
        return lg.jvp(lambda x: choose(x, mask), (x,), (x,))[0]

    for found, expected in zip(run(traced)(x, mask), choose(x, mask), strict=True):
        assert found.dtype == dtype and found.tobytes() == expected.tobytes()
