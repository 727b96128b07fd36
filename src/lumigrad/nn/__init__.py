"""Layers: frozen descriptions of functions `(x, params, state) -> (y, state)`."""

from .._core import tracebacks as _tracebacks
from ..ops._padded import Padded
from ._attention import MultiHeadAttention
from ._cells import GRUCell, LSTMCell, RecurrentCell, RNNCell
from ._compact import compact
from ._containers import (
    Branch,
    Chain,
    Lambda,
    Maxout,
    PairwiseFusion,
    Parallel,
    Repeated,
    SkipConnection,
)
from ._convolution import Conv, ConvTranspose
from ._debug import debug
from ._dropout import AlphaDropout, Dropout, VariationalDropout
from ._embedding import Embedding, RotaryPositionEmbedding, SinusoidalPositionEmbedding
from ._inspection import map_layers, output_shape
from ._layer import Layer
from ._linear import Bilinear, Dense, Scale
from ._normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from ._pooling import (
    AdaptiveLPPool,
    AdaptiveMaxPool,
    AdaptiveMeanPool,
    GlobalLPPool,
    GlobalMaxPool,
    GlobalMeanPool,
    LPPool,
    MaxPool,
    MeanPool,
)
from ._recurrence import Bidirectional, Recurrence, StatefulRecurrentCell
from ._setup import setup, testmode, trainmode
from ._shapes import Flatten, Identity, PixelShuffle, Reshape, ReverseSequence, SelectDim, Upsample
from ._spectral import SpectralConv
from ._stateful import Stateful
from ._weight_norm import WeightNorm

__all__ = [
    "AdaptiveLPPool",
    "AdaptiveMaxPool",
    "AdaptiveMeanPool",
    "AlphaDropout",
    "BatchNorm",
    "Bidirectional",
    "Bilinear",
    "Branch",
    "Chain",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GlobalLPPool",
    "GlobalMaxPool",
    "GlobalMeanPool",
    "GroupNorm",
    "Identity",
    "InstanceNorm",
    "LPPool",
    "LSTMCell",
    "Lambda",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "Maxout",
    "MeanPool",
    "MultiHeadAttention",
    "Padded",
    "PairwiseFusion",
    "Parallel",
    "PixelShuffle",
    "RMSNorm",
    "RNNCell",
    "Recurrence",
    "RecurrentCell",
    "Repeated",
    "Reshape",
    "ReverseSequence",
    "RotaryPositionEmbedding",
    "Scale",
    "SelectDim",
    "SinusoidalPositionEmbedding",
    "SkipConnection",
    "SpectralConv",
    "Stateful",
    "StatefulRecurrentCell",
    "Upsample",
    "VariationalDropout",
    "WeightNorm",
    "compact",
    "debug",
    "map_layers",
    "output_shape",
    "setup",
    "testmode",
    "trainmode",
]

_tracebacks.shorten_public_tracebacks(globals())
