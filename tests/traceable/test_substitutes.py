"""Each substitute gives the original's value, and the gradient of finite differences."""

import cmath
import math

import numpy as np
import pytest
import scipy
from scipy import (
    fft,
    fftpack,
    integrate,
    interpolate,
    linalg,
    ndimage,
    signal,
    sparse,
    special,
    stats,
)
from scipy.sparse.linalg import eigsh, spsolve
from scipy.spatial import distance

import lumigrad as lg
from lumigrad._core.substituted import SUBSTITUTED, has_substitute

RNG = np.random.default_rng(0)
# In a case, `a` is a traced 4×4 matrix with a heavy diagonal, `v` a traced vector of 4, and `s` a
# traced number. All three lie between 0 and 1 off that diagonal. Capitals are plain.
START = np.concatenate(
    [(RNG.uniform(0.1, 0.9, (4, 4)) + 3 * np.eye(4)).ravel(), [0.2, 0.8, 0.5, 0.35, 0.6]]
)
NAMES = {
    **{module.__name__.rpartition(".")[2]: module for module in (cmath, math, fft, integrate)},
    **{module.__name__.rpartition(".")[2]: module for module in (linalg, signal, sparse, special)},
    "np": np,
    "interpolate": interpolate,
    "G": np.array([0.0, 0.3, 0.45, 1.0]),
    "fftpack": fftpack,
    "ndimage": ndimage,
    "as_strided": np.lib.stride_tricks.as_strided,
    "stats": stats,
    "distance": distance,
    "spsolve": spsolve,
    "eigsh": eigsh,
    "SOS": signal.butter(3, 0.3, output="sos"),
    "M": RNG.normal(size=(5, 6)),
    "X": np.array([-1.0, 0.0, 0.3, 1.0, 2.5, np.inf]),
    "K": np.array([-1, 0, 1, 1.5, 3, 5, 7]),
    "S": sparse.random(4, 4, 0.5, "csr", random_state=1) + 2 * sparse.identity(4),
    "LONG": sparse.diags([-1.0, 3.0, -0.5], [-1, 0, 2], (420, 420), "csc"),
}

