"""Programs and files that cross between version 0.1.0 and this one."""

import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors

import lumigrad as lg
from tests.train.helpers import MSE, network, regression

DATA = regression(4)


def format_version(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()["lumigrad.version"]


@pytest.mark.parametrize(
    ("options", "fit", "version"),
    [
        ({}, {}, "1"),
        ({"frozen": "layer_0"}, {}, "2"),
        ({"average": 0.9}, {}, "2"),
        ({}, {"data": (pd.DataFrame(DATA[0], columns=list("abc")), DATA[1])}, "2"),
        ({}, {"callbacks": [lg.ReduceOnPlateau(0, mode="max")]}, "2"),
    ],
)
def test_a_checkpoint_has_the_lowest_version_that_describes_it(options, fit, version, tmp_path):
    ts = network(backend="eager", **options)
    ts.adjust(lr=0.02)
    ts.fit(MSE, **{"data": DATA, "epochs": 3, "progress": False, **fit})
    ts.save(tmp_path / "file")
    assert format_version(tmp_path / "file") == version
    assert lg.load(tmp_path / "file")["step"] == 3


@pytest.mark.parametrize(
    ("tree", "version"), [(np.array([1j]), "1"), (lg.ComponentArray(z=[1j]), "2")]
)
def test_a_tree_has_the_lowest_version_that_describes_it(tree, version, tmp_path):
    lg.save(tmp_path / "file", tree)
    assert format_version(tmp_path / "file") == version


@pytest.mark.parametrize("name", ["lr", "history", "averaged_params"])
def test_a_program_keeps_its_own_attribute_under_a_newer_property(name):
    ts, plain = network(backend="eager"), network(backend="eager")
    with pytest.warns(UserWarning, match="no effect on training"):
        setattr(ts, name, 0.5)
    setattr(ts, name, 0.25)
    losses = [each.fit(MSE, DATA, epochs=2, progress=False).loss for each in (ts, plain)]
    assert losses[0] == losses[1]
    assert getattr(ts, name) == getattr(pickle.loads(pickle.dumps(ts)), name) == 0.25
    assert (plain.lr, len(plain.history)) == (0.01, 2)


def test_a_subclass_of_early_stopping_keeps_its_own_monitor_and_mode():
    class Logged(lg.EarlyStopping):
        def __init__(self):
            super().__init__(1)
            self.monitor, self.mode = print, "quiet"

    stopping = Logged()
    history = network(backend="eager").fit(MSE, DATA, epochs=3, callbacks=[stopping])
    assert (len(history), stopping.best_loss) == (3, min(history.loss))


@pytest.mark.parametrize("name", ["StorageError", "MissingFileError"])
def test_pickled_file_errors_open(name):
    error = pickle.loads(f"clumigrad._files.container\n{name}\n(Vfailed\ntR.".encode())
    assert isinstance(error, OSError) and isinstance(error, lg.LumigradError)
