"""One run of a graph on tensors: its checks, its control flow, and the whole table of lowerings.

Checks leave flags on the device. They are read together at the end, or before the host has to act
on a value. What runs after a failed check cannot fault, since indices and divisors are made safe.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..._core import BOOL, Node, Variable
from ..accelerator.evaluation import Lowering, Run, scan_parts
from . import arrays, elementwise, linalg, networks
from .dtypes import Tensor

if TYPE_CHECKING:
    from .device import TorchDevice

# A flag, the node that set it, and the details of its failure.
Check = tuple[Tensor, Node, Sequence[Tensor]]
# Checks hold on to their details, so a long loop reads them now and then.
MOST_PENDING = 4096


class TorchRun(Run):
    def __init__(self, device: TorchDevice, constants: Mapping[Variable, Tensor]) -> None:
        self.table = LOWERINGS
        self.device = device
        self.dtype = device.torch_dtype
        self.pending: list[Check] = []
        self._constants = constants

    def constant(self, variable: Variable) -> Tensor:
        return self._constants[variable]

    def defer(self, holds: Tensor, node: Node, details: Sequence[Tensor]) -> list[Tensor]:
        self.pending.append((holds, node, details))
        return []

    def flags(self) -> Tensor | None:
        return torch.stack([check[0] for check in self.pending]) if self.pending else None

    def settle(self) -> None:
        """Raise the first failure so far."""
        self.raise_first(self.flags())
        self.pending = []

    def raise_first(self, flags: Tensor | None) -> None:
        if flags is None or (held := self.device.download(flags, BOOL)).all():
            return
        _, node, details = self.pending[int(np.argmin(held))]
        pairs = zip(details, node.inputs[1:], strict=False)
        raise node.params["failure"](*[self.device.download(x, v.dtype)[()] for x, v in pairs])

    def read(self, tensor: Tensor, variable: Variable) -> np.ndarray:
        """A value for the host to act on."""
        if variable.constant is not None:
            return variable.constant
        self.settle()
        return self.device.download(tensor, variable.dtype)


def _scan(run: TorchRun, node: Node, count: Tensor, *operands: Tensor) -> list[Tensor]:
    body, length = node.params["body"], node.params["length"]
    consts, carry, xs = scan_parts(node, operands)
    rows = range(min(int(run.read(count, node.inputs[0])), length))
    empty = count.new_zeros if node.params["padded"] else count.new_empty
    ys = [empty(y.shape, dtype=run.dtype(y.dtype)) for y in node.outputs[1 + len(carry) :]]
    steps = 0
    for row in reversed(rows) if node.params["reverse"] else rows:
        if node.params["conditional"] and not run.read(carry[0], node.outputs[1]):
            break
        results = run.evaluate(body, [*consts, *carry, *[x.select(0, row) for x in xs]])
        carry = results[: len(carry)]
        for y, result in zip(ys, results[len(carry) :], strict=True):
            torch.ops.aten.copy_(y.select(0, row), result)
        steps += 1
        if len(run.pending) > MOST_PENDING:
            run.settle()
    return [torch.full_like(count, steps), *carry, *ys]


def _cond(run: TorchRun, node: Node, predicate: Tensor, *operands: Tensor) -> list[Tensor]:
    taken = "if_true" if run.read(predicate, node.inputs[0]) else "if_false"
    return run.evaluate(node.params[taken], operands)


def _on_host(run: TorchRun, node: Node, *operands: Tensor) -> Tensor | list[Tensor]:
    run.settle()
    results = node.primitive.evaluate(*map(run.read, operands, node.inputs), **node.params)
    if not node.primitive.multiple_results:
        return run.device.upload(np.asarray(results))
    return [run.device.upload(np.asarray(result)) for result in results]


def _or_on_host(lowering: Lowering) -> Lowering:
    """NumPy stands in for a kernel that the device lacks, as Metal does `eigh` and `frexp`."""

    def lower(run: TorchRun, node: Node, *operands: Tensor) -> Tensor | Sequence[Tensor]:
        try:
            return lowering(run, node, *operands)
        except NotImplementedError:
            with np.errstate(all="ignore"):
                return _on_host(run, node, *operands)

    return lower


def needs_host(node: Node) -> bool:
    """Whether the node makes the host wait for the device, which a CUDA graph cannot hold."""
    name = node.primitive.name
    if name == "scan":
        return node.params["conditional"] or node.inputs[0].constant is None
    # The factorisations may synchronise inside their libraries.
    return name in ("cond", "host_call") or name in linalg.LOWERINGS


LOWERINGS: dict[str, Lowering] = {
    **{name: _or_on_host(lowering) for name, lowering in elementwise.LOWERINGS.items()},
    **arrays.LOWERINGS,
    **{name: _or_on_host(lowering) for name, lowering in linalg.LOWERINGS.items()},
    **networks.LOWERINGS,
    "check": lambda run, node, holds, *details: run.defer(holds, node, details),
    "barrier": lambda run, node, *tensors: tensors,
    "scan": _scan,
    "cond": _cond,
    "host_call": _on_host,
}
