"""Short tracebacks that end at the user's own line, also for errors that compiled code raises."""

from __future__ import annotations

import ast
import functools
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any, NamedTuple, cast

from .errors import GraphError, LumigradError
from .origins import LIBRARY_NAME, is_internal, package_of
from .typing import FunctionT

SETTING = "LUMIGRAD_TRACEBACK"
_HINT = f"Set {SETTING}=full to see where in Lumigrad this was raised."
_ENTRY_METHODS = ("__new__", "__init__", "__call__")


@functools.cache
def _is_hidden_module(name: str | None) -> bool:
    return is_internal(name) or package_of(name) in ("contextlib", "functools", "inspect")


def is_hidden(frame: FrameType) -> bool:
    """Whether a frame is ours, NumPy's or SciPy's, or belongs to Python's own wrappers."""
    name = frame.f_globals.get("__name__")
    if name is None:  # generated code
        return frame.f_code.co_filename.startswith(f"<{LIBRARY_NAME}")
    return _is_hidden_module(name)


def _is_ours(frame: FrameType) -> bool:
    return package_of(frame.f_globals.get("__name__")) == LIBRARY_NAME


def shorten_traceback(error: BaseException) -> None:
    """Take the hidden frames out of an error that is leaving the library.

    Call it in the `except` clause of a public function, before a bare `raise`, which adds no frame.
    That costs a call that succeeds nothing.
    """
    caller = sys._getframe(1).f_back
    if caller is not None and _is_ours(caller):
        return  # our own handlers may need the frames, and the outer call will shorten it
    if os.environ.get(SETTING) == "full" or isinstance(error, GraphError):
        return
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    # Python's complaint about a call's arguments is raised in our wrapper, and is clear as it is.
    is_deep = _is_ours(innermost) and innermost.f_code.co_name != "wrapper"
    is_unexpected = is_deep and not isinstance(error, LumigradError)
    if is_unexpected and _HINT not in getattr(error, "__notes__", ()):
        error.add_note(_HINT)
    _hide_frames(error)


def _hide_frames(error: BaseException) -> None:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        if not is_hidden(entry.tb_frame):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
    # Python also prints the errors that led to this one. Those that the user caught stay whole.
    for earlier in (error.__cause__, error.__context__):
        if earlier and earlier.__traceback__ and is_hidden(earlier.__traceback__.tb_frame):
            _hide_frames(earlier)
            error.__suppress_context__ = True


def with_short_traceback(function: FunctionT) -> FunctionT:
    """`function`, whose errors show no hidden frames."""

    @functools.wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            shorten_traceback(error)
            raise

    return cast(FunctionT, wrapper)


def shorten_public_tracebacks(package: dict[str, Any]) -> None:
    """Apply `with_short_traceback` to the functions and methods in a package's `__all__`.

    `package` is its `globals()`. A function so quick that a wrapper would show calls
    `shorten_traceback` itself, and is left as it is.
    """
    for name in package["__all__"]:
        member = package[name]
        if _needs_wrapper(member):
            package[name] = with_short_traceback(member)
            package[name].__module__ = package["__name__"]  # where pickle will look for it
        elif isinstance(member, type) and not issubclass(member, BaseException):
            for base in member.__mro__:
                if package_of(base.__module__) == LIBRARY_NAME:
                    _wrap_methods(base)


def _wrap_methods(kind: type) -> None:
    for name, member in list(vars(kind).items()):
        if name.startswith("_") and name not in _ENTRY_METHODS:
            continue
        if _needs_wrapper(member):
            setattr(kind, name, with_short_traceback(member))
        elif isinstance(member, staticmethod | classmethod) and _needs_wrapper(member.__func__):
            setattr(kind, name, type(member)(with_short_traceback(member.__func__)))
        elif isinstance(member, property) and member.fset and _needs_wrapper(member.fset):
            setattr(kind, name, member.setter(with_short_traceback(member.fset)))


def _needs_wrapper(item: object) -> bool:
    return type(item) is FunctionType and shorten_traceback.__name__ not in item.__code__.co_names


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the user's innermost line."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and is_hidden(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


class Line(NamedTuple):
    """A place in the user's code. Unlike a frame, it keeps no variable alive."""

    filename: str
    code: CodeType
    offset: int  # of the instruction, in bytes

    @staticmethod
    def of(frame: FrameType) -> Line:
        return Line(frame.f_code.co_filename, frame.f_code, frame.f_lasti)

    @property
    def span(self) -> tuple[int, int, int, int]:
        """The first and last line, and the first and last column. Unknown columns are -1."""
        first, last, start, stop = next(
            itertools.islice(self.code.co_positions(), self.offset // 2, None)
        )
        first = first or self.code.co_firstlineno
        return first, last or first, -1 if start is None else start, -1 if stop is None else stop


def user_frames() -> Iterator[FrameType]:
    """The running frames that are not hidden, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_hidden(frame):
            yield frame
        frame = frame.f_back


def traceback_through(lines: tuple[Line, ...]) -> TracebackType | None:
    """A traceback as if the functions of `lines`, innermost first, were running again."""
    running = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
    entry = None
    for line in itertools.takewhile(lambda line: line.code not in running, lines):
        entry = _entry_at(line, entry)
    return entry


def _entry_at(line: Line, following: TracebackType | None) -> TracebackType:
    # A traceback needs a frame. An unstarted generator has one, and claims any place it is given.
    span = first, last, start, stop = line.span
    body = ast.Yield(lineno=first, end_lineno=last, col_offset=start, end_col_offset=stop)
    arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
    head = min(first, line.code.co_firstlineno)
    function = ast.Lambda(arguments, body, lineno=head, end_lineno=last, col_offset=0)
    tree = ast.Expression(function)
    code = eval(compile(tree, line.filename, "eval"), {}).__code__
    code = code.replace(co_name=line.code.co_name, co_qualname=line.code.co_qualname)
    offset = next((2 * i for i, place in enumerate(code.co_positions()) if place == span), 0)
    return TracebackType(following, FunctionType(code, {})().gi_frame, offset, first)


def add_place(error: BaseException, place: str) -> None:
    """Put `place`, such as a layer's path or a step's number, before an error's message."""
    if len(error.args) == 1 and error.args[0] == str(error):
        if not str(error).startswith(place):
            error.args = (f"{place}: {error}",)
    else:  # Such as KeyError, whose argument is data and not a message.
        error.add_note(f"Raised in {place}.")
