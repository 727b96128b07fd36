"""A progress bar for terminals and notebooks, which stays out of logs."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from .history import History

REDRAW_SECONDS = 0.1
MOST_CURVES_SHOWN = 4


class Progress:
    """Shows the epochs done and the latest means. A context manager."""

    def __init__(self, epochs: int, history: History, wanted: bool) -> None:
        self._history = history
        self._bar: Any = _new_bar(epochs) if wanted and _is_interactive() else None
        self._drawn = time.monotonic()
        self._is_erased = False

    def __enter__(self) -> Progress:
        return self

    def is_due(self) -> bool:
        return self._bar is not None and time.monotonic() - self._drawn >= REDRAW_SECONDS

    def show(self, fraction: float = 0.0) -> None:
        """Redraw, if that is due. `fraction` of the present epoch is done."""
        if self.is_due():
            self._draw(fraction)

    def making_room(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the bar is erased before anything is printed or logged. Erasing it for
        every block would flood the terminal when epochs are short."""
        return contextlib.nullcontext() if self._bar is None else self._watching_output()

    @contextlib.contextmanager
    def _watching_output(self) -> Iterator[None]:
        out, errors = (_NotifyingStream(stream, self._erase) for stream in (sys.stdout, sys.stderr))
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(out))  # type: ignore[type-var]
            stack.enter_context(contextlib.redirect_stderr(errors))  # type: ignore[type-var]
            for handler in logging.root.handlers:  # which hold the streams themselves
                handler.addFilter(self._erase)
                stack.callback(handler.removeFilter, self._erase)
            yield
        if self._is_erased:
            sys.stdout.flush()
            self._draw(0.0)

    def _erase(self, record: object = None) -> bool:
        """Gives True, which as a filter lets every record through."""
        if not self._is_erased:
            self._is_erased = True
            self._bar.clear()
        return True

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._draw(0.0)
            self._bar.close()

    def _draw(self, fraction: float) -> None:
        curves = list(self._history.curves().items())[:MOST_CURVES_SHOWN]
        self._bar.n = len(self._history) + fraction
        self._bar.set_postfix_str(", ".join(f"{name}={v[-1]:.4g}" for name, v in curves))
        self._drawn, self._is_erased = time.monotonic(), False


class _NotifyingStream:
    """A text stream that calls `announce` before each write."""

    def __init__(self, stream: TextIO, announce: Callable[[], object]) -> None:
        self._stream, self._announce = stream, announce

    def write(self, text: str) -> int:
        self._announce()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def _is_interactive() -> bool:
    """Whether a person sees the standard error stream as it is written."""
    if type(sys.stderr).__module__.startswith(("ipykernel", "google.colab", "marimo")):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False


def _new_bar(epochs: int) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        # By default tqdm leaves a monitor thread running, and makes a lock between processes.
        monitor_interval = 0

    Bar.set_lock(threading.RLock())
    layout = "{percentage:3.0f}%|{bar}| epoch {n:.0f}/{total} [{elapsed}<{remaining}{postfix}]"
    return Bar(total=epochs, bar_format=layout, dynamic_ncols=True)
