"""Lists of arrays given to `fit`: samples that should be stacked, or a model's several inputs."""

import numpy as np
import pandas as pd
import pytest

from tests.train.helpers import on_every_backend, scalar

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SAMPLES = [np.full((10, 4), float(number)) for number in range(12)]
RAGGED = [sample[: 1 + number % 7] for number, sample in enumerate(SAMPLES)]
LABELS = np.arange(12)


def objective(model, params, state, batch):
    return params.w, state, {}


@on_every_backend
def test_a_list_of_samples_warns_and_stacking_it_works(backend):
    ts = scalar(backend=backend)
    with pytest.warns(UserWarning, match=r"data is a list of 12 items.*np\.stack") as caught:
        ts.fit(objective, SAMPLES, epochs=1, batch_size=4)
    assert [warning.filename for warning in caught] == [__file__]
    before = ts.step
    ts.fit(objective, np.stack(SAMPLES), epochs=1, batch_size=2)
    assert ts.step - before == 6


@pytest.mark.parametrize(
    "data", [tuple(SAMPLES), {"x": SAMPLES}, [(x, x[:, 0]) for x in SAMPLES], [LABELS[:2]] * 3]
)
def test_other_collections_of_samples_warn(data):
    with pytest.warns(UserWarning, match=r"np\.stack"):
        scalar(backend="eager").fit(objective, data, epochs=1, batch_size=5)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (RAGGED, "from 1 to 7.*pad"),
        (RAGGED[:3], "pad"),
        ((RAGGED, LABELS), r"data\[0\] is a list of 12.*pad"),
        ((SAMPLES, LABELS), r"data\[0\] is a list of 12.*np\.stack"),
        ((SAMPLES[:3], LABELS[:3]), r"np\.stack"),
        (np.array(RAGGED, object), "Pad"),
        (pd.Series(SAMPLES), r"np\.stack"),
    ],
)
def test_samples_that_cannot_be_cut_by_rows_raise(data, words):
    with pytest.raises(ValueError, match=words):
        scalar().fit(objective, data, epochs=1, batch_size=5)


@pytest.mark.parametrize("data", [SAMPLES[:3], (SAMPLES[:2], LABELS[:10]), (np.ones(10),) * 9])
def test_several_inputs_are_left_alone(data):
    ts = scalar(backend="eager")
    ts.fit(objective, data, epochs=1, batch_size=5)
    assert ts.step == 2


@on_every_backend
@pytest.mark.parametrize("cuts", [[], [4], [4, 8]])
def test_validation_on_a_list_of_batches_beside_whole_data(cuts, backend):
    def mean_product(model, params, state, batch):
        return np.mean(batch[0] * batch[1]) + 0 * params.w, state, {}

    x, y = LABELS / 2, LABELS / 3
    batches = list(zip(np.split(x, cuts), np.split(y, cuts), strict=True))
    history = scalar(backend=backend).fit(mean_product, (x, y), epochs=1, validation=batches)
    assert history.val_loss == pytest.approx([np.mean(x * y)])
