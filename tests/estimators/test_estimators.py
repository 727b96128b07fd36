import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import lumigrad as lg
from lumigrad import losses, nn, optim
from lumigrad.sklearn import NetClassifier, NetRegressor, _training

# A weight of 2 and a repeated row give the same loss, but other minibatches.
IMPOSSIBLE = {"check_sample_weight_equivalence_on_dense_data"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [NetRegressor, NetClassifier])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert set(failed) == IMPOSSIBLE, failed


def test_the_units_of_columns_and_targets_do_not_matter():
    targets, units = np.stack([Y, X[:, 0]], axis=1), np.array([1e6, 1e-6])
    odd = np.column_stack([X * [1e-8, 1, 1e9] + [0, 1e9, 0], np.full(300, 0.1)])
    net = NetRegressor(random_state=0).fit(odd[:250], targets[:250] * units + 5)
    assert net.score(odd[250:], targets[250:] * units + 5) > 0.95
    np.testing.assert_array_equal(net.predict(odd + [0, 0, 0, 7]), net.predict(odd))


def test_noisy_data_stops_early_and_is_fitted_as_well_as_by_a_line():
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    line = cross_val_score(LinearRegression(), x, y).mean()
    assert cross_val_score(NetRegressor(random_state=0), x, y).mean() > line - 0.02
    assert NetRegressor(epochs=200, random_state=0).fit(x, y).n_iter_ < 200


def test_frames_and_string_labels_in_a_pipeline_a_search_and_a_pickle():
    wine = datasets.load_wine(as_frame=True)
    frame, labels = wine.data, pd.Series(wine.target_names[wine.target])
    pipeline = make_pipeline(SimpleImputer(), NetClassifier(random_state=0))
    grid = {"netclassifier__optimizer": [optim.Adam(0), optim.Adam(0.01)]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(frame, labels)
    assert search.best_index_ == 1 and search.best_score_ > 0.9
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(copy.predict_proba(frame), search.predict_proba(frame))
    assert set(copy.predict(frame)) == set(wine.target_names)


def test_sample_weights_give_the_weighted_mean_and_zeros_drop_rows():
    x, y, weights = np.zeros((90, 3)), np.tile([0.0, 1.0, 1e6], 30), np.tile([1, 3, 0], 30)
    net = NetRegressor(early_stopping=False, random_state=0)
    prediction = net.fit(x, y, weights).predict(x[:1])
    assert prediction == pytest.approx(0.75, abs=0.01)
    kept = weights > 0
    assert net.fit(x[kept], y[kept], weights[kept]).predict(x[:1]) == prediction


def test_other_rows_and_rates_cost_no_recording():
    tape = _training._training
    NetRegressor().fit(X, Y)
    before = tape.recordings
    for rows in (40, 131, 299):
        NetRegressor(optimizer=optim.AdamW(1 / rows), epochs=rows).fit(X[:rows], Y[:rows])
    assert tape.recordings == before > 0 and "host call" not in tape.explain()


def test_a_model_a_loss_and_an_optimizer_of_ones_own():
    def model(inputs, outputs):
        hidden = nn.Chain(nn.Dense(inputs, 16), nn.BatchNorm(16, np.tanh), nn.Dropout(0.05))
        return nn.Chain(hidden, nn.Dense(16, outputs))

    rates = 100 * np.exp(X[:, 0] / 2)
    optimizer = optim.groups({"*.bias": optim.Adam(0.01), "*": optim.AdamW(0.01)})
    net = NetRegressor(model=model, loss=losses.poisson, optimizer=optimizer, random_state=0)
    assert net.fit(X, np.random.default_rng(0).poisson(rates)).score(X, rates) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(hidden=(8, 0)), "each of hidden"),
        (dict(model=nn.Dense(3, 1)), "function of the numbers of inputs and outputs"),
        (dict(model=lambda inputs, outputs: nn.Dense(inputs, 4)), r"must give \(rows, 1\)"),
        (dict(loss="mse"), r"such as losses\.mse"),
        (dict(optimizer="adam"), r"such as optim\.Adam"),
        (dict(epochs=0), "epochs"),
        (dict(batch_size=0.5), "batch_size"),
        (dict(early_stopping="yes"), "True, False or"),
        (dict(optimizer=optim.AdamW(1e30)), "diverged"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(lg.LumigradError, match=message):
        NetRegressor(**options).fit(X, Y)


def test_a_long_tail_is_shortened_where_that_helps():
    tailed = np.column_stack([np.exp(2.5 * X[:, 0]), X[:, 1:]])
    total = X.sum(axis=1)
    # Plain standardising scores below 0.9 on the first two, and the third needs the tail whole.
    for kind, y in [
        (NetClassifier, total > 0),
        (NetRegressor, total),
        (NetRegressor, tailed[:, 0]),
    ]:
        assert kind(random_state=0).fit(tailed[:200], y[:200]).score(tailed[200:], y[200:]) > 0.93


def test_the_default_decay_lets_a_small_table_show_a_wavy_function():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    y = np.sin(4 * x[:, 0]) * np.sin(4 * x[:, 1])
    assert NetRegressor(random_state=0).fit(x[:240], y[:240]).score(x[240:], y[240:]) > 0.85


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["b", "a", "c"] * 100, dtype=object),
        pd.Series(["b", None, "c"] * 100, dtype="category"),
        pd.Series(["b", None, "c"] * 100, dtype="string"),
        pd.Series([5, 1, 7] * 100, dtype="category"),
    ],
)
def test_text_and_categories_are_one_hot_encoded(column):
    frame, y = pd.DataFrame({"x": X[:, 0], "kind": column}), X[:, 0] + np.tile([0, 5, 1], 100)
    net = pickle.loads(pickle.dumps(NetRegressor(random_state=0).fit(frame[:200], y[:200])))
    assert net.score(frame[200:], y[200:]) > 0.99
    assert net.feature_names_in_.tolist() == ["x", "kind"] and net.model_[0].in_features == 4
    unseen = frame[:1].assign(kind=9 if column[0] == 5 else "new")
    assert np.isfinite(net.predict(unseen)).all()


