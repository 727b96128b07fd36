"""The short-time Fourier transform and its inverse."""

import math
from collections.abc import Callable

import numpy as np

from .. import _primitives as P
from .._core import Value, complex_dtype, real_dtype
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike
from .._numpy_api import unwrap, wrap_array
from ._convolution import fold, unfold
from ._operands import as_int

# NumPy's name for each of PyTorch's.
_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}
_GAPS = P.Failure(
    ArgumentError,
    "istft: the windows leave some samples with no weight, so those cannot be recovered. Use a "
    "shorter hop_length, or center=True for a window that starts at zero.",
)
_LEAST_OVERLAP = 1e-11


def stft(
    x: ArrayLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Array:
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
    frames = _on_real_and_imaginary(lambda part: unfold(part, n_fft, stride=hop), rows)
    frames = frames * window[:, None]
    if onesided is None:
        onesided = not is_complex
    transform = np.fft.rfft if onesided else np.fft.fft
    spectra = transform(frames, axis=1, norm="ortho" if normalized else None)
    spectra = spectra.reshape(x.shape[:-1] + spectra.shape[1:])
    return spectra if return_complex else np.stack([spectra.real, spectra.imag], axis=-1)


def istft(
    x: ArrayLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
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
    if (return_complex and onesided) or (not return_complex and window.dtype.kind == "c"):
        raise ArgumentError(
            f"{what}: a complex window needs return_complex, and that needs onesided=False."
        )
    spectra, count = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]), x.shape[-1]
    inverse = np.fft.ifft if return_complex else np.fft.irfft
    frames = inverse(spectra, n_fft, axis=1, norm="ortho" if normalized else None)
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    samples = total - 2 * start if length is None else as_int(what, "length", length)

    def overlapped(columns: Value) -> Value:
        added = _on_real_and_imaginary(lambda part: fold(part, total, n_fft, stride=hop), columns)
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
    n_fft = as_int(what, "n_fft", n_fft)
    hop = as_int(what, "hop_length", n_fft // 4 if hop_length is None else hop_length)
    size = n_fft if win_length is None else as_int(what, "win_length", win_length)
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


def _on_real_and_imaginary(linear: Callable[[Value], Value], x: Value) -> Value:
    """A linear function of real arrays, applied to one that may be complex."""
    return linear(x.real) + 1j * linear(x.imag) if x.dtype.kind == "c" else linear(x)
