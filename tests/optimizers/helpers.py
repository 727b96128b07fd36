import numpy as np

import lumigrad as lg
from lumigrad import optim

SIZE = 7

# name: (optimiser, its options); the names are PyTorch's too.
WITH_PYTORCH = {
    "sgd": ("SGD", dict(lr=0.05)),
    "sgd momentum": ("SGD", dict(lr=0.05, momentum=0.9, dampening=0.3, weight_decay=0.1)),
    "sgd nesterov": ("SGD", dict(lr=0.05, momentum=0.8, nesterov=True)),
    "adam defaults": ("Adam", {}),
    "adam": ("Adam", dict(lr=0.05, betas=(0.8, 0.9), eps=1e-2, weight_decay=0.1)),
    "adam without memory": ("Adam", dict(lr=0.05, betas=(0.0, 0.0))),
    "amsgrad": ("Adam", dict(lr=0.05, betas=(0.8, 0.7), amsgrad=True)),
    "adamw defaults": ("AdamW", {}),
    "adamw": ("AdamW", dict(lr=0.05, weight_decay=0.3, amsgrad=True)),
    "nadam defaults": ("NAdam", {}),
    "nadam": ("NAdam", dict(lr=0.05, eps=1e-2, weight_decay=0.1, momentum_decay=0.5)),
    "radam defaults": ("RAdam", {}),
    "radam": ("RAdam", dict(lr=0.05, betas=(0.8, 0.9), eps=1e-2, weight_decay=0.1)),
    "radam never adaptive": ("RAdam", dict(lr=0.05, betas=(0.8, 0.6))),
    "adamax defaults": ("Adamax", {}),
    "adamax": ("Adamax", dict(lr=0.05, betas=(0.8, 0.9), eps=1e-2, weight_decay=0.1)),
    "adagrad defaults": ("Adagrad", {}),
    "adagrad": (
        "Adagrad",
        dict(lr=0.3, lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=0.5, eps=1e-2),
    ),
    "adadelta defaults": ("Adadelta", {}),
    "adadelta": ("Adadelta", dict(lr=0.7, rho=0.5, eps=1e-2, weight_decay=0.1)),
    "rmsprop defaults": ("RMSprop", {}),
    "rmsprop": (
        "RMSprop",
        dict(lr=0.01, alpha=0.9, eps=1e-2, weight_decay=0.1, momentum=0.5, centered=True),
    ),
    "rprop defaults": ("Rprop", {}),
    "rprop": ("Rprop", dict(lr=0.1, etas=(0.3, 1.5), step_sizes=(0.01, 0.2))),
}


def build(name, library=optim, *arguments):
    kind, options = WITH_PYTORCH[name]
    return getattr(library, kind)(*arguments, **options)


def start(dtype=np.float64):
    values = np.random.default_rng(0).normal(size=SIZE).astype(dtype)
    return lg.ComponentArray(weight=values[:6].reshape(2, 3), bias=values[6])


def gradients(steps, dtype=np.float64):
    return (np.random.default_rng(1).normal(size=(steps, SIZE)) + 0.3).astype(dtype)


def advance(optimizer, params, state, grads, step):
    updates, state = optimizer.update(grads, state, params, step)
    return params + updates, state


def trajectory(optimizer, rows, advance=advance):
    """The parameters after each row of gradients."""
    params = start(rows.dtype)
    state, visited = optimizer.init(params), []
    for step, row in enumerate(rows):
        params, state = advance(optimizer, params, state, params.with_data(row), step)
        visited.append(params.data)
    return np.array(visited)


def torch_trajectory(make, rows, before_step=lambda step, optimizer, weight: None):
    import torch

    weight = torch.tensor(start(rows.dtype).data, requires_grad=True)
    optimizer, visited = make([weight]), []
    for step, row in enumerate(rows):
        weight.grad = torch.tensor(row)
        before_step(step, optimizer, weight)
        optimizer.step()
        visited.append(weight.detach().numpy().copy())
    return np.array(visited)
