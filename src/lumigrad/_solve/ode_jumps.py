"""Noticing a right-hand side that jumps at a place which moves with what is differentiated.

The derivative of such a solution has a term for the jump's own motion. No step sees it, since a
switch, such as a comparison, has the derivative zero. But most switches only make a kink, as in a
ReLU, and those are harmless. To tell the two apart, we bisect between two points on either side of
a switch, and look at the slope on both sides of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._autodiff.lists import cut, present
from .._core import Graph, Tangents, Value
from .._core.graph import Node, Variable
from .._core.levels import peek
from .._core.tracebacks import warn
from .._primitives.host import untraced
from .derivatives import with_jvp

_STEPPED = ("sign", "floor", "ceil", "rint", "trunc", "floor_divide")
# These are smooth between their jumps. From their operands, a number that is constant there.
_PIECES: dict[str, Callable[..., np.ndarray]] = {
    "remainder": np.floor_divide,
    "fmod": lambda a, b: np.trunc(a / b),
    "copysign": lambda a, b: np.signbit(b),
}
_DISTANCES = (1, 3, 30, 1e3, 1e6)  # in units of the start's size, and of the span of time
_CROSSINGS = 3  # tried for each switch, since another condition may mask it at some

Point = list[np.ndarray]  # the time and the state


def with_jump_warning(
    name: str, field: Graph, consts: list[Value], times: Value, y0: list[Value]
) -> tuple[list[Value], Value, list[Value]]:
    """The same consts, times and start. Differentiating them warns if `field(*consts, t, *y)`
    jumps at a place that depends on the state, or on a const that is being differentiated."""
    # Nodes without results are checks and prints, which points of our choosing must not set off.
    nodes = tuple(node for node in field.nodes if node.outputs)
    field = Graph(field.inputs, nodes, field.outputs[: len(y0)]).pruned()
    if not any(map(_is_switch, field.nodes)):
        return consts, times, y0

    def rule(primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        moves = [*present(tangents[: len(consts)]), False, *[True] * len(y0)]
        if (switches := list(_moving_switches(field, moves))) and _jumps(field, switches, primals):
            warn(
                f"{name}: f jumps at a place that depends on the state or on a differentiated "
                "value. If the solution crosses it, the derivative is wrong, since it leaves out "
                "how the jump moves. Solve each smooth piece on its own, with lg.odeint_event or "
                "the ends of ts, or smooth the jump."
            )
        return watched(primals), tangents

    def watched(values: list[Value]) -> list[Value]:
        return with_jvp(lambda *same: list(same), rule, values)

    fixed, (times,), start = cut(watched([*consts, times, *y0]), len(consts), 1)
    return fixed, times, start


def _is_switch(node: Node) -> bool:
    if node.primitive.name in (*_STEPPED, *_PIECES):
        return True
    return any(v.dtype.kind == "f" for v in node.inputs) and node.outputs[0].dtype.kind in "biu"


def _moving_switches(field: Graph, moves: list[bool]) -> Iterator[Node]:
    moving = {variable for variable, flag in zip(field.inputs, moves, strict=True) if flag}
    for node in field.nodes:
        # Even through a stop_gradient, which np.argmax and np.searchsorted have inside.
        if not moving.isdisjoint(node.inputs):
            moving.update(v for v in node.outputs if v.dtype.kind in "fc")
            if _is_switch(node):
                yield node


class _FieldVariables(NamedTuple):
    """Evaluates variables of the field, in NumPy."""

    graph: Graph
    consts: list[np.ndarray]

    def of(self, variables: Sequence[Variable]) -> _FieldVariables:
        graph = Graph(self.graph.inputs, self.graph.nodes, tuple(variables))
        return _FieldVariables(graph.pruned(), self.consts)

    def __call__(self, point: Point) -> list[np.ndarray]:
        return self.graph(*self.consts, *point)


def _jumps(field: Graph, switches: list[Node], values: list[Value]) -> bool:
    generator = np.random.default_rng(0)
    known = [_example(value, generator) for value in values]
    consts, (times,), y0 = cut(known, len(values) - len(field.outputs) - 1, 1)
    # Not the start itself, which often lies exactly on a switch.
    near = _displaced(times, y0, -1e-3, generator)
    far = [_displaced(times, y0, d * side, generator) for d in _DISTANCES for side in (1, -1)]
    far += [_displaced(times, y0, d, generator, both_ways=True) for d in _DISTANCES]
    slope = _FieldVariables(field, consts)
    with untraced():
        for switch in switches:
            verdicts: list[bool | None] = []
            for end in far:
                try:
                    verdicts.append(_jumps_between(slope, switch, near, end))
                except Exception:  # outside its domain, an opaque function may raise anything
                    continue
                if verdicts[-1]:
                    return True
                if verdicts.count(False) == _CROSSINGS:
                    break
    return False


def _example(value: Value, generator: np.random.Generator) -> np.ndarray:
    """Its real value, or that of a batch's first member. A loop's body has none, so make one up."""
    real = peek(value)
    if real is None or real.size == 0:
        return np.asarray(generator.uniform(0.5, 1.5, value.shape), value.dtype)
    return real[(0,) * (real.ndim - len(value.shape))]


def _displaced(
    times: np.ndarray,
    y0: Point,
    distance: float,
    generator: np.random.Generator,
    both_ways: bool = False,
) -> Point:
    point = [times[0] + distance * (times[-1] - times[0])]
    for y in y0:
        size = np.where(y == 0, np.max(np.abs(y), initial=0) or 1, np.abs(y))
        direction = generator.uniform(-1 if both_ways else 0.3, 1, y.shape)
        point.append(np.asarray(y + distance * size * direction, y.dtype))
    return point


def _jumps_between(slope: _FieldVariables, switch: Node, start: Point, end: Point) -> bool | None:
    """Whether the slope jumps where the switch flips on this line, or None if it does not flip."""
    piece = _PIECES.get(switch.primitive.name)
    read = slope.of(switch.outputs[:1] if piece is None else switch.inputs)

    def at(share: float) -> Point:
        return [np.asarray(a + share * (b - a), a.dtype) for a, b in zip(start, end, strict=True)]

    def side(share: float) -> np.ndarray:
        values = read(at(share))
        return values[0] if piece is None else piece(*values)

    first, low, high = side(0.0), 0.0, 1.0
    if switch.primitive.name in ("less", "less_equal") and np.array_equal(first, side(high)):
        # The line may pass through a window, such as abs(t - centre) < width, and leave it again.
        compared = slope.of(switch.inputs)
        high = _lowest(
            lambda share: np.min(
                np.where(first, -1, 1) * np.subtract(*compared(at(share))), initial=np.inf
            )
        )
    if np.array_equal(first, side(high), equal_nan=True):
        return None
    precision = max(float(np.finfo(part.dtype).eps) for part in start)
    while high - low > precision**0.75:
        middle = (low + high) / 2
        same = np.array_equal(first, side(middle), equal_nan=True)
        low, high = (middle, high) if same else (low, middle)
    # Across a kink the slope changes far less than over the wider margins. A jump does not shrink.
    margin = 32 * (high - low)
    slopes = [slope(at(share)) for share in (low - margin, low, high, high + margin)]
    for before, left, right, after in zip(*slopes, strict=True):
        rounding = 64 * precision * np.max(abs(left), where=np.isfinite(left), initial=0)
        if np.any(abs(right - left) > 2 * (abs(left - before) + abs(after - right)) + rounding):
            return True
    return False


def _lowest(function: Callable[[float], float]) -> float:
    """Where a function has a minimum between 0 and 1."""
    from scipy.optimize import minimize_scalar

    return float(minimize_scalar(function, bounds=(0, 1), method="bounded").x)
