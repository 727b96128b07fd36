"""Traced numbers as text. Text that is only printed or logged adds no guard. Any other text may
steer the program, so its number is guarded."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections import ChainMap
from types import FrameType

import numpy as np

from .._core import DeviceValue, Value, peek
from .._core.bytecode import text_use
from .._core.origins import OUTPUT_PACKAGES, is_internal, package_of
from .array import Traced
from .convert import concrete_if_possible


def _displays(names: tuple[str, ...], frame: FrameType, errors_too: bool) -> bool:
    """Whether the function with this dotted name prints or logs, or perhaps makes an error."""
    if not names:
        return False
    found = ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins).get(names[0])
    for name in names[1:]:
        if name == "write" and (found is sys.stdout or found is sys.stderr):
            return True
        found = inspect.getattr_static(found, name, None)
    if found is print:  # to a file of the program's own, it could be read back
        code = frame.f_code
        has_file = any(type(names) is tuple and "file" in names for names in code.co_consts)
        return not has_file or not {"stdout", "stderr"}.isdisjoint(code.co_names)
    is_error = errors_too and isinstance(found, type) and issubclass(found, BaseException)
    is_output = package_of(getattr(found, "__module__", None)) in OUTPUT_PACKAGES
    return is_error or is_output or found is warnings.warn


def _is_only_shown(caller: FrameType, by_percent: bool = False) -> bool:
    """Whether the text that `caller` is making is for a person to read, and nothing else."""
    if package_of(caller.f_globals.get("__name__")) in OUTPUT_PACKAGES:
        return True
    use = text_use(caller.f_code, caller.f_lasti)
    # A program may read an error's text back, so that normally needs a guard. But `%` calls
    # float(), which would raise under a derivative and hide the user's own error.
    shown = any(_displays(names, caller, errors_too=by_percent) for names in use.receivers)
    return shown and (use.is_percent or not by_percent)


def number_to_show(value: Value, caller: FrameType) -> np.ndarray | None:
    """The real value, if `%` converts it only for a log or a statement such as `print(...)`."""
    return peek(value) if _is_only_shown(caller, by_percent=True) else None


def _plain(item: Traced, caller: FrameType, may_peek: bool) -> object:
    """What the plain call would turn into text, or None if the traced value is to be described.

    Text that the program goes on to use, as in `layers[f"layer_{i}"]`, needs a guard.
    """
    value, known = item.value, None
    is_free = type(value) is DeviceValue or is_internal(caller.f_globals.get("__name__"))
    if not (is_free or _is_only_shown(caller)):
        known = concrete_if_possible(value, "text made from a traced number")
    if known is None and may_peek:
        known = peek(value)
    return None if known is None else known.item() if item.weak else known[()]


def as_text(self: Traced) -> str:
    plain = _plain(self, sys._getframe(1), may_peek=not self.shape)
    return Traced.__repr__(self) if plain is None else str(plain)


def as_repr(self: Traced) -> str:
    plain = _plain(self, sys._getframe(1), may_peek=False)
    return Traced.__repr__(self) if plain is None else repr(plain)


def formatted(self: Traced, spec: str) -> str:
    plain = _plain(self, sys._getframe(1), may_peek=not self.shape)
    return Traced.__repr__(self) if plain is None else format(plain, spec)
