"""Results that hide their numbers, long sums in float32, and draws in a function traced once."""

import collections
import fractions
import functools
import random
import types
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import lumigrad as lg
from lumigrad import nn, ops

Y = np.array([1.0, 2.0])
SATURATED = {
    "clip": lambda y: np.clip(np.array([y[1], -y[0]]), -0.5, 0.5),
    "clip to integers": lambda y: np.clip(np.array([y[1], -y[0]]), 0, 1),
    "maximum": lambda y: np.maximum(np.array([y[0], y[1]]), 5.0),
    "where": lambda y: np.where([False, False], np.array([y[0], y[1]]), 1.0),
    "slice": lambda y: np.array([y[0], 1.0, 2.0])[1:],
}


@pytest.mark.parametrize("run", [lambda f: f, lambda f: lg.jit(f, strict=True)])
@pytest.mark.parametrize("name", SATURATED)
def test_an_array_of_objects_that_lost_its_traced_items_has_a_zero_derivative(name, run):
    f = SATURATED[name]
    value, slope = run(lambda y: lg.jvp(f, (y,), (y,)))(Y)
    assert (value.tolist(), slope.tolist()) == (f(Y).tolist(), [0, 0])
    assert value.dtype != object
    for mode in ("forward", "reverse"):
        assert run(lg.jacobian(f, mode=mode))(Y).tolist() == [[0, 0], [0, 0]]
    assert lg.vjp(f, Y)[1](Y)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "f",
    [
        lambda y: pd.Series([1.0, 2.0]),
        lambda y: fractions.Fraction(1, 2),
        lambda y: collections.deque([y]),
        lambda y: (x for x in y),
        lambda y: types.SimpleNamespace(rate=[2 * y]),
    ],
)
def test_a_result_that_hides_its_numbers_is_refused(f):
    for call in (lambda: lg.jacobian(f)(Y), lambda: lg.jvp(f, (Y,), (Y,)), lambda: lg.vjp(f, Y)):
        with pytest.raises(lg.LumigradError, match="cannot differentiate a"):
            call()


ROWS = 500_000
X = np.full((ROWS, 2), 0.7, np.float32)
ALTERNATING = np.arange(ROWS) % 2
# Each function of a vector of ones, with its gradient.
LONG_SUMS = {
    "broadcast": (lambda w: np.mean(X + w), 0.5),
    "matrix times vector": (lambda w: np.mean((X @ w) ** 2), 1.96),
    "repeated cotangent": (lambda w: np.mean(X @ w), 0.7),
    "einsum": (lambda w: np.mean(np.einsum("ij,j->ij", X, w) ** 2), 0.49),
    "gather": (lambda w: np.mean(w[ALTERNATING]), 0.5),
    "tile": (lambda w: np.mean(np.tile(w, ROWS)), 0.5),
    "tied maxima": (lambda w: np.sum(np.max(X * w, 0)), 0.7),
    "cumsum": (lambda w: np.mean(np.cumsum(np.pad(w, (0, ROWS)))), 1),
    "convolution": (lambda w: np.mean(ops.conv(X[:, None], w[:, None, None]) ** 2), 0.49),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_float32_gradient_over_many_rows_keeps_its_digits(name):
    f, expected = LONG_SUMS[name]
    for gradient in (lg.grad(f), lg.jit(lg.grad(f), strict=True)):
        result = gradient(np.ones(2, np.float32))
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, expected, 1e-4)


def test_a_long_loop_sums_its_gradient_in_double():
    def mean(w):
        return np.mean(lg.scan(lambda c, x: (c, np.sin(x * w)), 0.0, X[:, 0])[1])

    gradient = lg.jit(lg.grad(mean), strict=True)(np.float32(1))
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, 0.7 * np.cos(0.7), 1e-6)


def test_the_bias_gradient_of_a_layer_over_many_rows():
    model = nn.Dense(2, 2)
    params, state = lg.setup(model, rng=0)
    gradient = lg.grad(lambda p: np.mean(model(X, p, state)[0]))(params)
    np.testing.assert_allclose(gradient.bias, 0.5, 1e-6)


