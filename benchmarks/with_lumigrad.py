"""The workloads in Lumigrad. `build("tiny")` gives one to experiment with."""

import functools
import itertools

import numpy as np

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

from . import devices, workloads
from .kinds import KINDS, Library
from .workloads import Runner, Workload


def _spectral(x, real, imaginary):
    *leading, last = real.shape[2:]
    layer = nn.SpectralConv(real.shape[1], len(real), (*[size // 2 for size in leading], last))
    return layer(x, {"weight_real": real, "weight_imag": imaginary}, {})[0]


def _gru(x, *weights):
    layer = nn.Recurrence(nn.GRUCell(x.shape[2], weights[1].shape[1]), return_sequence=True)
    params = dict(zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), weights, strict=True))
    return layer(x, {"cell": params}, {"cell": {}})[0]


_LIBRARY = Library(
    np,
    ops.relu,
    ops.gelu,
    linear=lambda x, weight, bias: x @ weight.T + bias,
    layer_norm=lambda x, gain, shift: ops.layer_norm(x, gain.shape, gain, shift),
    attention=functools.partial(ops.scaled_dot_product_attention, causal=True),
    conv=lambda x, w, bias, dilation: ops.conv(x, w, bias, padding="same", dilation=dilation),
    halve=lambda x: ops.max_pool(x, (2, 2)),
    double=lambda x: ops.upsample(x, 2),
    spectral=_spectral,
    gru=_gru,
    take=lambda rows, index: rows[index],
    segment_sum=lambda rows, index, count: ops.scatter("add", rows, index, size=count),
    scan=lg.scan,
    solve_lower=functools.partial(ops.solve_triangular, lower=True),
    sort=np.sort,
)


def _layers(workload: Workload) -> list:
    activation = {"tanh": np.tanh, "relu": ops.relu}[workload.activation]
    *hidden, last = itertools.pairwise(workload.widths)
    layers = []
    if workload.kind == "lenet":
        for outputs, inputs, *kernel in workloads.CONVOLUTIONS:
            layers += [nn.Conv(inputs, outputs, tuple(kernel), activation), nn.MaxPool((2, 2))]
        layers.append(nn.Flatten())
    for inputs, outputs in hidden:
        if workload.kind == "lstm":
            layers.append(nn.Recurrence(nn.LSTMCell(inputs, outputs)))
        elif workload.kind == "tabular":
            layers += [nn.Dense(inputs, outputs), nn.BatchNorm(outputs, activation)]
            layers.append(nn.Dropout(workload.dropout))
        else:
            layers.append(nn.Dense(inputs, outputs, activation))
    return [*layers, nn.Dense(*last)]


def _burgers(model, params, state, batch):
    points, target = batch

    def u(points):
        return model(points, params, state)[0]

    u_t, u_x, u_xx = (lg.derivative(u, points, wrt) for wrt in (0, 1, (1, 1)))
    residual = u_t + u(points) * u_x - workloads.VISCOSITY * u_xx
    return losses.mse(residual, target), state, {}


def _objective(workload: Workload):
    def flow(model, params, state, batch):
        def step(y, _):
            return workloads.runge_kutta_step(lambda y: model(y, params, state)[0], y), None

        end, _ = lg.scan(step, batch[0], length=workload.length)
        return losses.mse(end, batch[1]), state, {}

    def robust(model, params, state, batch):
        prediction, state = model(batch[0], params, state)
        return workloads.robust_loss(np, prediction, batch[1]), state, {}

    if workload.kind == "pinn":
        return _burgers
    if workload.kind == "node":
        return flow
    return robust if workload.loss == "robust" else lg.supervised(getattr(losses, workload.loss))


def _build_kind(workload: Workload) -> tuple:
    loss, weights, data, _ = workloads.make_model(workload)
    names = [f"weight_{number}" for number in range(len(weights))]

    def objective(model, params, state, batch):
        return loss(_LIBRARY, (params[name] for name in names), *batch), state, {}

    params = lg.ComponentArray(dict(zip(names, weights, strict=True)))
    params, data = lg.device(devices.name())((params, data))
    return nn.Chain(), params, {}, objective, data


def build(workload: str | Workload) -> tuple:
    """(model, params, state, objective, batch)"""
    if isinstance(workload, str):
        workload = workloads.WORKLOADS[workload]
    if workload.kind in KINDS:
        return _build_kind(workload)
    model = nn.Chain(*_layers(workload))
    params, state = lg.setup(model, rng=0, dtype=np.dtype(workload.dtype))
    weights = np.concatenate([array.ravel() for array in workloads.make_weights(workload)])
    batch = workloads.make_batch(workload)
    params, state, batch = lg.device(devices.name())((params.with_data(weights), state, batch))
    return model, params, state, _objective(workload), batch


def _train_state(built: tuple, backend: str = "compiled"):
    return lg.TrainState(*built[:3], optim.Adam(workloads.LEARNING_RATE), backend=backend)


def _fit(workload: Workload, built: tuple, batch_size: int | None = None) -> Runner:
    trainer, (objective, batch) = _train_state(built), built[3:]
    fit = functools.partial(trainer.fit, objective, batch, batch_size=batch_size, progress=False)
    return Runner(lambda count: fit(epochs=count).loss[-1:])


def _train_step(workload: Workload, built: tuple, backend: str = "compiled") -> Runner:
    trainer, (objective, batch) = _train_state(built, backend), built[3:]

    def run(count):
        for _ in range(count):
            loss, _ = trainer.train_step(objective, batch)
        return [float(loss)]

    return Runner(run)


def _predict(workload: Workload, built: tuple) -> Runner:
    trainer, x = _train_state(built), built[4][0]

    def run(count):
        for _ in range(count):
            prediction = trainer.predict(x)
        return prediction.ravel()

    return Runner(run)


FORMS = {
    "fit": _fit,
    "minibatches": functools.partial(_fit, batch_size=64),  # a "step" is then an epoch
    "train_step": _train_step,
    "eager": functools.partial(_train_step, backend="eager"),
    "predict": _predict,
}
