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
from ..proxies import is_traced
from .arguments import as_arguments, as_body, unsupported

__all__ = SUBSTITUTED["scipy.optimize"]


def _root(name: str, f: Function, search: Function, starts: list[Value]) -> Value:
    """The root that `search(f, *starts)` finds with plain numbers."""
    points = [unwrap(as_array(start).astype(np.float64)) for start in starts]
    body = as_body(f, points[0])
    graph, captured = trace(lambda x: [unwrap(body(wrap(x)))], points[:1])

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        def residuals(x: Value) -> Value:
            return np.array(graph(*arrays[len(points) :], np.array(x, np.float64))[0])[()]

        return [np.asarray(search(residuals, *arrays[: len(points)]), np.float64)]

    operands = [P.stop_gradient(value) for value in (*points, *captured)]
    (found,) = host_call(run, operands, [type_of(points[0])], f"scipy.optimize.{name}")
    return roots.root(body, wrap(found))


def _bracketing(name: str) -> Function:
    def rule(f: Function, a: Value, b: Value, args: Operand = (), **options: Operand) -> Value:
        original, args = getattr(scipy.optimize, name), as_arguments(args)
        if not is_traced([a, b, args]) and not is_traced(f(float(a), *args)):
            return original(f, a, b, args, **options)
        if options.get("full_output"):
            raise unsupported(f"scipy.optimize.{name}", "full_output=")
        return _root(name, lambda x: f(x, *args), partial(original, **options), [a, b])

    return rule


globals().update({name: _bracketing(name) for name in ("bisect", "brenth", "brentq", "ridder")})


def _is_plain(f: Function, x0: Value, args: tuple[Value, ...]) -> bool:
    return not is_traced([x0, args]) and not is_traced(f(np.array(x0, float).ravel(), *args))


def fsolve(func: Function, x0: Value, args: Operand = (), **options: Operand) -> Value:
    args = as_arguments(args)
    if _is_plain(func, x0, args):
        return scipy.optimize.fsolve(func, x0, args, **options)
    if options.get("full_output"):
        raise unsupported("scipy.optimize.fsolve", "full_output=")
    search = partial(scipy.optimize.fsolve, **{**options, "fprime": None})
    return _root("fsolve", lambda x: func(x, *args), search, [as_array(x0).ravel()])


def root(fun: Function, x0: Value, args: Operand = (), **options: Operand) -> Operand:
    args = as_arguments(args)
    if _is_plain(fun, x0, args):
        return scipy.optimize.root(fun, x0, args, **options)
    if options.get("jac") is True:
        raise unsupported("scipy.optimize.root", "jac=True")

    def search(f: Function, start: np.ndarray) -> Value:
        return scipy.optimize.root(f, start, **{**options, "jac": None}).x

    x = _root("root", lambda x: fun(x, *args), search, [as_array(x0).ravel()])
    return scipy.optimize.OptimizeResult(
        x=x, fun=as_array(fun(x, *args)), success=True, message="The solution converged."
    )
