"""Forced flow in a periodic square, by the pseudo-spectral method. It is plain NumPy."""

import math

import numpy as np
from numpy.fft import fftfreq, irfft2, rfft2, rfftfreq


class Flow:
    """Solves w_t + u.grad(w) = viscosity * laplacian(w) - drag * w + forcing for the vorticity."""

    def __init__(self, n, dt=0.05):
        self.n, self.dt = n, dt
        self.kx, self.ky = np.meshgrid(rfftfreq(n, 1 / n), fftfreq(n, 1 / n))
        self.k2 = self.kx**2 + self.ky**2
        self.dealias = self.k2 < (n / 3) ** 2
        self.stream = np.zeros(self.k2.shape, dtype=complex)  # work space

    def tendency(self, w, forcing):
        np.divide(w, np.maximum(self.k2, 1), out=self.stream)
        u, v = irfft2(1j * self.ky * self.stream), irfft2(-1j * self.kx * self.stream)
        advection = u * irfft2(1j * self.kx * w) + v * irfft2(1j * self.ky * w)
        return forcing - self.dealias * rfft2(advection)

    def run(self, vorticity, viscosity, drag, amplitude, steps, every):
        """Heun's method with an integrating factor. Gives the vorticity each `every` steps."""
        forcing = np.zeros_like(self.stream)
        forcing[4, 0] = forcing[-4, 0] = amplitude * self.n**2 / 2  # amplitude * cos(4 y)
        decay = np.exp(-viscosity * self.k2 * self.dt) * math.exp(-drag * self.dt)
        frames = np.empty((steps // every, self.n, self.n))
        w = rfft2(np.asarray(vorticity, dtype=float))
        for step in range(1, steps + 1):
            slope = self.tendency(w, forcing)
            guess = decay * (w + self.dt * slope)
            w += self.dt / 2 * slope
            w *= decay
            w += self.dt / 2 * self.tendency(guess, forcing)
            if step % every == 0:
                frames[step // every - 1] = irfft2(w)
        return frames


def random_vorticity(flow, rng):
    w = irfft2(rfft2(rng.normal(size=(flow.n, flow.n))) * flow.k2 * np.exp(-flow.k2 / 8))
    return 2 * w / w.std()
