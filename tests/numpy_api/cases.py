"""The table of cases: NumPy expressions whose free names are the inputs of `harness.INPUTS`.

Statements may come first, separated by semicolons. The last expression is the result.
"""

import numpy as np


def each(template, names):
    return [template.replace("$", name) for name in names.split()]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def since(version, cases):
    """Cases that an older NumPy cannot run, and so cannot judge."""
    return cases if np.lib.NumpyVersion(np.__version__) >= version else []


UFUNCS = [
    *each(
        "np.$(m)",
        "negative positive conjugate absolute fabs sign square reciprocal cbrt exp exp2 expm1 sin "
        "cos tan sinh cosh tanh arctan arcsinh floor ceil trunc rint deg2rad radians rad2deg "
        "degrees isnan isinf isfinite signbit logical_not modf frexp",
    ),
    *each("np.$(unit)", "sqrt log log2 log10 log1p arcsin arccos arctanh"),
    *each("special.$(m)", "erf erfc expit log_expit ndtr expm1 cbrt"),
    *each("special.$(unit)", "logit gammaln psi log1p"),
    *each("special.$(unit, positive)", "xlogy xlog1py betaln beta rel_entr"),
    *each("special.$(m)", "erfcx log_ndtr i0 i1 i0e i1e j0 j1"),
    *each("special.$(unit)", "gamma erfinv ndtri entr"),
    *each("special.$(1.5, positive)", "jv yv iv kv gammainc gammaincc"),
    *each("special.$(positive)", "y0 y1 k0 k1"),
    "special.betainc(2, [0.5, 1, 2, 3], unit), np.i0(m), np.i0(counts)",
    *each(
        "np.$(m, v)",
        "add subtract multiply divide floor_divide remainder fmod divmod maximum minimum fmax fmin "
        "copysign arctan2 hypot logaddexp logaddexp2 heaviside nextafter equal not_equal less "
        "less_equal greater greater_equal",
    ),
    *each("np.$(flags, v > 0)", "logical_and logical_or logical_xor add multiply maximum less"),
    *each(
        "np.$(whole, counts)",
        "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm floor_divide remainder "
        "fmod power divide minimum",
    ),
    *each("np.$(whole)", "invert bitwise_count absolute sign square floor isnan exp"),
    *each("np.$(positive, m)", "power float_power"),
    *lines("""
        np.arccosh(positive + 1)
        np.ldexp(m, counts), np.spacing(np.floor(m)), np.reciprocal(whole | 1)
        m ** 2, m ** 3, m ** -2, m ** 0, m ** 1, unit ** 0.5, unit ** 1.7, 2 ** m, m ** counts
        m + 1, 1 - m, m * 2.5, 3 / m, m // 0.7, m % 0.7, divmod(2.0, m), -m, +m, abs(m)
        m + np.float32(2), np.float64(2) * m, m * whole, m + flags, m + [1, 2, 3, 4]
        whole + 1, whole * 2.5, flags ** 2, ~flags, flags & True, flags ^ flags, whole << 2
        whole.astype(np.int8) + 1, whole.astype(np.int8) < 1000, whole == 2**70, whole < 2**63
        whole < whole.astype(np.uint64), whole.astype(np.uint8) > -1
        s * m, s + s, np.sin(s), s ** 2, m == None
        np.add(m, v, dtype=np.float64), np.less(m, v, dtype=bool)
        u = np.ones_like(m); np.add(m, v, out=u); u
        u = m * 2; np.sin(v, out=u, where=flags); u
        u = m * 2; np.multiply(u[:, :-1], u[:, 1:], out=u[:, 1:]); u
        a, b = np.zeros_like(m), np.zeros_like(m); np.divmod(m, 0.7, out=(a, b)); a, b
        u = m.copy(); u += v; u -= 1; u *= m; u /= 3; u **= 2; u
        np.multiply.outer(v, m), np.subtract.outer(v, v)
        np.add.reduceat(m, [0, 2, 1], axis=1), np.maximum.reduceat(v, [0, 3])
        np.subtract.reduce(m, 1, initial=1.0, where=flags), np.logaddexp.reduce(m, None)
        np.logical_xor.reduce(flags), np.bitwise_and.reduce(whole), np.gcd.reduce(whole, 1)
        u = m.copy(); np.add.at(u, (index % 3, index), 2 * s); u
        u = m.copy(); np.add.at(u, (slice(None), index), m[:, :1]); u
        u = v * 1; np.sin.at(u, [0, 0, 2]); u
    """),
    *each("np.$.reduce(m, 1)", "add multiply maximum subtract divide logaddexp hypot fmin"),
    *each("np.$.accumulate(m, 1)", "add multiply maximum minimum subtract logaddexp"),
    *each("u = v * 1; np.$.at(u, index, w); u", "add subtract multiply maximum minimum divide"),
]

