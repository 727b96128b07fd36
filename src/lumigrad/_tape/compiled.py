"""`jit`: record a function once, and replay it while that gives the plain call's result."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Self, TypeVar, overload

from .._autodiff.calls import require_callable
from .._core import active
from .._core.origins import importable_name
from .._core.tracebacks import shorten_traceback
from .._core.typing import Arguments, Function, FunctionT, ResultT, Tree
from .tape import MISS, Tape

Wrapped_co = TypeVar("Wrapped_co", bound=Function, covariant=True)

_HOW_TO_PASS = "Pass it as an argument, and return its new value if the function changes it."


class Compiled(Generic[Wrapped_co]):
    """A function that is recorded on a tape and replayed as native code."""

    __lumigrad_watch__ = ("__wrapped__",)
    __wrapped__: Wrapped_co
    __name__: str

    def __init__(self, function: Wrapped_co, strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__qualname__", type(function).__name__)
        self._tape = Tape(function, f"jit({name})", strict=strict, how_to_pass=_HOW_TO_PASS)

    @property
    def recordings(self) -> int:
        """How many recordings this function has needed."""
        return self._tape.recordings

    def explain(self, profile: bool = False) -> str:
        """Why each recording was made, its kernels and memory, any promotion to float64, and
        whatever runs outside native code. `profile` adds the time of each kernel."""
        return self._tape.explain(profile)

    if TYPE_CHECKING:
        # Unlike a ParamSpec, this keeps overloads and type variables, as NumPy's functions have.
        __call__: Wrapped_co
    else:

        def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
            try:
                if active.levels:
                    return self.__wrapped__(*args, **kwargs)
                result = self._tape.replay(args, kwargs)
                return self._tape.call(args, kwargs) if result is MISS else result
            except Exception as error:
                shorten_traceback(error)
                raise

    def __set_name__(self, owner: type, name: str) -> None:
        # `self` is watched like a captured object, even if it is a dataclass and so a tree.
        self._tape.static = 1

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Callable[Concatenate[Any, Arguments], ResultT]],
        instance: object,
        owner: type | None = None,
    ) -> Compiled[Callable[Arguments, ResultT]]: ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        return importable_name(self) or (Compiled, (self.__wrapped__, self._tape.strict))

    def __repr__(self) -> str:
        return f"<{self._tape.name}, {self.recordings} recorded>"


@overload
def jit(f: FunctionT, strict: bool = False) -> Compiled[FunctionT]: ...
@overload
def jit(*, strict: bool = False) -> Callable[[FunctionT], Compiled[FunctionT]]: ...
def jit(f: Function | None = None, strict: bool = False) -> Function:
    """Record `f` on a tape and replay it as native code, with the plain call's results.

    New shapes, structures, branches and captured values are noticed, and recorded beside the
    first. Once shapes have proved to vary, a new one runs eagerly until it recurs. Under another
    transformation, `jit(f)` just calls `f`.

    Args:
        f: A function of arrays, numbers and trees of them.
        strict: Compile every call, and raise `TraceError` where `f` cannot be replayed. Otherwise
            such calls run eagerly, after one `FallbackWarning`.

    Returns:
        A function like `f`. It has `recordings`, a count, and `explain()`, which says why each
        recording was made.

    Example:
        >>> norm = lg.jit(lambda x: np.sqrt(np.sum(x**2)))
        >>> print(norm(np.array([3.0, 4.0])), norm(np.array([6.0, 8.0])), norm.recordings)
        5.0 10.0 1
    """
    if f is None:
        return functools.partial(jit, strict=strict)
    require_callable(f, "jit")
    return Compiled(f, strict)
