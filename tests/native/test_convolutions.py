"""Convolutions take the cheaper form of their gradient, and fill the lanes at any batch size."""

import math
import random

import numpy as np
import pytest

from lumigrad import ops
from lumigrad._executors.native.kernels import ProductKernel
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.steps import Launch, LoopStep, walk
from lumigrad._executors.native.target import CROSS_TARGETS
from lumigrad._passes import input_gradients

from .harness import Case, check, ramp, with_gradients
from .networks import numpy_graph
from .test_structure import program_of, singles


def operations(program):
    def count(steps):
        loops = sum(step.length * count(step.body) for step in steps if isinstance(step, LoopStep))
        return loops + sum(step.flops for step in steps if isinstance(step, Launch))

    return count(program.steps)


def adds_into_windows(program):
    return any(step.in_order for step in walk(program.steps) if isinstance(step, Launch))


@pytest.mark.parametrize("seed", range(40))
def test_the_forward_form_of_the_input_gradient_is_exact(seed, monkeypatch):
    """Small whole numbers have no rounding, and NumPy's executor folds im2col back."""
    monkeypatch.setattr(input_gradients, "_ADD_COST", math.inf)
    pick = random.Random(seed).choice
    rank, groups = pick([1, 1, 2, 3]), pick([1, 1, 2, 3])

    def each(*options):
        return tuple(pick(options) for _ in range(rank))

    size, dilation = each(1, 2, 3, 4), each(1, 1, 2, 3)
    stride = each(1, 2, 3, 4) if rank == 1 else each(1, 1, 2)
    padding = tuple(zip(each(0, 1, 5), each(0, 1, 5), strict=True))
    lengths = [d * (n - 1) + pick([1, 2, 6]) for n, d in zip(size, dilation, strict=True)]
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    x = ramp(pick([1, 3]), groups * pick([1, 2, 5]), *lengths)
    weight = ramp(groups * pick([1, 3]), x.shape[1] // groups, *size)
    inputs = [weight, ramp(*ops.conv(x, weight, **options).shape)]
    graph = numpy_graph(lambda w, dy: [ops.conv_grad_input(dy, w, x.shape, **options)], *inputs)
    check(Case(graph, inputs))


@pytest.mark.parametrize(
    ("image", "kernel", "options", "folds"),
    [
        ((12, 20, 20), (3, 3), {"padding": 1}, False),
        ((12, 200), (3,), {"padding": 8, "dilation": 8}, False),
        ((12, 20, 20), (4, 4), {"padding": 1, "stride": 2}, False),
        ((6, 12, 12), (5, 5), {}, True),  # the padding would be most of the work
    ],
)
def test_the_input_gradient_takes_the_cheaper_form(image, kernel, options, folds):
    inputs = singles((4, *image), (16, image[0], *kernel))
    program = program_of(lambda x, w: ops.conv(x, w, **options), *inputs)
    assert adds_into_windows(program) == folds


@pytest.mark.parametrize("batch", [1, 2, 3, 4, 7, 9, 17, 20, 33, 64])
def test_any_batch_fills_the_lanes_and_is_shared_among_threads(batch):
    def network(x, first, second):
        x = ops.max_pool(ops.relu(ops.conv(x, first, padding=1)), 2)
        return [np.sum(ops.conv(x, second, padding=1) ** 2)]

    graph = numpy_graph(network, *singles((batch, 8, 22, 22), (16, 8, 3, 3), (16, 16, 3, 3)))
    steps = build_program(with_gradients(graph), {}, CROSS_TARGETS["x86-64-windows"]).steps
    for step in walk(steps):
        if isinstance(step, Launch) and isinstance(kernel := step.kernel, ProductKernel):
            assert kernel.lanes == 8
            assert kernel.shape[-1 if kernel.dot else kernel.kept - 1] % 8 == 0
    products = [step for step in steps if isinstance(step, Launch) and step.flops]
    assert all(step.kernel.shared and not step.in_order for step in products)
    assert all(step.parallel for step in steps if isinstance(step, LoopStep))


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((2, 64, 7, 9), (64, 64, 3, 3), {"padding": 1}),
        ((1, 128, 11, 6), (140, 64, 3, 2), {"padding": 1, "groups": 2}),
        ((3, 64, 45), (128, 64, 5), {"padding": 2, "stride": 2}),
    ],
)
def test_many_channels_are_packed(image, weight, options):
    inputs = [ramp(*image, dtype=np.float32), ramp(*weight, dtype=np.float32)]
    graph = with_gradients(numpy_graph(lambda x, w: [ops.conv(x, w, **options)], *inputs))
    steps = walk(build_program(graph, {}, CROSS_TARGETS["x86-64-windows"]).steps)
    assert any(step.kernel.panels for step in steps if isinstance(step, Launch) and step.flops)
    check(Case(graph, inputs, general=True))


def products_of(function, *shapes):
    steps = walk(program_of(function, *singles(*shapes)).steps)
    return [
        s.kernel for s in steps if isinstance(s, Launch) and isinstance(s.kernel, ProductKernel)
    ]


def test_a_depthwise_weight_gradient_reuses_its_vectors():
    shapes = (1, 64, 13, 13), (64, 1, 5, 5)
    products = products_of(lambda x, w: ops.conv(x, w, padding=2, groups=64), *shapes)
    assert len(products) == 3
    assert all(kernel.tile.rows > 1 for kernel in products)


def test_a_short_sum_does_not_slide_along_the_rows_of_its_tile():
    def layers(x, first, second):
        return ops.conv(np.tanh(ops.conv(x, first, padding=1)), second, padding=1)

    forward = products_of(layers, (1, 3, 9, 9), (32, 3, 3, 3), (32, 32, 3, 3))[0]
    assert forward.shape[forward.kept :] == (3, 3, 3)
    assert all(s[-1] != s[forward.kept - 2] for _, s in forward.operands[:2])
