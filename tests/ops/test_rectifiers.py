"""rrelu, trelu and lisht."""

import numpy as np
import pytest
import torch
from scipy import stats

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import Case, both_dtypes, compare

F = torch.nn.functional


@both_dtypes
def test_against_pytorch(dtype):
    x = [np.array([-2000.0, -3, -0.5, 0, 0.5, 1, 1.5, 2000])]
    cases = [
        Case(ops.rrelu, F.rrelu, x),
        Case(lambda x: ops.rrelu(x, 0.1, 0.7, False), lambda x: F.rrelu(x, 0.1, 0.7, False), x),
        Case(ops.trelu, lambda x: F.threshold(x, 1, 0), x),
        Case(ops.lisht, lambda x: x * x.tanh(), x),
    ]
    compare(cases, dtype)
    compare([case._replace(arguments=[x[0][1:-1]]) for case in cases], dtype, compiled=1)
    for case in cases:
        assert np.isnan(case.ours(np.nan))


def test_rrelu_draws_uniform_slopes_and_differentiates_with_them():
    def total(x):
        y = ops.rrelu(x, 0.2, 0.6, key=lg.random.key(0))
        return y.sum(), y

    slopes, y = lg.grad(total, has_aux=True)(np.full(2000, -1.0))
    assert (slopes == -y).all() and stats.kstest(slopes, "uniform", (0.2, 0.4)).pvalue > 1e-3
    with pytest.raises(ValueError, match="needs a key"):
        ops.rrelu(y, training=True)
    with pytest.raises(ValueError, match="at least lower"):
        ops.rrelu(y, 0.5, 0.1)
