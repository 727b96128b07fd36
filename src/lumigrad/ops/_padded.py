"""Batches of sequences of unequal length. `nn` makes the class public."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Concatenate, NoReturn, Protocol, cast, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .. import _primitives as P
from .._core import INT64, Shape, Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.options import checked_count
from .._core.typing import Arguments, Array, ArrayLike, Operand, Scalar
from .._numpy_api import TracedArray, is_weak, unwrap, wrap_array
from ._operands import as_integers, normalize_axes

_UNEQUAL_LENGTHS = P.Failure(
    ShapeError, "Padded: sequences that are combined step by step need the same lengths."
)


@dataclass(frozen=True, eq=False, init=False)
class Padded(NDArrayOperatorsMixin):
    """A batch of sequences of unequal length: row `i` is `values[i, :lengths[i]]`.

    Layers give each row what it would get alone, and a sequence that they return is `Padded` again,
    with zeros beyond each length. So do arithmetic, ufuncs and activations. `x[i]` is one sequence,
    and `x[rows]` a smaller batch.

    Args:
        values: An array of shape (N, T, *features). It may hold anything beyond each length, NaN
            included.
        lengths: N integers from 0 to T.

    Example:
        >>> x = nn.Padded(np.array([[1, 2, 3], [4, 9, 9]]), [3, 1])
        >>> (2 * x).values.tolist()
        [[2, 4, 6], [8, 0, 0]]
    """

    values: Array
    lengths: Array

    def __init__(self, values: ArrayLike, lengths: ArrayLike) -> None:
        if isinstance(values, list | tuple) and len(set(map(np.shape, values))) > 1:
            raise ShapeError("Padded: the rows of values differ in shape. Use Padded.from_list.")
        object.__setattr__(self, "values", _as_array(values, "Padded: values"))
        object.__setattr__(self, "lengths", _as_array(lengths, "Padded: lengths"))
        checked_lengths(self)

    @staticmethod
    def from_list(arrays: Iterable[ArrayLike], multiple: int = 1) -> Padded:
        """The sequences, each `(length, *features)`, padded with zeros to the longest.

        That length is rounded up to a multiple of `multiple`, so that batches come to a few
        shapes, each of which is compiled once.

        Example:
            >>> nn.Padded.from_list([[1, 2, 3], [4]], multiple=4).values.tolist()
            [[1, 2, 3, 0], [4, 0, 0, 0]]
        """
        what = "Padded.from_list"
        multiple = checked_count(f"{what}: multiple", multiple, 1)
        rows = [_as_array(row, f"{what}: sequence {i}") for i, row in enumerate(arrays)]
        if not rows:
            raise ArgumentError(f"{what}: expected at least one sequence, got none.")
        # An empty list says nothing of the dtype or the features.
        filled = [row for row in rows if row.shape[:1] != (0,)] or rows[:1]
        for row in filled:
            if not row.ndim or row.shape[1:] != filled[0].shape[1:]:
                raise ShapeError(
                    f"{what}: expected arrays of shape (length, ...) that differ only in length, "
                    f"got {filled[0].shape} and {row.shape}."
                )
        lengths, flat = np.array([len(row) for row in rows], INT64), np.concatenate(filled)
        steps = -(-max(int(lengths.max()), 1) // multiple) * multiple
        values = np.zeros((len(rows), steps, *flat.shape[1:]), flat.dtype, like=flat)
        values[np.arange(steps) < lengths[:, None]] = flat
        return Padded(values, lengths)

    @property
    def mask(self) -> Array:
        """Booleans `(N, T)`, true at the steps within each length."""
        return wrap_array(checked_lengths(self))[:, None] > np.arange(self.values.shape[1])

    @property
    def shape(self) -> Shape:
        """The shape of `values`."""
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype of `values`."""
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.values)

    def __bool__(self) -> NoReturn:
        _refuse("a test for truth")

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    @overload
    def __getitem__(self, rows: int | np.integer) -> Array: ...
    @overload
    def __getitem__(self, rows: slice | Sequence[int] | Array) -> Padded: ...
    def __getitem__(self, rows: Operand) -> Array | Padded:
        if isinstance(rows, tuple):
            raise ArgumentTypeError(
                "Padded: only the rows can be indexed. Index x.values, or use nn.SelectDim, whose "
                "step -1 is each sequence's own last."
            )
        values, lengths = self.values[rows], self.lengths[rows]
        return Padded(values, lengths) if np.ndim(lengths) else values[:lengths]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Value, **options: Value
    ) -> Padded:
        (out,) = options.pop("out", (None,))[:1]
        if ufunc is np.matmul and inputs[0] is self and out is None and not options:
            return self._times_matrix(inputs[1])
        elementwise = method == "__call__" and ufunc.signature is None and ufunc.nout == 1
        if not elementwise or not isinstance(out, Padded | None):
            _refuse(f"np.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}"))
        batches = [x for x in (*inputs, out) if isinstance(x, Padded)]
        mask = common_mask(batches)
        rank = max(len(x.shape) if isinstance(x, Padded) else np.ndim(x) for x in inputs)
        if any(len(x.shape) != rank for x in batches):
            raise ShapeError(
                f"np.{ufunc.__name__}: broadcasting would move the batch axis of a Padded of shape "
                f"{min((x.shape for x in batches), key=len)}. Give it {rank} axes too."
            )
        # Most functions have a finite slope at 1, so the padding puts no NaN in a gradient.
        within = mask.reshape(mask.shape + (1,) * (rank - 2))
        arrays = [x.values if isinstance(x, Padded) else x for x in inputs]
        operands = [x if is_weak(x) else np.where(within, x, True) for x in arrays]
        with np.errstate(all="ignore"):
            result = padded_like(self, ufunc(*operands, **options), mask)
        if out is None:
            return result
        np.copyto(out.values, result.values)
        return out

    def _times_matrix(self, matrix: Value) -> Padded:
        if len(self.shape) < 3 or np.ndim(matrix) > 2:
            _refuse("a product that is not over the features")
        mask = self.mask
        return padded_like(self, zero_padding(self.values, mask) @ matrix, mask)

    def __array_function__(
        self,
        function: Callable[..., Value],
        types: object,
        args: Sequence[Value],
        options: Mapping[str, Value],
    ) -> Value:
        if function in (np.shape, np.ndim):
            return function(self.values)
        if function is np.concatenate and all(isinstance(x, Padded) for x in args[0]):
            axis = args[1] if len(args) > 1 else options.get("axis", 0)
            if is_feature_axis("np.concatenate", axis, self) and set(options) <= {"axis"}:
                joined = np.concatenate([x.values for x in args[0]], axis)
                return padded_like(self, joined, common_mask(args[0]))
        return _refuse(f"np.{function.__name__}")

    def __lumigrad_array__(self) -> NoReturn:
        _refuse("this operation")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        _refuse("this operation")


