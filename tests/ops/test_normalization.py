from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import Case, both_backends, both_dtypes, compare, replayed

SHAPES = [(9, 6), (3, 6, 4, 5), (2, 6, 19), (2, 6, 2, 3, 2)]


def arrays(shape, affine):
    rng = np.random.default_rng(len(shape))
    return [2 * rng.normal(size=shape) + 1, rng.normal(size=affine), rng.normal(size=affine)]


@both_dtypes
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_norms_with_running_statistics_match_pytorch(name, dtype):
    running = np.linspace(-1, 1, 6, dtype=dtype), np.linspace(0.5, 2, 6, dtype=dtype)

    def ours(x, weight, bias, training):
        return getattr(ops, name)(x, weight, bias, *running, training=training, momentum=0.3)

    def theirs(x, weight, bias, training):
        means, variances = (torch.tensor(r, dtype=x.dtype) for r in running)
        return getattr(F, name)(x, means, variances, weight, bias, training, 0.3), means, variances

    cases = []
    for shape in SHAPES[name == "instance_norm" :]:
        for training in (True, False):
            given = arrays(shape, 6)
            pair = [lambda *a, f=f, training=training: f(*a, training)[0] for f in (ours, theirs)]
            cases.append(Case(*pair, given, (shape, training)))
            expected = theirs(*map(torch.tensor, given), training)[1:]
            actual = ours(*[a.astype(dtype) for a in given], training)[1:]
            np.testing.assert_allclose(actual, np.array(expected), atol=100 * np.finfo(dtype).eps)
    compare(cases, dtype, compiled=3)


@both_dtypes
def test_norms_without_statistics_match_pytorch(dtype):
    cases = []
    for shape in SHAPES[1:] + SHAPES[:1]:
        last = shape[len(shape) // 2 :]
        cases += [
            Case(
                lambda x, w, b, last=last: ops.layer_norm(x, last, w, b, 1e-3),
                lambda x, w, b, last=last: F.layer_norm(x, last, w, b, 1e-3),
                arrays(shape, last),
            ),
            Case(
                lambda x, w, last=last: ops.rms_norm(x, last, w),
                lambda x, w, last=last: F.rms_norm(x, last, w),
                arrays(shape, last)[:2],
            ),
            Case(
                lambda x, w, b: ops.group_norm(x, 2, w, b),
                lambda x, w, b: F.group_norm(x, 2, w, b),
                arrays(shape, 6),
            ),
        ]
    cases.append(Case(ops.instance_norm, F.instance_norm, arrays(SHAPES[1], 6)[:1]))
    compare(cases, dtype, compiled=3)


@both_backends
def test_variance_stays_accurate_when_the_mean_is_large(run):
    x = (np.random.default_rng(0).normal(size=(4000, 3)) + 1e5).astype(np.float32)
    x[:, 2] = 1.2345e10
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(0)) / np.sqrt(exact.var(0) + 1e-5)

    def both(x):
        by_batch = ops.batch_norm(x, None, None, None, None, training=True)[0]
        return by_batch, ops.layer_norm(x.T, 4000).T

    for y in replayed(run(both), x):
        np.testing.assert_allclose(y, expected, atol=1e-3)


def test_higher_derivatives_of_all_three_results():
    running = np.zeros(2), np.ones(2)
    function = partial(ops.batch_norm, training=True)
    lg.testing.check_grads(function, (*arrays((3, 2, 2), 2), *running))
    lg.testing.check_grads(lambda x: ops.layer_norm(x, 4), arrays((2, 4), 4)[:1], order=3)


@both_backends
def test_statistics_move_exactly_once(run):
    @run
    def step(x, means, variances):
        out = np.zeros_like(x), means, variances
        return ops.batch_norm(x, None, None, means, variances, training=True, out=out)[0]

    for _ in range(2):
        means, variances = np.zeros(1), np.ones(1)
        y = step(np.array([[1.0], [3.0]]), means, variances)
        np.testing.assert_allclose([*y[:, 0], *means, *variances], [-1, 1, 0.2, 1.1], rtol=1e-5)


def test_results_never_alias_arguments():
    means, variances = np.zeros(2), np.ones(2)
    _, *results = ops.batch_norm(np.ones((1, 2)), None, None, means, variances, training=False)
    assert not any(map(np.shares_memory, results, (means, variances)))


@both_backends
def test_training_on_one_value_a_channel_changes_nothing(run):
    def step(x, *running):
        ops.batch_norm(x, None, None, *running, training=True, out=(x, *running))

    given = np.ones((1, 2)), np.zeros(2), np.ones(2)
    with pytest.raises(ValueError, match="more than one value a channel"):
        run(step)(*given)
    assert [a.ravel().tolist() for a in given] == [[1, 1], [0, 0], [1, 1]]