GROUPS = {
    "python": """
        [math.sin(s), math.atan2(s, v[0]), math.log(s, 3), math.log(v[1]), math.pow(s, v[0])]
        [math.asin(s), math.acos(s), math.atanh(s), math.acosh(1 + s), math.log1p(s), math.cbrt(s)]
        [math.erf(s), math.erfc(s), math.gamma(s), math.lgamma(s), math.fmod(7 * s, v[1])]
        [math.hypot(*v), math.dist(v, a[0]), math.copysign(s, -1), s * math.isfinite(s)]
        [math.fsum([1e16, s, -1e16]), s * math.isclose(s, 0.6, rel_tol=0.1), math.degrees(s)]
        [float(s), a.item(5), a.item(1, 2), v[:1].item(), *v.tolist(), np.float64(s)]
        [cmath.exp(1j * s), cmath.sqrt(-s), cmath.log(complex(s, v[0])), cmath.rect(s, v[0])]
        cmath.phase(complex(s, 1)), list(map(float, v))
    """,
    "numpy": """
        np.array([[s, 1], v[:2]]), np.asarray([v, v]), np.asanyarray(a), np.array(s, ndmin=2)
        np.ascontiguousarray(a.T), np.asfortranarray(a).ravel("K"), np.copy([s, 1]), np.double(v)
        np.full((2, 2), s), np.full_like(M, s), np.full(4, v), np.arange(s, 3.3, v[1])
        np.r_[s, v, 0:2, 0:1:3j], np.r_["0,2", v, v], np.r_["1,2,0", v, v], np.r_["-1", a, a]
        np.c_[v, a, [1, 2, 3, 4]], np.c_[s, 1]
        np.exp([s, 1]), np.sum([v, v], axis=0), np.diag([s, 2]), np.linalg.inv([[s, 1], [0, 2]])
        np.interp(0.4, [0, 1], [s, 2]), np.dot([s, 1], [2, s]), np.fft.fft([s, 1, 0])
        np.vectorize(lambda x, y: x * y if x > 0.4 else y)(v, y=M[:2, :1])
        np.vectorize(lambda x: (x * s, x + 1))([1.0, 2.0])
        np.vectorize(lambda x, y: x @ y, signature="(n),(n)->()")(a, v)
        np.vectorize(lambda p, x: p[0] * x, excluded={0}, otypes=[float])(v, [1, 2])
        np.piecewise(M, [M < 0], [lambda x: s * x, 1.0]), np.apply_along_axis(lambda x: s * x, 0, M)
    """,
    "more numpy": """
        np.fromiter((x * x for x in v), float), [i[0] * x for i, x in np.ndenumerate(a)]
        np.asarray_chkfinite([s, 1]), as_strided(a, (2, 2, 3), (32, 8, 40))
        np.polynomial.polynomial.polyval(M, v), np.polynomial.chebyshev.chebval(v, a)
        np.polynomial.legendre.legval(v, a, tensor=False), np.polynomial.legendre.legval(s, [1, 2])
        np.random.default_rng(0).normal(v, s), np.random.RandomState(1).uniform(s, 2, size=3)
        s * (type(v) is np.ndarray) * (type(s) is np.float64) * (type(np.ones(1)) == np.ndarray)
    """,
    "images": """
        [ndimage.convolve(M, a[:3], mode=m, cval=2) for m in ("constant", "nearest", "reflect")]
        [ndimage.correlate(a, M[:2, :3], mode=m, origin=(-1, 1)) for m in ("mirror", "wrap")]
        ndimage.convolve1d(a, v, 0, origin=1)
        ndimage.correlate1d(a, [1, 2], output=np.ones((4, 4)))
        ndimage.sobel(a), ndimage.prewitt(a, 0, mode=("wrap", "constant"), cval=s)
        ndimage.laplace(a, mode="wrap"), ndimage.uniform_filter(a, (2, 3))
        ndimage.gaussian_filter(M, s), ndimage.gaussian_filter(a, (1.5, 0), order=1)
    """,
    "solves": """
        linalg.solve(a, v), linalg.solve(a, a.T, transposed=True), linalg.solve(a + 1j * a.T, v)
        [linalg.solve(a, v, lower, assume_a=k) for k in ("sym", "pos") for lower in (False, True)]
        linalg.solve(a + 1j * np.triu(a, 1), v, assume_a="her"), linalg.inv(a), linalg.det(a)
        [linalg.solve_triangular(a + 0.1j, v, t, low) for t in (0, "T", 2) for low in (False, True)]
        linalg.solve_triangular(a, a, unit_diagonal=True), linalg.solve_triangular(M[:4, :4], v)
        linalg.cholesky(a), linalg.cholesky(a, lower=True), linalg.cholesky(a + 1j * np.triu(a, 1))
        [linalg.cho_solve(linalg.cho_factor(a, lower), a) for lower in (False, True)]
        linalg.cho_solve(linalg.cho_factor(M[:4] @ M[:4].T), v), linalg.lu_factor(a[::-1])
        [linalg.lu_solve(linalg.lu_factor(a[::-1] + 1j * a), v, trans) for trans in range(3)]
        linalg.lu_solve(linalg.lu_factor(M[:4, :4]), a)
        linalg.solve_banded((2, 1), a + [[0], [3], [0], [0]], v)
        linalg.solve_banded((1, 1), M[:3, :4], a)
        linalg.solve_banded((1, 1), np.outer([s, 3, v[0]], np.ones(70)), np.linspace(0, s, 70))
    """,
    "matrices": """
        linalg.expm(a / 10), linalg.expm(5 * (a - a.T) - 2 * a), linalg.expm(1j * a)
        linalg.expm(np.stack([0 * a, a, -9 * a]))
        linalg.block_diag(a, s, [1, 2], v), linalg.toeplitz(v), linalg.toeplitz(v, M[0])
        linalg.circulant(v), linalg.norm(a, 1), linalg.svdvals(a), linalg.svd(a[:3])[1]
        linalg.eigvalsh(a, lower=False), linalg.eigh(a, a.T)[1] ** 2
        linalg.lstsq(a[:, :2], v), linalg.pinv(a[:3]), linalg.qr(a)
        linalg.qr(a[:, :2], mode="economic"), np.sort(abs(linalg.eigvals(a)))
        linalg.eigh(a, subset_by_index=[1, 2])[0]
    """,
    "special": """
        special.logsumexp(a), special.logsumexp(1000 * a, 0, keepdims=True)
        special.logsumexp([s, 1])
        special.logsumexp(a, 1, v - 0.5, return_sign=True)
        special.logsumexp(a, (0, 1), b=[0, 1, 1, 0])
        special.logsumexp(a + [0, -np.inf, 0, 0], axis=0)
        special.softmax(a), special.softmax(a, 1), special.log_softmax(a, 0)
        special.polygamma(1, v), special.polygamma([0, 2], s)
    """,
    "fft": """
        fft.fft(v, 6, norm="ortho"), fft.ifft(a, axis=0), fft.irfft(fft.rfft(v), workers=1)
        fft.fft2(a), fft.rfftn(a, s=[6]), fft.irfft2(a + 1j), fft.ifftn(a, axes=0), fft.hfft(v)
        [fft.dct(v, kind) for kind in (1, 2, 3, 4)], fft.idst(a, 3, 6, 0, "ortho")
        fftpack.fft(v, 3), fftpack.ifft2(a), fftpack.fftn(a, (2, 3))
        fft.dctn(a, norm="ortho"), fft.idstn(a, s=[3], axes=[0]), fft.idct(v + 1j * s)
    """,
    "integrate": """
        integrate.trapezoid(a, v, axis=0), integrate.trapezoid([s, 1], dx=s)
        integrate.cumulative_trapezoid(a, dx=s)
        integrate.cumulative_trapezoid(a, a.T, axis=0, initial=0)
        [integrate.simpson(a.ravel()[:n], dx=s) for n in range(1, 7)]
        [integrate.simpson(M[:, :n], x=np.cumsum(a)[:n]) for n in range(2, 7)]
        integrate.simpson(a, x=np.cumsum(a, 0), axis=0)
    """,
    "distance": """
        [distance.cdist(a, M[:, :4], m) for m in ("sqeuclidean", "cityblock", "chebyshev")]
        [distance.cdist(a, M[:, :4], m) for m in ("cosine", "seuclidean", "mahalanobis")]
        [distance.cdist(a, M[:, :4], m, w=v) for m in ("canberra", "braycurtis", "correlation")]
        distance.cdist(a, a), distance.cdist(a, a, "minkowski", p=3, w=v), distance.pdist(a)
        distance.cdist(a, a, lambda x, y: x @ y), distance.cdist(a, a, out=np.empty((4, 4)))
        distance.squareform(distance.pdist(a)), distance.squareform(distance.cdist(a, a))
    """,
    **{
        f"signal {mode}": f"""
            signal.convolve(M, a, "{mode}"), signal.convolve(v, M[0], "{mode}", "fft")
            signal.fftconvolve(a[:3], M, "{mode}"), signal.fftconvolve(a, a[:1, :2] * 1j, "{mode}")
            signal.fftconvolve(M[:4], a[:, :3], "{mode}", axes=1)
            signal.correlate(M[0], v + 1j * s, "{mode}"), signal.correlate(v[:3], M[0], "{mode}")
            [signal.convolve2d(M, a[:3], "{mode}", edge, 2.0) for edge in ("fill", "wrap", "symm")]
            [signal.correlate2d(M, a[:3], "{mode}", edge) for edge in ("fill", "wrap", "symm")]
            signal.convolve2d(a[:2, :3], M, "{mode}"), signal.correlate2d(a[:2, :3], M, "{mode}")
        """
        for mode in ("full", "same", "valid")
    },
    "ufunc methods and draws": """
        np.maximum.reduce([v, a[0], G]), np.add.accumulate([s, 1]), np.multiply.outer([s, 1], G)
        np.emath.sqrt(v - 0.4), np.emath.log(v), np.emath.arcsin(2.1 * v), np.require(a, float, "F")
        np.random.default_rng(0).permutation(a), np.random.RandomState(0).choice(v, 3, False)
        [r.choice(v, 9, p=v / sum(v)) for r in (np.random.default_rng(0), np.random.RandomState(0))]
    """,
    "matrix equations": """
        linalg.solve_sylvester(a, a[:2, :2], M[:4, :2]), linalg.sqrtm(a), linalg.sqrtm(a + 1j)
        linalg.solve_continuous_lyapunov(a + 1j * a.T, a), linalg.solve_discrete_lyapunov(a / 9, a)
        linalg.solve_discrete_are(a / 4, M[:4, :2] * s, a + a.T, np.diag(v[:2]))
        linalg.solve_continuous_are(-a, v[:, None], np.eye(4), s)
        linalg.eigh_tridiagonal(v, a[0, 1:])[1] ** 2, np.sort(abs(linalg.eig(a)[0]))
        linalg.eigh_tridiagonal(v, G[1:], True, "i", (0, 1))
    """,
    "waves": """
        [f([0, 1, 2.5], 3 * s - np.array([[0], [4]])) for f in (special.hankel1, special.hankel2)]
        [special.spherical_jn([0, 1, 4], [[s], [-s], [0 * s], [s / 999]], d) for d in (False, True)]
        [special.spherical_yn([0, 1, 2], [[s], [-3 * s]], d) for d in (False, True)]
        special.eval_legendre([0, 1, 5, 2], v), special.kv(1.3, v), special.iv(2, v), special.y0(s)
    """,
    "interpolation": """
        interpolate.interp1d(v, a, fill_value="extrapolate")(M[:2]), interpolate.interp1d(G, G)(s)
        interpolate.interp1d(G, a, "cubic", 0, bounds_error=False, fill_value=(1, 2))(M[0])
        interpolate.interp1d(G, M[:2, :4], "cubic")(v), interpolate.PchipInterpolator(G, G**2)(v)
        [interpolate.CubicSpline(np.cumsum(v)[:n], a[:n])(M[0]) for n in (2, 3, 4)]
        interpolate.CubicSpline(G, a, 1, "natural")(v, 1), interpolate.CubicSpline(G, G**3)(s, 2)
        interpolate.CubicSpline(G, v, bc_type=((1, s), (2, 3.0)), extrapolate=False)(X[:-1])
        interpolate.RegularGridInterpolator((G, -G), a, "linear", False, None)(M[:, :2])
        interpolate.RegularGridInterpolator((G, G), M[:4, :4])((v, s))
    """,
    "smoothing": """
        signal.filtfilt(v[:2], [2, s, 0.1], a.ravel()), signal.hilbert(a), signal.hilbert(a, 5, 0)
        [signal.filtfilt(G, [1, s], a, 0, kind, 2) for kind in ("even", "constant", None)]
        [signal.savgol_filter(a.ravel(), 5, 2, 1, s, mode=m) for m in ("interp", "mirror")]
    """,
    "sections and spectra": """
        signal.sosfilt(SOS, a), signal.sosfilt(SOS, a, 0, np.stack([a[:2], a[2:]]))
        signal.sosfiltfilt(SOS, a.ravel()), signal.sosfiltfilt([*v[:3], 1, s, 0.1], a, 0, "even", 2)
        signal.detrend(a), signal.detrend(a, 0, "constant"), signal.freqz(v, [2, s], 5)
        signal.freqz(v, worN=G, fs=3), signal.freqz([1], v, 4, True, fs=s)
        signal.welch(a.ravel(), s, nperseg=6), signal.welch(a, 2, v, None, 1, 7, "linear", axis=0)
        signal.welch(a[0] + 1j * v, nperseg=3, detrend=False, scaling="spectrum", return_onesided=0)
        signal.cont2discrete((-a, v[:, None], np.eye(4), np.zeros((4, 1))), s)
        signal.periodogram(a, 3), signal.periodogram(a, s, "hamming", 3, axis=0)
    """,
    "fits": """
        tuple(stats.linregress(G, v)), stats.linregress(v, a[0]).intercept_stderr
        np.polynomial.polynomial.polyfit(v, a, 2), np.polynomial.polynomial.polyfit(G, v, 1, w=v)
        [interpolate.splev(M, interpolate.splrep(np.cumsum(a), a.ravel()), n) for n in (0, 1)]
        interpolate.splev(2 * v - 0.5, interpolate.splrep(G, M[0, :4], k=2))
        np.poly(v), np.poly(a), np.poly([s + 1j, s - 1j, 2]), np.poly([s + 1j, 2])
        np.ones(np.broadcast(a, v).shape) * s, [x * y for x, y in np.broadcast(v, [[1], [2]])]
    """,
    "eigenproblems": """
        linalg.eigvals(a + np.diag(G * 9), np.diag(v)), linalg.eig(a + a.T, np.diag(v))
        [eigsh(a + a.T - 8 * np.eye(4), 2, which=which)[0] for which in ("LM", "SM", "LA", "SA")]
        eigsh(sparse.diags(v) + S + S.T, 2, sparse.diags(1 + G), 3.0)[0]
        eigsh(sparse.diags(9 * v) + S + S.T, 2)[1] ** 2
    """,
    "sparse blocks": """
        (s * S)[[2, 0], :][:, 1:].toarray(), (s * S)[np.ix_([1, 3], [1, 1])].toarray()
        (s * S)[1, 1], (s * S)[0].toarray(), (s * sparse.csr_array(S))[G > 0.1].toarray()
    """,
    **{
        f"further stats {m}": f"""
            stats.halfnorm.{m}(X, -0.1, s), stats.cauchy.{m}(X, s, v[1]), stats.laplace.{m}(X, s)
            stats.halfcauchy.{m}(X, -0.1, s), stats.logistic.{m}(X, s), stats.gumbel_r(s).{m}(G)
            stats.weibull_min.{m}(X[:-1], 1 + s, scale=v[1]), stats.chi2.{m}(X[:-1], 3, 0, s)
            stats.rayleigh.{m}(X[:-1], 0, s), stats.invgamma.{m}(X[:-1], 2, 0, s)
        """
        for m in ("logpdf", "cdf", "logsf")
    },
    "quantiles": """
        stats.norm.ppf(X, s), stats.norm.isf(q=v), stats.lognorm.ppf(v, s), stats.expon.isf(v)
        stats.uniform.ppf(X, s), stats.logistic.isf(v), stats.gumbel_r.ppf(v), stats.gumbel_r.isf(v)
        stats.weibull_min.ppf(v, s), stats.weibull_min.isf(v, s), stats.skewnorm.logpdf(v, -s)
        stats.nbinom.logpmf(K, 5 * s, s), stats.nbinom.cdf(K, 3, s), stats.nbinom.sf(K, 3, s)
    """,
    "filters": """
        signal.lfilter(v, [2, s], M), signal.lfilter([1], a[0], M, axis=0), signal.lfilter(s, 2, v)
        signal.lfilter(v[:2], [1, s, 0.1], M[:4], zi=a[:, :2])
    """,
    "sparse": """
        S @ v, S.dot(a), v @ S, a @ S, S * v, sparse.csr_array(S) @ a, S.tocsc().T @ v
        (sparse.csr_array(S) * v).toarray(), (s * S - S / s).toarray(), (S * s).diagonal(1)
        spsolve(S, v), spsolve(S, a), spsolve(S + s * S.T, v), spsolve(LONG, np.repeat(v, 105))
        spsolve(s * LONG, np.ones(420)), (sparse.identity(4) - s * S) @ v, (s * S @ S).toarray()
        sparse.diags([v[1:], v], [-1, 0]).toarray(), sparse.diags([s, 2], [0, 1], (3, 4)) @ v
        sparse.diags(v) @ S @ v, sparse.spdiags(a[:2], [0, 1], 4, 4) * v, sparse.diags_array(v) @ a
        sparse.linalg.splu(S.tocsc()).solve(a, "T"), sparse.linalg.factorized((s * S).tocsc())(v)
        sparse.kron(S, sparse.diags(v)).toarray(), sparse.kron(a, S).toarray()
        sparse.coo_matrix((v, ([0, 0, 1, 2], [1, 1, 0, 2]))).toarray(), sparse.csr_array(a) @ v
    """,
    **{
        f"stats {method}": f"""
            stats.norm.{method}(X, s, v[1]), stats.norm(scale=s).{method}(x=v)
            stats.lognorm.{method}(X, s, scale=v[1]), stats.expon.{method}(X, -0.1, s)
            stats.t.{method}(X, 3, s - 0.6), stats.t.{method}(v, np.inf)
            stats.uniform.{method}(X, v[0], s)
            stats.gamma.{method}(X[:-1], a=2.5, scale=s), stats.beta.{method}(X, 2, 3, -v[0], 1 + s)
            stats.norm.{method}(np.floor(3 * v), scale=[[1], [-1]])
        """
        for method in ("pdf", "logpdf", "cdf", "sf", "logcdf", "logsf")
    },
    **{
        f"stats {method} of counts": f"""
            stats.poisson.{method}(K, 3 * s), stats.poisson(s, loc=1).{method}(K)
            stats.bernoulli.{method}(K, s), stats.binom.{method}(K, 5, s)
        """
        for method in ("pmf", "logpmf", "cdf", "sf")
    },
    "stats by shape": """
        stats.t.logpdf(X, 5 * s), stats.gamma.logpdf(X[:-1], 3 * s), stats.beta.pdf(v, 2 + s, s)
        stats.multivariate_normal.logpdf(M[:, :4], v, a), stats.multivariate_normal.pdf(v, cov=a)
        stats.multivariate_normal.logpdf(v, 1.0, s), stats.multivariate_normal(v, v).logpdf(a)
        stats.multivariate_normal(np.zeros(4), 2).pdf(a), stats.multivariate_normal(v, a).entropy()
    """,
}


