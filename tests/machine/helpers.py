"""Small loops that apply one elementwise lowering to arrays."""

import ctypes

import numpy as np
import pytest

import lumigrad._primitives  # noqa: F401  (fills the registry)
from lumigrad import LumigradError
from lumigrad._core.primitive import PRIMITIVES
from lumigrad._core.types import ArrayType
from lumigrad._executors.native import elementwise, ir, linker
from lumigrad._executors.native.target import named_target

PROCESSORS = ["native", "haswell", "x86-64"]
DTYPES = [np.dtype(code) for code in "?bhiqBHIQfd"]
MAX_LANES = 64


def runnable(name):
    try:
        return named_target(name)
    except LumigradError:
        pytest.skip(f"this machine cannot run code for {name}")


def result_dtype(name, dtypes, params):
    return PRIMITIVES[name].infer(*(ArrayType((), dtype) for dtype in dtypes), **params).dtype


def loop_function(target, name, dtypes, params, lanes):
    """void (count, result, *operands)"""
    function = ir.Function(ir.VOID, [ir.I64] + [ir.POINTER] * (len(dtypes) + 1))
    count, result, *sources = function.parameters
    with function.loop(0, count, lanes) as loop:
        operands = []
        for source, dtype in zip(sources, dtypes, strict=True):
            stored = ir.register_type(np.dtype("u1") if dtype.kind == "b" else dtype, lanes)
            value = function.load(stored, function.offset(source, loop.index, stored.element))
            operands.append(function.compare("ne", value, 0) if dtype.kind == "b" else value)
        value = elementwise.lower(function, target, name, operands, dtypes, params)
        assert value.type == ir.register_type(result_dtype(name, dtypes, params), lanes)
        if value.type.element == "i1":
            value = function.convert("zext", value, value.type.of("i8"))
        function.store(value, function.offset(result, loop.index, value.type.element))
    function.finish()
    return function


def run(target, cases, lanes=None):
    """The result of each (name, arrays, params), all compiled together."""
    functions = [
        loop_function(
            target, name, [x.dtype for x in arrays], params, lanes or target.lanes(arrays[-1].dtype)
        )
        for name, arrays, params in cases
    ]
    library = linker.load(functions, target)
    results = []
    for address, (name, arrays, params) in zip(library.addresses, cases, strict=True):
        size = len(arrays[0])
        padded = [np.pad(x, (0, MAX_LANES)) for x in arrays]
        result = np.empty(size + MAX_LANES, result_dtype(name, [x.dtype for x in arrays], params))
        pointers = [x.ctypes.data for x in (result, *padded)]
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers))
        signature(address)(size, *pointers)
        results.append(result[:size])
    return results


def evaluate(name, arrays, params):
    with np.errstate(all="ignore"):
        return PRIMITIVES[name].evaluate(*arrays, **params)


def assert_identical(actual, expected, label):
    """Equal, with NaN equal to itself and the zeros told apart."""
    np.testing.assert_array_equal(actual, expected, err_msg=label, strict=True)
    if expected.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        signs = np.signbit(actual[numbers]), np.signbit(expected[numbers])
        np.testing.assert_array_equal(*signs, err_msg=f"{label}: signs")


def constant_function(number):
    function = ir.Function(ir.I64, [])
    function.finish(ir.constant(ir.I64, number))
    return function


def call(library):
    """Run a library's first function, which takes nothing and gives an integer."""
    return ctypes.CFUNCTYPE(ctypes.c_int64)(library.addresses[0])()
