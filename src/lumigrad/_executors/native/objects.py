"""Reading the 64-bit little-endian ELF and Mach-O objects that LLVM emits."""

import struct
from typing import NamedTuple

_SYMBOL_TABLE = 2  # in both formats


class Section(NamedTuple):
    kind: int
    flags: int
    content: bytes
    link: int
    info: int
    alignment: int


class ObjectSymbol(NamedTuple):
    name: str
    section: int  # zero if the symbol is defined elsewhere
    offset: int


def _string(strings: bytes, start: int) -> str:
    return strings[start : strings.index(b"\0", start)].decode()


def elf_sections(code: bytes) -> list[Section]:
    start, header_size, count = struct.unpack_from("<40xQ10xHH", code)
    headers = (
        struct.unpack_from("<4xIQ8xQQIIQ", code, start + i * header_size) for i in range(count)
    )
    return [
        Section(kind, flags, code[offset : offset + size], *rest)
        for kind, flags, offset, size, *rest in headers
    ]


def elf_symbols(sections: list[Section]) -> list[ObjectSymbol]:
    return [
        ObjectSymbol(_string(sections[table.link].content, name), section, offset)
        for table in sections
        if table.kind == _SYMBOL_TABLE
        for name, section, offset in struct.iter_unpack("<I2xHQ8x", table.content)
    ]


def _mach_symbols(code: bytes) -> list[ObjectSymbol]:
    (commands,), position = struct.unpack_from("<16xI", code), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", code, position)
        if kind == _SYMBOL_TABLE:
            start, count, strings = struct.unpack_from("<8xIII", code, position)
            table = struct.iter_unpack("<IxB2xQ", code[start : start + 16 * count])
            return [
                ObjectSymbol(_string(code, strings + name).removeprefix("_"), section, offset)
                for name, section, offset in table
            ]
        position += size
    return []


def undefined_symbols(code: bytes) -> list[str]:
    """The C names that an object uses and does not define."""
    is_elf = code.startswith(b"\x7fELF")
    symbols = elf_symbols(elf_sections(code)) if is_elf else _mach_symbols(code)
    names = {symbol.name for symbol in symbols if not symbol.section}
    return sorted(names - {"", "_GLOBAL_OFFSET_TABLE_"})  # the loader makes that table
