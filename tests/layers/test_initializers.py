import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp

import lumigrad as lg
from lumigrad import init

SHAPE = (60, 20, 3, 2)
reference = torch.nn.init


@pytest.mark.parametrize(
    ("ours", "options", "theirs"),
    [
        (init.glorot_uniform, {}, reference.xavier_uniform_),
        (init.glorot_normal, dict(gain=2), lambda w: reference.xavier_normal_(w, 2)),
        (init.kaiming_uniform, {}, reference.kaiming_uniform_),
        (init.kaiming_normal, {}, reference.kaiming_normal_),
        (
            init.kaiming_normal,
            dict(mode="fan_out"),
            lambda w: reference.kaiming_normal_(w, mode="fan_out"),
        ),
        (init.lecun_uniform, {}, lambda w: reference.kaiming_uniform_(w, nonlinearity="linear")),
        (init.lecun_normal, {}, lambda w: reference.kaiming_normal_(w, nonlinearity="linear")),
        (init.truncated_normal, {}, reference.trunc_normal_),
        (
            init.truncated_normal,
            dict(mean=1, std=2, low=0, high=6),
            lambda w: reference.trunc_normal_(w, 1, 2, 0, 6),
        ),
        (init.orthogonal, {}, reference.orthogonal_),
        (init.uniform, dict(low=-1), lambda w: reference.uniform_(w, -1)),
        (init.normal, dict(mean=1, std=2), lambda w: reference.normal_(w, 1, 2)),
        (init.zeros, {}, reference.zeros_),
        (init.ones, {}, reference.ones_),
    ],
)
def test_the_distribution_is_pytorchs(ours, options, theirs):
    torch.manual_seed(0)
    values, expected = ours(0, SHAPE, **options), theirs(torch.empty(SHAPE)).numpy()
    assert (values.shape, values.dtype) == (SHAPE, np.float64)
    assert ks_2samp(values.ravel(), expected.ravel()).statistic < 0.03
    assert values.std() == pytest.approx(expected.std(), rel=0.04)
    assert_array_equal(ours(np.random.default_rng(0), SHAPE, **options), values)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = init.orthogonal(0, shape, gain=2).reshape(shape[0], -1)
    assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)
    assert {np.sign(init.orthogonal(seed, shape).flat[0]) for seed in range(20)} == {-1, 1}


def test_sparse_zeroes_the_same_share_of_each_column():
    zero = init.sparse(0, (10, 30), sparsity=0.25) == 0
    assert_array_equal(zero.sum(axis=0), 3)
    assert not zero.all(axis=1).any()


def test_identity():
    assert_array_equal(init.identity(0, (2, 3), gain=2), 2 * np.eye(2, 3))
    assert_array_equal(init.identity(0, (4, 3, 3, 5)), reference.dirac_(torch.empty(4, 3, 3, 5)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: init.glorot_uniform(0, (3,)), "For a bias"),
        (lambda: init.zeros(0, (-1,)), "negative"),
        (lambda: init.ones(0, (1.5,)), "integers"),
        (lambda: init.normal("seed", (2,)), "rng"),
        (lambda: init.kaiming_normal(0, (2, 2), mode="in"), "fan_in"),
        (lambda: init.sparse(0, (2, 2), sparsity=2), "sparsity"),
        (lambda: init.truncated_normal(0, 2, low=1, high=0), "low < high"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(lg.LumigradError, match=words):
        call()


def test_options_alone_give_an_initialiser():
    assert_array_equal(init.normal(std=3)(0, (2, 2)), init.normal(0, (2, 2), std=3))
    assert_array_equal(init.glorot_uniform()(0, (2, 2)), init.glorot_uniform(rng=0, shape=(2, 2)))
    with pytest.raises(TypeError, match="deviation"):
        init.normal(deviation=3)
