"""Read IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_idx(path):
    """The array in a plain or gzipped IDX file. The contents decide which, not the name."""
    data = Path(path).read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is a truncated or damaged gzip file: {error}") from None
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in DTYPES:
        raise ValueError(f"{path} is not an IDX file: it begins with {data[:8]!r}")
    dtype, start = np.dtype(DTYPES[data[2]]), 4 + 4 * data[3]
    if len(data) < start:
        raise ValueError(f"{path} is truncated inside its header")
    shape = tuple(np.frombuffer(data[4:start], ">u4").tolist())
    expected, found = math.prod(shape) * dtype.itemsize, len(data) - start
    if found != expected:
        fault = "truncated" if found < expected else "too long"
        raise ValueError(f"{path} is {fault}: shape {shape} needs {expected} bytes, not {found}")
    return np.frombuffer(data, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))


def _read_named(folder, name):
    # Some unzipping programs write "images.idx3" for "images-idx3".
    for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (path := Path(folder) / spelling).is_file():
            return read_idx(path)
    raise FileNotFoundError(
        f"{folder} has neither {name} nor {name}.gz. Install Debian's dataset-fashion-mnist, or "
        "get the four files from https://github.com/zalandoresearch/fashion-mnist."
    )


def read_split(folder, split):
    """Bytes of shape (N, 1, 28, 28) and labels of shape (N,). `split` is "train" or "t10k"."""
    images = _read_named(folder, f"{split}-images-idx3-ubyte")
    labels = _read_named(folder, f"{split}-labels-idx1-ubyte")
    if images.shape[1:] != (28, 28) or labels.shape != images.shape[:1]:
        raise ValueError(
            f"{folder}: expected {split} images of shape (N, 28, 28) and labels of shape (N,), "
            f"got {images.shape} and {labels.shape}"
        )
    return images[:, None], labels.astype(np.int64)
