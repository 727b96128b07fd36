"""Burgers' equation by Adam and L-BFGS, in Lumigrad and in JAX, from the same weights and points.

JAX runs each epoch of Adam in a `lax.scan`, with features-first activations and one nested `jvp`.
Both use SciPy's L-BFGS-B.
"""

import time
from functools import partial

import burgers
import numpy as np
from burgers_problem import VISCOSITY, grid, relative_error, sample_points
from scipy import optimize

import lumigrad as lg

DEPTH, EPOCHS, ITERATIONS, CORRECTIONS = 8, 500, 3500, 50
_BLOCK = 500  # points. All at once, JAX spends much of its time on page faults and cache misses.


def train_in_jax(jax, optax, start, points, epochs, iterations, seed):
    from jax.flatten_util import ravel_pytree

    jnp = jax.numpy
    layers = [(layer["weight"], layer["bias"]) for layer in start.to_dict().values()]

    def solution(layers, t, x):
        y = jnp.stack([t, x])
        for depth, (weight, bias) in enumerate(layers):
            y = weight @ (jnp.tanh(y) if depth else y) + bias[:, None]
        return t * (1 - x**2) * y[0] - jnp.sin(jnp.pi * x)

    def loss(layers, columns):
        t, x = columns
        ones = jnp.ones_like(x)

        def with_slope(x):
            return jax.jvp(partial(solution, layers, t), (x,), (ones,))

        (u, u_x), (_, u_xx) = jax.jvp(with_slope, (x,), (ones,))
        _, u_t = jax.jvp(lambda t: solution(layers, t, x), (t,), (ones,))
        return jnp.mean((u_t + u * u_x - VISCOSITY * u_xx) ** 2)

    vector, unravel = ravel_pytree(layers)
    value_and_grad = jax.value_and_grad(lambda vector, columns: loss(unravel(vector), columns))
    batches = len(points) // burgers.BATCH_SIZE
    rate = optax.cosine_decay_schedule(burgers.RATE, epochs * batches)
    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, *burgers.BETAS))

    def step(carry, columns):
        vector, moments = carry
        updates, moments = adam.update(value_and_grad(vector, columns)[1], moments)
        return (vector + updates, moments), None

    @partial(jax.jit, donate_argnums=0)
    def epoch(carry, shuffled):
        return jax.lax.scan(step, carry, shuffled.reshape(batches, -1, 2).swapaxes(1, 2))[0]

    carry, rng = (vector, adam.init(vector)), np.random.default_rng(seed)
    for _ in range(epochs):
        carry = epoch(carry, points[rng.permutation(len(points))])

    @jax.jit
    def in_blocks(vector, blocks):
        parts = jax.lax.map(partial(value_and_grad, vector), blocks)
        return [part.mean(0) for part in parts]

    blocks = jnp.asarray(points.reshape(-1, min(_BLOCK, len(points)), 2).swapaxes(1, 2))

    def for_scipy(vector):
        value, slope = in_blocks(vector.astype(np.float32), blocks)
        return float(value), np.asarray(slope, np.float64)

    settings = {"maxiter": iterations, "maxcor": CORRECTIONS, "ftol": 0, "gtol": 0}
    vector = np.asarray(carry[0], np.float64)
    result = optimize.minimize(for_scipy, vector, jac=True, method="L-BFGS-B", options=settings)
    return start.with_data(result.x.astype(np.float32)), result.nit


def train_in_lumigrad(start, points, epochs, iterations, seed):
    network = burgers.make_network(len(start.to_dict()) - 1)
    loss = partial(burgers.physics_loss, burgers.make_solution(network))
    result = burgers.adam_then_minimize(
        loss, start, (points,), epochs, seed, maxiter=iterations, maxcor=CORRECTIONS
    )
    return result.x, result.nit


def measure(options):
    """Yields the title, the seconds and the error."""
    train = train_in_lumigrad
    if options.library == "jax":
        import jax
        import optax

        train = partial(train_in_jax, jax, optax)
    points = sample_points(np.random.default_rng(options.seed), burgers.POINTS).astype(np.float32)
    network = burgers.make_network(DEPTH)
    start, _ = lg.setup(network, rng=options.seed)
    epochs, iterations = (max(round(options.fraction * count), 1) for count in (EPOCHS, ITERATIONS))
    began = time.perf_counter()
    params, done = train(start, points, epochs, iterations, options.seed)
    seconds = time.perf_counter() - began
    title = f"Burgers, {epochs} epochs of Adam and {done} iterations of L-BFGS"
    yield title, seconds, float(relative_error(burgers.make_solution(network)(params, grid())))
