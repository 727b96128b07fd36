import functools

import numpy as np

import lumigrad as lg
from lumigrad._core import trees
from tests.inputs import normal as normal_float64

CPU = lg.cpu_device()


def floats(*values):
    return np.array(values, np.float32)


normal = functools.partial(normal_float64, dtype=np.float32)


def is_xla(device):
    """XLA compiles each eager operation, so long eager programs are left to the other devices."""
    return device.name.startswith("xla")


def assert_on(device, actual, expected, tolerance=1e-5, label=""):
    """`actual` is on `device`, with the structure, dtypes and values of `expected`."""
    assert lg.get_device(actual) == device, label
    (leaves, structure), (wanted, other) = trees.flatten(CPU(actual)), trees.flatten(expected)
    assert structure == other, label
    for position, (leaf, value) in enumerate(zip(leaves, wanted, strict=True)):
        leaf, value, where = np.asarray(leaf), np.asarray(value), f"{label}, leaf {position}"
        assert (leaf.shape, leaf.dtype) == (value.shape, value.dtype), where
        if value.dtype.kind == "f":
            np.testing.assert_allclose(leaf, value, tolerance, tolerance, err_msg=where)
        else:
            np.testing.assert_array_equal(leaf, value, err_msg=where)
