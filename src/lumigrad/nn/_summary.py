"""A model as text: its tree, with the number of parameters in each branch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator

import numpy as np

from .._core import trees
from .._core.typing import Params
from ._entries import child_entry
from ._paths import AnyLayer


def summary(model: AnyLayer, params: Params) -> str:
    rows = list(_rows(model, params, "", 0))
    width = max((len(text) for text, count in rows if count), default=0)
    return "\n".join(
        f"{text:{width}}  # {count:,} parameter{'s' * (count != 1)}" if count else text
        for text, count in rows
    )


def _rows(layer: AnyLayer, params: Params, label: str, depth: int) -> Iterator[tuple[str, int]]:
    indent = "  " * depth
    count = sum(np.size(leaf) for leaf in trees.leaves(params))
    children = list(layer._named_children())
    opening = f"{indent}{label}{type(layer).__name__}("
    settings = _settings(layer, {path.partition(".")[0] for path, _ in children})
    if not children:
        yield f"{opening}{settings})", count
        return
    yield opening + settings, count
    for name, child in children:
        yield from _rows(child, child_entry(params, name), f"{name}: ", depth + 1)
    yield f"{indent})", 0


def _settings(layer: object, children: Collection[str]) -> str:
    """The fields that are not among `children` and differ from their defaults."""
    parts = []
    for field in dataclasses.fields(layer) if dataclasses.is_dataclass(layer) else ():
        value = getattr(layer, field.name, None)
        if not field.repr or field.name in children:
            continue
        if field.default is dataclasses.MISSING:
            parts.append(_text(value))
        elif _text(value) != _text(field.default):
            parts.append(f"{field.name}={_text(value)}")
    return ", ".join(parts)


def _text(value: object) -> str:
    if isinstance(value, functools.partial):
        value = value.func
    return getattr(value, "__name__", None) or repr(value)
