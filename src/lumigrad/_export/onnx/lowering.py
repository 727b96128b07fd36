"""Walks a graph through the table of lowerings, and lowers control flow and checks."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ... import _primitives as P
from ..._core import BOOL, INT64, ArrayType, Graph, Node, Shape, Variable
from ..._executors.accelerator.evaluation import scan_parts
from ..._executors.accelerator.preparing import prepare
from ..._passes import simplify
from ..._passes.complex_pairs import split_complex
from ..linear_algebra import SOLVES, with_factorisations_as_loops
from ..recording import Unsupported, failure_text, python_call
from . import arrays, elementwise
from .builder import Body, Builder, Operator, Tensor
from .composites import RULES

# Integers are computed as int64. That gives the bits of uint64 too, but for these operations.
_SIGNED = {
    "absolute",
    "argsort",
    "floor_divide",
    "fmod",
    "maximum",
    "minimum",
    "reduce_max",
    "reduce_min",
}


class Lowered(NamedTuple):
    """A whole model as plain data."""

    operators: list[Operator]
    constants: dict[str, np.ndarray]
    inputs: list[ArrayType]
    outputs: list[ArrayType]


def lower(graph: Graph, rows: int | None = None) -> Lowered:
    """The operators that compute `output0`... from `input0`..., at the graph's own shapes.
    `rows` is the number that stands for the batch size, if one does."""
    graph = split_complex(with_factorisations_as_loops(graph), expands_transforms=True)
    graph = simplify(prepare(graph, arrays.stays_whole), {**RULES, **SOLVES})
    b = Builder(rows)
    inputs = [Tensor(f"input{i}", variable.dtype) for i, variable in enumerate(graph.inputs)]
    for i, result in enumerate(_evaluate(b, graph, inputs)):
        if b.checked:
            # A runtime drops what no output reads, so each output is picked with the checks' zero.
            result = b.op("Gather", b.op("Unsqueeze", result, b.constant([0])), b.checked)
        b.operators.append(Operator("Identity", (result.name,), (f"output{i}",), {}))
    return Lowered(b.operators, b.constants, graph.input_types, graph.output_types)


def _evaluate(b: Builder, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    # Elementwise operators broadcast by themselves, so a value's repeated axes stay at length one
    # until something else reads it. Each value comes with the shape that it has so far.
    known = {v: (tensor, v.shape) for v, tensor in zip(graph.inputs, inputs, strict=True)}
    expanded: dict[Variable, Tensor] = {}

    def compact(variable: Variable) -> tuple[Tensor, Shape]:
        if variable not in known:
            assert variable.constant is not None
            known[variable] = b.array(variable.constant)
        return known[variable]

    def whole(variable: Variable) -> Tensor:
        tensor, shape = compact(variable)
        if variable not in expanded:
            is_whole = shape == variable.shape
            expanded[variable] = tensor if is_whole else b.expand(tensor, variable.shape)
        return expanded[variable]

    for node in graph.nodes:
        name = node.primitive.name
        if name not in _CONTROL:
            _require_lowering(node)
        if node.primitive is P.broadcast_p:
            (tensor, shape), axes = compact(node.inputs[0]), node.params["axes"]
            sizes = iter(shape)
            shape = tuple(1 if i in axes else next(sizes) for i in range(len(shape) + len(axes)))
            known[node.outputs[0]] = b.op("Unsqueeze", tensor, b.constant(axes)), shape
        elif name in elementwise.LOWERINGS:
            tensors, shapes = zip(*map(compact, node.inputs), strict=True)
            result = b.cast(elementwise.LOWERINGS[name](b, node, *tensors), node.outputs[0].dtype)
            known[node.outputs[0]] = result, np.broadcast_shapes(*shapes)
        elif name in arrays.LOWERINGS:
            result = arrays.LOWERINGS[name](b, node, *map(whole, node.inputs))
            known[node.outputs[0]] = b.cast(result, node.outputs[0].dtype), node.outputs[0].shape
        else:
            results = _CONTROL[name](b, node, *map(whole, node.inputs))
            known.update({v: (r, v.shape) for v, r in zip(node.outputs, results, strict=True)})
    return list(map(whole, graph.outputs))


def _require_lowering(node: Node) -> None:
    name, dtypes = node.primitive.name, {v.dtype for v in (*node.inputs, *node.outputs)}
    if name == "host_call":
        raise python_call(node.params["name"])
    if name not in (*elementwise.LOWERINGS, *arrays.LOWERINGS, "broadcast"):
        raise Unsupported(
            f"ONNX has no standard operator for {name}",
            "Compute it outside the exported function, and capture the result or pass it in.",
        )
    operation = node.params.get("operation", name)
    if np.dtype(np.uint64) in dtypes and operation in _SIGNED:
        raise Unsupported(f"ONNX runtimes lack {name} for uint64", "Convert it to int64 first.")


def _check(b: Builder, node: Node, holds: Tensor, *details: Tensor) -> list[Tensor]:
    """ONNX has no assertion, but an index out of range is an error."""
    zero = b.op("Gather", b.constant([0]), b.cast(b.op("Not", holds), INT64))
    message = failure_text(node.params["failure"])
    if b.rows:  # a message that quotes a shape must read the same at every batch size
        message = re.sub(rf"\b{b.rows}\b", "batch", message)
    label = f"{message} ({zero.name})"
    b.operators[-1] = b.operators[-1]._replace(label=label)
    b.depend_on(zero)
    return []


def _cond(b: Builder, node: Node, predicate: Tensor, *operands: Tensor) -> list[Tensor]:
    """An `If`. Each branch's first result is the zero that stands for its checks."""

    def branch(graph: Graph) -> Body:
        with b.subgraph() as as_results:
            results = _evaluate(b, graph, operands)
            return Body((), b.operators, as_results([b.checked or b.constant(0), *results]))

    zero, *results = b.op_with_results(
        "If",
        [predicate],
        [INT64, *(variable.dtype for variable in node.outputs)],
        then_branch=branch(node.params["if_true"]),
        else_branch=branch(node.params["if_false"]),
    )
    if node.has_effect:
        b.depend_on(zero)
    return results


