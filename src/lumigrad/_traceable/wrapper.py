"""`traceable` itself."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .._core import active, trees
from .._core.diagnosis import Untraceable, clearer_error
from .._core.errors import ArgumentTypeError, TraceError
from .._core.origins import is_internal, package_of
from .._core.substituted import WRAP_IT
from .._core.tracebacks import warn
from . import loans, patches
from .buffers import Buffer, released
from .memory import Scope, running
from .outside import Stores, last_level, settle_memory
from .reach import Reach

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def traceable(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`f`, whose NumPy and SciPy calls follow traced values where they would drop them.

    Wrap existing code in it, or use it as a decorator, to differentiate and compile that code
    without an edit. While `f` runs under a transformation, in it and in all that it calls:

    - Plain arrays, such as those from `np.zeros`, take traced values.
    - `np.asarray`, `np.array`, `float`, `math.sin` and their kin keep values traced.
    - Common functions of `scipy.linalg`, `special`, `stats`, `sparse`, `signal`, `fft`,
      `integrate` and `spatial` work on traced values.

    NumPy, SciPy and other threads work as ever, and nothing stays changed afterwards.

    Args:
        f: Any function or other callable.

    Returns:
        A function with the same arguments and results. Called plainly, it just calls `f`.

    Example:
        >>> import scipy.linalg
        >>> slope = lg.jit(lg.grad(lg.traceable(scipy.linalg.det)))
        >>> slope(np.array([[2.0, 1.0], [4.0, 4.0]]))
        array([[ 4., -4.],
               [-1.,  2.]])
    """
    if not callable(f):
        raise ArgumentTypeError(f"traceable: expected a function, got {type(f).__name__}.")

    @functools.wraps(f, updated=())
    def wrapper(*args: Parameters.args, **options: Parameters.kwargs) -> Result:
        if not active.levels:
            return f(*args, **options)
        with _Call(f, args, options, sys._getframe(1)) as call:
            function, arguments, named = call.parts
            try:
                return call.returned(function(*arguments, **named))
            except Exception as error:
                if (better := _without_advice_to_wrap(error)) is error:
                    raise
                raise better.with_traceback(error.__traceback__) from better.__cause__

    return wrapper


def _without_advice_to_wrap(error: Exception) -> BaseException:
    found = clearer_error(error) or error
    if isinstance(found, TraceError):
        found.args = tuple([str(text).replace(f" {WRAP_IT}", "") for text in found.args])
        if isinstance(found, Untraceable):
            found.cause, found.fix = found.args
    return found


class _Call:
    """Installs everything that one call needs, and takes it away again."""

    def __init__(
        self,
        f: Callable[..., Any],
        args: tuple[Any, ...],
        options: dict[str, Any],
        caller: FrameType,
    ) -> None:
        self.parts: list[Any] = [f, args, options]
        self._roots = [f, *args, *options.values()]
        self._caller: FrameType | None = caller
        self._outer = running.scope
        self._level = last_level()
        self._scope = Scope(package_of(getattr(f, "__module__", None)), self._cover)
        self._loans: list[loans.Loan] = []
        self._stores: list[Stores] = []

    def __enter__(self) -> _Call:
        patches.install()
        running.scope = self._scope
        try:
            self._cover()
        except BaseException:
            self.__exit__(BaseException)
            raise
        return self

    def _cover(self, *more: object) -> None:
        if more and all(any(root is known for known in self._roots) for root in more):
            return
        self._roots += more
        reach = Reach([self.parts, *self._roots], self._scope.package)
        lent = loans.lend(reach)
        self._loans += lent
        self._stores.append(Stores(reach, lent, self._roots[0]))

    def returned(self, result: Any) -> Any:
        if self._outer is not None:
            return result
        leaves, structure = trees.flatten(result)
        if not any(type(leaf) is Buffer for leaf in leaves):
            return result
        return structure.unflatten(map(released, leaves))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        running.scope = self._outer
        caller, self._caller = self._caller, None
        patches.uninstall()
        for stores in self._stores:
            stores.stop_observing()
        # Arrays that hold traced values, or may yet take some, stay lent while those are of use.
        kept = []
        for loan in self._loans:
            if loans.buffers_of(loan.replacement) and self._level is not None:
                kept.append(loan)
            else:
                loans.take_back(loan)
        self._loans = kept
        if self._level is None:
            self._settle(kind is not None)
            return
        for memory in self._scope.promoted if kind is None else ():
            memory.traced.value  # noqa: B018 - waiting writes need their level to be running
        self._level.finalizers += (self._settle,)
        if kind is None and caller is not None:
            self._warn_of_stale_arrays(caller)

    def _warn_of_stale_arrays(self, frame: FrameType) -> None:
        """The caller's own name for a plain array cannot show the traced values that it took."""
        written = [memory.array for memory in self._scope.promoted if memory.borrowed]
        if not written or is_internal(frame.f_globals.get("__name__")):
            return
        named = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
        for name, item in {**named, **frame.f_locals}.items():
            if type(item) is np.ndarray and any(np.may_share_memory(item, x) for x in written):
                warn(
                    f"a traceable function wrote traced values into {name!r}. Outside that "
                    "function it holds NaN and has no derivative. Wrap the calling function in "
                    "lg.traceable too."
                )

    def _settle(self, failed: bool) -> None:
        memories = list(self._scope.promoted)
        try:
            self._let_go(failed)
            for memory in () if failed else memories:
                if memory.traced is not None and memory.is_in_use():
                    settle_memory(memory, only_tape=self._level is None)
        finally:
            for memory in memories:
                if memory.borrowed and memory.traced is not None:
                    memory.restore()
            if running.scope is None:
                loans.sweep(Reach(self._roots, self._scope.package))

    def _let_go(self, failed: bool) -> None:
        """Give every variable back, and keep no array alive that the function's caller has not."""
        try:
            for stores in self._stores if self._level is not None or failed else ():
                stores.settle(failed)
        finally:
            for loan in self._loans:
                loans.take_back(loan)
            self._roots = [root for root in self._roots if type(root) is not np.ndarray]
            self._scope.finished = True
            for held in (self.parts, self._loans, self._stores):
                held.clear()
            self._scope.lent.clear()
            self._scope.borrowed.clear()
