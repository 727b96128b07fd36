"""Data frames of each library: one reading, the same checks, and columns matched by name."""

import copy
import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lumigrad as lg
from lumigrad._files import write_document
from tests.train.helpers import MSE, network, on_every_backend, regression

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = np.round(4 * regression(12)[0]), regression(12)[1]
COLUMNS = dict(zip("abc", X.T.tolist(), strict=True))
LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
}
in_every_library = pytest.mark.parametrize("frame", LIBRARIES.values(), ids=LIBRARIES)
TABLE = pa.table(COLUMNS)
WHOLE = X[:, 0].astype(int)
FORMS = {
    **{name: make(COLUMNS) for name, make in LIBRARIES.items()},
    **{
        f"{name} of mixed types": make(
            COLUMNS | {"a": WHOLE.tolist(), "b": [decimal.Decimal(x) for x in COLUMNS["b"]]}
        )
        for name, make in LIBRARIES.items()
    },
    "repeated names": pd.concat([pd.DataFrame(column) for column in X.T], axis=1),
    "repeated names in arrow": pa.table(TABLE.columns, ["a", "a", "b"]),
    "two header rows": pd.DataFrame(X, columns=[["u", "u", "v"], ["a", "b", "a"]]),
    "an index of dates": pd.DataFrame(X, index=pd.date_range("2020", periods=12)),
    "sparse": pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "objects": pd.DataFrame(X).astype(object),
    "half floats": pd.DataFrame(X.astype(np.float16)),
    "a subclass": type("Mine", (pd.DataFrame,), {})(X),
    "chunks": pa.concat_tables([TABLE[:5], TABLE[5:]]),
    "dictionary": TABLE.set_column(0, "a", pa.array(WHOLE).dictionary_encode()),
    "a column of arrays": pl.Series(X),
}


@pytest.fixture(scope="module")
def untrained():
    return network()


@pytest.mark.parametrize("form", FORMS)
def test_every_frame_is_read_as_its_numbers(form, untrained):
    np.testing.assert_allclose(untrained.predict(FORMS[form]), untrained.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "column", [pd.Series, pd.Index, pd.array, pl.Series, pa.array, lambda x: pa.chunked_array([x])]
)
def test_a_single_column_keeps_its_integers_and_reports_its_nulls(column):
    def objective(model, params, state, ids):
        return params.data[0], state, ids - 2**53

    ts = network(backend="eager")
    assert ts.train_step(objective, column([2**53 + 1]))[1].tolist() == [1]
    with pytest.raises(ValueError, match="missing values, first in row 1"):
        ts.train_step(objective, column([1, None]))


@in_every_library
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([datetime.date(2020, 1, 1)] * 12, "must hold numbers.*date"),
        ([datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)] * 12, "dates or times"),
        ([datetime.timedelta(1)] * 12, "dates or times"),
        (["1,5"] * 12, "text such as '1,5'"),
        ([1, 2, None] * 4, "missing values, first in row 2"),
        ([True, None] * 6, "missing values, first in row 1"),
        ([1.0, np.nan] * 6, "missing values, first in row 1"),
        ([[1.0], [2.0, 3.0]] * 6, "np.stack"),
    ],
)
def test_a_bad_column_is_named(frame, values, words, untrained):
    bad = frame(COLUMNS | {"b": values})
    with pytest.raises(lg.LumigradError, match=rf"column 'b' of data\[0\] .*{words}"):
        untrained.fit(MSE, (bad, Y), epochs=1, batch_size=4)
    with pytest.raises(lg.LumigradError, match=f"column 'b' of x .*{words}"):
        untrained.predict(bad)
    assert untrained.step == 0


def test_a_lazy_frame_is_to_be_collected(untrained):
    lazy = pl.LazyFrame(COLUMNS)
    with pytest.raises(TypeError, match=r"\.collect\(\)"):
        untrained.predict(lazy)
    assert untrained.predict(lazy.collect()).shape == (12, 2)


def shuffled(frame, order="cab"):
    return frame({name: COLUMNS[name] for name in order})


def trained(backend="compiled"):
    ts = network(backend=backend)
    ts.fit(MSE, (pd.DataFrame(COLUMNS), Y), epochs=1)
    return ts


