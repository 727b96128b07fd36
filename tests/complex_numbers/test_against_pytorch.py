"""Complex and Fourier rules against PyTorch's values and gradients, on every backend."""

import functools

import numpy as np
import pytest
import torch

import lumigrad as lg
from tests.numpy_api.cases import each, lines

# `xp` is NumPy or PyTorch. `z`, `w` and `cube` are complex, and `x` and `long` are real.
TABLE = {
    "elementwise": [
        *each(
            "xp.$(z)",
            "abs angle real imag conj square reciprocal sqrt exp expm1 log log2 log10 log1p sin "
            "cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh sinc",
        ),
        *lines("""
            z * w + x
            z / w - 2j / x
            z ** w
            z ** 3 + z ** -2 + 2 ** z + z ** (1 - 1j)
            x * (1 + 2j) - z.conj() * z.imag
            xp.where(x > 0, z, 1j * x)
            abs(z - z[0, 0])
        """),
    ],
    "arrays": lines("""
        z @ w.T.conj()
        xp.vdot(z[0], w[1])
        xp.einsum('ij,kj,aik->a', z, w, cube[:, :, :3])
        xp.kron(z, w[:2, :2])
        z.sum(0) * w.mean()
        xp.prod(z, 1)
        xp.cumsum(z, 1) + xp.cumprod(w, 0)
        z[[2, 0, 2], 1:] * xp.trace(w)
        xp.concatenate([z, w])
        xp.var(z, correction=1) + xp.std(w, correction=0)
    """),
    "solves": lines("""
        xp.linalg.solve(z[:, :3], w) + xp.linalg.inv(w[:, 1:]) @ z
        xp.linalg.det(cube[:, :, :3]) + xp.linalg.slogdet(z[:, :3])[0]
        xp.linalg.slogdet(cube[:, :, 1:])[1] + xp.linalg.cond(z)
        xp.linalg.cholesky(z @ z.conj().T) + xp.linalg.matrix_power(w[:, :3], -2)
        xp.linalg.pinv(z) + xp.linalg.pinv(w.T).T
        xp.linalg.lstsq(z.T, w.T)[0]
        xp.linalg.norm(z) + xp.linalg.norm(z, 'nuc') + xp.linalg.norm(w, 1)
        xp.linalg.norm(z[0], 3)
    """),
    "factorisations": [
        "xp.linalg.qr(z.T)[0] + xp.linalg.qr(w)[1].T",
        *each("abs(xp.linalg.eigh(z @ z.conj().T)[$])", "0 1"),
        *each("abs(xp.linalg.svd(z, False)[$])", "0 1 2"),
        "(lambda u, s, v: u @ v)(*xp.linalg.svd(cube.mT, False))",
        "(lambda a, v: v * xp.exp(a) @ xp.linalg.inv(v))(*xp.linalg.eig(z[:, :3]))",
        "(lambda a, v: (a * a * abs(v)).sum(1))(*xp.linalg.eig(x[:, :3] - x[:, 1:].T))",
    ],
    "transforms": [
        *each("xp.fft.$(z)", "fft ifft irfft hfft fftshift ifftshift"),
        *each("xp.fft.$(z, 7, 0, 'ortho')", "fft ifft irfft hfft"),
        *each("xp.fft.$(z, 3, 1, 'forward')", "fft ifft irfft hfft"),
        *[f"xp.fft.{name}(x, {n})" for name in ("rfft", "ihfft", "fft") for n in (1, 4, 5)],
        *each("xp.fft.$(cube)", "fft2 ifft2 irfft2 fftn ifftn irfftn"),
        *each("xp.fft.$(cube, (3, 5), (2, 0), 'ortho')", "fftn ifftn irfftn"),
        *each("xp.fft.$(cube.real, (5, 3), norm='forward')", "rfft2"),
        "xp.fft.rfftn(cube.imag)",
    ],
    # In two factors, odd, in three factors, a large prime, and too long for products.
    "lengths": [
        f"xp.fft.irfft(xp.fft.rfft(long, {n}) * z[0, 0], {n}) + xp.fft.ifft(long * w[0, 0], {n})"
        for n in (64, 105, 2048, 131, 5000)
    ],
}


def make_inputs():
    rng = np.random.default_rng(0)
    shapes = {"z": (3, 4), "w": (3, 4), "cube": (2, 3, 4)}
    inputs = {name: rng.normal(size=(*shape, 2)) @ [1, 1j] for name, shape in shapes.items()}
    return inputs | {"x": rng.normal(size=(3, 4)), "long": rng.normal(size=(2, 2100))}


def cotangent(y):
    phases = np.arange(1, 1 + np.prod(y.shape, dtype=int)).reshape(y.shape)
    return np.exp(1j * phases) if "complex" in str(y.dtype) else np.cos(phases)


@functools.cache
def in_pytorch(source):
    inputs = {name: torch.tensor(x, requires_grad=True) for name, x in make_inputs().items()}
    y = eval(source, {"xp": torch}, inputs)
    seed = torch.tensor(cotangent(y))
    gradients = torch.autograd.grad(y, list(inputs.values()), seed, materialize_grads=True)
    return [tensor.detach().resolve_conj().numpy() for tensor in (y, *gradients)]


@pytest.mark.parametrize("family", TABLE)
def test_values_and_gradients(family, backend, request):
    sources = TABLE[family]
    if family in ("solves", "factorisations") and request.node.callspec.params["backend"] == "xla":
        sources = sources[::4]  # it takes seconds to compile each
    names = list(make_inputs())

    def function_of(source):
        return eval(f"lambda {', '.join(names)}: {source}", {"xp": np})

    functions = list(map(function_of, sources))

    def run(*inputs):
        pairs = [lg.vjp(function, *inputs) for function in functions]
        return [[y, *pullback(cotangent(y))] for y, pullback in pairs]

    for source, results in zip(sources, backend(run)(*make_inputs().values()), strict=True):
        for result, expected in zip(results, in_pytorch(source), strict=True):
            np.testing.assert_allclose(result, expected, 1e-10, 1e-10, err_msg=source, strict=True)
