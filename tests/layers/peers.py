"""Comparing a layer with a PyTorch module that is given the same weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn as tnn

import lumigrad as lg
from lumigrad import nn
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close, randomized


@dataclass
class Case:
    ours: nn.Layer
    theirs: tnn.Module
    shapes: list  # of the inputs; several are passed to our layer as a tuple
    run: Callable = lambda module, *inputs: module(*inputs)
    rename: Callable = lambda path: path.replace("layer_", "")
    training: bool = True


def recurrent_name(path):
    cell, name = path.split(".")
    return f"{name}_l0{'_reverse' * (cell == 'backward_cell')}"


def last_name(path):
    return path.rpartition(".")[2]


def weight_normed(ours, theirs, shape, axis):
    def rename(path):
        path = path.replace("weight_g", "parametrizations.weight.original0")
        return path.replace("weight_v", "parametrizations.weight.original1").removeprefix("layer.")

    module = tnn.utils.parametrizations.weight_norm(theirs, dim=axis)
    return Case(nn.WeightNorm(ours, axis=axis), module, [shape], rename=rename)


def statistics(state, prefix=""):
    """The running statistics by dotted path."""
    found = {}
    for name, item in state.items():
        if isinstance(item, dict):
            found |= statistics(item, f"{prefix}{name}.")
        elif name.startswith("running"):
            found[prefix + name] = item
    return found


def reference(case, params, state, inputs):
    module = case.theirs.to(getattr(torch, params.dtype.name)).train(case.training)
    paths = [path for path, _ in params.axes.spans()]
    entries = {path: params[path] for path in paths} | statistics(state)
    module.load_state_dict({case.rename(path): torch.tensor(v) for path, v in entries.items()})
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    y = case.run(module, *tensors)
    seed = normal(*y.shape, seed=9, dtype=params.dtype)
    weights = [module.get_parameter(case.rename(path)) for path in paths]
    grads = [g.numpy() for g in torch.autograd.grad(y, tensors + weights, torch.tensor(seed))]
    flat = np.concatenate([np.zeros(0), *(g.ravel() for g in grads[len(inputs) :])])
    after = {path: module.get_buffer(case.rename(path)).numpy() for path in statistics(state)}
    return seed, (y.detach().numpy(), after, flat, grads[: len(inputs)])


def assert_matches(case, dtype, compiled):
    model = case.ours
    params, state = randomized(model, dtype)
    for position, values in enumerate(statistics(state).values()):
        values += np.abs(normal(len(values), seed=position))
    state = state if case.training else lg.testmode(state)
    inputs = [normal(*shape, seed=2 + i, dtype=dtype) for i, shape in enumerate(case.shapes)]
    seed, theirs = reference(case, params, state, inputs)

    def everything(params, state, inputs, seed):
        def loss(params, inputs):
            y, after = model(tuple(inputs) if len(inputs) > 1 else inputs[0], params, state)
            return np.sum(y * seed), (y, statistics(after))

        (by_params, by_inputs), results = lg.grad(loss, (0, 1), has_aux=True)(params, inputs)
        return *results, by_params.data, by_inputs

    run = lg.jit(everything, strict=True) if compiled else everything
    if compiled:  # So that what is compared is a replay.
        run(params * 0.5, state, [x + 1 for x in inputs], seed)
    ours = run(params, state, inputs, seed)
    tolerance = 5e-5 if dtype == np.float32 else 1e-10
    assert ours[0].dtype == dtype
    assert_trees_close(ours, theirs, tolerance)
    plain, _ = model(tuple(inputs) if len(inputs) > 1 else inputs[0], params, state)
    assert type(plain) is np.ndarray
    assert_trees_close(plain, theirs[0], tolerance)
