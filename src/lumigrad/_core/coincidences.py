"""Decides when two equal operations should still be recorded as two nodes.

In a loop over `rate * data[i]`, two steps are equal whenever the data happen to repeat. Merging
them would save next to nothing, and would make those steps differ from the others, so that the loop
could not be rolled into a `scan`. Code that really runs twice repeats its constants in the same
order, while data do not, and that tells the two cases apart.
"""

from __future__ import annotations

import math
from collections import defaultdict

from .graph import Variable
from .primitive import Primitive

# After this many surprises, a sequence counts as data and its results are no longer shared. A large
# array is allowed more, since the work of a whole network may follow from it.
_MOST_SURPRISES_IF_SMALL = 4
_MOST_SURPRISES = 48
_SMALL = 16  # elements


class _ConstantSequence:
    """The constants that one primitive has combined with one variable."""

    def __init__(self) -> None:
        self.surprises = 0
        self._last: Variable | None = None  # None after a new constant
        self._successors: dict[Variable, Variable] = {}

    def add(self, constant: Variable, is_repeat: bool) -> None:
        """Count a surprise if a repeated constant is followed by a new one, or by another one than
        followed it last time."""
        if self._last is not None:
            self.surprises += (
                not is_repeat or self._successors.get(self._last, constant) is not constant
            )
            self._successors[self._last] = constant
        self._last = constant if is_repeat else None


class Coincidences:
    def __init__(self) -> None:
        self._sequences: dict[Variable, dict[Primitive, _ConstantSequence]] = {}

    def allows_sharing(
        self, primitive: Primitive, first: Variable, second: Variable, is_repeat: bool
    ) -> bool:
        """Note an operation on two operands, and say whether it may share an earlier result.
        `is_repeat` says whether there is one."""
        variable, constant = (first, second) if first.constant is None else (second, first)
        if constant.constant is None or not (is_repeat or variable in self._sequences):
            return True
        sequence = self._sequences.setdefault(variable, defaultdict(_ConstantSequence))[primitive]
        sequence.add(constant, is_repeat)
        small = math.prod(variable.shape) <= _SMALL
        return sequence.surprises <= (_MOST_SURPRISES_IF_SMALL if small else _MOST_SURPRISES)
