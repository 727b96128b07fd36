"""A gradient that vanishes through a long loop ends at zero, not among the slow subnormals."""

import numpy as np
import pytest

import lumigrad as lg

LENGTH = 3000


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_vanishing_gradient_is_exact_until_it_underflows(dtype, reverse):
    def last(xs, rate):
        return lg.scan(lambda y, x: (rate * (y + x), None), dtype(0), xs, reverse=reverse)[0]

    gradient = lg.jit(lg.grad(last))(np.ones(LENGTH, dtype), np.array(0.75, dtype))
    exact = 0.75 ** np.arange(1.0, LENGTH + 1)[:: 1 if reverse else -1]
    tiny = np.finfo(dtype).tiny
    normal = exact > 2 * tiny
    np.testing.assert_allclose(gradient[normal], exact[normal], rtol=LENGTH * np.finfo(dtype).eps)
    assert not gradient[exact < tiny / 4].any()


@pytest.mark.parametrize("reverse", [False, True])
def test_the_values_of_a_users_own_loop_keep_their_subnormals(reverse):
    def decay(y):
        return lg.scan(lambda y, _: (0.75 * y, y), y, length=LENGTH, reverse=reverse)[1]

    expected = np.cumprod(np.float32([1, *[0.75] * (LENGTH - 1)]))
    assert expected[-1] > 0
    found = lg.jit(decay)(np.ones((), np.float32))
    np.testing.assert_array_equal(found, expected[:: -1 if reverse else 1])
