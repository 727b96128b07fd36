"""Where the variables of one graph live while it is lowered, and when memory may be overwritten."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ... import _primitives as P
from ..._core import Node, Variable, compact, full
from ..._passes import KernelSchedule, axis_labels
from .frame import ZERO
from .launches import TRANSPOSE_WIDTH, copy_launches
from .memory import Buffer, Ref, allocate, constant_ref
from .steps import Step
from .target import Target


def is_native_dtype(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


@dataclass
class Context:
    """What all the scopes of one program share. `slots` counts the frame's slots so far."""

    target: Target
    lane_axes: dict[Variable, int]
    slots: int
    # How many of the program's first steps write no updated input, so that a signal may stop the
    # call during them.
    interruptible: int = 0
    constants: dict[tuple[Variable, int | None], Ref] = field(default_factory=dict)

    def new_slots(self, count: int) -> int:
        self.slots += count
        return self.slots - count

    def constant(self, variable: Variable, inner: int | None = None) -> Ref:
        assert variable.constant is not None
        if (variable, inner) not in self.constants:
            width = self.target.vector_bytes
            self.constants[variable, inner] = constant_ref(variable.constant, ZERO, inner, width)
        return self.constants[variable, inner]


class LoweringScope:
    """The state of lowering one graph, which is a whole program or the body of a loop or a branch.

    `outputs` stay alive to the end. `reused` are the buffers of the inputs that outputs will
    overwrite, though only after the group at position `reusable_after`. `invariant` gives, for each
    input that an enclosing loop never changes, the list of steps that run before that loop.
    """

    def __init__(
        self,
        context: Context,
        schedule: KernelSchedule,
        outputs: Iterable[Variable],
        reused: Collection[Buffer],
        reusable_after: int,
        invariant: Mapping[Variable, list[Step]],
    ) -> None:
        self.context = context
        self.target = context.target
        self.schedule = schedule
        self.steps: list[Step] = []
        self.position = -1  # of the group that is being lowered
        self.refs: dict[Variable, Ref] = {}
        # Where a variable is wanted in the end, so that its producer can write straight there.
        self.placements: dict[Variable, Ref] = {}
        # For a variable that only a `fold` reads: the overlapping windows of the fold's result,
        # which its producer can add it into.
        self.folds: dict[Variable, Ref] = {}
        # Results of `assemble` and `fold` that must be zeroed before their first piece is written.
        self.unfilled: dict[Buffer, list[Ref]] = {}
        self._invariant = invariant
        # Buffers that may be overwritten after the given position, once nothing reads them.
        self._writable_after = dict.fromkeys(reused, reusable_after)
        self.reused = set(reused)
        self._busy_until: dict[Buffer, float] = {}
        self._transposed: dict[tuple[Variable, int], Ref] = {}
        self.last_read: dict[Variable, float] = {}
        for group in schedule.groups:
            self.last_read.update(dict.fromkeys(map(schedule.source, group.inputs), group.position))
        self.last_read.update(dict.fromkeys(map(schedule.source, outputs), math.inf))

    def define(self, variable: Variable, ref: Ref) -> None:
        self.refs[variable] = ref
        self.reserve(ref, variable)

    def reserve(self, ref: Ref, variable: Variable) -> None:
        """Keep the buffer from being overwritten until the last read of `variable`."""
        until = self.last_read.get(variable, -1)
        self._busy_until[ref.buffer] = max(self._busy_until.get(ref.buffer, -1), until)

    def ref(self, variable: Variable) -> Ref:
        """Where `variable` is. A view gets its strides on first use."""
        if variable.constant is not None:
            return self.context.constant(variable)
        chain = []
        source = variable
        while source not in self.refs and source.constant is None:
            chain.append(self.schedule.views[source])
            source = chain[-1].inputs[0]
        for view in reversed(chain):
            parent = self.ref(view.inputs[0])
            self.refs[view.outputs[0]] = parent.through(view) or self._reshaped_copy(view, parent)
        return self.refs[variable]

    def _reshaped_copy(self, view: Node, parent: Ref) -> Ref:
        # A reshape that strides cannot express. The copy is never overwritten, since all views of
        # this variable share it, and so may all steps of a loop.
        (variable,) = view.outputs
        result = allocate(variable, self.context.lane_axes.get(variable), self.target.vector_bytes)
        if result.reshaped(parent.shape) is None:
            result = allocate(result)
        written = result.reshaped(parent.shape)
        assert written is not None
        self.copy(parent, written, steps=self.steps_for(view.inputs[0]))
        return result

    def steps_for(self, variable: Variable) -> list[Step]:
        """The list that takes steps which depend only on `variable`. It is outside every loop in
        which `variable` is invariant."""
        return self._invariant.get(self.schedule.source(variable), self.steps)

    def _transposable_view(self, variable: Variable, axis: int) -> tuple[Node, int] | None:
        """The view that makes `variable`, and the matching axis of the view's operand, if
        transposing that operand is no more work than transposing the view."""
        view = self.schedule.views.get(variable)
        if view is None or (view.primitive is P.slice_p and view.inputs[0].shape != variable.shape):
            return None
        own, result = axis_labels(view) or []
        label = result[axis]
        return (view, list(own).index(label)) if label is not None and label in own else None

    def contiguous_along(self, variable: Variable, axis: int | None) -> Ref:
        """`variable` with a stride of 0 or 1 along `axis`, as a transposed copy if need be."""
        ref = self.ref(variable)
        if axis is None or ref.is_contiguous_along(axis):
            return ref
        if variable.constant is not None:
            return self.context.constant(variable, axis)
        if (variable, axis) not in self._transposed:
            transposed = None
            if behind := self._transposable_view(variable, axis):
                transposed = self.contiguous_along(behind[0].inputs[0], behind[1]).through(
                    behind[0]
                )
            if transposed is None:
                transposed = allocate(variable, axis, self.target.vector_bytes)
                self.copy(ref, transposed, steps=self.steps_for(variable))
            self._transposed[variable, axis] = transposed
        return self._transposed[variable, axis]

    def elements_to_transpose(self, variable: Variable, axis: int) -> float:
        """How many elements `contiguous_along` would copy each time that the scope runs. A copy
        that is hoisted out of a loop counts for a tenth."""
        if variable.constant is not None or (variable, axis) in self._transposed:
            return 0
        if self.ref(variable).is_contiguous_along(axis):
            return 0
        if behind := self._transposable_view(variable, axis):
            return self.elements_to_transpose(behind[0].inputs[0], behind[1])
        hoisted = self.steps_for(variable) is not self.steps
        return variable.size * (0.1 if hoisted else 1)

    def readable(self, variable: Variable, axis: int | None) -> Ref:
        """`variable`, for a kernel that reads it once with `axis` in the lanes. It is transposed
        only if strided loads would cost more."""
        ref = self.ref(variable)
        if axis is None or ref.is_contiguous_along(axis):
            return ref
        cheap = self.elements_to_transpose(variable, axis) < ref.size
        return (
            self.contiguous_along(variable, axis)
            if cheap or _is_fast_to_transpose(ref, axis)
            else ref
        )

    def new(self, variable: Variable, inner: int | None = None) -> Ref:
        """A new buffer for `variable`, with the axis `inner` innermost, or by default the one that
        the layout pass chose."""
        inner = self.context.lane_axes.get(variable) if inner is None else inner
        ref = allocate(variable, inner, self.target.vector_bytes)
        self._writable_after[ref.buffer] = -1
        return ref

    def may_overwrite(self, ref: Ref, reads: Sequence[Ref] | None) -> bool:
        """Whether the current step may write to `ref`.

        It may if the buffer is dead. An elementwise kernel passes its operands as `reads`, and may
        also overwrite a buffer that dies in this step, if it reads that only through `ref` itself.
        """
        buffer = ref.buffer
        if self.position <= self._writable_after.get(buffer, math.inf):
            return False
        until = self._busy_until.get(buffer, -1)
        if reads is None or until != self.position:
            return until < self.position
        return all(read == ref for read in reads if read.buffer is buffer)

    def destination(
        self, variable: Variable, inner: int | None = None, reads: Sequence[Ref] | None = None
    ) -> Ref:
        """Where the current step should write `variable`: the place that was planned for it if that
        is usable, and else a new buffer. The step writes vectors along `inner`."""
        ref = self.placements.get(variable)
        if (
            ref is None
            or (
                inner is not None
                and not ref.is_contiguous_along(inner)
                and _is_fast_to_transpose(ref, inner)
            )
            or (ref.buffer in self.reused and not self.may_overwrite(ref, reads))
        ):
            ref = self.new(variable, inner)
        self.prepare(ref)
        return ref

    def overwritable(self, variable: Variable, result: Variable, others: Iterable[Ref]) -> Ref:
        """Memory that holds `variable`, and that the current step may change into `result`. It is a
        copy unless `variable` dies here and shares no buffer with the step's `others` operands."""
        ref = self.ref(variable)
        inner = self.context.lane_axes.get(result)
        taken = {other.buffer for other in others}
        if (
            ref.is_injective
            and ref.is_contiguous_along(inner)
            and ref.buffer not in taken
            and self.may_overwrite(ref, ())
        ):
            return ref
        copy = self.destination(result, inner)
        if copy.buffer in taken:
            copy = self.new(result)
        self.copy(ref, copy)
        return copy

    def prepare(self, ref: Ref) -> None:
        """Zero the parts of a buffer that need it, before anything else is written there."""
        for region in self.unfilled.pop(ref.buffer, ()):
            self.fill(region)

    def fill(self, ref: Ref) -> None:
        zeros = Variable(ref.shape, ref.dtype, full(ref.shape, 0, ref.dtype))
        self.copy(self.context.constant(zeros), ref)

    def copy(
        self,
        source: Ref,
        result: Ref,
        operation: str | None = None,
        steps: list[Step] | None = None,
    ) -> None:
        """Add steps for result = source, or with an `operation`, for result = operation(result,
        source)."""
        steps = self.steps if steps is None else steps
        if result.size == 0 or (source == result and operation is None):
            return
        if is_native_dtype(result.dtype):
            steps += copy_launches(self.target, source, result, operation)
            return
        assert operation is None
        # Other dtypes move as bytes.
        steps += copy_launches(self.target, _as_bytes(source), _as_bytes(result))


def _as_bytes(ref: Ref) -> Ref:
    size = ref.dtype.itemsize
    strides = (*[stride * size for stride in ref.strides], 1)
    return Ref(ref.buffer, ref.offset * size, (*ref.shape, size), strides, np.dtype(np.uint8))


def _is_fast_to_transpose(ref: Ref, axis: int) -> bool:
    """Whether both axes are long enough for the vectorised kernel to transpose `ref` so that it is
    contiguous along `axis`."""
    unit = ref.unit_axis
    return unit is not None and min(ref.shape[unit], ref.shape[axis]) >= TRANSPOSE_WIDTH


def literal_of(variable: Variable) -> int | None:
    """The value of a constant that is 0, 1 or -1 everywhere, which is written into code. Other
    constants are passed as data, so that more launches share a kernel."""
    if variable.constant is None or (data := compact(variable.constant)).size != 1:
        return None
    value = data.item()
    return int(value) if value in (1, -1) or (value == 0 and not np.signbit(float(value))) else None
