"""The C header of an object file."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from .._core import Graph, type_of
from .._executors.native.loader import find_function
from .._executors.native.target import Target

# The keywords of C and C++, and the names that the standard headers define as macros or objects.
_RESERVED = """
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit
    continue decltype default delete do double dynamic_cast else enum errno explicit export extern
    false float for friend goto if imaginary inline int linux long main mutable namespace new
    noexcept not not_eq nullptr offsetof operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
    std struct switch template this thread_local throw true try typedef typeid typename typeof
    typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq
    fpclassify isfinite isnormal signbit EOF I INFINITY NAN NULL
"""
# What <stdint.h> and its kin define, such as `size_t` and `INT32_MAX`.
_RESERVED_ENDINGS = ("_t", "_MIN", "_MAX")
_SIGNATURE = "Written by Lumigrad"


def c_identifier(stem: str) -> str:
    """A name like `stem` that C and C++ accept, and that hides nothing of the C library's."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_") or "model"
    is_taken = name in _RESERVED.split() or name.endswith(_RESERVED_ENDINGS) or find_function(name)
    if name[0].isdigit() or name.startswith("lumigrad_"):
        return f"model_{name}"
    return f"{name}_model" if is_taken else name


def is_foreign_header(path: str) -> bool:
    """Whether `path` is a file that an export did not write."""
    try:
        with open(path, "rb") as file:
            return _SIGNATURE.encode() not in file.read()
    except OSError:  # there is none, or the write will report what is wrong
        return False


def _c_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return {2: "_Float16", 4: "float", 8: "double"}[dtype.itemsize]
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def _in_a_comment(text: str) -> str:
    """Messages may quote users' names. Nothing that is left can end a comment or a line."""
    return re.sub(r"[^A-Za-z0-9_ ,.:;()\[\]=<>+'-]", "_", text)


def header_text(
    name: str, graph: Graph, scratch_bytes: int, failures: Sequence[str], target: Target
) -> str:
    arrays = {f"input{i}": variable for i, variable in enumerate(graph.inputs)}
    arrays |= {f"output{i}": variable for i, variable in enumerate(graph.outputs)}
    prefix = name.upper()
    parameters = [
        f"{'const ' * own.startswith('input')}{_c_type(variable.dtype)} *{own}"
        for own, variable in arrays.items()
    ]
    lines = [
        f"/* {_SIGNATURE} for {target.triple}, processor {target.cpu}. */",
        f"#ifndef LUMIGRAD_{name}_H",
        f"#define LUMIGRAD_{name}_H",
        "",
        "#include <stdbool.h>",
        "#include <stdint.h>",
        "",
        f"#define {prefix}_SCRATCH_BYTES {scratch_bytes}",
        *(f"#define {prefix}_{own.upper()}_SIZE {type_of(v).size}" for own, v in arrays.items()),
        "",
        "#ifdef __cplusplus",
        'extern "C"',
        "#endif",
        "/* Arrays are in C order, and an output overlaps nothing else.",
        *(f" *   {own}: {type_of(variable)}" for own, variable in arrays.items()),
        f" *   scratch: {prefix}_SCRATCH_BYTES bytes that no other running call uses",
        " * Returns 0 on success. Otherwise the outputs are unspecified.",
        *(f" *   {number}: {_in_a_comment(text)}" for number, text in enumerate(failures, 1)),
        " */",
        f"int {name}({', '.join([*parameters, 'void *scratch'])});",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"
