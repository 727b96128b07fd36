"""NumPy's function protocol: the table of rules, and what happens to a function without one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np

from .._core import DeviceLevel, concrete, trees
from .._core.advice import without_rule
from .._core.errors import ArgumentTypeError
from .._core.typing import Function, FunctionT, Operand
from .array import Traced, TracedArray
from .convert import assign, holds_traced, store_result, unwrap, wrap_array
from .errors import NUMPY_ERRORS, NoRule, raise_as_ours
from .foreign import require_plain_arguments
from .ordering import ordered
from .resident import on_device_of
from .result_order import ordered_as_numpy

# A rule has NumPy's parameters, less `out`, which `call` deals with.
FUNCTIONS: dict[Function, Function] = {}
# The rules that replace those when an argument is complex.
COMPLEX_FUNCTIONS: dict[Function, Function] = {}

_FROM_PYTORCH = {"dim": "axis", "keepdim": "keepdims"}

# NumPy's default for options such as keepdims, which its Python code passes along.
_NOT_GIVEN = inspect.signature(np.sum).parameters["keepdims"].default


def implements(*functions: Function | str) -> Callable[[FunctionT], FunctionT]:
    """Register a rule. A function that only some versions of NumPy have is given by name."""

    def register(rule: FunctionT) -> FunctionT:
        for function in functions:
            found = getattr(np, function, None) if isinstance(function, str) else function
            if found is not None:
                FUNCTIONS[found] = rule
        return rule

    return register


def implements_complex(*functions: Callable[..., object]) -> Callable[[FunctionT], FunctionT]:
    """Register a rule for calls that have a complex argument."""

    def register(rule: FunctionT) -> FunctionT:
        COMPLEX_FUNCTIONS.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _is_complex(item: object) -> bool:
    if isinstance(item, list | tuple):
        return any(map(_is_complex, item))
    if holds_traced(item) or hasattr(item, "__lumigrad_array__"):
        return unwrap(item).dtype.kind == "c"
    return np.asarray(item).dtype.kind == "c"


def display_name(function: Function) -> str:
    module = getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np')}.{function.__name__}".lstrip(".")


def wraps_array(kind: type) -> bool:
    """Whether this is a class like `ComponentArray`, which wraps an array and handles NumPy's calls
    itself. A call with such an operand is left to it."""
    return hasattr(kind, "__lumigrad_array__") and hasattr(kind, "__array_ufunc__")


def array_function(
    self: Traced,
    function: Function,
    types: Collection[type],
    args: Sequence[Operand],
    kwargs: dict[str, Operand],
) -> Operand:
    if any(map(wraps_array, types)):
        return NotImplemented
    result = call(function, args, kwargs)
    if not DeviceLevel.in_use or any(result is item for item in (*args, *kwargs.values())):
        return result
    return on_device_of(result, self)


def call(function: Function, args: Sequence[Operand], kwargs: dict[str, Operand]) -> Operand:
    """`function(*args, **kwargs)`, where some arguments are traced."""
    rule = FUNCTIONS.get(function)
    if rule is None:
        return on_real_values(function, args, kwargs)
    require_plain_arguments(function, [*args, *kwargs.values()])
    if function in COMPLEX_FUNCTIONS and _is_complex([*args, *kwargs.values()]):
        rule = COMPLEX_FUNCTIONS[function]
    operands, options = _with_out_by_name(function, args, kwargs)
    out = options.pop("out", None)
    try:
        result = rule(*operands, **options)
    except NoRule as reason:
        return on_real_values(function, args, kwargs, f" {reason}")
    except NUMPY_ERRORS as error:
        _require_known_keywords(function, kwargs)
        if type(error) is not TypeError or accepts(rule, operands, options):
            raise_as_ours(error, display_name(function))
    else:
        if out is None:
            return ordered_as_numpy(result, function, operands, options)
        return store_result(out, result, display_name(function))
    given = ", ".join(f"{name}=" for name in options) or "these arguments"
    return on_real_values(function, args, kwargs, f" with {given}")


def _require_known_keywords(function: Callable[..., object], kwargs: dict[str, object]) -> None:
    """NumPy checks the keywords of its functions, but a method's reach us unchecked."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in [name for name in kwargs if name not in parameters]:
        ours = _FROM_PYTORCH.get(name)
        fix = f"Write {ours}=." if ours in parameters else f"It takes {', '.join(parameters)}."
        raise ArgumentTypeError(
            f"{display_name(function)} got an unexpected keyword argument {name!r}. {fix}"
        ) from None


def accepts(rule: Function, args: Sequence[Operand], kwargs: dict[str, Operand]) -> bool:
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


@cache
def _positional_names(function: Function) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # older versions of NumPy give their C functions no signature
        return ("a", "b", "out") if function in (np.dot, np.concatenate) else ()
    return tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)


def _with_out_by_name(
    function: Function, args: Sequence[Operand], kwargs: dict[str, Operand]
) -> tuple[Sequence[Operand], dict[str, Operand]]:
    """The arguments and keywords, with `out` and all that follows it moved to the keywords."""
    names = _positional_names(function) if len(args) > 2 else ()
    start = names.index("out") if "out" in names else len(args)
    options = dict(zip(names[start:], args[start:], strict=False), **kwargs)
    return args[:start], {name: item for name, item in options.items() if item is not _NOT_GIVEN}


def on_real_values(
    function: Function,
    args: Sequence[Operand],
    kwargs: dict[str, Operand],
    detail: str = "",
    name: str = "",
) -> Operand:
    """Run NumPy's own code on the real values, for a call that has no rule. That raises for a value
    with a derivative, and adds a guard under `jit`. Writes to its arguments reach the traced
    arrays."""
    use = without_rule(name or display_name(function), detail)
    copies: list[tuple[TracedArray, np.ndarray, bytes]] = []

    def to_plain(item: Operand) -> Operand:
        if type(item) in (list, tuple):
            return type(item)(map(to_plain, item))
        if not holds_traced(item):
            return item
        array = np.array(concrete(unwrap(item), use))
        if isinstance(item, TracedArray):
            copies.append((item, array, array.tobytes()))
            return array
        return array.item() if getattr(item, "weak", False) else array[()]

    def to_traced(item: object) -> Operand:
        if isinstance(item, list | tuple):
            return trees.same_sequence(item, map(to_traced, item))
        if type(item) is not np.ndarray or item.dtype.kind not in "biufc":
            return item
        owner = next((traced for traced, array, _ in copies if array is item), None)
        return ordered(wrap_array(item.copy()), "K", item) if owner is None else owner

    result = function(
        *to_plain(tuple(args)), **{key: to_plain(item) for key, item in kwargs.items()}
    )
    for traced, array, before in copies:
        if array.tobytes() != before:
            assign(traced, array)
    return to_traced(result)