def _refuse(what: str) -> NoReturn:
    raise ArgumentTypeError(
        f"{what} takes an array, and would mix the padding of an nn.Padded into its result. "
        "Use x.values, with x.mask or x.lengths to leave the padding out."
    )


def _as_array(item: Value, what: str) -> Value:
    is_array = type(item) in (np.ndarray, np.memmap, TracedArray) and item.dtype.kind in "biufc"
    return item if is_array else wrap_array(unwrap(item, what))


def check_lengths(what: str, lengths: Value, steps: int) -> None:
    """Raise unless the int64 `lengths`, which may be traced, are from 0 to `steps`."""
    if 0 in lengths.shape:
        return
    shortest, longest = P.reduce_min(lengths, [0]), P.reduce_max(lengths, [0])
    message = f"{what} must be from 0 to the padded length, {steps}, got lengths from {{}} to {{}}."
    fits = P.bitwise_and(P.less_equal(0, shortest), P.less_equal(longest, steps))
    P.check(fits, P.Failure(ArgumentError, message), shortest, longest)


def checked_lengths(x: Padded) -> Value:
    """The lengths in int64. Each use checks them, since a tree is rebuilt without its constructor
    and its arrays can be written to."""
    lengths = P.cast(as_integers("Padded", "lengths", x.lengths), INT64)
    if len(x.shape) < 2 or lengths.shape != x.shape[:1]:
        raise ShapeError(
            f"Padded: expected values of shape (N, T, ...) and lengths of shape (N,), got "
            f"{x.shape} and {lengths.shape}."
        )
    check_lengths("Padded: each length", lengths, x.shape[1])
    return lengths


def common_mask(batches: Sequence[Padded]) -> Value:
    """The mask of batches that must have the same lengths."""
    first, *others = batches
    mask = first.mask
    for other in others:
        if other.shape[:2] != first.shape[:2]:
            raise ShapeError(
                f"Padded: sequences that are combined step by step need the same batch size and "
                f"padded length, got the shapes {first.shape} and {other.shape}."
            )
        if other.lengths is not first.lengths:
            same = P.equal(checked_lengths(first), checked_lengths(other))
            P.check(P.all_true(same), _UNEQUAL_LENGTHS)
    return mask


def zero_padding(values: Value, mask: Value) -> Value:
    """`values` with zeros where `mask`, which has its leading axes, is false."""
    if values.shape[: mask.ndim] != mask.shape:
        raise ShapeError(
            f"expected an array whose shape begins with {mask.shape}, as the Padded's does, got "
            f"{values.shape}."
        )
    return np.where(mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)), values, False)


def padded_like(x: Padded, values: Value, mask: Value) -> Padded:
    """A Padded of `values` with the lengths of `x`, and zeros beyond them. `mask` is `x.mask`."""
    result = object.__new__(Padded)  # Making the mask has checked the lengths.
    vars(result).update(values=zero_padding(values, mask), lengths=x.lengths)
    return result


def is_feature_axis(what: str, axes: object, x: Value) -> bool:
    return min(normalize_axes(what, axes, np.shape(x)), default=2) >= 2


class PaddedActivation(Protocol[Arguments]):
    """The type of an activation that gives a Padded for a Padded, and otherwise an array."""

    __name__: str

    # Plain arrays come first, since a wrapper such as `lg.jit` takes only the first signature.
    @overload
    def __call__(self, x: Scalar, *args: Arguments.args, **options: Arguments.kwargs) -> Array: ...
    @overload
    def __call__(self, x: Padded, *args: Arguments.args, **options: Arguments.kwargs) -> Padded: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(
        self, x: ArrayLike, *args: Arguments.args, **options: Arguments.kwargs
    ) -> Array: ...


def takes_padded(
    activation: Callable[Concatenate[ArrayLike, Arguments], Array],
) -> PaddedActivation[Arguments]:
    """A decorator that lets an activation take a Padded. The activation must work element by
    element, or along `axis`, its second parameter, which is -1 by default."""
    has_axis = "axis" in inspect.signature(activation).parameters

    @functools.wraps(activation)
    def wrapper(x: Value, *args: Arguments.args, **options: Arguments.kwargs) -> Value:
        if not isinstance(x, Padded):
            return activation(x, *args, **options)
        name = activation.__name__
        if has_axis and not is_feature_axis(name, args[0] if args else options.get("axis", -1), x):
            _refuse(f"{name} along the batch or time axis")
        mask = x.mask
        return padded_like(x, activation(zero_padding(x.values, mask), *args, **options), mask)

    return cast(PaddedActivation[Arguments], wrapper)
