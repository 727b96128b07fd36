"""Classify Fashion-MNIST with a multilayer perceptron and with a two-convolution network.

The data set is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando (MIT licence).
"""

import math

import numpy as np
from common import make_figure, make_parser, save_figure
from idx import DEBIAN_FOLDER, read_split

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

BATCH_SIZE = 128
PEAK_RATE = 5e-3
EPOCHS = {"mlp": 8, "convnet": 6}


def standardise(pixels):
    """As the first layer, this lets the data set stay in bytes."""
    return (pixels.astype(np.float32) - 73) / 90


MODELS = {
    "mlp": nn.Chain(standardise, nn.Flatten(), nn.Dense(784, 256, ops.relu), nn.Dense(256, 10)),
    "convnet": nn.Chain(
        standardise,
        nn.Conv(1, 16, (3, 3), padding=1),
        nn.MaxPool(2),
        ops.relu,
        nn.Conv(16, 32, (3, 3), padding=1),
        nn.MaxPool(2),
        ops.relu,
        nn.Flatten(),
        nn.Dense(32 * 7 * 7, 128, ops.relu),
        nn.Dense(128, 10),
    ),
}


def train(model, data, epochs, seed):
    params, state = lg.setup(model, rng=seed)
    steps = epochs * math.ceil(len(data[1]) / BATCH_SIZE)
    trainer = lg.TrainState(model, params, state, optim.Adam(optim.OneCycle(PEAK_RATE, steps)))
    objective = lg.supervised(losses.cross_entropy)
    history = trainer.fit(objective, data, epochs=epochs, batch_size=BATCH_SIZE, rng=seed)
    return trainer, history


def accuracy(trainer, images, labels):
    return np.mean(np.argmax(trainer.predict(images, batch_size=250), axis=1) == labels)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--data", default=DEBIAN_FOLDER, help="IDX files (default: %(default)s)")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    try:
        training, test = read_split(options.data, "train"), read_split(options.data, "t10k")
    except (OSError, ValueError) as error:
        raise SystemExit(error) from None
    if options.quick:
        training = tuple(array[:2048] for array in training)

    figure, axes = make_figure()
    for name in options.models:
        trainer, history = train(MODELS[name], training, EPOCHS[name], options.seed)
        print(f"Test accuracy of the {name}: {accuracy(trainer, *test):.4f}")
        axes.plot(np.arange(len(history.loss)) + 1, history.loss, "o-", label=name)
    axes.set(xlabel="Epoch", ylabel="Training loss")
    axes.legend()
    save_figure(figure, options.output / "fashion_mnist.png")


if __name__ == "__main__":
    main()
