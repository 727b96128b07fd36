"""One of the devices of JAX's default platform."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import jax
import numpy as np
from jax import Array

from ..._core import DeviceValue, Graph
from ..._core.errors import ArgumentTypeError
from ..accelerator import Accelerator
from .program import XlaProgram


def count_devices(kind: str) -> tuple[int, str]:
    """How many devices there are, and what to say if there are none."""
    try:
        return len(jax.local_devices()), "JAX finds no hardware"
    except RuntimeError as error:
        return 0, f"JAX could not start: {error}"


class XlaDevice(Accelerator):
    """JAX narrows 64-bit dtypes by default. Each call here enables them for its own duration, and
    leaves the process's setting alone."""

    def __init__(self, name: str, kind: str, number: int) -> None:
        super().__init__(name)
        self.target = jax.local_devices()[number]

    def upload(self, array: np.ndarray) -> Array:
        # JAX may keep the memory that it is given.
        own = np.array(array, array.dtype.name, order="C")
        with jax.enable_x64(True):
            return jax.device_put(own, self.target)

    def download(self, data: Array, dtype: np.dtype) -> np.ndarray:
        return np.array(data, dtype, order="C")

    def _copied(self, data: Array) -> Array:
        with jax.enable_x64(True):
            return jax.device_put(data, self.target, may_alias=False)

    def copy(self, value: DeviceValue) -> Array:
        return self._copied(value.data)

    def export(self, value: DeviceValue) -> Array:
        return self._copied(value.data)

    def import_array(self, foreign: object) -> DeviceValue:
        with jax.enable_x64(True):
            data = foreign if isinstance(foreign, jax.Array) else jax.dlpack.from_dlpack(foreign)
            if data.dtype.kind not in "biufc":
                raise ArgumentTypeError(
                    f"{self}: NumPy has no {data.dtype}. Convert the array to float32."
                )
            # The other library may write to its memory as soon as this returns.
            data = self._copied(data.astype(data.dtype)).block_until_ready()
        return DeviceValue(self, data, data.shape, np.dtype(data.dtype.name))

    def build(
        self,
        graph: Graph,
        updates: Mapping[int, int],
        donated: Collection[int],
        is_whole_function: bool,
    ) -> XlaProgram:
        return XlaProgram(self.name, self.target, graph, updates, donated)
