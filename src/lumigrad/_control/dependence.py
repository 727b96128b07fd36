"""The `dependence` rules of loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._autodiff.lists import cut
from .._autodiff.rows import marks_through
from .._core import Graph, compact
from .._primitives.dependence import MARK, Marks, largest, merged, varies


def cond_dependence(
    marks: Sequence[Marks], *_: object, if_true: Graph, if_false: Graph
) -> list[Marks]:
    sides = [marks_through(graph, marks[1:]) for graph in (if_true, if_false)]
    return [merged(pair, pair[0].shape) for pair in zip(*sides, strict=True)]


def scan_dependence(
    marks: Sequence[Marks],
    *_: object,
    body: Graph,
    consts: int,
    carries: int,
    length: int,
    reverse: bool,
    **loop: object,
) -> list[Marks]:
    fixed, carry, xs = cut(marks[1:], consts, carries)

    def step(carry: list[Marks], x: Sequence[Marks]) -> tuple[list[Marks], list[Marks], bool]:
        """A loop may stop at any step, so the carry keeps what it had."""
        after, y = cut(marks_through(body, [*fixed, *carry, *x]), carries)
        grew = any(np.any(compact(a) > compact(b)) for a, b in zip(after, carry, strict=True))
        return [merged(pair, pair[0].shape) for pair in zip(after, carry, strict=True)], y, grew

    if any(varies(x, 0) for x in xs):  # the loop runs over the rows
        ys = [np.zeros((length, *y.shape), MARK) for y in body.outputs[carries:]]
        for row in range(length)[:: -1 if reverse else 1]:
            carry, parts, _grew = step(carry, [np.asarray(x[row]) for x in xs])
            for y, part in zip(ys, parts, strict=True):
                y[row] = part
        return [marks[0], *carry, *ys]
    any_row = [np.broadcast_to(largest(x, [0], keepdims=False), x.shape[1:]) for x in xs]
    grew = True
    while grew:
        carry, ys, grew = step(carry, any_row)
    return [marks[0], *carry, *ys]
