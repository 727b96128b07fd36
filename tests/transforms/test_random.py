import numpy as np
import pytest
import scipy.stats

import lumigrad as lg
from lumigrad import _primitives as P
from lumigrad import random
from tests.transforms.helpers import assert_close, backends, compiled

COUNT = 20_000


def test_the_cipher_is_jaxs_threefry():
    threefry = pytest.importorskip("jax.extend.random").threefry_2x32
    key, counters = random.key(2**40 + 7), np.arange(8, dtype=np.uint32)
    left, right = np.split(np.asarray(threefry(key, counters)), 2)
    keys = [np.full(4, word) for word in key]
    assert P.random_bits(*keys, *np.split(counters, 2)).tolist() == (left ^ right).tolist()


def exact_draws(seed, p):
    key = random.fold_in(random.split(random.key(seed), 3)[2], seed)
    return (
        key,
        random.uniform(key, (3, 7), np.float32),
        random.uniform(key, 17),
        random.uniform(key),
        random.bernoulli(key, p, (33,)),
        random.integers(key, -5, seed % 1000 + 1, (2, 9)),
    )


def test_compiled_draws_have_the_same_bits():
    def normals(seed):
        return [random.normal(random.key(seed), (19,), dtype) for dtype in (np.float32, np.float64)]

    f = compiled(lambda seed, p: (exact_draws(seed, p), normals(seed)))
    for seed, p in ((0, 0.3), (-12345678901234, 0.9)):
        exact, rounded = f(seed, p)
        assert_close(exact, exact_draws(seed, p), 0)
        assert [x.dtype for x in exact] == [x.dtype for x in exact_draws(seed, p)]
        assert_close(rounded, normals(seed), 1e-5)
    assert f.recordings == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("draw", "law"), [(random.uniform, "uniform"), (random.normal, "norm")])
def test_distributions(draw, law, dtype):
    first, second = (draw(key, (COUNT,), dtype) for key in random.split(random.key(1)))
    assert first.dtype == dtype
    assert scipy.stats.kstest(first, law).pvalue > 1e-3
    for other in (second, np.roll(first, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / np.sqrt(COUNT)


def test_discrete_distributions():
    key = random.key(2)
    shares = random.bernoulli(key, np.array([0, 0.2, 1]), (COUNT, 3)).mean(0)
    assert (shares[0], shares[2]) == (0, 1)
    assert shares[1] == pytest.approx(0.2, abs=0.01)
    values, counts = np.unique(random.integers(key, -2, 5, (COUNT,)), return_counts=True)
    assert values.tolist() == list(range(-2, 5))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3
    assert scipy.stats.kstest(random.integers(key, 0, 2**50, 999) / 2**50, "uniform").pvalue > 1e-3


def test_derived_keys_are_all_different():
    roots = [random.key(seed) for seed in (0, 1, -1, 2**32, 2**63)]
    folded = [random.fold_in(key, number) for key in roots for number in (0, 1, -1, 2**32)]
    keys = np.concatenate([roots, folded, *[random.split(key, 50) for key in roots]])
    assert len(np.unique(keys, axis=0)) == len(keys)


@backends
def test_draws_under_vmap_scan_and_grad(run):
    def f(keys, scale):
        def total(scale):
            return np.sum(
                lg.scan(lambda c, key: (c, scale * random.normal(key, (2,))), None, keys)[1]
            )

        return lg.vmap(lambda key: random.normal(key, (2,)))(keys), lg.grad(total)(scale)

    keys = random.split(random.key(3), 4)
    expected = np.array([random.normal(key, (2,)) for key in keys])
    assert_close(run(f)(keys, 2.0), (expected, expected.sum()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda key: random.key(1.5), TypeError, "integer"),
        (lambda key: random.key(2**64), ValueError, "64 bits"),
        (lambda key: random.uniform(0, (2,)), TypeError, "lg.random.key"),
        (lambda key: random.uniform(random.split(key), (2,)), TypeError, "one row"),
        (lambda key: random.normal(np.random.default_rng(0)), TypeError, "Generator"),
        (lambda key: random.normal(key, (2,), np.int32), TypeError, "float32"),
        (lambda key: random.normal(key, (-1,)), ValueError, "negative"),
        (lambda key: random.normal(key, (1.5,)), TypeError, "integer sizes"),
        (lambda key: random.bernoulli(key, 1.5), ValueError, "between 0 and 1"),
        (lambda key: random.bernoulli(key, np.nan), ValueError, "between 0 and 1"),
        (lambda key: random.bernoulli(key, np.zeros(3), (2,)), ValueError, "broadcast"),
        (lambda key: random.integers(key, 3, 3, (2,)), ValueError, "low < high"),
        (lambda key: random.integers(key, 0, 2.5, (2,)), TypeError, "integer bounds"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(random.key(0))
    assert isinstance(caught.value, lg.LumigradError)
