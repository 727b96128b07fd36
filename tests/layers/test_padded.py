"""nn.Padded: each row gets what it would get alone, as in PyTorch's packed sequences."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.utils import rnn

import lumigrad as lg
from lumigrad import losses, nn, ops, optim
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close, randomized

LENGTHS = np.array([2, 5, 1, 4])


def batch(lengths=LENGTHS, dtype=np.float64, seed=0, steps=6):
    values = normal(len(lengths), steps, 4, seed=seed, dtype=dtype)
    values[np.arange(steps) >= lengths[:, None]] = np.nan
    return nn.Padded(values, lengths)


@dataclass(frozen=True)
class Summing(nn.RecurrentCell):
    """Its output is not its carry."""

    def initial_carry(self, x, params):
        return {"total": np.ones_like(x)}

    def step(self, x, carry, params, state):
        total = 0.5 * carry["total"] + x
        return np.cos(total), {"total": total}, state


@nn.compact(norm=nn.LayerNorm(4), attend=nn.MultiHeadAttention(4, 2), gain=np.ones(4))
def block(m, x):
    y = m.gain * x + m.attend(m.norm(x))
    y += x @ m.norm.params.weight[:, None]
    return ops.log_softmax(np.concatenate([ops.gelu(y), m.gain / x], axis=-1))


MODELS = {
    "last": nn.Recurrence(nn.LSTMCell(4, 3, learn_initial_carry=True)),
    "reverse": nn.Recurrence(nn.GRUCell(4, 3), True, reverse=True),
    "own cell": nn.Recurrence(Summing()),
    "own cell, reverse": nn.Recurrence(Summing(), reverse=True),
    "merged": nn.Bidirectional(nn.RNNCell(4, 3), merge=lambda a, b: a * np.exp(b)),
    "both lasts": nn.Bidirectional(nn.GRUCell(4, 3), return_sequence=False),
    "causal": nn.MultiHeadAttention(4, 2, causal=True, position=nn.RotaryPositionEmbedding(2)),
    "block": block,
    "chain": nn.Chain(
        nn.SinusoidalPositionEmbedding(4),
        nn.SkipConnection(nn.Chain(nn.Dense(4, 4), np.tanh, nn.Dropout(0.5), nn.RMSNorm(4))),
        nn.Maxout(nn.Bilinear(4, 4, 3), nn.Chain(nn.SelectDim(2, slice(3)), nn.Scale(3))),
        nn.ReverseSequence(),
        nn.Recurrence(nn.RNNCell(3, 3), True),
        nn.SelectDim(1, -1),
    ),
}


def together(model, params, values, lengths, state):
    y = model(nn.Padded(values, lengths), params, state)[0]
    y = y.values if isinstance(y, nn.Padded) else y
    return np.sum(np.sin(y)), y


def alone(model, params, values, lengths, state):
    rows = [model(values[i : i + 1, :n], params, state)[0][0] for i, n in enumerate(lengths)]
    y = np.stack(rows) if rows[0].ndim == 1 else nn.Padded.from_list(rows, values.shape[1]).values
    return np.sum(np.sin(y)), y


@pytest.mark.parametrize("name", MODELS)
def test_each_row_gets_what_it_would_get_alone(name):
    model = MODELS[name]
    params, state = randomized(model)
    ours, reference = (lg.grad(f, (1, 2), has_aux=True) for f in (together, alone))
    compiled = lg.jit(lambda *arguments: ours(model, *arguments), strict=True)
    for lengths in (LENGTHS, np.array([6, 1, 3, 3])):
        arguments = params, batch(lengths).values, lengths, lg.testmode(state)
        expected = reference(model, *arguments)
        assert np.isfinite(expected[0][1]).all()
        assert_trees_close(ours(model, *arguments), expected, 1e-9)
        assert_trees_close(compiled(*arguments), expected, 1e-9)
    assert compiled.recordings == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_against_packed_sequences(dtype, tolerance):
    model, x = nn.Bidirectional(nn.LSTMCell(4, 3)), batch(dtype=dtype)
    params, state = randomized(model, dtype)
    peer = torch.nn.LSTM(4, 3, batch_first=True, bidirectional=True).double()
    with torch.no_grad():
        flat = torch.tensor(params.data, dtype=torch.float64)
        torch.nn.utils.vector_to_parameters(flat, peer.parameters())
    values = torch.tensor(x.values, dtype=torch.float64, requires_grad=True)
    packed, (hidden, memory) = peer(rnn.pack_padded_sequence(values, LENGTHS, True, False))
    y = rnn.pad_packed_sequence(packed, True, total_length=6)[0]
    y.sin().sum().backward()
    slope = torch.cat([p.grad.flatten() for p in peer.parameters()]).numpy()
    found = lg.grad(together, (1, 2), has_aux=True)(model, params, x.values, LENGTHS, state)
    expected = (params.with_data(slope), values.grad.numpy()), y.detach().numpy()
    assert_trees_close(found, expected, tolerance)
    assert found[1].dtype == dtype
    forward = nn.Recurrence(model.cell, return_carry=True)
    carry = hidden[0].detach().numpy(), memory[0].detach().numpy()
    assert_trees_close(forward(x, params, state)[0], (carry[0], carry), tolerance)


def test_attention_to_a_padded_memory_with_a_further_mask():
    model = nn.MultiHeadAttention(4, 2, return_weights=True)
    params, state = randomized(model)
    query, memory = normal(4, 3, 4, seed=3), batch()
    for mask in (normal(3, 6), np.tri(3, 6, 1, dtype=bool)):
        (y, weights), _ = model((query, memory, memory.values, mask), params, state)
        for i, row in enumerate(memory):
            one = query[i], row, row, mask[:, : len(row)]
            assert_trees_close((y[i], weights[i, ..., : len(row)]), model(one, params, state)[0])
            assert not weights[i, ..., len(row) :].any()


def test_an_empty_row_keeps_its_carry():
    x, carry = batch(np.array([0, 3])), normal(2, 3)
    model = nn.Recurrence(nn.GRUCell(4, 3), True, return_carry=True)
    (y, after), _ = model((x, carry), *randomized(model))
    assert not y.values[0].any() and y.lengths.tolist() == [0, 3]
    assert_array_equal(after[0], carry[0])
    for model in (
        nn.Recurrence(Summing()),
        nn.Chain(nn.MultiHeadAttention(4, 2), lambda y: y.values),
    ):
        assert not model(x, *randomized(model))[0][0].any()


def test_from_list_and_rows():
    rows = [[3, 1, 4], [], np.array([1, 5], np.int32)]
    x = nn.Padded.from_list(rows, multiple=4)
    assert (x.shape, x.dtype, x.lengths.tolist()) == ((3, 4), np.int64, [3, 0, 2])
    assert [row.tolist() for row in pickle.loads(pickle.dumps(x))] == [[3, 1, 4], [], [1, 5]]
    assert x[[2, 0]].mask.tolist() == [[True, True, False, False], [True, True, True, False]]


def tokens(count, seed=0, longest=12):
    rng = np.random.default_rng(seed)
    rows = [rng.integers(0, 5, rng.integers(1, longest + 1)) for _ in range(count)]
    return rows, np.array([row[-1] for row in rows])


READER = nn.Chain(
    nn.Embedding(5, 8), nn.Dropout(0.05), nn.Recurrence(nn.GRUCell(8, 8)), nn.Dense(8, 5)
)


def test_fit_and_predict_cut_it_by_rows():
    rows, labels = tokens(100)
    x = nn.Padded.from_list(rows)
    x.values[~x.mask] = -100
    trainer = lg.TrainState(READER, *lg.setup(READER), optim.Adam(0.03))
    objective = lg.supervised(losses.cross_entropy)
    trainer.fit(objective, (x, labels), epochs=15, batch_size=20, validation=(x[:20], labels[:20]))
    logits = trainer.predict(x, batch_size=50)
    assert_array_equal(logits.argmax(axis=1), labels)
    state = lg.testmode(trainer.state)
    assert_allclose(logits[7], READER(rows[7][None], trainer.params, state)[0][0], atol=1e-5)
    embedded = lg.predict(READER[:1], x, trainer.params, state, batch_size=50)
    assert_array_equal(embedded[77], trainer.params.layer_0.weight[rows[77]])


def test_a_multiple_leaves_few_shapes():
    parts = [tokens(4, seed, longest=2 + seed) for seed in range(14)]
    batches = [(nn.Padded.from_list(rows, multiple=8), labels) for rows, labels in parts]
    shapes = []

    def objective(model, params, state, batch):
        shapes.append(batch[0].shape)
        return lg.supervised(losses.cross_entropy)(model, params, state, batch)

    trainer = lg.TrainState(READER, *lg.setup(READER), optim.Adam())
    trainer.fit(objective, batches=batches, epochs=2)
    assert sorted(shapes) == [(4, 8), (4, 16)]


@pytest.mark.parametrize("name", ["last", "causal", "chain"])
def test_a_length_beyond_the_padding_raises_on_a_replay_too(name):
    model, x = MODELS[name], batch()
    params, state = lg.setup(model)
    compiled = lg.jit(lambda x: model(x, params, state)[0], strict=True)
    x = nn.Padded(x.values, LENGTHS.copy())
    compiled(x), compiled(x)
    for length in (7, -1):
        x.lengths[0] = length
        for call in (compiled, lambda x: model(x, params, state)):
            with pytest.raises(ValueError, match=f"from 0 to the padded length, 6, got.* {length}"):
                call(x)
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "loss", [losses.mse, losses.huber, losses.cross_entropy, losses.hinge, losses.accuracy]
)
def test_a_loss_sees_only_the_real_steps(loss):
    pred, weights = batch(), np.array([1.0, 2, 0, 3])
    target = nn.Padded(np.tanh(batch(seed=1).values), LENGTHS)
    if loss in (losses.cross_entropy, losses.accuracy):
        target = nn.Padded(np.where(pred.mask, np.arange(6) % 4, -100), LENGTHS)
    mask = pred.mask
    expected = lg.value_and_grad(
        lambda x: loss(x[mask], target.values[mask], sample_weight=weights.repeat(LENGTHS))
    )(pred.values)
    found = lg.value_and_grad(lambda x, y: loss(nn.Padded(x, LENGTHS), y, sample_weight=weights))
    compiled = lg.jit(found, strict=True)
    for function, y in [(found, target.values), (compiled, target), (compiled, target)]:
        assert_trees_close(function(pred.values, y), expected)
    each = loss(pred, target, reduction="none")
    assert_allclose(each[3], loss(pred[3], target[3], reduction="none"))


def test_debug_overlooks_the_padding():
    model = nn.Chain(nn.Identity(), MODELS["last"])
    assert_array_equal(call(nn.debug(model), batch())[0], call(model, batch())[0])


class Counting(Summing):
    def initial_carry(self, x, params):
        return {"total": np.ones(4)}


def call(model, x):
    return model(x, *lg.setup(model))


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda x: nn.Padded(x.values, [1, 2, 3, 7]), "padded length, 6"),
        (lambda x: nn.Padded(x.values, [1, 2]), r"lengths of shape \(N,\)"),
        (lambda x: nn.Padded(x.values, LENGTHS / 1), "expected integers"),
        (lambda x: nn.Padded([[1], [1, 2]], [1, 2]), "from_list"),
        (lambda x: nn.Padded.from_list([]), "at least one"),
        (lambda x: nn.Padded.from_list([np.ones((2, 3)), np.ones(2)]), "only in length"),
        (lambda x: x + batch(LENGTHS[::-1]), "the same lengths"),
        (lambda x: x[:, -1], "only the rows"),
        (lambda x: np.mean(x, axis=1), "np.mean takes an array"),
        (lambda x: ops.softmax(x, axis=1), "time axis"),
        (lambda x: losses.dice(x, x.values), "Use x.values"),
        (lambda x: losses.cross_entropy(x, x, axis=1), "classes on axis 1"),
        (lambda x: bool(x == x), "truth"),
        (lambda x: call(nn.BatchNorm(6), x), "^BatchNorm: .*mix the padding"),
        (lambda x: call(nn.LayerNorm((6, 4)), x), "at least 4 axes"),
        (lambda x: call(nn.GRUCell(4, 2), x), "nn.Recurrence"),
        (lambda x: call(nn.SelectDim(1, 1), x), "length 1 has no step 1"),
        (lambda x: call(nn.Recurrence(Counting()), x), "batch axis first"),
    ],
)
def test_mistakes(mistake, text):
    with pytest.raises(lg.LumigradError, match=text):
        mistake(batch())


def test_under_vmap_and_forward_mode():
    model = MODELS["merged"]
    params, state = randomized(model)
    batches = [batch(), batch(LENGTHS[::-1], seed=1)]
    found = lg.vmap(lambda x: model(x, params, state)[0])(lg.tree.stack(batches))
    assert_trees_close(lg.tree.unstack(found), [model(x, params, state)[0] for x in batches])

    def loss(params):
        return together(model, params, batch().values, LENGTHS, state)[0]

    assert_allclose(lg.jvp(loss, (params,), (params,))[1], np.dot(lg.grad(loss)(params), params))
