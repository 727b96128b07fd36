"""lg.checkpoint: recomputation over users' functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import cast

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import extract_values
from .._autodiff.calls import require_callable
from .._autodiff.lists import cut
from .._core import (
    BodyBuilder,
    GraphTracer,
    Level,
    Value,
    Variable,
    active,
    concrete,
    is_differentiable,
    is_tracing,
    peek,
)
from .._core.tracebacks import with_short_traceback
from .._core.typing import FunctionT, Tree
from .._numpy_api import Traced
from .._numpy_api.storage import Borrower, Cell
from .recomputing import bind_checkpoint


def checkpoint(f: FunctionT) -> FunctionT:
    """Make reverse mode recompute the intermediates of `f` instead of keeping them.

    A gradient keeps only the traced values that `f` reads, from its arguments or its closure, and
    repeats the rest of its arithmetic once. Its Python code does not run again. A loop of n steps,
    cut into checkpointed stretches of about sqrt(n) steps, needs memory in proportion to sqrt(n).

    Args:
        f: A function whose arguments and result are any trees.

    Returns:
        A function that takes the arguments of `f` and gives its result.

    Example:
        >>> @lg.checkpoint
        ... def ten_steps(u):
        ...     for _ in range(10):
        ...         u = u - 0.1 * u**2
        ...     return u
        >>> round(float(lg.grad(lambda u: ten_steps(ten_steps(u)))(1.0)), 4)
        0.0951
    """
    require_callable(f, "lg.checkpoint")

    @functools.wraps(f, updated=())
    def checkpointed(*args: Tree, **kwargs: Tree) -> Tree:
        if not is_tracing():
            return f(*args, **kwargs)

        def is_new(leaf: object) -> bool:
            return isinstance(leaf, Traced) and not any(leaf is arg for arg in args)

        # The arguments go in as they are, so `f` sees its own numbers, views and plain arrays.
        with _CheckpointBuilder() as builder:
            outputs, layout = extract_values(
                f(*args, **kwargs), "lg.checkpoint: the result", is_new
            )
            written = [cell.read() for cell in builder.cells]
            body, operands = builder.finish([*outputs, *written])
        outputs, written = cut(bind_checkpoint(body, operands), len(outputs))
        for cell, value in zip(builder.cells, written, strict=True):
            cell.take_back(value)
        return layout.rebuild_arguments(outputs)

    return cast(FunctionT, with_short_traceback(checkpointed))


class _CheckpointBuilder(BodyBuilder, Borrower):
    """Records a body that runs exactly once. So unlike that of a loop, it can give Python a value
    to branch on, and can write to outer arrays, whose new values become its results."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: list[Cell] = []
        self._values: dict[Variable, Value] = {}
        self._evaluated = 0  # nodes

    def borrow(self, cell: Cell, owner: Level | None) -> bool:
        outer = self._outer_body
        allowed = owner is outer or (isinstance(outer, Borrower) and outer.borrow(cell, owner))
        if allowed:
            self.cells.append(cell)
        return allowed

    def concrete(self, tracer: GraphTracer, use: str) -> np.ndarray:
        if is_differentiable(tracer.dtype):  # keep its derivative, so that cutting one raises
            return concrete(self._outside(tracer, {}, 0, lambda value: value), use)
        return concrete(self._without_derivative(tracer), use)

    def peek(self, tracer: GraphTracer) -> np.ndarray | None:
        return None if self.finished else peek(self._without_derivative(tracer))

    def _without_derivative(self, tracer: GraphTracer) -> Value:
        start, self._evaluated = self._evaluated, len(self.nodes)
        return self._outside(tracer, self._values, start, P.stop_gradient)

    def _outside(
        self,
        tracer: GraphTracer,
        known: dict[Variable, Value],
        start: int,
        admit: Callable[[Value], Value],
    ) -> Value:
        """The tracer's value at the outer levels, from running the nodes from `start` there."""
        inner, active.body = active.body, self._outer_body
        try:
            for outer, variable in self._captured.items():
                if variable not in known:
                    known[variable] = admit(outer)
            for node in self.nodes[start:]:
                results = node.apply([known.get(v, v.constant) for v in node.inputs])
                known.update(zip(node.outputs, results, strict=True))
        finally:
            active.body = inner
        return known[tracer.variable]

    def __exit__(self, *exception: object) -> None:
        self._values.clear()
        super().__exit__(*exception)