GENERATOR = np.random.default_rng(0)


class Simulator:
    def __init__(self):
        self.rng = np.random.RandomState(0)

    def noise(self):
        return self.rng.normal()

    def __call__(self):
        return self.noise()


def from_a_closure():
    rng = random.Random(0)
    return lambda: rng.random()


DRAWS = {
    "np.random": lambda: np.random.normal(),
    "random": lambda: random.random(),
    "a global": lambda: GENERATOR.normal(),
    "a closure": from_a_closure(),
    "an attribute": Simulator(),
    "a bound method": GENERATOR.normal,
    "a partial": functools.partial(lambda rng: rng.uniform(), np.random.default_rng(1)),
    "no seed": lambda: np.random.default_rng().normal(),
    "scipy.stats": lambda: scipy.stats.norm.rvs(),
}
BODIES = {
    "scan": lambda draw: lg.scan(lambda c, _: (c + draw(), None), 0.0, length=3),
    "while_loop": lambda draw: lg.while_loop(lambda c: c < 3, lambda c: c + 1 + 0 * draw(), 0.0, 9),
    "cond": lambda draw: lg.cond(True, lambda x: x + draw(), lambda x: x, 1.0),
    "vmap": lambda draw: lg.vmap(lambda x: x + draw())(Y),
    "vmap of grad": lambda draw: lg.vmap(lg.grad(lambda x: x * draw()))(Y),
}


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("body", BODIES)
def test_a_draw_in_a_function_that_is_traced_once_warns(body, draw):
    with pytest.warns(UserWarning, match=r"draws from .* lg\.random") as caught:
        BODIES[body](DRAWS[draw])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("body", BODIES)
def test_other_uses_of_generators_are_quiet(body):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        BODIES[body](lambda: np.random.default_rng(0).normal() + (GENERATOR is None))


def test_keys_give_each_member_its_own_draw_and_an_opaque_function_may_draw():
    @lg.custom_jvp(opaque=True)
    def noisy(x):
        return x + np.random.normal()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        draws = lg.vmap(lg.random.normal)(lg.random.split(lg.random.key(0), 3))
        assert len(set(draws)) == len(set(lg.vmap(noisy)(np.zeros(3)))) == 3


@pytest.mark.parametrize("transform", [lg.grad, lambda f: lg.jit(lg.grad(f))])
def test_a_refusal_that_the_function_swallows_is_reported(transform):
    def guarded(x):
        try:
            return float(x) ** 2
        except Exception:
            return 1e10

    with pytest.warns(UserWarning, match="guarded .* caught an error that only traced values"):
        transform(guarded)(1.0)


class Noise:
    __slots__ = ("source",)

    def __init__(self, source):
        self.source = source

    @property
    def sample(self):
        return self.source.normal()


def stream(source):
    while True:
        yield source.normal()


@pytest.mark.parametrize(
    ("holder", "draw"),
    [
        ("Noise(rng)", "holder.source.normal()"),
        ("Noise(rng)", "holder.sample"),
        ("stream(rng)", "next(holder)"),
        ("dict.fromkeys(range(30), 0) | {'rng': rng}", "holder['rng'].normal()"),
        ("rng.bit_generator", "np.random.Generator(holder).normal()"),
        ("__import__('random').Random(0).random", "holder()"),
        ("stats.qmc.Sobol(1)", "holder.random(1).item()"),
        ("stats.multivariate_normal([0.0], seed=1)", "holder.rvs()"),
        ("__import__('torch')", "holder.rand(1).item()"),
        ("None", "np.random.RandomState().rand()"),
    ],
)
def test_a_draw_from_a_generator_that_is_held_indirectly(holder, draw):
    names = {"np": np, "stats": scipy.stats, "Noise": Noise, "stream": stream}
    names["holder"] = eval(holder, names | {"rng": np.random.default_rng(0)})
    with pytest.warns(UserWarning, match="traced once"):
        lg.vmap(eval(f"lambda x: x + {draw}", names))(np.zeros(2))
