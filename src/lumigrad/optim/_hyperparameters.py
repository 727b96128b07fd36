"""An optimiser's numbers as data, so that a compiled step can take them as inputs."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from .._core import FLOAT64, ArrayType
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.options import attributes
from .._numpy_api import Traced, unwrap, wrap
from .._primitives.host import host_call
from .._tape.recorder import Recorder
from ._checks import checked_number
from ._groups import Groups
from ._optimizer import Optimizer, choose, parts_of, rate_at, scalar

# No learning rate is negative, so -x can mean "x times the schedule's rate".
SCHEDULED = -1.0
# The metadata of a field whose number shapes the computation, and so is no hyperparameter.
FIXED = {"fixed": True}


@dataclass(frozen=True)
class Overridable:
    """A schedule, and a number that can replace or scale it within the same recording."""

    schedule: Callable[[Any], Any]
    override: Any

    def __call__(self, step: Any) -> Any:
        if not isinstance(self.override, Traced):
            scale = -self.override
            return scale * rate_at(self.schedule, step) if scale > 0 else self.override
        tape = getattr(self.override.value, "level", None)

        def traced() -> Any:
            scale = -self.override
            return choose(scale > 0, scale * rate_at(self.schedule, step), self.override)

        if not isinstance(tape, Recorder):
            return traced()
        if (rate := tape.unless_numbers_needed(traced)) is not None:
            return rate
        # A guard on the step would fail every time, so the schedule alone is left to Python.
        operands = [unwrap(step), unwrap(self.override)]
        (rate,) = host_call(self._in_python, operands, [ArrayType((), FLOAT64)], "the schedule")
        return scalar(wrap(rate))

    def _in_python(self, step: np.ndarray, override: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(Overridable(self.schedule, float(override))(step.item()), FLOAT64)]


def hyperparameters(optimizer: Optimizer) -> dict[str, float | int]:
    """Every number in `optimizer` by dotted path, such as "links.1.betas.0"."""
    found: dict[str, float | int] = {}
    _map_numbers(optimizer, "", found.setdefault)
    return found


def with_hyperparameters(optimizer: Optimizer, values: Iterable[Any]) -> Optimizer:
    """A copy with `values`, in the order of `hyperparameters`. They may be traced, and are not
    validated."""
    remaining = iter(values)
    return _map_numbers(optimizer, "", lambda path, old: next(remaining))


def with_schedules(optimizer: Optimizer, rate: Callable[..., object]) -> Optimizer:
    """A copy of what `with_hyperparameters` made, whose schedules call `rate(schedule, step)`."""

    def visit(value: Any) -> object:
        if isinstance(value, Optimizer):
            return _with_attributes(value, {n: visit(v) for n, v in attributes(value).items()})
        if isinstance(value, tuple | list):
            return _like(value, list(map(visit, value)))
        return functools.partial(rate, value) if isinstance(value, Overridable) else value

    return cast(Optimizer, visit(optimizer))


def with_group(
    optimizer: Optimizer, pattern: str, change: Callable[[Optimizer], Optimizer]
) -> Optimizer:
    """A copy in which `change` has replaced the rule of each group that has this pattern."""
    known = [p for part in parts_of(optimizer) if isinstance(part, Groups) for p in part.patterns]
    if pattern not in known:
        has = f"Its groups are {known}." if known else "Make groups with optim.groups."
        raise ArgumentError(f"adjust: the optimiser has no group {pattern!r}. {has}")

    def visit(value: Any) -> Any:
        if isinstance(value, Groups):
            pairs = zip(value.patterns, value.rules, strict=True)
            rules = [change(rule) if own == pattern else visit(rule) for own, rule in pairs]
            return dataclasses.replace(value, rules=tuple(rules))
        if isinstance(value, Optimizer):
            return _with_attributes(value, {n: visit(v) for n, v in attributes(value).items()})
        return _like(value, list(map(visit, value))) if isinstance(value, tuple | list) else value

    return visit(optimizer)


def adjusted(optimizer: Optimizer, changes: Mapping[str, Any]) -> Optimizer:
    """A validated copy in which each name has its new value, in every link that has the name.

    Its `hyperparameters` have the same paths and types, so a step that was recorded for
    `optimizer` serves it too, unless a new value is a schedule.
    """
    known: dict[str, None] = {}
    result = _adjust(optimizer, changes, known)
    for name in changes:
        if name not in known:
            raise ArgumentError(
                f"adjust: the optimiser has no hyperparameter {name!r} that can be changed. "
                f"It has {list(known)}."
            )
    return result


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_schedule(name: str, value: Any) -> bool:
    return name == "lr" and callable(value)


def _is_count(owner: Optimizer, name: str, value: Any) -> bool:
    """Whether a number is an integer by intent, unlike the 0 in `momentum: float = 0`."""
    field = getattr(owner, "__dataclass_fields__", {}).get(name)
    declared_float = name == "lr" or (field is not None and "float" in str(field.type))
    return isinstance(value, numbers.Integral) and not declared_float


def _adjustable(owner: Optimizer) -> dict[str, object]:
    fields = getattr(owner, "__dataclass_fields__", {})
    fixed = {name for name, field in fields.items() if field.metadata == FIXED}
    return {name: value for name, value in attributes(owner).items() if name not in fixed}


def _with_attributes(optimizer: Optimizer, values: Mapping[str, Any]) -> Optimizer:
    result = copy.copy(optimizer)
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def _like(sequence: Any, items: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


def _map_numbers(owner: Optimizer, prefix: str, function: Callable[[str, Any], Any]) -> Optimizer:
    def visit(name: str, value: Any, path: str) -> Any:
        if isinstance(value, Optimizer):
            return _map_numbers(value, f"{path}.", function)
        if isinstance(value, tuple | list):
            return _like(value, [visit(name, item, f"{path}.{i}") for i, item in enumerate(value)])
        if isinstance(value, Overridable):
            return Overridable(value.schedule, function(path, value.override))
        if _is_schedule(name, value):
            return Overridable(value, function(path, SCHEDULED))
        if _is_number(value):
            return function(path, int(value) if _is_count(owner, name, value) else float(value))
        return value

    mapped = {name: visit(name, value, prefix + name) for name, value in _adjustable(owner).items()}
    return _with_attributes(owner, mapped)


def _adjust(node: Any, changes: Mapping[str, Any], known: dict[str, None]) -> Any:
    if isinstance(node, tuple | list):
        items = [_adjust(item, changes, known) for item in node]
        return node if all(a is b for a, b in zip(items, node, strict=True)) else _like(node, items)
    if not isinstance(node, Optimizer):
        return node
    new = {}
    for name, old in _adjustable(node).items():
        parts = old if isinstance(old, tuple | list) and old else [old]
        if _is_schedule(name, old) or all(map(_is_number, parts)):
            known[name] = None
            if name in changes:
                new[name] = _replacement(node, name, old, changes[name])
        elif (inner := _adjust(old, changes, known)) is not old:
            new[name] = inner
    if not new:
        return node
    if dataclasses.is_dataclass(node):
        arguments = {field.name for field in dataclasses.fields(node) if field.init}
        if arguments.issuperset(new):
            return dataclasses.replace(node, **new)  # This runs the class's own validation.
    return _with_attributes(node, new)


def _replacement(owner: Optimizer, name: str, old: Any, new: Any) -> Any:
    if _is_schedule(name, new):
        return new
    if _is_schedule(name, old):
        schedule = old.schedule if isinstance(old, Overridable) else old
        return Overridable(schedule, checked_number(owner, name, new))
    if isinstance(old, tuple | list):
        if not isinstance(new, tuple | list) or len(new) != len(old):
            raise ArgumentTypeError(f"adjust: {name} must be {len(old)} numbers, got {new!r}.")
        return _like(old, [_replacement(owner, name, *pair) for pair in zip(old, new, strict=True)])
    number = checked_number(owner, name, new, -math.inf, math.inf, "[]")
    if not _is_count(owner, name, old):
        return number
    if not number.is_integer():
        raise ArgumentTypeError(
            f"adjust: {name} is an integer, got {new!r}. If it can be a fraction, declare it float."
        )
    return int(new)
