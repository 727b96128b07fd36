"""Words the error for code that needs a real value where a transformation cannot give one.

The level knows why there is no value. The `Purpose` knows what the value was wanted for, and reads
the user's source to suggest a fix.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from .diagnosis import remember
from .errors import TraceError
from .expressions import Expression, running_expression
from .substituted import WRAP_IT, has_substitute


class Advice(NamedTuple):
    subject: str  # what the user wrote
    fix: str
    can_wrap: bool  # whether `lg.traceable` would also fix it


class Purpose(str):
    """What a real value is wanted for. It is a string, so it can be the `use` of `concrete`. Its
    `advise` is slow, and is called only if that fails."""

    advise: Callable[[], Advice]

    def __new__(cls, text: str, advise: Callable[[], Advice] | None = None) -> Self:
        use = super().__new__(cls, text)
        use.advise = advise or (lambda: Advice(text, "", False))
        return use


def concretization_error(use: str, reason: str, fix: str, last_resort: str = "") -> TraceError:
    """The error whose message is `use`, then `reason`, then a fix. The `fix` given here applies
    unless `use` is a `Purpose` with one of its own."""
    advice = use.advise() if isinstance(use, Purpose) else Advice(use, "", False)
    parts = [advice.fix or fix, WRAP_IT if advice.can_wrap else "", last_resort]
    return remember(TraceError(" ".join([f"{advice.subject} {reason}.", *filter(None, parts)])))


_BUFFER = "Make the array with np.zeros_like(x) or np.zeros(shape, like=x), where x is traced."
_KEEP_NUMBER = (
    "Leave it out, and use the value as it is. Stats and aux come back as plain NumPy numbers."
)
_JOIN = "Join a list of traced values with np.stack first."
CUSTOM_RULE = (
    "Build it from supported NumPy functions, or give it a derivative with "
    "lg.custom_jvp(f, opaque=True)."
)
# The functions of `math` that have another name, or none, in NumPy.
_FOR_MATH = {
    "erf": "scipy.special.erf",
    "erfc": "scipy.special.erfc",
    "gamma": "scipy.special.gamma",
    "lgamma": "scipy.special.gammaln",
    "fsum": "np.sum",
    "dist": "np.linalg.norm of the difference",
}
_ROOT_FINDERS = ("bisect", "brenth", "brentq", "fsolve", "ridder", "root", "root_scalar")
_FOR_NUMPY = {
    "r_": "Use np.hstack.",
    "c_": "Use np.column_stack.",
    "vectorize": "Use lg.vmap.",
}


def _for_call(expression: Expression) -> Advice:
    name = expression.callee
    package, _, last = name.rpartition(".")
    if name.startswith("lumigrad."):  # it was given another library's function directly
        return Advice(f"the function given to {name}", CUSTOM_RULE, False)
    if name in ("float", "complex"):
        return Advice(expression.text, _KEEP_NUMBER, True)
    if package in ("math", "cmath"):
        ours = _FOR_MATH.get(last) or (f"np.{last}" if hasattr(np, last) else "NumPy's functions")
        return Advice(name, f"Use {ours}.", has_substitute(name))
    if package.startswith("scipy.sparse") and last in ("__matmul__", "__mul__", "dot"):
        return Advice("a product with a sparse matrix", "Use matrix.toarray() @ x.", True)
    if package == "numpy.random":
        fix = "Draw with lg.random and scale the draw, as in mean + std * lg.random.normal(key)."
        return Advice(f"np.random.{last}", fix, has_substitute(name))
    if package == "scipy.integrate" and last in ("odeint", "solve_ivp"):
        return Advice(name, "Use lg.odeint.", True)
    if package == "scipy.optimize" and last in _ROOT_FINDERS:
        return Advice(name, "Use lg.root.", has_substitute(name))
    if package != "numpy":
        # If lg.traceable covers the call, that is the whole advice: it needs no rewriting.
        return Advice(
            name.replace("numpy.", "np."), WRAP_IT if has_substitute(name) else CUSTOM_RULE, False
        )
    if last in np.sctypeDict:
        return Advice(f"np.{last}", f"Use x.astype(np.{last}).", has_substitute(name))
    if last.startswith("as") or last in ("array", "full"):
        return Advice(
            f"np.{last}", "Use np.stack, or pass like=x, where x is a traced array.", True
        )
    return Advice(f"np.{last}", _FOR_NUMPY.get(last, _JOIN), True)


def _for_conversion(unknown: Advice) -> Advice:
    """Advice for the expression that is running, or `unknown` if it is not recognised."""
    expression = running_expression()
    if expression.stores:
        place = f", at {expression.text}," if expression.node else ""
        return Advice(f"storing into a plain array{place}", _BUFFER, True)
    match expression.node:
        case ast.Subscript(value=ast.Attribute(attr="r_" | "c_" as name)):
            return Advice(f"np.{name}", _FOR_NUMPY[name], True)
        case _ if expression.callee:
            return _for_call(expression)
        case ast.Call(func=ast.Attribute(attr="dot")):
            return Advice(f"{expression.text} on a plain array", "Write a @ x for a.dot(x).", True)
        case ast.Call(func=ast.Attribute(attr="fill")):
            return Advice(f"{expression.text} on a plain array", _BUFFER, True)
        case ast.Subscript() | ast.Call(func=ast.Attribute(attr="take")):
            subject = f"indexing a plain array, at {expression.text},"
            return Advice(subject, "Write ops.gather(table, index).", True)
        case None:
            return unknown
    return unknown._replace(subject=f"{unknown.subject}, at {expression.text},")


def _conversion(text: str, fix: str) -> Purpose:
    return Purpose(text, lambda: _for_conversion(Advice(text, f"{fix} {_BUFFER}", True)))


TO_NUMBER = _conversion(
    "float(x), a math function or storing into a plain array",
    "Use NumPy's functions, such as np.sin for math.sin.",
)
TO_ARRAY = _conversion("converting to a plain array", _JOIN)


def to_python(method: str) -> Purpose:
    """For a method such as `item`."""
    text = f"x.{method}()"
    return Purpose(text, lambda: Advice(text, _KEEP_NUMBER, method in ("item", "tolist")))


def into_plain_array(what: str) -> Purpose:
    """For an operation `what` that writes a traced value into a plain array."""
    text = f"{what} into a plain array"

    def advise() -> Advice:
        expression = running_expression()
        if isinstance(expression.node, ast.AugAssign):
            subject = f"updating a plain array in place, at {expression.text},"
            return Advice(subject, f"Write `a = a + x` for `a += x`. {_BUFFER}", True)
        return Advice(text, _BUFFER, True)

    return Purpose(text, advise)


def without_rule(name: str, detail: str) -> Purpose:
    """For a function that has no rule, or none in the case that `detail` describes."""
    text = f"{name}{detail}, which has no rule for traced values,"
    fix = WRAP_IT if not detail and has_substitute(name) else CUSTOM_RULE
    return Purpose(text, lambda: Advice(text, fix, False))