REDUCTIONS = [
    *each(
        "np.$(m), np.$(cube, axis=(0, 2), keepdims=True), np.$(whole, -1)",
        "sum prod mean var std max min amax amin ptp any all count_nonzero median",
    ),
    *each(
        "np.$(gaps), np.$(gaps, axis=1)",
        "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin nancumsum "
        "nancumprod nanmedian",
    ),
    *each("np.$(m), np.$(m, 0), np.$(flags, 1)", "argmax argmin cumsum cumprod"),
    *since("2.1.0", each("np.cumulative_$(m, axis=1, include_initial=True)", "sum prod")),
    *each("m.$(), m.$(1)", "sum prod mean var std max min argmax argmin cumsum cumprod any all"),
    *lines("""
        np.sum(m, where=flags), np.max(m, 0, where=flags, initial=-0.3), np.sum(m, initial=s)
        np.mean(m, 1, where=flags), np.var(m, 1, where=flags), np.all(m > 0, 1, where=flags)
        np.var(m, 0, ddof=1), np.std(m, 1, correction=1), np.var(m, mean=s)
        np.sum(flags), np.sum(m, dtype=np.float64), np.sum(whole.astype(np.int8)), np.mean(flags)
        np.argmax(m, 1, keepdims=True), np.argmin(m, keepdims=True)
        u = np.zeros_like(v); np.sum(m, 0, out=u); u
        u = np.zeros_like(v); np.mean(m, 0, None, u); u
        np.average(m), np.average(m, 1, abs(v)), np.average(m, weights=unit, returned=True)
        np.quantile(m, 0.3), np.quantile(m, [0.1, 0.9], axis=1), np.percentile(m, 40, keepdims=True)
        np.quantile(m, 0.3, method='lower'), np.quantile(m, 0.3, 1, method='midpoint')
        np.cov(m), np.cov(v), np.cov(m, unit, rowvar=False, bias=True), np.cov(m, aweights=v * v)
        np.corrcoef(m)
        np.bincount(index, w, minlength=6), np.bincount(index, minlength=4)
        np.histogram(m, 3), np.histogram(m, 4, (-1, 1), weights=unit), np.histogram(whole, 5)
        np.histogram(m, [-1, 0, 0.5, 2], weights=unit, density=True), np.histogram(v * 0, 2)[0]
        np.unique(m), np.unique(whole, True, True, True), np.unique(np.append(v, v), True)
        np.unique(flags, True, True, True, axis=1), np.unique(whole // 9, axis=0)
        np.isin(whole, counts), np.isin(v, np.append(m, [v, w[1:]]), invert=True), np.isin(2, index)
    """),
]

PRODUCTS = lines("""
    m @ m.T, m @ v, v @ m.T, v @ v, np.matmul(whole, whole.T), flags @ flags.T
    cube @ m.T, m.T @ cube, cube @ v, cube[:, None] @ cube.mT, np.ones((2, 3)) @ m
    np.dot(m, v), np.dot(cube, cube.mT), np.dot(s, m), m.dot(m.T), np.dot(m, 2.0)
    np.inner(m, cube), np.vdot(m, m), np.outer(v, m), np.kron(m, square), np.kron(v, m)
    np.tensordot(cube, m), np.tensordot(m, cube, ([0], [1])), np.tensordot(v, v, 0)
    np.vecdot(m, v), np.vecdot(m, m, axis=0)
    np.cross(square, square[::-1]), np.cross(m, m * m, axis=0), np.cross(m[:, 0], square)
    np.linalg.matmul(m, v), np.linalg.vecdot(m, v), np.linalg.outer(v, w)
    np.linalg.tensordot(m, m), np.linalg.cross(square, square.T)
    np.einsum('ij,kj', m, m), np.einsum('bij,j->bi', cube, v), np.einsum('ij,ij->ij', m, m)
    np.einsum('ii', square), np.einsum('ii->i', square), np.einsum('ij->j', m), np.einsum('ji', m)
    np.einsum('...j,...j->...', cube, m), np.einsum('ij,jk,kl,l', square, square, m, v)
    np.einsum('bi,ij,bj->b', m.T, square, m.T), np.einsum('ij,kl->ik', m, square)
    np.einsum(m, [0, 1], v, [1], [0]), np.einsum('ij,ij->i', m, m[:1]), np.einsum(',i', s, v)
    u = square * 1; u @= square; u
""")