def _scan(b: Builder, node: Node, count: Tensor, *operands: Tensor) -> list[Tensor]:
    """A `Loop`, which also carries the number of steps taken. It stacks only the rows of those
    steps, so a loop that may stop early has its stacks padded with zeros afterwards."""
    params, limit = node.params, node.inputs[0].constant
    consts, start, xs = scan_parts(node, operands)
    length, carries = params["length"], len(start)
    finals, stacks = node.outputs[1 : 1 + carries], node.outputs[1 + carries :]
    count = b.op("Max", b.op("Min", count, b.constant(length)), b.constant(0))
    with b.subgraph() as as_results:
        step, going, taken = b.new(INT64), b.new(BOOL), b.new(INT64)
        carry = [b.new(tensor.dtype) for tensor in start]
        following = b.op("Add", taken, b.constant(1))
        row = b.op("Sub", count, following) if params["reverse"] else taken
        rows = [b.op("Gather", x, row) for x in xs]
        results = _evaluate(b, params["body"], [*consts, *carry, *rows])
        if b.checked:
            following = b.op("Add", following, b.checked)
        ranks = [0, 0, 0, *(len(variable.shape) for variable in finals)]
        body = Body(
            tuple(zip([step, going, taken, *carry], ranks, strict=True)),
            b.operators,
            as_results([results[0] if params["conditional"] else going, following, *results]),
        )
    enters = start[0] if params["conditional"] else b.constant(True, BOOL)
    dtypes = [variable.dtype for variable in node.outputs]
    steps, *results = b.op_with_results(
        "Loop", [count, enters, b.constant(0), *start], dtypes, body=body
    )
    if node.has_effect:
        b.depend_on(b.op("Min", steps, b.constant(0)))
    is_full = length > 0 and limit is not None and limit >= length and not params["conditional"]

    def sized(rows: Tensor, stack: Variable) -> Tensor:
        first = b.reshape(rows, [1])
        return b.op("Concat", first, b.constant(stack.shape[1:]), axis=0)

    for place, stack in enumerate(stacks, carries):
        ys = results[place]
        if not is_full:  # after no step at all, the shape of a row is unknown
            ys = b.op("Reshape", ys, sized(steps, stack), allowzero=1)
        if params["reverse"]:
            ys = arrays.flipped(b, ys, [0])
        if not is_full:
            before = b.op("Sub", count, steps) if params["reverse"] else b.constant(0)
            after = b.op("Sub", b.constant(length), b.op("Add", before, steps))
            zero = b.constant(0, ys.dtype)
            ends = [b.op("Expand", zero, sized(rows, stack)) for rows in (before, after)]
            ys = b.op("Concat", ends[0], ys, ends[1], axis=0)
        results[place] = ys
    return [steps, *results]


def _complex_boundary(b: Builder, node: Node, *operands: Tensor) -> list[Tensor]:
    raise Unsupported(
        "ONNX has no standard operator for complex linear algebra, nor for this Fourier transform",
        "Use a length with small prime factors, or compute it outside the exported function.",
    )


_CONTROL: dict[str, Callable[..., Sequence[Tensor]]] = {
    "check": _check,
    "cond": _cond,
    "scan": _scan,
    "barrier": lambda b, node, *operands: operands,
    **dict.fromkeys(("real", "imag", "complex", "fft"), _complex_boundary),
}
