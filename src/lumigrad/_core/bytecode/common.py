"""What the readers of bytecode share."""

import dis
import sys

# A newer Python may have instructions that the patterns here would misread.
IS_KNOWN_PYTHON = sys.version_info[:2] <= (3, 15)
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
# These do nothing to the values that we follow.
IGNORED = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "NOT_TAKEN")


def source_span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """The (line, column) at which the instruction's expression starts, and at which it ends."""
    first, last, start, stop = instruction.positions or (None,) * 4
    if first is None or last is None or start is None or stop is None:
        return None
    return (first, start), (last, stop)
