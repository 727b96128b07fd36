"""An error shows the user's own line last, in a short traceback."""

import inspect
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import init, losses, nn, ops, optim
from tests.project.surface import public_objects
from tests.train.helpers import MSE, PLAIN, network, on_every_backend, regression, scalar

X = np.ones(3)
PARAMS = lg.ComponentArray(w=X)


def lines_of(call):
    """The source lines that Python would print for the error, those of its causes included."""
    with pytest.raises(Exception) as caught:
        call()
    error, shown = traceback.TracebackException.from_exception(caught.value), []
    while error is not None:
        assert {frame.filename for frame in error.stack} <= {__file__}
        shown = [frame.line for frame in error.stack] + shown
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return shown


def fills_a_buffer(u):
    out = np.zeros(3)
    out[1] = u[0]
    return out.sum()


def reshapes(u):
    return np.sum(u.reshape(7))


def indexes_a_plain_array(u):
    return X[u[0]]


TRANSFORMATIONS = {
    "grad": lambda f: lg.grad(f)(X),
    "compiled grad": lambda f: lg.jit(lg.grad(f))(X),
    "hessian": lambda f: lg.hessian(f)(X),
    "jvp": lambda f: lg.jvp(f, (X,), (X,)),
    "vmap": lambda f: lg.vmap(f)(X[None]),
    "scan": lambda f: lg.scan(lambda carry, u: (carry, f(u)), 0.0, X[None]),
    "odeint": lambda f: lg.odeint(lambda t, y: y * f(y), X, [0.0, 1.0]),
    "minimize": lambda f: lg.minimize(f, X),
    "autodiff": lambda f: lg.autodiff(f, lg.Duplicated(X.copy(), np.zeros(3))),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.parametrize(
    ("f", "line"),
    [
        (fills_a_buffer, "out[1] = u[0]"),
        (reshapes, "return np.sum(u.reshape(7))"),
        (indexes_a_plain_array, "return X[u[0]]"),
    ],
)
def test_an_error_in_a_function_ends_at_its_line(name, f, line):
    shown = lines_of(lambda: TRANSFORMATIONS[name](f))
    assert shown[-1] == line
    assert shown.count(line) == 1


def assign_parameters():
    scalar().params = X


@pytest.mark.parametrize(
    "call",
    [
        lambda: PLAIN(np.ones((2, 4)), *lg.setup(PLAIN, 0)),
        lambda: lg.predict(PLAIN, np.ones((2, 4)), *lg.setup(PLAIN, 0)),
        lambda: nn.Dense(-1, 2),
        lambda: nn.LSTMCell(2, "3"),
        lambda: optim.Adam(-1),
        lambda: ops.softmax(X, axis=3),
        lambda: losses.mse(X, X[:2]),
        lambda: lg.random.normal(X),
        lambda: lg.jit(3),
        lambda: lg.jit(np.reshape)(X, 7),
        lambda: lg.vjp(np.sin, X)[1](X[:2]),
        lambda: lg.custom_vjp(np.reshape)(X, 7),
        lambda: lg.load(__file__),
        lambda: lg.device("cpu")(None, None),
        lambda: PARAMS.missing,
        lambda: PARAMS["missing"],
        lambda: scalar().restore(__file__),
        lambda: scalar().adjust(speed=1),
        assign_parameters,
    ],
)
def test_no_entry_point_shows_our_frames(call):
    assert len(lines_of(call)) == 2


def test_device_arrays_outside_any_transformation():
    x = lg.device("torch:cpu")(X)
    for call in (
        lambda: x + x[:2],
        lambda: x[7],
        lambda: x.reshape(2),
        lambda: np.stack([x, x[:2]]),
        lambda: np.maximum(x, x[:2]),
    ):
        assert len(lines_of(call)) == 2


def test_only_an_error_that_is_not_ours_from_deep_inside_points_to_the_setting():
    for call, has_hint in (
        (lambda: PLAIN(X), False),
        (lambda: ops.relu(), False),
        (lambda: losses.mse(X, X[:2]), False),
        (lambda: ops.relu([[1], [2, 3]]), True),
    ):
        with pytest.raises((TypeError, ValueError)) as caught:
            call()
        assert ("LUMIGRAD_TRACEBACK" in str(getattr(caught.value, "__notes__", ""))) == has_hint


@on_every_backend
def test_a_wrong_width_in_training(backend):
    ts, batch = network(backend=backend), (np.ones((4, 7)), np.ones((4, 2)))
    for call in (
        lambda: ts.train_step(MSE, batch),
        lambda: ts.compute_gradients(MSE, batch),
        lambda: ts.apply_gradients(X),
        lambda: ts.fit(MSE, batch, epochs=1, batch_size=2),
        lambda: ts.fit(MSE, regression(4), epochs=1, validation=batch),
        lambda: ts.predict(batch[0]),
    ):
        assert len(lines_of(call)) == 2


def test_every_public_function_shortens_its_errors():
    functions = {path: item for path, item in public_objects() if inspect.isfunction(item)}
    # scikit-learn adds methods of its own to the estimators.
    functions = {p: f for p, f in functions.items() if not f.__module__.startswith("sklearn.")}
    assert len(functions) > 150
    assert [p for p, f in functions.items() if "shorten_traceback" not in f.__code__.co_names] == []


def test_public_functions_keep_their_identity():
    for function in (ops.relu, init.zeros, losses.mse, lg.grad, lg.setup):
        assert pickle.loads(pickle.dumps(function)) is function


def test_the_setting_shows_every_frame(monkeypatch):
    monkeypatch.setenv("LUMIGRAD_TRACEBACK", "full")
    with pytest.raises(ValueError, match="reshape") as caught:
        lg.grad(reshapes)(X)
    files = [frame.filename for frame in traceback.extract_tb(caught.tb)]
    assert "_numpy_api" in files[-1]
    assert files.count(__file__) == 2


def test_an_error_that_the_user_is_handling_stays_whole():
    try:
        np.linalg.inv(np.zeros((2, 2)))
    except ValueError as first:
        depth = len(traceback.extract_tb(first.__traceback__))
        with pytest.raises(ValueError, match="reshape") as caught:
            lg.grad(reshapes)(X)
        assert len(traceback.extract_tb(first.__traceback__)) == depth > 1
        assert caught.value.__context__ is first


def look_up(table, index):
    return np.sum(table[index])


def in_a_loop(table, index):
    return lg.scan(lambda total, i: (total + look_up(table, i), None), 0.0, index)[0]


@pytest.mark.parametrize("device", ["cpu", "torch:cpu", "xla"])
@pytest.mark.parametrize("f", [look_up, in_a_loop, lg.vmap(look_up, (None, 0))])
def test_a_replay_shows_the_line_that_recorded_the_check(f, device):
    compiled, place = lg.jit(f, strict=True), lg.device(device)
    compiled(*place((X, np.array([0, 1]))))
    shown = lines_of(lambda: compiled(*place((X, np.array([0, 9])))))
    assert shown[-1] == "return np.sum(table[index])"
    assert len(shown) == (5 if f is in_a_loop else 3)
    assert compiled.recordings == 1


def test_equal_programs_show_their_own_lines():
    def other(table, index):
        return np.sum(table[index])  # fmt: skip

    for f, end in ((look_up, ")"), (other, "skip")):
        compiled = lg.jit(f, strict=True)
        compiled(X, np.array([0]))
        assert lines_of(lambda: compiled(X, np.array([9])))[-1].endswith(end)  # noqa: B023


@on_every_backend
@pytest.mark.parametrize("streams", [False, True])
def test_fit_gives_the_line_and_the_step(backend, streams):
    def objective(model, params, state, index):
        return look_up(params.w * X, index), state, {}

    ts, index = scalar(backend=backend), np.array([0, 1, 2, 0, 1, 2, 0, 9, 1, 2])
    data = {"batches": list(index.reshape(5, 2))} if streams else {"data": index, "batch_size": 2}
    ts.train_step(objective, index[:2])
    with pytest.raises(IndexError, match=r"index 9 is out of bounds.*at step 4 of fit") as caught:
        ts.fit(objective, epochs=1, shuffle=False, **data)
    names = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert names[1:] == ["objective", "look_up"]


SCRIPT = """
import numpy as np, lumigrad as lg
@lg.jit
def pick(x, i):
    return 2 * x[i]
pick(np.ones(3), np.array([1]))
pick(np.ones(3), np.array([5]))
"""


def test_python_prints_a_replays_error_as_it_would_the_plain_calls(tmp_path):
    printed = []
    for source in (SCRIPT, SCRIPT.replace("@lg.jit", "")):
        (tmp_path / "script.py").write_text(source)
        run = subprocess.run(
            [sys.executable, tmp_path / "script.py"], capture_output=True, text=True
        )
        printed.append(run.stderr.splitlines())
    assert printed[0][:-1] == printed[1][:-1]
    assert "index 5 is out of bounds" in printed[0][-1]