@pytest.mark.parametrize("dtype", ["float32", "Int64"])
@pytest.mark.parametrize("others", [{}, {"kind": ["a", "b"] * 150}, {"empty": np.nan}])
def test_missing_numbers_are_filled_in_and_marked(dtype, others):
    counts, missing = (10 * X[:, 0]).round(), np.arange(300) % 5 == 0
    gaps = pd.Series(np.where(missing, np.nan, counts)).astype(dtype)
    frame, y = pd.DataFrame({"count": gaps, "x": X[:, 1], **others}), np.where(missing, 40, counts)
    net = NetRegressor(random_state=0).fit(frame[:200], y[:200])
    assert net.score(frame[200:], y[200:]) > 0.99
    filled = frame.assign(x=np.median(X[:200, 1]))
    np.testing.assert_array_equal(net.predict(frame.assign(x=np.nan)), net.predict(filled))
    with pytest.raises(ValueError, match="infinity"):
        net.predict(frame.assign(x=np.inf))


def test_columns_that_make_no_features_are_named():
    frame = pd.DataFrame({"x": X[:, 0]})
    with pytest.raises(lg.LumigradError, match="column 'day' of X holds dates"):
        NetRegressor().fit(frame.assign(day=pd.date_range("2020", periods=300)), Y)
    with pytest.warns(UserWarning, match="column 'name' of X has 300 categories"):
        NetRegressor(epochs=1).fit(frame.assign(name=Y.astype(str)), Y)


def test_the_poisson_loss_with_options_still_gets_counts():
    rates, loss = 100 * np.exp(X[:, 0] / 2), functools.partial(losses.poisson, full=True)
    assert NetRegressor(loss=loss, random_state=0).fit(X, rates.round()).score(X, rates) > 0.95


@pytest.mark.parametrize("loss", [losses.msle, functools.partial(losses.msle, reduction="sum")])
def test_the_logarithmic_loss_fits_targets_of_many_sizes(loss):
    sizes = np.exp(5 + 2 * X[:, 0])
    predicted = NetRegressor(loss=loss, random_state=0).fit(X, sizes).predict(X)
    assert np.mean((np.log1p(predicted) - np.log1p(sizes)) ** 2) < 0.01 * np.log1p(sizes).var()
    with pytest.raises(lg.LumigradError, match="targets above -1"):
        NetRegressor(loss=loss).fit(X, sizes - 100)


def test_a_loss_that_cannot_take_standardised_targets_is_not_said_to_diverge():
    net = NetRegressor(loss=lambda pred, target: losses.msle(pred, target))
    with pytest.raises(lg.NonFiniteError, match=r"before training.*standardised targets"):
        net.fit(X, np.exp(X[:, 0] / 4))
