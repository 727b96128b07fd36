"""Convolution as XLA's own operation. Pooling and batch norm are expanded, and XLA fuses them."""

import functools
from collections.abc import Callable

import jax
from jax import Array, lax

from ..._core import Node
from ..._primitives.convolution import Sliding
from ..accelerator.evaluation import GraphRun, Lowering, simple
from ..accelerator.preparing import KERNEL


def has_kernel(node: Node) -> bool:
    return node.primitive.name + KERNEL in LOWERINGS


def _convolution(x: Array, weight: Array, *, sliding: Sliding, groups: int) -> Array:
    return lax.conv_general_dilated(
        x,
        weight,
        sliding.window.stride,
        sliding.padding,
        rhs_dilation=sliding.window.dilation,
        feature_group_count=groups,
        precision=lax.Precision.HIGHEST,
    )


def _transposed(node: Node, function: Callable[..., Array], output: Array) -> Array:
    like = jax.ShapeDtypeStruct(node.outputs[0].shape, node.outputs[0].dtype)
    return jax.linear_transpose(functools.partial(function, **node.params), like)(output)[0]


def _convolution_input(run: GraphRun, node: Node, weight: Array, output: Array) -> Array:
    return _transposed(node, functools.partial(_convolution, weight=weight), output)


def _convolution_weight(run: GraphRun, node: Node, x: Array, output: Array) -> Array:
    return _transposed(node, functools.partial(_convolution, x), output)


LOWERINGS: dict[str, Lowering] = {
    "convolution" + KERNEL: simple(_convolution),
    "convolution_input" + KERNEL: _convolution_input,
    "convolution_weight" + KERNEL: _convolution_weight,
}
