"""Tells equal work from work that is equal only by chance, such as `rate * data[i]` in a loop.

Sharing a result wherever the data happen to repeat would save next to nothing, and make each step
of the loop differ from the others, so that it could not be rolled.
"""

from __future__ import annotations

import math
from collections import defaultdict

from .graph import Variable
from .primitive import Primitive

# How often a history may take an unforeseen turn before its results are no longer shared. Sharing
# matters more for a large array, from which the work of a whole network may follow.
_MOST_TURNS_IF_SMALL = 4
_MOST_TURNS = 48
_SMALL = 16


class _History:
    """The constants that one primitive has combined with one variable."""

    def __init__(self) -> None:
        self.turns = 0
        self._last: Variable | None = None  # None after a new constant
        self._successors: dict[Variable, Variable] = {}

    def add(self, constant: Variable, is_repeat: bool) -> None:
        """Code that runs again repeats its constants in order. Data mix old and new ones, or
        repeat them in another order."""
        if self._last is not None:
            self.turns += (
                not is_repeat or self._successors.get(self._last, constant) is not constant
            )
            self._successors[self._last] = constant
        self._last = constant if is_repeat else None


class Coincidences:
    def __init__(self) -> None:
        self._histories: dict[Variable, dict[Primitive, _History]] = {}

    def allows_sharing(
        self, primitive: Primitive, first: Variable, second: Variable, is_repeat: bool
    ) -> bool:
        """Note an operation on two operands, which may repeat an earlier one."""
        variable, constant = (first, second) if first.constant is None else (second, first)
        if constant.constant is None or not (is_repeat or variable in self._histories):
            return True
        history = self._histories.setdefault(variable, defaultdict(_History))[primitive]
        history.add(constant, is_repeat)
        small = math.prod(variable.shape) <= _SMALL
        return history.turns <= (_MOST_TURNS_IF_SMALL if small else _MOST_TURNS)
