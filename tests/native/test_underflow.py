"""A gradient that vanishes through a long loop ends at zero, not among the slow subnormals."""

import numpy as np
import pytest

import lumigrad as lg


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_vanishing_gradient_is_exact_until_it_underflows(dtype):
    def last(xs):
        return lg.scan(lambda y, x: (dtype(0.75) * (y + x), None), dtype(0), xs)[0]

    length = 3000
    gradient = lg.jit(lg.grad(last))(np.ones(length, dtype))
    exact = 0.75 ** np.arange(length, 0, -1.0)
    tiny = np.finfo(dtype).tiny
    normal = exact > 2 * tiny
    np.testing.assert_allclose(gradient[normal], exact[normal], rtol=length * np.finfo(dtype).eps)
    assert not gradient[exact < tiny / 4].any()
