"""lg.custom_vjp and lg.custom_jvp: users' functions with their own derivative rules."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, SupportsIndex, overload

from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.origins import importable_name
from .._core.typing import Arguments, Function, FunctionT, ResultT, Tree
from .calls import require_callable
from .invocation import Invocation
from .opaque import KnownResults, OpaqueInvocation


class _CustomFunction(Generic[Arguments, ResultT]):
    __lumigrad_watch__ = ("function", "rules", "nondiff_argnums", "opaque")

    def __new__(cls, f: Function | None = None, *args: Tree, **options: Any) -> Any:
        # With options alone it is a decorator. With nothing, `copy` or `pickle` is making one.
        if f is None and options:
            return functools.partial(cls, **options)
        return super().__new__(cls)

    def __init__(
        self,
        f: Function | None = None,
        nondiff_argnums: Sequence[int] = (),
        *,
        opaque: bool = False,
    ) -> None:
        require_callable(f, f"lg.{type(self).__name__}")
        assert f is not None
        functools.update_wrapper(self, f, updated=())
        self.function = f
        self.nondiff_argnums = tuple(nondiff_argnums)
        self.opaque = opaque
        self._known = KnownResults()
        self._define()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return importable_name(self) or super().__reduce_ex__(protocol)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> ResultT:
        name = f"lg.{type(self).__name__} function {getattr(self.function, '__name__', 'f')}"
        given = self._positional(args, kwargs, name)
        if not all(-len(given) <= number < len(given) for number in self.nondiff_argnums):
            raise ArgumentError(
                f"{name}: nondiff_argnums={self.nondiff_argnums}, but the call has {len(given)} "
                "arguments."
            )
        skipped = {number % len(given) for number in self.nondiff_argnums}
        differentiated = [position not in skipped for position in range(len(given))]
        call = self.function, self.rules, given, differentiated, name
        return (OpaqueInvocation(self._known, *call) if self.opaque else Invocation(*call)).run()

    def _positional(
        self, args: tuple[Tree, ...], kwargs: dict[str, Tree], name: str
    ) -> tuple[Tree, ...]:
        """All the arguments by position, defaults included, as the rules take them."""
        try:
            signature = inspect.signature(self.function)
        except ValueError:  # a function written in C
            signature = None
        if signature is not None and (inspect.isfunction(self.function) or kwargs):
            bound = signature.bind(*args, **kwargs)
            given = set(bound.kwargs) & set(kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {k: v for k, v in bound.kwargs.items() if k in given}
        if kwargs:
            raise ArgumentTypeError(
                f"{name}: its rules take arguments by position, so it cannot take the keywords "
                f"{', '.join(kwargs)}. Make them positional parameters."
            )
        return args

    def _define(self, **rules: Function) -> None:
        for rule in rules.values():
            require_callable(rule, f"lg.{type(self).__name__}")
        self.rules = rules


class custom_vjp(_CustomFunction[Arguments, ResultT]):
    """A decorator that gives a function its own reverse-mode rule, which `defvjp` sets.

    Args:
        f: The function. Leave it out to decorate with options, as in `@lg.custom_vjp(opaque=True)`.
        nondiff_argnums: The positions of arguments that get no derivative. They lead the arguments
            of `bwd`.
        opaque: Give the function and its rules plain arrays, so that they may call anything.

    Example:
        >>> @lg.custom_vjp
        ... def rounded(x):
        ...     return np.round(x)
        >>> rounded.defvjp(lambda x: (np.round(x), None), lambda residuals, dy: (dy,))
        >>> print(lg.grad(lambda x: 3 * rounded(x))(1.2))
        3.0
    """

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __new__(
            cls,
            f: Callable[Arguments, ResultT],
            nondiff_argnums: Sequence[int] = (),
            *,
            opaque: bool = False,
        ) -> custom_vjp[Arguments, ResultT]: ...
        @overload
        def __new__(  # type: ignore[misc]
            cls, *, nondiff_argnums: Sequence[int] = (), opaque: bool = False
        ) -> _VjpDecorator: ...

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set the rule.

        Args:
            fwd: `fwd(*args)` gives `(result, residuals)`, where `residuals` is what `bwd` needs.
            bwd: `bwd(residuals, cotangent)` gives a tuple with a cotangent or None for each
                argument.
        """
        self._define(fwd=fwd, bwd=bwd)


class custom_jvp(_CustomFunction[Arguments, ResultT]):
    """A decorator that gives a function its own forward-mode rule, which `defjvp` sets.

    Reverse mode is derived from the same rule.

    Args:
        f: The function. Leave it out to decorate with options, as in `@lg.custom_jvp(opaque=True)`.
        nondiff_argnums: The positions of arguments that get no derivative. They lead the arguments
            of the rule.
        opaque: Give the function and its rules plain arrays, so that they may call anything.

    Example:
        >>> @lg.custom_jvp
        ... def softplus(x):
        ...     return np.log1p(np.exp(x))
        >>> @softplus.defjvp
        ... def softplus_jvp(primals, tangents):
        ...     (x,), (dx,) = primals, tangents
        ...     return softplus(x), dx / (1 + np.exp(-x))
        >>> print(lg.grad(softplus)(0.0))
        0.5
    """

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __new__(
            cls,
            f: Callable[Arguments, ResultT],
            nondiff_argnums: Sequence[int] = (),
            *,
            opaque: bool = False,
        ) -> custom_jvp[Arguments, ResultT]: ...
        @overload
        def __new__(  # type: ignore[misc]
            cls, *, nondiff_argnums: Sequence[int] = (), opaque: bool = False
        ) -> _JvpDecorator: ...

    def defjvp(self, rule: FunctionT) -> FunctionT:
        """Set the rule, and return it, so that this works as a decorator.

        Args:
            rule: `rule(primals, tangents)` gives `(result, tangent)`, linear in `tangents`. Both of
                its arguments have an entry for each differentiated argument of the function.
        """
        self._define(jvp=rule)
        return rule


class _VjpDecorator(Protocol):
    def __call__(self, f: Callable[Arguments, ResultT], /) -> custom_vjp[Arguments, ResultT]: ...


class _JvpDecorator(Protocol):
    def __call__(self, f: Callable[Arguments, ResultT], /) -> custom_jvp[Arguments, ResultT]: ...
