import tracemalloc

import numpy as np
import pandas as pd
import pytest

import lumigrad as lg
from lumigrad import nn
from tests.files.helpers import assert_same
from tests.train.helpers import MSE, NOISY, everything, network, regression, scalar

X = np.random.default_rng(0).integers(0, 2, (12, 3)).astype(np.float32)
Y = regression(12)[1]


def mapped(path, array, order="C"):
    memory = np.memmap(path / "map", array.dtype, "w+", shape=array.shape, order=order)
    memory[:] = array
    memory.flush()
    return np.memmap(path / "map", array.dtype, "r", shape=array.shape, order=order)


FORMS = {
    "float64": lambda path: X.astype(np.float64),
    "integers": lambda path: X.astype(np.uint8),
    "objects": lambda path: X.astype(object),
    "fortran": lambda path: np.asfortranarray(X),
    "map": lambda path: mapped(path, X.astype(np.float64)),
    "fortran map": lambda path: mapped(path, X, "F"),
    "strided map": lambda path: mapped(path, np.c_[X, X])[:, :3],
    "half map": lambda path: mapped(path, X.astype(">f2")),
    "frame": lambda path: pd.DataFrame(X, index=range(12, 0, -1)).astype(
        {0: "Int64", 1: "boolean", 2: "Float32"}
    ),
    "categories": lambda path: pd.DataFrame(X).astype({0: "category", 1: bool}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_trains_alike(form, tmp_path):
    ts, reference, x = network(), network(), FORMS[form](tmp_path)
    for batch_size in (4, None):
        history = ts.fit(MSE, (x, Y), epochs=2, batch_size=batch_size)
        expected = reference.fit(MSE, (X, Y), epochs=2, batch_size=batch_size)
        np.testing.assert_allclose(history.loss, expected.loss, rtol=1e-5)
    np.testing.assert_allclose(ts.predict(x, batch_size=6), reference.predict(X), atol=1e-5)


@pytest.mark.parametrize(("order", "columns"), [("C", 512), ("F", 512), ("C", 511)])
def test_a_memory_map_is_never_copied_whole(order, columns, tmp_path):
    def objective(model, params, state, x):
        return params.w * np.mean(x), state, {}

    x, ts = mapped(tmp_path, np.ones((8192, 512)), order)[:, :columns], scalar(0.0, 1)
    ts.fit(objective, x[:4], epochs=1, batch_size=2)  # imports the compiler
    tracemalloc.start()
    try:
        ts.fit(objective, x, epochs=1, batch_size=128, validation=x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ts.params.w == pytest.approx(-66)
    assert peak < x.nbytes / 4


FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (FRAME.assign(b="red"), Y)}, r"column 'b' of data\[0\].*text such as 'red'"),
        ({"data": (FRAME.assign(c=pd.Timestamp(0)), Y)}, "column 'c'.*datetime"),
        ({"data": (FRAME.replace({"c": {1: np.nan}}), Y)}, "column 'c'.*missing"),
        ({"data": (X, pd.Series([None] * 12, dtype="Int8", name="y"))}, "column 'y'.*missing"),
        ({"data": (X, np.ma.masked_greater(Y, 0))}, r"data\[1\] has missing"),
        ({"data": (X, np.array([1, None] * 6))}, r"data\[1\] has missing values, first in row 1"),
        ({"data": {"x": X, "y": Y[:5]}}, r"data\['x'\] has 12 rows and data\['y'\] has 5"),
        ({"data": (X, Y[:5]), "batch_size": None}, r"data\[1\] has 5"),
        ({"validation": (X, Y[:5])}, r"validation\[1\] has 5"),
        ({"data": (X[:0], Y[:0])}, "empty"),
        ({"data": (X[:0], Y[:0]), "batch_size": None}, "empty"),
        ({"batch_size": 13, "drop_last": True}, "empty"),
        ({"data": None}, "must hold arrays"),
        ({"data": iter([(X, Y)])}, "batches="),
        ({"batches": [(X, Y)]}, "not both"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"epochs": 1.5}, "epochs must be"),
        ({"callbacks": [3]}, "callback"),
    ],
)
def test_bad_data_is_named_before_any_step(options, message):
    ts = network()
    with pytest.raises(lg.LumigradError, match=message):
        ts.fit(MSE, **({"data": (X, Y), "epochs": 1, "batch_size": 4} | options))
    assert ts.step == 0


def test_predict_runs_in_test_mode_and_changes_nothing():
    ts = network(NOISY)
    for step in range(2):
        ts.train_step(MSE, regression(6, step))
        before = everything(ts)
        expected = NOISY(X, ts.params, lg.testmode(ts.state))[0]
        results = [
            ts.predict(X),
            ts.predict(X.tolist(), batch_size=5),
            lg.predict(NOISY, FRAME, ts.params, ts.state),
            lg.predict(NOISY, X, ts.params, ts.state, batch_size=5),
        ]
        for result in results:
            assert (type(result), result.dtype) == (np.ndarray, np.float32)
            np.testing.assert_allclose(result, expected, atol=1e-6)
        assert_same(everything(ts), before)
    assert ts.predict(X[:0], batch_size=5).shape == (0, 2)


def test_predict_reuses_its_tape(capsys):
    def traced(x):
        print("recorded")
        return {"double": 2 * x}

    model = nn.Chain(nn.Dense(3, 1), traced)
    for seed in range(3):
        params, state = lg.setup(model, seed)
        expected = 2 * (X @ params.layer_0.weight.T + params.layer_0.bias)
        result = lg.predict(model, X, params, state, batch_size=4)
        np.testing.assert_allclose(result["double"], expected, atol=1e-6)
    assert capsys.readouterr().out == "recorded\n"


@pytest.mark.parametrize("batch_size", [5, 12])
@pytest.mark.parametrize("kind", [list, tuple])
def test_a_sequence_with_an_item_a_row_is_shuffled_with_the_arrays(kind, batch_size):
    ours, expected = network(), network()
    for ts, y in ((ours, kind(Y.tolist())), (expected, Y)):
        ts.fit(MSE, (X, y), epochs=2, batch_size=batch_size, validation=(X, y))
    assert_same(everything(ours), everything(expected))


def test_other_sequences_go_to_each_batch():
    def objective(model, params, state, batch):
        x, (first, second) = batch
        return first * params.w + second * np.sum(0 * x), state, {}

    assert scalar(lr=0).fit(objective, (X, [2.0, 1.0]), epochs=1, batch_size=4).loss == [6]


@pytest.mark.parametrize(
    ("column", "words"),
    [(["a"] * 12, r"data\[1\].*text"), ([[1], [1, 2]] * 6, r"data\[1\] differ")],
)
def test_a_bad_list_is_named(column, words):
    with pytest.raises(ValueError, match=words):
        network().fit(MSE, (X, column), epochs=1, batch_size=4)
