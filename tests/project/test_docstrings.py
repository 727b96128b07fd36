"""The `>>>` examples in the package's docstrings run, and give what they show."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest

import lumigrad as lg

SOURCE = Path(lg.__file__).parent
PREDEFINED = {
    "np": np,
    "lg": lg,
    "nn": lg.nn,
    "ops": lg.ops,
    "optim": lg.optim,
    "losses": lg.losses,
}
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_of_a_module(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    tests = doctest.DocTestFinder().find(module, globs=PREDEFINED)
    written = Path(module.__file__).read_text(encoding="utf-8").count(">>> ")
    assert sum(len(test.examples) for test in tests) >= written
    runner = doctest.DocTestRunner(verbose=False)
    assert not [test.name for test in tests if runner.run(test).failed]
