"""stft and istft against PyTorch, and mel_filters against its definition."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import Case, both_dtypes, compare

OPTIONS = [
    {"n_fft": 8},
    {"n_fft": 9, "hop_length": 4, "win_length": 6, "normalized": True},
    {"n_fft": 8, "hop_length": 3, "center": False, "onesided": False},
    {"n_fft": 7, "hop_length": 2, "pad_mode": "constant"},
    {"n_fft": 8, "pad_mode": "replicate"},
    {"n_fft": 8, "pad_mode": "circular"},
]


def window_for(options, rng):
    return rng.uniform(0.5, 1, options.get("win_length", options["n_fft"]))


@both_dtypes
def test_stft(dtype):
    def case(options, shape):
        def theirs(x, w):
            return torch.view_as_real(torch.stft(x, window=w, return_complex=True, **options))

        return Case(
            lambda x, w: ops.stft(x, window=w, return_complex=False, **options),
            theirs,
            [rng.normal(size=shape), window_for(options, rng)],
            options,
        )

    rng = np.random.default_rng(0)
    compare([case(o, shape) for shape in [(2, 21), (30,)] for o in OPTIONS], dtype, compiled=2)


@both_dtypes
@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
def test_istft(dtype):
    def case(options, length):
        options = {**options, "length": length}
        rows = options["n_fft"] // 2 + 1 if options.get("onesided", True) else options["n_fft"]
        return Case(
            lambda re, im, w: ops.istft(re + 1j * im, window=w, **options),
            lambda re, im, w: torch.istft(re + 1j * im, window=w, **options),
            [*rng.normal(size=(2, 2, rows, 6)), window_for(options, rng)],
            options,
        )

    rng = np.random.default_rng(0)
    cases = [case(options, length) for length in (None, 7) for options in OPTIONS[:3]]
    compare([*cases, case(OPTIONS[0], 40)], dtype, compiled=2)


def test_complex_signals_and_windows():
    rng = np.random.default_rng(0)
    x, window = (rng.normal(size=n) + 1j * rng.normal(size=n) for n in (20, 8))
    spectra = ops.stft(x, 8, window=window)
    assert_allclose(spectra, torch.stft(torch.tensor(x), 8, window=torch.tensor(window)))
    assert_allclose(ops.istft(spectra, 8, window=window, return_complex=True), x)
    assert_allclose(lg.vmap(lambda x: ops.stft(x, 8, window=window))(x[None])[0], spectra)


def test_mistakes():
    spectra = ops.stft(np.ones(32), 8)
    for call, text in [
        (lambda: ops.stft(np.ones(4), 8), "at least 5 samples"),
        (lambda: ops.stft(np.ones(32), 8, window=np.ones(5)), "win_length"),
        (lambda: ops.stft(np.ones(32) * 1j, 8, onesided=True), "onesided=False"),
        (lambda: ops.istft(spectra, 16), r"\(..., 9, frames\)"),
        (lambda: ops.istft(abs(spectra), 8), "complex spectra"),
        (lambda: ops.istft(spectra, 8, window=np.hanning(8), center=False), "no weight"),
        (lambda: ops.mel_filters(9, 2, 8000, f_min=5000), "f_min < f_max"),
    ]:
        with pytest.raises(lg.LumigradError, match=text):
            call()


def test_mel_filters():
    hertz = np.linspace(0, 4000, 4001)
    corners = np.geomspace(700 + 100, 700 + 3000, 7) - 700
    expected = [np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(5)]
    assert_allclose(ops.mel_filters(4001, 5, 8000, f_min=100, f_max=3000).T, expected, atol=1e-6)
    # From 0 to 6400 Hz are 15 linear mels and then 27 logarithmic ones.
    slaney = ops.mel_filters(6401, 13, 12_800, norm="slaney", mel_scale="slaney")
    peaks = [*range(200, 1001, 200), *(1000 * 6.4 ** (np.arange(1, 9) / 9))]
    assert_allclose(slaney.argmax(axis=0), peaks, atol=1)
    assert_allclose(slaney.sum(axis=0), 1, rtol=1e-4)
    with pytest.warns(UserWarning, match="cover none"):
        ops.mel_filters(9, 40, 8000)
