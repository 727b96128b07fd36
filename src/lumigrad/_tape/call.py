"""Records one call of a user's function: its results, and what it does to its arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._autodiff.buffers import StridedPart
from .._core import Shape, Value, trees
from .._executors.accelerator import value_of
from .._numpy_api import (
    Traced,
    TracedArray,
    TracedScalar,
    View,
    is_numeric,
    order_uses,
    uneven_strides,
    unwrap,
)
from .._numpy_api.series import TracedSeries
from .arguments import Arguments, Role, is_editable, known_container
from .buffers import Buffers
from .contents import constant_token
from .objects import is_frozen_dataclass, spell
from .refusal import Unrecordable
from .sharing import SEPARATE, Sharing, sharing_of
from .source import Source
from .watch import Watch


class Demands(NamedTuple):
    """What a recording that writes, or compares identities, assumes about the arguments."""

    arrays: tuple[int, ...]
    editable: tuple[int, ...]
    written: tuple[int, ...]
    sharing: Sharing
    strides: tuple[tuple[int, Shape], ...]  # of the arrays whose order in memory may show

    def are_met(self, values: Sequence[Any], watch: Watch) -> bool:
        return (
            sharing_of(values, self.arrays, self.editable) == self.sharing
            and _captured_overlap(values, self.written, watch) is None
            and not (self.strides and any(values[p].strides != steps for p, steps in self.strides))
        )


class Outcome(NamedTuple):
    """What a recorded call gives. `updates` overwrites inputs, by position. `source` is the code of
    `finish(nodes, outputs, captured objects)`, which does the rest and gives the call's result."""

    outputs: list[Value]
    updates: dict[int, Value]
    source: Source
    demands: Demands | None
    replaces_buffers: bool


def _captured_overlap(values: Sequence[Any], written: Sequence[int], watch: Watch) -> str | None:
    for position in written:
        array = values[position]
        if isinstance(array, TracedArray):
            labels = (label for label, cell in watch.cells if cell is array.view.cell)
        else:
            labels = (label for label, other in watch.arrays if np.shares_memory(array, other))
        for label in labels:
            return spell(label)
    return None


def record_call(
    function: Callable[..., Any], arguments: Arguments, watch: Watch, inputs: list[Value]
) -> Outcome:
    nodes, values = arguments.nodes, arguments.values
    arrays = tuple([p for p, node in enumerate(nodes) if node.role is Role.ARRAY])
    editable = tuple([p for p, node in enumerate(nodes) if p > 1 and is_editable(node)])
    sharing = sharing_of(values, arrays, editable)
    identity = watch.vocabulary.compares_identity and len(arrays + editable) > 1
    # Most functions only read, and one recording then serves however their arguments overlap.
    separate = SEPARATE._replace(read_only=sharing.read_only)
    call = _Call(function, arguments, watch, inputs, sharing if identity else separate)
    changes = bool(call.written or call.edited)
    # Nor do their strides matter, unless it looks at them or may write through a reshape or a
    # ravel. What it computes from an argument inherits that one's order, so any may be the cause.
    ordered = [p for p in arrays if call.uses_order or (changes and call.flattens(p))]
    strided = [p for p in ordered if not values[p].flags.c_contiguous]
    if strided or (changes and call.sharing != sharing):
        call = _Call(function, arguments, watch, inputs, sharing, strided)
    if name := _captured_overlap(values, call.written, watch):
        raise Unrecordable(
            f"it writes to an argument that shares memory with the captured array {name}",
            "Pass both as arguments.",
        )
    strides = tuple([(position, values[position].strides) for position in ordered])
    demands = Demands(arrays, editable, call.written, sharing, strides)
    return call.outcome(demands if changes or identity or ordered else None)


