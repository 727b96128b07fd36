"""Recover the conductivity along a rod, by differentiating a solver that works in place."""

import numpy as np
from common import make_figure, make_parser, save_figure

import lumigrad as lg
from lumigrad import optim

CELLS = 32
STEPS = 40
RATE = 0.2  # the time step over the squared cell width; stable for conductivities below 2.5
NOISE = 1e-3


def conduct(temperature, flux, conductivity):
    """Advance insulated rods, one in each row. `flux` is scratch space."""
    for _ in range(STEPS):
        np.subtract(temperature[:, 1:], temperature[:, :-1], out=flux)
        flux *= RATE * conductivity
        temperature[:, :-1] += flux
        temperature[:, 1:] -= flux


def misfit(temperature, flux, conductivity, observed):
    conduct(temperature, flux, conductivity)
    return np.mean((temperature - observed) ** 2)


@lg.jit
def evaluate(conductivity, slope, initial, observed):
    """Gives the misfit, and adds its gradient to `slope`."""
    temperature, flux = initial.copy(), np.zeros_like(initial[:, 1:])
    arguments = lg.Const(temperature), lg.Const(flux), lg.Duplicated(conductivity, slope)
    return lg.autodiff(misfit, *arguments, lg.Const(observed))[0]


def main():
    options = make_parser(__doc__).parse_args()
    rng = np.random.default_rng(options.seed)
    faces = np.arange(1, CELLS) / CELLS
    truth = 0.5 + np.exp(-(((faces - 0.35) / 0.12) ** 2)) + 0.5 * (faces > 0.7)
    initial = rng.normal(size=(16, CELLS))
    observed = initial.copy()
    conduct(observed, np.empty((len(observed), CELLS - 1)), truth)
    observed += rng.normal(0, NOISE, observed.shape)

    conductivity, slope = np.ones(CELLS - 1), np.zeros(CELLS - 1)
    steps = 300 if options.quick else 2000
    adam = optim.Adam(optim.CosineDecay(0.03, steps))
    moments = adam.init(conductivity)
    for step in range(steps):
        slope[:] = 0
        loss = evaluate(conductivity, slope, initial, observed)
        update, moments = adam.update(slope, moments, conductivity, step)
        conductivity += update

    error = np.linalg.norm(conductivity - truth) / np.linalg.norm(truth)
    print(f"RMS misfit: {np.sqrt(loss):.5f} (noise {NOISE})")
    print(f"Relative L2 error of the conductivity: {error:.4f}")

    figure, axes = make_figure()
    axes.plot(faces, truth, label="true")
    axes.plot(faces, conductivity, "o", label="recovered")
    axes.set(xlabel="Position", ylabel="Conductivity")
    axes.legend()
    save_figure(figure, options.output / "heat.png")


if __name__ == "__main__":
    main()
