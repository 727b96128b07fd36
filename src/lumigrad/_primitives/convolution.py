"""Convolution and its two transposes.

The three are the partial derivatives of one sum over an input, a weight and an output. Each takes
two of those roles and gives the third, so the set is closed under differentiation and batching.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from .._core import ArrayType, Linear, Primitive, Shape, Value, full
from .._core.errors import GraphError
from .contraction import bilinear, contract
from .regions import pad, take_region, whole
from .shapes import move_axis, reshape
from .windows import Window, fold, unfold

# Elements added before and after each trailing axis.
Padding = tuple[tuple[int, int], ...]

# What the two leading axes of each role hold. n is the samples and g the groups; c and o are the
# input and output channels within a group.
_LAYOUTS = {"input": ("n", "gc"), "weight": ("go", "c"), "output": ("n", "go")}


class Sliding(NamedTuple):
    """How a window moves over trailing axes of these lengths, once they are padded."""

    lengths: Shape
    window: Window
    padding: Padding

    @property
    def padded_lengths(self) -> Shape:
        return tuple(n + sum(pair) for n, pair in zip(self.lengths, self.padding, strict=True))

    @property
    def counts(self) -> Shape:
        return self.window.counts(self.padded_lengths)

    def windows(self, x: Value, fill: Value = 0) -> Value:
        """(..., *lengths) -> (..., *counts, *window.size)"""
        leading = ((0, 0),) * (len(x.shape) - len(self.lengths))
        return unfold(pad(x, leading + self.padding, fill), self.window)

    def overlaid(self, windows: Value) -> Value:
        """The transpose of `windows`."""
        padded = fold(windows, self.window, self.padded_lengths)
        inner = [range(b, b + n) for n, (b, _) in zip(self.lengths, self.padding, strict=True)]
        return take_region(padded, (*whole(padded.shape[: -len(inner)]), *inner))

    def spatial_shape(self, role: str) -> Shape:
        return {"input": self.lengths, "weight": self.window.size, "output": self.counts}[role]


def convolution(x: Value, weight: Value, sliding: Sliding, groups: int) -> Value:
    """The cross-correlation of (N, C, *lengths) with (O, C / groups, *window.size)."""
    return convolution_p.bind(x, weight, sliding=sliding, groups=groups)


def convolution_input(weight: Value, output: Value, sliding: Sliding, groups: int) -> Value:
    """The transpose of `convolution` in its input."""
    return convolution_input_p.bind(weight, output, sliding=sliding, groups=groups)


def convolution_weight(x: Value, output: Value, sliding: Sliding, groups: int) -> Value:
    """The transpose of `convolution` in its weight."""
    return convolution_weight_p.bind(x, output, sliding=sliding, groups=groups)


def _operand_roles(result: str) -> list[str]:
    return [role for role in _LAYOUTS if role != result]


def _sizes(result: str, shapes: list[Shape], groups: int) -> dict[str, int]:
    sizes = {"g": groups}
    for role, shape in zip(_operand_roles(result), shapes, strict=True):
        for labels, size in zip(_LAYOUTS[role], shape, strict=False):
            sizes[labels[-1]] = size // groups if "g" in labels else size
    return sizes


def _shape(role: str, sizes: dict[str, int], sliding: Sliding) -> Shape:
    leading = [math.prod(sizes[label] for label in labels) for labels in _LAYOUTS[role]]
    return (*leading, *sliding.spatial_shape(role))


def _infer(result: str, *types: ArrayType, sliding: Sliding, groups: int) -> ArrayType:
    sizes, dtype = _sizes(result, [operand.shape for operand in types], groups), types[0].dtype
    if list(types) != [(_shape(role, sizes, sliding), dtype) for role in _operand_roles(result)]:
        raise GraphError(
            f"convolution: {types[0]} and {types[1]} give no {result} for {sliding} "
            f"in {groups} groups"
        )
    return ArrayType(_shape(result, sizes, sliding), dtype)


def _expand(result: str, *values: Value, sliding: Sliding, groups: int) -> Value:
    """im2col and one product, with every axis kept apart."""
    sizes = _sizes(result, [value.shape for value in values], groups)
    positions = [("position", axis) for axis in range(len(sliding.lengths))]
    offsets = [("offset", axis) for axis in range(len(sliding.lengths))]
    trailing = {"input": positions + offsets, "weight": offsets, "output": positions}
    leading = {
        role: [label for label in "".join(layout) if label != "g" or groups > 1]
        for role, layout in _LAYOUTS.items()
    }
    operands = {}
    for role, value in zip(_operand_roles(result), values, strict=True):
        value = reshape(value, (*[sizes[label] for label in leading[role]], *value.shape[2:]))
        operands[role] = sliding.windows(value) if role == "input" else value
    # In this order NumPy's copy of the windows runs along the image's rows.
    left, right = ("weight", "input") if result == "output" else operands
    labels = [leading[role] + trailing[role] for role in (left, right, result)]
    product = contract(operands[left], operands[right], *labels)
    if result == "input":
        product = sliding.overlaid(product)
    return reshape(product, _shape(result, sizes, sliding))


def _transpose(
    result: str, cotangent: Value, *operands: Value, **params: object
) -> list[Value | None]:
    known = {**dict(zip(_operand_roles(result), operands, strict=True)), result: cotangent}
    return [
        _BY_RESULT[role].bind(*[known[other] for other in _operand_roles(role)], **params)
        if isinstance(known[role], Linear)
        else None
        for role in _operand_roles(result)
    ]


def _batch(
    result: str,
    primitive: Primitive,
    values: Sequence[Value],
    batched: Sequence[bool],
    *,
    sliding: Sliding,
    groups: int,
) -> Value:
    """The batch joins the groups if both operands have it. Otherwise it joins the axis that the
    batched operand shares with the result."""
    roles = _operand_roles(result)
    flat = {role: "".join(layout) for role, layout in _LAYOUTS.items()}
    first = batched.index(True)
    size = values[first].shape[0]
    (shared,) = set(flat[roles[first]]) & set(flat[result]) - {"g"}
    label = "g" if all(batched) else shared
    shapes = [value.shape[int(flag) :] for value, flag in zip(values, batched, strict=True)]
    sizes = _sizes(result, shapes, groups)
    joined = {**sizes, label: size * sizes[label]}

    def apart(role: str) -> list[int]:
        return [*[sizes[name] for name in flat[role]], *sliding.spatial_shape(role)]

    def join(role: str, value: Value) -> Value:
        value = move_axis(reshape(value, (size, *apart(role))), 0, flat[role].index(label))
        return reshape(value, _shape(role, joined, sliding))

    shape, place = apart(result), flat[result].index(label)
    if size == 0:
        return full((0, *_shape(result, sizes, sliding)), 0, values[0].dtype)
    operands = [
        join(r, v) if flag else v for r, v, flag in zip(roles, values, batched, strict=True)
    ]
    product = primitive.bind(*operands, sliding=sliding, groups=joined["g"])
    product = move_axis(reshape(product, (*shape[:place], size, *shape[place:])), place, 0)
    return reshape(product, (size, *_shape(result, sizes, sliding)))


def _define(name: str, result: str) -> Primitive:
    return Primitive(
        name,
        evaluate=partial(_expand, result),
        infer=partial(_infer, result),
        jvp=bilinear,
        transpose=partial(_transpose, result),
        batch=partial(_batch, result),
        expand=partial(_expand, result),
    )


convolution_p = _define("convolution", "output")
convolution_input_p = _define("convolution_input", "input")
convolution_weight_p = _define("convolution_weight", "weight")
_BY_RESULT = {"output": convolution_p, "input": convolution_input_p, "weight": convolution_weight_p}
