import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import Case, both_backends, both_dtypes, compare, replayed, summed_gradient

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SMOOTH = {
    "sigmoid": (ops.sigmoid, torch.sigmoid),
    "gelu": (ops.gelu, F.gelu),
    "tanh gelu": (partial(ops.gelu, approximate=True), partial(F.gelu, approximate="tanh")),
    "log_sigmoid": (ops.log_sigmoid, F.logsigmoid),
    "silu": (ops.silu, lambda x: x * torch.sigmoid(x)),
    "mish": (ops.mish, lambda x: x * torch.tanh(torch.log1p(torch.exp(x)))),
    "softplus": (ops.softplus, partial(F.softplus, threshold=100)),
    "sharp softplus": (
        partial(ops.softplus, beta=2.5),
        partial(F.softplus, beta=2.5, threshold=99),
    ),
    "tanhshrink": (ops.tanhshrink, F.tanhshrink),
    "log_cosh": (ops.log_cosh, lambda x: torch.log(torch.cosh(x))),
}
KINKED = {
    "relu": (ops.relu, F.relu),
    "relu6": (ops.relu6, F.relu6),
    "leaky_relu": (ops.leaky_relu, F.leaky_relu),
    "elu": (partial(ops.elu, alpha=0.7), partial(F.elu, alpha=0.7)),
    "celu": (partial(ops.celu, alpha=2.0), partial(F.celu, alpha=2.0)),
    "selu": (ops.selu, F.selu),
    # PyTorch's own has a slope of 1 / 6 rounded to float32.
    "hard_sigmoid": (ops.hard_sigmoid, lambda x: F.relu6(x + 3) / 6),
    "hard_swish": (ops.hard_swish, F.hardswish),
    "hard_tanh": (ops.hard_tanh, F.hardtanh),
    "softsign": (ops.softsign, F.softsign),
    "softshrink": (ops.softshrink, F.softshrink),
}
ALL = SMOOTH | KINKED


@both_dtypes
def test_activations_match_pytorch_also_at_their_corners(dtype):
    corners = [0, 0.5, -0.5, 1, -1, 3, -3, 6, 19.9, 20.1, -25]
    x = np.concatenate([corners, 3 * np.random.default_rng(0).normal(size=29)])
    cases = [Case(*pair, [x], name) for name, pair in ALL.items()]
    cases.append(Case(partial(ops.glu, axis=0), partial(F.glu, dim=0), [x.reshape(4, 10)], "glu"))
    compare(cases, dtype, compiled=len(cases))


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_activations_are_smooth_at_zero(name):
    ours, theirs = SMOOTH[name]
    zero = torch.zeros((), dtype=torch.float64, requires_grad=True)
    expected = theirs(zero)
    for _ in range(4):
        ours, (expected,) = lg.grad(ours), torch.autograd.grad(expected, zero, create_graph=True)
        assert ours(0.0) == pytest.approx(expected.item(), abs=1e-12)


@both_dtypes
@both_backends
def test_extreme_inputs_keep_finite_slopes_and_nan_stays(dtype, run):
    largest = np.finfo(dtype).max / 4
    x = np.array([89, -89, 800, -800, 1e10, -1e10, largest, -largest, np.nan], dtype)
    functions = [ours for ours, _ in ALL.values()]
    results = replayed(run(lambda x: [(f(x), summed_gradient(f)(x)) for f in functions]), x)
    for name, (value, slope) in zip(ALL, results, strict=True):
        assert np.isfinite(value[:-1]).all() and np.isfinite(slope[:-1]).all(), name
        assert np.isnan(value[-1]), name
    assert all(np.isfinite(f(x[:-1])).all() for f in functions)


@both_backends
@pytest.mark.parametrize("length", [1, 8, 17])
def test_saturated_float32_values(run, length):
    functions = [np.tanh, ops.sigmoid, ops.softplus, ops.relu, summed_gradient(ops.elu)]
    rows = [np.full(length, x, np.float32) for x in (1e10, 89, 100, np.nan, 89)]
    results = replayed(run(lambda rows: [f(x) for f, x in zip(functions, rows, strict=True)]), rows)
    expected = np.array([[1], [1], [100], [np.nan], [1]], np.float32).repeat(length, 1)
    np.testing.assert_array_equal(np.array(results), expected, strict=True)


def test_small_results_keep_their_relative_accuracy():
    assert ops.log_cosh(np.float32(1e-4)) == pytest.approx(5e-9, rel=1e-5, abs=0)
    assert ops.softplus(np.float32(-30)) == pytest.approx(math.exp(-30), rel=1e-5, abs=0)
    assert ops.log_sigmoid(np.float32(30)) == pytest.approx(-math.exp(-30), rel=1e-5, abs=0)


def test_numbers_lists_and_integers_are_accepted():
    assert type(ops.sigmoid(0)) is np.float64
    assert ops.sigmoid([0, 0]).tolist() == [0.5, 0.5]
    np.testing.assert_array_equal(ops.relu(np.array([-1, 2])), np.array([0, 2]), strict=True)


def test_an_option_can_be_learned_and_needs_no_new_recording():
    x = np.array([-2.0, 3.0], np.float32)
    assert summed_gradient(ops.leaky_relu, 1)(x, 0.1) == -2
    compiled = lg.jit(ops.leaky_relu)
    assert [compiled(x, slope)[0] for slope in (1.0, 0.5)] == [-2, -1]
    assert compiled.recordings == 1


@both_dtypes
def test_softmax_family_matches_pytorch(dtype):
    x = 5 * np.random.default_rng(1).normal(size=(3, 5, 19)) + 1000
    cases = [
        Case(partial(ours, axis=axis), partial(theirs, dim=axis), [x], (ours.__name__, axis))
        for axis in (-1, 0, 1)
        for ours, theirs in [
            (ops.softmax, torch.softmax),
            (ops.log_softmax, torch.log_softmax),
            (ops.logsumexp, torch.logsumexp),
        ]
    ]
    kept = partial(ops.logsumexp, axis=(0, 2), keepdims=True)
    cases.append(Case(kept, partial(torch.logsumexp, dim=(0, 2), keepdim=True), [x]))
    cases.append(Case(ops.logsumexp, partial(torch.logsumexp, dim=(0, 1, 2)), [x]))
    compare(cases, dtype, compiled=6)


@pytest.mark.parametrize("function", [ops.softmax, ops.log_softmax, ops.logsumexp, ops.glu])
def test_higher_derivatives_along_an_axis(function):
    lg.testing.check_grads(function, (np.array([[0.0, 0.0, 1.0, 1.0], [3, -1, 2, 0.5]]),))


@both_backends
def test_logsumexp_of_minus_infinity(run):
    function = run(lg.value_and_grad(ops.logsumexp))
    for x, value, gradient in [([-np.inf, 0], 0, [0, 1]), ([-np.inf, -np.inf], -np.inf, [0, 0])]:
        result = replayed(function, np.array(x))
        assert (result[0], result[1].tolist()) == (value, gradient)
    assert ops.logsumexp([np.inf, 0]) == np.inf
    assert ops.logsumexp(np.zeros(0)) == -np.inf
