"""The public names and their signatures. To accept a change: python -m tests.project.surface"""

import functools
import importlib
import inspect
from pathlib import Path
from types import FunctionType

import numpy as np

from lumigrad import nn, optim

RECORD = Path(__file__).with_name("public_surface.txt")
PACKAGES = ("init", "losses", "nn", "ops", "optim", "random", "sklearn", "testing", "tree")
MODULES = ("lumigrad", *(f"lumigrad.{name}" for name in PACKAGES))
PROPERTIES = (property, functools.cached_property)
BASES = (nn.Layer, nn.RecurrentCell, optim.Optimizer)


def members(kind):
    """The methods and properties of a class, less those that a public base already declares."""
    fields = getattr(kind, "__dataclass_fields__", ())  # their defaults may be functions
    for name in dir(kind):
        if name.startswith("_") or name in fields:
            continue
        owner = next(base for base in kind.__mro__ if name in vars(base))
        value = getattr(kind, name)
        is_ours = owner.__module__.startswith("lumigrad.")
        is_declared = any(name in vars(base) for base in kind.__mro__[1:] if base in BASES)
        if is_ours and not is_declared and isinstance(value, (FunctionType, *PROPERTIES)):
            yield name, value


def public_objects():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path, value
            if inspect.isclass(value):
                yield from ((f"{path}.{member}", item) for member, item in members(value))


class Spelling(str):
    """A default, written the same in every process and on every version of NumPy."""

    __repr__ = str.__str__


def plain(parameter):
    default = parameter.default
    if default is not parameter.empty and (
        inspect.isroutine(default) or isinstance(default, type | np.ufunc)
    ):
        default = Spelling(default.__name__)
    return parameter.replace(annotation=parameter.empty, default=default)


def describe(path, value):
    if inspect.isclass(value) and issubclass(value, BaseException):
        return f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
    if inspect.isclass(value) or inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        return f"{path}{inspect.Signature([plain(parameter) for parameter in parameters])}"
    return path


def surface():
    return [describe(path, value) for path, value in public_objects()]


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n", encoding="utf-8")
