"""Seeded inputs for the tests of any package."""

import numpy as np


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)
