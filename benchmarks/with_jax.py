"""The workloads in JAX, with donated buffers, NHWC images and `lax.scan` for loops."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from . import devices, workloads
from .workloads import Runner, Workload

_ADAM = optax.adam(workloads.LEARNING_RATE)


def _features_first(workload: Workload) -> bool:
    """Many rows of narrow layers run faster with the batch as the last axis."""
    return workload.kind in ("dense", "pinn") and workload.batch >= 16 * max(workload.widths)


def _dense(workload: Workload, weights, x):
    activation = jnp.tanh if workload.activation == "tanh" else jax.nn.relu
    for depth, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = activation(x) if depth else x
        x = weight @ x + bias[:, None] if _features_first(workload) else x @ weight + bias
    return x


def _tabular(workload: Workload, weights, state, x):
    key, statistics = state
    key, *masks = jax.random.split(key, len(statistics) + 1)
    updated, keep = [], 1 - workload.dropout
    for depth, (running_mean, running_variance) in enumerate(statistics):
        weight, bias, gain, shift = weights[4 * depth : 4 * depth + 4]
        x = x @ weight + bias
        mean, variance = x.mean(0), x.var(0)
        unbiased = variance * len(x) / (len(x) - 1)
        updated.append((0.9 * running_mean + 0.1 * mean, 0.9 * running_variance + 0.1 * unbiased))
        x = jax.nn.relu((x - mean) * (lax.rsqrt(variance + 1e-5) * gain) + shift)
        x = jnp.where(jax.random.bernoulli(masks[depth], keep, x.shape), x / keep, 0)
    return x @ weights[-2] + weights[-1], (key, updated)


def _burgers(workload: Workload, weights, points):
    u = functools.partial(_dense, workload, weights)
    directions = np.eye(2, dtype=points.dtype)
    along_t, along_x = (
        jnp.broadcast_to(row[:, None] if _features_first(workload) else row, points.shape)
        for row in directions
    )
    (value, u_x), (_, u_xx) = jax.jvp(lambda p: jax.jvp(u, (p,), (along_x,)), (points,), (along_x,))
    return jax.jvp(u, (points,), (along_t,))[1] + value * u_x - workloads.VISCOSITY * u_xx


def _flow(workload: Workload, weights, start):
    def step(y, _):
        return workloads.runge_kutta_step(functools.partial(_dense, workload, weights), y), None

    return lax.scan(step, start, length=workload.length)[0]


def _lstm(workload: Workload, weights, sequences):
    from_input, from_hidden, input_bias, hidden_bias, *head = weights

    def step(carry, projected):
        hidden, cell = carry
        enter, forget, candidate, leave = jnp.split(projected + hidden @ from_hidden, 4, axis=1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
        return (jax.nn.sigmoid(leave) * jnp.tanh(cell), cell), None

    zeros = jnp.zeros((sequences.shape[1], len(from_hidden)), sequences.dtype)
    projected = sequences @ from_input + (input_bias + hidden_bias)
    return _dense(workload, head, lax.scan(step, (zeros, zeros), projected)[0][0])


def _lenet(workload: Workload, weights, x):
    for kernel, bias in (weights[:2], weights[2:4]):
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)
        rows, height, width, channels = x.shape
        x = jax.nn.relu(x + bias).reshape(rows, height // 2, 2, width // 2, 2, channels).max((2, 4))
    return _dense(workload, weights[4:], x.transpose(0, 3, 1, 2).reshape(len(x), -1))


_MODELS = {"dense": _dense, "pinn": _burgers, "node": _flow, "lstm": _lstm, "lenet": _lenet}


def _step(workload: Workload, carry, x, y):
    def objective(weights, state):
        if workload.kind == "tabular":
            prediction, state = _tabular(workload, weights, state, x)
        else:
            prediction = _MODELS[workload.kind](workload, weights, x)
        if workload.loss == "cross_entropy":
            return optax.softmax_cross_entropy_with_integer_labels(prediction, y).mean(), state
        if workload.loss == "robust":
            return workloads.robust_loss(jnp, prediction, y), state
        return jnp.mean((prediction - y) ** 2), state

    weights, state, moments = carry
    (loss, state), gradients = jax.value_and_grad(objective, has_aux=True)(weights, state)
    updates, moments = _ADAM.update(gradients, moments)
    return (optax.apply_updates(weights, updates), state, moments), loss


def build(workload: Workload) -> tuple:
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in Lumigrad
    jax.config.update("jax_default_device", jax.local_devices()[devices.number()])
    weights, (x, y) = workloads.make_weights(workload), workloads.make_batch(workload)
    if _features_first(workload):
        x, y = x.T, y.T
    else:
        weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in weights]
    if workload.kind == "lenet":
        x = x.transpose(0, 2, 3, 1)
    elif workload.kind == "lstm":
        x = x.swapaxes(0, 1)
    state = None
    if workload.kind == "tabular":
        sizes, dtype = workload.widths[1:-1], workload.dtype
        state = jax.random.key(0), [(jnp.zeros(n, dtype), jnp.ones(n, dtype)) for n in sizes]
    weights = [jnp.array(weight) for weight in weights]
    return jax.block_until_ready(
        ((weights, state, _ADAM.init(weights)), jnp.array(x), jnp.array(y))
    )


def _repeat(function, built: tuple, quantum: int) -> Runner:
    carry, x, y = built
    function = jax.jit(function, donate_argnums=0)

    def run(count):
        nonlocal carry
        for _ in range(math.ceil(count / quantum)):
            carry, losses = function(carry, x, y)
        jax.block_until_ready(carry)
        return np.ravel(losses)

    return Runner(run, quantum)


def _jit(workload: Workload, built: tuple) -> Runner:
    return _repeat(functools.partial(_step, workload), built, 1)


def _scan(workload: Workload, built: tuple) -> Runner:
    # Long enough to hide the call, short enough to fit in a round.
    length = min(max(10**8 // workloads.operations(workload), 4), 250)

    def steps(carry, x, y):
        return lax.scan(lambda carry, _: _step(workload, carry, x, y), carry, length=length)

    return _repeat(steps, built, length)


def _predict(workload: Workload, built: tuple) -> Runner:
    weights, x = built[0][0], np.asarray(built[1])
    forward = jax.jit(functools.partial(_MODELS[workload.kind], workload, weights))

    def run(count):
        for _ in range(count):
            prediction = np.asarray(forward(x))
        return prediction.ravel()

    return Runner(run)


FORMS = {"jit": _jit, "scan": _scan, "predict": _predict}
