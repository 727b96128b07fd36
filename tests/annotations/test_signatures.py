"""Every public signature says what it takes and gives. What is dynamic has a name, such as Tree."""

import ast
import inspect
import sys
from functools import cache

from tests.project.surface import public_objects


@cache
def module_source(name):
    return ast.parse(inspect.getsource(sys.modules[name]))


def is_public(name):
    return not name.startswith("_") or name in ("__init__", "__call__")


def annotations(node, path):
    """Those of a function, or of a class's public methods and fields, each with its path.

    They are read from the source, since at run time an alias of Any is Any itself.
    """
    if isinstance(node, ast.FunctionDef) and is_public(node.name):
        yield f"{path}{node.name}: the result", node.returns
        for parameter in ast.walk(node.args):
            if isinstance(parameter, ast.arg) and parameter.arg not in ("self", "cls"):
                yield f"{path}{node.name}: {parameter.arg}", parameter.annotation
    elif isinstance(node, ast.AnnAssign) and is_public(ast.unparse(node.target)):
        yield path + ast.unparse(node.target), node.annotation
    elif isinstance(node, ast.ClassDef):
        for member in node.body:
            yield from annotations(member, f"{path}{node.name}.")


def is_bare(annotation):
    """Whether it is missing or Any, alone or in a union or tuple."""
    match annotation:
        case None | ast.Name("Any"):
            return True
        case ast.BinOp(left, _, right):
            return is_bare(left) or is_bare(right)
        case ast.Subscript(ast.Name("tuple"), ast.Tuple(items)):
            return any(map(is_bare, items))
    return False


def public_definitions():
    """The source of each public function with its overloads, and of each class with its bases."""
    places = set()
    for _, value in public_objects():
        if inspect.isclass(value):
            places |= {(base.__module__, base.__name__) for base in value.__mro__}
        elif inspect.isfunction(value):
            places.add((inspect.unwrap(value).__module__, value.__name__))
    for module, name in sorted(places):
        if module.startswith("lumigrad."):
            yield from (
                node for node in module_source(module).body if getattr(node, "name", "") == name
            )


def test_a_bare_any_is_seen():
    source = "class A:\n x: Any | None\n def f(self, a, b: Tree, *c: Any) -> tuple[int, Any]: ..."
    found = [path for path, kind in annotations(ast.parse(source).body[0], "") if is_bare(kind)]
    assert sorted(found) == ["A.f: a", "A.f: c", "A.f: the result", "A.x"]


def test_no_public_signature_has_a_bare_any():
    found = dict.fromkeys(pair for node in public_definitions() for pair in annotations(node, ""))
    assert {"grad: f", "TrainVariables.params: the result", "Dense.bias"} <= {p for p, _ in found}
    assert [path for path, annotation in found if is_bare(annotation)] == []
