"""`traceable` itself."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any, cast

import numpy as np

from .._core import active, trees
from .._core.diagnosis import Untraceable, clearer_error
from .._core.errors import ArgumentTypeError, TraceError
from .._core.origins import is_internal, package_of
from .._core.substituted import WRAP_IT
from .._core.tracebacks import warn
from .._core.typing import Function, FunctionT, Tree
from . import patches
from .matrices import TracedMatrix
from .memory import Scope, running
from .proxies import Proxy, target_of
from .reachable import Reachable
from .rebinding import Rebinding, proxies_in, rebind, remove_replacements, undo_rebinding
from .side_effects import Assignments, demote, expiry_level


def traceable(f: FunctionT) -> FunctionT:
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
    def wrapper(*args: Tree, **options: Tree) -> Tree:
        if not active.levels:
            return f(*args, **options)
        with _Installation(f, args, options, sys._getframe(1)) as call:
            function, arguments, named = call.parts
            try:
                return call.returned(function(*arguments, **named))
            except Exception as error:
                if (better := _without_advice_to_wrap(error)) is error:
                    raise
                raise better.with_traceback(error.__traceback__) from better.__cause__

    return cast(FunctionT, wrapper)


def _without_advice_to_wrap(error: Exception) -> BaseException:
    found = clearer_error(error) or error
    if isinstance(found, TraceError):
        found.args = tuple([str(text).replace(f" {WRAP_IT}", "") for text in found.args])
        if isinstance(found, Untraceable):
            found.cause, found.fix = found.args
    return found


class _Installation:
    """Installs everything that one call needs, and takes it away again."""

    def __init__(
        self,
        f: Function,
        args: tuple[object, ...],
        options: dict[str, object],
        caller: FrameType,
    ) -> None:
        self.parts: list[Any] = [f, args, options]  # a list, so that its items can be rebound too
        self._roots = [f, *args, *options.values()]
        self._caller: FrameType | None = caller
        self._outer = running.scope
        self._level = expiry_level()
        self._scope = Scope(package_of(getattr(f, "__module__", None)), self._rebind)
        self._rebindings: list[Rebinding] = []
        self._assignments: list[Assignments] = []

    def __enter__(self) -> _Installation:
        patches.install()
        running.scope = self._scope
        try:
            self._rebind()
        except BaseException:
            self.__exit__(BaseException)
            raise
        return self

    def _rebind(self, *more: object) -> None:
        if more and all(any(root is known for known in self._roots) for root in more):
            return
        self._roots += more
        reachable = Reachable([self.parts, *self._roots], self._scope.package)
        rebindings = rebind(reachable)
        self._rebindings += rebindings
        self._assignments.append(Assignments(reachable, rebindings, self._roots[0]))

    def returned(self, result: Tree) -> Tree:
        if self._outer is not None:
            return result
        leaves, structure = trees.flatten(result)
        if not any(type(leaf) in (Proxy, TracedMatrix) for leaf in leaves):
            return result
        return structure.unflatten(
            [x.A if type(x) is TracedMatrix else target_of(x) for x in leaves]
        )

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        running.scope = self._outer
        caller, self._caller = self._caller, None
        patches.uninstall()
        for assignments in self._assignments:
            assignments.stop_observing()
        # Arrays keep their proxies until the traced values that they may hold expire.
        kept = []
        for rebinding in self._rebindings:
            if proxies_in(rebinding.replacement) and self._level is not None:
                kept.append(rebinding)
            else:
                undo_rebinding(rebinding)
        self._rebindings = kept
        if self._level is None:
            self._settle(kind is not None)
            return
        for memory in self._scope.promoted if kind is None else ():
            memory.traced.value  # noqa: B018 - applies pending writes while their level still runs
        self._level.finalizers += (self._settle,)
        if kind is None and caller is not None:
            self._warn_of_stale_arrays(caller)

    def _warn_of_stale_arrays(self, frame: FrameType) -> None:
        """The caller's own name for a plain array cannot show the traced values that it took."""
        written = [memory.array for memory in self._scope.promoted if memory.external]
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
        """Runs when the traced values expire, and leaves none in external arrays or variables."""
        memories = list(self._scope.promoted)
        try:
            self._unbind(failed)
            for memory in () if failed else memories:
                if memory.traced is not None and not memory.release_if_unused():
                    demote(memory, only_tape=self._level is None)
        finally:
            for memory in memories:
                if memory.external and memory.traced is not None:
                    memory.restore()
            if running.scope is None:
                remove_replacements(Reachable(self._roots, self._scope.package))

    def _unbind(self, failed: bool) -> None:
        """Undo every rebinding, and drop our references to arrays, so that the unused ones are
        freed."""
        try:
            for assignments in self._assignments if self._level is not None or failed else ():
                assignments.settle(failed)
        finally:
            for rebinding in self._rebindings:
                undo_rebinding(rebinding)
            self._roots = [root for root in self._roots if type(root) is not np.ndarray]
            self._scope.finished = True
            for held in (self.parts, self._rebindings, self._assignments):
                held.clear()
            self._scope.proxies.clear()
            self._scope.external.clear()
