"""Solve Burgers' equation with a physics-informed network: Adam on batches, then SSBroyden."""

from functools import partial

import numpy as np
from burgers_problem import VISCOSITY, exact_solution, grid, relative_error, sample_points
from common import make_figure, make_parser, save_figure

import lumigrad as lg
from lumigrad import init, nn, optim

POINTS = 10_000
BATCH_SIZE = 100
RATE = 3e-3
BETAS = (0.9, 0.99)
EPOCHS = 50
ITERATIONS = 4500


def make_network(depth):
    """`depth` hidden layers of 20."""
    dense = partial(nn.Dense, init_weight=init.glorot_normal, init_bias=init.zeros)
    return nn.Chain(dense(2, 20, np.tanh), *[dense(20, 20, np.tanh)] * (depth - 1), dense(20, 1))


NETWORK = make_network(4)


def make_solution(network):
    """It meets the initial and boundary conditions, whatever the network gives."""
    _, state = lg.setup(network, rng=0)  # empty entries: dense layers keep no state

    def solution(params, points):
        t, x = points[:, :1], points[:, 1:]
        correction, _ = network(points, params, state)
        return t * (1 - x**2) * correction - np.sin(np.pi * x)

    return solution


def residual(u, points, viscosity):
    u_t, u_x = lg.derivative(u, points, 0), lg.derivative(u, points, 1)
    return u_t + u(points) * u_x - viscosity * lg.derivative(u, points, (1, 1))


def physics_loss(solution, params, points):
    return np.mean(residual(partial(solution, params), points, VISCOSITY) ** 2)


def adam_then_minimize(loss, params, data, epochs, seed, **options):
    """Minimise `loss(params, *data)`, where the arrays in `data` have a row for each point."""

    def objective(model, params, state, batch):
        return loss(params, *batch), state, {}

    adam = optim.Adam(optim.CosineDecay(RATE, epochs * len(data[0]) // BATCH_SIZE), BETAS)
    trainer = lg.TrainState(None, params, {}, optim.chain(optim.ClipNorm(1.0), adam))
    trainer.fit(objective, data, epochs=epochs, batch_size=BATCH_SIZE, rng=seed)
    return lg.minimize(loss, trainer.params, args=data, **options)


def main():
    options = make_parser(__doc__).parse_args()
    # Six digits need float64, and a method that learns the whole curvature.
    points = sample_points(np.random.default_rng(options.seed), POINTS)
    params, _ = lg.setup(NETWORK, rng=options.seed, dtype=np.float64)
    solution = make_solution(NETWORK)
    loss, iterations = partial(physics_loss, solution), 100 if options.quick else ITERATIONS
    params = adam_then_minimize(
        loss, params, (points,), EPOCHS, options.seed, method="SSBroyden", maxiter=iterations
    ).x
    print(f"Relative L2 error: {relative_error(solution(params, grid())):.2e}")

    figure, panels = make_figure(3)
    for axes, time in zip(panels, (0.25, 0.5, 0.75), strict=True):
        line = grid([time])
        axes.plot(line[:, 1], exact_solution(line), label="exact")
        axes.plot(line[:, 1], solution(params, line), "--", label="network")
        axes.set(xlabel="x", ylabel="u", title=f"t = {time}")
    panels[0].legend()
    save_figure(figure, options.output / "burgers.png")


if __name__ == "__main__":
    main()