INDEXING = lines("""
    m[1], m[-1, 2], m[::-1, 1::2], m[None, ..., None], m[1:1], m[..., 0], m[1, 2, ...]
    m.T[1:][::-1][0], m[None][:0], m[np.int64(1)], cube[0][1][2], list(v), len(m)
    v[index], m[:, index], m[index % 3, index], m[[0, -1]], m[[[0], [1]], [1, 2]], v[[]]
    cube[0, :, index], cube[:, 1, index], cube[[0, 1], :, [1, 2]], cube[:, [0], ..., [1]]
    cube[None, ..., index, None], m[index[0] % 3], m[index[0] % 3, 1:], v[np.argmax(v)]
    m[flags], m[flags[:, 0]], m[:, flags[0]], cube[1, flags], cube[:, flags], m[True], m[m > 0]
    u = m.copy(); u[0] = v; u[:, 1] = s; u[2, 3] = 7; u[1:, ::-2] *= m[:2, :2]; u
    u = v * 1; u[1:] = u[:-1]; u[::-1] += u; u
    u = m.copy(); u.T[0] = w[:3]; u.reshape(-1)[5] = s; u.ravel()[::5] += 1; np.flip(u)[0] *= v; u
    u = m.copy(); a, b = np.split(u, 2, 1); a *= b; u.T.ravel()[0] = 9; u.flatten()[0] = 9; u
    u = v * 1; u[index] = w; u
    u = m.copy(); u[:, index] = w; u[[0, 0], [1, 1]] += 1; u
    u = cube * 1; u[0, :, [1, 2]] = m.T[:2]; u[:, [0, 2], [1, 3]] = v[:2]; u
    u = m.copy(); u[u > 0] = 0; u[flags[:, 0]] = v; u[:, flags[0]] *= 2; u
    u = m.copy(); u[flags] = unit[flags]; u[1, flags[0]] = s; u
    u = whole * 1; u[0] = v * 3; u[1, 1] = 2.7; u
    u = m.copy(); u.flat[3] = s; u.flat[::5] = v[:2]; u.T.flat[1] = 0; u, m.flat[2:5], list(v.flat)
    u = m.copy(); u.fill(s); u
    np.take(m, index), np.take(cube, [[0, 2]], 1), m.take(index * 3, 1, mode='wrap')
    np.take(v, index * 3 - 2, mode='clip'), np.take(v, 2)
    np.take_along_axis(m, counts[None] % 4, 1), np.take_along_axis(m, index, None)
    u = m.copy(); np.put_along_axis(u, np.argmax(m, 1)[:, None], s, 1); u
    u = m.copy(); np.put(u, index, v[:2]); u
    u = m.copy(); np.putmask(u, flags, v); np.place(u, ~flags, w); u
    u = m.copy(); np.copyto(u, v, where=flags); np.copyto(u[0], 1); u
    u = m.copy(); np.fill_diagonal(u, v); u
    np.choose(counts % 3, [m, v, 1.0]), np.choose(counts, [m, v], mode='clip')
    np.compress(flags[0], m, 1), np.extract(flags, m)
    np.nonzero(flags), np.flatnonzero(m), np.argwhere(flags), np.where(flags)
    np.unravel_index(index, (2, 2))
    np.apply_along_axis(lambda line: np.outer(line, line), 1, cube)
""")

