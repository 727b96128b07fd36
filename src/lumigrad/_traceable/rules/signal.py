"""Convolutions, recursive filters and spectra of `scipy.signal`."""

import math
from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view

from ..._control import scan
from ..._core import Value
from ..._core.errors import ArgumentError, ShapeError
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Operand
from ..._numpy_api import as_array
from ..._numpy_api.convert import real_value
from .arguments import inexact, require, require_choice, unsupported
from .linalg import expm
from .ndimage import convolve1d

__all__ = SUBSTITUTED["scipy.signal"]

_MODES = ("full", "same", "valid")
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}
# Beyond this many taps, Fourier transforms are less work than a sum for each result.
_MOST_DIRECT_TAPS = 256


def _operands(
    name: str, in1: Value, in2: Value, mode: str, axes: Operand = None
) -> tuple[Value, Value]:
    """The signal and the kernel. In "valid" mode the larger one is the signal."""
    require_choice(name, "mode", mode, _MODES)
    x, kernel = as_array(in1), as_array(in2)
    if x.ndim != kernel.ndim or (name.endswith("2d") and x.ndim != 2):
        raise ShapeError(f"{name}: the shapes {x.shape} and {kernel.shape} do not go together.")
    excess = [x.shape[a] - kernel.shape[a] for a in (range(x.ndim) if axes is None else axes)]
    if mode != "valid" or min(excess, default=0) >= 0:
        return x, kernel
    if max(excess) > 0:
        raise ShapeError(f"{name}: in 'valid' mode one array must be the larger on every axis.")
    return kernel, x


def _margins(taps: int, mode: str) -> tuple[int, int]:
    return {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2)}.get(mode, (0, 0))


def _directly(x: Value, kernel: Value, margins: list[tuple[int, int]], **padding: Operand) -> Value:
    if not x.ndim:
        return x * kernel
    windows = sliding_window_view(np.pad(x, margins, **padding), kernel.shape)
    return np.tensordot(windows, np.flip(kernel), x.ndim)


