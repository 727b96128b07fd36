"""The Fourier neural operator's layer."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import numpy as np

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, Params, ShapeLike, State, Tree
from .._numpy_api import unwrap, wrap_array
from .._primitives.fourier import multiplicities
from ..init import Initializer
from ..ops._operands import as_tuple
from ._entries import own_entry
from ._fields import check_functions, check_shape, check_sizes
from ._inputs import Activation, activate, as_array, check_spatial, initialize
from ._layer import Layer


@dataclass(frozen=True)
class SpectralConv(Layer):
    """A periodic convolution over the whole grid, with a weight for each low frequency.

    It maps `(N, in_channels, *grid)` to `(N, out_channels, *grid)`: `np.fft.rfftn`, a complex
    matrix over the channels at each kept frequency, and `np.fft.irfftn`. The same parameters serve
    every grid that is fine enough to have those frequencies.

    The parameters `weight_real` and `weight_imag` have the shape
    `(out_channels, in_channels, *frequencies)`, which for `modes=(4, 3)` ends in `(8, 3)`.

    Args:
        in_channels: The length of the input's axis 1.
        out_channels: The length of the output's axis 1.
        modes: A count `m` for each of 1 to 3 spatial axes; a lone number means one axis. The last
            axis keeps the frequencies 0 to m - 1. Each other axis keeps those and then -m to -1.
        activation: A function that is applied to the result, such as `ops.gelu`.
        init_weight: A function `(rng, shape)` that draws both parameters.

    Example:
        >>> layer = nn.SpectralConv(2, 5, modes=(4, 3))
        >>> params, state = lg.setup(layer)
        >>> layer(np.ones((7, 2, 16, 12)), params, state)[0].shape
        (7, 5, 16, 12)
    """

    in_channels: int
    out_channels: int
    modes: ShapeLike
    activation: Activation = None
    _: KW_ONLY
    init_weight: Initializer | None = None

    def __post_init__(self) -> None:
        check_sizes(self, "in_channels", "out_channels")
        check_shape(self, "modes")
        check_functions(self, "activation", "init_weight")
        if not 1 <= len(as_tuple(self.modes)) <= 3:
            raise ArgumentTypeError(
                "SpectralConv: modes must have a count for each of 1 to 3 spatial axes, such as "
                f"(16,) or (12, 12), got {self.modes!r}."
            )

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        *leading, last = as_tuple(self.modes)
        shape = (self.out_channels, self.in_channels, *[2 * count for count in leading], last)
        return {
            name: initialize(self.init_weight, rng, shape, 2 * self.in_channels)
            for name in ("weight_real", "weight_imag")
        }

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        real, imaginary = (
            unwrap(own_entry(params, name)) for name in ("weight_real", "weight_imag")
        )
        field = unwrap(as_array(x, real.dtype))
        modes = as_tuple(self.modes)
        check_spatial(field, self.in_channels, len(modes))
        least = [2 * count for count in modes[:-1]] + [max(2 * modes[-1] - 2, 1)]
        grid = field.shape[2:]
        if any(np.less(grid, least)):
            raise ShapeError(
                f"modes={self.modes} needs a grid of at least {tuple(least)}, got {grid}. "
                "Keep fewer modes, or sample more finely."
            )
        y = _convolved(field, real, imaginary, modes)
        return activate(self.activation, wrap_array(y)), state


@lru_cache(maxsize=64)
def _fourier_matrices(
    size: int, count: int, last: bool, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The transform of one axis to its kept frequencies, and the one back, as real matrices.

    Their axes are (part, frequency, position) for the last axis, whose positions hold real numbers,
    and (part, frequency, part, position) for the others. A part is real or imaginary.
    """
    frequencies = np.arange(count) if last else np.r_[:count, -count:0]
    waves = np.exp(-2j * np.pi / size * (np.outer(frequencies, np.arange(size)) % size))
    if last:
        forward = np.stack([waves.real, waves.imag])
        backward = forward * multiplicities(size)[:count, None] / size
    else:
        waves = np.stack([waves, 1j * waves], axis=1)
        forward = np.stack([waves.real, waves.imag])
        backward = forward / size
    return forward.astype(dtype), backward.astype(dtype)


def _convolved(x: Value, real: Value, imaginary: Value, modes: tuple[int, ...]) -> Value:
    """The convolution, by truncated Fourier transforms as real matrix products, an axis at a time.
    With few modes that is faster than FFTs.

    In the einsum labels, n is the batch, c the channels, xyz are positions, uvw frequencies, and
    pqr the axis that holds the real and the imaginary part.
    """
    positions, frequencies = "xyz"[: len(modes)], "uvw"[: len(modes)]
    steps = []  # for each axis: the matrices, their labels, and the labels of x before and after
    labels = f"nc{positions}"
    for axis in reversed(range(len(modes))):
        last, position, frequency = axis == len(modes) - 1, positions[axis], frequencies[axis]
        old, new = "" if last else "pqr"[axis + 1], "pqr"[axis]
        after = f"nc{positions[:axis]}{new}{frequencies[axis:]}"
        matrices = _fourier_matrices(x.shape[2 + axis], modes[axis], last, x.dtype)
        steps.append((matrices, f"{new}{frequency}{old}{position}", labels, after))
        labels = after
    for (forward, _), own, before, after in steps:
        x = P.contract(x, forward, before, own, after)
    x = _mix_channels(x, real, imaginary, frequencies)
    for (_, backward), own, before, after in reversed(steps):
        x = P.contract(x, backward, after, own, before)
    return x


def _mix_channels(spectrum: Value, real: Value, imaginary: Value, frequencies: str) -> Value:
    """The complex product over the channels, for a spectrum `(N, channels, 2, *frequencies)`."""
    first, second = (
        P.contract(spectrum, weight, f"nip{frequencies}", f"oi{frequencies}", f"nop{frequencies}")
        for weight in (real, imaginary)
    )
    times_i = [P.negative(P.take_range(second, 2, 1, 2)), P.take_range(second, 2, 0, 1)]
    return P.add(first, P.concatenate(times_i, 2))
