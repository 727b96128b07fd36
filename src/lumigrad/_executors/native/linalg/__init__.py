"""Factorisations and solves in native code: generated for small matrices and for substitution,
and otherwise by calls to LAPACK."""

from .lowering import LOWERINGS, fits_lapack

__all__ = ["LOWERINGS", "fits_lapack"]
