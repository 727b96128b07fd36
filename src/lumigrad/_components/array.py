"""ComponentArray: one flat vector whose ranges have names and shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._core import Shape, trees
from .._core.errors import ArgumentError, ArgumentTypeError, BoundsError, LumigradError, ShapeError
from .._core.tracebacks import shorten_traceback, with_short_traceback
from .._core.typing import Array, ArrayLike, DTypeLike, Operand, Tree
from .._numpy_api import assign, is_resident
from .axes import Axes, Span, UnknownEntryError
from .packing import as_numeric_array, named_entries, pack
from .selection import block, is_path_list, selected, taken

# Members of the flat vector that are offered too, unless an entry has the name.
_VECTOR_MEMBERS = frozenset(
    {"sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax", "all", "any", "dot"}
    | {"cumsum", "tolist", "tobytes", "item", "fill", "ravel", "flatten", "reshape", "T"}
    | {"nbytes", "itemsize", "flags"}
)
# NumPy functions, ufuncs aside, that work element by element.
_ELEMENTWISE = frozenset(
    {np.where, np.clip, np.nan_to_num, np.round, np.around, np.isclose, np.sinc}
    | {np.real, np.imag, np.angle}
    | {np.copy, np.astype, np.zeros_like, np.ones_like, np.empty_like, np.full_like}
)
_MOST_ENTRIES_SHOWN = 40
_set = object.__setattr__


class UnknownAttributeError(LumigradError, AttributeError):
    """A name is neither an entry nor a member."""


class ComponentArray(NDArrayOperatorsMixin):
    """One flat vector with named, shaped views: `ComponentArray(net=params, nu=0.1)`.

    `data` is the flat buffer and `axes` the hashable layout. Entries are reached as `p.net.bias`,
    `p["net"]["bias"]` or `p["net.bias"]`. Elementwise operations keep the layout, and all others
    see the flat vector.

    `p[["a", "b"]]` is a copy of those entries. `p.block(matrix, "a", "b")` is the part of a matrix
    over the flat vector, such as a Hessian, with the rows of `a` and the columns of `b`.

    Args:
        entries: A mapping from names to entries, or a `ComponentArray` to extend.
        **named: Further entries. Each is an array, a number or a nested group, and is copied.

    Example:
        >>> p = lg.ComponentArray(a=[1.0, 2.0], b=3.0, c=4.0)
        >>> print(p.data, (2 * p).a)
        [1. 2. 3. 4.] [2. 4.]
        >>> p[["c", "a"]].data.tolist(), p.block(np.outer(p, p), "a", "b").tolist()
        ([4.0, 1.0, 2.0], [[3.0], [6.0]])
    """

    # A group shares the whole `_buffer`, and `_placement` says where its entries lie in it. Its
    # `data` and `axes` slots stay empty, so that `__getattr__` works them out on demand.
    __slots__ = ("__weakref__", "_buffer", "_placement", "axes", "data")
    _buffer: Array
    _placement: Axes
    axes: Axes
    data: Array

    def __init__(self, entries: Tree = None, /, **named: Tree) -> None:
        if isinstance(entries, ComponentArray):
            data, axes = pack({"given": entries, "named": named})
            self._become(data, _merged(axes))
            return
        given = {} if entries is None else named_entries(entries)
        if given is None:
            raise ArgumentTypeError(
                f"ComponentArray: expected keywords or one mapping, got {type(entries).__name__}. "
                "Name it, as in ComponentArray(x=...), or use p.with_data(vector)."
            )
        _require_distinct([*given, *named])
        self._become(*pack({**given, **named}))

    def _become(self, data: Array, axes: Axes) -> None:
        _set(self, "_buffer", data)
        _set(self, "_placement", axes)
        _set(self, "data", data)
        _set(self, "axes", axes)

    @staticmethod
    def from_data(data: ArrayLike, axes: Axes) -> ComponentArray:
        """`axes` over the flat vector `data`, which is not copied."""
        vector = (
            data.data if isinstance(data, ComponentArray) else as_numeric_array(data, "with_data")
        )
        if vector.shape != (axes.size,):
            raise ShapeError(
                f"with_data: the layout needs a vector of shape {(axes.size,)}, got {vector.shape}."
            )
        return _over(vector, axes)

    def with_data(self, vector: ArrayLike) -> ComponentArray:
        """The same layout over another flat vector, of shape (size,), which is not copied.

        Example:
            >>> print(lg.ComponentArray(a=[1.0, 2.0], b=3.0).with_data(np.arange(3.0)).a)
            [0. 1.]
        """
        return self.from_data(vector, self.axes)

    def tie(self, first: str, second: str) -> ComponentArray:
        """Make two entries share their values. Groups tie entry by entry.

        Args:
            first: The dotted path of the entry whose values are kept.
            second: The dotted path of an entry of the same shape.

        Returns:
            A copy in which both paths mean the first one's range.

        Example:
            >>> p = lg.ComponentArray(a=[1.0, 2.0], b=[3.0, 4.0]).tie("a", "b")
            >>> print(p.b, p.size)
            [1. 2.] 2
        """
        return _group(self.data, self.axes.tied(first, second)).copy()

    def copy(self) -> ComponentArray:
        """The same layout over a new buffer."""
        return _over(self.data.copy(), self.axes)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> ComponentArray:
        """The same layout over the data converted to `dtype`."""
        return _over(self.data.astype(dtype, copy=copy), self.axes)

    def keys(self) -> list[str]:
        """The names of the top-level entries."""
        return list(self._placement.entries)

    def labels(self) -> list[str]:
        """A name for each element of the flat vector, such as `"net.bias[0]"`."""
        return self.axes.labels()

    def to_dict(self) -> dict[str, Tree]:
        """Copies of the entries, in nested dicts and lists."""

        def copied(entry: Span | Axes) -> Tree:
            if isinstance(entry, Span):
                return _entry(self._buffer, entry).copy()
            parts = {name: copied(part) for name, part in entry.entries.items()}
            return list(parts.values()) if entry.is_list else parts

        return {name: copied(entry) for name, entry in self._placement.entries.items()}

    @property
    def dtype(self) -> np.dtype[Any]:
        """The one dtype of all entries."""
        return self._buffer.dtype

    @property
    def shape(self) -> Shape:
        """The shape of `data`."""
        return (*self._buffer.shape[:-1], self._placement.size)

    @property
    def ndim(self) -> int:
        """The number of axes of `data`: 1, unless it has been batched."""
        return self._buffer.ndim

    @property
    def size(self) -> int:
        """The number of elements in `data`. Tied entries count once."""
        return self.data.size

    def __getattr__(self, name: str) -> Tree:
        if name == "data":
            return _gathered(self._buffer, self._placement)
        if name == "axes":
            return self._placement.packed
        if name in ("_buffer", "_placement"):
            raise AttributeError(name)
        entries = self._placement.entries
        if name in entries:
            return _entry(self._buffer, entries[name])
        if name in _VECTOR_MEMBERS:
            return getattr(self.data, name)
        if name in ("real", "imag"):
            return _over(getattr(self.data, name), self.axes)
        if name in ("conj", "conjugate"):
            return lambda: np.conjugate(self)
        if name == "block":  # not a method, since that would hide an entry of this name
            return functools.partial(with_short_traceback(block), self.axes)
        if name == "items":
            return lambda: [(key, self[key]) for key in entries]
        known = ", ".join(entries) or "none"
        try:
            raise UnknownAttributeError(
                f"there is no entry {name!r}: the ComponentArray has {known}."
            )
        except UnknownAttributeError as error:
            shorten_traceback(error)
            raise

    @with_short_traceback
    def __setattr__(self, name: str, value: Tree) -> None:
        if name == "data":
            _store(self, value, name)
        elif name in self._placement.entries and not hasattr(ComponentArray, name):
            self[name] = value
        else:
            raise UnknownAttributeError(
                f"cannot set {name!r}: the layout is fixed, and its entries are "
                f"{', '.join(self.keys()) or 'none'}. Set one as p[name] = value, or add one with "
                "ComponentArray(p, name=value)."
            )

    def __getitem__(self, key: Operand) -> Tree:
        try:
            if isinstance(key, str):
                return _entry(self._buffer, self._placement.find(key))
            if self._counts_groups(key):
                return self._groups(key)
            if is_path_list(key):
                axes, ranges = selected(self._placement, key)
                return _over(taken(self._buffer, ranges), axes)
            return self.data[_flat(key)]
        except Exception as error:
            shorten_traceback(error)
            raise

    def _counts_groups(self, key: object) -> bool:
        """Whether `key` means some of a layer's tuple of children. `[:]` is the flat vector."""
        return self._placement._numbered is not None and (
            key != slice(None) if isinstance(key, slice) else isinstance(key, int | np.integer)
        )

    def _groups(self, key: int | slice) -> ComponentArray | EntryList:
        assert self._placement._numbered is not None
        groups = list(self._placement._numbered.entries.values())
        if isinstance(key, slice):
            return EntryList([_entry(self._buffer, group) for group in groups[key]])
        if not -len(groups) <= key < len(groups):
            raise BoundsError(f"there is no entry {key}: the ComponentArray has {len(groups)}.")
        return _entry(self._buffer, groups[key])

    @with_short_traceback
    def __setitem__(self, key: Operand, value: Tree) -> None:
        if isinstance(key, str) or self._counts_groups(key):
            _store(self[key], value, str(key))
            return
        if is_path_list(key):
            chosen = self[key]
            _store(chosen, value, str(key))
            _store(self, {path: chosen[path] for path in key}, str(key))
            return
        _common_layout([self, key, value], "assignment")
        data = self._writable()
        data[_flat(key)] = _flat(value)
        self._write_back(data)

    def _writable(self) -> Array:
        """The flat vector, to be changed and then handed to `_write_back`."""
        return self.data.copy() if len(self._placement.runs) > 1 else self.data

    def _write_back(self, data: Array) -> None:
        if len(self._placement.runs) > 1:
            done = 0
            for start, stop in self._placement.runs:
                assign(self._buffer[..., start:stop], data[..., done : done + stop - start])
                done += stop - start

    def __contains__(self, path: object) -> bool:
        try:
            return isinstance(path, str) and self._placement.find(path) is not None
        except UnknownEntryError:
            return False

    def __len__(self) -> int:
        numbered = self._placement._numbered
        return self.shape[0] if numbered is None else len(numbered.entries)

    def __iter__(self) -> Iterator[Tree]:
        numbered = self._placement._numbered
        return iter(self.data if numbered is None else _entry(self._buffer, numbered))

    def __bool__(self) -> bool:
        return bool(self.data) if self._placement.size else False

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.keys()]

    def __copy__(self) -> ComponentArray:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _over, (self.data, self.axes)

    def __repr__(self) -> str:
        if not hasattr(self._buffer, "shape"):  # a tree map may put anything here
            return f"ComponentArray({self._buffer!r}, {self.axes})"
        spans = list(self._placement.spans())
        first_paths = {span: path for path, span in reversed(spans)}
        lines = []
        for path, span in spans[:_MOST_ENTRIES_SHOWN]:
            tied = first_paths[span] != path and span.stop > span.start
            shown = f"tied to {first_paths[span]}" if tied else _brief(_entry(self._buffer, span))
            lines.append(f"{path}{list(span.shape) if span.shape else ''}: {shown}")
        if len(spans) > len(lines):
            lines.append(f"... and {len(spans) - len(lines)} more entries")
        head = f"ComponentArray({self.dtype}, size {self._placement.size}"
        line = f"{', '.join([head, *lines])})"
        return line if len(line) <= 80 else "\n  ".join([head, *lines]) + "\n)"

    if TYPE_CHECKING:  # NumPy's mixin supplies the operators, and declares no results for them.

        def __add__(self, other: ArrayLike) -> ComponentArray: ...
        def __radd__(self, other: ArrayLike) -> ComponentArray: ...
        def __sub__(self, other: ArrayLike) -> ComponentArray: ...
        def __rsub__(self, other: ArrayLike) -> ComponentArray: ...
        def __mul__(self, other: ArrayLike) -> ComponentArray: ...
        def __rmul__(self, other: ArrayLike) -> ComponentArray: ...
        def __truediv__(self, other: ArrayLike) -> ComponentArray: ...
        def __rtruediv__(self, other: ArrayLike) -> ComponentArray: ...
        def __pow__(self, other: ArrayLike) -> ComponentArray: ...
        def __rpow__(self, other: ArrayLike) -> ComponentArray: ...
        def __neg__(self) -> ComponentArray: ...
        def __abs__(self) -> ComponentArray: ...

    def __lumigrad_array__(self) -> Array:
        return self.data

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype=dtype, copy=copy)

    @with_short_traceback
    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, **options: Operand
    ) -> Operand:
        outs = options.get("out", ())
        axes = _common_layout([*inputs, *outs, options.get("where")], ufunc.__name__)
        targets = inputs[:1] if method == "at" else outs
        buffers = tuple([t._writable() if isinstance(t, ComponentArray) else t for t in targets])
        options = {name: _flat(option) for name, option in options.items()}
        operands = _flat(inputs)
        if method == "at":
            operands = (*buffers, *operands[1:])
        elif outs:
            options["out"] = buffers
        result = getattr(ufunc, method)(*operands, **options)
        for target, buffer in zip(targets, buffers, strict=True):
            if isinstance(target, ComponentArray):
                target._write_back(buffer)
        results = result if isinstance(result, tuple) else (result,)
        if method == "__call__" and ufunc.signature is None:
            results = tuple([_laid_out(part, axes, self.shape) for part in results])
        if outs:
            results = tuple([r if o is None else o for r, o in zip(results, outs, strict=True)])
        return results if isinstance(result, tuple) else results[0]

    def __array_function__(
        self,
        function: Callable[..., Operand],
        types: object,
        args: tuple[Operand, ...],
        options: dict[str, Operand],
    ) -> Operand:
        joins = function in (np.concatenate, np.hstack) and options.get("out") is None
        if joins and all(isinstance(part, ComponentArray) for part in args[0]):
            dtype = options.get("dtype")
            parts = [part if dtype is None else part.astype(dtype) for part in args[0]]
            data, nested = pack({str(position): part for position, part in enumerate(parts)})
            return _over(data, _merged(nested))
        operands = [*args, *options.values()]
        if not any(map(_holds_components, operands)):  # only `like=` brought NumPy here
            return function(*args, **options, like=self.data)
        elementwise = function in _ELEMENTWISE
        paired = elementwise or function in (np.dot, np.vdot, np.inner, np.copyto)
        axes = _common_layout(operands, function.__name__) if paired else None
        result = function(*_flat(args), **{name: _flat(item) for name, item in options.items()})
        return _laid_out(result, axes, self.shape) if elementwise else result