def function_of(case):
    body = eval(f"lambda a, v, s: ({case})", dict(NAMES))
    return lambda p: body(p[:16].reshape(4, 4), p[16:20], p[20])


def as_reals(result):
    """One real vector of every number in a result."""
    flat = np.concatenate([np.ravel(leaf) for leaf in lg.tree.leaves(result)])
    return np.concatenate([flat.real, flat.imag]) if flat.dtype.kind == "c" else flat


@pytest.mark.parametrize("group", GROUPS)
def test_values_and_derivatives_are_the_originals(group):
    cases = [line.strip() for line in GROUPS[group].strip().splitlines()]
    functions = list(map(function_of, cases))
    direction = RNG.normal(size=START.shape)

    def checks(p):
        found = []
        for function in map(lg.traceable, functions):
            result, pullback = lg.vjp(lambda p, f=function: as_reals(f(p)), p)
            weights = np.where(np.isfinite(result), np.cos(np.arange(len(result))), 0)
            found.append((function(p), pullback(weights)[0] @ direction))
        return found

    compiled = lg.jit(checks, strict=True)
    for case, function, (value, slope) in zip(cases, functions, compiled(START), strict=True):
        with np.errstate(all="ignore"):
            expected = function(START)
            ahead, behind = (as_reals(function(START + h * direction)) for h in (1e-6, -1e-6))
            change = np.where(np.isfinite(ahead), ahead - behind, 0) / 2e-6
        for ours, theirs in zip(lg.tree.leaves(value), lg.tree.leaves(expected), strict=True):
            assert np.shape(ours) == np.shape(theirs), case
            assert np.asarray(ours).dtype == np.asarray(theirs).dtype, case
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, err_msg=case)
        expected_slope = change @ np.cos(np.arange(len(change)))
        np.testing.assert_allclose(slope, expected_slope, rtol=1e-5, atol=1e-6, err_msg=case)
    assert not any(guard in compiled.explain() for guard in ("converting to a plain", "float(x)"))


