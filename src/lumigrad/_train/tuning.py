"""An optimiser with the changes that were made to it while it trained."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .._core import trees
from .._core.errors import ArgumentError
from .._core.tracebacks import warn
from ..optim import Accumulate, Optimizer, Rprop
from ..optim._entries import Tree
from ..optim._groups import Groups
from ..optim._hyperparameters import adjusted, hyperparameters, with_group, with_hyperparameters
from ..optim._links import Chain
from ..optim._optimizer import links_of, parts_of, rate_at

Rates = float | dict[str, "Rates"] | None


@dataclass(frozen=True)
class Tuning:
    """`restore` takes the optimiser from the constructor and the later changes from the file, so
    the two are kept apart."""

    first: Optimizer  # as the TrainState was given it
    present: Optimizer
    # New schedules cannot be saved. Each is listed, in order, with its group if it has one.
    schedules: tuple[tuple[str | None, Mapping[str, object]], ...] = ()
    by_name: Mapping[str, object] = field(default_factory=dict)  # numbers for the whole optimiser
    paths: frozenset[str] = frozenset()  # of the hyperparameters that were changed one by one

    def adjusted(self, group: str | None, changes: Mapping[str, object]) -> Tuning:
        schedules = {name: value for name, value in changes.items() if callable(value)}
        new = dataclasses.replace(self, present=_adjusted(self.present, group, changes))
        if schedules:
            earlier = [pair for pair in self.schedules if pair[0] != group]
            new = dataclasses.replace(new, schedules=(*earlier, (group, schedules)))
        if group is None:
            numbers = {n: v for n, v in {**self.by_name, **changes}.items() if not callable(v)}
            return dataclasses.replace(new, by_name=numbers)
        before, after = hyperparameters(self.present), hyperparameters(new.present)
        changed = {path for path in after if after[path] != before.get(path)}
        return dataclasses.replace(new, paths=self.paths | changed)

    def scaled(self, factor: float) -> Tuning:
        """With every learning rate times `factor`, those of schedules included."""
        rates = {p: v for p, v in hyperparameters(self.present).items() if p.split(".")[-1] == "lr"}
        if not rates:
            raise ArgumentError(f"{self.present!r} has no learning rate `lr` to reduce.")
        return self._with_numbers({path: factor * rate for path, rate in rates.items()})

    def _with_numbers(self, by_path: Mapping[str, float]) -> Tuning:
        numbers = hyperparameters(self.present)
        if unknown := by_path.keys() - numbers.keys():
            raise ArgumentError(f"the optimiser has no hyperparameter {min(unknown)!r}.")
        present = with_hyperparameters(self.present, (numbers | dict(by_path)).values())
        return dataclasses.replace(self, present=present, paths=self.paths | set(by_path))

    def notes(self) -> dict[str, object]:
        """What a checkpoint keeps, as Python's numbers, which add no tensors to the file."""
        numbers = hyperparameters(self.present)
        return {
            "adjusted": trees.map_leaves(float, dict(self.by_name)),
            "by_path": {path: numbers[path] for path in sorted(self.paths)},
        }

    def restored(self, notes: Mapping[str, Tree]) -> Tuning:
        """The first optimiser, with this run's new schedules and the numbers of a checkpoint."""
        tuning = Tuning(self.first, self.first)
        for group, schedules in self.schedules:
            tuning = tuning.adjusted(group, schedules)
        own = hyperparameters(tuning.present)
        tuning = tuning.adjusted(None, notes["adjusted"])
        # A rate of -x means x times the schedule's. It is dropped if this run has no schedule.
        by_path = {
            path: number
            for path, number in notes.get("by_path", {}).items()
            if not (path.split(".")[-1] == "lr" and number < 0 <= own.get(path, -1))
        }
        return tuning._with_numbers(by_path) if by_path else tuning


def warn_of_idle_rates(before: Optimizer, after: Optimizer) -> None:
    """Once a step has been taken, warn of a changed rate that only the first step reads."""
    old, new = ([p.lr for p in parts_of(each) if isinstance(p, Rprop)] for each in (before, after))
    if old != new:
        warn(
            "Rprop's lr is only its first step size, so changing it during training has no effect. "
            "Rprop adapts each step size by itself. To limit them, use "
            "ts.adjust(step_sizes=(least, most))."
        )


def _adjusted(optimizer: Optimizer, group: str | None, changes: Mapping[str, object]) -> Optimizer:
    change = functools.partial(adjusted, changes=changes)
    return change(optimizer) if group is None else with_group(optimizer, group, change)


def current_rates(optimizer: Optimizer, opt_state: Tree, step: int) -> Rates:
    """The rate of the next update: that of the first link which has one, or of each group."""
    if hasattr(optimizer, "lr"):
        return rate_at(optimizer.lr, step)
    if isinstance(optimizer, Groups) and opt_state is not None:
        pairs = zip(optimizer.patterns, optimizer.rules, strict=True)
        rates = {pattern: current_rates(rule, opt_state[pattern], step) for pattern, rule in pairs}
        return rates if any(rate is not None for rate in rates.values()) else None
    links = links_of(optimizer)
    states = [None] * len(links)  # where a user's wrapper keeps them is unknown
    if isinstance(optimizer, Accumulate) and opt_state is not None:
        states, step = [opt_state["inner"]], int(np.asarray(opt_state["step"]))
    elif isinstance(optimizer, Chain) and opt_state is not None:
        states = opt_state
    found = (current_rates(link, state, step) for link, state in zip(links, states, strict=True))
    return next((rate for rate in found if rate is not None), None)
