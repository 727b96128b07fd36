"""Filters that turn a spectrogram into a mel spectrogram."""

import math

import numpy as np

from .._core.errors import ArgumentError
from .._core.tracebacks import warn
from .._core.typing import DTypeLike
from ._operands import as_int


def mel_filters(
    n_freqs: int,
    n_mels: int,
    sample_rate: float,
    *,
    f_min: float = 0.0,
    f_max: float | None = None,
    norm: str | None = None,
    mel_scale: str = "htk",
    dtype: DTypeLike = np.float32,
) -> np.ndarray:
    """Make triangular filters that are evenly spaced in mels.

    `filters.T @ abs(stft(x, n_fft)) ** 2` is then a mel spectrogram.

    Args:
        n_freqs: The number of frequencies, which run from 0 to half the `sample_rate`.
        n_mels: The number of filters.
        sample_rate: The samples in a second.
        f_min: Where the filters begin, in hertz.
        f_max: Where they end. By default, half the `sample_rate`.
        norm: With None each filter peaks at 1, and with "slaney" it has an area of 1.
        mel_scale: "htk" or "slaney".
        dtype: The result's dtype.

    Returns:
        A constant array of shape (n_freqs, n_mels).

    Example:
        >>> ops.mel_filters(201, 40, 16_000).shape
        (201, 40)
    """
    what = "mel_filters"
    n_freqs, n_mels = as_int(what, "n_freqs", n_freqs), as_int(what, "n_mels", n_mels)
    if norm not in (None, "slaney") or mel_scale not in ("htk", "slaney"):
        raise ArgumentError(
            f'{what}: expected None or "slaney" for norm, and "htk" or "slaney" for mel_scale, got '
            f"{norm!r} and {mel_scale!r}."
        )
    nyquist = float(sample_rate) / 2
    low, high = float(f_min), nyquist if f_max is None else float(f_max)
    if not (0 <= low < high < math.inf and nyquist > 0):
        raise ArgumentError(
            f"{what}: expected a positive sample_rate and 0 <= f_min < f_max, got {sample_rate}, "
            f"{low} and {high}."
        )
    mels = np.linspace(_to_mels(low, mel_scale), _to_mels(high, mel_scale), n_mels + 2)
    corners = _to_hertz(mels, mel_scale)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.linspace(0, nyquist, n_freqs)[:, None]
    filters = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(0)
    if empty := np.sum(~filters.any(axis=0)):
        warn(
            f"{what}: {empty} of the {n_mels} filters cover none of the {n_freqs} frequencies, and "
            "are zero. Use fewer filters or a larger n_fft."
        )
    return (filters * 2 / (right - left) if norm else filters).astype(dtype)


# Slaney's scale is linear up to 1000 Hz, which is 15 mels. Beyond, 27 mels are a factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


def _to_mels(hertz: float, scale: str) -> float:
    if scale == "htk":
        return 2595 * math.log10(1 + hertz / 700)
    ratio = hertz / _KNEE_HERTZ
    return _KNEE_MELS * ratio if ratio < 1 else _KNEE_MELS + math.log(ratio) / _LOG_STEP


def _to_hertz(mels: np.ndarray, scale: str) -> np.ndarray:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    above = np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    return _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
