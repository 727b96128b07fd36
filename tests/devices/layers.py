"""Every layer, in a few models that each take an input of one shape."""

import numpy as np

import lumigrad as lg
from lumigrad import nn, ops

# name: (the layers, which all get the same input; that input's shape)
FAMILIES = {
    "rows": (
        [
            nn.Chain(nn.Dense(4, 4, np.tanh), nn.BatchNorm(4, ops.gelu), nn.Dropout(0.25)),
            nn.Chain(nn.Bilinear(4, 4, 3), nn.AlphaDropout(0.25), nn.LayerNorm((3,))),
            nn.Chain(nn.Scale((4,)), nn.RMSNorm((4,)), nn.Reshape((2, 2)), nn.Flatten()),
            nn.Maxout(nn.WeightNorm(nn.Dense(4, 2)), nn.Dense(4, 2)),
            nn.Parallel(np.add, nn.Identity(), nn.SkipConnection(nn.Repeated(nn.Dense(4, 4), 2))),
            nn.PairwiseFusion(np.add, nn.Dense(4, 4), nn.Lambda(ops.softmax)),
            nn.Chain(lambda x: np.argmax(x, 1), nn.Embedding(4, 3)),
            nn.StatefulRecurrentCell(nn.GRUCell(4, 3)),
        ],
        (5, 4),
    ),
    "images": (
        [
            nn.Chain(nn.Conv(4, 4, (3, 2), padding="same", groups=2), nn.BatchNorm(4)),
            nn.Chain(nn.ConvTranspose(4, 2, (2, 2), stride=2), nn.GroupNorm(2, 1)),
            nn.SpectralConv(4, 3, (2, 3), np.tanh),
            nn.Chain(nn.InstanceNorm(4), nn.MaxPool((2, 2)), nn.Upsample(2, mode="linear")),
            nn.Chain(nn.PixelShuffle(2), nn.MeanPool((3, 3), stride=2, padding=1)),
            nn.Chain(nn.LPPool(2, (2, 2)), nn.GlobalLPPool(2)),
            nn.Chain(nn.AdaptiveMaxPool((3, 3)), nn.GlobalMeanPool()),
            nn.Chain(nn.AdaptiveLPPool(2, (4, 4)), nn.AdaptiveMeanPool((3, 3)), nn.GlobalMaxPool()),
        ],
        (2, 4, 6, 5),
    ),
    "sequences": (
        [
            nn.Recurrence(nn.LSTMCell(4, 3)),
            nn.Bidirectional(nn.RNNCell(4, 2)),
            nn.Chain(nn.ReverseSequence(), nn.SelectDim(1, 0)),
            nn.Chain(nn.VariationalDropout(0.25), nn.SinusoidalPositionEmbedding(4)),
            nn.Chain(nn.RotaryPositionEmbedding(4), nn.MultiHeadAttention(4, 2)),
        ],
        (2, 3, 4),
    ),
}


def model_of(family):
    return nn.Branch(*FAMILIES[family][0])


def gradient_of(model):
    """The gradients by the parameters and the input, the loss, and the new state."""

    def loss(params, x, state):
        outputs, state = model(x, params, state)
        total = sum(np.sum(np.sin(y[0] if isinstance(y, tuple) else y)) for y in outputs)
        return total, (total, state)

    return lg.grad(loss, (0, 1), has_aux=True)
