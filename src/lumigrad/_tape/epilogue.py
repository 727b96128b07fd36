"""The end of a replay: from an executable's outputs to all that the plain call leaves behind."""

from __future__ import annotations

import dataclasses
from enum import Enum

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._autodiff.buffers import StridedPart
from .._core import Shape, Value, trees
from .._core.typing import Operand, Tree
from .._executors.accelerator import value_of
from .._numpy_api import Traced, TracedArray, View, is_numeric, unwrap
from .._numpy_api.series import TracedSeries
from .arguments import known_container
from .buffers import Buffers
from .call import TracedCall
from .codegen import FunctionBuilder
from .contents import constant_token
from .objects import is_frozen_dataclass
from .refusal import Unrecordable
from .watch import Watch


class Epilogue:
    """Divides a traced call's effects between the executable and generated Python.

    The executable returns `outputs`, and overwrites the inputs in `updates` in place. `code` is the
    function `finish(nodes, outputs, captured)`. From the call's arguments, those outputs and the
    watch's objects, it makes the remaining edits to the arguments and builds the result.
    """

    def __init__(self, call: TracedCall, watch: Watch) -> None:
        self.outputs: list[Value] = []
        self.updates: dict[int, Value] = {}  # by the index of the input
        self.code = FunctionBuilder("nodes, outputs, captured")
        self.replaces_buffers = False
        self._call, self._watch = call, watch
        # Nodes 0 and 1 are `args` and `kwargs` themselves, which the function never sees.
        self._names = {id(item): f"nodes[{p}]" for p, item in enumerate(call.traced) if p > 1}
        self._named: list[object] = []  # keeps alive the objects whose ids are in `_names`
        self._write_arrays()
        self._assign_buffers()
        self._refill_containers()
        self.code.add(f"return {self._expression(call.result, 0)}")

    def _write_arrays(self) -> None:
        call = self._call
        for position in call.written:
            value = call.traced[position].value
            if position in call.overlapping:  # an executable's updates must not overlap
                self.code.add(f"nodes[{position}][...] = {self._output(value)}")
            else:
                self.updates[call.arguments.first_input[position]] = value

    def _assign_buffers(self) -> None:
        call = self._call
        for position, first in call.arguments.first_input.items():
            buffers = call.traced[position]
            if type(buffers) is not Buffers:
                continue
            if buffers.layout is call.arguments.values[position].layout:
                pairs = enumerate(buffers.values, start=first)
                self.updates |= {
                    index: new for index, new in pairs if new is not call.inputs[index]
                }
            else:  # arrays of other types cannot be written in place
                parts = ", ".join(map(self._output, buffers.values))
                line = f"nodes[{position}].assign({{}}, [*map({{}}, [{parts}])])"
                self.code.add(line, buffers.layout, value_of)
                self.replaces_buffers = True

    def _refill_containers(self) -> None:
        for position in self._call.edited:
            container = self._call.traced[position]
            children, extra = known_container(type(container)).split(container)
            parts = ", ".join([self._expression(child, 0) for child in children])
            self.code.add(f"{{}}(nodes[{position}], {{}}, [{parts}])", _refill, extra)

    def _output(self, value: Value) -> str:
        self.outputs.append(value)
        return f"outputs[{len(self.outputs) - 1}]"

    def _expression(self, item: Tree, depth: int) -> str:
        """Code that gives what `item` stands for. An object that occurs twice is built once."""
        if constant_token(item) is not None:
            return self.code.constant(item)
        if id(item) not in self._names:
            expression = self._new_expression(item, depth)
            self._named.append(item)
            name = self._names[id(item)] = f"r{len(self._named)}"
            self.code.add(f"{name} = {expression}")
        return self._names[id(item)]

    def _new_expression(self, item: Tree, depth: int) -> str:
        kind, constant = type(item), self.code.constant
        if id(item) in self._watch.positions:
            return f"captured[{self._watch.positions[id(item)]}]"
        if isinstance(item, TracedSeries):
            raise Unrecordable(
                "its result holds a Series, which a replay cannot make anew",
                "Call .to_numpy() on the Series that it uses.",
            )
        if isinstance(item, TracedArray):
            return self._view_of_argument(item.cell_view) or self._output(item.value)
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
        """If `view` looks into an argument, code that takes the same view of the real one."""
        for position in self._call.arguments.first_input:
            owner = self._call.traced[position]
            whole = isinstance(owner, TracedArray) and position not in self._call.overlapping
            whole = whole and position not in self._call.strided
            if whole and owner.cell_view.cell is view.cell and 0 not in view.shape:
                place = self.code.constant(
                    (view.shape, view.offset, view.strides, view.writeable, view.dtype)
                )
                return f"{self.code.constant(_view)}(nodes[{position}], *{place})"
        return None


def _is_immutable(item: Tree) -> bool:
    """Whether one object can be the result of every call: an enum member, a layer, a slice."""
    if isinstance(item, Enum) or constant_token(item) is not None:
        return True
    if getattr(item, "__lumigrad_watch__", None) == ():  # one of ours with no mutable part
        return True
    if isinstance(item, slice):
        return _is_immutable((item.start, item.stop, item.step))
    if is_frozen_dataclass(item):
        return _is_immutable(tuple(getattr(item, f.name) for f in dataclasses.fields(item)))
    return isinstance(item, tuple | frozenset) and all(map(_is_immutable, item))


def _view(
    array: Operand, shape: Shape, offset: int, strides: Shape, writeable: bool, dtype: np.dtype
) -> Operand:
    """The part of `array` that a traced view showed: a view of it, if its elements lie evenly."""
    flat = array.reshape(-1)
    if flat.dtype != dtype:  # the real or imaginary parts of a complex array
        flat = (flat if flat.flags.c_contiguous else flat.copy()).view(dtype)
    if isinstance(flat, TracedArray):
        view = StridedPart(shape, offset, strides).view(flat.cell_view)
        return TracedArray(view._replace(writeable=writeable), dtype)
    steps = [stride * flat.strides[0] for stride in strides]
    return as_strided(flat[offset:], shape, steps, writeable=writeable)


def _refill(container: Tree, extra: object, children: list[Tree]) -> None:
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
