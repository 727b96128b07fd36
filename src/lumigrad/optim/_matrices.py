"""Optimisers that treat each entry as a matrix, and not as so many separate numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from .._control import cond
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import Array, Params, ResultT, Tree, TreeT
from .._numpy_api import Traced
from ._adam import AdamW
from ._checks import check_betas, check_count, check_numbers, check_rate, checked_number
from ._elementwise import (
    add_weight_decay,
    flushed,
    make_buffers,
    map_elementwise,
    moving_average,
    state_entry,
)
from ._entries import ByEntry, Entries
from ._hyperparameters import FIXED
from ._optimizer import Optimizer, Rate, Step, rate_at
from ._scalars import float64_scalar, weak_scalar


@dataclass(frozen=True)
class MatrixRule(Optimizer):
    """Runs `_update_matrix` on each entry of two or more axes, and AdamW on the others. Its state
    maps each entry's name to that entry's buffers."""

    lr: Rate

    def _adam(self, lr: Rate) -> AdamW:
        raise NotImplementedError

    def _init_matrix(self, parameter: Array) -> dict[str, Tree]:
        raise NotImplementedError

    def _update_matrix(
        self, gradient: Array, state: dict[str, Tree], parameter: Array, lr: float, step: Step
    ) -> tuple[Array, dict[str, Tree]]:
        raise NotImplementedError

    def _is_matrix(self, name: str, parameter: Array) -> bool:
        if np.ndim(parameter) < 2 or not np.size(parameter):
            return False
        if np.iscomplexobj(parameter):
            raise ArgumentTypeError(
                f"{type(self).__name__}: matrices must be real, but {name!r} is complex. Give it "
                "another rule with optim.groups."
            )
        return True

    def init(self, params: Params) -> ByEntry:
        arrays = Entries.of(params).split(params, "the parameters")
        return ByEntry(
            {
                name: self._init_matrix(x) if self._is_matrix(name, x) else AdamW().init(x)
                for name, x in arrays.items()
            }
        )

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        entries, lr = Entries.of(params), rate_at(self.lr, step)
        gradients = entries.split(grads, f"{type(self).__name__}: the gradients")
        adam, updates, states = self._adam(lambda _: lr), ByEntry(), ByEntry()
        for name, parameter in entries.split(params, "the parameters").items():
            gradient, state = gradients[name], state_entry(self, opt_state, name)
            if self._is_matrix(name, parameter):
                gradient = gradient.astype(parameter.dtype, copy=False)
                result = self._update_matrix(gradient, state, parameter, lr, step)
            else:
                result = adam.update(gradient, state, parameter, step)
            updates[name], states[name] = result
        return entries.join(updates), states


@dataclass(frozen=True)
class Muon(MatrixRule):
    """Momentum whose direction is orthogonalised by Newton-Schulz iterations, as in PyTorch.

    A kernel of more axes counts as a matrix with a row for each output channel. Vectors and
    scalars, which PyTorch refuses, get AdamW with the same `lr` and `weight_decay`.

    Args:
        lr: The rate, or a schedule.
        weight_decay: Parameters shrink by `lr * weight_decay` a step.
        momentum: The decay of the gradient's moving average.
        nesterov: Whether to blend the gradient into that average once more.
        ns_coefficients: `(a, b, c)` of the polynomial `a s + b s^3 + c s^5`, which each iteration
            applies to the singular values.
        eps: The least norm that the direction is divided by.
        ns_steps: The number of iterations. `adjust` cannot change it.
        adjust_lr_fn: Scales a matrix's step by `sqrt(max(1, rows / columns))`, or with
            "match_rms_adamw" by `0.2 sqrt(max(rows, columns))`.

    Example:
        >>> muon, w = optim.Muon(1.0, weight_decay=0), np.diag([100.0, 1.0])
        >>> np.diag(muon.update(w, muon.init(w), w, 0)[0]).round(1)
        array([-0.7, -0.7])
    """

    lr: Rate = 1e-3
    weight_decay: float = 0.1
    momentum: float = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315)
    eps: float = 1e-7
    ns_steps: int = field(default=5, metadata=FIXED)
    adjust_lr_fn: str | None = None

    def __post_init__(self) -> None:
        check_rate(self)
        check_numbers(self, "weight_decay", "eps")
        check_numbers(self, "momentum", high=1)
        check_count(self, "ns_steps")
        given = self.ns_coefficients
        if not isinstance(given, tuple | list) or len(given) != 3:
            raise ArgumentTypeError(f"Muon: ns_coefficients must be 3 numbers, got {given!r}.")
        checked = [checked_number(self, "ns_coefficients", x, -math.inf, ends="()") for x in given]
        object.__setattr__(self, "ns_coefficients", tuple(checked))
        if self.adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ArgumentError(
                'Muon: adjust_lr_fn must be None, "original" or "match_rms_adamw", got '
                f"{self.adjust_lr_fn!r}."
            )

    def _adam(self, lr: Rate) -> AdamW:
        return AdamW(lr, weight_decay=self.weight_decay)

    def _init_matrix(self, parameter: Array) -> dict[str, Tree]:
        return make_buffers(parameter, "momentum_buffer")

    def _update_matrix(
        self, gradient: Array, state: dict[str, Tree], parameter: Array, lr: float, step: Step
    ) -> tuple[Array, dict[str, Tree]]:
        def update_leaf(gradient: Array, parameter: Array, mean: Array) -> tuple[Array, Array]:
            mean = moving_average(mean, gradient, self.momentum)
            return moving_average(mean, gradient, self.momentum) if self.nesterov else mean, mean

        direction, state = map_elementwise(
            self, update_leaf, gradient, parameter, state, "momentum_buffer"
        )
        matrix = direction.reshape(len(direction), -1)
        rows, columns = matrix.shape
        # The Gram matrix of the shorter side is the cheaper one.
        matrix = self._orthogonal(matrix.T).T if rows > columns else self._orthogonal(matrix)
        if self.adjust_lr_fn == "match_rms_adamw":
            gain = 0.2 * math.sqrt(max(rows, columns))
        else:
            gain = math.sqrt(max(1, rows / columns))
        direction = gain * matrix.reshape(parameter.shape)
        return -lr * add_weight_decay(direction, parameter, self.weight_decay), state

    def _orthogonal(self, matrix: Array) -> Array:
        linear, cubic, quintic = map(weak_scalar, self.ns_coefficients)
        # The squares of a large float32 gradient would overflow.
        norm = np.sqrt(np.sum(np.square(matrix.astype(np.float64))))
        matrix = matrix * weak_scalar(1 / np.maximum(norm, weak_scalar(self.eps)))
        for _ in range(self.ns_steps):
            gram = matrix @ matrix.T
            matrix = linear * matrix + (cubic * gram + quintic * (gram @ gram)) @ matrix
        return matrix


@dataclass(frozen=True)
class SOAP(MatrixRule):
    """Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv:2409.11321).

    Each axis of a matrix or kernel keeps the moving average of the gradient's Gram matrix, and an
    estimate of its eigenvectors. The first step only finds those, and leaves the matrix as it is.
    Vectors and scalars get AdamW.

    Args:
        lr: The rate, or a schedule.
        betas: The decays of Adam's two moments. The second is also that of the Gram matrices.
        eps: Added to the root of the second moment.
        weight_decay: Parameters shrink by `lr * weight_decay` a step.
        precondition_frequency: After so many steps, one power iteration renews the eigenvectors.
        max_precond_dim: A longer axis is not rotated. `adjust` cannot change it.

    Example:
        >>> def objective(model, w, state, batch):
        ...     return np.sum((w - np.eye(2)) ** 2), state, {}
        >>> ts = lg.TrainState(None, np.ones((2, 2)), None, optim.SOAP(0.02))
        >>> ts.fit(objective, epochs=300).loss[-1] < 1e-3
        True
    """

    lr: Rate = 3e-3
    betas: tuple[float, float] = (0.95, 0.95)
    eps: float = 1e-8
    weight_decay: float = 0.01
    _: KW_ONLY
    precondition_frequency: int = 10
    max_precond_dim: int = field(default=10_000, metadata=FIXED)

    def __post_init__(self) -> None:
        check_rate(self)
        check_betas(self)
        check_numbers(self, "eps", "weight_decay")
        check_count(self, "precondition_frequency")
        check_count(self, "max_precond_dim")

    def _adam(self, lr: Rate) -> AdamW:
        return AdamW(lr, self.betas, self.eps, self.weight_decay)

    def _init_matrix(self, parameter: Array) -> dict[str, Tree]:
        """`grams` and `bases` have a matrix for each axis, or None if it is not rotated."""

        def squares() -> list[Array | None]:
            return [
                np.zeros_like(parameter, shape=(n, n)) if 1 < n <= self.max_precond_dim else None
                for n in parameter.shape
            ]

        moments = make_buffers(parameter, "exp_avg", "exp_avg_sq")
        return moments | {"grams": squares(), "bases": squares()}

    def _update_matrix(
        self, gradient: Array, state: dict[str, Tree], parameter: Array, lr: float, step: Step
    ) -> tuple[Array, dict[str, Tree]]:
        (beta1, beta2), bases = self.betas, list(state_entry(self, state, "bases"))
        is_first = step == 0
        # The first gradient is left out of the moments. In its own eigenbasis all but a diagonal
        # of it is rounding error, which Adam would blow up to full steps.
        counted = np.where(is_first, 0, gradient)
        mean = flushed(moving_average(state["exp_avg"], counted, beta1))
        rotated = _rotated(counted, bases)
        square = flushed(moving_average(state["exp_avg_sq"], np.square(rotated), beta2))
        first, second = (
            1 - float64_scalar(beta) ** np.maximum(float64_scalar(step), 1) for beta in self.betas
        )
        denominator = np.sqrt(square * weak_scalar(1 / second)) + weak_scalar(self.eps)
        normalized = _rotated(mean, bases) * weak_scalar(1 / first) / denominator
        direction = _rotated(normalized, bases, back=True)
        direction = add_weight_decay(direction, parameter, self.weight_decay)
        update = np.where(is_first, 0, -lr * direction)
        grams = [
            None if old is None else flushed(moving_average(old, _gram(gradient, axis), beta2))
            for axis, old in enumerate(state["grams"])
        ]

        def renewed() -> tuple[Array, list[Array | None]]:
            return _cond(
                is_first,
                lambda: (square, [None if gram is None else _eigenvectors(gram) for gram in grams]),
                lambda: _power_iteration(square, grams, bases),
            )

        is_due = np.remainder(step, self.precondition_frequency) == 0
        square, bases = _cond(is_due, renewed, lambda: (square, bases))
        return update, {"exp_avg": mean, "exp_avg_sq": square, "grams": grams, "bases": bases}


def _cond(
    holds: object, if_true: Callable[[], ResultT], if_false: Callable[[], ResultT]
) -> ResultT:
    """`lg.cond`, but a plain `if` in eager code, where `cond` would trace both branches."""
    if isinstance(holds, Traced):
        return cond(holds, if_true, if_false)
    return if_true() if holds else if_false()


def _rotated(x: Array, bases: list[Array | None], back: bool = False) -> Array:
    """`x` in the coordinates of each axis's basis, or `back` from them."""
    for axis, basis in enumerate(bases):
        if basis is not None:
            x = np.moveaxis(np.tensordot(x, basis, (axis, int(back))), -1, axis)
    return x


