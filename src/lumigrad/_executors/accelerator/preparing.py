"""Rewrites a graph into the primitives that a device's table of lowerings has."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from ... import _primitives as P
from ..._core import PRIMITIVES, Graph, Node, Primitive, Value, full, type_of
from ..._passes.complex_pairs import split_complex
from ..._passes.simplify import simplify
from ..._primitives import bessel, special
from ..._primitives.host import host_call

KERNEL = "_kernel"


def prepare(graph: Graph, has_kernel: Callable[[Node], bool]) -> Graph:
    """The simplified graph, with composite primitives expanded. A node for which `has_kernel` is
    true is kept whole, and the table finds it under its primitive's name followed by KERNEL."""

    def marked(graph: Graph) -> Graph:
        return Graph(graph.inputs, tuple(map(mark, graph.nodes)), graph.outputs)

    def mark(node: Node) -> Node:
        primitive = node.primitive
        if primitive in COMPOSITES:
            primitive = _variant(primitive, "_composite", COMPOSITES[primitive])
        elif primitive.expand is not None and _is_floating_work(node) and has_kernel(node):
            primitive = _variant(primitive, KERNEL, None)
        return Node(primitive, node.inputs, node.outputs, node.with_bodies(marked).params)

    return simplify(marked(split_complex(graph)))


def _is_floating_work(node: Node) -> bool:
    variables = (*node.inputs, *node.outputs)
    return all(v.dtype in (np.float32, np.float64) and 0 not in v.shape for v in variables)


@functools.cache
def _variant(primitive: Primitive, suffix: str, expand: Callable[..., Value] | None) -> Primitive:
    """A copy of `primitive` with another name and expansion. It is taken out of PRIMITIVES again,
    since executors need not cover it."""
    variant = dataclasses.replace(primitive, name=primitive.name + suffix, expand=expand)
    PRIMITIVES.pop(variant.name, None)
    return variant


def _spacing(x: Value) -> Value:
    outward = P.select(P.less(x, 0), -np.inf, full(x.shape, np.inf, x.dtype))
    return P.subtract(P.nextafter(x, outward), x)


def _on_the_host(primitive: Primitive) -> Callable[..., Value]:
    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(primitive.evaluate(*arrays))]

    name = f"scipy.special.{primitive.name}"
    return lambda *values: host_call(call, values, [type_of(values[0])], name)[0]


# Rare primitives that PyTorch or JAX lacks, each written in other primitives or as a host call.
COMPOSITES: dict[Primitive, Callable[..., Value]] = {
    P.spacing: _spacing,
    special.erfcx: special.composed_erfcx,
    special.log_ndtr: special.composed_log_ndtr,
    special.gamma: special.composed_gamma,
    special.beta: special.composed_beta,
    special.betaln: special.composed_betaln,
    # The libraries' incomplete gamma functions are wrong, or never return, for extreme arguments.
    special.gammainc: _on_the_host(special.gammainc),
    special.gammaincc: _on_the_host(special.gammaincc),
    special.betainc: _on_the_host(special.betainc),
    bessel.i0: bessel.composed_unscaled(bessel.i0e),
    bessel.i1: bessel.composed_unscaled(bessel.i1e),
    bessel.j0: bessel.composed_first_kind(0),
    bessel.j1: bessel.composed_first_kind(1),
    **{f: _on_the_host(f) for f in (bessel.jv, bessel.yv, bessel.iv, bessel.kv)},
}
