"""The recipes of examples/fashion_mnist.py in Lumigrad and in PyTorch, from the same weights.

PyTorch has its data standardised in one tensor, `channels_last`, fused Adam and flushed subnormals.
"""

import math
import time
from functools import partial

import fashion_mnist as recipe
from idx import DEBIAN_FOLDER, read_split

import lumigrad as lg


def _torch_model(nn, name):
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def _in_torch(torch, name, training, test, epochs, seed):
    def tensors(pixels, labels):
        return torch.from_numpy(recipe.standardise(pixels)), torch.from_numpy(labels)

    torch.manual_seed(seed)
    model = _torch_model(torch.nn, name)
    start = lg.setup(recipe.MODELS[name], rng=seed)[0].data
    torch.nn.utils.vector_to_parameters(torch.from_numpy(start), model.parameters())
    model = model.to(memory_format=torch.channels_last)
    images, labels = tensors(*training)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    steps = epochs * math.ceil(len(labels) / recipe.BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        adam, recipe.PEAK_RATE, steps, cycle_momentum=False
    )
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(recipe.BATCH_SIZE):
            adam.zero_grad()
            logits = model(images.index_select(0, rows))
            torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
            adam.step()
            schedule.step()
    images, labels = tensors(*test)
    with torch.inference_mode():
        guesses = torch.cat([model(part).argmax(1) for part in images.split(250)])
    return (guesses == labels).double().mean()


def _in_lumigrad(name, training, test, epochs, seed):
    trainer, _ = recipe.train(recipe.MODELS[name], training, epochs, seed)
    return recipe.accuracy(trainer, *test)


def measure(options):
    """Yields each model's title, its seconds for training and testing, and its accuracy."""
    run = _in_lumigrad
    if options.library == "torch":
        import torch
        import torch._dynamo  # the first optimiser would import it, inside the timing

        torch.set_flush_denormal(True)
        run = partial(_in_torch, torch)
    training, test = (read_split(options.data or DEBIAN_FOLDER, name) for name in ("train", "t10k"))
    for name, epochs in recipe.EPOCHS.items():
        epochs = max(round(options.fraction * epochs), 1)
        began = time.perf_counter()
        accuracy = float(run(name, training, test, epochs, options.seed))
        yield f"Fashion-MNIST {name}, {epochs} epochs", time.perf_counter() - began, accuracy
