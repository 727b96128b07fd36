"""The workloads in PyTorch, with fused Adam, channels-last images and its own LSTM."""

import functools
import itertools

import torch
from torch import nn
from torch.nn import functional

from . import devices, workloads
from .kinds import KINDS, Library
from .kinds.common import spectral_by_fft
from .workloads import Runner, Workload


def _conv(x, weight, bias, dilation):
    convolve = functional.conv1d if x.ndim == 3 else functional.conv2d
    return convolve(x, weight, bias, padding=dilation * (weight.shape[2] // 2), dilation=dilation)


def _gru(x, *weights):
    """What `nn.GRU(batch_first=True)` calls."""
    start = x.new_zeros(1, len(x), weights[1].shape[1])
    return torch.gru(x, start, weights, True, 1, 0.0, True, False, True)[0]


def _segment_sum(rows, index, count):
    return rows.new_zeros(count, rows.shape[1]).index_add_(0, index, rows)


def _scan(step, carry, rows):
    outputs = []
    for row in rows:
        carry, output = step(carry, row)
        outputs.append(output)
    return carry, torch.stack(outputs)


_LIBRARY = Library(
    torch,
    torch.relu_,
    functional.gelu,
    linear=functional.linear,
    layer_norm=lambda x, gain, shift: functional.layer_norm(x, gain.shape, gain, shift),
    attention=functools.partial(functional.scaled_dot_product_attention, is_causal=True),
    conv=_conv,
    halve=lambda x: functional.max_pool2d(x, 2),
    double=lambda x: functional.interpolate(x, scale_factor=2),
    spectral=functools.partial(spectral_by_fft, torch),
    gru=_gru,
    take=lambda rows, index: rows.index_select(0, index),
    segment_sum=_segment_sum,
    scan=_scan,
    solve_lower=functools.partial(torch.linalg.solve_triangular, upper=False),
    sort=lambda x: x.sort().values,
)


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
    return (functional.mse_loss if workload.loss == "mse" else functional.cross_entropy)(x, y)


def _build_kind(workload: Workload) -> tuple:
    loss, weights, data, convolves = workloads.make_model(workload)

    def tensor(array):
        layout = torch.channels_last if convolves and array.ndim == 4 else torch.preserve_format
        return torch.tensor(array).to(devices.for_torch(), memory_format=layout)

    model = nn.ParameterList(map(tensor, weights))
    weights = list(model)
    return model, lambda *data: loss(_LIBRARY, iter(weights), *data), [*map(tensor, data)]


def build(workload: Workload) -> tuple:
    """(model, objective, the objective's arguments)"""
    torch.backends.cudnn.allow_tf32 = False  # as in Lumigrad
    if workload.kind in KINDS:
        return _build_kind(workload)
    model = nn.Sequential(*_layers(workload)).to(getattr(torch, workload.dtype))
    with torch.no_grad():
        for weight, array in zip(model.parameters(), workloads.make_weights(workload), strict=True):
            weight.copy_(torch.from_numpy(array))
    x, y = map(torch.from_numpy, workloads.make_batch(workload))
    if workload.kind == "lenet":
        model, x = (item.to(memory_format=torch.channels_last) for item in (model, x))
    model, *data = (item.to(devices.for_torch()) for item in (model, x, y))
    return model, functools.partial(_loss, workload, model), data


def _train(workload: Workload, built: tuple, compiled: bool = False) -> Runner:
    model, objective, data = built
    optimizer = torch.optim.Adam(model.parameters(), workloads.LEARNING_RATE, fused=True)
    if compiled:
        torch.compiler.reset()  # or it would give up after a few workloads
        objective = torch.compile(objective, dynamic=False)

    def run(count):
        for _ in range(count):
            optimizer.zero_grad()
            loss = objective(*data)
            loss.backward()
            optimizer.step()
        return [loss.item()]

    return Runner(run)


def _predict(workload: Workload, built: tuple) -> Runner:
    model, x = built[0].eval(), built[2][0]

    @torch.inference_mode()
    def run(count):
        for _ in range(count):
            prediction = model(x)
        return prediction.ravel().tolist()

    return Runner(run)


FORMS = {"eager": _train, "compile": functools.partial(_train, compiled=True), "predict": _predict}
