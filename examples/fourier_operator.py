"""Learn the solution map of Burgers' equation with a Fourier operator."""

import operator

import numpy as np
from common import make_figure, make_parser, save_figure

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

VISCOSITY = 0.02
END_TIME = 0.25
FINE, COARSE = 256, 64  # points on the periodic interval [0, 1)
WIDTH, MODES, DEPTH = 24, 16, 4


def random_fields(rng, count):
    """Smooth periodic functions with zero mean, of shape (count, 1, FINE)."""
    frequencies = np.arange(FINE // 2 + 1)
    amplitudes = np.where(frequencies > 0, 0.6 / (1 + frequencies**2), 0)
    spectra = amplitudes * (rng.normal(size=(count, 1, len(frequencies), 2)) @ [1, 1j])
    return np.fft.irfft(spectra, FINE, norm="forward")


def solve(start):
    """u at END_TIME. The Cole-Hopf transformation turns the equation into the heat equation."""
    wavenumbers = 2 * np.pi * np.arange(FINE // 2 + 1)
    integral = np.fft.irfft(np.fft.rfft(start) / (1j * np.maximum(wavenumbers, 1)))
    heat = np.fft.rfft(np.exp(-integral / (2 * VISCOSITY)))
    heat *= np.exp(-VISCOSITY * wavenumbers**2 * END_TIME)
    return -2 * VISCOSITY * np.fft.irfft(1j * wavenumbers * heat) / np.fft.irfft(heat)


def make_model():
    """Each block adds a convolution over the whole interval to one over a single point."""
    block = nn.Parallel(
        operator.add, nn.SpectralConv(WIDTH, WIDTH, MODES), nn.Conv(WIDTH, WIDTH, (1,))
    )
    return nn.Chain(nn.Conv(1, WIDTH, (1,)), *[block, ops.gelu] * DEPTH, nn.Conv(WIDTH, 1, (1,)))


def relative_error(prediction, truth):
    return np.linalg.norm(prediction - truth) / np.linalg.norm(truth)


def main():
    options = make_parser(__doc__).parse_args()
    rng, model = np.random.default_rng(options.seed), make_model()
    count, epochs, batch_size = (320, 15, 16) if options.quick else (1024, 100, 16)
    starts, held_out = random_fields(rng, count), random_fields(rng, 64)
    coarse = np.s_[..., :: FINE // COARSE]

    adam = optim.Adam(optim.CosineDecay(5e-3, epochs * count // batch_size))
    trainer = lg.TrainState(model, *lg.setup(model, rng=options.seed), adam)
    pairs = starts[coarse], solve(starts)[coarse]
    trainer.fit(lg.supervised(losses.mse), pairs, epochs=epochs, batch_size=batch_size)

    truth, prediction = solve(held_out), trainer.predict(held_out)
    on_coarse = relative_error(trainer.predict(held_out[coarse]), truth[coarse])
    print(f"Relative L2 error on the training grid: {on_coarse:.4f}")
    print(f"Relative L2 error on a finer grid: {relative_error(prediction, truth):.4f}")
    print(f"Relative L2 error of the initial condition: {relative_error(held_out, truth):.4f}")

    figure, panels = make_figure(2)
    x = np.arange(FINE) / FINE
    for row, axes in enumerate(panels):
        axes.plot(x, held_out[row, 0], ":", color="gray", label="initial")
        axes.plot(x, truth[row, 0], color="black", label="exact")
        axes.plot(x, prediction[row, 0], "--", label="predicted")
        axes.set(xlabel="Position")
    panels[0].legend()
    save_figure(figure, options.output / "fourier_operator.png")


if __name__ == "__main__":
    main()
