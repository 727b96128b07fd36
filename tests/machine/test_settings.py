"""The choice of processor and of the number of threads."""

import os
import sys

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._executors import threads
from lumigrad._executors.native import linker, target
from tests.machine.helpers import call, constant_function, runnable


def test_the_environment_names_the_processor(monkeypatch):
    for name, lanes, has_fma in (("haswell", 8, True), ("x86-64", 4, False)):
        runnable(name)
        monkeypatch.setenv("LUMIGRAD_CPU", name)
        chosen = target.current_target()
        assert (chosen.cpu, chosen.lanes(np.float32), chosen.has_fma) == (name, lanes, has_fma)
    monkeypatch.delenv("LUMIGRAD_CPU")
    assert target.current_target() is target.named_target("")


@pytest.mark.parametrize("name", target._X86_PROCESSORS)
def test_llvm_knows_every_listed_processor(name, capfd):
    try:
        chosen = target.named_target(name)
    except lg.LumigradError as error:
        assert name in str(error)
    else:
        assert call(linker.load([constant_function(7)], chosen)) == 7
        assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["pentium9", "Haswell!", "aarch64-linux"])
def test_an_unknown_processor_raises(monkeypatch, name):
    monkeypatch.setenv("LUMIGRAD_CPU", name)
    with pytest.raises(lg.LumigradError, match=f"LUMIGRAD_CPU='{name}'.*name one of"):
        target.current_target()


def test_a_processor_that_cannot_run_here_raises(monkeypatch):
    runnable("x86-64")
    monkeypatch.setattr(target.llvm, "get_host_cpu_name", lambda: "k8")
    monkeypatch.setattr(target.llvm, "get_host_cpu_features", lambda: {"sse2": True, "avx2": False})
    with pytest.raises(ValueError, match=r"needs .*avx2.*one of: x86-64\.$"):
        target.named_target.__wrapped__("haswell")


@pytest.fixture
def unset(monkeypatch, tmp_path):
    """No setting yet, eight CPUs, and control groups in an empty folder."""
    monkeypatch.setattr(threads, "_count", 0)
    monkeypatch.setattr(threads, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(threads, "_PROCESSORS", tmp_path)
    monkeypatch.setattr(threads, "_system_number", lambda name: 0)
    monkeypatch.setattr(threads, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.delenv("LUMIGRAD_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("own", "shared", "expected"),
    [("3", "5", 3), ("", "5", 5), ("", "6,2", 6), ("", "many", 8), ("", "0", 8), ("64", "", 64)],
)
def test_default_threads(unset, monkeypatch, own, shared, expected):
    monkeypatch.setenv("LUMIGRAD_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", shared)
    assert lg.get_num_threads() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "2000000 100000"}, 8),
        ({"membership": "0::/a/b", "a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_container_quota_limits_the_default(unset, tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert lg.get_num_threads() == expected


@pytest.mark.parametrize(
    ("capacities", "expected"),
    [([446] * 4 + [871] * 3 + [1024], 4), ([1024] * 8, 8), ([400] * 8 + [1024], 8)],
)
def test_efficiency_cores_are_left_out(unset, monkeypatch, tmp_path, capacities, expected):
    monkeypatch.setattr(sys, "platform", "linux")
    for cpu, capacity in enumerate(capacities):
        (tmp_path / f"cpu{cpu}").mkdir()
        (tmp_path / f"cpu{cpu}" / "cpu_capacity").write_text(f"{capacity}\n")
    assert lg.get_num_threads() == expected


def test_macos_is_asked_for_its_performance_cores(unset, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(threads, "_system_number", {b"hw.perflevel0.logicalcpu": 6}.get)
    assert lg.get_num_threads() == 6


def test_bad_thread_counts_raise_and_change_nothing(unset, monkeypatch):
    monkeypatch.setenv("LUMIGRAD_NUM_THREADS", "two")
    with pytest.raises(lg.LumigradError, match="LUMIGRAD_NUM_THREADS"):
        lg.get_num_threads()
    lg.set_num_threads(np.int64(3))
    for bad, kind in ((0, ValueError), (-1, ValueError), (2.0, TypeError), (True, TypeError)):
        with pytest.raises(kind, match="set_num_threads") as caught:
            lg.set_num_threads(bad)
        assert isinstance(caught.value, lg.LumigradError)
    assert lg.get_num_threads() == 3
