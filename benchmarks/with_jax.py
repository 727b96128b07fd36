"""The workloads in JAX, with donated buffers, NHWC images and `lax.scan` for loops."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from . import devices, workloads
from .kinds import KINDS, Library
from .kinds.common import spectral_by_fft
from .workloads import Runner, Workload

_ADAM = optax.adam(workloads.LEARNING_RATE)


def _layer_norm(x, gain, shift):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + shift


def _attention(query, key, value):
    scores = query * query.shape[3] ** -0.5 @ key.swapaxes(2, 3)
    return jax.nn.softmax(jnp.where(jnp.tri(key.shape[2], dtype=bool), scores, -jnp.inf)) @ value


def _conv(x, kernel, bias, dilation):
    rank = x.ndim - 2
    layout = [form.format("HW"[:rank]) for form in ("N{}C", "{}IO", "N{}C")]
    steps, gaps = (1,) * rank, (dilation,) * rank
    return lax.conv_general_dilated(x, kernel, steps, "SAME", None, gaps, tuple(layout)) + bias


def _halve(x):
    rows, height, width, channels = x.shape
    return x.reshape(rows, height // 2, 2, width // 2, 2, channels).max((2, 4))


def _gru(x, from_input, from_hidden, input_bias, hidden_bias):
    def step(hidden, projected):
        fresh, past = jnp.split(projected, 3, 1), jnp.split(hidden @ recurrent + hidden_bias, 3, 1)
        reset, keep = jax.nn.sigmoid(fresh[0] + past[0]), jax.nn.sigmoid(fresh[1] + past[1])
        candidate = jnp.tanh(fresh[2] + reset * past[2])
        return (candidate + keep * (hidden - candidate),) * 2

    recurrent, start = from_hidden.T, jnp.zeros((len(x), from_hidden.shape[1]), x.dtype)
    return lax.scan(step, start, x.swapaxes(0, 1) @ from_input.T + input_bias)[1].swapaxes(0, 1)


_LIBRARY = Library(
    jnp,
    jax.nn.relu,
    functools.partial(jax.nn.gelu, approximate=False),
    linear=lambda x, weight, bias: x @ weight.T + bias,
    layer_norm=_layer_norm,
    attention=_attention,
    conv=_conv,
    halve=_halve,
    double=lambda x: x.repeat(2, 1).repeat(2, 2),
    spectral=functools.partial(spectral_by_fft, jnp),
    gru=_gru,
    take=lambda rows, index: rows[index],
    segment_sum=jax.ops.segment_sum,
    scan=lax.scan,
    solve_lower=functools.partial(jax.scipy.linalg.solve_triangular, lower=True),
    sort=jnp.sort,
    channel_axis=-1,
)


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
        x = _halve(jax.nn.relu(x + bias))
    return _dense(workload, weights[4:], x.transpose(0, 3, 1, 2).reshape(len(x), -1))


_MODELS = {"dense": _dense, "pinn": _burgers, "node": _flow, "lstm": _lstm, "lenet": _lenet}


def _objective(workload: Workload, weights, state, x, y):
    if workload.kind == "tabular":
        prediction, state = _tabular(workload, weights, state, x)
    else:
        prediction = _MODELS[workload.kind](workload, weights, x)
    if workload.loss == "cross_entropy":
        return optax.softmax_cross_entropy_with_integer_labels(prediction, y).mean(), state
    if workload.loss == "robust":
        return workloads.robust_loss(jnp, prediction, y), state
    return jnp.mean((prediction - y) ** 2), state


def _step(objective, carry, data):
    weights, state, moments = carry
    (loss, state), gradients = jax.value_and_grad(objective, has_aux=True)(weights, state, *data)
    updates, moments = _ADAM.update(gradients, moments)
    return (optax.apply_updates(weights, updates), state, moments), loss


def _placed(objective, weights, state, data) -> tuple:
    weights, data = ([jnp.array(array) for array in arrays] for arrays in (weights, data))
    return objective, *jax.block_until_ready(((weights, state, _ADAM.init(weights)), data))


def _build_kind(workload: Workload) -> tuple:
    loss, weights, data, convolves = workloads.make_model(workload)
    if convolves:
        weights = [np.moveaxis(w, (1, 0), (-2, -1)) if w.ndim > 2 else w for w in weights]
        data = [np.moveaxis(array, 1, -1) for array in data]

    def objective(weights, state, *data):
        return loss(_LIBRARY, iter(weights), *data), state

    return _placed(objective, weights, None, data)


def build(workload: Workload) -> tuple:
    """(objective, what a step changes, data)"""
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in Lumigrad
    jax.config.update("jax_default_device", jax.local_devices()[devices.number()])
    if workload.kind in KINDS:
        return _build_kind(workload)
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
    return _placed(functools.partial(_objective, workload), weights, state, (x, y))


def _repeat(function, built: tuple, quantum: int) -> Runner:
    _, carry, data = built
    function = jax.jit(function, donate_argnums=0)

    def run(count):
        nonlocal carry
        for _ in range(math.ceil(count / quantum)):
            carry, losses = function(carry, data)
        jax.block_until_ready(carry)
        return np.ravel(losses)

    return Runner(run, quantum)


def _jit(workload: Workload, built: tuple) -> Runner:
    return _repeat(functools.partial(_step, built[0]), built, 1)


def _scan(workload: Workload, built: tuple) -> Runner:
    # Long enough to hide the call, short enough to fit in a round.
    length = 8
    if workload.kind not in KINDS:
        length = min(max(10**8 // workloads.operations(workload), 4), 250)

    def steps(carry, data):
        return lax.scan(lambda carry, _: _step(built[0], carry, data), carry, length=length)

    return _repeat(steps, built, length)


def _predict(workload: Workload, built: tuple) -> Runner:
    weights, x = built[1][0], np.asarray(built[2][0])
    forward = jax.jit(functools.partial(_MODELS[workload.kind], workload, weights))

    def run(count):
        for _ in range(count):
            prediction = np.asarray(forward(x))
        return prediction.ravel()

    return Runner(run)


FORMS = {"jit": _jit, "scan": _scan, "predict": _predict}
