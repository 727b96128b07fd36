import itertools
import math
from functools import partial

import numpy as np
import pytest
from torch.nn import functional as F

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import (
    Case,
    both_backends,
    both_dtypes,
    compare,
    draw,
    replayed,
    summed_gradient,
    torch_padded,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def random_pooling(seed):
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    window = draw(rng, 1, 3, rank)
    options = {"stride": draw(rng, 1, 3, rank) if seed % 4 else None, "ceil_mode": seed % 2 == 1}
    options["padding"] = tuple(int(rng.integers(size // 2 + 1)) for size in window)
    x = rng.normal(size=(*draw(rng, 1, 3, 2), *draw(rng, 5, 4 + 18 // rank**2, rank)))
    return x, window, options


def case(ours, name, x, *arguments, **options):
    theirs = getattr(F, f"{name}{x.ndim - 2}d")
    return Case(
        lambda x: ours(x, *arguments, **options),
        lambda x: theirs(x, *arguments, **options),
        [x],
        (name, x.shape, arguments, options),
    )


@both_dtypes
def test_max_pool_matches_pytorch_also_on_ties(dtype):
    cases = [
        case(ops.max_pool, "max_pool", x.round(), window, dilation=1 + (i % 5 == 2), **options)
        for i, (x, window, options) in enumerate(map(random_pooling, range(36)))
    ]
    compare(cases, dtype, compiled=6)


@both_dtypes
def test_mean_pool_matches_pytorch(dtype):
    cases = [
        case(ops.mean_pool, "avg_pool", x, window, count_include_pad=i % 5 < 3, **options)
        for i, (x, window, options) in enumerate(map(random_pooling, range(36)))
    ]
    compare(cases, dtype)


@both_dtypes
def test_lp_pool_matches_pytorch(dtype):
    cases = []
    for seed, p in enumerate([2, 1.5, 1, 3, 4, math.inf, 0.5]):
        x, window, options = random_pooling(seed)
        x = x if p in (1, 2, 4, math.inf) else np.abs(x) + 0.1
        window = window[0] if len(window) == 1 else window
        cases.append(case(ops.lp_pool, "lp_pool", x, p, window, stride=options["stride"]))
    compare(cases, dtype, compiled=2)


@both_dtypes
def test_adaptive_and_global_pooling_match_pytorch(dtype):
    def cases(seed):
        x = random_pooling(seed)[0].round()
        size = draw(np.random.default_rng(seed), 1, 7, x.ndim - 2)
        yield case(ops.adaptive_max_pool, "adaptive_max_pool", x, size)
        yield case(ops.adaptive_mean_pool, "adaptive_avg_pool", x, size)

    x = np.random.default_rng(0).normal(size=(2, 3, 4, 6))
    others = [
        case(ops.adaptive_mean_pool, "adaptive_avg_pool", x, (None, 3)),
        Case(ops.global_max_pool, lambda x: x.amax((2, 3), True), [x]),
        Case(partial(ops.global_mean_pool, keepdims=False), lambda x: x.mean((2, 3)), [x]),
        Case(partial(ops.global_lp_pool, p=2), lambda x: x.norm(2, (2, 3), True), [x]),
        Case(
            partial(ops.adaptive_lp_pool, p=2, size=(3, 3)),
            lambda x: (4 * F.adaptive_avg_pool2d(x**2, 3)).sqrt(),
            [x],
        ),
    ]
    compare(itertools.chain(*map(cases, range(12)), others), dtype)


def test_asymmetric_and_same_padding():
    x = np.random.default_rng(0).normal(size=(2, 2, 5, 6))
    cases = []
    for padding, pairs in [("same", [(1, 1), (0, 1)]), (((2, 0), (1, 2)), [(2, 0), (1, 2)])]:
        for ours, theirs, fill in (
            (ops.max_pool, F.max_pool2d, -np.inf),
            (ops.mean_pool, F.avg_pool2d, 0),
        ):
            cases.append(
                Case(
                    partial(ours, window=3, stride=2, padding=padding),
                    lambda x, f=theirs, p=pairs, fill=fill: f(torch_padded(x, p, fill), 3, 2),
                    [x],
                )
            )
    compare(cases, np.float64, compiled=2)


@both_backends
@pytest.mark.parametrize(
    ("x", "options", "value", "gradient"),
    [
        ([0, np.nan], {}, [np.nan], [0, 1]),
        ([-np.inf, -np.inf], {}, [-np.inf], [1, 0]),
        ([1.0, 1.0001], {}, [1.0001], [0, 1]),
        ([-4, -2], {"padding": 1}, [-4, -2], [1, 1]),
        ([-np.inf, -np.inf], {"padding": 1}, [-np.inf, -np.inf], [1, 1]),
        ([1, 2], {"padding": 2}, [-np.inf, 2, -np.inf], [0, 1]),
    ],
)
def test_max_pool_edge_values(run, x, options, value, gradient):
    pool = partial(ops.max_pool, window=2, **options)
    y, dx = replayed(run(lambda x: (pool(x), summed_gradient(pool)(x))), np.float32([[x]]))
    np.testing.assert_array_equal(y, np.float32([[value]]), strict=True)
    np.testing.assert_array_equal(dx, np.float32([[gradient]]), strict=True)


@both_backends
def test_mean_pool_counts_padding_as_zeros(run):
    pool = run(lambda x: ops.mean_pool(x, 2, stride=2, padding=1))
    assert replayed(pool, np.array([[[-4.0, -2.0]]])).tolist() == [[[-2, -1]]]


def test_max_pool_keeps_integers():
    y = ops.max_pool(np.int8([[[-4, -2]]]), 2, padding=1)
    np.testing.assert_array_equal(y, np.int8([[[-4, -2]]]), strict=True)


@both_backends
def test_lp_pool_has_zero_gradient_at_zero(run):
    gradient = run(summed_gradient(lambda x, p: ops.lp_pool(x, p, 2)))
    for p in (2.0, 0.5, 3.0):
        np.testing.assert_allclose(gradient(np.array([[[0.0, 0, 0, 3]]]), p), [[[0, 0, 0, 1]]])
    assert gradient(np.array([[[1.0, -2, 0, 3]]]), math.inf).tolist() == [[[0, -1, 0, 1]]]


@pytest.mark.parametrize(
    "pool",
    [
        partial(ops.max_pool, window=2, stride=1, padding=1),
        partial(ops.mean_pool, window=2, ceil_mode=True),
        partial(ops.lp_pool, p=4, window=2),
        partial(ops.adaptive_max_pool, size=2),
    ],
)
def test_higher_derivatives_and_batching(pool):
    stack = np.random.default_rng(0).normal(size=(3, 1, 2, 3, 5))
    lg.testing.check_grads(lambda x: pool(x) ** 2, (stack[0],))
    gradient = summed_gradient(lambda x: pool(x) ** 2)
    np.testing.assert_allclose(lg.vmap(gradient)(stack), list(map(gradient, stack)))
