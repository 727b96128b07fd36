"""Time steppers written with `for`. Each takes a number of steps, and gives a loss and a point."""

import numpy as np

from tests.inputs import normal


def jacobi(steps):
    def loss(b):
        p = np.zeros_like(b)
        for _ in range(steps):
            old = p.copy()
            around = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
            p[1:-1, 1:-1] = 0.25 * around - 0.01 * b[1:-1, 1:-1]
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[-1, :] = 0
        return np.sum(p**2)

    return loss, normal(41, 41)


def runge_kutta(steps):
    def loss(p):
        def slope(t, y):
            return np.stack([y[1], p[2] * np.sin(t) - p[0] * y[0] - p[1] * y[1]])

        y, dt, path = np.array([1.0, 0.5]), 0.01, []
        for i in range(steps):
            t = i * dt
            k1 = slope(t, y)
            k2 = slope(t + dt / 2, y + dt / 2 * k1)
            k3 = slope(t + dt / 2, y + dt / 2 * k2)
            k4 = slope(t + dt, y + dt * k3)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path.append(y)
        return np.mean(np.stack(path) ** 2)

    return loss, np.array([1.1, 0.4, 0.3])


def volatility(steps):
    data = normal(steps)

    def loss(p):
        variance, total = 1.0, 0.0
        for x in data:
            total = total + np.log(variance) + x**2 / variance
            variance = p[0] + p[1] * x**2 + p[2] * variance
        return total

    return loss, np.array([0.1, 0.1, 0.8])


def counts_that_repeat(steps):
    counts = np.random.default_rng(0).poisson(1.0, steps).astype(float)

    def loss(p):
        rate, total = 1.0, 0.0
        for count in counts:
            total = total + rate - count * np.log(rate)
            rate = p[0] + p[1] * count + p[2] * rate
        return total

    return loss, np.array([0.1, 0.1, 0.8])


def controls(steps):
    def loss(force):
        x = v = cost = 0.0
        for i in range(steps):
            v = v + 0.01 * (force[i] - np.sin(x))
            x = x + 0.01 * v
            cost = cost + x * x + 0.1 * force[i] ** 2
        return cost

    return loss, normal(steps)


def stored_states(steps):
    data = normal(steps, 8)

    def loss(weights):
        states, u = np.zeros((steps, 8), like=weights), np.ones(8)
        for i in range(steps):
            u = np.tanh(weights @ u + data[i])
            states[i] = u
        return np.sum(states**2)

    return loss, 0.2 * normal(8, 8, seed=1)


def history_in_columns(steps):
    def loss(k):
        u = np.zeros((30, steps + 1), like=k)
        u[:, 0] = np.linspace(0, 1, 30)
        for i in range(steps):
            u[:, i + 1] = u[:, i] + k[0] * (np.roll(u[:, i], 1) - u[:, i])
            u[0, i + 1] = k[1] * np.sin(0.01 * i)
        return np.sum(u**2)

    return loss, np.array([0.2, 1.0])


def nested(steps):
    def loss(u):
        total = 0.0
        for _ in range(steps // 5):
            for _ in range(5):
                u = u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1))
            u = u * np.exp(-0.001 * u * u)
            total = total + np.sum(u**2)
        return total

    return loss, normal(64)


def leapfrog(steps):
    def loss(speed):
        old = now = np.exp(-(np.linspace(-3, 3, 50) ** 2))
        signal = []
        for i in range(steps):
            old, now = now, 2 * now - old + speed * (np.roll(now, 1) - 2 * now + np.roll(now, -1))
            if i % 3 == 0:
                signal.append(now[3])
        return np.sum(np.stack(signal) ** 2)

    return loss, np.full(50, 0.2)


def guarded(steps):
    def loss(u):
        for _ in range(steps):
            u = u + 0.1 * (np.roll(u, 1) - u) * np.cos(u)
            if np.max(np.abs(u)) > 1e3:
                return np.sum(u)
        return np.sum(u**2)

    return loss, normal(16)


STEPPERS = [
    jacobi,
    runge_kutta,
    volatility,
    counts_that_repeat,
    controls,
    stored_states,
    history_in_columns,
    nested,
    leapfrog,
    guarded,
]
