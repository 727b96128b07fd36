"""Finite differences, in the manner of CFD courses."""

import copy
import math

import numpy as np

from . import helpers
from .helpers import laplacian, thomas

NX = 12
X = np.linspace(0, 2 * np.pi, NX, endpoint=False)
U0 = 1 + 0.5 * np.sin(X)


def upwind_convection(p):
    c, height = p[:2]
    nx, nt, dt = 11, 4, 0.025
    dx = 2 / (nx - 1)
    u = np.ones(nx)
    u[int(0.5 / dx) : int(1 / dx + 1)] = 1 + height
    un = np.ones(nx)
    for _ in range(nt):
        un = u.copy()
        for i in range(1, nx):
            u[i] = un[i] - c * dt / dx * (un[i] - un[i - 1])
    return u


def burgers_from_a_global(p):
    nu, dx = 0.1 * p[0], X[1] - X[0]
    dt = 0.05 * p[1]
    u = U0.copy()
    for _ in range(5):
        un = u.copy()
        u[1:-1] = (
            un[1:-1]
            - un[1:-1] * dt / dx * (un[1:-1] - un[:-2])
            + nu * dt / dx**2 * (un[2:] - 2 * un[1:-1] + un[:-2])
        )
        u[0] = un[0] - un[0] * dt / dx * (un[0] - un[-2])
        u[-1] = u[0]
    return u


def build_up_b(b, rho, dt, u, v, dx, dy):
    ux = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    vy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dy)
    b[1:-1, 1:-1] = rho * ((ux + vy) / dt - ux**2 - vy**2)


def pressure_poisson(p, dx, b):
    pn = np.empty_like(p)
    for _ in range(3):
        pn[:] = p
        p[1:-1, 1:-1] = 0.25 * (
            pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - dx**2 * b[1:-1, 1:-1]
        )
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def lid_driven_cavity(params):
    nu, rho, lid = 0.1 * params[0], params[1], params[2]
    n, dt = 7, 0.01
    dx = 2 / (n - 1)
    u, v, p, b = (np.zeros((n, n)) for _ in range(4))
    for _ in range(3):
        un, vn = u.copy(), v.copy()
        build_up_b(b, rho, dt, u, v, dx, dx)
        pressure_poisson(p, dx, b)
        u += dt * nu * laplacian(un, dx)
        v += dt * nu * laplacian(vn, dx)
        u[1:-1, 1:-1] -= dt / (2 * rho * dx) * (p[1:-1, 2:] - p[1:-1, :-2])
        v[1:-1, 1:-1] -= dt / (2 * rho * dx) * (p[2:, 1:-1] - p[:-2, 1:-1])
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = lid
    return np.array([u, v, p])


def laplace_to_tolerance(params):
    y = np.linspace(0, 1, 5)
    p = np.zeros((5, 5))
    p[:, -1] = params[0] * y + params[1] * y**2
    change = 1
    while change > 0.05:
        pn = p.copy()
        p[1:-1, 1:-1] = 0.25 * (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1])
        change = np.sum(np.abs(p - pn)) / np.sum(np.abs(pn))
    return p


def gray_scott(p):
    n = 8
    Y, X = np.mgrid[0:n, 0:n]
    V = np.exp(-((X - 4) ** 2 + (Y - 3) ** 2) / 4.0)
    U = 1 - V / 2
    history = []
    for _ in range(4):
        reaction = U * V * V
        U += 0.16 * p[0] * laplacian(U, 1.0) - reaction + 0.06 * p[1] * (1 - U)
        V += 0.08 * laplacian(V, 1.0) + reaction - 0.12 * p[2] * V
        history.append(copy.deepcopy(V))
    return np.mean(history, axis=0)


