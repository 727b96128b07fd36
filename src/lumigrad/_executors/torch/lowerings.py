"""The table of all PyTorch lowerings, and those of control flow and host calls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..._control import cond_p, scan_p
from ..._core import Node
from ..._primitives.host import host_call_p
from ..accelerator.evaluation import Lowering, scan_parts
from . import arrays, elementwise, linalg, networks
from .run import TorchRun

# A pending check keeps its tensors alive, so a long loop reads its checks when it has this many.
MOST_PENDING = 4096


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
            run.raise_pending()
    return [torch.full_like(count, steps), *carry, *ys]


def _cond(run: TorchRun, node: Node, predicate: Tensor, *operands: Tensor) -> list[Tensor]:
    taken = "if_true" if run.read(predicate, node.inputs[0]) else "if_false"
    return run.evaluate(node.params[taken], operands)


def _on_host(run: TorchRun, node: Node, *operands: Tensor) -> Tensor | list[Tensor]:
    run.raise_pending()
    results = node.primitive.evaluate(*map(run.read, operands, node.inputs), **node.params)
    if not node.primitive.multiple_results:
        return run.device.upload(np.asarray(results))
    return [run.device.upload(np.asarray(result)) for result in results]


def _or_on_host(lowering: Lowering) -> Lowering:
    """Fall back to NumPy if the device lacks the kernel, as Metal lacks `eigh` and `frexp`."""

    def lower(run: TorchRun, node: Node, *operands: Tensor) -> Tensor | Sequence[Tensor]:
        try:
            return lowering(run, node, *operands)
        except NotImplementedError:
            with np.errstate(all="ignore"):
                return _on_host(run, node, *operands)

    return lower


def needs_host(node: Node) -> bool:
    """Whether the host has to wait for the device at this node, which rules out a CUDA graph."""
    if node.primitive is scan_p:
        return node.params["conditional"] or node.inputs[0].constant is None
    # The factorisations may synchronise inside their libraries.
    return node.primitive in (cond_p, host_call_p) or node.primitive.name in linalg.LOWERINGS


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
