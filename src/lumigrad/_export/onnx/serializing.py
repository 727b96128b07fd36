"""From lists of operators to the bytes of a model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ..._core import ArrayType
from ..._version import __version__
from ..recording import ExportError
from .builder import Body, Operator
from .lowering import Lowered

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ExportError(
        "export: writing ONNX needs the package onnx. Install it with: pip install onnx"
    ) from error

_OPSET, _IR_VERSION = 18, 8
_LARGEST_FILE = 2**31 - 2**24  # what a protocol buffer holds, less room for the operators


def _declared(
    name: str, dtype: np.dtype, shape: Sequence[int | str | None] | None
) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _attribute(value: object) -> object:
    if isinstance(value, np.dtype):
        return helper.np_dtype_to_tensor_dtype(value)
    if not isinstance(value, Body):
        return value
    return helper.make_graph(
        list(map(_node, value.operators)),
        "body",
        [_declared(*tensor, [None] * rank) for tensor, rank in value.inputs],
        [_declared(*tensor, None) for tensor in value.outputs],
    )


def _node(operator: Operator) -> onnx.NodeProto:
    node = helper.make_node(operator.kind, operator.inputs, operator.outputs, operator.label)
    attributes = operator.attributes.items()
    node.attribute.extend(helper.make_attribute(key, _attribute(v)) for key, v in attributes)
    return node


def _names_read(operators: Sequence[Operator]) -> Iterator[str]:
    for operator in operators:
        yield from operator.inputs
        for body in operator.attributes.values():
            if isinstance(body, Body):
                yield from _names_read(body.operators)


def serialized(lowered: Lowered, with_rows: Collection[str]) -> bytes:
    """The inputs and outputs named in `with_rows` get a free first axis."""

    def declarations(prefix: str, types: Sequence[ArrayType]) -> Iterator[onnx.ValueInfoProto]:
        for i, (shape, dtype) in enumerate(types):
            name = f"{prefix}{i}"
            yield _declared(name, dtype, ("batch", *shape[1:]) if name in with_rows else shape)

    read = set(_names_read(lowered.operators))
    constants = {name: value for name, value in lowered.constants.items() if name in read}
    if sum(value.nbytes for value in constants.values()) > _LARGEST_FILE:
        raise ExportError(
            "export: the constants exceed the 2 GiB that an ONNX file holds. Pass the largest as "
            "arguments."
        )
    graph = helper.make_graph(
        list(map(_node, lowered.operators)),
        "lumigrad",
        list(declarations("input", lowered.inputs)),
        list(declarations("output", lowered.outputs)),
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lumigrad",
        producer_version=__version__,
    )
    return model.SerializeToString()
