"""Lowerings of factorisations and solves. A factorisation never raises: it gives a flag for each
matrix, which a later `check` node tests."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..accelerator.evaluation import Lowering, simple


def _lu(x: Tensor) -> Sequence[Tensor]:
    factors, pivots, info = torch.linalg.lu_factor_ex(x)
    return factors, pivots.long() - 1, info == 0


def _lu_solve(factors: Tensor, pivots: Tensor, right: Tensor, *, transpose: bool) -> Tensor:
    pivots = pivots.clamp(0, factors.shape[-1] - 1).int() + 1
    factors = factors.conj_physical() if transpose else factors
    return torch.linalg.lu_solve(factors, pivots, right, adjoint=transpose).resolve_conj()


def _triangular_solve(matrix: Tensor, right: Tensor, *, lower: bool, unit_diagonal: bool) -> Tensor:
    return torch.linalg.solve_triangular(
        matrix, right, upper=not lower, unitriangular=unit_diagonal
    )


def _cholesky(x: Tensor) -> Sequence[Tensor]:
    factor, info = torch.linalg.cholesky_ex(x)
    # As in NumPy, NaN passes through and is no failure.
    has_nan = x.tril().isnan().flatten(-2).any(-1)
    return torch.where(has_nan[..., None, None], torch.nan, factor), (info == 0) | has_nan


def _with_success(function: Callable[..., Sequence[Tensor]]) -> Lowering:
    """The lowering for a PyTorch function that raises on failure. The error does not say which
    matrix failed, so all flags are then false."""

    def lower(x: Tensor, **params: bool) -> Sequence[Tensor]:
        try:
            results, succeeded = function(x, **params), True
        except torch.linalg.LinAlgError:
            results, succeeded = function(torch.zeros_like(x), **params), False
        flags = torch.full(x.shape[:-2], succeeded, device=x.device)
        return [*(result.resolve_conj() for result in results), flags]

    return simple(lower)


LOWERINGS: dict[str, Lowering] = {
    "lu": simple(_lu),
    "lu_solve": simple(_lu_solve),
    "triangular_solve": simple(_triangular_solve),
    "cholesky": simple(_cholesky),
    "eigh": _with_success(lambda x, *, lower: torch.linalg.eigh(x, "L" if lower else "U")),
    "eig": _with_success(torch.linalg.eig),
    "svd": _with_success(torch.linalg.svd),
    "qr": simple(torch.linalg.qr),
}
