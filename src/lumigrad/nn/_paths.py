"""Naming the layer in which an error arose, by its path in the model.

A layer does not know where it sits in a model, and may sit in several places. So each thread keeps
a stack of the layers that are running. Every layer's methods push onto it, which is how a path also
leads through containers that users wrote.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Protocol

from .._core.tracebacks import add_place
from ._entries import child_entry


class Parent(Protocol):
    """A `Layer`, as the modules that its class imports see it."""

    def _named_children(self) -> Iterator[tuple[str, Parent]]: ...


class _Stack(threading.local):
    def __init__(self) -> None:
        self.calls: list[Running] = []  # the outermost first


_stack = _Stack()


class Running:
    """A context in which `layer` is running. An error that leaves it gets the layer's path.

    `name` is the one that the parent has for it. Without one it is looked up among the parent's
    children, where `state` tells apart the places of a layer that is there twice.
    """

    __slots__ = ("layer", "name", "state")

    def __init__(self, layer: Parent, state: object = None, name: str | None = None) -> None:
        self.layer, self.state, self.name = layer, state, name

    def __enter__(self) -> None:
        _stack.calls.append(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # The innermost layer names the error, and marks it so that the outer ones do not.
            if isinstance(error, Exception) and "layer" not in vars(error):
                where = vars(error)["layer"] = running_layer()
                add_place(error, where)
        finally:
            _stack.calls.pop()


def running_layer() -> str:
    """The path and class of the innermost running layer, as in "body.layer_1 (Dense)"."""
    parent, *inner = _stack.calls
    path: list[str] = []
    for call in inner:
        if call.layer is not parent.layer:  # A layer may call its own methods, or its base's.
            path += _name_in(parent, call)
            parent = call
    kind = type(parent.layer).__name__
    return f"{'.'.join(path)} ({kind})" if path else kind


def _name_in(parent: Running, child: Running) -> list[str]:
    """The parent's name for the child, as a list that is empty if it has none."""
    if child.name:
        return [child.name]
    names = [name for name, layer in parent.layer._named_children() if layer is child.layer]
    if len(names) > 1 and isinstance(parent.state, dict):
        names = [name for name in names if child_entry(parent.state, name) is child.state] or names
    return ["|".join(names)] if names else []
