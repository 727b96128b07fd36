"""Buffers: stand-ins for plain arrays that can take traced values.

A buffer passes everything on to a plain array, and what NumPy computes from buffers is a buffer
again. Once a traced value is written to it, it passes everything on to a traced array instead.
It is no subclass of ndarray, or C code would go on reading the plain one.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray  # np.ndarray is a property while substitutes are installed

from .._core import active
from .._core.errors import ArgumentError
from .._core.origins import is_internal
from .._numpy_api import TracedArray, as_array, dispatch, indexing, unwrap, wrap_array
from .._numpy_api.convert import holds_traced
from .._numpy_api.selected import SelectedCell
from .memory import Memory, Steps, follow, running

_WRITING_FUNCTIONS = (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)
_WRITING_METHODS = ("fill", "put", "sort", "partition")
_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos abs invert contains index"
_VIEW_ATTRIBUTES = ("T", "mT", "real", "imag")
_LAYOUT = frozenset({"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"})
# These read no element of their first argument.
_BLIND = {np.shape, np.ndim, np.size, np.zeros_like, np.ones_like, np.empty_like, np.full_like}
# Loops over elements meet little else, and take a short cut for these.
NUMBERS = frozenset({bool, int, float, complex, np.int64, np.float32, np.float64, np.complex128})
_BASIC_INDICES = frozenset({int, slice, type(None), type(...)})
_NEVER_SHARING = (int, float, str, type, list, tuple, np.generic, np.dtype, type(None))


class TracedObject:
    """What a substitute gives in place of an object of SciPy's that would hold traced values."""


class Buffer:
    __slots__ = ("__weakref__", "_array", "_memory", "_steps", "_traced", "_traced_root")
    _array: ndarray
    _memory: Memory
    _steps: Steps  # from the memory's whole array to this one
    _traced: Any
    _traced_root: Any
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 0.0

    def __init__(self, array: ndarray, memory: Memory, steps: Steps = ()) -> None:
        self._array, self._memory, self._steps, self._traced_root = array, memory, steps, None

    @property
    def _target(self) -> Any:
        root = self._memory.traced
        if root is None:
            return self._array
        if root is not self._traced_root:
            self._traced, self._traced_root = follow(self._steps, root), root
        return self._traced

    def _note(self, index: Any = ..., writes: bool = False) -> None:
        if self._memory.borrowed:
            self._memory.note(self._steps, index, writes)

    def __lumigrad_array__(self) -> Any:
        self._note()
        return self._target

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            promoted = self._memory.traced is not None
            inside = promoted and is_internal(sys._getframe(1).f_globals.get("__name__"))
            return TracedArray if inside else ndarray

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self._array, name)
        if name in _VIEW_ATTRIBUTES:
            return call(operator.attrgetter(name), (self,))
        if name == "flat":
            return _Flat(self)
        if name in ("__array_interface__", "__array_struct__"):
            raise AttributeError(name)
        member = getattr(self._target, name)
        # A traced array's `view` is also its way into its cell.
        if not callable(member) or (name == "view" and self._memory.traced is not None):
            self._note()
            return member

        def method(array: Any, *args: Any, **options: Any) -> Any:
            if type(array) is ndarray and holds_traced([args, list(options.values())]):
                array = as_array(array)
            return getattr(array, name)(*args, **options)

        written = (self,) if name in _WRITING_METHODS else ()
        return lambda *args, **options: call(
            method, (self, *args), options, written, name == "fill"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Buffer.__slots__:
            object.__setattr__(self, name, value)
        elif name == "shape":
            self._array = self._array.view()
            self._array.shape = value
            self._steps += (operator.methodcaller("reshape", self._array.shape),)
            self._traced_root = None
        elif name in ("real", "imag", "flat"):
            getattr(self, name)[:] = value
        else:
            setattr(self._target, name, value)

    def __getitem__(self, index: Any) -> Any:
        is_basic = _is_basic(index)
        if not is_basic:
            index = _lowered(index, [])
            if holds_traced(index):
                return self._selected(index)
        part = self._array[index]
        is_array = type(part) is ndarray
        if is_array and (is_basic or np.may_share_memory(part, self._array)):
            return self._view(part, operator.itemgetter(index))
        self._note(index)
        if self._memory.traced is not None:
            return self._target[index]
        return adopted(part) if is_array else part

    def _selected(self, index: Any) -> Any:
        """For a traced index. A view stays one, though the buffer may still be plain."""
        part = as_array(self.__lumigrad_array__())[index]
        if self._memory.traced is not None or not (part.shape and indexing.is_basic(index)):
            return part
        cell = SelectedCell(
            lambda: unwrap(as_array(self.__lumigrad_array__())[index]),
            lambda value: self.__setitem__(index, wrap_array(value)),
            stamp=object,  # writes to a plain array are not counted, so every read is fresh
        )
        return TracedArray(cell.view(part.view.strides, self._array.flags.writeable), part.dtype)

    def _view(self, part: ndarray, step: Callable[[Any], Any]) -> Any:
        if self._memory.traced is None and running.scope is None:
            return part
        if self._memory.traced is None or self._memory.borrowed:
            return Buffer(part, self._memory, (*self._steps, step))
        return step(self._target)

    def __setitem__(self, index: Any, source: Any) -> None:
        if type(source) in NUMBERS and _is_basic(index) and self._array.flags.writeable:
            self._note(index, writes=True)
            self._target[index] = source
            return
        sources: list[Buffer] = []
        index, source = _lowered(index, sources), _lowered(source, sources)
        for buffer in sources:
            buffer._note()
        if holds_traced(index):  # it could be any element
            self._note()
            self._note(writes=True)
        else:
            self._note(index, writes=True)
        if not self._array.flags.writeable:
            raise ArgumentError("assignment destination is read-only")
        if is_traced((index, source)):
            self._memory.promote()
        self._target[index] = source

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self._array)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ndarray:
        return np.array(self.__lumigrad_array__(), dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.__lumigrad_array__())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__lumigrad_array__().__reduce_ex__(protocol)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        written = inputs[:1] if method == "at" else ()
        return call(getattr(ufunc, method), inputs, options, written)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return call_numpy(function, function, args, options)


