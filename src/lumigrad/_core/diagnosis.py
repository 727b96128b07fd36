"""Explains the errors that NumPy or pandas raises when it meets a traced value without calling any
of our code."""

import sys
import threading
import traceback

from .errors import LumigradError, TraceError
from .origins import LIBRARY_NAME, package_of
from .substituted import WRAP_IT

_OBJECT_ARRAY = (
    "an array of objects, such as np.array([a, b]) of traced numbers, reached a function that "
    "NumPy cannot run on objects",
    "Build it with np.stack([a, b]) or np.array([a, b], like=x), where x is a traced array.",
)
_PLAIN_INDEX = (
    "a plain array was indexed by something that is not a plain integer",
    "For a traced index, write ops.gather(table, index), or pass the table in.",
)
# NumPy's error class, a part of its message, and our cause and fix.
_KNOWN_MESSAGES = (
    (TypeError, "which has no callable", _OBJECT_ARRAY),
    (TypeError, "from dtype('O')", _OBJECT_ARRAY),
    (TypeError, "not supported for the input types", _OBJECT_ARRAY),
    (IndexError, "only integers", _PLAIN_INDEX),
)


class Untraceable(TraceError):
    """The program is sound on plain arrays, but cannot be traced as it is written."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


class _UntraceableIndex(Untraceable, IndexError):
    pass


class _Latest(threading.local):
    """The latest refusal to give a real value, and the frame and instruction that asked for one."""

    message = ""
    place: tuple[object, ...] = ()


_latest = _Latest()


def remember(error: TraceError) -> TraceError:
    """Keep the message of `error`, since C code such as SciPy's `fsolve` drops it and raises one
    of its own."""
    frame = sys._getframe()
    while frame.f_back and package_of(frame.f_globals.get("__name__")) == LIBRARY_NAME:
        frame = frame.f_back
    _latest.message, _latest.place = str(error), (id(frame), frame.f_code, frame.f_lasti)
    return error


def _replaced_ours(error: BaseException) -> bool:
    """Whether `error` came through the very call that met the latest refusal. That is then
    forgotten, since a later frame may get the same id."""
    place, _latest.place = _latest.place, ()
    # SciPy's `brentq` goes on with our error pending, so the user's function may fail in any way.
    entry = error.__traceback__
    while entry is not None:
        if place == (id(entry.tb_frame), entry.tb_frame.f_code, entry.tb_lasti):
            return True
        entry = entry.tb_next
    return False


def clearer_error(error: BaseException) -> BaseException | None:
    """The error to raise in place of one that ended a traced function, if there is a better one."""
    replaced_ours = _replaced_ours(error)
    if isinstance(error, LumigradError):
        return None
    # NumPy hides an error that it meets while storing an element behind one of its own.
    hidden = error.__cause__
    if type(error) is ValueError and hidden is not None and "with a sequence" in str(error):
        ours = isinstance(hidden, LumigradError) or not isinstance(hidden, Exception)
        return hidden if ours else None
    for kind, fragment, (cause, fix) in _KNOWN_MESSAGES:
        if isinstance(error, kind) and fragment in str(error):
            error_class = _UntraceableIndex if kind is IndexError else Untraceable
            better = error_class(f"{cause} ({error})", f"{fix} {WRAP_IT}")
            better.__cause__ = error
            return better
    if type(error) is TypeError and "bytes-like object is required, not 'Traced" in str(error):
        better = Untraceable(
            "a traced array was used as raw memory, as by a subclass of ndarray or np.frombuffer",
            "Keep it an ordinary array.",
        )
        better.__cause__ = error
        return better
    if (package := _data_frames_given_traced(error)) is not None:
        cause = f"{package} cannot compute with a traced value ({type(error).__name__}: {error})"
        better = Untraceable(cause, "Convert its objects to arrays first, with x.to_numpy().")
        better.__cause__ = error
        return better
    return TraceError(_latest.message) if replaced_ours else None


def _data_frames_given_traced(error: BaseException) -> str | None:
    """The library of data frames that raised `error` while it held a traced value, if one did."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = package_of(frame.f_globals.get("__name__"))
        if package in ("pandas", "polars", "xarray"):
            names = {type(item).__name__ for item in frame.f_locals.values()}
            if names & {"TracedArray", "TracedScalar"}:
                return package
    return None
