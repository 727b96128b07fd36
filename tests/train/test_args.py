"""Arguments after the batch reach the objective whole, and their values cost no recording."""

import numpy as np
import pytest

import lumigrad as lg
from tests.train.helpers import network, on_every_backend, regression, scalar


def weighted(model, params, state, x, weight, offsets):
    return weight * params.w * np.mean(x), state, {"offsets": np.sum(offsets["rows"])}


@on_every_backend
def test_steps_and_their_halves(backend):
    ts = scalar(0.0, 1, backend=backend)
    for weight in range(1, 21):
        offsets = {"rows": np.full(3, weight)}
        assert ts.compute_gradients(weighted, 1.0, 0.5 * weight, offsets)[0].w == 0.5 * weight
        assert ts.train_step(weighted, 1.0, float(weight), offsets)[1] == {"offsets": 3 * weight}
    assert (ts.params.w, ts.recordings) == (-210, 2 * (backend == "compiled"))


@on_every_backend
def test_fit_never_cuts_them_and_sees_a_callbacks_edits(backend):
    ts, x, weight = scalar(0.0, 1, backend=backend), np.ones(8), np.array(1.0)
    options = {"args": (weight, {"rows": np.arange(8)}), "epochs": 3, "validation": x}
    options["callbacks"] = [lambda ts, history: weight.fill(weight + 1)]
    history = ts.fit(weighted, x, batch_size=4, **options)
    assert history.stats["offsets"] == history.val_stats["offsets"] == [28] * 3
    ts.fit(weighted, batches=[x[:4]], **options | {"validation": None})
    assert (ts.params.w, ts.recordings) == (-2 * 6 - 15, 3 * (backend == "compiled"))
    with pytest.raises(lg.LumigradError, match=r"args=\(value,\)"):
        ts.fit(weighted, x, epochs=1, args=weight)


def test_a_teachers_parameters():
    def distil(model, params, state, x, teacher):
        return np.mean((model(x, params, state)[0] - model(x, teacher, state)[0]) ** 2), state, {}

    student, x = network(), regression(6)[0]
    for seed in range(1, 12):
        teacher = network(seed=seed)
        expected = np.mean((student.predict(x) - teacher.predict(x)) ** 2)
        assert student.train_step(distil, x, teacher.params)[0] == pytest.approx(expected, 1e-4)
    assert student.recordings == 1


@on_every_backend
def test_a_failed_factorisation_is_skipped_like_a_loss_of_nan(backend):
    def objective(model, params, state, x):
        return params.w * np.linalg.cholesky(np.reshape(x, (1, 1)))[0, 0], state + 1, {}

    ts = scalar(0.0, 1, 0, backend=backend, nonfinite="skip")
    losses = [ts.train_step(objective, x)[0] for x in (-1.0, 4.0, -1.0, 1.0)]
    np.testing.assert_array_equal(losses, [np.nan, 0, np.nan, -2])
    ts.fit(objective, np.array([1.0, -1, 1, 1, -1]), epochs=2, batch_size=1, drop_last=True)
    assert (ts.params.w, ts.step, ts.state, ts.skipped) == (-9, 8, 8, 6)
    with pytest.raises(np.linalg.LinAlgError):
        scalar(state=0, backend=backend).train_step(objective, -1.0)