SHAPES = lines("""
    m.reshape(2, -1), m.reshape((4, 3), order='F'), np.reshape(m.T, -1), s.reshape(1, 1)
    np.ravel(m), m.ravel('F'), m.flatten(), cube.T, np.transpose(cube, (1, 2, 0)), m.transpose(1, 0)
    np.swapaxes(cube, 0, -1), np.moveaxis(cube, [0, 1], [-1, 0]), np.rollaxis(cube, 2)
    np.matrix_transpose(cube), np.linalg.matrix_transpose(m)
    np.squeeze(m[None, :, :1]), m[None].squeeze(0), np.expand_dims(m, (0, -1))
    np.atleast_1d(s), np.atleast_2d(v, m), np.atleast_3d(v), np.atleast_3d(m)
    np.flip(m), np.flip(cube, 1), np.flipud(m), np.fliplr(m), [np.rot90(m, k) for k in range(4)]
    np.broadcast_to(v, (2, 3, 4)), np.broadcast_to(m[:, :1], (3, 2))[1], np.broadcast_arrays(m, v)
    np.shape(m), np.ndim(m), np.size(m, 0), np.result_type(m, 1.0) == m.dtype, m.nbytes
    np.iscomplexobj(m), np.isrealobj(m), np.iscomplex(m), np.isreal(m), np.can_cast(m, float)
    u = m.copy(); np.shares_memory(u[0], u.T[1]), np.shares_memory(u[0], u[1])
    np.may_share_memory(m, v)
    np.common_type(m) == np.float32, np.diag_indices_from(square)
    np.tril_indices_from(m), np.triu_indices_from(m)
    np.concatenate([m, whole, np.ones((1, 4), np.float32)]), np.concatenate([m, v], None)
    np.concatenate(cube, 1), np.stack([m, unit], -1), np.stack([s, 1.0])
    np.hstack([v, s]), np.hstack([m, m]), np.vstack([m, v]), np.dstack([m, m])
    np.column_stack([v, m.T]), np.append(m, v), np.append(m, m, 1)
    np.block([[m, square], [v, w[:3]]])
    np.split(m, 2, 1), np.split(v, [1, 3]), np.array_split(v, 3)
    np.hsplit(m, 2), np.vsplit(m, 3), np.dsplit(cube, [1])
    np.tile(m, 2), np.tile(v, (2, 1, 2)), np.resize(m, (5, 5))
    np.repeat(m, 2), m.repeat(2, 0), np.repeat(m, [1, 0, 2], 0)
    np.roll(m, 5), np.roll(m, (1, -1), (0, 1)), np.roll(m, index[0], 1)
    np.delete(m, 1, 0), np.delete(m, [0, 5]), np.insert(m, 1, v, 0), np.insert(v, [0, 2], s)
    np.meshgrid(v, w), np.meshgrid(v, w, v, indexing='ij', sparse=True)
    np.diag(v), np.diag(v, -1), np.diag(m, 1), np.diagflat(m, 1), np.diagonal(cube, -1, 2, 1)
    np.trace(m), m.trace(1), np.linalg.trace(cube), np.linalg.diagonal(cube, offset=1)
    np.tril(m), np.triu(cube, 1), np.tril(v, -1), np.triu(flags)
    np.pad(m, 1), np.pad(m, ((1, 0), (0, 2)), constant_values=3), np.pad(v, 2, constant_values=s)
    np.pad(m, 1, constant_values=((1, 2), (3, 4))), np.pad(m, (2, 1), 'linear_ramp', end_values=2)
    np.pad(m, (5, 2), 'reflect', reflect_type='odd'), np.pad(m, 1, 'mean', stat_length=2)
    np.lib.stride_tricks.sliding_window_view(m, (2, 3))
""") + each(
    "np.pad(m, (1, 2), '$'), np.pad(v, 13, '$')",
    "edge wrap reflect symmetric maximum minimum median",
)

