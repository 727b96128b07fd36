"""Packages import one way, in the order of the table in docs/architecture.md."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "lumigrad"


def documented_order():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page[page.index("| Package |") :].partition("\n\n")[0]
    cells = [row.split("|")[1] for row in table.splitlines()]
    return [name for cell in cells for name in re.findall(r"`(\w+)`", cell)]


def imported_names(source, package):
    """The line and full dotted name of each import, inside functions and for type checkers too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            yield node.lineno, name


def imported(source, package):
    """The line and top-level name of each import from lumigrad."""
    for line, name in imported_names(source, package):
        root, _, rest = name.partition(".")
        if root == "lumigrad":
            yield line, rest.partition(".")[0]


def import_circle(source):
    """The modules of one circle of imports in the package at `source`. Empty if there is none."""
    paths = {}
    for path in source.rglob("*.py"):
        parts = path.relative_to(source.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    importers = TopologicalSorter()
    for module, path in paths.items():
        home = ".".join(path.parent.relative_to(source.parent).parts)
        for _, name in imported_names(path.read_text(encoding="utf-8"), home):
            target = name if name in paths else name.rpartition(".")[0]
            if target in paths and target != module:
                importers.add(target, module)
    try:
        importers.prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_every_form_of_import_is_seen():
    source = "from .. import nn\ndef f():\n from .._tape.call import x\nimport lumigrad.ops, os"
    assert sorted(imported(source, "lumigrad._core")) == [(1, "nn"), (3, "_tape"), (4, "ops")]


def test_the_table_lists_every_package_once():
    packages = [path.parent.name for path in SOURCE.glob("*/__init__.py")]
    assert sorted(documented_order()) == sorted(packages)


def test_packages_import_only_those_listed_before_them():
    allowed, violations = {"_version"}, []
    for package in documented_order():
        allowed.add(package)
        for path in (SOURCE / package).rglob("*.py"):
            home = ".".join(path.parent.relative_to(SOURCE.parent).parts)
            violations += [
                f"{path.relative_to(SOURCE)}:{line} imports {name or 'lumigrad'}"
                for line, name in imported(path.read_text(encoding="utf-8"), home)
                if name not in allowed
            ]
    assert violations == []


def test_no_modules_import_each_other_in_a_circle():
    assert import_circle(SOURCE) == []


@pytest.mark.parametrize(
    "back",
    [
        "from . import first",
        "def f():\n from .first import x",
        "if TYPE_CHECKING:\n import package.first",
    ],
)
def test_a_circle_is_found(back, tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "first.py").write_text("from .second import y")
    (package / "second.py").write_text(back)
    assert set(import_circle(package)) == {"package.first", "package.second"}
