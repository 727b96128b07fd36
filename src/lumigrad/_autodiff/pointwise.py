"""Derivatives by the columns of an input, for functions that treat each row on its own.

One forward pass with a unit seed in every row serves all rows at once. Passes that share a seed
build the same nodes, so a compiled loss computes u, u_x and u_xx without repeating anything.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from .. import _primitives as P
from .._core import Value, zeros
from .._core.errors import ArgumentError, ArgumentTypeError, BoundsError, ShapeError
from .._core.typing import Array, ArrayLike, Function, Operand, Tree, TreeT
from .._numpy_api import unwrap, wrap_array
from .batching import batch_all
from .boundary import extract_arguments
from .calls import FlatFunction, require_callable
from .forward import jvp_values
from .rows import RowLevel

# Up to this many columns each get a pass of their own, which `derivative` calls can share.
_SEPARATE_PASSES = 3


def derivative(f: Callable[[Array], TreeT], x: ArrayLike, wrt: int | Sequence[int]) -> TreeT:
    """Differentiate a function of points by some of their coordinates, at all points at once.

    Args:
        f: Maps points of shape (N, D) to values of shape (N, K). Each row of its result must depend
            on the same row of `x` alone.
        x: The points, of shape (N, D).
        wrt: A column of `x`, or one for each order of the derivative: `1` is the derivative by
            column 1, `(1, 1)` the second derivative, and `(0, 1)` the mixed one.

    Returns:
        The derivative at each point, of shape (N, K).

    Example:
        >>> u = lambda x: x[:, :1] * x[:, 1:] ** 2
        >>> points = np.array([[2.0, 3.0]])
        >>> print(lg.derivative(u, points, 1), lg.derivative(u, points, (1, 1)))
        [[12.]] [[4.]]
    """
    function = _PointFunction(f, x, "lg.derivative")
    return function.result(
        function.along([function.unit(column) for column in sorted(function.columns(wrt))])
    )


def batched_jacobian(f: Callable[[Array], TreeT], x: ArrayLike) -> TreeT:
    """Compute the Jacobian of a function of points, at each point.

    Args:
        f: Maps points of shape (N, D) to values of shape (N, K). Each row of its result must depend
            on the same row of `x` alone.
        x: The points, of shape (N, D).

    Returns:
        An array of shape (N, K, D), whose entry `[n, k, d]` is the derivative of `f(x)[n, k]` by
        `x[n, d]`.

    Example:
        >>> lg.batched_jacobian(lambda x: np.tanh(x @ np.ones((3, 2))), np.zeros((5, 3))).shape
        (5, 2, 3)
    """
    function = _PointFunction(f, x, "lg.batched_jacobian")
    columns = function.all_columns
    if 0 < len(columns) <= _SEPARATE_PASSES:
        return function.result(
            [P.stack(p, len(p[0].shape)) for p in function.separately(columns, 1)]
        )
    return function.result([P.move_axis(stack, 0, -1) for stack in function.together(columns, 1)])


def laplacian(
    f: Callable[[Array], TreeT], x: ArrayLike, wrt: int | Sequence[int] | None = None
) -> TreeT:
    """Sum the second derivatives of a function of points by their coordinates, at each point.

    Args:
        f: Maps points of shape (N, D) to values of shape (N, K). Each row of its result must depend
            on the same row of `x` alone.
        x: The points, of shape (N, D).
        wrt: The column or columns of `x` to sum over, each listed once. By default, all.

    Returns:
        The Laplacian at each point, of shape (N, K).

    Example:
        >>> u = lambda x: np.sum(x**2, axis=1, keepdims=True)
        >>> print(lg.laplacian(u, np.ones((1, 3))), lg.laplacian(u, np.ones((1, 3)), wrt=(1, 2)))
        [[6.]] [[4.]]
    """
    function = _PointFunction(f, x, "lg.laplacian")
    columns = function.all_columns if wrt is None else function.columns(wrt)
    if len(set(columns)) < len(columns):
        raise ArgumentError(f"lg.laplacian: wrt={wrt!r} names a column twice. List each once.")
    if 0 < len(columns) <= _SEPARATE_PASSES:
        return function.result(
            [functools.reduce(P.add, p) for p in function.separately(columns, 2)]
        )
    return function.result([P.reduce_sum(stack, [0]) for stack in function.together(columns, 2)])


class _PointFunction:
    """A function of rows, at given points."""

    def __init__(self, f: Function, x: ArrayLike, what: str) -> None:
        require_callable(f, what)
        self._what = what
        (self._points,), layout = extract_arguments([wrap_array(unwrap(x, what))], what, [1])
        if len(self._points.shape) != 2:
            raise ShapeError(
                f"{what}: expected x of shape (N, D), with one row a point, got "
                f"{self._points.shape}. For a single column, pass x[:, None]."
            )
        self._call = FlatFunction(f, layout, what)
        self.all_columns = list(range(self._points.shape[1]))

    def columns(self, wrt: Operand) -> list[int]:
        width = self._points.shape[1]
        try:
            many = isinstance(wrt, Sequence) or getattr(wrt, "shape", ()) != ()
            numbers = list(map(operator.index, wrt if many else [wrt]))
        except TypeError as error:
            raise ArgumentTypeError(
                f"{self._what}: wrt is a column number or a tuple of them, got {wrt!r}."
            ) from error
        if not all(-width <= number < width for number in numbers):
            raise BoundsError(f"{self._what}: wrt={wrt!r}, but x has {width} columns.")
        return [number % width for number in numbers]

    def unit(self, column: int) -> np.ndarray:
        return np.eye(1, self._points.shape[1], column, self._points.dtype)[0]

    def along(self, directions: Sequence[Value], points: Value | None = None) -> list[Value]:
        """The derivative along each of the directions in turn, the first one innermost."""
        points = self._points if points is None else points
        if not directions:
            return self._evaluate(points)
        *inner, direction = directions
        seed = P.broadcast(direction, points.shape, [0])
        if inner:
            outputs, tangents = jvp_values(lambda x: self.along(inner, x), [points], [seed])
            return list(map(P.instantiate, tangents, outputs))
        # If no first derivative crosses rows, no higher one does.
        with RowLevel() as rows:
            outputs, tangents = jvp_values(self._evaluate, [points], [rows.track(seed)])
            if any(map(rows.mixes_rows, tangents)):
                raise ArgumentError(
                    f"{self._what}: f mixes rows: a row of its result depends on other rows of x, "
                    "as with batch norm in training, a mean over axis 0 or a reordering. Use "
                    "lg.testmode(state) or layer norm, hold statistics fixed with "
                    "lg.stop_gradient, or use lg.jacobian."
                )
            pairs = zip(tangents, outputs, strict=True)
            return [zeros(y) if tangent is None else rows.release(tangent) for tangent, y in pairs]

    def _evaluate(self, points: Value) -> list[Value]:
        outputs = self._call(points)
        if not outputs or any(y.shape[:1] != points.shape[:1] for y in outputs):
            raise ShapeError(
                f"{self._what}: f must give one row for each of the {points.shape[0]} rows of x, "
                f"got the shapes {[y.shape for y in outputs]}. For a model, return only its "
                "output: lambda x: model(x, params, state)[0]."
            )
        return outputs

    def separately(self, columns: Sequence[int], order: int) -> list[tuple[Value, ...]]:
        """For each output, its derivative of this order by each column."""
        return list(zip(*[self.along([self.unit(c)] * order) for c in columns], strict=True))

    def together(self, columns: Sequence[int], order: int) -> list[Value]:
        """The same from one batched pass, stacked along a first axis."""
        units = np.eye(self._points.shape[1], dtype=self._points.dtype)[list(columns)]
        return batch_all(lambda unit: self.along([unit] * order), [units], [True], len(units))

    def result(self, outputs: Sequence[Value]) -> Tree:
        return self._call.result.rebuild(outputs)
