import numpy as np

import lumigrad as lg
from lumigrad._core import trees
from tests.inputs import normal


def randomized(model, dtype=np.float64):
    """`lg.setup`, with no parameter left at a special value such as 0 or 1."""
    params, state = lg.setup(model, rng=0, dtype=dtype)
    return params + 0.3 * normal(len(params), seed=1, dtype=dtype), state


def assert_trees_close(ours, theirs, tolerance=1e-10):
    def compare(a, b):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    trees.map_leaves(compare, ours, theirs)
