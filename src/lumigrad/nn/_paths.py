"""Naming the layer in which an error arose, by its path in the model.

A layer does not know where it sits in a model, and may sit in several places. So each thread keeps
a stack of the layers that are running. Every layer's methods push onto it, which is how a path also
leads through containers that users wrote.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Protocol, TypeAlias

from .._core.tracebacks import add_place
from ._entries import child_entry


class AnyLayer(Protocol):
    """A `Layer`, as the modules that its class imports see it."""

    def _named_children(self) -> Iterator[tuple[str, AnyLayer]]: ...


# A running layer, the state that it was given, and the name that its parent has for it. A name of
# None is looked up among the parent's children, where the state tells apart the places of a layer
# that is there twice. It is a plain tuple because every eager call of a layer makes one.
Call: TypeAlias = tuple[AnyLayer, object, str | None]


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []  # the outermost first


this_thread = _ThisThread()


@contextlib.contextmanager
def running(layer: AnyLayer, name: str | None = None) -> Iterator[None]:
    """A context in which `layer` is on the stack. An error that leaves it gets the layer's path."""
    this_thread.calls.append((layer, None, name))
    try:
        yield
    except Exception as error:
        add_layer_path(error)
        raise
    finally:
        this_thread.calls.pop()


def add_layer_path(error: Exception) -> None:
    """Put the running layer's path before the message, unless a layer inside it has done so."""
    if "layer" not in vars(error):
        where = vars(error)["layer"] = running_layer()
        add_place(error, where)


def running_layer() -> str:
    """The path and class of the innermost running layer, as in "body.layer_1 (Dense)"."""
    (current, current_state, _), *inner = this_thread.calls
    path: list[str] = []
    for layer, state, name in inner:
        if layer is not current:  # A layer may call its own methods, or its base's.
            path += [name] if name else _looked_up_name(layer, state, current, current_state)
            current, current_state = layer, state
    kind = type(current).__name__
    return f"{'.'.join(path)} ({kind})" if path else kind


def _looked_up_name(
    layer: AnyLayer, state: object, parent: AnyLayer, parent_state: object
) -> list[str]:
    """The name that `parent` has for `layer`, as a list that is empty if it has none."""
    names = [name for name, child in parent._named_children() if child is layer]
    if len(names) > 1 and isinstance(parent_state, dict):
        names = [name for name in names if child_entry(parent_state, name) is state] or names
    return ["|".join(names)] if names else []
