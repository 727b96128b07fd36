"""Statistical models and simulators. Each function takes a generator and sizes."""

import numpy as np

from .common import Model, dense, dense_layers, mse


def kalman(rng, steps, states, sensors):
    """The likelihood of a linear system, by a filter that solves at every step."""

    def loss(library, weights, observations, identity):
        linalg, (dynamics, sensor) = library.xp.linalg, weights

        def step(carry, observed):
            mean = dynamics @ carry[0]
            covariance = dynamics @ carry[1] @ dynamics.T + 0.1 * identity
            error, cross = observed - sensor @ mean, sensor @ covariance
            spread = cross @ sensor.T + 0.5 * identity[:sensors, :sensors]
            gain = linalg.solve(spread, cross).T
            surprise = error @ linalg.solve(spread, error) + linalg.slogdet(spread)[1]
            return (mean + gain @ error, covariance - gain @ cross), surprise

        return library.scan(step, (0 * identity[0], identity), observations)[1].mean()

    weights = [rng.normal(0, 0.5 / states**0.5, (states, states))]
    weights.append(rng.normal(size=(sensors, states)))
    return Model(loss, weights, (rng.normal(size=(steps, sensors)), np.eye(states)))


def gaussian(rng, points, features):
    """A Gaussian process's likelihood, with a length scale for each feature."""

    def loss(library, weights, x, y, identity):
        xp, (scales, variances) = library.xp, weights
        scaled = x * xp.exp(scales)
        distances = ((scaled[:, None] - scaled) ** 2).sum(2)
        kernel = xp.exp(variances[0] - distances / 2) + xp.exp(variances[1]) * identity
        factor = xp.linalg.cholesky(kernel)
        fit = (library.solve_lower(factor, y) ** 2).sum() / 2
        return (fit + xp.log(xp.diag(factor)).sum()) / points

    data = rng.normal(size=(points, features)), rng.normal(size=(points, 1)), np.eye(points)
    return Model(loss, [np.zeros(features), np.array([0.0, -1.0])], data)


def sorting(rng, points, slices):
    """A generator trained by the sliced Wasserstein distance, which sorts both samples."""

    def loss(library, weights, noise, targets, directions):
        made = dense(library, weights, noise, library.xp.tanh)
        return mse(library.sort(directions @ made.T), library.sort(directions @ targets.T))

    data = tuple(rng.normal(size=shape) for shape in ((points, 5), (points, 3), (slices, 3)))
    return Model(loss, dense_layers(rng, 5, 32, 3), data)


def forces(rng, bodies, steps):
    """The masses and first velocities of gravitating bodies, from where they end up."""

    def loss(library, weights, start, end, durations):
        masses, velocities = weights

        def step(carry, duration):
            position, velocity = carry
            apart = position - position[:, None]
            strength = masses * ((apart**2).sum(2) + 0.1) ** -1.5
            velocity = velocity + duration * (strength[:, :, None] * apart).sum(1)
            return (position + duration * velocity, velocity), duration

        return mse(library.scan(step, (start, velocities), durations)[0][0], end)

    weights = [rng.uniform(0.5, 1.5, bodies) / bodies, rng.normal(0, 0.1, (bodies, 3))]
    return Model(loss, weights, (*rng.normal(size=(2, bodies, 3)), np.full(steps, 0.02)))


def solve(rng, size):
    """One linear system, whose matrix is trained."""

    def loss(library, weights, right, y):
        return mse(library.xp.linalg.solve(next(weights), right), y)

    matrix = rng.normal(size=(size, size)) + 3 * size**0.5 * np.eye(size)
    return Model(loss, [matrix], tuple(rng.normal(size=(2, size, 1))))