def _gram(x: Array, axis: int) -> Array:
    others = [other for other in range(x.ndim) if other != axis]
    return np.tensordot(x, x, (others, others))


def _eigenvectors(gram: Array) -> Array:
    """The eigenvectors by falling eigenvalue. `eigh` must not get NaN, which a step that is
    about to be skipped may hold.
    """
    return np.linalg.eigh(np.nan_to_num(gram))[1][:, ::-1]


def _power_iteration(
    square: Array, grams: list[Array | None], bases: list[Array | None]
) -> tuple[Array, list[Array | None]]:
    """The second moment and the bases after one step of orthogonal iteration.

    QR moves column k towards the eigenvector of the k-th largest eigenvalue. So the columns are
    first sorted by their estimated eigenvalues, and the second moment is permuted to match.
    """
    renewed = list(bases)
    for axis, (gram, basis) in enumerate(zip(grams, bases, strict=True)):
        if gram is not None:
            image = gram @ basis
            order = _argsort_descending(np.sum(basis * image, axis=0))
            square = np.take(square, order, axis)
            renewed[axis] = np.linalg.qr(np.take(image, order, 1))[0]
    return square, renewed


def _argsort_descending(values: Array) -> Array:
    """A stable `argsort(-values)` by counting, since compiled code returns to Python to sort."""
    positions = np.arange(len(values))
    ties = (values == values[:, None]) & (positions < positions[:, None])
    ranks = np.sum((values > values[:, None]) | ties, axis=1)
    return np.argmax(ranks == positions[:, None], axis=1)
