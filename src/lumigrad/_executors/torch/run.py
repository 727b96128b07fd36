"""One run of a graph on tensors, and the checks that it has yet to read.

Reading a check's flag would make the host wait for the device. So the flags are read together at
the end, or before the host has to act on a value. Work that runs after a failed check cannot fault,
since indices are clamped and divisors are guarded.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ..._core import BOOL, Node, Variable
from ..accelerator.evaluation import GraphRun, Lowering
from .hardware import TorchHardware

# A check's flag, its node, and the values for its error message.
_PendingCheck = tuple[Tensor, Node, Sequence[Tensor]]


class TorchRun(GraphRun):
    def __init__(
        self,
        table: Mapping[str, Lowering],
        device: TorchHardware,
        constants: Mapping[Variable, Tensor],
    ) -> None:
        super().__init__(table)
        self.device = device
        self.dtype = device.torch_dtype
        self.pending: list[_PendingCheck] = []
        self._constants = constants

    def constant(self, variable: Variable) -> Tensor:
        return self._constants[variable]

    def defer(self, holds: Tensor, node: Node, details: Sequence[Tensor]) -> list[Tensor]:
        """Note a check, to be read later."""
        self.pending.append((holds, node, details))
        return []

    def flags(self) -> Tensor | None:
        return torch.stack([check[0] for check in self.pending]) if self.pending else None

    def raise_pending(self) -> None:
        """Wait for the pending checks, and raise the error of the first that failed."""
        self.raise_first(self.flags())
        self.pending = []

    def raise_first(self, flags: Tensor | None) -> None:
        if flags is None or (held := self.device.download(flags, BOOL)).all():
            return
        _, node, details = self.pending[int(np.argmin(held))]
        pairs = zip(details, node.inputs[1:], strict=False)
        raise node.params["failure"](*[self.device.download(x, v.dtype)[()] for x, v in pairs])

    def read(self, tensor: Tensor, variable: Variable) -> np.ndarray:
        """A tensor's value on the host, after the checks that come before it have passed."""
        if variable.constant is not None:
            return variable.constant
        self.raise_pending()
        return self.device.download(tensor, variable.dtype)
