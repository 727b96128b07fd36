"""Particles, rate equations and filters."""

import math
from collections import namedtuple
from dataclasses import dataclass, field
from math import atan2, cos, exp, log, sin, sqrt

import numpy as np
from numpy import array, dot, eye, zeros
from numpy.linalg import inv

from .helpers import rk4

Config = namedtuple("Config", "positions masses")
CLUSTER = Config(np.random.default_rng(2).normal(size=(4, 3)), np.ones((4, 1)))
MEASURED = np.array([[1.1, 0.1], [1.2, 0.25], [1.4, 0.3]])


def n_body(p):
    pos, vel = CLUSTER.positions.copy(), np.zeros((4, 3))
    for _ in range(3):
        d = pos[None, :, :] - pos[:, None, :]
        inv_r3 = (d**2).sum(-1) + (0.1 * p[1]) ** 2
        inv_r3[inv_r3 > 0] = inv_r3[inv_r3 > 0] ** -1.5
        acc = np.hstack([p[0] * (d[..., k] * inv_r3) @ CLUSTER.masses for k in range(3)])
        vel += acc * 0.05
        pos += vel * 0.05
    return pos


def lennard_jones(p):
    epsilon, sigma, box = p[0], 0.9 * p[1], 5.0
    pos = np.array([[i % 2, i // 2] for i in range(4)], dtype=float) * 1.2
    vel = np.random.RandomState(3).randn(4, 2) * 0.1
    for _ in range(2):
        forces = np.zeros_like(pos)
        for i in range(4):
            for j in range(i):
                r = pos[i] - pos[j]
                r -= box * np.round(r / box)
                distance = math.sqrt(r.dot(r))
                if distance < 2.5:
                    s6 = math.pow(sigma / distance, 6)
                    force = 24 * epsilon * (2 * s6 * s6 - s6) / distance**2 * r
                    forces[i] += force
                    forces[j] -= force
        vel += 0.01 * forces
        pos += 0.01 * vel
    return pos


def _sir(y, t, beta, gamma):
    S, infected, _ = y
    return [-beta * S * infected, beta * S * infected - gamma * infected, gamma * infected]


def epidemic(p):
    return rk4(_sir, (0.9, 0.1, 0), np.linspace(0, 1, 4), *p[:2])


def pendulum(p):
    def rhs(state, t):
        rate = zeros(2)
        rate[0] = state[1]
        rate[1] = -9.81 / p[0] * sin(state[0]) - p[1] * state[1] + cos(p[2] * t)
        return rate

    return rk4(rhs, array([1.0, 0.0]), np.arange(0, 0.35, 0.1))


@dataclass
class Neuron:
    g_sodium: float
    current: float
    state: np.ndarray = field(default_factory=lambda: np.array([-65.0, 0.05]))

    def advance(self, dt):
        V, m = self.state
        alpha = 0.1 * (V + 40) / (1 - exp(-(V + 40) / 10))
        beta = 4 * exp(-(V + 65) / 18)
        self.state[0] += dt * (self.current - self.g_sodium * m**3 * (V - 50) - 0.3 * (V + 54))
        self.state[1] += dt * (alpha * (1 - m) - beta * m)
        return self.state[0].item()


def hodgkin_huxley(p):
    neuron = Neuron(120 * p[0], 10 * p[1])
    return np.array([neuron.advance(0.05) for _ in range(5)])


def extended_kalman_filter(p):
    x, P = array([1.0, 0.0, 0.1, 0.1]), eye(4)
    F = eye(4)
    F[0, 2] = F[1, 3] = p[0]
    Q, R = np.diag([0.0, 0.0, p[1], p[1]]) * 0.1, np.diag([0.1, 0.05 * p[2]])
    likelihood = 0
    for z in MEASURED:
        x, P = dot(F, x), F @ P @ F.T + Q
        r = sqrt(x[0] ** 2 + x[1] ** 2)
        H = array([[x[0] / r, x[1] / r, 0, 0], [-x[1] / r**2, x[0] / r**2, 0, 0]])
        residual = z - array([r, atan2(x[1], x[0])])
        S = H.dot(P).dot(H.T) + R
        K = P @ H.T @ inv(S)
        x += K @ residual
        P = (eye(4) - K @ H) @ P
        likelihood -= 0.5 * (residual @ inv(S) @ residual + log(np.linalg.det(S)))
    return float(likelihood)


def garch(p):
    returns = A = np.sin(np.arange(8) ** 2)
    variance = np.full_like(returns, A.var())
    for t in range(1, len(returns)):
        variance[t] = 0.1 * p[0] + 0.1 * p[1] * returns[t - 1] ** 2 + 0.7 * p[2] * variance[t - 1]
    return -0.5 * math.fsum(np.log(variance) + returns**2 / variance)


@np.vectorize
def _call_price(strike, sigma, rate):
    def cdf(x):
        return 0.5 * (1 + math.erf(x / math.sqrt(2)))

    d1 = (math.log(1 / strike) + rate + sigma**2 / 2) / sigma
    return cdf(d1) - strike * math.exp(-rate) * cdf(d1 - sigma)


def option_prices(p):
    return _call_price([0.9, 1.0, 1.1], 0.2 * p[0], rate=0.05 * p[1])


def robot_arm(p):
    pose = np.eye(3)
    for angle in p:
        c, s = np.cos(angle), np.sin(angle)
        pose = pose @ np.array([[c, -s, 1], [s, c, 0], [0, 0, 1]])
    return np.linalg.norm([pose[0, 2] - 1, pose[1, 2]]) + np.sum([pose[0, 0], 1.0])


def cloud_in_cell(p):
    from numpy import floor, zeros

    position = np.linspace(0.3, 3.4, 5) + 0.1 * p[0]
    density = zeros(5)
    cell = floor(position).astype(int)
    weight = position - cell
    np.add.at(density, cell, p[1] * (1 - weight))
    np.add.at(density, cell + 1, p[1] * weight)
    return np.exp(density)[cell]
