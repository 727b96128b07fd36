"""Saving and loading trees."""

from __future__ import annotations

import json
from typing import NamedTuple

from .._core.typing import FilePath, Tree
from . import container
from .atomic import file_name
from .encoding import Decoder, Encoder


class Document(NamedTuple):
    """A file's tree, and the notes that a checkpoint keeps beside it (None in other files)."""

    tree: Tree
    notes: Tree = None


def save(path: FilePath, tree: Tree) -> None:
    """Write a tree as a safetensors file, which `load` reads.

    The write is atomic: if it fails or is killed, an earlier file at `path` stays whole.

    Args:
        path: The file to write.
        tree: A tree of arrays, numbers, booleans and strings, such as `(params, state)`.

    Example:
        >>> lg.save("run.safetensors", {"weights": np.ones(2), "epoch": 3})
        >>> lg.load("run.safetensors")["epoch"]
        3
    """
    write_document(path, Document(tree))


def load(path: FilePath) -> Tree:
    """Read a safetensors file.

    No code from the file runs. A named tuple or dataclass comes back as its own class if that is
    already imported, and otherwise as a class with the same name and fields.

    Args:
        path: The file to read.

    Returns:
        The tree that `save` wrote. Any other safetensors file gives a flat dict of arrays.

    Example:
        >>> lg.save("model.safetensors", lg.setup(nn.Dense(3, 2)))
        >>> params, state = lg.load("model.safetensors")
        >>> params.weight.shape
        (2, 3)
    """
    return read_document(path).tree


def write_document(path: FilePath, document: Document, version: int = 1) -> None:
    """`version` is the format version that the notes need."""
    file_name(path)
    encoder = Encoder()
    description = {name: encoder.encode(part) for name, part in document._asdict().items()}
    text = json.dumps(description, separators=(",", ":"))
    container.write(path, encoder.tensors, text, max(version, encoder.version))


def read_document(path: FilePath) -> Document:
    tensors, text = container.read(path)
    if text is None:
        return Document(tensors)
    decoder = Decoder(tensors)
    try:
        description = json.loads(text)
        document = Document(*[decoder.decode(description[name]) for name in Document._fields])
        if decoder.unused:
            raise ValueError(f"the tensor {next(iter(decoder.unused))!r} has no place")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        evidence = f"its description does not fit its tensors ({type(e).__name__}: {e})"
        raise container.altered(file_name(path), evidence) from None
    return document
