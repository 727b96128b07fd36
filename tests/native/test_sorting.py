"""The native argsort against NumPy's stable one."""

import numpy as np
import pytest

from lumigrad import _primitives as P

from .harness import check_function


def awkward(shape, dtype):
    """Many ties, the ends of the range, and for floats both zeros and NaN of both signs."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    anything = rng.integers(256, size=(*shape, dtype.itemsize), dtype=np.uint8).view(dtype)[..., 0]
    if dtype.kind == "f":
        special = [
            np.nan,
            -np.nan,
            0.0,
            -0.0,
            np.inf,
            -np.inf,
            1,
            np.finfo(dtype).smallest_subnormal,
        ]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    return np.where(rng.random(shape) < 0.5, anything, rng.choice(np.array(special, dtype), shape))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u8", "i4", "u4", "i2", "u1", "?"])
def test_the_order_is_numpys_stable_one(dtype):
    def orders(x, y):
        return [P.argsort(x, 0), P.argsort(x, 1), P.argsort(x, 2), P.argsort(y, 1), P.argsort(y, 0)]

    executable = check_function(orders, awkward((37, 1, 160), dtype), awkward((3, 1001), dtype))
    assert "outside native code: nothing" in executable.describe()


def test_a_line_of_equal_elements_keeps_its_order():
    check_function(lambda x: [P.argsort(x, 0)], np.ones(500))
