"""The object that users hold for a device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from .. import _primitives as P
from .._autodiff import OneElement
from .._core import DeviceLevel, Value, common_device, device_of, trees
from .._core.errors import ArgumentTypeError, DeviceMismatchError
from .._core.typing import Tree, TreeT
from .._executors.accelerator import Accelerator
from .._numpy_api import Traced, TracedScalar, is_numeric, is_weak, unwrap, wrap, wrap_array

_DLPACK_CPU = 1


class Device:
    """A place for arrays, such as the CPU or a GPU. Calling it copies a tree there.

    Get one from `lg.device`, `lg.cpu_device` or `lg.gpu_device`.

    Example:
        >>> cpu = lg.device("cpu")
        >>> cpu({"x": np.ones(2)})
        {'x': array([1., 1.])}
    """

    __slots__ = ("_level",)
    __lumigrad_watch__ = ("_level",)

    def __init__(self, level: DeviceLevel | None) -> None:
        self._level = cast("Accelerator | None", level)

    @property
    def name(self) -> str:
        """What `lg.device` takes for this device, such as "cuda:0"."""
        return "cpu" if self._level is None else self._level.name

    def __call__(self, tree: TreeT) -> TreeT:
        """A copy of `tree` with its arrays on this device. The move is differentiable.

        Layouts and ties are kept, and so are Python's numbers and leaves that are not arrays. An
        array that occurs twice stays one array. Other libraries' arrays come in through DLPack.
        """
        moved: dict[int, Tree] = {}
        leaves, structure = trees.flatten(tree)
        for leaf in leaves:
            if id(leaf) not in moved:
                moved[id(leaf)] = self._moved(leaf)
        return structure.unflatten([moved[id(leaf)] for leaf in leaves])

    def batches(self, batches: Iterable[TreeT]) -> Iterable[TreeT]:
        """Move each batch to this device only when it is asked for.

        Nothing is kept, so a batch is freed as soon as the loop lets go of it.

        Args:
            batches: An iterable of trees.

        Returns:
            An iterable of the moved trees. It can be iterated again if `batches` can.

        Example:
            >>> [x.shape for x in lg.cpu_device().batches([np.ones((4, 2)), np.ones((3, 2))])]
            [(4, 2), (3, 2)]
        """
        if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
            raise ArgumentTypeError(
                f"{self}.batches: expected an iterable of batches, got {type(batches).__name__}."
            )
        return _MovedBatches(self, batches)

    def _moved(self, leaf: Tree) -> Tree:
        if isinstance(leaf, OneElement):
            if self._level is None:
                return OneElement(self(leaf.value), self(leaf.index), leaf.shape)
            self._require_dtype(leaf.dtype)
            return leaf.dense_on(self._level)
        if is_weak(leaf) or not (is_numeric(leaf) or _is_foreign(leaf)):
            return leaf
        value = self._imported(leaf) if _is_foreign(leaf) else unwrap(leaf, f"moving to {self}")
        self._require_dtype(value.dtype)
        value = P.transfer(value, self._level)
        return wrap(value) if isinstance(leaf, np.generic | TracedScalar) else wrap_array(value)

    def _imported(self, foreign: Tree) -> Value:
        foreign = foreign.detach().resolve_conj() if hasattr(foreign, "resolve_conj") else foreign
        try:
            if foreign.__dlpack_device__()[0] == _DLPACK_CPU:
                return unwrap(np.from_dlpack(foreign))
            if self._level is None:
                return unwrap(np.from_dlpack(foreign, device="cpu"))
            return self._level.import_array(foreign)
        except (BufferError, RuntimeError) as error:
            raise ArgumentTypeError(
                f"moving to {self}: cannot take a {type(foreign).__name__} of {foreign.dtype} "
                f"through DLPack ({error}). Convert it to a dtype that NumPy has."
            ) from None

    def _require_dtype(self, dtype: np.dtype) -> None:
        if self._level is None:
            return
        widest = 8 if self._level.has_float64 else 4
        if dtype.kind in "fc" and np.finfo(dtype).bits > 8 * widest:
            raise ArgumentTypeError(
                f"moving to {self}: this device has no {dtype}. Convert with "
                f"x.astype(np.float{8 * widest}), or build the parameters in that dtype."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other._level is self._level

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[object, ...]:
        return Device, (self._level,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"lg.device({self.name!r})"


class _MovedBatches:
    def __init__(self, device: Device, source: Iterable[Tree]) -> None:
        self._device, self._source = device, source

    def __iter__(self) -> Iterator[Tree]:
        # Unlike a generator, `map` holds neither the last batch nor its copy.
        return map(self._device, self._source)

    def __len__(self) -> int:
        return len(self._source)  # type: ignore[arg-type]


def _is_foreign(leaf: Tree) -> bool:
    return hasattr(type(leaf), "__dlpack__") and not isinstance(leaf, np.ndarray | Traced)


def level_of(device: Device) -> Accelerator | None:
    return device._level


def get_device(tree: object) -> Device:
    """Find where the arrays of a tree are.

    Args:
        tree: An array or a tree. If its arrays are on different devices, an error is raised.

    Returns:
        Their device, or the CPU if there is no array.

    Example:
        >>> lg.get_device({"x": np.ones(2)})
        lg.device('cpu')
    """
    leaves = [leaf.value if isinstance(leaf, OneElement) else leaf for leaf in trees.leaves(tree)]
    arrays = [leaf for leaf in leaves if is_numeric(leaf) and not is_weak(leaf)]
    places = [device_of(leaf.value) if isinstance(leaf, Traced) else None for leaf in arrays]
    level = common_device(places, "lg.get_device")
    if level is not None and None in places:
        raise DeviceMismatchError(
            f"lg.get_device: expected arrays on one device, got cpu and {level}. "
            f'Move the whole tree, as in lg.device("{level}")(tree).'
        )
    return Device(level)
