"""Calling children, and naming the layer in which an error arose.

A layer does not know where it sits in a model. Its path is read off the call stack, and only
when it is needed, so it also leads through containers that users wrote.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, TypeVar, cast

from .._core.errors import ArgumentTypeError
from .._core.tracebacks import add_place, shorten_traceback
from ._layer import Layer, children

Function = TypeVar("Function", bound=Callable[..., Any])


def child_entry(tree: Any, path: str) -> Any:
    """A child's part of the parameters or the state. An empty part may be left out."""
    for name in path.split("."):
        if tree is None or name not in tree:
            return {}
        tree = tree[name]
    return tree


def call_child(name: str, layer: Layer, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
    """Call a child on its part of the parent's `params` and `state`. Returns its output and the
    parent's new state."""
    before = child_entry(state, name)
    result = layer(x, child_entry(params, name), before)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentTypeError(
            f"the child {name} ({type(layer).__name__}) must return a pair (y, state), "
            f"got {type(result).__name__}."
        )
    y, after = result
    return y, state if after is before else _with_entry(state, name, after)


def _with_entry(state: Any, path: str, value: object) -> dict[str, object]:
    name, _, rest = path.partition(".")
    inner = _with_entry(child_entry(state, name), rest, value) if rest else value
    return {**(state or {}), name: inner}


def names_errors(function: Function) -> Function:
    """Put the path of the innermost running layer before the message of any error."""

    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        try:
            return function(*args, **options)
        except Exception as error:
            _prefix_message(error)
            shorten_traceback(error)
            raise

    return cast(Function, wrapper)


def running_layer() -> str:
    """The path and class of the layer that is being called, as errors begin with."""
    return _describe(_callers(sys._getframe()))


def _callers(frame: FrameType) -> list[FrameType]:
    return [caller for caller, _ in traceback.walk_stack(frame)][::-1]


def _prefix_message(error: Exception) -> None:
    if "layer" in vars(error):
        return
    catcher, *inner = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    where = vars(error)["layer"] = _describe(_callers(catcher) + inner)
    if where:
        add_place(error, where)


def _describe(frames: Iterable[FrameType]) -> str:
    path: list[str] = []
    current: Layer | None = None
    current_state = named = None
    for frame in frames:
        code = frame.f_code
        if code is call_child.__code__:
            named = frame.f_locals["name"]
            continue
        if not code.co_argcount or code.co_varnames[0] != "self":
            continue
        layer, state = frame.f_locals.get("self"), frame.f_locals.get("state")
        if not isinstance(layer, Layer) or layer is current:
            continue
        if current is not None:
            path += [named] if named else _names_of(layer, state, current, current_state)
        current, current_state, named = layer, state, None
    if current is None:
        return ""
    kind = type(current).__name__
    return f"{'.'.join(path)} ({kind})" if path else kind


def _names_of(layer: Layer, state: Any, parent: Layer, parent_state: Any) -> list[str]:
    """The name that `parent` has for `layer`, if any. A layer used twice is told by its state."""
    names = [name for name, child in children(parent) if child is layer]
    if len(names) > 1 and isinstance(parent_state, dict):
        names = [name for name in names if child_entry(parent_state, name) is state] or names
    return ["|".join(names)] if names else []
