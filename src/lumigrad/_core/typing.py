"""The type names that signatures share.

Arguments take the wide names, such as `ArrayLike`, and results have the narrow ones, such as
`Array`. Code below the NumPy layer, which sees tracers for what they are, uses `Value`.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, ParamSpec, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

__all__ = [
    "Arguments",
    "Array",
    "ArrayLike",
    "Axis",
    "DTypeLike",
    "FilePath",
    "Float",
    "Function",
    "FunctionT",
    "Key",
    "Leaf",
    "Nested",
    "Operand",
    "Params",
    "ResultT",
    "Scalar",
    "Seed",
    "ShapeLike",
    "State",
    "Transformed",
    "Tree",
    "TreeT",
]


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


# An array as users see it. Traced arrays and those on a device behave as ndarrays do.
Array: TypeAlias = NDArray[Any]
# One real number, which may be traced or an array of no dimensions.
Scalar: TypeAlias = float | np.floating[Any] | np.integer[Any] | Array
# A NumPy float of either precision, as a result. Checkers take only float64 for a Python float too.
Float: TypeAlias = np.float64
# A tree that is one number or array. The mixin stands for ComponentArray, which is defined later.
Leaf: TypeAlias = complex | np.generic | Array | NDArrayOperatorsMixin
# A tree that has branches.
Nested: TypeAlias = Mapping[Any, Any] | tuple[Any, ...] | list[Any] | _Dataclass
# The key of `lg.random`: a uint32 array of shape (2,).
Key: TypeAlias = NDArray[np.uint32]
# What a NumPy generator is made from.
Seed: TypeAlias = int | np.integer[Any] | np.random.Generator
# A shape as users give it.
ShapeLike: TypeAlias = int | Sequence[int]
# The axes of a reduction. None stands for all.
Axis: TypeAlias = int | tuple[int, ...] | None
# The name of a file.
FilePath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
# A model's state, as `lg.setup` makes it: arrays, flags and the children's states, by name.
State: TypeAlias = dict[str, Any]
# A function whose signature is its caller's business.
Function: TypeAlias = Callable[..., Any]

# The next three have a structure that is known only at run time, so a checker lets all through.

# An array, a number, a ComponentArray, or tuples, lists, dicts and dataclasses of them.
Tree: TypeAlias = Any
# A model's parameters: the ComponentArray of `lg.setup`, or any other tree of arrays.
Params: TypeAlias = Any
# What a NumPy function is handed or returns: an array or number, plain or traced, or a sequence.
Operand: TypeAlias = Any

# A tree that comes back with the structure that it was given in.
TreeT = TypeVar("TreeT")
# A function that a decorator gives back with the same signature.
FunctionT = TypeVar("FunctionT", bound=Function)
# The parameters and the result of a function that is wrapped.
Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")
_Result_co = TypeVar("_Result_co", covariant=True)


class Transformed(Protocol[Arguments, _Result_co]):
    """A function with these parameters and this result, as an overload returns it.

    Where several overloads fit, as they do for a lambda, and all return a `Callable`, mypy merges
    those into one that its strict mode refuses to call.
    """

    __name__: str

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> _Result_co: ...
