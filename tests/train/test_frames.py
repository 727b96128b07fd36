"""Data frames of each library: one reading, the same checks, and columns matched by name."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lumigrad as lg
from tests.train.helpers import MSE, network, regression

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
