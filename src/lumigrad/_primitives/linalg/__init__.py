"""Factorisations and solves of stacks of matrices.

No primitive here raises. One that can fail also gives a flag for each matrix, and the function that
binds it adds a `check`. Equal factorisations are therefore merged, and can move out of loops.
"""

from .cholesky import cholesky, cholesky_p
from .degenerate import undefined_if_read_p
from .determinants import cofactors_p, det_p, slogdet_p
from .eigen import eig, eig_p
from .matrices import LinAlgError, adjoint, transposed
from .orthogonal import pseudo_inverse_p, qr_p
from .solving import (
    factorize_p,
    inverse,
    lu,
    lu_p,
    lu_solve,
    lu_solve_p,
    solve,
    solve_p,
    solver,
    triangular_solve,
    triangular_solve_p,
)
from .spectral import eigh, eigh_p, known_svd_p, svd, svd_p

__all__ = [
    "LinAlgError",
    "adjoint",
    "cholesky",
    "cholesky_p",
    "cofactors_p",
    "det_p",
    "eig",
    "eig_p",
    "eigh",
    "eigh_p",
    "factorize_p",
    "inverse",
    "known_svd_p",
    "lu",
    "lu_p",
    "lu_solve",
    "lu_solve_p",
    "pseudo_inverse_p",
    "qr_p",
    "slogdet_p",
    "solve",
    "solve_p",
    "solver",
    "svd",
    "svd_p",
    "transposed",
    "triangular_solve",
    "triangular_solve_p",
    "undefined_if_read_p",
]
