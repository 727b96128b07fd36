"""A variational autoencoder with a random layer of its own, on scikit-learn's 8×8 digits.

The digits are from E. Alpaydin and C. Kaynak's set in the UCI Machine Learning Repository.
"""

from dataclasses import dataclass

import numpy as np
from common import make_figure, make_parser, save_figure
from sklearn.datasets import load_digits

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

LATENT = 6


@dataclass(frozen=True)
class Gaussian(nn.Layer):
    """From means and log variances to a sample, and its law's divergence from the standard normal.

    It has no "training" flag, so it samples in test mode too, as the likelihood's bound needs.
    """

    def init_state(self, rng):
        return {"key": lg.random.key(rng.integers(2**31))}

    def __call__(self, x, params, state):
        mean, log_variance = np.split(x, 2, axis=1)
        key, use = lg.random.split(state["key"])
        sample = mean + np.exp(log_variance / 2) * lg.random.normal(use, mean.shape, mean.dtype)
        divergence = np.sum(mean**2 + np.exp(log_variance) - 1 - log_variance, axis=1) / 2
        return (sample, divergence), {"key": key}


DECODER = nn.Chain(nn.Dense(LATENT, 64, ops.relu), nn.Dense(64, 64))
MODEL = nn.Chain(
    encoder=nn.Chain(nn.Dense(64, 64, ops.relu), nn.Dense(64, 2 * LATENT), Gaussian()),
    outputs=nn.Parallel(None, logits=DECODER, divergence=nn.Identity()),
)


def objective(model, params, state, images):
    """The negative evidence lower bound, in nats an image."""
    (logits, divergence), state = model(images, params, state)
    misfit = losses.binary_cross_entropy_with_logits(logits, images, reduction="none").sum(axis=1)
    return np.mean(misfit + divergence), state, {}


def independent_pixels(training, test):
    """The negative log-likelihood of `test` if each pixel is a coin of its own."""
    on = (training.sum(axis=0) + 1) / (len(training) + 2)
    return -np.mean(test @ np.log(on) + (1 - test) @ np.log(1 - on))


def main():
    options = make_parser(__doc__).parse_args()
    rng = np.random.default_rng(options.seed)
    images = rng.permutation(load_digits().data > 7).astype(np.float32)
    training, test = images[:1400], images[1400:]

    trainer = lg.TrainState(MODEL, *lg.setup(MODEL, rng=options.seed), optim.Adam(2e-3))
    epochs = 40 if options.quick else 150
    history = trainer.fit(objective, training, epochs=epochs, batch_size=50, validation=test)
    print(f"Held-out nats an image, independent pixels: {independent_pixels(training, test):.2f}")
    print(f"Held-out nats an image, VAE (upper bound): {history.val_loss[-1]:.2f}")

    params, state = trainer.params.outputs.logits, trainer.state["outputs"]["logits"]
    samples = ops.sigmoid(lg.predict(DECODER, rng.normal(size=(48, LATENT)), params, state))
    figure, axes = make_figure()
    tiles = np.pad(samples.reshape(6, 8, 8, 8), [(0, 0), (0, 0), (1, 1), (1, 1)])
    axes.imshow(tiles.swapaxes(1, 2).reshape(60, 80), cmap="gray_r")
    axes.set(title="Digits drawn from the prior", xticks=[], yticks=[])
    save_figure(figure, options.output / "vae.png")


if __name__ == "__main__":
    main()
