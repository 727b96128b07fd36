"""Traced arguments that pass the user's `isinstance` tests as the real ones would.

Otherwise `isinstance(size, int)` would silently take another branch than in the plain call.
"""

import sys
from typing import Any

from .._core import Value
from .._numpy_api import TracedArray, TracedScalar, View
from .origins import Origin, origin_of, package_of


def _apparent_class(stand_in: Any) -> type:
    # NumPy and this library must see the real class: they act on what they find.
    frame = sys._getframe(1)
    if frame.f_globals.get("__name__") == "abc" and frame.f_back is not None:
        frame = frame.f_back
    asker = origin_of(package_of(frame.f_globals.get("__name__")))
    return stand_in.original_class if asker is Origin.USER else type(stand_in)


class ArrayArgument(TracedArray):
    __slots__ = ("original_class",)
    __class__: Any = property(_apparent_class)

    def __init__(self, view: View, original_class: type) -> None:
        super().__init__(view, view.cell.dtype)
        self.original_class = original_class


class ScalarArgument(TracedScalar):
    __slots__ = ("original_class",)
    __class__: Any = property(_apparent_class)

    def __init__(self, value: Value, original_class: type) -> None:
        super().__init__(value, weak=original_class in (int, float))
        self.original_class = original_class