@pytest.mark.parametrize(
    "case",
    [
        "linalg.expm(a - a.T * s)",
        "spsolve(s * LONG, np.repeat(v, 105))[::100]",
        "spsolve(LONG, np.repeat(v, 105))[::100] ** 2",
        "signal.lfilter(v, [2, s], M[0])",
        "linalg.solve_discrete_are(a[:2, :2] / 4, v[:2, None], np.eye(2), s)",
        "linalg.lu_solve(linalg.lu_factor(a), v)",
    ],
)
def test_forward_mode_batches_and_second_derivatives(case):
    plain = function_of(f"np.sum(np.sin({case}))")
    traced, points = lg.traceable(plain), np.stack([START, 1.1 * START])
    np.testing.assert_allclose(lg.vmap(traced)(points), list(map(plain, points)), rtol=1e-10)
    lg.testing.check_grads(traced, (START,))
    step, slope = 1e-5 * START, lg.grad(traced)
    expected = (slope(START + step) - slope(START - step)) / 2e-5
    np.testing.assert_allclose(lg.jvp(slope, (START,), (START,))[1], expected, rtol=1e-5, atol=1e-7)


def test_single_precision_stays_single():
    cases = "linalg.expm(a), linalg.solve(a, v), special.logsumexp(a), fft.dct(v), v * math.sin(s)"
    function = function_of(cases)
    found = lg.jit(lg.traceable(function), strict=True)(START.astype(np.float32))
    for ours, theirs in zip(found, function(START.astype(np.float32)), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ("distance.cdist(a, a, 'jensenshannon')", "metric='jensenshannon'"),
        ("fft.fft(v, plan=1).real", "plan="),
        ("linalg.eigh(a, a, type=2)[0]", "type="),
        ("linalg.lu_factor(a[:3])[0]", "not square"),
        ("stats.multivariate_normal(v).cdf(v)", "cdf"),
        ("(s * S)[[0, 1], [1, 2]]", "an index"),
        ("stats.zipf.logpmf(2, 1 + s)", "zipf.logpmf"),
    ],
)
def test_what_a_substitute_lacks_is_refused_by_name(case, named):
    with pytest.raises(lg.TraceError, match=named):
        lg.grad(lg.traceable(function_of(f"np.sum({case})")))(START)


