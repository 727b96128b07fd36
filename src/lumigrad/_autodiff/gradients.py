"""The first-order transformations over trees: grad, vjp, jvp and stop_gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Concatenate, Literal, TypeVar, TypeVarTuple, overload

from .. import _primitives as P
from .._core import full, is_differentiable
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.tracebacks import with_short_traceback
from .._core.typing import Arguments, Float, Function, ResultT, Transformed, Tree, TreeT
from .boundary import Layout, extract_arguments, extract_values, is_array
from .calls import FlatFunction, named_after, require_callable, select_arguments
from .forward import jvp_values
from .reverse import linearize

AuxT = TypeVar("AuxT")
Primals = TypeVarTuple("Primals")


# A gradient has the type of the argument in the call. What `f` declares for its first parameter may
# be far wider, such as `ArrayLike`, or be only one of its overloads, as for `np.sum`.
@overload
def grad(
    f: Callable[Concatenate[Tree, Arguments], ResultT],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> Callable[Concatenate[TreeT, Arguments], TreeT]: ...
@overload
def grad(  # type: ignore[overload-overlap]
    f: Callable[Concatenate[Tree, Arguments], tuple[ResultT, AuxT]],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[TreeT, Arguments], tuple[TreeT, AuxT]]: ...
@overload
def grad(
    f: Callable[Concatenate[Tree, Arguments], ResultT],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
) -> Transformed[Concatenate[Tree, Arguments], Tree]: ...
def grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Make the function that gives the gradient of `f`.

    Args:
        f: A function that returns one real scalar.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each
            such argument is a floating array, a number or a tree of them.
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        A function with the arguments of `f`. It returns the gradient, which has the structure and
        shapes of its argument, or a tuple of gradients if `argnums` is a sequence. With `has_aux`
        it returns `(gradient, aux)`.

    Example:
        >>> print(lg.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0])))
        [2. 4.]
    """
    require_callable(f, "lg.grad")

    def gradient(*args: Tree, **kwargs: Tree) -> Tree:
        value, result = _value_and_grad(f, argnums, has_aux, args, kwargs, "lg.grad")
        return (result, value[1]) if has_aux else result

    return named_after(f, gradient, "grad")


