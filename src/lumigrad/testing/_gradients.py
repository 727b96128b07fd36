"""Derivatives against finite differences, along random directions."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._autodiff import NoForwardMode, jvp, vjp
from .._autodiff.boundary import extract_arguments, extract_values
from .._core import FLOAT32, FLOAT64, is_differentiable, real_dtype
from .._core.errors import ArgumentError, ArgumentTypeError, LumigradError
from .._core.typing import Function, Tree

_MODES = {"forward": "forward", "fwd": "forward", "reverse": "reverse", "rev": "reverse"}


class GradientMismatch(LumigradError, AssertionError):
    """A derivative differs from finite differences."""


def check_grads(
    f: Function,
    args: Sequence[Tree],
    order: int = 2,
    modes: Sequence[str] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Check the derivatives of `f` against finite differences, along random directions.

    The step and the tolerances default to what the dtypes allow. float64 gives a much sharper test
    than float32.

    Args:
        f: A function of arrays, numbers and trees of them.
        args: A tuple of its arguments, all of which are differentiated.
        order: Every nesting of `modes` is checked up to this order of derivative.
        modes: Some of "forward" and "reverse". By default both, less forward mode where a
            `custom_vjp` rules it out.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        eps: The step of the finite differences.

    Raises:
        AssertionError: If a derivative does not match.

    Example:
        >>> lg.testing.check_grads(lambda x: np.sum(np.sin(x)), (np.array([0.5, 1.0]),))
    """
    what = "lg.testing.check_grads"
    if not isinstance(args, tuple | list):
        raise ArgumentTypeError(
            f"{what}: args is a tuple of f's arguments, got {type(args).__name__}. Write (x,)."
        )
    if order < 1 or (modes is not None and not (modes and set(modes) <= set(_MODES))):
        raise ArgumentError(
            f"{what}: expected order >= 1 and modes among 'forward' and 'reverse', got "
            f"order={order} and modes={modes!r}."
        )
    primals, layout = extract_arguments(args, what)

    def flat(*arrays: Any) -> list[Any]:
        values = [extract_values(array, what)[0][0] for array in arrays]
        outputs, result = extract_values(f(*layout.rebuild(values)), what)
        wrapped = [kind.wrap(x) for kind, x in zip(result.strong().kinds, outputs, strict=True)]
        return [x for x in wrapped if is_differentiable(x.dtype)]

    single = any(real_dtype(x.dtype) == FLOAT32 for x in [*primals, *flat(*primals)])
    tolerance = 2e-2 if single else 1e-5
    _Checker(
        modes={_MODES[mode] for mode in modes or _MODES},
        excused=() if modes else (NoForwardMode,),
        step=eps or (2e-3 if single else 1e-6),
        atol=tolerance if atol is None else atol,
        rtol=tolerance if rtol is None else rtol,
        rng=np.random.default_rng(0),
    ).check(flat, primals, order, "f")


@dataclass
class _Checker:
    """Works on functions from arrays to a list of arrays."""

    modes: set[str]
    excused: tuple[type[Exception], ...]
    step: float
    atol: float
    rtol: float
    rng: np.random.Generator

    def check(self, f: Callable[..., Any], point: list[Any], order: int, name: str) -> None:
        direction = self._random(point)
        expected, noise = self._differences(f, point, direction)
        weights = self._random(f(*point))

        def forward(*x: Any) -> Any:
            return jvp(f, x, direction)[1]

        def reverse(*x: Any) -> Any:
            return list(vjp(f, *x)[1](weights))

        if "forward" in self.modes:
            label = f"forward mode of {name}"
            with contextlib.suppress(*self.excused):
                for triple in zip(forward(*point), expected, noise, strict=True):
                    self._compare(*triple, label)
                if order > 1:
                    self.check(forward, point, order - 1, label)
        if "reverse" in self.modes:
            label = f"reverse mode of {name}"
            # Errors of single elements add up like a random walk.
            spread = np.sqrt(
                sum(np.sum(np.abs(w * n) ** 2) for w, n in zip(weights, noise, strict=True))
            )
            self._compare(_dot(reverse(*point), direction), _dot(expected, weights), spread, label)
            if order > 1:
                self.check(reverse, point, order - 1, label)

    def _random(self, like: Sequence[Any]) -> list[Any]:
        # Sizes stay away from zero, where a wrong derivative would go unseen.
        def draw(shape: tuple[int, ...]) -> Any:
            return self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape)

        return [
            np.asarray(
                draw(x.shape) + 1j * draw(x.shape) if x.dtype.kind == "c" else draw(x.shape),
                x.dtype,
            )
            for x in like
        ]

    def _differences(self, f: Any, point: list[Any], direction: list[Any]) -> tuple[Any, Any]:
        """Central differences, and the size of their rounding errors."""
        pairs = list(zip(point, direction, strict=True))
        ahead, behind = (f(*[x + h * v for x, v in pairs]) for h in (self.step, -self.step))
        slopes = [(_wide(a) - b) / (2 * self.step) for a, b in zip(ahead, behind, strict=True)]
        return slopes, [np.finfo(a.dtype).eps * np.abs(_wide(a)) / self.step for a in ahead]

    def _compare(self, got: Any, expected: Any, noise: Any, label: str) -> None:
        error = np.abs(got - expected)
        wrong = ~np.isfinite(error) | (error > self.atol + self.rtol * np.abs(expected) + noise)
        if np.any(wrong):
            first = np.argmax(wrong)
            raise GradientMismatch(
                f"lg.testing.check_grads: {label} gives {np.ravel(got)[first]} along a random "
                f"direction, but finite differences give {np.ravel(expected)[first]} "
                f"(eps={self.step}, atol={self.atol}, rtol={self.rtol}). Check the derivative "
                "rules, and that the function is smooth at this point."
            )


def _wide(x: Any) -> np.ndarray:
    return np.asarray(x, np.promote_types(x.dtype, FLOAT64))


def _dot(left: Sequence[Any], right: Sequence[Any]) -> np.float64:
    return np.sum([np.vdot(_wide(a), _wide(b)).real for a, b in zip(left, right, strict=True)])