class _Flat:
    """`buffer.flat`"""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    def __len__(self) -> int:
        return self._buffer.size

    def __iter__(self) -> Iterator[Any]:
        return map(self._buffer.__getitem__, np.ndindex(self._buffer.shape))

    def __getitem__(self, index: Any) -> Any:
        return self._buffer.reshape(-1)[index].copy()

    def __setitem__(self, index: Any, source: Any) -> None:
        def store(array: Any, index: Any, source: Any) -> None:
            array.flat[index] = source

        call(store, (self._buffer, index, source), written=(self._buffer,))

    def __lumigrad_array__(self) -> Any:
        return self._buffer.__lumigrad_array__().flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ndarray:
        return np.asarray(self.__lumigrad_array__(), dtype)


def _is_basic(index: Any) -> bool:
    kinds = map(type, index) if type(index) is tuple else (type(index),)
    return _BASIC_INDICES.issuperset(kinds)


def is_traced(item: Any) -> bool:
    """Whether there is a traced value in `item`, which may be a nest of lists and tuples."""
    kind = type(item)
    if kind is Buffer:
        return item._memory.traced is not None
    if kind in NUMBERS or kind is slice:
        return False
    if issubclass(kind, (list, tuple)):
        return any(map(is_traced, item))
    if hasattr(kind, "__lumigrad_array__"):
        return holds_traced(item.__lumigrad_array__())
    return issubclass(kind, TracedObject) or holds_traced(item)


def is_lendable(item: object) -> bool:
    return type(item) is ndarray and item.dtype.kind in "biufc" and item.dtype.isnative


def adopted(array: Any, borrowed: bool = False) -> Any:
    """A buffer for a plain array, if a traceable function is running."""
    scope = running.scope
    if scope is None or not active.levels or not is_lendable(array):
        return array
    if not borrowed:
        return Buffer(array, Memory(array, scope, False))
    if id(array) not in scope.lent:
        scope.lent[id(array)] = Buffer(array, *scope.borrow(array))
    return scope.lent[id(array)]


def released(item: Any) -> Any:
    """The plain or traced array that a buffer stands for now."""
    return item._target if type(item) is Buffer else item


def _lowered(item: Any, found: list[Buffer], swap: tuple[Any, Any] = (None, None)) -> Any:
    """`item` with arrays in place of its buffers, which are added to `found`."""
    kind = type(item)
    if kind is Buffer:
        found.append(item)
        return swap[1] if item is swap[0] else item._target
    if kind is list or kind is tuple:
        return kind([_lowered(part, found, swap) for part in item])
    return item


