"""Fourier methods and complex amplitudes."""

import cmath

import numpy as np
import scipy.fft
from numpy.fft import fft, fftfreq, ifft


def split_step_schroedinger(p):
    n, dt = 16, 0.05
    x = np.linspace(-4, 4, n, endpoint=False)
    k = 2 * np.pi * fftfreq(n, x[1] - x[0])
    psi = np.exp(-(x**2)).astype(complex)
    for _ in range(3):
        psi *= np.exp(-1j * dt * (p[0] * x**2 + p[1] * abs(psi) ** 2))
        psi[:] = ifft(np.exp(-0.5j * dt * k**2) * fft(psi))
    return np.abs(psi) ** 2


class Vorticity:
    def __init__(self, n):
        self.kx, self.ky = np.meshgrid(np.fft.rfftfreq(n, 1 / n), np.fft.fftfreq(n, 1 / n))
        self.k2 = self.kx**2 + self.ky**2
        self.k2[0, 0] = 1
        self.work = np.zeros(self.k2.shape, dtype=np.complex128)

    def gradient(self, field):
        return np.fft.irfft2(1j * self.kx * field), np.fft.irfft2(1j * self.ky * field)

    def step(self, w, nu, dt):
        np.divide(w, self.k2, out=self.work)
        (psi_x, psi_y), (w_x, w_y) = self.gradient(self.work), self.gradient(w)
        w -= dt * np.fft.rfft2(psi_y * w_x - psi_x * w_y)
        w /= 1 + dt * nu * self.k2
        w[0, 0] = 0


FLOW = Vorticity(8)


def two_dimensional_turbulence(p):
    w = np.fft.rfft2(np.random.default_rng(0).normal(size=(8, 8)))
    for _ in range(2):
        FLOW.step(w, 0.1 * p[0], 0.1 * p[1])
    return np.fft.irfft2(w)


def kuramoto_sivashinsky(p):
    k = np.arange(9) / 4
    v = scipy.fft.rfft(np.cos(np.arange(16) * np.pi / 8))
    E = np.exp(0.1 * (k**2 - p[0] * k**4))
    frames = np.zeros((3, 16))
    for n in range(3):
        v = E * (v - 0.05j * p[1] * k * scipy.fft.rfft(scipy.fft.irfft(v) ** 2))
        frames[n] = scipy.fft.irfft(v)
    return frames


def poisson_by_sines(p):
    x = np.arange(1, 8) / 8
    source = np.exp(-p[0] * np.add.outer(x**2, x))
    eigenvalues = 2 * np.cos(np.pi * x) - 2
    modes = scipy.fft.dstn(source, type=1) / (np.add.outer(eigenvalues, eigenvalues) - p[1])
    return scipy.fft.idstn(modes, type=1)


def thin_film(p):
    M = np.identity(2, dtype=complex)
    for index, thickness in [(1.4 * p[0], 0.2), (complex(2.0, 0.1 * p[1]), 0.1 * p[2])]:
        phase = 2 * cmath.pi * index * thickness
        layer = np.zeros((2, 2), complex)
        layer[0, 0] = layer[1, 1] = cmath.cos(phase)
        layer[0, 1] = -1j * cmath.sin(phase) / index
        layer[1, 0] = -1j * cmath.sin(phase) * index
        M = M @ layer
    b, c = M @ [1, 1.5]
    return abs((b - c) / (b + c)) ** 2
