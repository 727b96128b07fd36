"""Everything that a step reads or advances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._autodiff.boundary import Layout
from .._core import Value
from .packing import Packed, pack


class Variables(NamedTuple):
    params: Packed
    state: Packed
    opt_state: Packed
    counts: Packed  # the steps taken and the steps skipped
    hyperparameters: Packed  # inputs like the rest, so that changing them costs no recording
    count_groups: Packed  # each one's count and its own optimiser state; see `count_groups`
    average: Packed  # the parameters' moving average, or the tree None

    @property
    def values(self) -> list[Value]:
        return [value for part in self for value in part.values]

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return tuple([part.layout for part in self])

    @property
    def step(self) -> int:
        return int(np.asarray(self.counts.values[0]))

    @property
    def attempted_steps(self) -> int:
        """The steps so far, taken or skipped. An epoch's shuffling depends on this."""
        return int(sum(map(np.asarray, self.counts.values)))

    @staticmethod
    def split(layouts: Sequence[Layout], values: Sequence[Value]) -> Variables:
        """The inverse of `layouts` and `values`."""
        rest = iter(values)
        return Variables(*[Packed([next(rest) for _ in part.types], part) for part in layouts])


def packed_counts(step: int, skipped: int) -> Packed:
    return pack((step, skipped), "the step")
