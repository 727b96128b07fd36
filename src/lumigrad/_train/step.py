"""What a training step computes, as pure functions of values. Every backend runs these."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _autodiff
from .. import _primitives as P
from .._autodiff.boundary import Layout, Static
from .._components import Axes
from .._core import (
    FLOAT64,
    INT64,
    DeviceLevel,
    Value,
    concrete,
    device_of,
    full,
    is_differentiable,
    is_tracing,
)
from .._core.errors import ArgumentTypeError, NonFiniteError
from .._numpy_api import unwrap, wrap, wrap_array
from .._primitives.gradient_check import all_finite
from ..nn import testmode
from ..optim import Optimizer
from ..optim._hyperparameters import with_hyperparameters
from .freezing import Ranges, mask_of, zeroed
from .history import Columns
from .large_updates import natively
from .objectives import Objective, call_objective, describe
from .optimizers import is_built_in
from .packing import Packed, pack, same_layout

ValueFunction = Callable[..., list[Value]]
# From a function whose first result is the loss, and the parameters: its results and the gradient.
Differentiate = Callable[[ValueFunction, list[Value]], tuple[list[Value], list[Value]]]


class Variables(NamedTuple):
    """Everything that a step reads or advances."""

    params: Packed
    state: Packed
    opt_state: Packed
    counts: Packed  # the steps taken and the steps skipped
    hyperparameters: Packed

    @property
    def values(self) -> list[Value]:
        return [value for part in self for value in part.values]

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return tuple([part.layout for part in self])

    @property
    def attempts(self) -> int:
        """The steps so far, taken or skipped. An epoch's shuffling depends on this."""
        return int(sum(map(np.asarray, self.counts.values)))

    @staticmethod
    def split(layouts: Sequence[Layout], values: Sequence[Value]) -> Variables:
        rest = iter(values)
        return Variables(*[Packed([next(rest) for _ in part.types], part) for part in layouts])


class Evaluation(NamedTuple):
    """What the objective gave."""

    loss: Value
    state: Packed
    stats: Packed

    def report(self, counts: Value) -> tuple[Value, Columns]:
        """The float64 vector that `fit` keeps of a step, and the stats that it holds."""
        layout = self.stats.layout
        paths = zip(layout.structure.paths(), layout.slots, strict=True)
        stats = iter(self.stats.values)
        named = {}
        for path, slot in paths:
            if isinstance(slot, Static) and type(slot.leaf) is not bool:
                continue
            value = np.asarray(slot.leaf) if isinstance(slot, Static) else next(stats)
            if value.dtype.kind in "biuf":
                named[path or "value"] = value
        pieces = [
            P.reshape(P.cast(value, FLOAT64), (math.prod(value.shape),))
            for value in (counts, self.loss, *named.values())
        ]
        return P.concatenate(pieces, 0), tuple((name, v.shape) for name, v in named.items())


def by_linearization(function: ValueFunction, params: list[Value]) -> tuple[Any, list[Value]]:
    linear = _autodiff.linearize(function, params)
    loss, *others = linear.outputs
    gradient = linear.pull_back([full((), 1, loss.dtype), *[None] * len(others)])
    return linear.outputs, list(map(P.instantiate, gradient, params))


class IntoShadow:
    """Differentiates with `lg.autodiff`, into one shadow that is cleared and reused."""

    def __init__(self, params: list[Value]) -> None:
        self.shadow = [np.zeros_like(wrap_array(value)) for value in params]

    def __call__(self, function: ValueFunction, params: list[Value]) -> tuple[Any, list[Value]]:
        results: list[Value] = []

        def kernel(arrays: list[Any]) -> Any:
            outputs = function(*map(unwrap, arrays))
            results.extend(P.stop_gradient(output) for output in outputs)
            return wrap(outputs[0])

        for part in self.shadow:
            part.fill(0)
        arrays = [wrap_array(value) if device_of(value) else np.asarray(value) for value in params]
        _autodiff.autodiff(kernel, _autodiff.Duplicated(arrays, self.shadow))
        return results, list(map(unwrap, self.shadow))


