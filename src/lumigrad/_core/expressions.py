"""What the user's code is doing right now, so that an error can name it.

NumPy's protocols do not say who is asking: `math.sin(x)` and `out[0] = x` both arrive as
`__float__`. The source text does. It decides the wording of messages and nothing else.
"""

from __future__ import annotations

import ast
import itertools
import linecache
import opcode
import sys
from types import FrameType, FunctionType, ModuleType
from typing import NamedTuple

from .origins import LIBRARY_NAME, package_of
from .tracebacks import Line, is_hidden

_LONGEST_TEXT = 60
# Libraries whose insides no user would edit, so an error names the call that led into them.
_CLOSED_PACKAGES = ("pandas", "polars", "xarray", "sklearn", "matplotlib", "torch", "jax")


class Expression(NamedTuple):
    """Each field is empty if it does not apply or is not known."""

    node: ast.expr | ast.stmt | None
    callee: str  # the public name of the function being called, such as "scipy.linalg.expm"
    stores: bool  # whether it assigns to an item or a slice

    @property
    def text(self) -> str:
        text = "" if self.node is None else ast.unparse(self.node)
        return f"`{text}`" if len(text) <= _LONGEST_TEXT else f"`{text[:_LONGEST_TEXT]}...`"


def running_expression() -> Expression:
    """The innermost expression outside NumPy, SciPy, this library and their like."""
    called = frame = sys._getframe()
    while frame.f_back is not None and (
        is_hidden(frame) or package_of(frame.f_globals.get("__name__")) in _CLOSED_PACKAGES
    ):
        called, frame = frame, frame.f_back
    node = _parsed(frame)
    callee = _callee(node.func, frame) if isinstance(node, ast.Call) else ""
    stores = opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("STORE_")
    return Expression(node, callee or _function_of(called), stores)


def _parsed(frame: FrameType) -> ast.expr | ast.stmt | None:
    first, last, start, stop = Line.of(frame).span
    source = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    lines = [line.encode() for line in source[first - 1 : last]]  # columns count bytes
    if not lines or start < 0:
        return None
    lines[-1] = lines[-1][:stop]
    text = b"".join(lines)[start:].decode(errors="replace")
    for form in (f"({text})", text):  # only an expression can be put in brackets
        try:
            (statement,) = ast.parse(form).body
        except (SyntaxError, ValueError):
            continue
        return statement.value if isinstance(statement, ast.Expr) else statement
    return None


def _callee(node: ast.expr, frame: FrameType) -> str:
    """The name behind a dotted name, however it was imported. None of the user's code runs."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return ""
    scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
    root = next((scope[node.id] for scope in scopes if node.id in scope), None)
    if isinstance(root, ModuleType):
        return ".".join([root.__name__, *attributes])
    if package_of(type(root).__module__) == "scipy" and callable(root):  # such as stats.norm
        own = vars(root).get("name") or vars(root).get("__name__") or node.id
        return ".".join([_public(type(root).__module__), own, *attributes])
    if type(root).__module__.startswith("numpy.random"):  # a generator
        return ".".join(["numpy.random", *attributes])
    if attributes or not isinstance(root, type | FunctionType | type(len)):
        return ""
    if root.__module__ == "builtins":  # the others, such as `map`, only pass the value on
        return root.__name__ if root in (float, complex) else ""
    return f"{_public(root.__module__ or '')}.{root.__name__}"


def _function_of(frame: FrameType) -> str:
    """The name of the library function that a frame runs, through one decorator."""
    module, code = frame.f_globals.get("__name__"), frame.f_code
    if module is None or package_of(module) == LIBRARY_NAME:
        return ""
    for name in code.co_freevars:
        if isinstance(inner := frame.f_locals.get(name), FunctionType):
            return f"{_public(inner.__module__)}.{inner.__name__}"
    if (owner := frame.f_locals.get("self")) is None:
        return f"{_public(module)}.{code.co_name}"
    is_distribution = module.startswith("scipy.stats") and hasattr(owner, "pdf")
    name = getattr(getattr(owner, "dist", owner), "name", "") if is_distribution else ""
    path = f"{_public(type(owner).__module__)}.{name or type(owner).__name__}"
    return path if code.co_name in ("__call__", "__init__") else f"{path}.{code.co_name}"


def _public(module: str) -> str:
    return ".".join(itertools.takewhile(lambda part: not part.startswith("_"), module.split(".")))
