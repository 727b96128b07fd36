"""Errors name the layer, and `nn.debug` names the first that is not finite."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import init, losses, nn
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda: nn.Dense(2.5, 3), TypeError, "Dense: in_features must be an integer"),
        (lambda: nn.Dense(2, -3), ValueError, "Dense: out_features"),
        (lambda: nn.Dense(2, 3, "relu"), TypeError, "ops.relu"),
        (lambda: nn.Dense(2, 3, init_weight=np.eye(2)), TypeError, "init_weight"),
        (lambda: nn.Conv(3, 4, (3,), groups=2), ValueError, "groups must divide in_channels"),
        (lambda: nn.Conv(3, 4, 3), TypeError, r"\(3, 3\)"),
        (lambda: nn.Conv(3, 4, (3,), stride=0), ValueError, "Conv: stride"),
        (lambda: nn.MaxPool((2, 0)), ValueError, "MaxPool: each of window"),
        (lambda: nn.Dropout(1.5), ValueError, r"Dropout: p must be a number in \[0, 1\]"),
        (lambda: nn.AlphaDropout(np.nan), ValueError, "AlphaDropout: p"),
        (lambda: nn.GroupNorm(6, 4), ValueError, "groups must divide channels"),
        (lambda: nn.MultiHeadAttention(6, 4), ValueError, "heads must divide size"),
        (lambda: nn.RotaryPositionEmbedding(3), ValueError, "even"),
        (lambda: nn.Embedding(3, 2, padding_index=3), ValueError, "padding_index"),
        (lambda: nn.Reshape((-1, -1)), ValueError, "one -1"),
        (lambda: nn.Upsample(), ValueError, "scale or size"),
        (lambda: nn.Chain(nn.Flatten), TypeError, "Make an instance"),
        (lambda: nn.Chain([nn.Flatten()]), TypeError, "Unpack"),
        (lambda: nn.Chain(np.sin, layer_0=np.cos), ValueError, "unique"),
        (lambda: nn.Parallel(np.concatenate, np.sin, np.cos), TypeError, "lambda"),
        (lambda: nn.Parallel(np.add), ValueError, "at least one"),
        (lambda: nn.Recurrence(nn.Dense(2, 2)), TypeError, "RecurrentCell"),
        (lambda: lg.setup(np.sin), TypeError, "nn.Chain"),
        (lambda: lg.setup(nn.Flatten(), dtype=np.float16), TypeError, "float32 or float64"),
        (lambda: lg.setup(nn.Flatten(), rng=0.5), TypeError, "rng"),
        (lambda: lg.testmode(nn.Flatten()), TypeError, "state"),
        (lambda: nn.Dense(2, 2)(np.ones(2), {}, {}), ValueError, "Dense: found no entry 'weight'"),
    ],
)
def test_bad_arguments_are_named(make, kind, words):
    with pytest.raises(kind, match=words) as caught:
        make()
    assert isinstance(caught.value, lg.LumigradError)


@pytest.mark.parametrize(
    ("layer", "x", "kind", "words"),
    [
        (nn.Dense(3, 2), normal(5, 4), ValueError, r"\(..., 3\), got \(5, 4\)"),
        (nn.Dense(1, 2), normal(5), ValueError, r"x\[:, None\]"),
        (nn.Dense(1, 2), np.array([["a"]]), TypeError, "expected an array"),
        (nn.Dense(1, 2), np.array([[1j]]), TypeError, "complex"),
        (nn.Scale(3), normal(5, 1), ValueError, r"\(5, 1\)"),
        (nn.Bilinear(2, 2, 2), (normal(1, 2), normal(3, 2)), ValueError, r"\(1, 2\) and \(3, 2\)"),
        (nn.Conv(1, 2, (5, 5)), normal(2, 1, 4, 4), ValueError, "5"),
        (nn.Conv(3, 2, (2, 2)), normal(2, 4, 4, 3), ValueError, r"\(N, 3, H, W\)"),
        (nn.MaxPool((3,)), normal(2, 1, 2), ValueError, "3"),
        (nn.BatchNorm(3), normal(1, 3), ValueError, r"\(1, 3\)"),
        (nn.BatchNorm(3, affine=False), normal(3), ValueError, r"\(N, 3, ...\)"),
        (nn.LayerNorm(3), normal(3, 2), ValueError, r"\(3, 2\)"),
        (nn.Embedding(4, 2), np.array([0, 4]), IndexError, "4"),
        (nn.Embedding(4, 2), np.array([-1]), IndexError, "-1"),
        (nn.Embedding(4, 2), np.array([1.0]), TypeError, "integer"),
        (nn.Reshape(4), normal(2, 3), ValueError, r"\(2, 3\)"),
        (nn.Recurrence(nn.GRUCell(3, 2)), normal(5, 3), ValueError, r"\(N, T, features\)"),
        (nn.Recurrence(nn.GRUCell(3, 2)), normal(5, 0, 3), ValueError, "one step"),
        (nn.GRUCell(3, 2), (normal(5, 3), normal(1, 2)), ValueError, r"carry of shape \(5, 2\)"),
        (nn.Parallel(None, np.sin, np.cos), (1.0, 2.0, 3.0), TypeError, "2 items"),
        (nn.VariationalDropout(0.5), normal(2, 3), ValueError, "nn.Dropout"),
        (
            nn.MultiHeadAttention(2, 1),
            (normal(3, 2),) * 3 + (np.eye(3, dtype=int),),
            TypeError,
            "mask",
        ),
    ],
)
def test_a_bad_input_names_the_layers_path(layer, x, kind, words):
    model = nn.Chain(nn.Identity(), body=nn.Chain(nn.Identity(), layer))
    params, state = lg.setup(model)
    prefix = rf"^body\.layer_1 \({type(layer).__name__}\): (?!body)"
    for run in (model, lg.jit(model)):
        with pytest.raises(kind, match=f"{prefix}.*{words}") as caught:
            run(x, params, state)
        assert isinstance(caught.value, lg.LumigradError)
    assert_trees_close((params, state), lg.setup(model), 0)


@dataclass(frozen=True)
class Stack(nn.Layer):
    blocks: tuple

    def __call__(self, x, params, state):
        for i, block in enumerate(self.blocks):
            x, _ = block(x, params.blocks[str(i)], state["blocks"][str(i)])
        return x, state


@dataclass(frozen=True)
class Raises(nn.Layer):
    error: type

    def __call__(self, x, params, state):
        raise self.error("mine")


class Forgetful(nn.Layer):
    def __call__(self, x, params, state):
        return x


NARROW = nn.Dense(3, 2)


@pytest.mark.parametrize(
    ("model", "kind", "words"),
    [
        (nn.Chain(NARROW, NARROW), ValueError, r"^layer_1 \(Dense\): expected"),
        (Stack((NARROW, NARROW)), ValueError, r"^blocks\.1 \(Dense\): expected"),
        (
            nn.Chain(tower=Stack((nn.Identity(), nn.SkipConnection(nn.Dense(4, 4))))),
            ValueError,
            r"^tower\.blocks\.1\.layer \(Dense\): expected",
        ),
        (nn.Chain(nn.Recurrence(nn.LSTMCell(4, 2))), ValueError, r"^layer_0\.cell \(LSTMCell\)"),
        (nn.Chain(np.sin, lambda x: x @ x), ValueError, r"^layer_1 \(Lambda\): matmul"),
        (nn.Chain(Stack((Raises(OSError),))), OSError, r"^layer_0\.blocks\.0 \(Raises\): mine$"),
        (nn.Chain(Raises(KeyError)), KeyError, r"'mine'\nRaised in layer_0 \(Raises\)"),
        (nn.Chain(Forgetful()), TypeError, r"layer_0 \(Forgetful\) must return a pair"),
    ],
)
def test_paths_lead_through_any_container_and_the_class_stays(model, kind, words):
    with pytest.raises(kind, match=words):
        model(normal(2, 5, 3), *lg.setup(model))


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (nn.Dense(2, 3, init_weight=lambda rng, shape: np.ones(2)), r"\(Dense\).*\(3, 2\)"),
        (nn.Dense(2, 3, init_bias=init.orthogonal), r"\(Dense\): orthogonal"),
        (nn.WeightNorm(nn.GRUCell(2, 2)), r"\(WeightNorm\).*'weight_ih'"),
        (nn.WeightNorm(nn.Dense(2, 2, init_weight=init.zeros)), r"\(WeightNorm\).*norm of 0"),
    ],
)
def test_setup_names_the_layers_path(layer, words):
    with pytest.raises(ValueError, match=rf"^body\.blocks\.1 {words}"):
        lg.setup(nn.Chain(body=Stack((NARROW, layer))))


def test_a_bad_index_on_a_replay_names_the_layers_path():
    model = nn.Chain(text=Stack((nn.Embedding(4, 2),)))
    compiled, (params, state) = lg.jit(model, strict=True), lg.setup(model)
    compiled(np.array([0, 3]), params, state)
    with pytest.raises(IndexError, match=r"^text\.blocks\.0 \(Embedding\): .*4"):
        compiled(np.array([0, 4]), params, state)
    assert compiled.recordings == 1


ROOTED = nn.Chain(nn.Scale(1), body=Stack((nn.Lambda(np.sqrt), nn.Scale(1))))


def gradient_of(model, loss=np.sum):
    _, state = lg.setup(model)
    return lg.grad(lambda params, x: loss(model(x, params, state)[0]))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("x", "loss", "words"),
    [
        (-1, np.sum, r"^body\.blocks\.0 \(Lambda\): its output is not finite, although"),
        (0, np.sum, r"^body\.blocks\.0 \(Lambda\): the gradient of its input is not finite"),
        (np.nan, np.sum, r"^layer_0 \(Scale\): its output is not finite, and neither is its input"),
        (1, lambda y: np.sum(np.sqrt(y - 1)), r"^Chain: the gradient that reaches its output"),
    ],
)
def test_debug_names_the_first_layer_that_is_not_finite(x, loss, words, compiled):
    params, _ = lg.setup(ROOTED)
    gradient = gradient_of(nn.debug(ROOTED), loss)
    gradient = lg.jit(gradient, strict=True) if compiled else gradient
    fine = np.full((1, 1), 4.0)
    assert_trees_close(gradient(params, fine), gradient_of(ROOTED, loss)(params, fine), 1e-6)
    with pytest.raises(lg.NonFiniteError, match=words):
        gradient(params, np.full((1, 1), x, float))


def test_debug_changes_nothing_else():
    model = nn.Chain(nn.Bidirectional(nn.LSTMCell(2, 2)), nn.BatchNorm(3), nn.Dense(4, 1))
    checked = pickle.loads(pickle.dumps(nn.debug(nn.debug(model))))
    (params, state), x = lg.setup(model, dtype=np.float64), normal(2, 3, 2)
    assert_trees_close(lg.setup(checked, dtype=np.float64), (params, state), 0)
    assert_trees_close(checked(x, params, state), model(x, params, state))
    assert (str(checked), checked[2].in_features) == (str(model), 4)
    lg.testing.check_grads(lambda params: checked(x, params, state)[0], (params,))
    params.layer_2.bias = np.inf
    with pytest.raises(lg.NonFiniteError, match=r"^layer_2 \(Dense\).*neither are its parameters"):
        checked(x, params, state)


@dataclass(frozen=True)
class Gain(nn.Layer):
    size: int

    def __call__(self, x, params, state):
        return x * np.ones(self.size), state


@dataclass(frozen=True)
class Tower(nn.Layer):
    floors: tuple

    def __call__(self, x, params, state):
        for number, floor in enumerate(self.floors):
            x, _ = floor(x, params.floors[str(number)], state["floors"][str(number)])
        return x, state


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (Gain(5), "Gain: "),
        (Tower((Gain(3), Tower((Gain(5),)))), r"floors\.1\.floors\.0 \(Gain\): "),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, lg.jit], ids=["eager", "compiled"])
def test_the_path_needs_no_built_in_layer(model, start, wrap):
    with pytest.raises(ValueError, match=f"^{start}[^:]*(: )?operands could not"):
        wrap(lambda *arguments: model(*arguments))(normal(2, 3), *lg.setup(model))


def test_a_tape_sees_what_a_users_layer_captures():
    settings = {"scale": 2.0}

    class Scaled(nn.Layer):
        def __call__(self, x, params, state):
            return settings["scale"] * x, state

    model = Scaled()
    for settings["scale"] in (2.0, 2.0, 5.0):
        assert lg.predict(model, np.ones(1), *lg.setup(model)) == settings["scale"]


def test_a_loss_given_a_layers_whole_result_says_so():
    model = nn.Dense(3, 1)
    with pytest.raises(TypeError, match=r"mse: .* pair \(y, state\)"):
        losses.mse(model(normal(2, 3), *lg.setup(model)), normal(2, 1))


def test_a_path_holds_nothing_of_other_threads_or_of_earlier_errors():
    def message():
        with pytest.raises(OSError) as caught:
            nn.Chain(inner=Raises(OSError))(0, {}, {})
        return str(caught.value)

    with ThreadPoolExecutor(1) as pool:
        outer = nn.Chain(outer=lambda x: pool.submit(message).result())
        assert outer(0, {}, {})[0] == message() == message() == "inner (Raises): mine"


def test_a_bad_carry_names_the_cell():
    model = nn.Chain(text=nn.Recurrence(nn.GRUCell(3, 2)))
    with pytest.raises(ValueError, match=r"^text\.cell \(GRUCell\): expected a carry"):
        model((normal(5, 4, 3), normal(1, 2)), *lg.setup(model))
