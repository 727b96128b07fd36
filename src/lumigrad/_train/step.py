"""The parts of a training step, as pure functions of values. Every backend runs these."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .. import _autodiff
from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._components import Axes
from .._core import (
    INT64,
    DeviceLevel,
    Tracer,
    Value,
    concrete,
    device_of,
    full,
    is_differentiable,
)
from .._core.errors import DeviceMismatchError, NonFiniteError
from .._core.typing import Operand
from .._numpy_api import unwrap, wrap, wrap_array
from .._primitives.gradient_check import all_finite
from ..nn import testmode
from ..optim._entries import layouts_of
from .objectives import Objective, StateCheck
from .packing import Packed, cast_floats, pack, same_layout, select_packed
from .updates import UpdateRule, averaged
from .variables import Variables

ValueFunction = Callable[..., list[Value]]
# From a function whose first result is the loss, and the parameters: its results and the gradient.
Differentiate = Callable[[ValueFunction, list[Value]], tuple[list[Value], list[Value]]]


class BoundObjective(NamedTuple):
    """An objective, with what it gets after the batch."""

    objective: Objective
    args: tuple[object, ...]


class Evaluation(NamedTuple):
    """What the objective gave."""

    loss: Value
    state: Packed
    stats: Packed


def by_linearization(
    function: ValueFunction, params: list[Value]
) -> tuple[list[Value], list[Value]]:
    linear = _autodiff.linearize(function, params)
    loss, *others = linear.outputs
    gradient = linear.pull_back([full((), 1, loss.dtype), *[None] * len(others)])
    return linear.outputs, list(map(P.instantiate, gradient, params))


class IntoShadow:
    """Differentiates with `lg.autodiff`, into one shadow that is cleared and reused."""

    def __init__(self, params: list[Value]) -> None:
        self.shadow = [np.zeros_like(wrap_array(value)) for value in params]

    def __call__(
        self, function: ValueFunction, params: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        results: list[Value] = []

        def kernel(arrays: list[Operand]) -> Operand:
            outputs = function(*map(unwrap, arrays))
            results.extend(P.stop_gradient(output) for output in outputs)
            return wrap(outputs[0])

        for part in self.shadow:
            part.fill(0)
        arrays = [wrap_array(value) if device_of(value) else np.asarray(value) for value in params]
        _autodiff.autodiff(kernel, _autodiff.Duplicated(arrays, self.shadow))
        return results, list(map(unwrap, self.shadow))


@dataclass(frozen=True, eq=False)
class Stepper:
    """Computes steps. Its fields are all that a recording depends on, besides the objective and the
    layouts of the variables."""

    __lumigrad_watch__ = ("model", "rule", "skips_nonfinite", "dtype", "device", "decay")

    model: object
    rule: UpdateRule
    skips_nonfinite: bool  # and otherwise such a step raises
    dtype: np.dtype
    differentiate: Differentiate
    device: DeviceLevel | None = None
    decay: float | None = None  # of the parameters' moving average, if one is kept
    state_check: StateCheck = field(default_factory=StateCheck)

    def placed(self, tree: object, what: str) -> Packed:
        """A user's values, on the device that trains."""
        values, layout = pack(tree, what)
        for other in filter(None, map(device_of, values)):
            if other is not self.device:
                raise DeviceMismatchError(
                    f"{what}: expected arrays for this TrainState on {self.device or 'cpu'}, got "
                    f'some on {other}. Move them, or build the TrainState with device="{other}".'
                )
        moved = [P.transfer(value, self.device) for value in values] if self.device else values
        return Packed(moved, layout)

    def batch(self, tree: object, what: str = "batch") -> Packed:
        return cast_floats(self.placed(tree, what), self.dtype)

    def evaluate(self, bound: BoundObjective, current: Variables, batch: Packed) -> Evaluation:
        """The objective in test mode."""
        return self._call(bound, current.params.tree(), testmode(current.state.tree()), batch)

    def _call(
        self, bound: BoundObjective, params: object, state: object, batch: Packed
    ) -> Evaluation:
        args = self.placed(bound.args, "args").tree()
        loss, state, stats = self.state_check.call(
            bound.objective, self.model, params, state, batch.tree(), *args
        )
        value = unwrap(loss)
        return Evaluation(
            value if is_differentiable(value.dtype) else P.cast(value, self.dtype),
            pack(state, "the objective's state"),
            pack(stats, "the objective's stats"),
        )

    def gradient(
        self, bound: BoundObjective, current: Variables, batch: Packed
    ) -> tuple[list[Value], Evaluation]:
        """The first half of a step: the gradient, and what the objective gave."""
        layouts = []

        def function(*params: Value) -> list[Value]:
            tree = current.params.layout.rebuild(params)
            loss, state, stats = self._call(bound, tree, current.state.tree(), batch)
            layouts.extend([state.layout, stats.layout])
            return [loss, *state.values, *stats.values]

        (loss, *others), gradient = self.differentiate(function, current.params.values)
        count = len(layouts[0].types)
        state, stats = Packed(others[:count], layouts[0]), Packed(others[count:], layouts[1])
        return gradient, Evaluation(loss, state, stats)

    def finite(self, current: Variables, gradient: list[Value], loss: Value | None = None) -> Value:
        """Whether the loss and the trained part of the gradient are finite. If they are not, this
        raises, unless such steps are skipped."""
        step, layout = current.counts.values[0], current.params.layout
        tests: list[tuple[Value, Callable[..., Exception]]] = (
            [] if loss is None else [(loss, _LOSS_FAILURE)]
        )
        for piece in self.rule.partition.trained(layout):
            failure = _GradientFailure(*_entries_of(layout, piece.position), piece.start)
            tests.append((piece.of(gradient), failure))
        verdicts = [all_finite(value) for value, _ in tests]
        if self.skips_nonfinite:
            return functools.reduce(P.bitwise_and, verdicts, np.asarray(True))
        for verdict, (value, make_error) in zip(verdicts, tests, strict=True):
            P.check(verdict, make_error, step, value)
        return np.asarray(True)

    def advance(
        self, current: Variables, state: Packed, gradient: list[Value] | None, finite: Value
    ) -> Variables:
        """The second half of a step: take the new `state`, and update the parameters if there is a
        gradient. If the step is not `finite`, only the count of skipped steps changes."""
        updated = current._replace(state=state)
        step, skipped = current.counts.values
        if gradient is not None:
            if self.skips_nonfinite:
                skipped = P.add(skipped, P.cast(P.invert(finite), INT64))
            counts = [P.add(step, P.cast(finite, INT64)), skipped]
            current = current._replace(counts=Packed(counts, current.counts.layout))
        # Compiled code cannot select between two layouts, so Python has to know which it is.
        if not same_layout(current.state.layout, state.layout):
            finite = concrete(finite, "skipping a step")
        if not isinstance(finite, Tracer) and not finite:
            return current
        if gradient is not None:
            updated = self.rule.update(updated, gradient, finite)
            if self.decay is not None:
                updated = averaged(updated, self.decay, finite)
        state = select_packed(finite, state, current.state)
        return updated._replace(state=state, counts=current.counts)

    def step(
        self, bound: BoundObjective, current: Variables, batch: Packed
    ) -> tuple[Variables, Evaluation, Value]:
        """A whole step: the new variables, what the objective gave, and whether it was finite."""
        gradient, evaluation = self.gradient(bound, current, batch)
        finite = self.finite(current, gradient, evaluation.loss)
        return self.advance(current, evaluation.state, gradient, finite), evaluation, finite