def lattice_boltzmann(p):
    ny, nx, tau = 4, 5, 0.6 + 0.2 * p[0]
    cxs = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1])
    cys = np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
    weights = np.array([4 / 9] + [1 / 9, 1 / 36] * 4)
    rng = np.random.default_rng(0)
    F = 1 + 0.01 * rng.standard_normal((ny, nx, 9))
    X, Y = np.meshgrid(range(nx), range(ny))
    F[:, :, 3] += p[1] * (1 + 0.2 * np.cos(2 * np.pi * X / nx))
    obstacle = (X - 2) ** 2 + (Y - 2) ** 2 < 1
    for _ in range(2):
        for i, (cx, cy) in enumerate(zip(cxs, cys, strict=True)):
            F[:, :, i] = np.roll(np.roll(F[:, :, i], cx, axis=1), cy, axis=0)
        bounced = F[obstacle, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        rho = np.sum(F, 2)
        ux, uy = np.sum(F * cxs, 2) / rho, np.sum(F * cys, 2) / rho
        Feq = np.zeros(F.shape)
        for i, (cx, cy, w) in enumerate(zip(cxs, cys, weights, strict=True)):
            cu = cx * ux + cy * uy
            Feq[:, :, i] = rho * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        F += -(F - Feq) / tau
        F[obstacle, :] = bounced
    return ux


def shallow_water(p):
    g, n = 9.81 * p[0], 10
    x = (np.arange(n) + 0.5) / n
    q = np.vstack([np.where(x < 0.5, 2.0, 1.0), np.zeros(n)])
    t = 0.0
    for _ in range(3):
        padded = np.c_[q[:, 0], q, q[:, -1]]
        h, hu = padded
        dt = 0.4 * p[1] / n / math.sqrt(g * float(h.mean()))
        flux = np.array([hu, hu**2 / h + 0.5 * g * h**2])
        q[:] = 0.5 * (padded[:, 2:] + padded[:, :-2]) - dt * n / 2 * (flux[:, 2:] - flux[:, :-2])
        t += dt
    return np.r_[q.ravel(), t]


def crank_nicolson(p):
    x = helpers.unit_grid(8)
    r = 0.5 * p[0]
    u = np.sin(np.pi * x)
    off = np.full(5, -r / 2)
    for _ in range(3):
        d = r / 2 * u[:-2] + (1 - r) * u[1:-1] + r / 2 * u[2:] + 0.01 * p[1]
        u[1:-1] = thomas(off, [1 + r] * 6, off, d)
    return u


class Wave:
    """A string, with three time levels that take turns."""

    def __init__(self, n, speed=1.0):
        self.x = np.linspace(0, 1, n)
        self.speed = speed
        self.previous, self.current, self.next = np.zeros(n), np.zeros(n), np.zeros(n)
        self.t = 0.0

    def reset(self):
        self.current[:] = np.sin(np.pi * self.x)
        self.previous[:] = self.current
        self.t = 0.0

    @property
    def dt(self):
        return 0.5 * (self.x[1] - self.x[0]) / self.speed

    def step(self, damping):
        u = self.current
        self.next[1:-1] = 2 * u[1:-1] - self.previous[1:-1] + 0.25 * np.diff(u, 2)
        self.next[[0, -1]] = 0.0
        self.next *= math.exp(-damping * self.dt)
        self.previous, self.current, self.next = self.current, self.next, self.previous
        self.t += self.dt

    def run(self, damping):
        self.reset()
        for _ in range(4):
            self.step(damping)
        return self.current * (1 + self.t)


def wave_made_inside(p):
    return Wave(9, speed=p[0]).run(p[1])


STRING = Wave(9)


def wave_made_before(p):
    STRING.speed = p[0]
    return STRING.run(p[1])


class Advection:
    __slots__ = ("h", "slope", "stage")

    def __init__(self, n):
        self.h = 2 * np.pi / n
        self.slope = np.empty(n)
        self.stage = np.ndarray(n)

    def __call__(self, u, speed, dt):
        helpers.periodic_derivative(u, self.h, out=self.slope)
        np.multiply(self.slope, -0.5 * dt * speed, self.stage)
        self.stage += u
        helpers.periodic_derivative(self.stage, self.h, out=self.slope)
        return u - dt * speed * self.slope


def advection_with_scratch_space(p, stepper=Advection(NX)):  # noqa: B008
    u = U0
    for _ in range(3):
        u = stepper(u, p[0] + 0.1 * p[1] * u, 0.1)
    return u
