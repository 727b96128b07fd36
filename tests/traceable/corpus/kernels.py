"""Loops over arrays, in the manner of benchmark suites and of textbooks on linear algebra."""

import numpy as np

RNG = np.random.default_rng(1)
A0, B0 = RNG.random((6, 6)), RNG.random((6, 6))


def _matrix(p, n=4):
    A = np.fromfunction(lambda i, j: 1 / (1 + i + j), (n, n))
    A[np.diag_indices(n)] += p[0]
    A[0, 1] = A[1, 0] = 0.3 * p[1]
    return A


def _jacobi(steps, A, B):
    for _ in range(steps):
        B[1:-1, 1:-1] = 0.2 * (A[1:-1, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:] + A[2:, 1:-1])
        A[1:-1, 1:-1] = 0.2 * (B[1:-1, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:] + B[:-2, 1:-1])


def jacobi_with_a_plain_partner(p):
    A = A0 ** p[0] + p[1]
    _jacobi(3, A, B0.copy())
    return A


def fdtd(p):
    nx, ny = 5, 6
    ex = np.fromfunction(lambda i, j: i * (j + 1) / nx, (nx, ny), dtype=np.float64)
    ey, hz = np.zeros_like(ex), np.empty((nx, ny), dtype=ex.dtype)
    hz.fill(0.1)
    for t in range(3):
        ey[0, :] = np.sin(p[0] * t)
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * p[1] * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


def cholesky_by_columns(p):
    A = _matrix(p)
    L = np.zeros_like(A)
    for j in range(len(A)):
        L[j][j] = np.sqrt(A[j, j] - np.dot(L[j, :j], L[j, :j]))
        for i in range(j + 1, len(A)):
            L[i][j] = (A[i, j] - sum(L[i][k] * L[j][k] for k in range(j))) / L[j][j]
    return L


def gram_schmidt(p):
    A = np.array(_matrix(p), dtype=float)
    Q, R = np.zeros(A.shape), np.zeros((4, 4), dtype=A.dtype)
    for k in range(4):
        R[k, k] = np.linalg.norm(A[:, k])
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, 4):
            R[k, j] = Q[:, k].dot(A[:, j])
            A[:, j] -= Q[:, k] * R[k, j]
    return Q + R


def householder(p):
    R = _matrix(p)
    Q = np.identity(4)
    for k in range(3):
        v = R[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        H = np.eye(4)
        H[k:, k:] -= 2 * np.outer(v, v) / (v @ v)
        Q, R = Q.dot(H), H.dot(R)
    return Q


def elimination_with_pivoting(p):
    M = np.hstack([_matrix(p)[::-1], np.arange(1.0, 5.0).reshape(-1, 1)])
    for k in range(4):
        pivot = k + np.argmax(np.abs(M[k:, k]))
        if pivot != k:
            M[[k, pivot]] = M[[pivot, k]]
        for row in M[k + 1 :]:
            row -= row[k] / M[k, k] * M[k]
    x = np.zeros(4)
    for i in reversed(range(4)):
        x[i] = (M[i, -1] - M[i, i + 1 : 4] @ x[i + 1 :]) / M[i, i]
    return x


def conjugate_gradients(p):
    A, b = _matrix(p), np.ones(4)
    x = np.zeros(4)
    r = b - A.dot(x)
    d = np.copy(r)
    for _ in range(3):
        Ad = A @ d
        old = r.dot(r)
        alpha = old / np.dot(d, Ad)
        x += alpha * d
        r -= alpha * Ad
        d = r + r.dot(r) / old * d
    return x


def levinson_durbin(p):
    r = np.asarray([np.exp(-p[0] * k) * np.cos(p[1] * k) for k in range(1, 5)]) / 2
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


def correlation_matrix(p):
    data = np.array(A0)
    data[:, 0] **= p[0]
    data.T[1] += p[1] * data[:, 2]
    deviation = data.std(axis=0)
    deviation[deviation <= 0.01] = 1.0
    data -= data.mean(axis=0)
    data /= np.sqrt(len(data)) * deviation
    corr = np.eye(6, dtype=data.dtype)
    for i in range(5):
        corr[i + 1 :, i] = corr[i, i + 1 :] = data[:, i] @ data[:, i + 1 :]
    return corr


def convolution_layer(p):
    image = np.arange(32.0).reshape(1, 4, 4, 2) / 32
    weights = np.full((2, 2, 2, 3), p[0]) * np.array([1, p[1], p[2]])
    output = np.ndarray((1, 3, 3, 3), dtype=np.float64)
    for i in range(3):
        for j in range(3):
            window = image[:, i : i + 2, j : j + 2, :, np.newaxis]
            output[:, i, j, :] = np.sum(window * weights[np.newaxis], axis=(1, 2, 3))
    return np.maximum(output, 0, out=output)


def finite_elements(p):
    nodes = np.linspace(0, 1, 6) ** p[1]
    K, f = np.zeros((6, 6)), np.zeros(6)
    for e in range(5):
        dofs = [e, e + 1]
        h = nodes[e + 1] - nodes[e]
        k = (1 + p[0] * nodes[e]) / h
        K[np.ix_(dofs, dofs)] += np.array([[k, -k], [-k, k]])
        np.add.at(f, dofs, h / 2)
    u = np.zeros(6)
    u[1:-1] = np.linalg.solve(K[1:-1, 1:-1], f[1:-1])
    return u


def recursive_filter(p):
    alpha = np.float64(p[0])
    a = np.exp(-alpha)
    y = np.empty(A0.shape)
    y[:, 0] = A0[:, 0]
    for j in range(1, 6):
        y[:, j] = (1 - a) * A0[:, j] + a * y[:, j - 1]
    y.flat[::7] = p[1]
    y.shape = (4, 9)
    return y