def fftconvolve(in1: Value, in2: Value, mode: str = "full", axes: Operand = None) -> Value:
    x, kernel = inexact(in1, in2)
    chosen = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    # An axis of length one is broadcast, which is the same as convolving it.
    axes = [
        axis % x.ndim for axis in chosen if x.shape[axis] != 1 != kernel.shape[axis % kernel.ndim]
    ]
    shape = x.shape
    x, kernel = _operands("fftconvolve", x, kernel, mode, axes)
    lengths = [x.shape[axis] + kernel.shape[axis] - 1 for axis in axes]
    is_complex = x.dtype.kind == "c"
    forward, back = (np.fft.fftn, np.fft.ifftn) if is_complex else (np.fft.rfftn, np.fft.irfftn)
    if axes:
        full = back(forward(x, lengths, axes) * forward(kernel, lengths, axes), lengths, axes)
    else:
        full = x * kernel
    kept = list(shape if mode == "same" else full.shape)
    for axis in axes if mode == "valid" else ():
        kept[axis] = x.shape[axis] - kernel.shape[axis] + 1
    starts = [(whole - part) // 2 for whole, part in zip(full.shape, kept, strict=True)]
    return full[tuple([slice(at, at + part) for at, part in zip(starts, kept, strict=True)])]


def convolve(in1: Value, in2: Value, mode: str = "full", method: str = "auto") -> Value:
    require_choice("convolve", "method", method, ("auto", "direct", "fft"))
    x, kernel = _operands("convolve", in1, in2, mode)
    is_exact = np.result_type(x, kernel).kind not in "fc"
    is_long = min(x.size, kernel.size) > _MOST_DIRECT_TAPS
    if not is_exact and (method == "fft" or (method == "auto" and is_long)):
        return fftconvolve(x, kernel, mode)
    return _directly(x, kernel, [_margins(taps, mode) for taps in kernel.shape])


def correlate(in1: Value, in2: Value, mode: str = "full", method: str = "auto") -> Value:
    return convolve(in1, np.flip(as_array(in2)).conj(), mode, method)


def _planar(name: str, in1: Value, in2: Value, mode: str, boundary: str, fillvalue: Value) -> Value:
    require_choice(name, "boundary", boundary, _BOUNDARIES)
    x, kernel = _operands(name, in1, in2, mode)
    padding = {"mode": _BOUNDARIES[boundary]}
    if padding["mode"] == "constant":
        padding["constant_values"] = fillvalue
    # For a kernel of even length, SciPy centres a correlation on the other side.
    side = -1 if name == "correlate2d" else 1
    margins: Any = [_margins(taps, mode)[::side] for taps in kernel.shape]
    return _directly(x.astype(np.result_type(x, kernel)), kernel, margins, **padding)


def convolve2d(
    in1: Value, in2: Value, mode: str = "full", boundary: str = "fill", fillvalue: Value = 0
) -> Value:
    return _planar("convolve2d", in1, in2, mode, boundary, fillvalue)


def correlate2d(
    in1: Value, in2: Value, mode: str = "full", boundary: str = "fill", fillvalue: Value = 0
) -> Value:
    return _planar("correlate2d", in1, np.flip(as_array(in2)).conj(), mode, boundary, fillvalue)


def lfilter(b: Value, a: Value, x: Value, axis: int = -1, zi: Value = None) -> Value:
    """The transposed direct form II, whose delays are what `zi` holds."""
    b, a, x, *given = inexact(b, a, x, *([] if zi is None else [zi]))
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(x, axis, 0)
    if b.ndim != 1 or a.ndim != 1:
        raise ShapeError(f"lfilter: b and a have to be vectors, got {b.shape} and {a.shape}.")
    require(a[0] != 0, "lfilter: the first coefficient of a must not be zero")
    order = max(len(a), len(b)) - 1
    b, a = (np.pad(c / a[0], (0, order + 1 - len(c)))[:, None] for c in (b, a))
    shape, channels = (order, *x.shape[1:]), math.prod(x.shape[1:])
    first = np.moveaxis(given[0], axis, 0) if given else np.zeros(shape, x.dtype)

    def step(delays: Value, sample: Value) -> tuple[Value, Value]:
        sums = b * sample + np.pad(delays, ((0, 1), (0, 0)))
        return sums[1:] - a[1:] * sums[0], sums[0]

    first = np.broadcast_to(first, shape).reshape(order, channels)
    last, y = scan(step, first, x.reshape(len(x), channels))
    y = np.moveaxis(y.reshape(x.shape), 0, axis)
    return (y, np.moveaxis(last.reshape(shape), 0, axis)) if given else y


def filtfilt(
    b: Value,
    a: Value,
    x: Value,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
) -> Value:
    b, a, x = map(np.atleast_1d, inexact(b, a, x))
    edge = 3 * max(len(a), len(b)) if padlen is None else padlen
    return _both_ways("filtfilt", [(b, a)], x, axis, padtype, edge)


def _both_ways(
    name: str,
    stages: list[tuple[Value, Value]],
    x: Value,
    axis: int,
    padtype: str | None,
    edge: int,
) -> Value:
    require_choice(name, "padtype", padtype, ("odd", "even", "constant", None))
    x, edge = np.moveaxis(x, axis, -1), 0 if padtype is None else edge
    if x.shape[-1] <= edge:
        raise ShapeError(f"{name}: x has to be longer than padlen, which is {edge}.")
    margins = [(0, 0)] * (x.ndim - 1) + [(edge, edge)]
    flat, mirrored = np.pad(x, margins, "edge"), np.pad(x, margins, "reflect")
    y = 2 * flat - mirrored if padtype == "odd" else mirrored if padtype == "even" else flat
    for _ in range(2):
        for stage in stages:
            # Each starts from the delays that a constant signal would leave.
            b, a = (np.pad(c / stage[1][0], (0, max(map(len, stage)) - len(c))) for c in stage)
            steady = np.cumsum((b - a * np.sum(b) / np.sum(a))[:0:-1])[::-1]
            y = lfilter(b, a, y, zi=steady * y[..., :1])[0]
        y = y[..., ::-1]
    return np.moveaxis(y[..., edge : y.shape[-1] - edge], -1, axis)


def _sections(name: str, sos: Value) -> list[tuple[Value, Value]]:
    sos = np.atleast_2d(sos)
    if sos.shape[1:] != (6,):
        raise ShapeError(f"{name}: sos has to have six columns, got the shape {sos.shape}.")
    require(sos[:, 3] == 1, f"{name}: sos[:, 3] must be all ones")
    return [(row[:3], row[3:]) for row in sos]


def sosfilt(sos: Value, x: Value, axis: int = -1, zi: Value = None) -> Value:
    (sos, x), delays = inexact(sos, x), []
    for place, (b, a) in enumerate(_sections("sosfilt", sos)):
        x, last = lfilter(
            b, a, x, axis, np.zeros((1,) * x.ndim, x.dtype) if zi is None else zi[place]
        )
        delays.append(last)
    return x if zi is None else (x, np.stack(delays))


def sosfiltfilt(
    sos: Value, x: Value, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Value:
    sos, x = inexact(sos, x)
    stages = _sections("sosfiltfilt", sos)
    if padlen is None:  # a section of the first order has one tap fewer
        absent = np.min(np.sum(np.atleast_2d(sos)[:, [2, 5]] == 0, axis=0))
        padlen = 3 * (2 * len(stages) + 1 - int(absent))
    return _both_ways("sosfiltfilt", stages, x, axis, padtype, padlen)


def freqz(
    b: Value, a: Value = 1, worN: Value = 512, whole: bool = False, *, fs: float = 2 * np.pi
) -> tuple[Value, Value]:
    b, a = (np.atleast_1d(as_array(c)) for c in (b, a))
    if b.ndim > 1 or a.ndim > 1:
        raise unsupported("scipy.signal.freqz", "a stack of filters")
    if worN is None or isinstance(worN, int | np.integer):
        worN = scipy.signal.freqz(1, 1, worN, whole)[0] * (fs / (2 * np.pi))
    frequencies = np.atleast_1d(as_array(worN) + 0.0)
    delay = np.exp(-2j * np.pi * frequencies / fs)
    return frequencies, np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay)


def cont2discrete(system: Operand, dt: Value, method: str = "zoh") -> tuple[Value, ...]:
    if method != "zoh" or type(system) not in (tuple, list) or len(system) != 4:
        raise unsupported("scipy.signal.cont2discrete", "anything but (A, B, C, D) and 'zoh'")
    a, b, c, d = system
    rates = np.hstack(inexact(a, b))
    # An input that is held for the step is a further state, which does not change.
    size, width = rates.shape
    step = expm(dt * np.pad(rates, ((0, width - size), (0, 0))))[:size]
    return step[:, :size], step[:, size:], c, d, dt


def _without_trend(x: Value, kind: str) -> Value:
    require_choice("detrend", "type", kind, ("linear", "l", "constant", "c"))
    x = x - np.mean(x, axis=-1, keepdims=True)
    if kind[0] == "c" or x.shape[-1] == 1:
        return x
    ramp = (np.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2).astype(x.dtype)
    return x - (x @ ramp)[..., None] * ramp / (ramp @ ramp)


def detrend(data: Value, axis: int = -1, type: str = "linear") -> Value:
    return np.moveaxis(_without_trend(np.moveaxis(inexact(data)[0], axis, -1), type), -1, axis)


def welch(
    x: Value,
    fs: Value = 1.0,
    window: Value = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Operand = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Value, Value]:
    require_choice("welch", "scaling", scaling, ("density", "spectrum"))
    if callable(detrend):
        raise unsupported("scipy.signal.welch", "a function for detrend=")
    x = np.moveaxis(inexact(x)[0], axis, -1)
    if isinstance(window, str | tuple):
        nperseg = min(int(nperseg or 256), x.shape[-1])
        window = scipy.signal.get_window(window, nperseg)
    window = as_array(window).astype(x.real.dtype)
    width = len(window)
    step, nfft = width - int(width // 2 if noverlap is None else noverlap), int(nfft or width)
    if step < 1 or nfft < width or nperseg not in (None, width):
        raise ArgumentError(f"welch: nperseg, noverlap or nfft does not fit a window of {width}.")
    segments = sliding_window_view(x, width, axis=-1)[..., ::step, :]
    segments = window * (_without_trend(segments, detrend) if detrend else segments)
    is_folded = return_onesided and x.dtype.kind != "c"
    spectra = (np.fft.rfft if is_folded else np.fft.fft)(segments, nfft)
    power = np.mean(spectra.real**2 + spectra.imag**2, axis=-2)
    if is_folded:
        power[..., 1 : (nfft + 1) // 2] *= 2
    power = power / (fs * np.sum(window**2) if scaling == "density" else np.sum(window) ** 2)
    return fs * (np.fft.rfftfreq if is_folded else np.fft.fftfreq)(nfft), np.moveaxis(
        power, -1, axis
    )


def periodogram(
    x: Value,
    fs: Value = 1.0,
    window: Value = "boxcar",
    nfft: int | None = None,
    detrend: Operand = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Value, Value]:
    x = np.moveaxis(np.moveaxis(as_array(x), axis, 0)[:nfft], 0, axis)
    window = "boxcar" if window is None else window
    return welch(x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)


def hilbert(x: Value, N: int | None = None, axis: int = -1) -> Value:
    x = as_array(x)
    if x.dtype.kind == "c":
        raise ArgumentError("hilbert: x must be real.")
    spectrum = np.fft.fft(np.moveaxis(x, axis, -1), N)
    size = spectrum.shape[-1]
    weights = 1 + np.sign(size - 2 * np.arange(size))
    weights[0] = 1
    return np.moveaxis(np.fft.ifft(spectrum * weights.astype(spectrum.real.dtype)), -1, axis)


def savgol_filter(
    x: Value,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Value = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: float = 0.0,
) -> Value:
    settings = real_value((window_length, polyorder, deriv), "the window of savgol_filter")
    (x,), width = inexact(x), settings[0]
    x, taps = np.moveaxis(x, axis, -1), scipy.signal.savgol_coeffs(*settings)
    y = convolve1d(x, taps, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and (half := width // 2):
        if x.shape[-1] < width:
            raise ShapeError("savgol_filter: in 'interp' mode the window must fit inside x.")
        # The filter is linear, so its response to unit signals gives the fits at the ends.
        fits = scipy.signal.savgol_filter(np.eye(width, dtype=x.dtype), *settings)
        ends = x[..., :width] @ fits[:, :half], x[..., -width:] @ fits[:, -half:]
        y = np.concatenate([ends[0], y[..., half:-half], ends[1]], -1)
    return np.moveaxis(y / delta**deriv, -1, axis)
