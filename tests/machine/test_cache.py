"""The code cache on disk."""

import dataclasses
import os
import subprocess
import sys

import pytest

from lumigrad._executors.native import cache, linker
from lumigrad._executors.native.target import current_target
from tests.machine.helpers import call, constant_function

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LUMIGRAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def is_hit(number, target=None):
    library = linker.load([constant_function(number)], target or current_target())
    assert call(library) == number
    return library.cached


def test_only_the_same_code_version_and_processor_hit(monkeypatch):
    assert [is_hit(1), is_hit(1), is_hit(2), is_hit(1)] == [False, True, False, True]
    other = "generic" if current_target().is_x86 else "cortex-a53"
    assert not is_hit(1, dataclasses.replace(current_target(), cpu=other))
    monkeypatch.setattr(linker, "__version__", "another")
    assert not is_hit(1)
    monkeypatch.setattr(linker.llvmlite, "__version__", "another")
    assert not is_hit(1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:32],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:97] + bytes([data[97] ^ 1]) + data[98:],
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    is_hit(1)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_hit(1), is_hit(1)] == [False, True]


def test_an_entry_under_the_wrong_name_is_rebuilt(folder):
    is_hit(1)
    (first,) = folder.iterdir()
    is_hit(2)
    (second,) = set(folder.iterdir()) - {first}
    second.replace(first)
    assert not is_hit(1)


@posix_only
def test_entries_are_private_and_others_are_not_trusted(folder, monkeypatch):
    is_hit(1)
    (entry,) = folder.iterdir()
    assert folder.stat().st_mode & 0o077 == entry.stat().st_mode & 0o077 == 0
    entry.chmod(0o666)
    assert [is_hit(1), is_hit(1)] == [False, True]
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert not is_hit(1)


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert [is_hit(1), is_hit(1)] == [False, False]


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 3500), ("MAX_ENTRIES", 3)])
def test_the_least_recently_used_entries_go(folder, monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    keys = [f"{number:064x}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.code", (age, age))
    (folder / "notes.txt").write_bytes(bytes(10_000))
    assert cache.read(keys[0])
    cache.write(keys[3], bytes(1000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True]
    assert (folder / "notes.txt").exists()


def test_processes_share_a_cache_while_they_evict(folder):
    script = """
from lumigrad._executors.native import cache
cache.MAX_ENTRIES = 4
for turn in range(300):
    key, content = f"{turn % 7:064x}", bytes([turn % 7]) * 20_000
    assert cache.read(key) in (None, content)
    cache.write(key, content)
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert {entry.suffix for entry in folder.iterdir()} == {".code"}
