"""Between the user's parameters and the flat float64 vectors that SciPy works on."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from .._components import ComponentArray
from .._core import is_differentiable, trees
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Tree

# Statuses that none of SciPy's methods uses.
OUT_OF_ITERATIONS, STALLED = -3, -4


class Parameters:
    """A ComponentArray, a mapping (which becomes one), one array, or any other tree."""

    def __init__(self, params: Tree, what: str) -> None:
        self.what = what
        self._structure: trees.Structure | None = None
        if isinstance(params, ComponentArray):
            start = params
        elif isinstance(params, Mapping):
            start = ComponentArray(params)
        else:
            numbers = isinstance(params, list | tuple) and all(map(np.isscalar, params))
            leaves, self._structure = trees.flatten(np.array(params) if numbers else params)
            start = ComponentArray({str(at): np.asarray(leaf) for at, leaf in enumerate(leaves)})
        if start.dtype.kind == "c":
            raise ArgumentTypeError(
                f"{what}: expected real parameters, got {start.dtype}. Pass the real and the "
                "imaginary parts, and join them in the function, as p.re + 1j * p.im."
            )
        if not is_differentiable(start.dtype):
            raise ArgumentTypeError(
                f"{what}: expected float32 or float64 parameters, got {start.dtype}. Use astype."
            )
        if not start.size:
            raise ArgumentError(f"{what}: there are no parameters to fit.")
        self.axes, self.dtype = start.axes, start.dtype
        self.start = np.array(start.data, np.float64)
        self.precision = float(np.finfo(self.dtype).eps)

    def shaped(self, vector: Tree) -> Tree:
        """The flat vector, plain or traced, in the form that the user's function takes."""
        named = ComponentArray.from_data(vector, self.axes)
        if self._structure is None:
            return named
        return self._structure.unflatten([named[name] for name in self.axes.entries])

    def vector(self, x: np.ndarray) -> np.ndarray:
        """A copy of SciPy's `x`, which SciPy may overwrite, in the caller's dtype."""
        return np.array(x, self.dtype)

    def for_user(self, x: np.ndarray) -> Tree:
        return self.shaped(self.vector(x))

    def limits(self, bounds: Tree, by_element: bool) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bound of each element. If `by_element`, a sequence with one item
        for each element holds (lower, upper) pairs, as for SciPy's `minimize`."""
        size = self.axes.size
        lower, upper = np.full(size, -np.inf), np.full(size, np.inf)
        if hasattr(bounds, "lb"):
            bounds = (bounds.lb, bounds.ub)
            by_element = False
        if isinstance(bounds, Mapping):
            for path, pair in _dotted(bounds):
                for side, limit in zip((lower, upper), self._pair(pair), strict=True):
                    if limit is not None:
                        ComponentArray.from_data(side, self.axes)[path] = limit
        elif by_element and _is_pairs(bounds, size):
            for position, pair in enumerate(bounds):
                for side, limit in zip((lower, upper), pair, strict=True):
                    side[position] = side[position] if limit is None else limit
        else:
            for side, limit in zip((lower, upper), self._pair(bounds), strict=True):
                if limit is not None:
                    ComponentArray.from_data(side, self.axes).data = limit
        if not np.all(lower <= upper):
            at = int(np.argmin(lower <= upper))
            raise ArgumentError(
                f"{self.what}: expected lower <= upper bounds, got {lower[at]} and {upper[at]} "
                f"for {self.axes.labels()[at]}."
            )
        least, most = self._rounded(lower, np.inf), self._rounded(upper, -np.inf)
        # If the dtype has no number between two bounds, rounding makes them cross.
        crossed = least > most
        return np.where(crossed, lower, least), np.where(crossed, upper, most)

    def _rounded(self, limit: np.ndarray, inward: float) -> np.ndarray:
        """The nearest bounds that the dtype can hold, so that casting never steps outside."""
        with np.errstate(over="ignore"):
            cast = limit.astype(self.dtype)
        outside = cast < limit if inward > 0 else cast > limit
        return np.where(outside, np.nextafter(cast, self.dtype.type(inward)), cast).astype(float)

    def _pair(self, pair: Tree) -> Tree:
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise ShapeError(
                f"{self.what}: bounds are (lower, upper), a mapping from names to such pairs, or "
                f"for minimize one pair for each of the {self.axes.size} elements; got {pair!r}."
            )
        return pair


def _is_pairs(bounds: Tree, size: int) -> bool:
    sequence = list | tuple | np.ndarray
    return (
        isinstance(bounds, sequence)
        and len(bounds) == size
        and all(isinstance(pair, sequence) and np.shape(pair) == (2,) for pair in bounds)
    )


def _dotted(bounds: Mapping[str, Tree], prefix: str = "") -> list[tuple[str, Tree]]:
    found = []
    for name, item in bounds.items():
        path = f"{prefix}{name}"
        found += _dotted(item, f"{path}.") if isinstance(item, Mapping) else [(path, item)]
    return found


def as_tuple(args: object) -> tuple[object, ...]:
    return args if isinstance(args, tuple) else (args,)


class IterationCallback:
    """Counts iterations, and hands each iterate to the user's callback, which stops the solver by
    returning True or by raising StopIteration."""

    def __init__(
        self,
        parameters: Parameters,
        callback: Callable[[Tree], Tree] | None,
        on_iteration: Callable[[], None] = lambda: None,
    ) -> None:
        self._parameters, self._callback, self._on_iteration = parameters, callback, on_iteration
        self.x = parameters.start
        self.iterations = 0
        self.most_iterations = np.inf
        self.was_asked_to_stop = False

    @property
    def has_stopped(self) -> bool:
        return self.was_asked_to_stop or self.iterations >= self.most_iterations

    def __call__(self, x: np.ndarray, state: object = None) -> None:
        self.x = np.array(x)
        self.iterations += 1
        self._on_iteration()
        if self._callback is not None:
            try:
                answer = self._callback(self._parameters.for_user(x))
            except StopIteration:
                answer = True
            self.was_asked_to_stop = answer is True or answer is np.True_
        if self.has_stopped:
            raise StopIteration


def mark_stalled(result: dict[str, object], parameters: Parameters, met_failures: bool) -> None:
    """Make SciPy's result say that it ended at a point that is no minimum."""
    if met_failures:
        cause = "Longer steps gave NaN or a numerical failure: bound or transform the parameters."
    elif parameters.dtype == np.float32:
        cause = "Rounding may hide the way on: use float64, or rescale the parameters."
    else:
        cause = "The function may have a kink, be noisy or have no minimum, or be badly scaled."
    message = f"Stalled: no step makes progress, but the gradient has not vanished. {cause}"
    result.update(success=False, status=STALLED, message=message)
