"""Padded sequences, compact layers, sampling and spectrograms give the same on a device."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, ops
from tests.devices.helpers import assert_on, is_xla, normal


@nn.compact(
    embed=nn.Embedding(5, 4),
    attend=nn.MultiHeadAttention(4, 2),
    read=nn.Bidirectional(nn.LSTMCell(4, 2, learn_initial_carry=True)),
    reverse=nn.ReverseSequence(),
    last=nn.SelectDim(1, -1),
    gain=np.ones(4),
)
def reader(m, x):
    x = m.embed(x)
    y = m.reverse(m.read(x + m.gain * ops.lisht(m.attend(x))))
    return y, m.last(y)


def sequences(params, tokens, labels, state):
    (y, last), _ = reader(tokens, params, state)
    return losses.ctc(y, labels) + last.sum() + np.sum(params[["gain", "embed"]] ** 2)


def images(x, grid):
    turned = ops.rotate(x, grid[:, 0, 0, 0], "nearest")
    return np.sum(np.sin(ops.grid_sample(x + turned, grid, padding_mode="reflection")))


def signals(x, key):
    spectra = ops.stft(ops.rrelu(x, key=key), 8, window=np.hanning(9)[:-1])
    power = ops.mel_filters(5, 2, 800).T @ np.abs(spectra) ** 2
    picked = lg.random.permutation(key, x)[0, lg.random.categorical(key, x)]
    return np.sum(ops.trelu(ops.istft(spectra * 2, 8))) + power.mean() + picked.sum()


PARAMS, STATE = lg.setup(reader)
TOKENS, LABELS = map(nn.Padded.from_list, ([[1, 2, 3, 4], [4, 0]], [[1, 1], [2]]))
PROGRAMS = {
    sequences: (PARAMS, TOKENS, LABELS, STATE),
    images: (normal(2, 2, 4, 5), normal(2, 3, 3, 2, seed=1)),
    signals: (normal(2, 20), lg.random.key(0)),
}


@pytest.mark.parametrize("function", PROGRAMS)
def test_values_and_gradients(function, device):
    arguments, differentiated = PROGRAMS[function], lg.value_and_grad(function)
    expected = differentiated(*arguments)
    assert_on(device, lg.jit(differentiated, strict=True)(*device(arguments)), expected, 1e-4)
    if not is_xla(device):
        assert_on(device, differentiated(*device(arguments)), expected, 1e-4)
        assert_on(device, function(*device(arguments)), expected[0], 1e-4)
