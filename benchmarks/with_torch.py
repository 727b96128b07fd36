"""The workloads in PyTorch, with fused Adam, channels-last images and its own LSTM."""

import functools
import itertools

import torch
from torch import nn

from . import devices, workloads
from .workloads import Runner, Workload


class LastOutput(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[1][0][0]


def _layers(workload: Workload) -> list[nn.Module]:
    activation = nn.Tanh if workload.activation == "tanh" else lambda: nn.ReLU(inplace=True)
    *hidden, last = itertools.pairwise(workload.widths)
    layers = []
    if workload.kind == "lenet":
        for outputs, inputs, *kernel in workloads.CONVOLUTIONS:
            layers += [nn.Conv2d(inputs, outputs, tuple(kernel)), activation(), nn.MaxPool2d(2)]
        layers.append(nn.Flatten())
    for inputs, outputs in hidden:
        if workload.kind == "lstm":
            layers.append(LastOutput(inputs, outputs, batch_first=True))
        elif workload.kind == "tabular":
            layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), activation()]
            layers.append(nn.Dropout(workload.dropout))
        else:
            layers += [nn.Linear(inputs, outputs), activation()]
    return [*layers, nn.Linear(*last)]


def _burgers(model, points):
    points = points.detach().requires_grad_()
    u = model(points)
    u_t, u_x = torch.autograd.grad(u.sum(), points, create_graph=True)[0].split(1, dim=1)
    u_xx = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0][:, 1:]
    return u_t + u * u_x - workloads.VISCOSITY * u_xx


def _loss(workload: Workload, model, x, y):
    if workload.kind == "pinn":
        x = _burgers(model, x)
    elif workload.kind == "node":
        for _ in range(workload.length):
            x = workloads.runge_kutta_step(model, x)
    else:
        x = model(x)
    if workload.loss == "robust":
        return workloads.robust_loss(torch, x, y)
    return (nn.functional.mse_loss if workload.loss == "mse" else nn.functional.cross_entropy)(x, y)


def build(workload: Workload) -> tuple:
    model = nn.Sequential(*_layers(workload)).to(getattr(torch, workload.dtype))
    with torch.no_grad():
        for weight, array in zip(model.parameters(), workloads.make_weights(workload), strict=True):
            weight.copy_(torch.from_numpy(array))
    x, y = map(torch.from_numpy, workloads.make_batch(workload))
    if workload.kind == "lenet":
        model, x = (item.to(memory_format=torch.channels_last) for item in (model, x))
    torch.backends.cudnn.allow_tf32 = False  # as in Lumigrad
    return tuple(item.to(devices.for_torch()) for item in (model, x, y))


def _train(workload: Workload, built: tuple, compiled: bool = False) -> Runner:
    model, x, y = built
    optimizer = torch.optim.Adam(model.parameters(), workloads.LEARNING_RATE, fused=True)
    objective = functools.partial(_loss, workload, model)
    if compiled:
        torch.compiler.reset()  # or it would give up after a few workloads
        objective = torch.compile(objective, dynamic=False)

    def run(count):
        for _ in range(count):
            optimizer.zero_grad()
            loss = objective(x, y)
            loss.backward()
            optimizer.step()
        return [loss.item()]

    return Runner(run)


def _predict(workload: Workload, built: tuple) -> Runner:
    model, x = built[0].eval(), built[1]

    @torch.inference_mode()
    def run(count):
        for _ in range(count):
            prediction = model(x)
        return prediction.ravel().tolist()

    return Runner(run)


FORMS = {"eager": _train, "compile": functools.partial(_train, compiled=True), "predict": _predict}
