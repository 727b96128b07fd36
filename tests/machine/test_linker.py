"""Loading code, here and for other systems, without ever ending the process."""

import ctypes
import math
import os
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from lumigrad import LumigradError
from lumigrad._core.primitive import PRIMITIVES
from lumigrad._executors.native import elementwise, ir, linker, objects
from lumigrad._executors.native.target import CROSS_TARGETS, current_target
from tests.machine.helpers import call, constant_function, loop_function, run, runnable

# These are rare, and run as calls to NumPy.
ON_THE_HOST = {"gcd", "bitwise_count", "spacing", "nextafter", "binary_exponent"}
SINGLE = np.dtype(np.float32)


def every_lowering(target, dtype):
    """One function for each primitive that takes `dtype`."""
    functions = {}
    for name in PRIMITIVES:
        params = {"to": np.dtype(f"i{dtype.itemsize}")} if name.endswith("cast") else {}
        ufunc = getattr(np, name, None) or getattr(special, name, None)
        count = {"random_bits": 4, "select": 3}.get(name, getattr(ufunc, "nin", 1))
        dtypes = [np.dtype(bool), dtype, dtype] if name == "select" else [dtype] * count
        if elementwise.supports(name, dtypes, params):
            functions[name] = loop_function(target, name, dtypes, params, target.lanes(dtype))
    return functions


def test_the_table_is_complete():
    target = current_target()
    lowered = {name for code in ("f4", "u4") for name in every_lowering(target, np.dtype(code))}
    needed = {name for name, p in PRIMITIVES.items() if p.elementwise and p.expand is None}
    assert needed - lowered <= ON_THE_HOST
    assert elementwise.cost("tanh", SINGLE) > elementwise.cost("add", SINGLE) > 0


@pytest.mark.parametrize("system", CROSS_TARGETS)
def test_objects_for_other_systems_have_no_unresolved_symbol(system):
    target = CROSS_TARGETS[system]
    large_frame = ir.Function(ir.VOID, [ir.POINTER])
    large_frame.call(ir.VOID, large_frame.parameters[0], large_frame.stack(1 << 16))
    large_frame.finish()
    functions = [large_frame]
    for code in ("f4", "f8", "i8", "u4"):
        functions += every_lowering(target, np.dtype(code)).values()
    code = linker.emit_object(functions, target)
    assert {"sin", "pow"} <= set(objects.undefined_symbols(code))
    assert ("__chkstk" in objects.undefined_symbols(code)) == ("windows" in system)
    assert linker.unresolved_symbols(code, target) == []


def test_baseline_x86_needs_no_library_for_common_functions():
    target = runnable("x86-64")
    names = ("floor", "ceil", "trunc", "rint", "exp", "log", "tanh", "logistic", "erf")
    functions = [loop_function(target, name, [SINGLE], {}, 4) for name in names]
    assert objects.undefined_symbols(linker.emit_object(functions, target)) == []


def test_avx512_code_uses_whole_registers():
    target = runnable("skylake-avx512")
    text = linker.module_text([loop_function(target, "add", [SINGLE] * 2, {}, 16)], target)
    assembly = linker._machine(target).emit_assembly(linker.llvm.parse_assembly(text))
    assert "zmm" in assembly and "ymm" not in assembly


def calling(name):
    function = ir.Function(ir.I64, [])
    function.finish(function.call(ir.I64, name))
    return function


@pytest.mark.parametrize("system", CROSS_TARGETS)
def test_a_missing_symbol_is_found_in_any_format(system):
    code = linker.emit_object([calling("no_such_function")], CROSS_TARGETS[system])
    assert linker.unresolved_symbols(code, CROSS_TARGETS[system]) == ["no_such_function"]


def test_faulty_code_raises():
    with pytest.raises(LumigradError, match="no_such_function"):
        linker.load([calling("no_such_function")], current_target())
    unparsable, unverifiable = ir.Function(ir.I64, []), ir.Function(ir.I64, [])
    unverifiable.finish(unverifiable.emit(ir.I64, "add i64 %v1, 1"))
    for function in (unparsable, unverifiable):
        with pytest.raises(LumigradError, match="LLVM refused"):
            linker.load([function], current_target())


@pytest.mark.parametrize("loader", ["this system's", "LLVM's"])
def test_code_reaches_its_constants_python_and_the_c_library(loader, monkeypatch, tmp_path):
    if loader == "LLVM's":
        monkeypatch.setenv("LUMIGRAD_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(linker, "_is_mapped_directly", lambda target: False)
    x = np.array([0.5, 1e22])
    (sines,) = run(current_target(), [("sin", [x], {})])
    np.testing.assert_allclose(sines, [math.sin(0.5), math.sin(1e22)], rtol=1e-15)
    library = linker.load([calling("Py_IsInitialized")], current_target())
    assert ctypes.CFUNCTYPE(ctypes.c_int)(library.addresses[0])() == 1


def test_no_functions():
    assert linker.load([], current_target()).addresses == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's list of mappings")
def test_code_is_freed_with_its_library():
    def permissions(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, allowed, *_ = line.split()
            start, stop = (int(end, 16) for end in span.split("-"))
            if start <= address < stop:
                return allowed
        return ""

    library = linker.load([constant_function(1)], current_target())
    address, alive = library.addresses[0], weakref.ref(library)
    assert permissions(address).startswith("r-x")
    del library
    assert alive() is None and "x" not in permissions(address)


def compile_and_call(number):
    return call(linker.load([constant_function(number)], current_target()))


@pytest.mark.parametrize("loader", ["this system's", "LLVM's"])
def test_threads_share_a_compilation_and_any_number_read_it_back(loader, monkeypatch, tmp_path):
    monkeypatch.setenv("LUMIGRAD_CACHE_DIR", str(tmp_path))
    if loader == "LLVM's":
        monkeypatch.setattr(linker, "_is_mapped_directly", lambda target: False)
    functions = list(map(constant_function, range(40)))
    for threads, cached in ((4, False), (1, True)):
        monkeypatch.setattr(linker, "get_num_threads", lambda threads=threads: threads)
        library = linker.load(functions, current_target())
        assert (len(library._memory), library.cached) == (4, cached)
        assert [ctypes.CFUNCTYPE(ctypes.c_int64)(at)() for at in library.addresses] == [*range(40)]


def test_a_refusal_on_another_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(linker, "get_num_threads", lambda: 2)
    unfinished = ir.Function(ir.I64, [])
    for position in (0, 1):
        functions = list(map(constant_function, range(20)))
        functions[position] = unfinished
        with pytest.raises(LumigradError, match="LLVM refused"):
            linker.load(functions, current_target())


def test_threads_compile_at_once():
    numbers = [n % 20 for n in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(compile_and_call, numbers)) == numbers


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_compilation_can_compile():
    stop = threading.Event()
    functions = list(every_lowering(current_target(), SINGLE).values())[:10]

    def keep_compiling():
        while not stop.wait(0.001):
            linker.emit_object(functions, current_target())

    thread = threading.Thread(target=keep_compiling)
    thread.start()
    try:
        for number in range(1000, 1005):
            child = os.fork()
            if not child:
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(60)  # a hang becomes a failure
                    os._exit(compile_and_call(number) != number)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()
