"""An optimiser's numbers as data, so that a compiled step can take them as inputs."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from .._core import FLOAT64, ArrayType
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.options import attributes
from .._core.trees import same_sequence
from .._core.typing import Operand, Tree
from .._numpy_api import Traced, unwrap, wrap
from .._primitives.host import host_call
from .._tape.recorder import Recorder
from ._checks import checked_number
from ._groups import Groups
from ._optimizer import Optimizer, Schedule, Step, parts_of, rate_at
from ._scalars import select_scalar, weak_scalar

# The `Overridable.override` that leaves a schedule's rate as it is.
SCHEDULED = -1.0
# The metadata of a field, such as an iteration count, that decides the graph and cannot be traced.
FIXED = {"fixed": True}


@dataclass(frozen=True)
class Overridable:
    """A schedule with a number that can replace or scale it, without a new recording.

    An `override` of 0 or more is the rate. A negative one, -x, means x times the schedule's rate.
    """

    schedule: Schedule
    override: Operand

    def __call__(self, step: Step) -> float:
        if not isinstance(self.override, Traced):
            scale = -self.override
            return scale * rate_at(self.schedule, step) if scale > 0 else self.override
        tape = getattr(self.override.value, "level", None)

        def traced() -> float:
            scale = -self.override
            return select_scalar(scale > 0, scale * rate_at(self.schedule, step), self.override)

        if not isinstance(tape, Recorder):
            return traced()
        if (rate := tape.unless_numbers_needed(traced)) is not None:
            return rate
        # The schedule needs the step as a Python number, for an `if` perhaps. A guard on the step
        # would fail in every call, so the compiled code calls back to Python for the rate.
        operands = [unwrap(step), unwrap(self.override)]
        (rate,) = host_call(self._in_python, operands, [ArrayType((), FLOAT64)], "the schedule")
        return weak_scalar(wrap(rate))

    def _in_python(self, step: np.ndarray, override: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(Overridable(self.schedule, float(override))(step.item()), FLOAT64)]


def hyperparameters(optimizer: Optimizer) -> dict[str, float | int]:
    """Every number in `optimizer` by dotted path, such as "links.1.betas.0"."""
    found: dict[str, float | int] = {}
    _map_numbers(optimizer, "", found.setdefault)
    return found


def with_hyperparameters(optimizer: Optimizer, values: Iterable[Operand]) -> Optimizer:
    """A copy with `values`, in the order of `hyperparameters`. They may be traced, and are not
    validated."""
    remaining = iter(values)
    return _map_numbers(optimizer, "", lambda path, old: next(remaining))


def with_schedules(optimizer: Optimizer, rate: Callable[..., object]) -> Optimizer:
    """A copy of what `with_hyperparameters` made, whose schedules call `rate(schedule, step)`."""

    def visit(value: Tree) -> object:
        if isinstance(value, Overridable):
            return functools.partial(rate, value)
        return _map_contents(visit, value)

    return _map_contents(visit, optimizer)


def with_group(
    optimizer: Optimizer, pattern: str, change: Callable[[Optimizer], Optimizer]
) -> Optimizer:
    """A copy in which `change` has replaced the rule of each group that has this pattern."""
    known = [p for part in parts_of(optimizer) if isinstance(part, Groups) for p in part.patterns]
    if pattern not in known:
        has = f"Its groups are {known}." if known else "Make groups with optim.groups."
        raise ArgumentError(f"adjust: the optimiser has no group {pattern!r}. {has}")

    def visit(value: Tree) -> Tree:
        if isinstance(value, Groups):
            pairs = zip(value.patterns, value.rules, strict=True)
            rules = [change(rule) if own == pattern else visit(rule) for own, rule in pairs]
            return dataclasses.replace(value, rules=tuple(rules))
        return _map_contents(visit, value)

    return visit(optimizer)


def adjusted(optimizer: Optimizer, changes: Mapping[str, object]) -> Optimizer:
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


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_schedule(name: str, value: object) -> bool:
    return name == "lr" and callable(value)


def _is_count(owner: Optimizer, name: str, value: object) -> bool:
    """Whether a number is an integer by intent, unlike the 0 in `momentum: float = 0`."""
    field = getattr(owner, "__dataclass_fields__", {}).get(name)
    declared_float = name == "lr" or (field is not None and "float" in str(field.type))
    return isinstance(value, numbers.Integral) and not declared_float


def _adjustable(owner: Optimizer) -> dict[str, object]:
    fields = getattr(owner, "__dataclass_fields__", {})
    fixed = {name for name, field in fields.items() if field.metadata == FIXED}
    return {name: value for name, value in attributes(owner).items() if name not in fixed}


def _with_attributes(optimizer: Optimizer, values: Mapping[str, object]) -> Optimizer:
    result = copy.copy(optimizer)
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def _map_contents(function: Callable[[Tree], object], value: Tree) -> Tree:
    """A copy of an optimiser, tuple or list, with `function` applied to each attribute or item.
    Any other value is returned as it is."""
    if isinstance(value, Optimizer):
        return _with_attributes(value, {n: function(v) for n, v in attributes(value).items()})
    if isinstance(value, tuple | list):
        return same_sequence(value, list(map(function, value)))
    return value


def _map_numbers(
    owner: Optimizer, prefix: str, function: Callable[[str, Operand], object]
) -> Optimizer:
    def visit(name: str, value: Tree, path: str) -> Tree:
        if isinstance(value, Optimizer):
            return _map_numbers(value, f"{path}.", function)
        if isinstance(value, tuple | list):
            return same_sequence(
                value, [visit(name, item, f"{path}.{i}") for i, item in enumerate(value)]
            )
        if isinstance(value, Overridable):
            return Overridable(value.schedule, function(path, value.override))
        if _is_schedule(name, value):
            return Overridable(value, function(path, SCHEDULED))
        if _is_number(value):
            return function(path, int(value) if _is_count(owner, name, value) else float(value))
        return value

    mapped = {name: visit(name, value, prefix + name) for name, value in _adjustable(owner).items()}
    return _with_attributes(owner, mapped)


def _adjust(node: Tree, changes: Mapping[str, object], known: dict[str, None]) -> Tree:
    """`node` with the changes. The names of its hyperparameters are added to `known`."""
    if isinstance(node, tuple | list):
        items = [_adjust(item, changes, known) for item in node]
        is_unchanged = all(a is b for a, b in zip(items, node, strict=True))
        return node if is_unchanged else same_sequence(node, items)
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


def _replacement(owner: Optimizer, name: str, old: Tree, new: Tree) -> Tree:
    if _is_schedule(name, new):
        return new
    if _is_schedule(name, old):
        schedule = old.schedule if isinstance(old, Overridable) else old
        return Overridable(schedule, checked_number(owner, name, new))
    if isinstance(old, tuple | list):
        if not isinstance(new, tuple | list) or len(new) != len(old):
            raise ArgumentTypeError(f"adjust: {name} must be {len(old)} numbers, got {new!r}.")
        return same_sequence(
            old, [_replacement(owner, name, *pair) for pair in zip(old, new, strict=True)]
        )
    number = checked_number(owner, name, new, -math.inf, math.inf, "[]")
    if not _is_count(owner, name, old):
        return number
    if not number.is_integer():
        raise ArgumentTypeError(
            f"adjust: {name} is an integer, got {new!r}. If it can be a fraction, declare it float."
        )
    return int(new)