@in_every_library
def test_predict_matches_columns_by_name(frame):
    ts = trained()
    expected = ts.predict(X)
    for result in (
        ts.predict(shuffled(frame)),
        ts.predict(shuffled(frame), batch_size=5),
        lg.vmap(lambda one: one * ts.predict(shuffled(frame)))(np.ones(1, np.float32))[0],
    ):
        np.testing.assert_allclose(result, expected, atol=1e-6)


@on_every_backend
def test_validation_later_fits_and_steps_match_by_name(backend):
    def run(first, later, target):
        ts = network(backend=backend)
        ts.train_step(MSE, (first, target[0]))
        batch = (later, target[1])
        return [
            *ts.fit(MSE, batch, epochs=1, batch_size=6, validation=batch).val_loss,
            *ts.fit(MSE, batches=[batch], epochs=1, validation=[batch]).val_loss,
            ts.train_step(MSE, batch)[0],
            ts.compute_gradients(MSE, batch)[1],
        ]

    target = pd.DataFrame(Y, columns=["u", "v"])
    named = run(pa.table(COLUMNS), shuffled(pl.DataFrame), (target, target[["v", "u"]]))
    np.testing.assert_allclose(named, run(X, X, (Y, Y)), rtol=1e-6)


def test_names_outlast_a_checkpoint_and_a_pickle(tmp_path):
    ts, restored = trained(), network()
    ts.save(tmp_path / "checkpoint")
    restored.restore(tmp_path / "checkpoint")
    for other in (restored, pickle.loads(pickle.dumps(ts)), copy.deepcopy(ts)):
        np.testing.assert_array_equal(other.predict(shuffled(pd.DataFrame)), ts.predict(X))


def test_a_checkpoint_without_names_resumes(tmp_path):
    ts, restored = trained(), network()
    document = ts._checkpoint()
    del document.notes["columns"]
    write_document(tmp_path / "old", document)
    restored.restore(tmp_path / "old")
    np.testing.assert_array_equal(restored.predict(pd.DataFrame(COLUMNS)), ts.predict(X))


@in_every_library
def test_other_names_warn_once_and_go_by_position(frame):
    ts, other = trained(), frame(dict(zip("abd", COLUMNS.values(), strict=True)))
    with pytest.warns(UserWarning, match=r"lacks \['c'\] and adds \['d'\]") as caught:
        results = [ts.predict(other), ts.predict(other, batch_size=12)]
        np.testing.assert_array_equal(results, [ts.predict(X)] * 2)
        ts.fit(MSE, (other, Y), epochs=2, validation=(other, Y))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_row_taken_from_a_frame_is_matched_by_its_index():
    ts = trained()
    np.testing.assert_allclose(ts.predict(shuffled(pd.DataFrame).iloc[0]), ts.predict(X[0]))


def test_a_failed_first_attempt_and_a_frame_of_targets_leave_no_names_for_inputs():
    ts = network()
    wide = pd.DataFrame(COLUMNS | {"id": range(12)})
    for attempt in (lambda b: ts.fit(MSE, b, epochs=1), lambda b: ts.train_step(MSE, b)):
        with pytest.raises(ValueError, match="expected an input of shape"):
            attempt((wide, Y))
    ts.fit(MSE, (X, pd.DataFrame(Y)), epochs=1)
    np.testing.assert_array_equal(ts.predict(shuffled(pd.DataFrame)), ts.predict(X[:, [2, 0, 1]]))


@in_every_library
def test_integers_that_would_be_rounded_beside_floats_raise(frame):
    def objective(model, params, state, batch):
        return params.data[0], state, batch[0, 0]

    ids = [2**24 + 1] * 12
    mixed, ts = frame(COLUMNS | {"a": ids}), network(backend="eager")
    for call in (
        lambda: ts.train_step(objective, mixed),
        lambda: ts.fit(MSE, (mixed, Y), epochs=1),
        lambda: ts.predict(mixed),
        lambda: lg.predict(ts.model, mixed, ts.params, ts.state),
    ):
        with pytest.raises(ValueError, match=r"column 'a' .* 16777217, which float32 would round"):
            call()
    assert ts.predict(frame(COLUMNS | {"a": list(map(float, ids))})).shape == (12, 2)
    assert ts.train_step(objective, frame({"a": ids}))[1] == ids[0]
    assert network(dtype=np.float64, backend="eager").train_step(objective, mixed)[1] == ids[0]