@dataclass(frozen=True, eq=False)
class Method:
    """How steps are taken: what a recording depends on, besides layouts and the objective."""

    model: Any
    optimizer: Optimizer  # its numbers are placeholders for the hyperparameters
    frozen: Ranges
    skips: bool  # whether a step that is not finite is dropped, in place of an error
    dtype: np.dtype
    differentiate: Differentiate
    device: DeviceLevel | None = None

    def evaluate(self, objective: Objective, now: Variables, batch: Packed) -> Evaluation:
        """The objective in test mode."""
        return self._call(objective, now.params.tree(), testmode(now.state.tree()), batch)

    def _call(self, objective: Objective, params: Any, state: Any, batch: Packed) -> Evaluation:
        loss, state, stats = call_objective(objective, self.model, params, state, batch.tree())
        value = unwrap(loss)
        return Evaluation(
            value if is_differentiable(value.dtype) else P.cast(value, self.dtype),
            pack(state, "the objective's state"),
            pack(stats, "the objective's stats"),
        )

    def gradient(
        self, objective: Objective, now: Variables, batch: Packed
    ) -> tuple[list[Value], Evaluation]:
        """The first half of a step."""
        layouts = []

        def function(*params: Value) -> list[Value]:
            tree = now.params.layout.unpack(params)
            loss, state, stats = self._call(objective, tree, now.state.tree(), batch)
            layouts.extend([state.layout, stats.layout])
            return [loss, *state.values, *stats.values]

        (loss, *others), gradient = self.differentiate(function, now.params.values)
        count = len(layouts[0].types)
        state, stats = Packed(others[:count], layouts[0]), Packed(others[count:], layouts[1])
        return gradient, Evaluation(loss, state, stats)

    def finite(self, now: Variables, gradient: list[Value], loss: Value | None = None) -> Value:
        """Whether the step counts. Unless steps are skipped, one that does not raises."""
        step = now.counts.values[0]
        tests: list[tuple[Value, Any]] = [] if loss is None else [(loss, _LOSS_FAILURE)]
        for position, part in enumerate(self._thawed(gradient)):
            if 0 not in part.shape:
                tests.append((part, _GradientFailure(*_entries_of(now.params.layout, position))))
        verdicts = [all_finite(value) for value, _ in tests]
        if self.skips:
            return functools.reduce(P.bitwise_and, verdicts, np.asarray(True))
        for verdict, (value, failure) in zip(verdicts, tests, strict=True):
            P.check(verdict, failure, step, value)
        return np.asarray(True)

    def _thawed(self, gradient: list[Value]) -> list[Value]:
        """The gradient with zeros for what is frozen, which then adds nothing to its norm."""
        pairs = zip(gradient, self.frozen, strict=True)
        return [zeroed(ranges, part) if ranges else part for part, ranges in pairs]

    def update(self, now: Variables, gradient: list[Value]) -> Variables:
        """The second half of a step."""
        return natively(self, self._update, now, gradient) or self._update(now, gradient)

    def _update(self, now: Variables, gradient: list[Value]) -> Variables:
        params, (step, skipped) = now.params, now.counts.values
        optimizer = with_hyperparameters(self.optimizer, now.hyperparameters.tree())
        # Copies would take a tenth of an eager step on a large model.
        tree = Packed.view if is_built_in(optimizer) and not is_tracing() else Packed.tree
        grads = Packed(self._thawed(gradient), params.layout)
        result = optimizer.update(
            tree(grads), tree(now.opt_state), tree(params), wrap(step, weak=True)
        )
        name = f"{type(optimizer).__name__}.update"
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentTypeError(
                f"{name} must return (updates, opt_state), got {describe(result)}."
            )
        updates = params.layout.match(result[0], f"{name}: the updates")
        values = []
        for old, change, ranges in zip(params.values, updates, self.frozen, strict=True):
            new = P.add(old, change)
            values.append(P.select(mask_of(ranges, old), old, new) if ranges else new)
        return now._replace(
            params=Packed(values, params.layout),
            opt_state=pack(result[1], f"{name}: the state"),
            counts=Packed([P.add(step, 1), skipped], now.counts.layout),
        )

    def accepted(self, finite: Value, now: Variables, then: Variables, count: bool) -> Variables:
        """`then`, or for a step that is skipped, `now`. With `count`, a skip is counted."""
        if not self.skips:
            return then
        step, skipped = now.counts.values
        if count:
            skipped = P.add(skipped, np.ones((), INT64))
        now = now._replace(counts=Packed([step, skipped], now.counts.layout))
        is_known = isinstance(finite, np.ndarray | np.generic)
        if is_known or not all(map(same_layout, now.layouts, then.layouts)):
            return then if concrete(finite, "skipping a step") else now
        values = [
            new if new is old else P.select(P.broadcast_to(finite, new.shape), new, old)
            for new, old in zip(then.values, now.values, strict=True)
        ]
        return Variables.split(now.layouts, values)

    def step(
        self, objective: Objective, now: Variables, batch: Packed
    ) -> tuple[Variables, Evaluation, Value]:
        """A whole step: the new variables, what the objective gave, and whether it counts."""
        gradient, evaluation = self.gradient(objective, now, batch)
        finite = self.finite(now, gradient, evaluation.loss)
        then = self.update(now._replace(state=evaluation.state), gradient)
        return self.accepted(finite, now, then, count=True), evaluation, finite


_ADVICE = (
    "Nothing was changed. Check the data for NaN, lower the learning rate, "
    'or pass nonfinite="skip" to TrainState.'
)
_LOSS_FAILURE = P.Failure(
    NonFiniteError, "step {}: the loss is {}, which is not finite. " + _ADVICE
)


def _entries_of(layout: Layout, position: int) -> tuple[str, Axes | None]:
    """The path of one of the parameters' values, and its layout if it is a ComponentArray."""

    def leaves(structure: Any, axes: Axes | None) -> list[Axes | None]:
        inner = structure.extra if isinstance(structure.extra, Axes) else None
        below = [found for child in structure.children for found in leaves(child, inner)]
        return [axes] if structure.kind is None else below

    return layout.structure.paths()[position], leaves(layout.structure, None)[position]


@dataclass(frozen=True)
class _GradientFailure:
    path: str
    axes: Axes | None

    def __call__(self, step: int, gradient: np.ndarray) -> Exception:
        bad = ~np.isfinite(gradient)
        spans = self.axes.spans() if self.axes else ()
        inner = next((name for name, span in spans if bad[span.start : span.stop].any()), "")
        path = ".".join(part for part in (self.path, inner) if part)
        return NonFiniteError(
            f"step {step}: the gradient{f' of {path!r}' if path else ''} holds "
            f"{np.asarray(gradient)[bad][0]}, which is not finite. {_ADVICE}"
        )

    def __str__(self) -> str:
        return NonFiniteError.__name__
