"""What training needs to know about an optimiser, apart from its rule."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import ArgumentTypeError
from .._core.typing import Tree
from ..optim import Optimizer
from ..optim._groups import Groups
from ..optim._hyperparameters import hyperparameters, with_hyperparameters
from ..optim._matrices import MatrixRule
from ..optim._optimizer import is_ours, links_of, parts_of
from .objectives import describe
from .packing import Packed, pack


def call_update(optimizer: Optimizer, *arguments: object) -> Sequence[Tree]:
    result = optimizer.update(*arguments)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentTypeError(
            f"{type(optimizer).__name__}.update must return (updates, opt_state), got "
            f"{describe(result)}."
        )
    return result


def packed_hyperparameters(optimizer: Optimizer) -> Packed:
    return pack(tuple(hyperparameters(optimizer).values()), "hyperparameters")


def without_numbers(optimizer: Optimizer) -> Optimizer:
    """The optimiser with zeros for its hyperparameters, so that a tape sees the same one whatever
    they are."""
    return with_hyperparameters(optimizer, [0] * len(hyperparameters(optimizer)))


def kind_of(optimizer: Optimizer) -> str:
    """The optimiser's class and those inside it, such as Chain(ClipNorm, Adam)."""
    inner = ", ".join(map(kind_of, links_of(optimizer)))
    return type(optimizer).__name__ + (f"({inner})" if inner else "")


def goes_by_entry(optimizer: Optimizer) -> bool:
    """Whether some rule in it needs the names or the shapes of the entries."""
    return any(isinstance(part, Groups | MatrixRule) for part in parts_of(optimizer))


def is_self_contained(item: object) -> bool:
    """Whether an optimiser, with its links and schedules, reaches nothing that can change."""
    if isinstance(item, tuple):
        return all(map(is_self_contained, item))
    if is_ours(item):
        return is_self_contained(tuple(vars(item).values()))
    return item is None or isinstance(item, int | float | str)
