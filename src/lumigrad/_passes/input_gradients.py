"""Writes a convolution's input gradient as forward convolutions, where that is cheaper.

The usual form, col2im, computes a short sum for each element of each window and adds it into the
image. Windows overlap, so only one thread may do that. A forward convolution with flipped weights
stores each element once, but also multiplies the zeros that pad the output. With a stride, it takes
one such convolution for each *phase*, or position within the stride.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .. import _primitives as P
from .._core import Value
from .._primitives.convolution import Sliding, convolution

# Costs in multiply-adds: of adding a sum to memory, and of one more kernel, its compile time
# included.
_ADD_COST = 12
_KERNEL_COST = 20_000
_MOST_PHASES = 27


class _Phase(NamedTuple):
    """One phase along one axis. The input `positions` are a stride apart, and so are all multiplied
    by the same `taps` of the weight. Those taps slide with this `dilation` over a `span` of the
    output, which may reach beyond its ends."""

    positions: range
    taps: range
    dilation: int
    span: range


def _phases(length: int, before: int, size: int, stride: int, dilation: int) -> list[_Phase]:
    # Input i is multiplied by tap k for output (i + before - k * dilation) / stride, if that is an
    # integer.
    common, phases = math.gcd(stride, dilation), []
    for start in range(min(stride, length)):
        taps = [k for k in range(size) if (start + before - k * dilation) % stride == 0]
        if taps:
            positions = range(start, length, stride)
            low, high = ((start + before - k * dilation) // stride for k in (taps[-1], taps[0]))
            flipped = range(taps[-1], taps[0] - 1, -(stride // common))
            span = range(low, high + len(positions))
            phases.append(_Phase(positions, flipped, dilation // common, span))
    return phases


def as_forward(weight: Value, output: Value, *, sliding: Sliding, groups: int) -> Value | None:
    """The rule for `convolution_input`: its result by forward convolutions, or None if its own
    expansion is cheaper."""
    window, outputs = sliding.window, weight.shape[0] // groups
    spans = (d * (n - 1) + 1 for n, d in zip(window.size, window.dilation, strict=True))
    if all(map(int.__le__, spans, window.stride)) or 0 in (*weight.shape, *output.shape):
        return None  # the windows do not overlap, and nothing is added
    befores = [before for before, _ in sliding.padding]
    axes = list(map(_phases, sliding.lengths, befores, *window))
    count = math.prod(map(len, axes))
    shape = (output.shape[0], groups * weight.shape[1], *sliding.lengths)
    terms = math.prod(sum(len(p.positions) * len(p.taps) for p in axis) for axis in axes)
    forward = math.prod(shape[:2]) * terms * outputs + _KERNEL_COST * (count - 1)
    folded = math.prod((*shape[:2], *sliding.counts, *window.size)) * (outputs + _ADD_COST)
    if not 0 < count <= _MOST_PHASES or folded < forward:
        return None
    swapped = _with_channels_swapped(weight, groups)
    # One padded copy serves every phase.
    widths = [
        (max(0, *(-p.span.start for p in axis)), max(0, *(p.span.stop - length for p in axis)))
        for axis, length in zip(axes, sliding.counts, strict=True)
    ]
    padded = P.pad(output, [(0, 0), (0, 0), *widths])
    regions, pieces = [], []
    for phase in itertools.product(*axes):
        regions.append((*P.whole(shape[:2]), *(p.positions for p in phase)))
        pieces.append(_phase_gradient(swapped, padded, phase, widths, groups))
    return P.assemble(shape, regions, pieces)


def _with_channels_swapped(weight: Value, groups: int) -> Value:
    outputs, inputs, *size = weight.shape
    if groups == 1:
        return P.move_axis(weight, 0, 1)
    apart = P.reshape(weight, (groups, outputs // groups, inputs, *size))
    return P.reshape(P.move_axis(apart, 1, 2), (groups * inputs, outputs // groups, *size))


def _phase_gradient(
    weight: Value,
    padded: Value,
    phase: Sequence[_Phase],
    widths: Sequence[tuple[int, int]],
    groups: int,
) -> Value:
    weight = P.take_region(weight, (*P.whole(weight.shape[:2]), *(p.taps for p in phase)))
    spans = [
        range(p.span.start + before, p.span.stop + before)
        for p, (before, _) in zip(phase, widths, strict=True)
    ]
    source = P.take_region(padded, (*P.whole(padded.shape[:2]), *spans))
    window = P.Window(weight.shape[2:], (1,) * len(phase), tuple(p.dilation for p in phase))
    sliding = Sliding(source.shape[2:], window, ((0, 0),) * len(phase))
    return convolution(source, weight, sliding, groups)
