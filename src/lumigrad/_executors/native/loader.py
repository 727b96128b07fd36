"""Loads an object's code into executable memory, and resolves the external functions that it
calls."""

import ctypes
import functools
import mmap
import struct
import sys
import weakref
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

from ..._core.errors import GraphError, LumigradError
from . import objects, scipy_functions

_ALLOCATED, _RELOCATIONS = 2, 4  # an ELF section's flag, and a kind of section
# The kinds of x86-64 relocation
_ABSOLUTE, _RELATIVE, _THROUGH_TABLE = 1, (2, 4), (9, 41, 42)
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"  # to the address in the eight bytes that follow

_FORBIDDEN = (
    "this system does not let the process run code that it has generated. Allow executable "
    'memory, or use backend="eager" and leave out lg.jit.'
)


@functools.cache
def _system_libraries() -> list[ctypes.CDLL]:
    # ntdll has __chkstk, which Windows code calls before it takes a large stack frame.
    windows = ("ucrtbase", "vcruntime140", "kernel32", "ntdll")
    libraries: list[ctypes.CDLL] = [ctypes.pythonapi]
    for name in windows if sys.platform == "win32" else (None, "libm.so.6"):
        try:
            libraries.append(ctypes.CDLL(name))
        except OSError:
            continue
    return libraries


@functools.cache
def find_function(name: str) -> int | None:
    """The address of a function of Python, of the C library or of SciPy."""
    if name.startswith(scipy_functions.PREFIX):
        return scipy_functions.address(name.removeprefix(scipy_functions.PREFIX))
    for library in _system_libraries():
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value
    return None


def _c_function(name: str, result: type, *parameters: type) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(result, *parameters)(find_function(name) or 0)


class MappedObject:
    """An x86-64 ELF object in one block of memory, which is never both writable and executable.

    LLVM's loader may put code and constants gigabytes apart. That needs the large code model, which
    spends a register and an instruction on each constant. In one block, relative addresses reach
    them all.
    """

    def __init__(self, code: bytes, names: Sequence[str]) -> None:
        sections = objects.elf_sections(code)
        symbols = objects.elf_symbols(sections)
        image, starts = bytearray(), {}
        for index, section in enumerate(sections):
            if section.flags & _ALLOCATED:
                image += bytes(-len(image) % max(section.alignment, 1))
                starts[index] = len(image)
                image += section.content
        places = []
        for symbol in symbols:
            if symbol.section or not symbol.name:
                places.append(starts.get(symbol.section, 0) + symbol.offset)
            else:
                places.append(len(image))
                image += _JUMP + struct.pack("<Q", find_function(symbol.name) or 0)

        base = self._allocate(len(image))
        for section in sections:
            if section.kind == _RELOCATIONS and section.info in starts:
                for offset, kind, index, addend in struct.iter_unpack("<QIIq", section.content):
                    at, target = starts[section.info] + offset, places[index] + addend
                    if kind == _ABSOLUTE:
                        struct.pack_into("<Q", image, at, base + target)
                    elif kind in _RELATIVE:
                        struct.pack_into("<i", image, at, target - at)
                    elif kind in _THROUGH_TABLE and not symbols[index].section:
                        struct.pack_into("<i", image, at, target + len(_JUMP) - at)
                    else:
                        raise GraphError(f"native code has a relocation of unknown kind {kind}")
        ctypes.memmove(base, bytes(image), len(image))
        protect = _c_function("mprotect", ctypes.c_int, *[ctypes.c_ssize_t] * 2, ctypes.c_int)
        if protect(base, len(image), mmap.PROT_READ | mmap.PROT_EXEC):
            raise LumigradError(_FORBIDDEN)
        found = {symbol.name: base + place for symbol, place in zip(symbols, places, strict=True)}
        self.addresses = [found[name] for name in names]

    def _allocate(self, size: int) -> int:
        word, integer, size = ctypes.c_ssize_t, ctypes.c_int, max(size, 1)
        allocate = _c_function("mmap", word, word, word, integer, integer, integer, word)
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        base = allocate(0, size, access, flags, -1, 0)
        if base == -1:
            raise MemoryError(f"no room for {size} bytes of native code")
        release = weakref.finalize(self, _c_function("munmap", integer, word, word), base, size)
        release.atexit = False  # a daemon thread may still be running this code then
        return base


class LlvmLoadedObject:
    """An object of any system, loaded by LLVM's MCJIT engine. The engine takes ownership of
    `machine`."""

    def __init__(self, code: bytes, names: Sequence[str], machine: llvm.TargetMachine) -> None:
        try:
            llvm.check_jit_execution()
        except OSError as error:
            raise LumigradError(_FORBIDDEN) from error
        empty = llvm.parse_assembly(f'target triple = "{machine.triple}"')
        self._engine = llvm.create_mcjit_compiler(empty, machine)
        for name in objects.undefined_symbols(code):
            # LLVM's table is shared with numba, so an entry that is there is left alone.
            if not llvm.address_of_symbol(name):
                llvm.add_symbol(name, find_function(name))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.addresses: list[int] = [self._engine.get_function_address(name) for name in names]
