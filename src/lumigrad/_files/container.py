"""The safetensors format: writing it, and reading that trusts nothing in the file."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from .._core.errors import ArgumentError
from .._core.typing import FilePath

# Pickles of the first release look for these two errors here.
from .atomic import MissingFileError as MissingFileError
from .atomic import StorageError as StorageError
from .atomic import file_name, replace_files, storage_error

FORMAT_VERSION = 2  # the newest; a file gets the lowest that describes it
PREFIX = "lumigrad."
VERSION, TREE, CHECKSUM = f"{PREFIX}version", f"{PREFIX}tree", f"{PREFIX}checksum"
METADATA = "__metadata__"
# The format's own limit, so anything longer is some other kind of file.
MAXIMUM_HEADER = 100_000_000

DTYPES = {
    "BOOL": "?",
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "C64": "<c8",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as torch.save and np.savez write",
    b"\x93NUMPY": "a .npy file",
    b"\x89HDF": "an HDF5 file",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


class FileError(ArgumentError):
    """A file is damaged, of another format or version, or for another model."""


class Contents(NamedTuple):
    tensors: dict[str, np.ndarray]
    tree: str | None  # the JSON description of our own files


def write(path: FilePath, tensors: Mapping[str, np.ndarray], tree: str, version: int = 1) -> None:
    # The library reads an array's memory as if it were C-contiguous.
    dense = {
        name: np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        for name, array in tensors.items()
    }
    metadata = {VERSION: str(version), TREE: tree, CHECKSUM: checksum(dense, tree)}
    replace_files({file_name(path): safetensors.numpy.save(dense, metadata)})


def checksum(tensors: Mapping[str, np.ndarray], tree: str) -> str:
    names = sorted(tensors)
    table = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([tree, table], separators=(",", ":")).encode())
    for name in names:
        digest.update(tensors[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def altered(name: str, evidence: str) -> FileError:
    return FileError(
        f"{name} was altered or corrupted after it was written: {evidence}. Use another copy."
    )


def read(path: FilePath) -> Contents:
    name = file_name(path)
    try:
        with open(name, "rb") as file:
            data = file.read(os.fstat(file.fileno()).st_size)
    except OSError as error:
        raise storage_error(error, "nothing was read", name) from error
    header = _header(name, data)
    metadata = header.pop(METADATA, None) or {}
    ours = isinstance(metadata, dict) and any(key.startswith(PREFIX) for key in metadata)
    if ours:
        _check_version(name, metadata)
    try:
        entries = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        raise _mismatch(name, header, data, error) from None
    tensors = {key: _array(name, key, entries[key]) for key in header}
    if not ours:
        return Contents(tensors, None)
    if checksum(tensors, metadata[TREE]) != metadata[CHECKSUM]:
        raise altered(name, "its checksum does not match")
    return Contents(tensors, metadata[TREE])


def _header(name: str, data: bytes) -> dict[str, Any]:
    length = int.from_bytes(data[:8], "little")
    if len(data) > 8 and (data[8:9] != b"{" or length > MAXIMUM_HEADER):
        kinds = [kind for magic, kind in _OTHER_FORMATS.items() if data.startswith(magic)]
        raise FileError(
            f"{name} is not a safetensors file{''.join(f': it looks like {k}' for k in kinds)}. "
            "Write it with lg.save, or from PyTorch with safetensors.torch.save_file."
        )
    if len(data) < 8 + max(length, 1):
        raise _truncated(name, len(data), 8 + max(length, 1))
    try:
        return json.loads(data[8 : 8 + length].decode())
    except (ValueError, RecursionError):
        raise altered(name, "its header is not valid JSON") from None


def _check_version(name: str, metadata: dict[str, Any]) -> None:
    version = metadata.get(VERSION)
    is_number = isinstance(version, str) and version.isdecimal() and len(version) < 10
    if is_number and int(str(version)) > FORMAT_VERSION:
        raise FileError(
            f"{name} has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this release reads. Upgrade Lumigrad."
        )
    is_known = version in [str(number) for number in range(1, FORMAT_VERSION + 1)]
    if not is_known or TREE not in metadata or CHECKSUM not in metadata:
        raise altered(name, "its metadata is incomplete")


def _truncated(name: str, size: int, expected: int) -> FileError:
    return FileError(
        f"{name} is truncated: it has {size} bytes, and needs at least {expected}. "
        "Copy or save it again."
    )


def _mismatch(name: str, header: dict[str, Any], data: bytes, error: Exception) -> FileError:
    """Why the library refused the file."""
    with contextlib.suppress(TypeError, LookupError, ValueError):
        end = max(entry["data_offsets"][1] for entry in header.values())
        expected = 8 + int.from_bytes(data[:8], "little") + end
        if len(data) < expected:
            return _truncated(name, len(data), expected)
    return altered(name, f"its header does not describe its data ({error})")


def _array(name: str, key: str, entry: dict[str, Any]) -> np.ndarray:
    code = entry["dtype"]
    if code == "BF16":
        flat = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif code in DTYPES:
        flat = np.frombuffer(entry["data"], DTYPES[code])
    else:
        raise FileError(
            f"{name}: the tensor {key!r} has the dtype {code}, which NumPy lacks. "
            "Convert it to float32 before saving."
        )
    if code == "BOOL" and flat.view(np.uint8).max(initial=0) > 1:
        raise altered(name, f"the boolean tensor {key!r} holds other values than 0 and 1")
    try:
        return np.require(flat, requirements=["ALIGNED", "WRITEABLE"]).reshape(entry["shape"])
    except ValueError:
        raise altered(name, f"the tensor {key!r} has an impossible shape") from None
