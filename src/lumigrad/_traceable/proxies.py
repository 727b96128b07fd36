"""Proxies for plain arrays, into which traced values can be stored.

A proxy passes every operation on to its *target*. That is a plain array at first, and what NumPy
computes from proxies is a proxy again. Storing a traced value *promotes* the proxy's memory, and
from then on the target is a traced array. A proxy is no subclass of ndarray, or C code would go on
reading the plain one.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np
from numpy import ndarray  # np.ndarray is a property while substitutes are installed

from .._core import active, trees
from .._core.errors import ArgumentError
from .._core.origins import is_internal
from .._core.typing import Function, Operand
from .._numpy_api import TracedArray, as_array, dispatch, indexing, unwrap, wrap_array
from .._numpy_api.convert import held_array, holds_traced
from .._numpy_api.selected import SelectedCell
from .memory import Memory, Step, Steps, follow, running

_WRITING_FUNCTIONS = (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)
_WRITING_METHODS = ("fill", "put", "sort", "partition")
_VIEW_ATTRIBUTES = ("T", "mT", "real", "imag")
_LAYOUT = frozenset({"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"})
# These read the shape and dtype of their first argument, and none of its elements.
_READS_LAYOUT_ONLY = {np.shape, np.ndim, np.size}
_READS_LAYOUT_ONLY |= {np.zeros_like, np.ones_like, np.empty_like, np.full_like}
# The scalars that Python loops over elements produce, for which there are fast paths.
NUMBERS = frozenset({bool, int, float, complex, np.int64, np.float32, np.float64, np.complex128})
_BASIC_INDICES = frozenset({int, slice, type(None), type(...)})
_NEVER_SHARING = (int, float, str, type, list, tuple, np.generic, np.dtype, type(None))


class TracedObject:
    """What a substitute gives in place of a library's object that would hold traced values."""

    stands_for: type | None = None

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            """What `isinstance` sees in the user's code, so that it takes the same
            branch as in a plain call."""
            frame = sys._getframe(1)
            while frame.f_code.co_name == "__instancecheck__":
                frame = frame.f_back
            is_user = not is_internal(frame.f_globals.get("__name__"))
            return (is_user and self.stands_for) or type(self)


def _forwarded(function: Function) -> Function:
    """The method that applies `function` to the targets."""
    return lambda *operands: call(function, operands)


def _operators(function: Function, in_place: Function) -> tuple[Function, Function, Function]:
    """The plain, reflected and in-place methods of an arithmetic operator."""
    return (
        lambda self, other: _arithmetic(function, self, other),
        lambda self, other: _arithmetic(function, other, self),
        lambda self, other: with_held_arrays(call, in_place, (self, other), None, (self,)),
    )


