"""The calls that `lg.traceable` makes follow traced values, for it to install and errors to name.

Besides these, it lets the other functions of these modules give proxies, and NumPy's take lists of
traced values.
"""

_DISTRIBUTIONS = (
    "norm multivariate_normal lognorm t gamma beta expon uniform poisson bernoulli binom "
    "halfnorm skewnorm cauchy halfcauchy laplace logistic gumbel_r weibull_min rayleigh chi2 "
    "invgamma nbinom"
)
_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"

# For each module, its names that have a substitute.
SUBSTITUTED: dict[str, list[str]] = {
    module: names.split()
    for module, names in {
        "builtins": "float complex type",
        "math": "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 "
        "log log2 log10 log1p sqrt cbrt pow hypot dist fabs copysign fmod fsum degrees radians "
        "erf erfc gamma lgamma isnan isinf isfinite isclose",
        "cmath": "sin cos tan sinh cosh tanh exp log sqrt phase rect",
        "numpy": "zeros ones empty full eye identity zeros_like ones_like empty_like full_like "
        "ndarray arange array asarray asanyarray ascontiguousarray asfortranarray copy "
        "r_ c_ mgrid ogrid float16 float32 float64 double single complex64 complex128 "
        "vectorize piecewise apply_along_axis fromiter ndenumerate asarray_chkfinite require "
        "poly poly1d matrix asmatrix broadcast",
        "numpy.lib.scimath": "sqrt log log2 log10 arcsin arccos arctanh",
        "numpy.random": "default_rng RandomState normal uniform choice permutation "
        "exponential lognormal multivariate_normal",
        "numpy.lib.stride_tricks": "as_strided",
        "numpy.polynomial.polynomial": "polyval polyfit",
        "numpy.polynomial.chebyshev": "chebval",
        "numpy.polynomial.legendre": "legval",
        "scipy.linalg": "solve solve_triangular cholesky cho_factor cho_solve lu_factor lu_solve "
        "solve_banded inv det expm block_diag eigh eigvalsh eigvals svd svdvals norm "
        "lstsq pinv qr toeplitz circulant eig eigh_tridiagonal sqrtm solve_sylvester "
        "solve_continuous_lyapunov solve_discrete_lyapunov solve_continuous_are solve_discrete_are",
        "scipy.interpolate": "interp1d CubicSpline RegularGridInterpolator splrep splev",
        "scipy.special": "logsumexp softmax log_softmax polygamma hankel1 hankel2 "
        "spherical_jn spherical_yn eval_legendre",
        "scipy.fft": f"{_TRANSFORMS} dct idct dst idst dctn idctn dstn idstn",
        "scipy.fftpack": "fft ifft fft2 ifft2 fftn ifftn",
        "scipy.ndimage": "convolve correlate convolve1d correlate1d laplace gaussian_filter "
        "gaussian_filter1d uniform_filter sobel prewitt map_coordinates",
        "scipy.stats": f"{_DISTRIBUTIONS} linregress",
        "scipy.sparse": "diags diags_array spdiags kron coo_array coo_matrix csc_array csc_matrix "
        "csr_array csr_matrix lil_array lil_matrix dok_array dok_matrix "
        "bmat block_array block_diag hstack vstack issparse isspmatrix",
        "scipy.sparse.linalg": "spsolve splu factorized cg bicgstab gmres eigsh",
        "scipy.spatial.distance": "cdist pdist squareform",
        "scipy.integrate": "trapezoid cumulative_trapezoid simpson odeint solve_ivp quad",
        "scipy.optimize": "bisect brenth brentq ridder fsolve root",
        "scipy.signal": "convolve convolve2d fftconvolve correlate correlate2d lfilter "
        "filtfilt sosfilt sosfiltfilt hilbert savgol_filter detrend welch periodogram freqz "
        "cont2discrete",
    }.items()
}
DISTRIBUTION_METHODS = (
    "pdf",
    "logpdf",
    "pmf",
    "logpmf",
    "cdf",
    "logcdf",
    "sf",
    "logsf",
    "ppf",
    "isf",
)

WRAP_IT = "Wrap the function in lg.traceable, which makes such calls follow traced values."


def has_substitute(name: str) -> bool:
    """Whether `lg.traceable` cures a call such as "np.asarray", "math.sin", "float",
    "scipy.linalg.expm" or "scipy.stats.norm.logpdf". A private part of the module's path, as in
    "scipy.linalg._matfuncs.expm", does not count."""
    *path, last = [part for part in name.split(".") if not part.startswith("_")] or [""]
    if path[:2] == ["scipy", "stats"] and last in DISTRIBUTION_METHODS:
        *path, last = path
    module = ".".join(["numpy" if part == "np" else part for part in path]) or "builtins"
    if module == "scipy.sparse" and last in ("dot", "matmul"):
        return True
    return last in SUBSTITUTED.get(module, ())
