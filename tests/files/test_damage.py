import errno
import json
import os
import pickle
import random
import re
import threading

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._files import atomic
from tests.files.helpers import assert_same, rewrite
from tests.files.test_trees import Point, version_1_tree

TREE = {**version_1_tree(), "point": Point(np.ones(2, bool), 1j)}


@pytest.fixture
def path(tmp_path):
    lg.save(tmp_path / "file", TREE)
    return tmp_path / "file"


def edit_header(path, edit):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    edit(header)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


def test_every_truncation_is_reported(path):
    data = path.read_bytes()
    for length in [*range(20), *range(20, len(data), 37), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(lg.LumigradError, match="truncated"):
            lg.load(path)


def test_no_changed_byte_goes_unnoticed(path):
    data = path.read_bytes()
    for position in range(len(data)):
        changed = bytearray(data)
        changed[position] ^= 1 << position % 8
        path.write_bytes(changed)
        with pytest.raises(lg.LumigradError):
            lg.load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda h: h["__metadata__"].update({"lumigrad.version": "3"}), "version 3.*newer"),
        (lambda h: h["__metadata__"].update({"lumigrad.version": "one"}), "altered"),
        (lambda h: h["__metadata__"].update({"lumigrad.tree": 5}), "altered"),
        (lambda h: h["__metadata__"].pop("lumigrad.checksum"), "altered"),
        (lambda h: h["params.a"].update(shape=[4, 1]), "checksum"),
        (lambda h: h["params.a"].update(dtype="I32"), "checksum"),
        (lambda h: h["params.a"].update(shape=[2**40, 2**40]), "altered"),
        (lambda h: h["params.a"].update(data_offsets=[0, 2**50]), "truncated"),
        (lambda h: h["params.a"].update(data_offsets=None), "altered"),
        (lambda h: h.update(other=h.pop("scale")), "checksum"),
        (lambda h: h.update(scale=[]), "altered"),
    ],
)
def test_an_edited_header_is_diagnosed(path, edit, message):
    edit_header(path, edit)
    with pytest.raises(ValueError, match=message):
        lg.load(path)


def test_a_bad_description_with_a_good_checksum_raises_only_our_errors(path):
    rng, data, refused = random.Random(0), path.read_bytes(), 0
    replacements = ['"x y"', '"params.a"', '"scale"', "null", "[]", "{}", "-1", str(2**62), "1e9"]

    def mutate(text):
        token = rng.choice(list(re.finditer(r'"[^"]*"|\d+|true|false|null', text)))
        return text[: token.start()] + rng.choice(replacements) + text[token.end() :]

    for edit in [mutate] * 200 + [lambda text: "[" * 100_000]:
        path.write_bytes(data)
        rewrite(path, edit)
        try:
            lg.load(path)
        except lg.LumigradError:
            refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps(list(range(9))), "pickle"),
        (b"PK\x03\x04" + bytes(40), "zip"),
        (b"a,b\n" * 9, ""),
    ],
)
def test_other_formats_are_named(path, data, message):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=f"not a safetensors file.*{message}"):
        lg.load(path)


def test_a_full_disk_leaves_the_previous_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as caught:
        lg.save(path, {"other": np.ones(3)})
    assert isinstance(caught.value, lg.LumigradError)
    assert_same(lg.load(path), TREE)
    assert os.listdir(path.parent) == ["file"]


def test_saving_outlasts_a_reader(path):
    with open(path, "rb") as reader:
        threading.Timer(0.2, reader.close).start()
        lg.save(path, np.ones(1))
    assert lg.load(path) == 1


def test_a_file_that_stays_open_on_windows_is_named_and_kept(path, monkeypatch):
    def refuse(source, destination):
        error = PermissionError(errno.EACCES, "Access is denied")
        error.winerror = 5
        raise error

    monkeypatch.setattr(atomic, "_RENAME_PAUSES", (0, 0))
    if os.name != "nt":
        monkeypatch.setattr(os, "replace", refuse)
    with open(path, "rb"), pytest.raises(lg.LumigradError, match="open in a program"):
        lg.save(path, 5)
    assert_same(lg.load(path), TREE)
    assert os.listdir(path.parent) == ["file"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX's links and permission bits")
def test_saving_keeps_links_and_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    lg.save(link, 5)
    assert (link.is_symlink(), lg.load(path), path.stat().st_mode & 0o777) == (True, 5, 0o600)


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        lg.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        lg.save(tmp_path / "absent" / "file", 1)
    with pytest.raises(TypeError, match="first argument"):
        lg.save({"a": 1}, tmp_path / "file")
