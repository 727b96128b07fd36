"""The examples' reader of IDX files."""

import gzip
import importlib
import shutil

import numpy as np
import pytest

from tests.examples.helpers import TYPE_CODES, idx_bytes, run_python

WHOLE = idx_bytes(np.arange(24, dtype=np.uint8).reshape(2, 3, 4))


@pytest.fixture
def idx():
    return importlib.import_module("idx")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", TYPE_CODES)
def test_each_type_is_read_whatever_the_name(idx, tmp_path, dtype, pack):
    array = (np.arange(24).reshape(2, 3, 4) - 5).astype(dtype)
    for name in ("file", "file.gz"):
        (tmp_path / name).write_bytes(pack(idx_bytes(array)))
        np.testing.assert_array_equal(idx.read_idx(tmp_path / name), array, strict=True)


@pytest.mark.parametrize("contents", [WHOLE, gzip.compress(WHOLE)], ids=["plain", "gzipped"])
def test_a_file_cut_anywhere_is_refused(idx, tmp_path, contents):
    for length in range(len(contents)):
        (tmp_path / "cut").write_bytes(contents[:length])
        with pytest.raises(ValueError, match="truncated" if length >= 4 else "cut is"):
            idx.read_idx(tmp_path / "cut")


WRONG = {
    "a web page": (b"<!DOCTYPE html>", "not an IDX file"),
    "gzipped text": (gzip.compress(b"label,pixel1"), "not an IDX file"),
    "an unknown type": (b"\0\0\x07" + WHOLE[3:], "not an IDX file"),
    "an extra byte": (WHOLE + b"\0", "too long"),
    "a vast shape": (WHOLE[:4] + b"\xff" * 12 + WHOLE[16:], "truncated"),
    "a bad checksum": (gzip.compress(WHOLE)[:-8] + bytes(8), "damaged gzip"),
    "a bad stream": (gzip.compress(WHOLE)[:10] + b"\xff" * 30, "damaged gzip"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_file_is_refused(idx, tmp_path, case):
    contents, message = WRONG[case]
    (tmp_path / "wrong").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        idx.read_idx(tmp_path / "wrong")


def test_images_and_labels_must_belong_together(idx, idx_folder, tmp_path):
    shutil.copy(idx_folder / "t10k-images-idx3-ubyte", tmp_path / "t10k-images.idx3-ubyte")
    shutil.copy(idx_folder / "train-labels-idx1-ubyte.gz", tmp_path / "t10k-labels-idx1-ubyte.gz")
    with pytest.raises(ValueError, match=r"got \(128, 28, 28\) and \(256,\)"):
        idx.read_split(tmp_path, "t10k")


def test_missing_data_ends_in_advice(tmp_path):
    result = run_python("examples/fashion_mnist.py", "--data", tmp_path)
    assert result.returncode == 1
    assert "dataset-fashion-mnist" in result.stderr and "Traceback" not in result.stderr
