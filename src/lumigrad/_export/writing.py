"""`export`: chooses the format by the suffix, and writes the files."""

from __future__ import annotations

import os

from .._core import is_tracing
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import FilePath, Function, Tree
from .._files import PATH_TYPES, file_name, replace_files
from .header import is_foreign_header
from .object_file import object_and_header
from .onnx import onnx_model
from .recording import Example, ExportError


def export(f: Function, example: Tree, path: FilePath, *, cpu: str | None = None) -> None:
    """Write `f`, with all that it captures as constants, for use without Lumigrad.

    Args:
        f: A function of arrays that returns an array or a tree of them.
        example: Its argument, or a tuple of them, which fixes the shapes and dtypes. The arrays
            and numbers in it become `input0`, `input1` and so on, in order.
        path: `NAME.onnx` gives an ONNX model, whose first axis is free if rows are independent.
            `NAME.o` gives an object file for the example's shapes, and `NAME.h` beside it.
        cpu: For an object file, the processor, such as "x86-64-v3" or "native". The default runs
            on any of this architecture.

    What the format cannot hold raises `TraceError`, and nothing is written.

    Example:
        >>> import os, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lg.export(lg.grad(lambda x: np.sum(x**3)), np.ones(4), f"{folder}/slope.o")
        ...     sorted(os.listdir(folder))
        ['slope.h', 'slope.o']
    """
    if not callable(f):
        raise ArgumentTypeError(f"export: expected a function first, got {type(f).__name__}.")
    if not isinstance(path, PATH_TYPES):
        raise ArgumentTypeError(
            f"export: expected a file's path after the example, got {type(path).__name__}."
        )
    if is_tracing():
        raise ExportError("export: cannot run inside a transformation. Call it outside.")
    name = file_name(path)
    stem, suffix = os.path.splitext(name)
    if suffix not in (".onnx", ".o"):
        raise ArgumentError(f"export: expected a path that ends in .onnx or .o, got {name!r}.")
    if suffix == ".onnx" and cpu is not None:
        raise ArgumentError("export: cpu= is for object files. An ONNX model runs on any.")
    header_name = f"{stem}.h"
    if suffix == ".o" and is_foreign_header(header_name):
        raise ArgumentError(
            f"export: the header would replace {header_name!r}, which Lumigrad did not write. "
            "Choose another name, or move that file."
        )
    arguments = Example.of(example if type(example) is tuple else (example,))
    if suffix == ".onnx":
        replace_files({name: onnx_model(f, arguments)})
    else:
        code, header = object_and_header(f, arguments, os.path.basename(stem), cpu)
        replace_files({name: code, header_name: header.encode("ascii")})
