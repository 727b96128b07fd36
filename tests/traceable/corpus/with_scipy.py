"""Likelihoods, implicit steps and signals, through SciPy."""

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy import integrate, signal, stats
from scipy.linalg import cho_factor, cho_solve, expm, solve_banded
from scipy.sparse.linalg import spsolve
from scipy.spatial.distance import cdist
from scipy.special import gammaln, logsumexp
from scipy.stats import multivariate_normal, norm, poisson

RNG = np.random.default_rng(4)
POINTS, VALUES = RNG.normal(size=(6, 2)), RNG.normal(size=6)
COUNTS = np.array([0, 2, 1, 4, 3, 0])
PRIOR = stats.gamma(2.0, scale=0.7)
STIFFNESS = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(8, 8), format="csr")


def gaussian_process(p):
    K = p[0] * np.exp(-0.5 * cdist(POINTS / p[1], POINTS / p[1], "sqeuclidean"))
    K[np.diag_indices_from(K)] += 0.1 * p[2]
    factor = cho_factor(K, lower=True)
    return -0.5 * VALUES @ cho_solve(factor, VALUES) - np.log(np.diag(factor[0])).sum()


def matern_prediction(p):
    scaled = np.sqrt(3) * cdist(POINTS * p[:2], POINTS * p[:2])
    K = (1 + scaled) * np.exp(-scaled) + 1e-2 * np.eye(6)
    L = la.cholesky(K[:4, :4], lower=True)
    V = la.solve_triangular(L, K[:4, 4:], lower=True)
    return K[4:, 4:] - V.T @ V


def gaussian_mixture(p):
    log_weights = np.log([0.3, 0.7])
    scores = np.empty((len(POINTS), 2))
    scores[:, 0] = multivariate_normal.logpdf(POINTS, mean=[p[0], 0], cov=p[1])
    scores[:, 1] = multivariate_normal([0, -1], [[2, 0.3 * p[2]], [0.3 * p[2], 1]]).logpdf(POINTS)
    return logsumexp(scores + log_weights, axis=1).sum()


def poisson_regression(p):
    rate = np.exp(POINTS @ np.asarray(p[:2]) / 3)
    posterior = poisson.logpmf(COUNTS, rate).sum() + PRIOR.logpdf(p[2]) - gammaln(p[2])
    return posterior + norm(0, p[2]).logpdf(p[:2]).sum()


def censored_regression(p):
    seen = VALUES > 0
    mean = POINTS @ p[:2]
    likelihood = np.zeros(6)
    likelihood[seen] = stats.t.pdf(VALUES[seen], 4 * p[2], loc=mean[seen])
    likelihood[~seen] = norm.cdf(0, mean[~seen], p[2])
    return np.log(likelihood)


def hidden_markov_chain(p):
    rates = np.array([[-p[0], p[0]], [p[1], -p[1]]])
    transition = expm(0.5 * rates)
    alpha = np.zeros((6, 2))
    for t, y in enumerate(VALUES):
        before = alpha[t - 1] if t else np.log([0.5, 0.5])
        for j, mean in enumerate([-p[2], p[2]]):
            alpha[t, j] = logsumexp(before + np.log(transition[:, j])) + norm.logpdf(y, mean)
    return logsumexp(alpha[-1])


def implicit_diffusion(p):
    n, r = 8, 0.5 * p[0]
    ab = np.zeros((3, n))
    ab[0, 1:] = ab[2, :-1] = -r
    ab[1] = 1 + 2 * r
    u = np.hanning(n)
    for _ in range(3):
        u[:] = solve_banded((1, 1), ab, u + 0.1 * p[1] * u * (1 - u))
    return u


def sparse_time_stepping(p):
    implicit = (sp.identity(8) + 0.5 * STIFFNESS).tocsc()
    u = np.linspace(0, 1, 8) ** 2
    for _ in range(3):
        u = spsolve(implicit, u - 0.1 * p[0] * (STIFFNESS @ u) + 0.1 * np.sin(p[1] * u))
    return STIFFNESS.dot(u)


def sparse_matrix_of_parameters(p):
    conductivity = 1 + p[0] * np.linspace(0, 1, 9)
    bands = [-conductivity[1:-1], conductivity[1:] + conductivity[:-1], -conductivity[1:-1]]
    A = sp.diags(bands, [-1, 0, 1]) + p[1] * STIFFNESS
    return spsolve(A.tocsr(), np.ones(8))


def structural_dynamics(p):
    K = la.block_diag([[2 * p[0], -1], [-1, 2]], p[1], np.eye(1))
    lu = la.lu_factor(np.eye(4) + 0.25 * K)
    u = np.ones(4)
    for _ in range(2):
        u = la.lu_solve(lu, u)
    return u * la.det(K) + la.inv(K)[0] + la.solve(K, u, assume_a="sym")


def blurred_image(p):
    axis = np.arange(-1, 2)
    kernel = np.exp(-np.add.outer(axis**2, p[1] * axis**2) / p[0])
    image = np.outer(VALUES, COUNTS)
    blurred = signal.convolve2d(image, kernel / kernel.sum(), mode="same", boundary="symm")
    return signal.fftconvolve(blurred[1], kernel[0], mode="valid")


def luminosity_distance(p):
    z = np.linspace(0, 2, 8)
    E = np.sqrt(0.3 * p[0] * (1 + z) ** 3 + 0.7 * p[1])
    distance = (1 + z) * integrate.cumulative_trapezoid(1 / E, z, initial=0)
    return distance / integrate.simpson(E, x=z) + integrate.trapezoid(E, dx=0.1)


def smoothed_by_a_filter(p):
    return signal.lfilter([p[0], 0.2], [1, -0.5 * p[1], 0.1], VALUES)
