"""Derivatives of functions that write to their arguments, kept in buffers that the caller owns.

Such a function is a pure one from its buffers' first values to its result and their last values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .. import _primitives as P
from .._core import Value, full, is_differentiable, trees
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.tracebacks import with_short_traceback
from .._core.typing import Function, Tree
from .._numpy_api import TracedArray, is_numeric
from .._numpy_api.storage import Cell
from .annotated import AnnotatedArguments, Write
from .batching import batch_values
from .boundary import Layout, extract_values, is_array
from .calls import require_callable, split_aux
from .forward import jvp_values
from .lists import cut, pick, place, present
from .reverse import linearize

Derivatives = list[Value | None]


def autodiff(
    f: Function, *args: object, mode: str = "reverse", has_aux: bool = False
) -> tuple[Tree, Tree]:
    """Run and differentiate a function that may write to its arguments.

    In reverse mode, a scalar result is seeded with 1 and each shadow seeds its array's final value.
    Each shadow ends as the derivative by its array's initial value. In forward mode, shadows carry
    tangents in and out.

    Args:
        f: The function. In reverse mode it returns one real scalar or nothing.
        *args: Its arguments, wrapped in `Const`, `Active`, `Duplicated` or `BatchDuplicated`.
        mode: "reverse" or "forward".
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        `(value, derivatives of the Active arguments)` in reverse mode, and `(value, tangent)` in
        forward mode. With `BatchDuplicated`, each returned derivative is a tuple with one entry for
        each shadow. With `has_aux`, `value` is `(result, aux)`.

    Example:
        >>> def square(x, out):
        ...     out[:] = x**2
        >>> x, dx, out, dout = np.array([1.0, 2.0]), np.zeros(2), np.zeros(2), np.ones(2)
        >>> _ = lg.autodiff(square, lg.Duplicated(x, dx), lg.Duplicated(out, dout))
        >>> print(out, dx)
        [1. 4.] [2. 4.]
    """
    if mode not in ("forward", "reverse"):
        raise ArgumentError(f"lg.autodiff: expected the mode 'reverse' or 'forward', got {mode!r}.")
    run = _Differentiation(f, args, mode == "forward", has_aux, "lg.autodiff")
    return run.forward() if mode == "forward" else run.reverse()


def autodiff_split(
    f: Function, *args: object, has_aux: bool = False
) -> tuple[Tree, Callable[[], tuple[Tree, ...]]]:
    """Run the forward half of reverse-mode `autodiff`, and leave the backward half for later.

    Args:
        f: The function, which may write to its arguments.
        *args: Its arguments, wrapped as for `autodiff`.
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        `(value, reverse)`. Seed the shadows, then call `reverse()`, which updates them and returns
        the derivatives of the `Active` arguments.

    Example:
        >>> def fill(a, out):
        ...     out[:] = a * np.array([1.0, 2.0])
        >>> out, dout = np.zeros(2), np.zeros(2)
        >>> _, reverse = lg.autodiff_split(fill, lg.Active(3.0), lg.Duplicated(out, dout))
        >>> dout[:] = 2 * out  # the gradient of sum(out**2)
        >>> print(*reverse())
        30.0
    """
    run = _Differentiation(f, args, False, has_aux, "lg.autodiff_split")
    outputs, backward = run.record()
    run.annotated.commit(run.array_writes(outputs))

    def reverse() -> tuple[Tree, ...]:
        derivatives, writes = backward()
        run.annotated.commit(writes)
        return derivatives

    return run.value(outputs), with_short_traceback(reverse)


class _Differentiation:
    """One call of `autodiff` or `autodiff_split`."""

    # Known once the function has run:
    _result: Layout
    _aux: Layout
    _written: list[bool]

    def __init__(
        self, f: Function, args: Sequence[Tree], forward: bool, has_aux: bool, what: str
    ) -> None:
        require_callable(f, what)
        self._f, self._forward, self._has_aux = f, forward, has_aux
        self.annotated = AnnotatedArguments(args, forward, what)
        self._starts = [buffer.value for buffer in self.annotated.buffers]

    def _pure(self, *starts: Value) -> list[Value]:
        """The buffers' final values, the result's values and the aux's."""
        what = self.annotated.what
        arguments, cells = self.annotated.traced(starts)
        result, aux = split_aux(self._f(*arguments), self._has_aux, what)
        if not self._forward:
            _require_seeded(result, cells, what)
        outputs, layout = extract_values(result, f"{what}: the result")
        extras, self._aux = extract_values(aux, f"{what}: aux", is_array)
        self._result = layout.strong()
        self._written = [cell.version > 0 for cell in cells]
        return [*[cell.read() for cell in cells], *outputs, *extras]

    def _parts(self, outputs: Sequence[Value]) -> list[list[Value]]:
        return cut(outputs, len(self._starts), len(self._result.types))

    def value(self, outputs: Sequence[Value]) -> Tree:
        _, results, extras = self._parts(outputs)
        result = self._result.rebuild(results)
        return (result, self._aux.rebuild(extras)) if self._has_aux else result

    def array_writes(self, outputs: Sequence[Value]) -> list[Write]:
        return self.annotated.array_writes(self._parts(outputs)[0], self._written)

    def _each_direction(self, function: Callable[[Derivatives], Derivatives]) -> list[Derivatives]:
        """`function` of each direction's seeds, in one pass."""
        directions = [self.annotated.seeds(index) for index in range(self.annotated.directions)]
        if len(directions) == 1:
            return [function(directions[0])]
        given = present(directions[0])
        live: list[bool] = []

        def dense(*seeds: Value) -> list[Value]:
            results = function(place(seeds, given))
            live.extend(present(results))
            return pick(results, live)

        stacked = [P.stack(column) for column in pick(zip(*directions, strict=True), given)]
        pairs = list(zip(*batch_values(dense, stacked, [True] * len(stacked)), strict=True))
        return [
            place([P.take_row(x, index) if batched else x for x, batched in pairs], live)
            for index in range(len(directions))
        ]

    def _shadow_writes(self, directions: Sequence[Derivatives]) -> list[Write]:
        return [
            w
            for index, each in enumerate(directions)
            for w in self.annotated.shadow_writes(each, index)
        ]

    def _by_direction(self, items: Sequence[Tree]) -> Tree:
        return items[0] if self.annotated.width is None else tuple(items[: self.annotated.width])

    def forward(self) -> tuple[Tree, Tree]:
        def push(seeds: Derivatives) -> Derivatives:
            outputs, tangents = jvp_values(self._pure, self._starts, seeds)
            return [*outputs, *tangents]

        directions = self._each_direction(push)
        count = len(directions[0]) // 2
        outputs, parts = directions[0][:count], [self._parts(each[count:]) for each in directions]
        tangents = [self._result.rebuild_derivatives(results) for _, results, _ in parts]
        shadow_writes = self._shadow_writes([finals for finals, _, _ in parts])
        self.annotated.commit([*self.array_writes(outputs), *shadow_writes])
        return self.value(outputs), self._by_direction(tangents)

    def record(self) -> tuple[list[Value], Callable[[], tuple[tuple[Tree, ...], list[Write]]]]:
        """Run forward. The backward half gives the Active derivatives and the shadows' writes."""
        linear = linearize(self._pure, self._starts, self.annotated.wanted)
        rest: Derivatives = [None] * (len(linear.outputs) - len(self._starts))
        if self._result.structure.kind is None and self._result.types:
            (like,) = self._result.types
            if not like.shape and like.dtype.kind == "c":
                raise ArgumentTypeError(
                    f"{self.annotated.what}: in reverse mode a scalar result must be real, got "
                    f"{like.dtype}. Return its .real, or write it into a Duplicated argument."
                )
            if not like.shape and is_differentiable(like.dtype):
                rest[0] = full((), 1, like.dtype)

        def backward() -> tuple[tuple[Tree, ...], list[Write]]:
            directions = self._each_direction(
                lambda seeds: place(linear.pull_back([*seeds, *rest]), self.annotated.wanted)
            )
            by_argument = zip(*map(self.annotated.active_derivatives, directions), strict=True)
            return tuple(map(self._by_direction, by_argument)), self._shadow_writes(directions)

        return linear.outputs, backward

    def reverse(self) -> tuple[Tree, Tree]:
        outputs, backward = self.record()
        derivatives, writes = backward()
        self.annotated.commit([*self.array_writes(outputs), *writes])
        return self.value(outputs), derivatives


def _require_seeded(result: Tree, cells: Sequence[Cell], what: str) -> None:
    """Refuse a result that would silently get no seed. Functions with `out=` return their output
    array, which its shadow seeds."""
    leaves, structure = trees.flatten(result)
    for leaf in filter(is_numeric, leaves):
        shape = getattr(leaf, "shape", ())
        is_argument = isinstance(leaf, TracedArray) and leaf.cell_view.cell in cells
        if not is_argument and (shape or structure.kind is not None):
            found = structure if structure.kind else f"an array of shape {shape}"
            raise ShapeError(
                f"{what}: in reverse mode the function must return one scalar or nothing, got "
                f"{found}. Write an array result into a Duplicated argument, or return "
                "(result, aux) and pass has_aux=True."
            )
