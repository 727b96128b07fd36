"""The root finders of `scipy.optimize`.

SciPy itself finds the root, so that it is the same one of several as in the plain call. `lg.root`
then starts there, and gives it its derivatives.
"""

from functools import partial

import numpy as np
import scipy.optimize

from ... import _primitives as P
from ..._core import Value, trace, type_of
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Function, Operand
from ..._numpy_api import as_array, unwrap, wrap
from ..._primitives.host import host_call
from ..._solve import roots
from .arguments import as_arguments, require, unsupported
from .branches import on_constants, recorded

__all__ = SUBSTITUTED["scipy.optimize"]

# How far refining may move a root, at least. Some methods of `root` stop at a residual of 6e-6.
_AGREEMENT = 1e-3


def _root(
    name: str, f: Function, search: Function, starts: list[Value], options: dict[str, Operand]
) -> Value:
    """The root that `search(f, *starts)` finds with plain numbers."""
    points = [unwrap(as_array(start).astype(np.float64)) for start in starts]
    name = f"scipy.optimize.{name}"
    body = recorded(name, f, points[:1], points[0])
    graph, captured = trace(lambda x: [unwrap(body(wrap(x)))], points[:1])

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        def residuals(x: Value) -> Value:
            return np.array(graph(*arrays[len(points) :], np.array(x, np.float64))[0])[()]

        return [np.asarray(search(residuals, *arrays[: len(points)]), np.float64)]

    operands = [P.stop_gradient(value) for value in (*points, *captured)]
    (found,) = host_call(run, operands, [type_of(points[0])], name)
    rough, refined = wrap(found), roots.root(body, wrap(found))
    # SciPy may give up, as at maxiter, and a plain call then goes on with what is no root.
    allowed = max(_AGREEMENT, *[10 * (options.get(key) or 0) for key in ("xtol", "rtol", "tol")])
    require(
        abs(refined - rough) <= allowed * (1 + np.max(abs(rough))),
        f"{name} stopped short of a root. Give it a better start, or allow it more steps",
    )
    return refined


def _bracketing(name: str) -> Function:
    def rule(f: Function, a: Value, b: Value, args: Operand = (), **options: Operand) -> Value:
        original, args = getattr(scipy.optimize, name), as_arguments(args)
        if (plain := on_constants(original, f, a, b, args, **options)) is not None:
            return plain
        if options.get("full_output"):
            raise unsupported(f"scipy.optimize.{name}", "full_output=")
        return _root(name, lambda x: f(x, *args), partial(original, **options), [a, b], options)

    return rule


globals().update({name: _bracketing(name) for name in ("bisect", "brenth", "brentq", "ridder")})


def fsolve(func: Function, x0: Value, args: Operand = (), **options: Operand) -> Value:
    args = as_arguments(args)
    if (plain := on_constants(scipy.optimize.fsolve, func, x0, args, **options)) is not None:
        return plain
    if options.get("full_output"):
        raise unsupported("scipy.optimize.fsolve", "full_output=")
    search = partial(scipy.optimize.fsolve, **{**options, "fprime": None})
    return _root("fsolve", lambda x: func(x, *args), search, [as_array(x0).ravel()], options)


def root(fun: Function, x0: Value, args: Operand = (), **options: Operand) -> Operand:
    args = as_arguments(args)
    if (plain := on_constants(scipy.optimize.root, fun, x0, args, **options)) is not None:
        return plain
    if options.get("method", "hybr").lower() in ("hybr", "lm"):  # the others keep the shape
        x0 = as_array(x0).ravel()
    if options.get("jac") is True:
        raise unsupported("scipy.optimize.root", "jac=True")
    if options.get("callback") is not None:
        raise unsupported("scipy.optimize.root", "callback=")

    def search(f: Function, start: np.ndarray) -> Value:
        return scipy.optimize.root(f, start, **{**options, "jac": None}).x

    x = _root("root", lambda x: fun(x, *args), search, [x0], options)
    return scipy.optimize.OptimizeResult(
        x=x, fun=as_array(fun(x, *args)), status=1, success=True, message="The solution converged."
    )