@pytest.mark.parametrize(
    ("case", "error"),
    [
        ("math.sqrt(s - 0.5)", ValueError),
        ("math.log(s - 0.5)", ValueError),
        ("linalg.solve(a, np.sqrt(v * (s - 0.5)))", ValueError),
        ("linalg.cholesky(a * (s - 0.5))", np.linalg.LinAlgError),
    ],
)
def test_a_replay_raises_what_the_original_would(case, error):
    function = function_of(case)
    compiled = lg.jit(lg.traceable(function), strict=True)
    compiled(START)
    for run in (function, compiled):
        with pytest.raises(error), np.errstate(all="ignore"):
            run(START / 2)


def test_every_listed_name_exists_and_is_known_to_errors():
    for module, names in SUBSTITUTED.items():
        entries = __import__(module, fromlist=["_"])
        assert all(hasattr(entries, name) and has_substitute(f"{module}.{name}") for name in names)
    assert has_substitute(f"{scipy.linalg.expm.__module__}.expm")
    assert has_substitute("scipy.stats.norm.logpdf")
    assert not any(map(has_substitute, ["scipy.linalg.logm", "scipy.stats.norm.fit", "int"]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_wrapper_is_advised_only_outside_it():
    def f(k):
        u = np.zeros(1)
        u[0] = k
        return u[0] + np.matrix([1.0]).__setitem__((0, 0), k)

    with pytest.raises(lg.TraceError, match=r"lg\.traceable"):
        lg.grad(f)(1.0)
    with pytest.raises(lg.TraceError, match="cut the derivative") as caught:
        lg.grad(lg.traceable(f))(1.0)
    assert "lg.traceable" not in str(caught.value)


def test_a_refusal_that_the_program_catches_gives_a_warning():
    def likelihood(k):
        try:
            return special.struve(0, k)
        except Exception:
            return 1e10 + k

    with pytest.warns(UserWarning, match="likelihood .* caught an error .*struve"):
        lg.grad(lg.traceable(likelihood))(1.0)