CREATION = lines("""
    np.zeros_like(m), np.ones_like(m, int), np.full_like(m, s), np.empty_like(m, shape=(0, 2))
    np.zeros(3, like=m), np.ones((2, 1), m.dtype, like=m), np.empty(0, like=m)
    np.full(2, s, like=m), np.linalg.inv(np.array([[s, 1], [0, s]], like=m))
    np.arange(3, like=m), np.eye(2, like=m), np.identity(2, like=m), np.tri(2, like=m)
    np.array([s, 1], like=m), np.asarray([v, v], like=m), np.array(v, ndmin=2, like=m)
    np.asanyarray(m, like=m), np.ascontiguousarray(m.T, like=m), np.copy(m), m.copy()
    np.astype(m, np.float64), m.astype(int), m.astype(bool), whole.astype(m.dtype)
    np.array([v[0] * v[1], -s]) * v[:2], v[:2] @ np.sin(np.array([v[2], v[3]]))
    np.array([[v[0], v[1]], [s, np.where(s > 0, s, 0)]]) @ v[:2]
    np.linspace(s, 2, 5), np.linspace(v, m, 3, False, axis=-1), np.linspace(0, s, 4, retstep=True)
    np.logspace(s, 1, 3), np.logspace(0, v, 3, base=2), np.geomspace(positive, 9, 4)
""")

CHOOSING = lines("""
    np.where(flags, m, v), np.where(m > 0, m, 0), np.where(m, 1.0, 2), np.where(flags, whole, s)
    np.select([m > 0.5, flags], [m, v], 2.0), np.piecewise(m, [m > 0], [np.sqrt, lambda x: -x])
    np.clip(m, -0.5, 0.5), np.clip(m, None, v), m.clip(min=s), np.clip(0.1, -abs(m), abs(m))
    np.clip(whole, 0, 2.5)
    np.round(m), np.around(m, 1), (m * 100).round(-1), np.round(whole * 7, -1), np.fix(m)
    np.nan_to_num(gaps), np.nan_to_num(np.where(flags, m, np.inf), posinf=2.0)
    np.real(m), np.imag(m), np.real_if_close(m), np.isposinf(m), np.isneginf(m), m.conj()
    np.sinc(m), np.sinc(m / 10)
    np.isclose(m, v, atol=0.5), np.allclose(m, m), np.array_equal(gaps, gaps, equal_nan=True)
    np.sort(m), np.sort(m, 0), np.sort(m, None), np.argsort(m, kind='stable'), np.sort(whole)
    u = m.copy(); u.sort(0); u
    np.partition(v, 2)[2], v[np.argpartition(v, 1)[1]]
    np.searchsorted(np.sort(w), m), np.searchsorted(index, counts, 'right', np.argsort(index))
    np.digitize(m, [-1, 0, 1]), np.digitize(m, [1, 0, -1], right=True)
""")

CALCULUS = lines("""
    np.diff(m), np.diff(m, 2, 0), np.diff(v, prepend=s, append=w), np.diff(flags)
    np.ediff1d(m, to_begin=s)
    np.gradient(m), np.gradient(m, s, axis=1, edge_order=2), np.gradient(whole, 0.5, 2)
    np.gradient(m, np.cumsum(1 + v * v), axis=1), np.gradient(v, [0, 1, 3, 7], edge_order=2)
    np.trapezoid(m), np.trapezoid(m, v), np.trapezoid(m, dx=s, axis=0), np.trapezoid(cube, m)
    np.unwrap(m * 4), np.unwrap(m, period=1.5, axis=0)
    np.interp(m, np.sort(w), w * w), np.interp(s, [-1, 0, 1, 2], v), np.interp(m, [0], [1], s, 3)
    np.interp(m, [0.1, 1.2, 0.7, 1.9], v, period=2.0)
    np.polyfit(v, m.T, 1)
    np.polyadd(v, w), np.polysub(v, [1, 2]), np.polyint(v, 2)
    np.polymul(positive[0], [2, 1]), np.roots(positive[0, :2])
    np.polyval(v, m), np.polyval([1, 2], s), np.polyder(w, 2), np.vander(v), np.vander(v, 2, True)
""") + each(
    "np.convolve(w, v, '$'), np.convolve(v[:2], w, '$'), np.correlate(v, w, '$')", "full same valid"
)