class EntryList(tuple[Any, ...]):
    """The views of a list of entries. Assigning to an item writes into the flat vector."""

    __slots__ = ()

    def __setitem__(self, position: int, value: Tree) -> None:
        _store(self[position], value, str(position))


def _over(data: Array, axes: Axes) -> ComponentArray:
    array = object.__new__(ComponentArray)
    array._become(data, axes)
    return array


def _group(buffer: Array, placement: Axes) -> ComponentArray:
    group = object.__new__(ComponentArray)
    _set(group, "_buffer", buffer)
    _set(group, "_placement", placement)
    return group


def _entry(buffer: Array, entry: Span | Axes) -> Tree:
    if isinstance(entry, Axes):
        if entry.is_list:
            return EntryList([_entry(buffer, item) for item in entry.entries.values()])
        return _group(buffer, entry)
    start, stop, shape = entry
    if buffer.ndim > 1:  # lg.vmap and lg.scan stack flat vectors
        return buffer[..., start:stop].reshape(buffer.shape[:-1] + shape)
    return buffer[start:stop] if len(shape) == 1 else buffer[start:stop].reshape(shape)


def _gathered(buffer: Array, placement: Axes) -> Array:
    """A group's flat vector: a view, or a read-only copy if ties scatter the group."""
    pieces = [buffer[..., start:stop] for start, stop in placement.runs or [(0, 0)]]
    if len(pieces) == 1:
        return pieces[0]
    joined = np.concatenate(pieces, axis=-1)
    return np.broadcast_to(joined, joined.shape)


