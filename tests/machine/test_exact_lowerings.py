"""The lowerings that must give NumPy's result bit for bit."""

import itertools

import numpy as np
import pytest

from lumigrad._executors.native import elementwise
from tests.machine.helpers import DTYPES, PROCESSORS, assert_identical, evaluate, run, runnable

UNARY = [
    "negative",
    "sqrt",
    "invert",
    "sign",
    "absolute",
    "floor",
    "ceil",
    "trunc",
    "rint",
    "stop_gradient",
]
BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "left_shift",
    "right_shift",
    "copysign",
    "maximum",
    "minimum",
    "fmod",
    "remainder",
    "floor_divide",
]


def samples(dtype):
    rng = np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        whole = 2.0**info.nmant
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1e10, whole - 0.5, whole + 1, np.inf, np.nan]
        sizes += [info.max, info.tiny, info.smallest_subnormal, 0.5 - info.epsneg / 2]
        sizes = np.array([*sizes, *np.exp(rng.uniform(-12, 12, 30))], dtype)
        return np.concatenate([sizes, -sizes])
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, -1, -2, -7])
    ends = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
    return np.concatenate([small.astype(dtype), ends, rng.integers(info.min, info.max, 20, dtype)])


def exact_cases(dtype):
    values = samples(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    cases = [(name, [values], {}) for name in UNARY] + [(name, [x, y], {}) for name in BINARY]
    cases.append(("select", [np.arange(len(x)) % 3 == 0, x, y], {}))
    if dtype.kind in "iu":
        cases.append(("power", [x, np.maximum(y, 0)], {}))
    if dtype == np.uint32:
        cases.append(("random_bits", [x, y, np.roll(x, 5), np.roll(y, 50)], {}))
    for to in DTYPES:
        castable = values
        if dtype.kind == "f" and to.kind in "iu":  # the rest is undefined in NumPy
            info = np.iinfo(to)
            castable = np.append(values, np.array(0.75 * info.max, dtype))
            castable = castable[(castable > info.min - 1.0) & (castable < info.max + 1.0)]
        cases.append(("cast", [castable], {"to": to}))
        if to.itemsize == dtype.itemsize and to.kind != "b":
            cases.append(("bitcast", [values], {"to": to}))
    return [
        (name, arrays, params)
        for name, arrays, params in cases
        if elementwise.supports(name, [array.dtype for array in arrays], params)
        # NumPy before 2.1 rounds integers to floats.
        and not (name in ("floor", "ceil", "trunc") and np.floor(values).dtype != dtype)
    ]


def check(target, dtype, lanes):
    cases = exact_cases(dtype)
    for (name, arrays, params), result in zip(cases, run(target, cases, lanes), strict=True):
        expected = evaluate(name, arrays, params)
        if name in ("maximum", "minimum") and dtype.kind == "f":
            result, expected = result + 0, expected + 0  # NumPy's choice of zero varies
        assert_identical(result, expected, f"{name} {params}")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_vectors_match_numpy(processor, dtype):
    target = runnable(processor)
    check(target, dtype, min(target.lanes(dtype), 16))


@pytest.mark.parametrize(
    ("lanes", "dtype"), [*itertools.product([1, 2], ["?", "i8", "u4", "f4"]), (32, "f8")]
)
def test_other_lane_counts_match_numpy(lanes, dtype):
    check(runnable("native"), np.dtype(dtype), lanes)


@pytest.mark.parametrize("processor", PROCESSORS)
def test_casts_out_of_range_do_not_depend_on_lanes(processor):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, -1.0, 300.0], np.float32)
    cases = [("cast", [x], {"to": to}) for to in DTYPES if to.kind in "iu"]
    target = runnable(processor)
    for vector, scalar in zip(run(target, cases), run(target, cases, 1), strict=True):
        np.testing.assert_array_equal(vector, scalar)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_casts_out_of_range_and_ties_of_zeros_follow_this_systems_numpy(dtype):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, -1.0, -300.0, 300.0, 3e9], dtype)
    zeros = np.array([0.0, -0.0], dtype)
    cases = [("cast", [x], {"to": to}) for to in DTYPES if to.kind in "iu"]
    cases += [(name, [zeros, -zeros], {}) for name in ("maximum", "minimum")]
    target = runnable("native")
    for (name, arrays, params), result in zip(cases, run(target, cases), strict=True):
        # NumPy's other answers change with its compiler, and all may with the array's size.
        if result.dtype in (np.int32, np.int64) or (not target.is_x86 and result.itemsize >= 4):
            singly = [evaluate(name, row, params) for row in np.stack(arrays, 1)[..., None]]
            assert_identical(result, np.concatenate(singly), f"{name} {params}")


def test_negative_integer_exponents_end():
    (result,) = run(runnable("native"), [("power", [np.array([1, -1]), np.array([-3, -3])], {})])
    assert result.tolist() == [1, -1]


@pytest.mark.parametrize("code", ["f2", "c8", ">f4", "M8[s]"])
def test_other_dtypes_are_left_to_the_host(code):
    other, single = np.dtype(code), np.dtype(np.float32)
    assert not elementwise.supports("add", [other, other], {})
    assert not elementwise.supports("cast", [single], {"to": other})
