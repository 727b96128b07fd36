"""Every built-in layer, exported, against its own eager result."""

import re

import numpy as np
import pandas as pd
import pytest

import lumigrad as lg
from lumigrad import losses, nn, ops, optim
from tests.export.helpers import Linked, Onnx, assert_close, exported, needs_compiler, normal

ROW, SEQUENCE, IMAGE = (4,), (5, 4), (4, 6, 7)


def dense():
    return nn.Dense(4, 4, np.tanh)


def padded(x):
    return nn.Padded(x, 1 + np.sum(x[:, 1:, 0] > 0, axis=1))


LAYERS = [
    (nn.AdaptiveLPPool(2, (4, 3)), IMAGE),
    (nn.AdaptiveMaxPool((4, 3)), IMAGE),
    (nn.AdaptiveMeanPool((4, 3)), IMAGE),
    (nn.AlphaDropout(), ROW),
    (nn.BatchNorm(4, ops.gelu), IMAGE),
    (nn.Bidirectional(nn.GRUCell(4, 3)), SEQUENCE),
    (nn.Chain(nn.Branch(dense(), nn.Identity()), nn.Bilinear(4, 4, 2)), ROW),
    (nn.Conv(4, 6, (3, 2), ops.relu, stride=(2, 1), padding=1, dilation=(1, 2), groups=2), IMAGE),
    (nn.Conv(5, 2, (3,), ops.softplus, padding="same"), SEQUENCE),
    (nn.ConvTranspose(4, 6, (3, 3), stride=2, padding=1, groups=2, output_padding=1), IMAGE),
    (nn.Chain(nn.Dropout(), nn.VariationalDropout(), nn.Scale(4), ops.softmax), ROW),
    (nn.Chain(nn.Lambda(lambda x: np.argmax(x, -1)), nn.Embedding(4, 3)), SEQUENCE),
    (nn.Chain(nn.Flatten(), nn.Reshape((2, 10)), nn.SelectDim(1, 0)), SEQUENCE),
    (nn.Branch(nn.GlobalLPPool(2), nn.GlobalMaxPool(), nn.GlobalMeanPool()), IMAGE),
    (nn.GroupNorm(4, 2), IMAGE),
    (nn.InstanceNorm(4), IMAGE),
    (nn.Branch(nn.LayerNorm(4), nn.RMSNorm(4)), SEQUENCE),
    (nn.LPPool(2, (2, 2)), IMAGE),
    (nn.MaxPool((3, 2), stride=2, padding=1, ceil_mode=True), IMAGE),
    (nn.MeanPool((3, 2), stride=2, padding=1, count_include_pad=False), IMAGE),
    (nn.Maxout(dense(), dense()), ROW),
    (nn.MultiHeadAttention(4, 2, causal=True, position=nn.RotaryPositionEmbedding(2)), SEQUENCE),
    (nn.PairwiseFusion(np.add, dense(), dense()), ROW),
    (nn.Parallel(np.multiply, dense(), nn.SkipConnection(dense())), ROW),
    (nn.PixelShuffle(2), IMAGE),
    (nn.Recurrence(nn.LSTMCell(4, 3), return_sequence=True), SEQUENCE),
    (nn.Recurrence(nn.RNNCell(4, 3), reverse=True), SEQUENCE),
    (nn.Chain(padded, nn.Bidirectional(nn.GRUCell(4, 3), return_sequence=False)), SEQUENCE),
    (nn.Repeated(dense(), 3), ROW),
    (nn.Chain(nn.ReverseSequence(), nn.SinusoidalPositionEmbedding(4)), SEQUENCE),
    (nn.SpectralConv(4, 2, (2, 2)), IMAGE),
    (nn.StatefulRecurrentCell(nn.GRUCell(4, 3)), ROW),
    (nn.Branch(nn.Upsample(2), nn.Upsample(size=(7, 9), mode="linear")), IMAGE),
    (nn.WeightNorm(dense()), ROW),
]
each_layer = pytest.mark.parametrize(
    ("layer", "shape"), LAYERS, ids=[type(layer).__name__ for layer, _ in LAYERS]
)


def in_test_mode(layer, dtype):
    params, state = lg.setup(layer, rng=0, dtype=dtype)
    params[...] += 0.1 * normal(params.size, dtype=dtype)
    return lambda x: layer(x, params, lg.testmode(state))[0]


def test_the_table_has_every_layer():
    kinds = [getattr(nn, name) for name in nn.__all__]
    names = {k.__name__ for k in kinds if isinstance(k, type) and issubclass(k, nn.Layer)}
    used = re.findall(r"(\w+)\(", " ".join(repr(layer) for layer, _ in LAYERS))
    assert names - set(used) == {"Layer", "RecurrentCell"}


@each_layer
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_at_other_batch_sizes(layer, shape, dtype, tmp_path):
    f = in_test_mode(layer, dtype)
    rows = 1 if dtype is np.float32 else 4  # which other axes have too
    model = exported(f, normal(rows, *shape, dtype=dtype), tmp_path / "model.onnx")
    for rows in (1, 2, 37):
        x = normal(rows, *shape, dtype=dtype, seed=rows)
        assert_close(model(x), f(x))


@each_layer
@needs_compiler
def test_object_files(layer, shape, tmp_path):
    f, x = in_test_mode(layer, np.float32), normal(3, *shape, seed=1)
    assert_close(exported(f, np.zeros_like(x), tmp_path / "model.o")(x), f(x))


def test_convolutions_stay_whole_and_pooling_sees_nan(tmp_path):
    layer = nn.Chain(nn.MaxPool((2, 2)), nn.Conv(4, 3, (1, 2)), nn.ConvTranspose(3, 2, (2, 2)))
    f, x = in_test_mode(layer, np.float32), normal(2, *IMAGE)
    model = exported(f, x, tmp_path / "model.onnx")
    assert {"MaxPool", "Conv", "ConvTranspose"} <= set(model.kinds)
    assert {node.domain for node in model.model.graph.node} == {""}
    x[0, 0, 0, 1] = np.nan
    assert_close(model(x), f(x))


def test_a_train_state_exports_what_it_predicts(path):
    model = nn.Chain(nn.Dense(4, 8), nn.BatchNorm(8), nn.Dropout(0.5), nn.Dense(8, 2))
    ts = lg.TrainState(model, *lg.setup(model, rng=0), optim.Adam(0.1), backend="eager")
    ts.train_step(lg.supervised(losses.mse), (normal(6, 4), normal(6, 2)))
    ts.export(np.zeros((3, 4)).tolist(), path)
    x = normal(3, 4, seed=1)
    assert_close((Onnx if path.suffix == ".onnx" else Linked)(path)(x), ts.predict(x))


def test_a_file_takes_columns_in_the_order_of_its_example(path):
    model = nn.Dense(3, 2)
    ts = lg.TrainState(model, *lg.setup(model, rng=0), optim.Adam(), backend="eager")
    frame = pd.DataFrame(normal(4, 3), columns=["a", "b", "c"])
    ts.train_step(lg.supervised(losses.mse), (frame, normal(4, 2)))
    expected, shuffled = ts.predict(frame.to_numpy()), frame[["c", "a", "b"]]
    for example, wanted in ((shuffled, expected), (shuffled.iloc[0], expected[0])):
        file = path.with_stem(f"rank{example.ndim}")
        ts.export(example, file)
        run = (Onnx if path.suffix == ".onnx" else Linked)(file)
        assert_close(run(example.to_numpy()), wanted)
    with pytest.warns(UserWarning, match="columns of training"):
        ts.export(frame.rename(columns={"a": "z"}), path)
