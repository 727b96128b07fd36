"""The primitives' records are complete, and the manual's table is current."""

import importlib
import inspect
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from lumigrad import _control, _primitives, ops  # noqa: F401
from lumigrad._core import PRIMITIVES
from lumigrad._numpy_api.catalogue import markdown_table
from lumigrad._primitives.contraction import bilinear
from lumigrad._primitives.rules import linear

for module in pkgutil.iter_modules(_primitives.__path__):
    importlib.import_module(f"{_primitives.__name__}.{module.name}")


@pytest.mark.parametrize("name", sorted(PRIMITIVES))
def test_the_record_is_complete(name):
    primitive = PRIMITIVES[name]
    for field in ("evaluate", "infer", "jvp", "batch"):
        assert callable(getattr(primitive, field)), f"{name} has no {field}"
    inspect.signature(primitive.jvp).bind_partial(primitive, (), ())
    inspect.signature(primitive.batch).bind_partial(primitive, (), ())
    if primitive.jvp in (linear, bilinear):
        assert callable(primitive.transpose), f"{name} is linear, but has no transpose"


def test_the_manual_lists_the_supported_functions():
    manual = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")
    for name in ("cumulative_prod", "cumulative_sum", "unstack"):  # new in NumPy 2.1
        if not hasattr(np, name):
            manual = manual.replace(f"`{name}`, ", "")
    assert markdown_table() in manual, "paste in `python -m lumigrad._numpy_api.catalogue`"