class Proxy:
    """An array, or a view of one, whose elements are in a `Memory`."""

    __slots__ = ("__weakref__", "_array", "_memory", "_steps", "_traced", "_traced_root")
    _array: ndarray
    _memory: Memory
    _steps: Steps  # from the memory's whole array to this one
    # The traced form of this view, and the memory's traced array that it was made from.
    _traced: Operand
    _traced_root: Operand
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 0.0

    def __init__(self, array: ndarray, memory: Memory, steps: Steps = ()) -> None:
        self._array, self._memory, self._steps, self._traced_root = array, memory, steps, None

    @property
    def _target(self) -> Operand:
        root = self._memory.traced
        if root is None:
            return self._array
        if root is not self._traced_root:
            self._traced, self._traced_root = follow(self._steps, root), root
        return self._traced

    def _note_access(self, index: Operand = ..., writes: bool = False) -> None:
        if self._memory.external:
            self._memory.note_access(self._steps, index, writes)

    def __lumigrad_array__(self) -> Operand:
        self._note_access()
        return self._target

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            """What `isinstance` sees: an ndarray, except in code that can take a traced array."""
            promoted = self._memory.traced is not None
            inside = promoted and is_internal(sys._getframe(1).f_globals.get("__name__"))
            return TracedArray if inside else ndarray

    def __getattr__(self, name: str) -> Operand:
        if name in _LAYOUT:
            return getattr(self._array, name)
        if name in _VIEW_ATTRIBUTES:
            return call(operator.attrgetter(name), (self,))
        if name == "flat":
            return _Flat(self)
        if name in ("__array_interface__", "__array_struct__"):
            raise AttributeError(name)
        member = getattr(self._target, name)
        if not callable(member):
            self._note_access()
            return member

        def method(array: Operand, *args: Operand, **options: Operand) -> Operand:
            if type(array) is ndarray and holds_traced([args, list(options.values())]):
                array = as_array(array)
            return getattr(array, name)(*args, **options)

        written = (self,) if name in _WRITING_METHODS else ()
        return lambda *args, **options: call(
            method, (self, *args), options, written, name == "fill"
        )

    def __setattr__(self, name: str, value: Operand) -> None:
        if name in Proxy.__slots__:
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

    def __getitem__(self, index: Operand) -> Operand:
        is_basic = _is_basic(index)
        if not is_basic:
            index = _with_targets(index, [])
            if holds_traced(index):
                return self._selected(index)
        part = self._array[index]
        is_array = type(part) is ndarray
        if is_array and (is_basic or np.may_share_memory(part, self._array)):
            return self._view(part, operator.itemgetter(index))
        self._note_access(index)
        if self._memory.traced is not None:
            return self._target[index]
        return proxy_for(part) if is_array else part

    def _selected(self, index: Operand) -> Operand:
        """`self[index]` for a traced index. Where NumPy would give a view, writes to the result
        reach this array, even if it has not been promoted yet."""
        part = as_array(self.__lumigrad_array__())[index]
        if self._memory.traced is not None or not (part.shape and indexing.is_basic(index)):
            return part
        cell = SelectedCell(
            lambda: unwrap(as_array(self.__lumigrad_array__())[index]),
            lambda value: self.__setitem__(index, wrap_array(value)),
            stamp=object,  # writes to a plain array are not counted, so every read is fresh
        )
        return TracedArray(
            cell.view(part.cell_view.strides, self._array.flags.writeable), part.dtype
        )

    def _view(self, part: ndarray, step: Step) -> Operand:
        """What to give for `part`, the view that `step` takes of the plain array."""
        if self._memory.traced is None and running.scope is None:
            return part
        if self._memory.traced is None or self._memory.external:
            return Proxy(part, self._memory, (*self._steps, step))
        return step(self._target)

    def __setitem__(self, index: Operand, source: Operand) -> None:
        if type(source) in NUMBERS and _is_basic(index) and self._array.flags.writeable:
            self._note_access(index, writes=True)
            self._target[index] = source
            return
        sources: list[Proxy] = []
        index, source = _with_targets(index, sources), _with_targets(held_array(source), sources)
        for proxy in sources:
            proxy._note_access()
        if holds_traced(index):  # it could be any element
            self._note_access()
            self._note_access(writes=True)
        else:
            self._note_access(index, writes=True)
        if not self._array.flags.writeable:
            raise ArgumentError("assignment destination is read-only")
        if is_traced((index, source)):
            self._memory.promote()
        self._target[index] = source

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Operand]:
        return map(self.__getitem__, range(len(self._array)))

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> ndarray:
        return np.array(self.__lumigrad_array__(), dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.__lumigrad_array__())

    def __reduce_ex__(self, protocol: SupportsIndex) -> Operand:
        return self.__lumigrad_array__().__reduce_ex__(protocol)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, **options: Operand
    ) -> Operand:
        written = inputs[:1] if method == "at" else ()
        return call(getattr(ufunc, method), inputs, options, written)

    def __array_function__(
        self,
        function: Function,
        types: object,
        args: Sequence[Operand],
        options: dict[str, Operand],
    ) -> Operand:
        return call_numpy(function, function, args, options)

    def __copy__(self) -> Operand:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Operand:
        return self.copy("K")

    def __rdivmod__(self, other: Operand) -> Operand:
        return call(divmod, (other, self))

    __add__, __radd__, __iadd__ = _operators(operator.add, operator.iadd)
    __sub__, __rsub__, __isub__ = _operators(operator.sub, operator.isub)
    __mul__, __rmul__, __imul__ = _operators(operator.mul, operator.imul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(operator.truediv, operator.itruediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(operator.floordiv, operator.ifloordiv)
    __mod__, __rmod__, __imod__ = _operators(operator.mod, operator.imod)
    __pow__, __rpow__, __ipow__ = _operators(operator.pow, operator.ipow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(operator.matmul, operator.imatmul)
    __and__, __rand__, __iand__ = _operators(operator.and_, operator.iand)
    __or__, __ror__, __ior__ = _operators(operator.or_, operator.ior)
    __xor__, __rxor__, __ixor__ = _operators(operator.xor, operator.ixor)
    __lshift__, __rlshift__, __ilshift__ = _operators(operator.lshift, operator.ilshift)
    __rshift__, __rrshift__, __irshift__ = _operators(operator.rshift, operator.irshift)
    __eq__, __ne__ = _forwarded(operator.eq), _forwarded(operator.ne)
    __lt__, __le__ = _forwarded(operator.lt), _forwarded(operator.le)
    __gt__, __ge__ = _forwarded(operator.gt), _forwarded(operator.ge)
    __neg__, __pos__ = _forwarded(operator.neg), _forwarded(operator.pos)
    __abs__, __invert__ = _forwarded(abs), _forwarded(operator.invert)
    __divmod__, __contains__ = _forwarded(divmod), _forwarded(operator.contains)
    __bool__, __int__, __index__ = _forwarded(bool), _forwarded(int), _forwarded(operator.index)
    __float__, __complex__ = _forwarded(float), _forwarded(complex)
    __str__, __repr__, __format__ = _forwarded(str), _forwarded(repr), _forwarded(format)


class _Flat:
    """`proxy.flat`"""

    def __init__(self, proxy: Proxy) -> None:
        self._buffer = proxy

    def __len__(self) -> int:
        return self._buffer.size

    def __iter__(self) -> Iterator[Operand]:
        return map(self._buffer.__getitem__, np.ndindex(self._buffer.shape))

    def __getitem__(self, index: Operand) -> Operand:
        return self._buffer.reshape(-1)[index].copy()

    def __setitem__(self, index: Operand, source: Operand) -> None:
        def store(array: Operand, index: Operand, source: Operand) -> None:
            array.flat[index] = source

        call(store, (self._buffer, index, source), written=(self._buffer,))

    def __lumigrad_array__(self) -> Operand:
        return self._buffer.__lumigrad_array__().flatten()

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> ndarray:
        return np.asarray(self.__lumigrad_array__(), dtype)


def _is_basic(index: Operand) -> bool:
    kinds = map(type, index) if type(index) is tuple else (type(index),)
    return _BASIC_INDICES.issuperset(kinds)


def is_traced(item: Operand) -> bool:
    """Whether there is a traced value in `item`, which may be a nest of lists and tuples."""
    kind = type(item)
    if kind is Proxy:
        return item._memory.traced is not None
    if kind in NUMBERS or kind is slice:
        return False
    if issubclass(kind, (list, tuple)):
        return any(map(is_traced, item))
    if hasattr(kind, "__lumigrad_array__"):
        return holds_traced(item.__lumigrad_array__())
    return issubclass(kind, TracedObject) or holds_traced(item)


def can_proxy(item: object) -> bool:
    return type(item) is ndarray and item.dtype.kind in "biufc" and item.dtype.isnative


def proxy_for(array: Operand, external: bool = False) -> Operand:
    """A proxy for a plain array while a traceable function runs, and otherwise `array` itself. An
    `external` array existed before the call, and always gets the same proxy."""
    scope = running.scope
    if scope is None or not active.levels or not can_proxy(array):
        return array
    if not external:
        return Proxy(array, Memory(array, scope, False))
    if id(array) not in scope.proxies:
        scope.proxies[id(array)] = Proxy(array, *scope.memory_of(array))
    return scope.proxies[id(array)]


def target_of(item: Operand) -> Operand:
    """The plain or traced array behind a proxy. Anything else is given back as it is."""
    return item._target if type(item) is Proxy else item


def _with_targets(
    item: Operand, found: list[Proxy], override: tuple[Operand, Operand] = (None, None)
) -> Operand:
    """`item` with each proxy replaced by its target, and added to `found`. `override` pairs one
    proxy with an array to use in place of its target."""
    kind = type(item)
    if kind is Proxy:
        found.append(item)
        return override[1] if item is override[0] else item._target
    if kind is list or kind is tuple:
        return kind([_with_targets(part, found, override) for part in item])
    return item


def with_held_arrays(function: Function, *args: Operand) -> Operand:
    """`function(*args)`. If the `__array__` of a user's class gave NumPy a proxy, it runs again
    with that proxy in the object's place. Looking for such objects first would slow every call."""
    try:
        return function(*args)
    except ValueError as error:
        if "__array__ method not producing" not in str(error):
            raise
    return function(*_held(args))


def _held(item: Operand) -> Operand:
    return type(item)(map(_held, item)) if type(item) in (list, tuple) else held_array(item)


def call_numpy(
    function: Function, rule: Function, args: Sequence[Operand], options: dict[str, Operand]
) -> Operand:
    """Run `rule` through `call`, taking it to read and write the arguments that NumPy's `function`
    does."""
    first = tuple(args[:1])
    if function in _WRITING_FUNCTIONS:
        overwrites = function is np.copyto and "where" not in options
        return call(rule, args, options, first, overwrites)
    if type(function) is np.ufunc:
        if len(args) > function.nin:
            args, options = args[: function.nin], {**options, "out": tuple(args[function.nin :])}
    elif len(args) > 2 and function in dispatch.FUNCTIONS:
        args, options = dispatch._with_out_by_name(function, args, options)
    return call(rule, args, options, ignores_first=function in _READS_LAYOUT_ONLY)


def call(
    function: Function,
    args: Sequence[Operand],
    options: dict[str, Operand] | None = None,
    written: Sequence[Operand] = (),
    ignores_first: bool = False,
) -> Operand:
    """Call `function` on the targets of the proxies among its arguments, and give proxies for the
    plain arrays that it returns.

    `written` lists the arguments that it writes to, besides `out=`. `ignores_first` says that it
    reads no element of its first argument.
    """
    options = options or {}
    outs = options.get("out", options.get("output", ()))
    outs = outs if type(outs) is tuple else (outs,)
    operands = (*args, *options.values())
    destinations = [item for item in (*written, *outs) if type(item) is Proxy]
    if destinations and is_traced(operands):
        for destination in destinations:
            destination._memory.promote()

    def run(proxies: list[Proxy], override: tuple[Operand, Operand] = (None, None)) -> Operand:
        named = {name: _with_targets(item, proxies, override) for name, item in options.items()}
        return function(*_with_targets(tuple(args), proxies, override), **named)

    inputs: list[Proxy] = []
    _with_targets(
        [
            *args[ignores_first:],
            *[options[name] for name in options if name not in ("out", "output")],
        ],
        inputs,
    )
    if "where" in options:  # the elements that it leaves alone keep their values
        inputs += destinations
    if destinations:  # the reads come before the writes
        for proxy in inputs:
            proxy._note_access()
        for destination in destinations:
            destination._note_access(writes=True)
    proxies: list[Proxy] = []
    result = run(proxies)
    views: list[Proxy] = []

    def view_again(pick: Step, viewed: Proxy, array: Operand) -> Operand:
        """The same view of `array`, which is how a view is rebuilt after a promotion."""
        return pick(run([], (viewed, array)))

    def proxied(part: Operand, pick: Step) -> Operand:
        for given in (*outs, *proxies):
            if part is target_of(given) and part is not None:
                views.append(given)
                return given
        if type(part) is not ndarray:
            return part
        for proxy in proxies:
            if proxy._memory.traced is None and np.may_share_memory(part, proxy._array):
                views.append(proxy)
                return proxy._view(part, partial(view_again, pick, proxy))
        return proxy_for(part, external=_may_share(part, operands))

    if type(result) in (list, tuple) or hasattr(type(result), "_make"):
        parts = [proxied(part, operator.itemgetter(place)) for place, part in enumerate(result)]
        result = trees.same_sequence(result, parts)
    else:
        result = proxied(result, lambda whole: whole)
    if not destinations:
        for proxy in inputs:
            if not any(proxy is viewed for viewed in views):  # taking a view reads nothing
                proxy._note_access()
    return result


def _may_share(array: ndarray, operands: Sequence[Operand]) -> bool:
    """Whether a result may be the memory of a plain operand, or of a data frame or the like."""
    for item in operands:
        if type(item) is Proxy or isinstance(item, _NEVER_SHARING) or is_traced(item):
            continue
        if hasattr(item, "__array__"):
            if np.may_share_memory(array, np.asarray(item)):
                return True
        elif array.base is not None and not callable(item):  # such as a bytearray
            return True
    return False


def _arithmetic(function: Function, left: Operand, right: Operand) -> Operand:
    """A fast path of `call` for operators, whose result is always a new array."""
    operands = []
    for item in (left, right):
        if type(item) is Proxy:
            operands.append(item.__lumigrad_array__())
        elif type(item) in NUMBERS:
            operands.append(item)
        else:
            return with_held_arrays(call, function, (left, right))
    return proxy_for(function(*operands))