def call_numpy(function: Any, rule: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`call` for `rule`, which reads and writes its arguments as NumPy's `function` does."""
    first = tuple(args[:1])
    if function in _WRITING_FUNCTIONS:
        overwrites = function is np.copyto and "where" not in options
        return call(rule, args, options, first, overwrites)
    if type(function) is np.ufunc:
        if len(args) > function.nin:
            args, options = args[: function.nin], {**options, "out": tuple(args[function.nin :])}
    elif len(args) > 2 and function in dispatch.FUNCTIONS:
        args, options = dispatch._with_out_by_name(function, args, options)
    return call(rule, args, options, blind=function in _BLIND)


def call(
    function: Callable[..., Any],
    args: Sequence[Any],
    options: dict[str, Any] | None = None,
    written: Sequence[Any] = (),
    blind: bool = False,
) -> Any:
    """`function(*args, **options)` on what the buffers stand for, with buffers as plain results.
    It writes to `written` and to `out=`. If `blind`, it does not read its first argument."""
    options = options or {}
    outs = options.get("out", options.get("output", ()))
    outs = outs if type(outs) is tuple else (outs,)
    operands = (*args, *options.values())
    targets = [item for item in (*written, *outs) if type(item) is Buffer]
    if targets and is_traced(operands):
        for target in targets:
            target._memory.promote()

    def run(buffers: list[Buffer], swap: tuple[Any, Any] = (None, None)) -> Any:
        named = {name: _lowered(item, buffers, swap) for name, item in options.items()}
        return function(*_lowered(tuple(args), buffers, swap), **named)

    inputs: list[Buffer] = []
    _lowered(
        [*args[blind:], *[options[name] for name in options if name not in ("out", "output")]],
        inputs,
    )
    if "where" in options:
        inputs += targets
    if targets:
        for buffer in inputs:
            buffer._note()
        for target in targets:
            target._note(writes=True)
    buffers: list[Buffer] = []
    result = run(buffers)
    views: list[Buffer] = []

    def replay(pick: Callable[[Any], Any], viewed: Buffer, array: Any) -> Any:
        return pick(run([], (viewed, array)))

    def lifted(part: Any, pick: Callable[[Any], Any]) -> Any:
        for given in (*outs, *buffers):
            if part is released(given) and part is not None:
                views.append(given)
                return given
        if type(part) is not ndarray:
            return part
        for buffer in buffers:
            if buffer._memory.traced is None and np.may_share_memory(part, buffer._array):
                views.append(buffer)
                return buffer._view(part, partial(replay, pick, buffer))
        return adopted(part, borrowed=_may_share(part, operands))

    if type(result) in (list, tuple) or hasattr(type(result), "_make"):
        parts = [lifted(part, operator.itemgetter(place)) for place, part in enumerate(result)]
        result = getattr(type(result), "_make", type(result))(parts)
    else:
        result = lifted(result, lambda whole: whole)
    for buffer in () if targets else inputs:
        if not any(buffer is viewed for viewed in views):
            buffer._note()
    return result


def _may_share(array: ndarray, operands: Sequence[Any]) -> bool:
    """Whether a result may be the memory of a plain operand, or of a data frame or the like."""
    for item in operands:
        if type(item) is Buffer or isinstance(item, _NEVER_SHARING) or is_traced(item):
            continue
        if hasattr(item, "__array__"):
            if np.may_share_memory(array, np.asarray(item)):
                return True
        elif array.base is not None and not callable(item):  # such as a bytearray
            return True
    return False


def _arithmetic(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """The common case of `call`, in which the result is a new array."""
    operands = []
    for item in (left, right):
        if type(item) is Buffer:
            operands.append(item.__lumigrad_array__())
        elif type(item) in NUMBERS:
            operands.append(item)
        else:
            return call(function, (left, right))
    return adopted(function(*operands))


def _forwarded(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: call(function, (other, self))
    return lambda *operands: call(function, operands)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: call(function, (self, other), written=(self,))


def _attach_operators() -> None:
    methods = {"divmod": _forwarded(divmod), "rdivmod": _forwarded(divmod, reflected=True)}
    for name in _ARITHMETIC.split():
        function = getattr(operator, f"__{name}__")
        methods[name] = lambda self, other, f=function: _arithmetic(f, self, other)
        methods[f"r{name}"] = lambda self, other, f=function: _arithmetic(f, other, self)
        methods[f"i{name}"] = _in_place(getattr(operator, f"__i{name}__"))
    for name in _OTHER_OPERATORS.split():
        methods[name] = _forwarded(getattr(operator, f"__{name}__"))
    for builtin in (bool, int, float, complex, str, repr, format):
        methods[builtin.__name__] = _forwarded(builtin)
    methods["copy"] = methods["deepcopy"] = lambda self, memo=None: self.copy("K")
    for name, method in methods.items():
        setattr(Buffer, f"__{name}__", method)


_attach_operators()
