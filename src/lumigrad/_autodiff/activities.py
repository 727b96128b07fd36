"""The annotations that say how each argument of `autodiff` takes part."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Const:
    """An argument with no derivative of its own. As scratch space it still carries others'."""

    value: Any


@dataclass(frozen=True, eq=False)
class Active:
    """An argument whose derivative is returned, in reverse mode."""

    value: Any


@dataclass(frozen=True, eq=False)
class Duplicated:
    """An argument whose derivative lives in `shadow`, an array or tree of the same form."""

    value: Any
    shadow: Any


@dataclass(frozen=True, eq=False)
class BatchDuplicated:
    """Like `Duplicated`, with a sequence of shadows that are all served in one pass."""

    value: Any
    shadows: Any
