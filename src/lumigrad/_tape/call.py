"""Runs a function on traced stand-ins for its arguments, and finds what it did to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import Shape, Value
from .._core.typing import Function, Operand
from .._numpy_api import (
    TracedArray,
    TracedScalar,
    View,
    order_uses,
    uneven_strides,
)
from .arguments import Arguments, Role, is_editable, known_container
from .buffers import Buffers
from .objects import label_text
from .refusal import Unrecordable
from .sharing import SEPARATE, Sharing, sharing_of
from .watch import Watch


class Preconditions(NamedTuple):
    """What a recording assumes about how its arguments lie in memory. Only a function that writes
    to them, compares their identities or looks at their order has any. The integers are positions.
    """

    arrays: tuple[int, ...]
    editable: tuple[int, ...]
    written: tuple[int, ...]
    sharing: Sharing
    strides: tuple[tuple[int, Shape], ...]  # of the arrays whose order in memory may show

    def hold_for(self, values: Sequence[Operand], watch: Watch) -> bool:
        return (
            sharing_of(values, self.arrays, self.editable) == self.sharing
            and _captured_overlap(values, self.written, watch) is None
            and not (self.strides and any(values[p].strides != steps for p, steps in self.strides))
        )


def _captured_overlap(
    values: Sequence[Operand], written: Sequence[int], watch: Watch
) -> str | None:
    """The name of a captured array that shares memory with a written argument, if there is one."""
    for position in written:
        array = values[position]
        if isinstance(array, TracedArray):
            labels = (label for label, cell in watch.cells if cell is array.cell_view.cell)
        else:
            labels = (label for label, other in watch.arrays if np.shares_memory(array, other))
        for label in labels:
            return label_text(label)
    return None


def trace_call(
    function: Function, arguments: Arguments, watch: Watch, inputs: list[Value]
) -> tuple[TracedCall, Preconditions | None]:
    """Most functions only read their arguments, and one recording then serves however those lie in
    memory. So the first attempt takes them as separate and contiguous. If the function turns out to
    depend on that, it runs again on stand-ins with the true overlaps and strides."""
    nodes, values = arguments.nodes, arguments.values
    arrays = tuple([p for p, node in enumerate(nodes) if node.role is Role.ARRAY])
    editable = tuple([p for p, node in enumerate(nodes) if p > 1 and is_editable(node)])
    sharing = sharing_of(values, arrays, editable)
    identity = watch.vocabulary.compares_identity and len(arrays + editable) > 1
    separate = SEPARATE._replace(read_only=sharing.read_only)
    call = TracedCall(function, arguments, inputs, sharing if identity else separate)
    changes = bool(call.written or call.edited)
    # Strides show if it looks at them, or writes through a reshape or a ravel. A result inherits
    # its operands' order, so a look at any array's order may depend on any argument's.
    ordered = [p for p in arrays if call.uses_order or (changes and call.flattens(p))]
    strided = [p for p in ordered if not values[p].flags.c_contiguous]
    if strided or (changes and call.sharing != sharing):
        call = TracedCall(function, arguments, inputs, sharing, strided)
    if name := _captured_overlap(values, call.written, watch):
        raise Unrecordable(
            f"it writes to an argument that shares memory with the captured array {name}",
            "Pass both as arguments.",
        )
    strides = tuple([(position, values[position].strides) for position in ordered])
    preconditions = Preconditions(arrays, editable, call.written, sharing, strides)
    return call, preconditions if changes or identity or ordered else None


class TracedCall:
    """One run of the function. `traced` has the stand-in for each position. `written` lists the
    arrays that it wrote to, and `edited` the containers whose children it replaced."""

    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        inputs: list[Value],
        sharing: Sharing,
        strided: Sequence[int] = (),
    ) -> None:
        self.sharing, self.strided = sharing, strided
        self.overlapping = {position for group in sharing.overlaps for position in group.positions}
        self.arguments, self.inputs = arguments, inputs
        self.traced = traced = self._stand_ins()
        uses = order_uses.count
        self.result = function(*traced[0], **traced[1])
        self.uses_order = order_uses.count != uses
        self.written = tuple(
            position
            for position in arguments.first_input
            if isinstance(array := traced[position], TracedArray)
            and array.cell_view.writeable
            and array.cell_view.cell.version
        )
        self.edited = [p for p in range(2, len(traced)) if self._was_edited(p)]

    def flattens(self, position: int) -> bool:
        """Whether the function took a reshape or a ravel of that array."""
        return self.traced[position].cell_view.cell.flattened

    def _stand_ins(self) -> list[Operand]:
        nodes, values, sharing = self.arguments.nodes, self.arguments.values, self.sharing
        first_input = self.arguments.first_input
        inputs = {
            p: self.inputs[first_input[p]] for p in first_input if nodes[p].role is not Role.BUFFERS
        }
        views = {p: View.of(inputs[p]).strided(uneven_strides(values[p])) for p in self.strided}
        for group in sharing.overlaps:
            shared = group.views([inputs[position] for position in group.positions])
            views.update(zip(group.positions, shared, strict=True))
        traced = list(values)
        firsts = dict(sharing.repeats)
        made: dict[int, Operand] = {}  # an object that is passed twice gets one stand-in
        for position in reversed(range(len(nodes))):  # children before their containers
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
                own = self.inputs[first_input[position] :][: len(given.values)]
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
        node, before = self.arguments.nodes[position], self._children[position]
        if not is_editable(node):
            return False
        children, extra = known_container(node.kind).split(self.traced[position])
        return extra != node.detail or list(map(id, children)) != list(map(id, before))
