"""Lists of ONNX operators as plain data, so that those of several batch sizes can be compared."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._core import FLOAT32, FLOAT64, INT64, Shape, compact


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype


class Operator(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, object]
    label: str = ""  # which a runtime shows if the operator fails


class Body(NamedTuple):
    """A subgraph. Its inputs come with their ranks."""

    inputs: tuple[tuple[Tensor, int], ...]
    operators: list[Operator]
    outputs: tuple[Tensor, ...]


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Runtimes have arithmetic for few dtypes, so the others are widened for it."""
    if dtype.kind == "f":
        return FLOAT64 if dtype == FLOAT64 else FLOAT32
    return INT64


class Builder:
    """Every size is an int64 constant of its own, never an attribute, so that it can later be
    replaced by an expression in the batch size."""

    def __init__(self, rows: int | None) -> None:
        self.rows = rows  # the number that stands for the batch size, if one does
        self.operators: list[Operator] = []
        self.constants: dict[str, np.ndarray] = {}
        # A zero that is computed from every check so far, or None before the first. Whatever reads
        # it makes the runtime run those checks.
        self.checked: Tensor | None = None
        self._numbers = itertools.count()

    def new(self, dtype: np.dtype) -> Tensor:
        return Tensor(f"v{next(self._numbers)}", dtype)

    def op_with_results(
        self, kind: str, inputs: Sequence[Tensor], dtypes: Sequence[np.dtype], **attributes: object
    ) -> list[Tensor]:
        """One operator, with a result for each of `dtypes`."""
        results = list(map(self.new, dtypes))
        names = [tuple(tensor.name for tensor in group) for group in (inputs, results)]
        self.operators.append(Operator(kind, names[0], names[1], attributes))
        return results

    def op(
        self, kind: str, *inputs: Tensor, dtype: np.dtype | None = None, **attributes: object
    ) -> Tensor:
        """One operator, whose result has the first input's dtype unless told."""
        dtype = inputs[0].dtype if dtype is None else dtype
        return self.op_with_results(kind, inputs, [dtype], **attributes)[0]

    def constant(self, value: ArrayLike, dtype: np.dtype = INT64) -> Tensor:
        tensor = self.new(dtype)
        self.constants[tensor.name] = np.asarray(value, dtype)
        return tensor

    def array(self, array: np.ndarray) -> tuple[Tensor, Shape]:
        """A constant with each repeated axis cut to length 1, and the shape that this leaves.
        Evenly spaced integers become a `Range`. So `np.zeros(len(x))` and `np.arange(len(x))` leave
        no data whose length depends on the batch size."""
        data = compact(array)
        for axis in range(data.ndim if data.size else 0):
            bits, first = data.view(f"V{data.itemsize}"), (slice(None),) * axis + (slice(1),)
            if (bits == bits[first]).all():
                data = data[first]
        if data.dtype == INT64 and data.size > 2 and np.abs(data).max() < 1 << 31:
            flat = data.ravel()
            step = flat[1] - flat[0]
            if step and (np.diff(flat) == step).all():
                counted = self.op("Range", *map(self.constant, (flat[0], flat[-1] + step, step)))
                return self.reshape(counted, data.shape), data.shape
        return self.constant(data, data.dtype), data.shape

    def cast(self, x: Tensor, dtype: np.dtype) -> Tensor:
        return x if x.dtype == dtype else self.op("Cast", x, dtype=dtype, to=dtype)

    def widened(self, x: Tensor) -> Tensor:
        return self.cast(x, working_dtype(x.dtype))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.op("Reshape", x, self.constant(shape), allowzero=1)

    def expand(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.op("Expand", x, self.constant(shape))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=tuple(order))

    def where(self, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        pair = self.widened(chosen), self.widened(otherwise)
        return self.cast(self.op("Where", condition, *pair, dtype=pair[0].dtype), chosen.dtype)

    def depend_on(self, zero: Tensor) -> None:
        self.checked = self.op("Add", self.checked, zero) if self.checked else zero

    @contextmanager
    def subgraph(self) -> Iterator[Callable[[Sequence[Tensor]], tuple[Tensor, ...]]]:
        """Operators go to a new list meanwhile. It yields a function that makes tensors results,
        each of which has to be computed in the subgraph itself."""
        outer = self.operators, self.checked
        self.operators, self.checked = [], None
        yield lambda results: tuple(self.op("Identity", result) for result in results)
        self.operators, self.checked = outer