@overload
def value_and_grad(
    f: Callable[Concatenate[Tree, Arguments], ResultT],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> Callable[Concatenate[TreeT, Arguments], tuple[Float, TreeT]]: ...
@overload
def value_and_grad(  # type: ignore[overload-overlap]
    f: Callable[Concatenate[Tree, Arguments], ResultT],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[TreeT, Arguments], tuple[ResultT, TreeT]]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[Tree, Arguments], ResultT],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
) -> Transformed[Concatenate[Tree, Arguments], Tree]: ...
def value_and_grad(
    f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """Make the function that gives both the value and the gradient of `f`, from one evaluation.

    Args:
        f: A function that returns one real scalar.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each
            such argument is a floating array, a number or a tree of them.
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        A function with the arguments of `f`. It returns `(value, gradient)`, or with `has_aux`,
        `((value, aux), gradient)`. The gradient is as `grad` gives it.

    Example:
        >>> print(*lg.value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0])))
        5.0 [2. 4.]
    """
    require_callable(f, "lg.value_and_grad")

    def both(*args: Tree, **kwargs: Tree) -> Tree:
        return _value_and_grad(f, argnums, has_aux, args, kwargs, "lg.value_and_grad")

    return named_after(f, both, "value_and_grad")


def _value_and_grad(
    f: Function,
    argnums: int | Sequence[int],
    has_aux: bool,
    args: tuple[Tree, ...],
    kwargs: dict[str, Tree],
    what: str,
) -> tuple[Tree, Tree]:
    partial, primals, layout = select_arguments(f, argnums, args, kwargs, what)
    call = FlatFunction(partial, layout, what, has_aux)
    linear = linearize(call, primals)
    _require_scalar(call.result, what)
    (loss,), extras = call.split(linear.outputs)
    gradients = layout.rebuild_derivatives(
        linear.pull_back([full((), 1, loss.dtype), *[None] * len(extras)])
    )
    value = call.result.rebuild([loss])
    return (
        (value, call.aux.rebuild(extras)) if has_aux else value,
        gradients if isinstance(argnums, Sequence) else gradients[0],
    )


def _require_scalar(result: Layout, what: str) -> None:
    if result.structure.kind is not None or not result.types:
        found = result.structure if result.structure.kind else repr(result.rebuild([]))
        raise ArgumentTypeError(
            f"{what}: the function must return one scalar, got {found}. To return more, "
            "return (loss, aux) and pass has_aux=True."
        )
    (loss,) = result.types
    if loss.shape:
        raise ShapeError(
            f"{what}: the function must return a scalar, got the shape {loss.shape}. "
            "Reduce it with np.sum or np.mean, or use lg.jacobian or lg.vjp."
        )
    if loss.dtype.kind == "c":
        raise ArgumentTypeError(
            f"{what}: the function must return a real number, got {loss.dtype}. Return its .real "
            "or its abs(), or use lg.jvp, lg.vjp or lg.jacobian."
        )
    # A branch such as `return 0` gives an integer, and has a zero gradient.
    if loss.dtype.kind == "f" and not is_differentiable(loss.dtype):
        raise ArgumentTypeError(
            f"{what}: the function must return float32 or float64, got {loss.dtype}."
        )


@overload
def vjp(
    f: Callable[..., ResultT], *args: *Primals, has_aux: Literal[False] = False
) -> tuple[ResultT, Callable[[Tree], tuple[*Primals]]]: ...
@overload
def vjp(
    f: Callable[..., tuple[ResultT, AuxT]], *args: *Primals, has_aux: Literal[True]
) -> tuple[ResultT, Callable[[Tree], tuple[*Primals]], AuxT]: ...
@overload
def vjp(f: Function, *args: Tree, has_aux: bool) -> tuple[Tree, ...]: ...
def vjp(f: Function, *args: Tree, has_aux: bool = False) -> tuple[Tree, ...]:  # type: ignore[misc]
    """Evaluate `f`, and make the function that multiplies a vector by its Jacobian (reverse mode).

    Args:
        f: A function of arrays, numbers and trees of them.
        *args: Its arguments, all of which are differentiated.
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        `(y, pullback)`, where `y` is `f(*args)`, or with `has_aux`, `(y, pullback, aux)`.
        `pullback(dy)` takes a cotangent with the structure and shapes of `y`, and gives a tuple
        with one cotangent for each argument. It can be called many times.

    Example:
        >>> y, pullback = lg.vjp(lambda x: x**2, np.array([1.0, 2.0]))
        >>> print(y, *pullback(np.array([1.0, 10.0])))
        [1. 4.] [ 2. 40.]
    """
    require_callable(f, "lg.vjp")
    primals, layout = extract_arguments(args, "lg.vjp")
    call = FlatFunction(f, layout, "lg.vjp", has_aux)
    linear = linearize(call, primals)
    outputs, extras = call.split(linear.outputs)

    @with_short_traceback
    def pullback(cotangent: Tree) -> tuple[Tree, ...]:
        seeds = call.result.match(cotangent, "lg.vjp: the cotangent")
        return layout.rebuild_derivatives(linear.pull_back([*seeds, *[None] * len(extras)]))

    result = call.result.rebuild(outputs)
    return (result, pullback, call.aux.rebuild(extras)) if has_aux else (result, pullback)


@overload
def jvp(
    f: Callable[..., ResultT],
    primals: Sequence[Tree],
    tangents: Sequence[Tree],
    has_aux: Literal[False] = False,
) -> tuple[ResultT, ResultT]: ...
@overload
def jvp(
    f: Callable[..., tuple[ResultT, AuxT]],
    primals: Sequence[Tree],
    tangents: Sequence[Tree],
    has_aux: Literal[True],
) -> tuple[ResultT, ResultT, AuxT]: ...
@overload
def jvp(
    f: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool
) -> tuple[Tree, ...]: ...
def jvp(
    f: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Tree, ...]:
    """Evaluate `f` and its derivative along a direction (forward mode).

    Args:
        f: A function of arrays, numbers and trees of them.
        primals: A tuple or list of its arguments.
        tangents: The direction, with the structure and shapes of `primals`.
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        `(y, dy)`, where `y` is `f(*primals)` and `dy` has its structure and shapes, or with
        `has_aux`, `(y, dy, aux)`.

    Example:
        >>> print(*lg.jvp(lambda x: x**2, (np.array([1.0, 2.0]),), (np.ones(2),)))
        [1. 4.] [2. 4.]
    """
    require_callable(f, "lg.jvp")
    for given in (primals, tangents):
        if not isinstance(given, tuple | list):
            raise ArgumentTypeError(
                "lg.jvp: primals and tangents are tuples with one entry for each argument, got "
                f"{type(given).__name__}. Write lg.jvp(f, (x,), (dx,))."
            )
    values, layout = extract_arguments(primals, "lg.jvp")
    call = FlatFunction(f, layout, "lg.jvp", has_aux)
    results, out_tangents = jvp_values(call, values, layout.match(tangents, "lg.jvp: the tangents"))
    outputs, extras = call.split(results)
    pair = (
        call.result.rebuild(outputs),
        call.result.rebuild_derivatives(call.split(out_tangents)[0]),
    )
    return (*pair, call.aux.rebuild(extras)) if has_aux else pair


def stop_gradient(x: TreeT) -> TreeT:
    """Make every derivative treat `x` as a constant.

    Args:
        x: An array, a number or a tree of them.

    Returns:
        A copy of `x`.

    Example:
        >>> print(lg.grad(lambda x: x * lg.stop_gradient(x))(3.0))
        3.0
    """
    values, layout = extract_values(x, "lg.stop_gradient", is_array)
    return layout.rebuild(
        [P.stop_gradient(value) if is_differentiable(value.dtype) else value for value in values]
    )
