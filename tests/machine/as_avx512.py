"""A plugin that runs the kernels meant for AVX-512 on a processor that has only AVX2:

    python -m pytest -p tests.machine.as_avx512 tests/native tests/machine/test_transcendentals.py

The passes and kernels choose as they would for AVX-512, and LLVM splits their vectors. The two
instructions that we ask for by name get slow equivalents.
"""

import dataclasses

from lumigrad._executors.native import ir, target
from lumigrad._executors.native.elementwise import avx512, library

_describe = target._describe
_HOST_FEATURES = target.named_target.__wrapped__("").features


def describe(triple, cpu, present, features=""):
    described = _describe(triple, cpu, present, features)
    if features != _HOST_FEATURES:
        return described
    return dataclasses.replace(described, vector_bytes=64, registers=32, has_masks=True)


def scale(x, exponent):
    return library.call_by_lane("scalb", x, exponent)


def look_up(table, index):
    function = index.function
    entries = ir.constant_vector("float", table)
    result = ir.constant_vector("float", [0.0] * 16)
    for lane in range(16):
        place = function.extract((index & 31).operand, lane)
        entry = function.emit(ir.Type("float"), f"extractelement {entries}, {place}")
        result = function.emit(result.type, f"insertelement {result}, {entry}, i32 {lane}")
    return index.new(result, "f4")


target._describe, avx512._scale_register, avx512.look_up = describe, scale, look_up