def _store(target: Tree, value: Tree, path: str) -> None:
    """Write `value` into an entry or a group: all of it, or after an error nothing."""
    staged = []
    for view, source, name in _paired(target, value, path):
        copy = np.zeros(view.shape, view.dtype, like=_flat(view))
        assign(copy, source, f"setting the entry {name!r}")
        staged.append((view, copy))
    for view, copy in staged:
        view[...] = copy


def _paired(target: Tree, value: Tree, path: str) -> Iterator[tuple[Operand, Operand, str]]:
    if isinstance(target, EntryList):
        if isinstance(value, list | tuple) and len(value) != len(target):
            raise ShapeError(f"setting {path!r}: expected {len(target)} entries, got {len(value)}.")
        for position, item in enumerate(target):
            source = value[position] if isinstance(value, list | tuple) else value
            yield from _paired(item, source, f"{path}.{position}")
    elif isinstance(target, ComponentArray) and (entries := named_entries(value)) is not None:
        for name, entry in entries.items():
            yield from _paired(target[str(name)], entry, f"{path}.{name}")
    else:
        _common_layout([target, value], f"setting {path!r}")
        yield target, value, path


def _flat(item: Operand) -> Operand:
    if type(item) in (list, tuple):
        return type(item)([_flat(part) for part in item])
    return item.data if isinstance(item, ComponentArray) else item