LINALG = [
    *each("np.linalg.norm(m, $, axis=1)", "None 0 1 2 3 0.5 -1 np.inf -np.inf"),
    *each("np.linalg.norm(m, $)", "None 'fro' 'nuc' 1 -1 2 -2 np.inf"),
    *lines("""
        np.linalg.norm(cube, keepdims=True), np.linalg.norm(cube, 1, (2, 0)), np.linalg.norm(whole)
        np.linalg.vector_norm(cube, axis=(0, 1), ord=1), np.linalg.matrix_norm(cube)
        np.linalg.solve(square, m), np.linalg.solve(squares, v[:3]), np.linalg.solve(square, cube)
        np.linalg.inv(square), np.linalg.inv(squares)
        np.linalg.det(square), np.linalg.det(squares), np.linalg.slogdet(squares)
        np.linalg.cholesky(square), np.linalg.cholesky(squares, upper=True)
        a, b = np.linalg.eigh(squares); a, b * b, np.linalg.eigvalsh(square, 'U')
        a, b, c = np.linalg.svd(cube, False); a * a, b, c * c, np.linalg.svdvals(m)
        a, b, c = np.linalg.svd(m.T, False); a * a, b, c * c
        a, b, c = np.linalg.svd(m); a * a, b, abs(c), abs(np.linalg.svd(cube.mT)[0])
        a, b, c = np.linalg.svd(square, hermitian=True); a * a, b, c * c
        a, b = np.linalg.eig(square); a, abs(b), np.linalg.eigvals(square - square.T + np.eye(3))
        np.linalg.pinv(square * [1, 1, 0.01], 0.1), np.linalg.pinv(square, hermitian=True)
        np.linalg.tensorsolve(square[:, :, None], v[:3]), np.linalg.tensorinv(square[None])
        np.linalg.qr(m.T), np.linalg.qr(cube), np.linalg.qr(square, 'r')
        np.linalg.pinv(m), np.linalg.pinv(cube.mT), np.linalg.lstsq(m.T, v)
        np.linalg.pinv(m, rtol=1e-4), np.linalg.cond(square + np.eye(3)), np.linalg.cond(square, 1)
        np.linalg.matrix_rank(cube), np.linalg.matrix_rank(np.outer(v, w))
        [np.linalg.matrix_power(squares, n) for n in (0, 1, 5, -2)]
        np.linalg.multi_dot([v, m.T, square, m]), np.linalg.multi_dot([m, m.T, square])
    """),
]

COMPLEX = [
    *each("np.fft.$(m), np.fft.$(w, norm='ortho')", "fft ifft rfft irfft hfft ihfft"),
    *each("np.fft.$(m, 5, 0, 'forward'), np.fft.$(w, 2)", "fft ifft rfft irfft hfft ihfft"),
    *each("np.fft.$(cube), np.fft.$(cube, (5, 3), (2, 0))", "fft2 ifft2 rfft2 irfft2"),
    *each("np.fft.$(cube), np.fft.$(m, (-1, 7), (1, 0), 'ortho')", "fftn ifftn rfftn irfftn"),
    *each("np.fft.$(m), np.fft.$(w), np.fft.$(cube, (0, 1))", "fftshift ifftshift"),
    *lines("""
        np.fft.fft(whole), np.fft.irfft(flags), np.fft.fftfreq(5, s), np.fft.rfftfreq(4, d=s)
        np.angle(m), np.angle(m + 1j * v, deg=True), np.abs(m * 1j + 2), s * 1j, (s - 2j) ** 2
        np.where(flags, m, 2j), m.astype(complex), np.full_like(m, 1j, dtype=complex)
        z = m * (1 + 2j); z.real *= 2; z.imag[0] = v.real; z[1].real = 7; z.T.imag[1] += 1; z
        z = np.zeros_like(v, complex); x = z.real; z += v * (2 - 1j); x, z.conj(), z[1].imag
        z = (m * 1j).copy(); u = z.view(z.real.dtype); u[0, 2] = 3; z, u[:, 2:].view(z.dtype)
    """),
]

FAMILIES = {
    "ufuncs": UFUNCS,
    "reductions": REDUCTIONS,
    "products": PRODUCTS + since("2.2.0", ["np.matvec(cube, v), np.vecmat(v, m.T)"]),
    "indexing": INDEXING,
    "shapes": SHAPES + since("2.1.0", ["np.unstack(m, axis=1)"]),
    "creation": CREATION,
    "choosing": CHOOSING + since("2.1.0", ["np.clip(whole.astype(np.int8), -1000, 2)"]),
    "calculus": CALCULUS,
    "linalg": LINALG,
    "complex": COMPLEX,
}
CASES = [case for family in FAMILIES.values() for case in family]
