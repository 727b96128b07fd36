"""Learn how predators and prey interact, by differentiating through an ODE solver.

The birth and death rates are known. A network stands in for the interaction terms.
"""

import numpy as np
from common import make_figure, make_parser, save_figure
from scipy.integrate import solve_ivp

import lumigrad as lg
from lumigrad import nn, optim

RATES = np.array([1.3, -1.8])  # of prey and of predators, each without the other
STARTS = [[0.7, 0.7], [0.9, 0.9], [1.2, 1.2], [1.5, 1.3], [1.9, 1.5]]
TIMES = np.linspace(0, 5, 51)
NOISE = 0.02
MODEL = nn.Chain(lambda y: y / 2 - 1, nn.Dense(2, 16, np.tanh), nn.Dense(16, 2))


def true_field(t, y):
    return RATES * y + np.array([-0.9, 0.8]) * y[0] * y[1]


def observe(start, times):
    return solve_ivp(true_field, times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-9).y.T


def simulate(params, state, starts, times):
    """Populations of shape (N, T, 2), from starts of shape (N, 2)."""

    def field(t, y):
        interaction, _ = MODEL(y, params, state)
        return RATES * y + interaction

    return np.swapaxes(lg.odeint(field, starts, times, rtol=1e-5, max_steps=256), 0, 1)


def misfit(params, state, pieces):
    simulated = simulate(params, state, pieces[:, 0], TIMES[: pieces.shape[1]])
    return np.mean((simulated - pieces) ** 2)


def objective(model, params, state, pieces):
    return misfit(params, state, pieces), state, {}


def main():
    options = make_parser(__doc__).parse_args()
    rng = np.random.default_rng(options.seed)
    runs = np.array([observe(start, TIMES) for start in STARTS])
    runs += rng.normal(0, NOISE, runs.shape)
    # Short pieces keep the loss free of the false minima of a whole oscillation.
    pieces = np.concatenate([runs[:, first : first + 11] for first in range(0, 41, 2)])

    params, state = lg.setup(MODEL, rng=options.seed, dtype=np.float64)
    trainer = lg.TrainState(MODEL, params, state, optim.Adam(0.03))
    trainer.fit(objective, pieces, epochs=300)
    iterations = 200 if options.quick else 1000
    params = lg.minimize(misfit, trainer.params, args=(state, pieces), maxiter=iterations).x

    start = np.array([4.5, 1.4])  # on an orbit between two of the training ones
    times = np.linspace(0, 10, 201)
    expected = observe(start, times)
    (found,) = simulate(params, state, start[None], times)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(f"Relative L2 error of the held-out trajectory: {error:.4f}")

    figure, (orbits, course) = make_figure(2)
    orbits.plot(*runs.reshape(-1, 2).T, ".", color="grey", label="training data")
    orbits.plot(*found.T, label="held-out orbit, learned")
    orbits.set(xlabel="Prey", ylabel="Predators")
    orbits.legend()
    course.plot(times, expected, label=["prey", "predators"])
    course.plot(times, found, "k--", label=["learned", None])
    course.set(xlabel="Time", ylabel="Population")
    course.legend()
    save_figure(figure, options.output / "lotka_volterra.png")


if __name__ == "__main__":
    main()
