"""Find the viscosity in Burgers' equation from noisy samples of its solution."""

import numpy as np
from burgers import adam_then_minimize, make_network, residual
from burgers_problem import VISCOSITY, exact_solution, grid, sample_points
from common import make_figure, make_parser, save_figure

import lumigrad as lg
from lumigrad import nn

SAMPLES = 2000
NOISE = 0.01
FIRST_GUESS = 0.03
NETWORK = make_network(8)
_, STATE = lg.setup(NETWORK, rng=0)


def loss(params, points, observed):
    u = nn.Stateful(NETWORK, params.network, STATE)
    physics = np.mean(residual(u, points, np.exp(params.log_viscosity)) ** 2)
    return np.mean((u(points) - observed) ** 2) + 0.1 * physics


def main():
    options = make_parser(__doc__).parse_args()
    rng = np.random.default_rng(options.seed)
    points = sample_points(rng, SAMPLES)
    observed = exact_solution(points) + rng.normal(0, NOISE, (SAMPLES, 1))
    data = points.astype(np.float32), observed.astype(np.float32)

    # The logarithm keeps the viscosity positive, and its steps in proportion to its size.
    network, _ = lg.setup(NETWORK, rng=options.seed)
    params = lg.ComponentArray(network=network, log_viscosity=np.log(FIRST_GUESS))
    epochs, iterations = (400, 100) if options.quick else (1500, 2000)
    params = adam_then_minimize(
        loss, params, data, epochs, options.seed, maxiter=iterations, maxcor=50
    ).x

    found = np.exp(params.log_viscosity)
    print(f"Viscosity: {found:.6f} (true {VISCOSITY:.6f}, first guess {FIRST_GUESS})")
    print(f"Relative error: {abs(found / VISCOSITY - 1):.4f}")

    figure, axes = make_figure()
    near, line = abs(points[:, 0] - 0.5) < 0.02, grid([0.5])
    axes.plot(points[near, 1], observed[near], ".", label="samples")
    axes.plot(line[:, 1], lg.predict(NETWORK, line, params.network, STATE), label="network")
    axes.set(xlabel="x", ylabel="u", title="t = 0.5")
    axes.legend()
    save_figure(figure, options.output / "burgers_inverse.png")


if __name__ == "__main__":
    main()
