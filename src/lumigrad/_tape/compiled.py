"""`jit`: record a function once, and replay it while that gives the plain call's result."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, overload

from .._autodiff.calls import require_callable
from .._core import InputMismatch, active
from .._core.origins import importable_name
from .arguments import MISS, Arguments, names_of
from .call import record_call
from .recorder import GuardFailure
from .recording import Outcome, Recording
from .refusal import Fallback
from .replayer import Replayer
from .source import Source
from .twins import Offer, offers_for
from .watch import Watch

_MOST_SHORTCUTS = 4
# What values can make a replay raise. LinAlgError is a ValueError.
_CAUGHT_BY_USERS = (ArithmeticError, IndexError, ValueError, RuntimeError)

# Replays one recording if the arguments and captured values are still its own, or returns MISS.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Compiled:
    """A function that is recorded on a tape and replayed as native code."""

    __lumigrad_watch__ = ("__wrapped__",)
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__qualname__", type(function).__name__)
        self._replayer = Replayer(f"jit({name})", strict)
        self._shortcuts: tuple[Shortcut, ...] = ()  # the last used comes first
        self._is_method = False
        self._eager = False
        self._handles_errors = False

    @property
    def recordings(self) -> int:
        """How many recordings this function has needed."""
        return self._replayer.recordings

    def explain(self, profile: bool = False) -> str:
        """Why each recording was made, its kernels and memory, any promotion to float64, and
        whatever runs outside native code. `profile` adds the time of each kernel."""
        return self._replayer.explain(profile)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active.levels or self._eager:
            return self.__wrapped__(*args, **kwargs)
        try:
            shortcuts = self._shortcuts
            for shortcut in shortcuts:
                result = shortcut(args, kwargs)
                if result is not MISS:
                    self._replayer.calls += 1
                    if shortcut is not shortcuts[0]:
                        self._prefer(shortcut)
                    return result
            # A twin's shortcut watches the twin's variables, so it is borrowed for one call only.
            if not self._replayer.calls and not self._is_method:
                for offer in offers_for(self.__wrapped__):
                    result = offer.replay(args, kwargs)
                    if result is not MISS:
                        self._replayer.adopt(offer.recording)
                        return result
            return self._find_or_record(args, kwargs)
        except Fallback:
            self._eager, self._shortcuts = True, ()
        except _CAUGHT_BY_USERS:
            # A tape has no `except`. Nothing has changed yet, so the plain call can stand in.
            if not self._handles_errors:
                raise
        return self.__wrapped__(*args, **kwargs)

    def _find_or_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = self.__wrapped__
        arguments = Arguments(args, kwargs, self._is_method and bool(args))
        watch = self._replayer.watch([function, *arguments.roots])
        self._handles_errors |= watch.vocabulary.handles_errors

        def accepts(recording: Recording) -> bool:
            demands = recording.extra.demands
            return demands is None or demands.are_met(arguments.values, watch)

        def body(inputs: list[Any]) -> Outcome:
            recorded.append(True)
            return record_call(function, arguments, watch, inputs)

        recorded: list[bool] = []
        is_first = not self._replayer.calls
        outputs, recording = self._replayer.run(
            arguments.nodes, watch, body, arguments.inputs, accepts=accepts
        )
        if recording.reusable:
            shortcut = _shortcut(arguments, watch, recording)
            self._prefer(shortcut)
            # If it is new and needed no recording, it is being made again and again.
            if is_first and not (recorded or self._is_method or self._handles_errors):
                Offer(function, shortcut, recording)
        return recording.extra.finish(arguments.values, outputs, watch.objects)

    def _prefer(self, shortcut: Shortcut) -> None:
        others = [other for other in self._shortcuts if other is not shortcut]
        self._shortcuts = (shortcut, *others[: _MOST_SHORTCUTS - 1])

    def __set_name__(self, owner: type, name: str) -> None:
        # `self` is watched like a captured object, even if it is a dataclass and so a tree.
        self._is_method = True

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return importable_name(self) or (Compiled, (self.__wrapped__, self._replayer.strict))

    def __repr__(self) -> str:
        return f"<{self._replayer.name}, {self.recordings} recorded>"


def _shortcut(arguments: Arguments, watch: Watch, recording: Recording) -> Shortcut:
    plan = recording.extra
    source = Source("n0, n1")
    inputs = arguments.write_unpacking(source)
    source.add(f"nodes = {names_of(range(len(arguments.nodes)))}")
    source.add("if not {}(): return {}", watch.unchanged, MISS)
    if plan.demands is not None:
        source.add("if not {}(nodes, {}): return {}", plan.demands.are_met, watch, MISS)
    source.add(f"try: outputs = {{}}({inputs})", recording.run)
    source.add("except {}: return {}", (InputMismatch, GuardFailure), MISS)
    source.add("return {}(nodes, outputs, {})", plan.finish, watch.objects)
    return source.function()


@overload
def jit(f: Callable[..., Any], strict: bool = False) -> Compiled: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[..., Any]], Compiled]: ...
def jit(f: Callable[..., Any] | None = None, strict: bool = False) -> Any:
    """Record `f` on a tape and replay it as native code, with the plain call's results.

    New shapes, structures, branches and captured values are noticed, and recorded beside the
    first. If `f` cannot be replayed, it runs eagerly after one FallbackWarning; with `strict`,
    that is a TraceError. Under another transformation, `jit(f)` just calls `f`.

    The result has `recordings`, a count, and `explain()`, which says why each was made.
    """
    if f is None:
        return functools.partial(jit, strict=strict)
    require_callable(f, "jit")
    return Compiled(f, strict)
