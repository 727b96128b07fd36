"""A model as text: its tree, with the number of parameters in each branch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core import trees
from ._layer import Layer, children, holds_layers, initial
from ._paths import child_entry


def summary(model: Layer) -> str:
    params = initial(model, "init_params", np.random.default_rng(0))
    rows = list(_rows(model, params, "", 0))
    width = max((len(text) for text, count in rows if count), default=0)
    return "\n".join(
        f"{text:{width}}  # {count:,} parameter{'s' * (count != 1)}" if count else text
        for text, count in rows
    )


def _rows(layer: Layer, params: Any, label: str, depth: int) -> Iterator[tuple[str, int]]:
    indent = "  " * depth
    count = sum(np.size(leaf) for leaf in trees.leaves(params))
    opening, settings = f"{indent}{label}{type(layer).__name__}(", _settings(layer)
    below = list(children(layer))
    if not below:
        yield f"{opening}{settings})", count
        return
    yield opening + settings, count
    for name, child in below:
        yield from _rows(child, child_entry(params, name), f"{name}: ", depth + 1)
    yield f"{indent})", 0


def _settings(layer: Any) -> str:
    """The fields that are not children and differ from their defaults."""
    parts = []
    for field in dataclasses.fields(layer) if dataclasses.is_dataclass(layer) else ():
        value = getattr(layer, field.name, None)
        if not field.repr or holds_layers(value):
            continue
        if field.default is dataclasses.MISSING:
            parts.append(_text(value))
        elif _text(value) != _text(field.default):
            parts.append(f"{field.name}={_text(value)}")
    return ", ".join(parts)


def _text(value: Any) -> str:
    if isinstance(value, functools.partial):
        value = value.func
    return getattr(value, "__name__", None) or repr(value)