def _holds_components(item: Operand) -> bool:
    if type(item) in (list, tuple):
        return any(map(_holds_components, item))
    return isinstance(item, ComponentArray)


def _common_layout(items: list[Operand], what: str) -> Axes | None:
    layouts = {item.axes: None for item in items if isinstance(item, ComponentArray)}
    if len(layouts) > 1:
        first, second, *_ = layouts
        raise ShapeError(
            f"{what}: the ComponentArrays have different layouts, {first} and {second}. "
            "To combine them by position, use .data of one."
        )
    return next(iter(layouts), None)


def _laid_out(result: Operand, axes: Axes | None, shape: Shape) -> Operand:
    if axes is None or getattr(result, "shape", None) != shape:
        return result
    return _over(result, axes)


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ArgumentError(
            f"ComponentArray: two entries are named {twice!r}. Rename one, or nest both as in "
            "ComponentArray(first=p, second=q)."
        )


def _merged(axes: Axes) -> Axes:
    """The layout with the entries of each top-level group moved up in place of the group."""
    groups = [group for group in axes.entries.values() if isinstance(group, Axes)]
    _require_distinct([name for group in groups for name in group.entries])
    return Axes([entry for group in groups for entry in group.entries.items()])


def _brief(entry: Array) -> str:
    if not isinstance(entry, np.ndarray) and not is_resident(entry):
        return "traced"
    text = np.array2string(np.asarray(entry), precision=4, separator=", ", threshold=8, edgeitems=2)
    return " ".join(text.split())


trees.register(
    ComponentArray,
    trees.Container(
        split=lambda array: ((array.data,), array.axes),
        join=lambda kind, axes, children: _over(children[0], axes),
        names=lambda kind, axes, count: ("",),
    ),
)
