"""The public surface changes only on purpose, and all of it is documented."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from tests.project.surface import MODULES, PACKAGES, PROPERTIES, RECORD, public_objects, surface

ROOT = Path(__file__).parents[2]


def test_names_and_signatures_are_those_on_record():
    recorded = RECORD.read_text(encoding="utf-8").splitlines()
    assert surface() == recorded, "If this is meant, run: python -m tests.project.surface"


def test_no_other_module_has_a_public_name():
    source = ROOT / "src" / "lumigrad"
    modules = [path.relative_to(source).with_suffix("").parts for path in source.rglob("*.py")]
    visible = {parts[:-1] if parts[-1] == "__init__" else parts for parts in modules}
    public = {parts for parts in visible if not any(part.startswith("_") for part in parts)}
    assert public == {(), *((name,) for name in PACKAGES)}


@pytest.mark.parametrize("name", MODULES)
def test_a_package_shows_only_what_it_lists(name):
    module = importlib.import_module(name)
    shown = {entry for entry in vars(module) if not entry.startswith("_")}
    assert shown <= {*module.__all__, *PACKAGES}


@pytest.mark.parametrize("name", MODULES)
def test_the_reference_shows_each_package_whole(name):
    page = ROOT / "docs" / "reference" / f"{name.rpartition('.')[2]}.md"
    shown = set(re.findall("^::: (.+)", page.read_text(encoding="utf-8"), re.MULTILINE))
    module = importlib.import_module(name)
    members = {f"{name}.{entry}" for entry in module.__all__ if callable(getattr(module, entry))}
    assert shown in ({name}, members)


def has_docstring(value):
    if inspect.isclass(value):  # a dataclass without one is given its signature
        return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")
    return bool(inspect.getdoc(value))  # a method may inherit its own


def test_everything_public_has_a_docstring():
    objects = [
        (path, value)
        for path, value in public_objects()
        if inspect.isroutine(value)
        or inspect.ismodule(value)
        or isinstance(value, (type, *PROPERTIES))
    ]
    assert [path for path, value in objects if not has_docstring(value)] == []
