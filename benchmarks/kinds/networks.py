"""Neural networks beyond dense stacks. Each function takes a generator and sizes."""

import numpy as np

from .common import Model, dense, dense_layers, layer, mse


def unet(rng, batch, side, width):
    """Two levels down and up, with two 3×3 convolutions at each and skip connections."""

    def loss(library, weights, x, y):
        def block(x):
            for _ in range(2):
                x = library.relu(library.conv(x, next(weights), next(weights), 1))
            return x

        skips = []
        for _ in range(2):
            skips.append(block(x))
            x = library.halve(skips[-1])
        x = block(x)
        for skip in reversed(skips):
            x = block(library.xp.concatenate([library.double(x), skip], library.channel_axis))
        return mse(library.conv(x, next(weights), next(weights), 1), y)

    weights = []
    for inputs, outputs in ((0, 1), (1, 2), (2, 4), (6, 2), (3, 1)):
        weights += layer(rng, outputs * width, inputs * width or 1, 3, 3)
        weights += layer(rng, outputs * width, outputs * width, 3, 3)
    weights += layer(rng, 1, width, 1, 1)
    return Model(loss, weights, tuple(rng.normal(size=(2, batch, 1, side, side))), convolves=True)


def dilated(rng, batch, length, width, depth):
    """Residual 1-D convolutions of size 3, whose dilation doubles with each layer."""

    def loss(library, weights, x, y):
        x = library.conv(x, next(weights), next(weights), 1)
        for level in range(depth):
            x = x + library.relu(library.conv(x, next(weights), next(weights), 2**level))
        return mse(library.conv(x, next(weights), next(weights), 1), y)

    shapes = [(width, 1, 1), *[(width, width, 3)] * depth, (1, width, 1)]
    weights = [array / 2 for shape in shapes for array in layer(rng, *shape)]
    return Model(loss, weights, tuple(rng.normal(size=(2, batch, 1, length))), convolves=True)


def transformer(rng, batch, tokens, width, heads):
    """Two blocks of causal attention and a GELU network, each after a layer norm."""

    def loss(library, weights, x, y):
        def normalized(x):
            return library.layer_norm(x, next(weights), next(weights))

        for _ in range(2):
            joint = dense(library, weights, normalized(x)).reshape(len(x), tokens, 3, heads, -1)
            mixed = library.attention(*[joint[:, :, part].swapaxes(1, 2) for part in range(3)])
            x = x + dense(library, weights, mixed.swapaxes(1, 2).reshape(x.shape))
            x = x + dense(library, weights, normalized(x), library.gelu)
        return mse(x, y)

    weights = []
    for _ in range(2):
        weights += [np.ones(width), np.zeros(width), *layer(rng, 3 * width, width)]
        weights += [*layer(rng, width, width), np.ones(width), np.zeros(width)]
        weights += dense_layers(rng, width, 4 * width, width)
    return Model(loss, weights, tuple(rng.normal(size=(2, batch, tokens, width))))


def graph(rng, nodes, edges, width):
    """Three rounds of messages, each made from the states at both ends of an edge."""

    def loss(library, weights, x, y, senders, receivers):
        join, h = library.xp.concatenate, dense(library, weights, x)
        for _ in range(3):
            ends = join([library.take(h, senders), library.take(h, receivers)], 1)
            messages = library.relu(dense(library, weights, ends))
            received = library.segment_sum(messages, receivers, len(x)) * (nodes / edges)
            h = library.xp.tanh(dense(library, weights, join([h, received], 1)))
        return mse(dense(library, weights, h), y)

    shapes = [(width, 7), *[(width, 2 * width)] * 6, (1, width)]
    weights = [array for shape in shapes for array in layer(rng, *shape)]
    features = rng.normal(size=(nodes, 7)), rng.normal(size=(nodes, 1))
    return Model(loss, weights, (*features, *rng.integers(nodes, size=(2, edges))))


def deeponet(rng, batch, sensors, points, width):
    """A network of sampled functions and one of positions, joined by a product."""

    def loss(library, weights, functions, positions, y):
        tanh = library.xp.tanh
        branch = dense(library, weights, functions, tanh, tanh)
        return mse(branch @ tanh(dense(library, weights, positions, tanh, tanh)).T, y)

    weights = [array for n in (sensors, 2) for array in dense_layers(rng, n, *[width] * 3)]
    shapes = (batch, sensors), (points, 2), (batch, points)
    return Model(loss, weights, tuple(rng.normal(size=shape) for shape in shapes))


def gru(rng, batch, length, inputs, width):
    """A GRU, and a dense layer on every step's output."""

    def loss(library, weights, x, y):
        hidden = library.gru(x, *[next(weights) for _ in range(4)])
        return mse(dense(library, weights, hidden), y)

    from_input, from_hidden = (layer(rng, 3 * width, size) for size in (inputs, width))
    weights = [from_input[0], from_hidden[0], from_input[1], from_hidden[1], *layer(rng, 3, width)]
    return Model(loss, weights, tuple(rng.normal(size=(batch, length, n)) for n in (inputs, 3)))


def fourier(rng, batch, width, grid, modes):
    """A Fourier operator of four layers, in as many dimensions as `grid` has."""

    def loss(library, weights, x, y):
        def pointwise(x):
            product = next(weights) @ x.reshape(*x.shape[:2], -1) + next(weights)[:, None]
            return product.reshape(len(x), -1, *grid)

        x = pointwise(x)
        for _ in range(4):
            x = library.gelu(library.spectral(x, next(weights), next(weights)) + pointwise(x))
        return mse(pointwise(x), y)

    shape = (width, width, *[2 * count for count in modes[:-1]], modes[-1])
    weights = layer(rng, width, 1)
    for _ in range(4):
        weights += [*rng.normal(0, (2 * width) ** -0.5, (2, *shape)), *layer(rng, width, width)]
    weights += layer(rng, 1, width)
    return Model(loss, weights, tuple(rng.normal(size=(2, batch, 1, *grid))))