class _Call:
    """Runs the function on traced stand-ins for the arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        watch: Watch,
        inputs: list[Value],
        sharing: Sharing,
        strided: Sequence[int] = (),
    ) -> None:
        self.sharing, self._strided = sharing, strided
        self._overlapping = {position for group in sharing.overlaps for position in group.positions}
        self._arguments, self._watch, self._inputs = arguments, watch, inputs
        self._traced = traced = self._stand_ins()
        uses = order_uses.count
        self._result = function(*traced[0], **traced[1])
        self.uses_order = order_uses.count != uses
        self.written = tuple(
            position
            for position in arguments.places
            if isinstance(array := traced[position], TracedArray)
            and array.view.writeable
            and array.view.cell.version
        )
        self.edited = [p for p in range(2, len(traced)) if self._was_edited(p)]
        self._source = Source("nodes, outputs, captured")
        self._outputs: list[Value] = []
        self._names = {id(item): f"nodes[{p}]" for p, item in enumerate(traced) if p > 1}
        self._made: list[Any] = []  # keeps alive the objects whose ids are in `_names`

    def flattens(self, position: int) -> bool:
        return self._traced[position].view.cell.flattened

    def _stand_ins(self) -> list[Any]:
        nodes, values, sharing = self._arguments.nodes, self._arguments.values, self.sharing
        places = self._arguments.places
        inputs = {p: self._inputs[places[p]] for p in places if nodes[p].role is not Role.BUFFERS}
        views = {p: View.of(inputs[p]).strided(uneven_strides(values[p])) for p in self._strided}
        for group in sharing.overlaps:
            shared = group.views([inputs[position] for position in group.positions])
            views.update(zip(group.positions, shared, strict=True))
        traced = list(values)
        firsts = dict(sharing.repeats)
        made: dict[int, Any] = {}
        for position in reversed(range(len(nodes))):
            role, kind, extra, children = nodes[position]
            first = firsts.get(position, position)
            if first in made:
                traced[position] = made[first]
            elif role is Role.CONTAINER:
                parts = [traced[child] for child in children]
                traced[position] = known_container(kind).join(kind, extra, parts)
            elif role is Role.ARRAY:
                view = views.get(position) or View.of(inputs[position])
                view = view._replace(writeable=position not in sharing.read_only)
                traced[position] = TracedArray(view, view.dtype)
            elif role is Role.BUFFERS:
                given = values[position]
                own = self._inputs[places[position] :][: len(given.values)]
                traced[position] = Buffers(given.layout, own, given.device)
            elif position in inputs:
                traced[position] = TracedScalar(inputs[position], weak=role is Role.NUMBER)
            made[first] = traced[position]
        self._children = [
            list(known_container(node.kind).split(item)[0]) if is_editable(node) else []
            for node, item in zip(nodes, traced, strict=True)
        ]
        return traced

    def _was_edited(self, position: int) -> bool:
        node, before = self._arguments.nodes[position], self._children[position]
        if not is_editable(node):
            return False
        children, extra = known_container(node.kind).split(self._traced[position])
        return extra != node.detail or list(map(id, children)) != list(map(id, before))

    def outcome(self, demands: Demands | None) -> Outcome:
        source, traced = self._source, self._traced
        places, updates, replaces_buffers = self._arguments.places, {}, False
        for position in self.written:
            if position in self._overlapping:
                source.add(f"nodes[{position}][...] = {self._output(traced[position].value)}")
            else:
                updates[places[position]] = traced[position].value
        for position in [p for p in places if type(traced[p]) is Buffers]:
            buffers = traced[position]
            if buffers.layout is self._arguments.values[position].layout:
                pairs = enumerate(buffers.values, start=places[position])
                updates |= {place: new for place, new in pairs if new is not self._inputs[place]}
            else:  # arrays of other types cannot be written in place
                parts = ", ".join(map(self._output, buffers.values))
                line = f"nodes[{position}].assign({{}}, [*map({{}}, [{parts}])])"
                source.add(line, buffers.layout, value_of)
                replaces_buffers = True
        for position in self.edited:
            children, extra = known_container(type(traced[position])).split(traced[position])
            parts = ", ".join([self._expression(child, 0) for child in children])
            source.add(f"{{}}(nodes[{position}], {{}}, [{parts}])", _refill, extra)
        source.add(f"return {self._expression(self._result, 0)}")
        return Outcome(self._outputs, updates, source, demands, replaces_buffers)

    def _output(self, value: Value) -> str:
        self._outputs.append(value)
        return f"outputs[{len(self._outputs) - 1}]"

    def _expression(self, item: Any, depth: int) -> str:
        """Code that gives what `item` stands for. One object stays one object."""
        if constant_token(item) is not None:
            return self._source.constant(item)
        if id(item) not in self._names:
            expression = self._new_expression(item, depth)
            self._made.append(item)
            self._names[id(item)] = f"r{len(self._made)}"
            self._source.add(f"r{len(self._made)} = {expression}")
        return self._names[id(item)]

    def _new_expression(self, item: Any, depth: int) -> str:
        kind, constant = type(item), self._source.constant
        if id(item) in self._watch.positions:
            return f"captured[{self._watch.positions[id(item)]}]"
        if isinstance(item, TracedSeries):
            raise Unrecordable(
                "its result holds a Series, which a replay cannot make anew",
                "Call .to_numpy() on the Series that it uses.",
            )
        if isinstance(item, TracedArray):
            return self._view_of_argument(item.view) or self._output(item.value)
        if isinstance(item, Traced):
            return self._output(item.value) + (".item()" if item.weak else "[()]")
        if kind is np.ndarray and is_numeric(item):
            return self._output(unwrap(item))
        if kind is np.ndarray and not item.dtype.hasobject:
            return f"{constant(item.copy())}.copy()"
        container = trees.container_of(kind)
        if container is None:
            if isinstance(item, type | np.ufunc) or _is_immutable(item):
                return constant(item)
            raise Unrecordable(
                f"its result holds a {kind.__name__}, which a replay cannot make anew",
                "Return arrays and numbers, in tuples, lists, dicts or dataclasses.",
            )
        if depth > trees.MAXIMUM_DEPTH:
            raise trees.too_deep_error("jit: the result")
        children, extra = container.split(item)
        parts = [self._expression(child, depth + 1) for child in children]
        listed = "".join(f"{part}, " for part in parts)
        if kind is tuple or kind is list:
            return f"({listed})" if kind is tuple else f"[{listed}]"
        if kind is dict:
            keys = [self._expression(key, depth + 1) for key in item]
            return f"{{{', '.join(map(': '.join, zip(keys, parts, strict=True)))}}}"
        return f"{constant(container.join)}({constant(kind)}, {constant(extra)}, [{listed}])"

    def _view_of_argument(self, view: View) -> str | None:
        for position in self._arguments.places:
            owner = self._traced[position]
            whole = isinstance(owner, TracedArray) and position not in self._overlapping
            whole = whole and position not in self._strided
            if whole and owner.view.cell is view.cell and 0 not in view.shape:
                place = self._source.constant(
                    (view.shape, view.offset, view.strides, view.writeable, view.dtype)
                )
                return f"{self._source.constant(_view)}(nodes[{position}], *{place})"
        return None


def _is_immutable(item: Any) -> bool:
    """Whether one object can be the result of every call: an enum member, a layer, a slice."""
    if isinstance(item, Enum) or constant_token(item) is not None:
        return True
    if getattr(item, "__lumigrad_watch__", None) == ():  # ours, with nothing that can change
        return True
    if isinstance(item, slice):
        return _is_immutable((item.start, item.stop, item.step))
    if is_frozen_dataclass(item):
        return _is_immutable(tuple(getattr(item, f.name) for f in dataclasses.fields(item)))
    return isinstance(item, tuple | frozenset) and all(map(_is_immutable, item))


def _view(
    array: Any, shape: Any, offset: int, strides: Any, writeable: bool, dtype: np.dtype
) -> Any:
    """The part of `array` that a traced view showed: a view of it, if its elements lie evenly."""
    flat = array.reshape(-1)
    if flat.dtype != dtype:  # the real or imaginary parts of a complex array
        flat = (flat if flat.flags.c_contiguous else flat.copy()).view(dtype)
    if isinstance(flat, TracedArray):
        view = StridedPart(shape, offset, strides).view(flat.view)
        return TracedArray(view._replace(writeable=writeable), dtype)
    steps = [stride * flat.strides[0] for stride in strides]
    return as_strided(flat[offset:], shape, steps, writeable=writeable)


def _refill(container: Any, extra: Any, children: list[Any]) -> None:
    """Give a list, dict or dataclass new children in place."""
    kind = type(container)
    names = known_container(kind).names(kind, extra, len(children))
    if isinstance(container, list):
        container[:] = children
    elif isinstance(container, dict):
        container.clear()
        for key, child in zip(names, children, strict=True):
            container[key] = child
    else:
        for name, child in zip(names, children, strict=True):
            object.__setattr__(container, name, child)
