"""Rewrites complex arithmetic as real arithmetic, so that executors need only the latter.

Each complex result is recorded as a `complex` node of two real values, and its readers use those
two directly. Complex arrays then remain only as the graph's inputs and outputs, and around the
primitives that a library runs, such as factorisations and long Fourier transforms.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ... import _primitives as P
from ..._control import cond_p, scan_p
from ..._core import (
    BOOL,
    INT64,
    ArrayType,
    BodyBuilder,
    Graph,
    Primitive,
    PrimitiveParams,
    Results,
    Tracer,
    Value,
    Variable,
    compact,
    real_dtype,
    type_of,
)
from ..._core.errors import GraphError
from ..._numpy_api import unwrap, wrap_array
from ..._primitives.fourier import along_axis, multiplicities
from ..._primitives.host import host_call
from ..simplify import reapply
from .fourier import as_products, radices
from .functions import FUNCTIONS

# As products, a transform takes about six kernels. A graph with more transforms than this, as an
# unrolled Python loop gives, would take longer to compile than the products are likely to save.
_MOST_EXPANDED = 128


def split_complex(graph: Graph, expands_transforms: bool = False) -> Graph:
    """`graph` with the same inputs and outputs. With `expands_transforms`, Fourier transforms
    become products where that is faster than NumPy."""
    if not any(_any_complex((*node.inputs, *node.outputs)) for node in graph.walk()):
        return graph
    return _rewritten(graph, expands_transforms, paired=False)


def _any_complex(items: Iterable[Value | Variable]) -> bool:
    return any(item.dtype.kind == "c" for item in items)


def _width(items: Iterable[Value | Variable]) -> int:
    """How many real values stand for `items`."""
    return sum(1 + (item.dtype.kind == "c") for item in items)


def _parts(z: Value) -> tuple[Value, Value]:
    return P.real(z), P.imag(z)


def _rewritten(graph: Graph, expands_transforms: bool, paired: bool) -> Graph:
    """The graph in real arithmetic. If `paired`, each complex input and output becomes two real
    ones, as a loop's or a branch's body needs."""
    transforms = sum(node.primitive is P.fft_p for node in graph.nodes)
    with _Splitter(expands_transforms, transforms <= _MOST_EXPANDED) as builder:
        if paired:
            types = [
                ArrayType(v.shape, real_dtype(v.dtype))
                for v in graph.inputs
                for _ in range(_width([v]))
            ]
            inputs = P.join_parts(map(builder.new_input, types), graph.input_types)
        else:
            inputs = [builder.new_input(variable) for variable in graph.inputs]
        known = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = reapply(node, [known.get(v, v.constant) for v in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        outputs = [known.get(v, v.constant) for v in graph.outputs]
        return builder.finish(P.split_parts(outputs) if paired else outputs)[0]


class _Splitter(BodyBuilder):
    """Splits complex primitives as they are bound. A rule may itself bind complex primitives, which
    come back through `process`."""

    def __init__(self, expands_transforms: bool, has_few_transforms: bool) -> None:
        super().__init__()
        self._has_few_transforms = has_few_transforms
        self._expands_transforms = expands_transforms
        self._parts: dict[Value, Sequence[Value]] = {}

    def process(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        if primitive is P.complex_p:
            result = self.add_node(primitive, values, params)
            self._parts[result] = values
            return result
        if primitive in (P.real_p, P.imag_p) and values[0] in self._parts:
            return self._parts[values[0]][primitive is P.imag_p]
        if primitive in (scan_p, cond_p):
            return self._control_flow(primitive, values, params)
        if primitive is P.fft_p:
            return self._transform(values[0], params)
        if primitive is P.cast_p and _any_complex([values[0], ArrayType((), params["to"])]):
            return _cast(values[0], params["to"])
        graphs = {name: param for name, param in params.items() if isinstance(param, Graph)}
        if primitive.expand is not None and (graphs or _any_complex(values)):
            return primitive.expand(*values, **params)
        if _any_complex(values) and (result := _split(primitive, values, params)) is not None:
            return result
        inside = {name: split_complex(g, self._expands_transforms) for name, g in graphs.items()}
        return self.add_node(primitive, values, params | inside)

    def _control_flow(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        types = primitive.infer(*map(type_of, values), **params)
        changed: PrimitiveParams = {
            name: _rewritten(param, self._expands_transforms, paired=True)
            for name, param in params.items()
            if isinstance(param, Graph)
        }
        if primitive is scan_p:
            start = 1 + params["consts"]
            changed["consts"] = _width(values[1:start])
            changed["carries"] = _width(values[start : start + params["carries"]])
        return P.join_parts(
            self.add_node(primitive, P.split_parts(values), params | changed), types
        )

    def _transform(self, x: Value, params: PrimitiveParams) -> Value:
        if params["transform"] == "irfft":
            # NumPy ignores the imaginary parts that a real signal's spectrum cannot have. Other
            # libraries do not, so they are set to zero.
            used = along_axis(multiplicities(params["length"]) > 1, x.shape, params["axis"])
            x = P.make_complex(P.real(x), P.select(used, P.imag(x), 0))
        if self._expands_transforms and self._has_few_transforms and radices(params["length"]):
            return as_products(x, **params)
        return self.add_node(P.fft_p, [x], params)


def _split(primitive: Primitive, values: Sequence[Value], params: PrimitiveParams) -> Value | None:
    """The result of a primitive that has complex operands, or None if it stays whole."""
    operation = primitive.reduces or params.get("operation", "add")
    if operation in _COMBINATIONS:
        return _combined(primitive, _COMBINATIONS[operation], values, params)
    if primitive.view or primitive.by_parts:
        operands = [_parts(z) if z.dtype.kind == "c" else (z, z) for z in values]
        return P.make_complex(*[primitive.bind(*p, **params) for p in zip(*operands, strict=True)])
    if primitive in _RULES:
        return _RULES[primitive](*values, **params)
    if primitive in FUNCTIONS:
        result = FUNCTIONS[primitive](*map(wrap_array, P.split_parts(values)))
        return P.make_complex(*map(unwrap, result)) if type(result) is tuple else unwrap(result)
    if primitive.elementwise:
        raise GraphError(f"{primitive.name} is not defined on complex numbers")
    return None


def _cast(z: Value, to: np.dtype) -> Value:
    if to == BOOL:
        return P.not_equal(z, 0)
    x, y = (P.cast(part, real_dtype(to)) for part in _parts(z))
    return P.make_complex(x, y) if to.kind == "c" else x


def _multiply(z: Value, w: Value) -> Value:
    # Terms with a zero part are not dropped, since the sign of a zero may later choose the side of
    # a branch cut.
    (x, y), (a, b) = _parts(z), _parts(w)
    real = P.subtract(P.multiply(x, a), P.multiply(y, b))
    return P.make_complex(real, P.add(P.multiply(x, b), P.multiply(y, a)))


def _is_zero(x: Value) -> bool:
    return not isinstance(x, Tracer) and not compact(np.asarray(x)).any()


def _contract(z: Value, w: Value, *, labels: P.Labels) -> Value:
    """Four real products, or two if a factor is known to be real."""
    product = functools.partial(P.contract_p.bind, labels=labels)
    (x, y), (a, b) = _parts(z), _parts(w)
    if _is_zero(y):
        return P.make_complex(product(x, a), product(x, b))
    if _is_zero(b):
        return P.make_complex(product(x, a), product(y, a))
    real = P.subtract(product(x, a), product(y, b))
    return P.make_complex(real, P.add(product(x, b), product(y, a)))


def _extreme(highest: bool) -> Callable[[Value, Value], Value]:
    def rule(z: Value, w: Value) -> Value:
        stays = P.less_equal(w, z) if highest else P.less_equal(z, w)
        return P.select(P.bitwise_or(stays, P.is_nan(z)), z, w)

    return rule


def _argsort(z: Value, *, axis: int) -> Value:
    """Sorts by the imaginary part, then stably by the real part, and then stably so that numbers
    with a NaN part come last."""
    x, y = _parts(z)
    missing = P.add(P.multiply(P.cast(P.is_nan(x), INT64), 2), P.cast(P.is_nan(y), INT64))

    def permuted(value: Value, order: Value) -> Value:
        axes = range(len(z.shape))
        return P.gather(value, [order if i == axis else P.positions(z.shape, i) for i in axes])

    order = P.argsort(y, axis)
    for key in (x, missing):
        order = permuted(order, P.argsort(permuted(key, order), axis))
    return order


_COMBINATIONS = {"multiply": P.multiply, "maximum": P.maximum, "minimum": P.minimum}


def _combined(
    primitive: Primitive,
    combine: Callable[..., Value],
    values: Sequence[Value],
    params: PrimitiveParams,
) -> Value:
    """A reduction, a cumulative operation or a scatter whose `combine` (multiply, maximum or
    minimum) cannot be applied to each part separately."""
    z = values[0]
    if 0 in z.shape:
        return primitive.evaluate(*[np.zeros(v.shape, v.dtype) for v in values], **params)
    if primitive.reduces:
        for axis in params["axes"]:
            z = _halved(combine, z, axis)
        return P.reshape(z, P.without(z.shape, params["axes"]))
    if primitive is P.cumulative_p:
        axis, distance = params["axis"], 1
        while distance < (size := z.shape[axis]):
            earlier, later = (P.take_range(z, axis, i, i + size - distance) for i in (0, distance))
            z = P.concatenate([P.take_range(z, axis, 0, distance), combine(earlier, later)], axis)
            distance *= 2
        return z
    evaluate = functools.partial(_in_numpy, primitive, params)
    return host_call(evaluate, values, [type_of(z)], f"complex {primitive.name}")[0]


def _halved(combine: Callable[..., Value], z: Value, axis: int) -> Value:
    """Combine one half with the other until `axis` has length one."""
    while (size := z.shape[axis]) > 1:
        half = size // 2
        pairs = combine(P.take_range(z, axis, 0, half), P.take_range(z, axis, half, 2 * half))
        z = (
            P.concatenate([pairs, P.take_range(z, axis, size - 1, size)], axis)
            if size % 2
            else pairs
        )
    return z


def _in_numpy(
    primitive: Primitive, params: PrimitiveParams, *arrays: np.ndarray
) -> list[np.ndarray]:
    return [primitive.evaluate(*arrays, **params)]


_RULES: dict[Primitive, Callable[..., Value]] = {
    P.conjugate_p: lambda z: P.make_complex(P.real(z), P.negative(P.imag(z))),
    P.multiply: _multiply,
    P.contract_p: _contract,
    P.maximum: _extreme(highest=True),
    P.minimum: _extreme(highest=False),
    P.argsort_p: _argsort,
}
