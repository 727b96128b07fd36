import collections
import dataclasses
import os
import sys
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy

import lumigrad as lg
from tests.files.helpers import assert_same, rewrite


class Point(NamedTuple):
    x: object
    y: object


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    rate: float
    table: object


GRID = np.arange(12.0).reshape(3, 4)
TIED = lg.ComponentArray(z={"w": GRID}, a={"w": GRID + 1}, nu=0.5, none={}).tie("z.w", "a.w")
TREES = {
    "order": {"z": np.ones(2), "a": {"y": 1, "b": [2.5, None, ("text", True)]}},
    "dtypes": [np.arange(3).astype(code) for code in "?bBhHiIqQefdFD"],
    "scalars": (np.float32(1.5), np.bool_(True), np.array(3), np.int8(-4), np.complex128(1j)),
    "numbers": (0, -(10**30), 0.1, -0.0, float("inf"), float("nan"), 1 + 2j, False),
    "strides": (GRID.T, GRID[::-1, ::2], np.broadcast_to(1.0, (2, 3)), np.zeros((0, 4))),
    "keys": {1: np.ones(1), "1": np.zeros(1), (2, "a"): 1, None: 2, "": np.ones(2), 0.5: 3},
    "clashes": {"a.b": np.ones(1), "a": {"b": np.zeros(1)}, "__metadata__": np.ones(3)},
    "records": Point(Settings(0.1, GRID), collections.OrderedDict(b=1, a=2)),
    "bare": GRID,
    "empty": ({}, [], (), None, lg.ComponentArray()),
    "ties": {"params": TIED, "group": TIED.a, "single": TIED.astype(np.float32)},
    "lists": lg.ComponentArray(blocks=[{"w": np.ones(2)}, {"w": np.zeros((0, 3))}], b=np.ones(1)),
}


@pytest.mark.parametrize("name", TREES)
def test_round_trip(name, tmp_path):
    lg.save(tmp_path / "file", TREES[name])
    assert_same(lg.load(tmp_path / "file"), TREES[name])
    assert os.listdir(tmp_path) == ["file"]


def test_other_readers_see_dotted_names(tmp_path):
    lg.save(tmp_path / "file", {"params": TIED, "rest": [GRID.T, GRID.astype(">f8")]})
    tensors = safetensors.numpy.load_file(tmp_path / "file")
    assert set(tensors) == {"params.z.w", "params.nu", "rest.0", "rest.1"}
    np.testing.assert_array_equal(tensors["rest.0"], GRID.T)
    np.testing.assert_array_equal(tensors["rest.1"], GRID)


def test_loaded_arrays_are_writable_and_still_tied(tmp_path):
    lg.save(tmp_path / "file", (TIED, GRID))
    params, grid = lg.load(tmp_path / "file")
    params.z.w[0, 0] = grid[0, 0] = 7
    assert params.a.w[0, 0] == 7


def test_a_class_that_is_not_imported_gets_a_stand_in(tmp_path):
    path = tmp_path / "file"
    lg.save(path, Point(Settings(0.1, GRID), 2))
    rewrite(path, lambda text: text.replace(Point.__module__, "this"))
    loaded = lg.load(path)
    assert "this" not in sys.modules
    assert (type(loaded).__name__, loaded.y, loaded.x.rate) == ("Point", 2, 0.1)
    assert dataclasses.is_dataclass(loaded.x) and not isinstance(loaded.x, Settings)


def test_loading_calls_nothing_that_the_file_names(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(Settings, "__init__", lambda *args, **kwargs: calls.append(args))
    monkeypatch.setattr(sys.modules[__name__], "Other", calls.append, raising=False)
    path = tmp_path / "file"
    lg.save(path, TREES["records"])
    rewrite(path, lambda text: text.replace('"Point"', '"Other"'))
    assert lg.load(path).x.rate == 0.1
    assert not calls


def test_a_foreign_file_is_a_flat_dict(tmp_path):
    import safetensors.torch
    import torch

    tensors = {"a.b": torch.tensor([1.5, -2.25]).bfloat16(), "n": torch.tensor(3)}
    safetensors.torch.save_file(tensors, tmp_path / "file", {"format": "pt"})
    loaded = dict(sorted(lg.load(tmp_path / "file").items()))
    assert_same(loaded, {"a.b": np.array([1.5, -2.25], np.float32), "n": np.array(3)})


@pytest.mark.parametrize("leaf", [len, {1, 2}, np.array(["text"]), np.array([None])])
def test_what_a_file_cannot_hold_is_named(leaf, tmp_path):
    with pytest.raises(TypeError, match=r"'outer\.inner'"):
        lg.save(tmp_path / "file", {"outer": {"inner": leaf}})
    assert not os.listdir(tmp_path)


def version_1_tree():
    params = lg.ComponentArray(a=np.float32([[1, 2], [3, 4]]), b=np.zeros((2, 2), "f"), nu=0.5)
    state = {"z": {"training": True, "key": np.uint32([1, 2])}, "a": [None, "text", (7, 0.1)]}
    return {"params": params.tie("a", "b"), "state": state, "scale": np.float64(2)}


def test_a_version_1_file_still_opens():
    path = os.path.join(os.path.dirname(__file__), "version_1.safetensors")
    assert_same(lg.load(path), version_1_tree())