class Method:
    """What a TrainState of the first release was pickled with, in place of a Stepper. It only
    carries its attributes to `TrainVariables.__setstate__`."""


_ADVICE = (
    "Nothing was changed. Check the data for NaN, lower the learning rate, "
    'or pass nonfinite="skip" to TrainState.'
)
_LOSS_FAILURE = P.Failure(
    NonFiniteError, "step {}: the loss is {}, which is not finite. " + _ADVICE
)


def _entries_of(layout: Layout, position: int) -> tuple[str, Axes | None]:
    """The path of one of the parameters' values, and its layout if it is a ComponentArray."""
    return layout.structure.paths()[position], list(layouts_of(layout.structure))[position]


@dataclass(frozen=True)
class _GradientFailure:
    """Makes the error for a gradient that is not finite, and names the entry."""

    path: str
    axes: Axes | None
    start: int  # of the piece that is checked

    def __call__(self, step: int, gradient: np.ndarray) -> Exception:
        bad = ~np.isfinite(gradient)
        first = self.start + int(np.argmax(bad))
        spans = self.axes.spans() if self.axes else ()
        inner = next((name for name, span in spans if span.start <= first < span.stop), "")
        path = ".".join(part for part in (self.path, inner) if part)
        return NonFiniteError(
            f"step {step}: the gradient{f' of {path!r}' if path else ''} holds "
            f"{np.asarray(gradient)[bad][0]}, which is not finite. {_ADVICE}"
        )

    def __str__(self) -> str:
        return NonFiniteError.__name__
