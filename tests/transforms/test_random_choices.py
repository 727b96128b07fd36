"""lg.random.categorical and permutation, by the frequencies of their draws."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import lumigrad as lg

KEY = lg.random.key(3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_categorical_follows_the_softmax(dtype):
    chances = np.array([[0.1, 0.0, 0.6, 0.3], [0.0, 0.5, 0.5, 0.0]])
    with np.errstate(divide="ignore"):
        logits = (np.log(chances) + 900).astype(dtype)
    draws = lg.random.categorical(KEY, logits, (20_000, 2))
    assert draws.dtype == np.int64 and lg.random.categorical(KEY, logits).shape == (2,)
    for column, expected in zip(draws.T, chances, strict=True):
        counts, possible = np.bincount(column, minlength=4), expected > 0
        assert not counts[~possible].any()
        assert stats.chisquare(counts[possible], 20_000 * expected[possible]).pvalue > 1e-3


def test_all_permutations_are_equally_likely():
    orders = lg.vmap(lambda key: lg.random.permutation(key, 4))(lg.random.split(KEY, 4800))
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(distinct) == 24 and (np.sort(distinct) == np.arange(4)).all()
    assert stats.chisquare(counts).pvalue > 1e-3
    rows = np.arange(10.0).reshape(5, 2)
    assert_array_equal(lg.random.permutation(KEY, rows), rows[lg.random.permutation(KEY, 5)])
    assert lg.random.permutation(KEY, 0).shape == (0,)


def test_a_replay_draws_the_same_and_checks_its_logits():
    def draws(key, logits):
        return lg.random.categorical(key, logits, 50), lg.random.permutation(key, 50)

    compiled = lg.jit(draws, strict=True)
    compiled(lg.random.key(0), np.zeros(3))
    assert_array_equal(compiled(KEY, np.arange(3.0)), draws(KEY, np.arange(3.0)))
    for bad in ([0, np.nan, 0], [-np.inf] * 3, [0, np.inf, 0]):
        with pytest.raises(ValueError, match="finite maximum"):
            compiled(KEY, np.array(bad))
    with pytest.raises(ValueError, match="broadcast"):
        lg.random.categorical(KEY, np.zeros((2, 3)), 5)
