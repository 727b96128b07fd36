"""Hosts that list features which they lack, and hosts that cannot run generated code."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import _executors
from lumigrad._executors.native import linker, target
from lumigrad._executors.native.runtime import runtime_functions
from lumigrad._tape import graphs, store
from tests.machine.helpers import loop_function
from tests.train.helpers import MSE, assert_close, network, regression

SINGLE = np.dtype(np.float32)


def posing_as(triple, name, flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target.llvm, "get_process_triple", lambda: triple)
        patch.setattr(target.llvm, "get_host_cpu_name", lambda: name)
        patch.setattr(target.llvm, "get_host_cpu_features", lambda: flags)
        return target.named_target.__wrapped__("")


def assembly(chosen, functions):
    text = linker.module_text(functions, chosen)
    return linker._machine(chosen).emit_assembly(linker.llvm.parse_assembly(text))


def sample_assembly(chosen):
    names = ("exp", "floor", "tanh", "log")
    functions = [loop_function(chosen, n, [SINGLE], {}, chosen.lanes(SINGLE)) for n in names]
    functions.append(loop_function(chosen, "multiply", [np.dtype("i8")] * 2, {}, 2))
    return assembly(chosen, functions)


@pytest.mark.parametrize("name", ["generic", "apple-m4", "neoverse-v2"])
def test_aarch64_code_uses_no_scalable_vectors(name):
    chosen = posing_as("aarch64-unknown-linux-gnu", name, {"neon": True, "sve2": True})
    code = sample_assembly(chosen)
    assert "v0.4s" in code and "z0." not in code and "ptrue" not in code


@pytest.mark.parametrize(
    ("hidden", "bits", "absent"),
    [
        ("avx512f", 256, "zmm"),
        ("f16c", 256, "zmm"),
        ("avx2", 256, "vpaddd"),
        ("fma", 256, "vfmadd"),
        ("avx", 128, "\tv"),
        ("sse4.1", 128, "roundps"),
    ],
)
def test_an_x86_feature_that_is_hidden_takes_with_it_those_built_on_it(hidden, bits, absent):
    flags = dict.fromkeys(target._AVX512 | {"64bit"}, True) | {hidden: False}
    chosen = posing_as("x86_64-unknown-linux-gnu", "skylake-avx512", flags)
    lines = sample_assembly(chosen).splitlines()
    # AVX without AVX2 has integer instructions too, but only for half a register.
    found = [line for line in lines if absent in line and (hidden != "avx2" or "ymm" in line)]
    assert (8 * chosen.vector_bytes, found) == (bits, [])


@pytest.mark.parametrize(
    ("system", "pause"), [("aarch64-linux", "isb"), ("x86-64-windows", "pause")]
)
def test_idle_workers_pause(system, pause):
    chosen = target.CROSS_TARGETS[system]
    assert f"\t{pause}" in assembly(chosen, [runtime_functions(chosen)["worker"]])


def forbid_execution():
    raise PermissionError


@pytest.mark.parametrize(
    ("name", "replacement", "cause"),
    [
        ("get_process_triple", lambda: "aarch64-pc-windows-msvc", "Windows on ARM"),
        ("get_process_triple", lambda: "powerpc64le-unknown-linux-gnu", "powerpc64le"),
        ("check_jit_execution", forbid_execution, "executable memory"),
    ],
    ids=["Windows on ARM", "POWER", "no executable memory"],
)
def test_without_native_code_numpy_runs_after_one_warning(monkeypatch, name, replacement, cause):
    monkeypatch.setattr(target.llvm, name, replacement)
    monkeypatch.setattr(target, "native_obstacle", target.native_obstacle.__wrapped__)
    monkeypatch.setattr(linker, "_machine", None)  # any use of LLVM would raise
    monkeypatch.setattr(store, "shared", store.Store(32))
    monkeypatch.setattr(graphs, "_compiled", {})
    _executors._warn_once.cache_clear()
    ts, eager, x = network(), network(backend="eager"), np.arange(3.0)
    with pytest.warns(lg.FallbackWarning, match=cause) as caught:
        for trainer in (ts, eager):
            trainer.fit(MSE, regression(16), epochs=3, batch_size=8, progress=False)
        slope = lg.jit(lg.grad(lambda x: np.sum(np.sin(x))))
        np.testing.assert_allclose([slope(x), slope(x + 1)], np.cos([x, x + 1]))
    assert len(caught) == 1
    assert_close(ts.params, eager.params, 1e-5)
    assert "all run by NumPy" in ts.explain()
