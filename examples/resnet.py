"""Fill ResNet-18 from a PyTorch file, check its logits, and fine-tune a new head on Fashion-MNIST.

Get the weights (from timm, Apache-2.0) with `pip install huggingface_hub`, then
`hf download timm/resnet18.a1_in1k model.safetensors --local-dir build/resnet18`.
"""

import math
from pathlib import Path

import numpy as np
from common import make_figure, make_parser, save_figure
from idx import DEBIAN_FOLDER, read_split
from resnet_torch import reference_logits

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
BATCH_SIZE = 32


def conv(inputs, outputs, size, stride=1):
    return nn.Conv(inputs, outputs, (size, size), stride=stride, padding=size // 2, bias=False)


def block(inputs, outputs, stride):
    projection = nn.Chain(conv(inputs, outputs, 1, stride), nn.BatchNorm(outputs))

    # The members have the names that the file uses.
    @nn.compact(
        conv1=conv(inputs, outputs, 3, stride),
        bn1=nn.BatchNorm(outputs, ops.relu),
        conv2=conv(outputs, outputs, 3),
        bn2=nn.BatchNorm(outputs),
        downsample=projection if stride > 1 else nn.Identity(),
    )
    def residual(m, x):
        return ops.relu(m.bn2(m.conv2(m.bn1(m.conv1(x)))) + m.downsample(x))

    return residual


def stage(inputs, outputs, stride):
    return nn.Chain(block(inputs, outputs, stride), block(outputs, outputs, 1))


def resnet18(classes):
    return nn.Chain(
        conv1=conv(3, 64, 7, stride=2),
        bn1=nn.BatchNorm(64, ops.relu),
        maxpool=nn.MaxPool(3, stride=2, padding=1),
        layer1=stage(64, 64, 1),
        layer2=stage(64, 128, 2),
        layer3=stage(128, 256, 2),
        layer4=stage(256, 512, 2),
        pool=nn.GlobalMeanPool(keepdims=False),
        fc=nn.Dense(512, classes),
    )


def prepare(split, count, zoom):
    """The first images of a split, enlarged and coloured as the network expects."""
    pixels, labels = (array[:count] for array in split)
    grey = pixels.repeat(zoom, axis=2).repeat(zoom, axis=3).astype(np.float32) / 255
    return (grey - MEAN) / DEVIATION, labels


def compare_logits(weights, images):
    model = resnet18(1000)
    params, state = lg.load_weights(weights, *lg.setup(model, rng=0))
    found, expected = lg.predict(model, images, params, state), reference_logits(weights, images)
    print(f"Largest difference from PyTorch's logits: {np.max(np.abs(found - expected)):.1e}")
    return found, expected


def fine_tune(weights, training, test, epochs, seed):
    model = resnet18(10)
    params, state = lg.load_weights(weights, *lg.setup(model, rng=seed), skip=["fc"])
    body = [name for name in params.keys() if name != "fc"]  # noqa: SIM118
    adam = optim.Adam(optim.CosineDecay(5e-3, epochs * math.ceil(len(training[1]) / BATCH_SIZE)))
    # `frozen` holds the parameters still, and test mode the batch norms' statistics.
    trainer = lg.TrainState(model, params, lg.testmode(state), adam, frozen=body)
    objective = lg.supervised(losses.cross_entropy, metrics={"accuracy": losses.accuracy})
    history = trainer.fit(objective, training, epochs=epochs, batch_size=BATCH_SIZE, rng=seed)

    tuned = trainer.params
    changed = sum(np.sum(tuned[name].data != params[name].data) for name in body)
    print(f"Frozen parameters that changed: {changed}")
    _, stats = trainer.evaluate(objective, test, batch_size=BATCH_SIZE)
    print(f"Test accuracy of the new head: {stats['accuracy']:.3f}")
    return history


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--weights", type=Path, default="build/resnet18/model.safetensors")
    parser.add_argument("--data", default=DEBIAN_FOLDER, help="IDX files (default: %(default)s)")
    options = parser.parse_args()
    if not options.weights.is_file():
        parser.error(f"there is no file {options.weights}. --help says how to download it.")
    try:
        training, test = read_split(options.data, "train"), read_split(options.data, "t10k")
    except (OSError, ValueError) as error:
        raise SystemExit(error) from None

    images, _ = prepare(test, 2, zoom=2) if options.quick else prepare(test, 8, zoom=8)
    found, expected = compare_logits(options.weights, images)
    count = 96 if options.quick else 2048
    training, test = prepare(training, count, zoom=2), prepare(test, count, zoom=2)
    history = fine_tune(options.weights, training, test, 3, options.seed)

    figure, (logits, progress) = make_figure(2)
    logits.plot(expected.ravel(), (found - expected).ravel(), ".", markersize=2)
    logits.set(xlabel="PyTorch's logit", ylabel="Lumigrad's minus PyTorch's")
    progress.plot(np.arange(len(history.loss)) + 1, history.loss, "o-")
    progress.set(xlabel="Epoch", ylabel="Training loss")
    save_figure(figure, options.output / "resnet.png")


if __name__ == "__main__":
    main()
