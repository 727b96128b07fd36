"""Lowerings of factorisations and solves. XLA reports a failure by results of NaN."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import linalg

from ..accelerator.evaluation import Lowering, simple


def _has_nan(x: Array) -> Array:
    return jnp.isnan(x).any((-2, -1))


def _lu(x: Array) -> Sequence[Array]:
    factors, pivots, _ = lax.linalg.lu(x)
    return factors, pivots.astype(np.int64), (jnp.diagonal(factors, 0, -2, -1) != 0).all(-1)


def _lu_solve(factors: Array, pivots: Array, right: Array, *, transpose: bool) -> Array:
    solver = jnp.vectorize(
        lambda a, p, b: linalg.lu_solve((a, p), b, trans=int(transpose)),
        signature="(n,n),(n),(n,k)->(n,k)",
    )
    return solver(factors, jnp.clip(pivots, 0, factors.shape[-1] - 1).astype(np.int32), right)


def _cholesky(x: Array) -> Sequence[Array]:
    factor = jnp.tril(lax.linalg.cholesky(x, symmetrize_input=False))
    return factor, ~_has_nan(factor) | _has_nan(jnp.tril(x))


def _eigh(x: Array, *, lower: bool) -> Sequence[Array]:
    vectors, values = lax.linalg.eigh(x, lower=lower, symmetrize_input=False)
    return values, vectors, ~_has_nan(vectors)


def _eig(x: Array) -> Sequence[Array]:
    values, vectors = jnp.linalg.eig(x)
    return values, vectors, ~_has_nan(vectors)


def _svd(x: Array, *, full_matrices: bool) -> Sequence[Array]:
    left, values, right = jnp.linalg.svd(x, full_matrices)
    return left, values, right, ~_has_nan(left)


LOWERINGS: dict[str, Lowering] = {
    "lu": simple(_lu),
    "lu_solve": simple(_lu_solve),
    "triangular_solve": simple(
        lambda matrix, right, **form: lax.linalg.triangular_solve(
            matrix, right, left_side=True, **form
        )
    ),
    "cholesky": simple(_cholesky),
    "eigh": simple(_eigh),
    "eig": simple(_eig),
    "svd": simple(_svd),
    "qr": simple(jnp.linalg.qr),
}
