from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import Case, both_backends, both_dtypes, compare, replayed, summed_gradient

attention = ops.scaled_dot_product_attention
torch_attention = F.scaled_dot_product_attention


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


@both_dtypes
def test_attention_matches_pytorch(dtype):
    plain = normal((2, 4, 5, 3), (2, 4, 6, 3), (2, 4, 6, 7))
    grouped = normal((2, 6, 5, 3), (2, 2, 6, 3), (2, 2, 6, 7))
    mask, bias = normal((2, 1, 5, 6), (6, 1, 6))
    mask = mask > -0.3
    mask[0, 0, 2] = False
    cases = [
        Case(
            lambda q, k, v, b, m: attention(q, k, v, bias=b, mask=m, causal=True),
            lambda q, k, v, b, m: torch_attention(
                q, k, v, torch.where(m.tril(), b, -torch.inf), enable_gqa=True
            ),
            [*grouped, bias, mask],
        ),
        Case(attention, torch_attention, plain),
        Case(partial(attention, causal=True), partial(torch_attention, is_causal=True), plain),
        Case(partial(attention, scale=0.3), partial(torch_attention, scale=0.3), plain),
        Case(lambda q, k, v, m: attention(q, k, v, mask=m), torch_attention, [*plain, mask]),
        Case(attention, torch_attention, normal((5, 3), (6, 3), (6, 2))),
        Case(attention, torch_attention, normal((2, 4, 5, 3), (2, 1, 6, 3), (1, 1, 6, 2))),
    ]
    compare(cases, dtype, compiled=2)


@both_dtypes
def test_batched_matmul_matches_pytorch(dtype):
    shapes = [
        [(2, 1, 3, 4), (5, 4, 6)],
        [(3, 2, 4), (3, 4, 5)],
        [(2, 4), (3, 4, 1)],
        [(1, 2, 4), (1, 4, 2)],
        [(2, 4, 0), (2, 0, 4)],
    ]
    compare([Case(ops.batched_matmul, torch.matmul, normal(*pair)) for pair in shapes], dtype, 2)


@both_backends
def test_a_query_that_sees_nothing_gives_zeros(run):
    function = partial(attention, mask=np.array([[True, False], [False, False]]))
    both = run(lambda *given: (function(*given), summed_gradient(function, (0, 1, 2))(*given)))
    query, key, value = normal((2, 3), (2, 3), (2, 4))
    y, gradients = replayed(both, query, key, value)
    np.testing.assert_allclose(y, [value[0], np.zeros(4)])
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_dropout_acts_on_the_weights():
    query, key, value = normal((2, 9, 3), (2, 8, 3), (2, 8, 4))
    _, weights = attention(query, key, value, return_weights=True)
    options = {"dropout": 0.5, "dropout_key": lg.random.key(0), "return_weights": True}
    y, dropped = attention(query, key, value, **options)
    np.testing.assert_allclose(dropped, ops.dropout(lg.random.key(0), weights, 0.5))
    np.testing.assert_allclose(y, dropped @ value)
    with pytest.raises(ValueError, match="dropout_key"):
        attention(query, key, value, dropout=0.5)


def test_higher_derivatives():
    lg.testing.check_grads(partial(attention, causal=True), normal((4, 3, 2), (2, 3, 2), (2, 3, 2)))
