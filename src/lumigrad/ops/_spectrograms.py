"""The short-time Fourier transform, its inverse, and filters for the mel scale."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from .. import _primitives as P
from .._core import Value, complex_dtype, real_dtype
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.tracebacks import warn
from .._numpy_api import unwrap, wrap_array
from ._convolution import fold, unfold
from ._operands import whole_number

# NumPy's name for each of PyTorch's.
_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}
_GAPS = P.Failure(
    ArgumentError,
    "istft: the windows leave some samples with no weight, so those cannot be recovered. Use a "
    "shorter hop_length, or center=True for a window that starts at zero.",
)
_LEAST_OVERLAP = 1e-11


def stft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Value:
    """The short-time Fourier transform.

    Args:
        x: Signals, of shape (..., samples).
        n_fft: The number of samples in a frame.
        hop_length: The distance between the starts of frames. By default, `n_fft // 4`.
        win_length: The number of weights in the window.
        window: The weights, by default ones. They sit in the middle of the frame.
        center: First pad the signal by `n_fft // 2` at each end.
        pad_mode: How to pad: "reflect", "constant", "replicate" or "circular".
        normalized: Divide by `sqrt(n_fft)`.
        onesided: Keep only `n_fft // 2 + 1` frequencies. This is the default for real input.
        return_complex: If false, the real and imaginary parts lie along a new last axis.

    Returns:
        An array of shape (..., frequencies, frames).

    Example:
        >>> ops.stft(np.ones((2, 64)), 16, window=np.hanning(17)[:-1]).shape
        (2, 9, 17)
    """
    what = "stft"
    x = _inexact(what, x)
    n_fft, hop, window = _framing(what, n_fft, hop_length, win_length, window, x.dtype)
    is_complex = "c" in (x.dtype.kind, window.dtype.kind)
    if onesided and is_complex:
        raise ArgumentError(f"{what}: a complex signal or window needs onesided=False.")
    if pad_mode not in _PAD_MODES:
        raise ArgumentError(f"{what}: pad_mode must be in {list(_PAD_MODES)}, got {pad_mode!r}.")
    margin = n_fft // 2 if center else 0
    least = max(n_fft - 2 * margin, margin + 1 if pad_mode == "reflect" else 1)
    if not x.ndim or x.shape[-1] < least:
        raise ShapeError(
            f"{what}: with n_fft={n_fft}, expected at least {least} samples along the last axis, "
            f"got the shape {x.shape}."
        )
    rows = x.reshape(math.prod(x.shape[:-1]), 1, x.shape[-1])
    rows = np.pad(rows, [(0, 0), (0, 0), (margin, margin)], _PAD_MODES[pad_mode])  # type: ignore[call-overload]
    frames = _by_parts(lambda part: unfold(part, n_fft, stride=hop), rows) * window[:, None]
    transform = np.fft.rfft if (not is_complex if onesided is None else onesided) else np.fft.fft
    spectra = transform(frames, axis=1, norm="ortho" if normalized else None)
    spectra = spectra.reshape(x.shape[:-1] + spectra.shape[1:])
    return spectra if return_complex else np.stack([spectra.real, spectra.imag], axis=-1)


def istft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Value:
    """Invert `stft`: find the signals whose transform is closest to `x`.

    Args:
        x: Spectra, of shape (..., frequencies, frames).
        n_fft: As in the call of `stft`.
        hop_length: As in the call of `stft`.
        win_length: As in the call of `stft`.
        window: As in the call of `stft`.
        center: As in the call of `stft`.
        normalized: As in the call of `stft`.
        onesided: By default it follows from the number of frequencies.
        length: Cut the result to this many samples, or pad it with zeros.
        return_complex: Keep the imaginary part. This needs all `n_fft` frequencies.

    Returns:
        Signals, of shape (..., samples).

    Example:
        >>> signal = np.arange(30.0)
        >>> np.allclose(ops.istft(ops.stft(signal, 16), 16, length=30), signal)
        True
    """
    what = "istft"
    x = _inexact(what, x)
    if x.dtype.kind != "c":
        raise ArgumentTypeError(f"{what}: expected complex spectra, as stft gives, got {x.dtype}.")
    n_fft, hop, window = _framing(what, n_fft, hop_length, win_length, window, x.dtype)
    if onesided is None:
        onesided = x.shape[-2:-1] != (n_fft,)
    frequencies = n_fft // 2 + 1 if onesided else n_fft
    if x.shape[-2:-1] != (frequencies,) or not x.shape[-1]:
        raise ShapeError(
            f"{what}: with n_fft={n_fft}, expected spectra of shape (..., {frequencies}, frames), "
            f"got {x.shape}."
        )
    if onesided if return_complex else window.dtype.kind == "c":
        raise ArgumentError(
            f"{what}: a complex window needs return_complex, and that needs onesided=False."
        )
    spectra, count = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]), x.shape[-1]
    inverse = np.fft.ifft if return_complex else np.fft.irfft
    frames = inverse(spectra, n_fft, axis=1, norm="ortho" if normalized else None)
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    samples = total - 2 * start if length is None else whole_number(what, "length", length)

    def overlapped(columns: Value) -> Value:
        added = _by_parts(lambda part: fold(part, total, n_fft, stride=hop), columns)
        return added[:, 0, start : start + samples]

    weights = overlapped(np.broadcast_to(np.abs(window)[:, None] ** 2, (1, n_fft, count)))
    P.check(P.all_true(unwrap(weights > _LEAST_OVERLAP)), _GAPS)
    signals = overlapped(frames * np.conj(window)[:, None]) / weights
    signals = np.pad(signals, [(0, 0), (0, samples - signals.shape[1])])
    return signals.reshape(*x.shape[:-2], samples)


def _inexact(what: str, item: Value) -> Value:
    array = wrap_array(unwrap(item, what))
    return array if array.dtype.kind in "fc" else array.astype(np.float64)


def _framing(
    what: str,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Value | None,
    dtype: np.dtype,
) -> tuple[int, int, Value]:
    """The frame's length, the hop, and a weight for each sample in the precision of `dtype`."""
    n_fft = whole_number(what, "n_fft", n_fft)
    hop = whole_number(what, "hop_length", n_fft // 4 if hop_length is None else hop_length)
    size = n_fft if win_length is None else whole_number(what, "win_length", win_length)
    weights = _inexact(f"{what}: window", np.ones(size) if window is None else window)
    if weights.shape != (size,) or size > n_fft:
        raise ShapeError(
            f"{what}: expected a window of win_length weights, which is {size} and at most "
            f"n_fft={n_fft}, got the shape {weights.shape}."
        )
    precision = real_dtype(dtype)
    weights = weights.astype(complex_dtype(precision) if weights.dtype.kind == "c" else precision)
    before = (n_fft - size) // 2
    return n_fft, hop, np.pad(weights, (before, n_fft - size - before))


def _by_parts(linear: Callable[[Value], Value], x: Value) -> Value:
    """A linear function of real arrays, applied to one that may be complex."""
    return linear(x.real) + 1j * linear(x.imag) if x.dtype.kind == "c" else linear(x)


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
    n_freqs, n_mels = whole_number(what, "n_freqs", n_freqs), whole_number(what, "n_mels", n_mels)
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
