"""Seeded random networks with their gradients, big enough to run in blocks of rows."""

import random

import numpy as np

import lumigrad as lg
from lumigrad import losses, ops
from lumigrad._numpy_api import unwrap, wrap

from .harness import Case, graph_of, with_gradients


def numpy_graph(function, *inputs):
    """The graph of a NumPy function that gives a list of arrays."""
    return graph_of(lambda *values: map(unwrap, function(*map(wrap, values))), *inputs)


class Network:
    """Its layers are drawn as it runs. The first run, on arrays, also makes the weights."""

    def __init__(self, seed):
        self.seed = seed
        self.numbers = np.random.default_rng(seed)
        self.dtype = random.Random(seed).choice([np.float32, np.float64])
        self.inputs = []

    def __call__(self, *given):
        self.random, self.given = random.Random(f"layers {self.seed}"), list(given)
        pick = self.pick = self.random.choice
        self.outputs = []
        loss = pick(
            [
                self.perceptron,
                self.perceptron,
                self.two_batches,
                self.images,
                self.decoder,
                self.messages,
                self.sequences,
                self.recurrent,
            ]
        )()
        return [loss, *self.outputs]

    def array(self, *shape, scale=1.0):
        if self.given:
            return self.given.pop(0)
        self.inputs.append((self.numbers.standard_normal(shape) * scale).astype(self.dtype))
        return self.inputs[-1]

    def dense(self, x, width):
        weight = self.array(width, x.shape[-1], scale=x.shape[-1] ** -0.5)
        if x.ndim == 2 and self.random.random() < 0.15:
            return (weight @ x.T + self.array(width, 1)).T
        return x @ weight.T + self.array(width)

    def batch_norm(self, x):
        weight, bias, mean = (self.array(x.shape[1]) for _ in range(3))
        y, *statistics = ops.batch_norm(x, weight, bias, mean, mean * mean, training=True)
        self.outputs += statistics
        return y

    def mixed(self, x):
        return self.pick(
            [
                np.tanh,
                np.tanh,
                ops.gelu,
                self.batch_norm,
                lambda x: 3 * ops.softmax(x),
                lambda x: x + np.sin(x[:, ::-1]),
                lambda x: np.tanh(x - x.mean(0)),
                lambda x: np.tanh(np.cumsum(x, 1)),
                lambda x: np.concatenate([np.tanh(x), x[:, :3]], 1),
            ]
        )(x)

    def tower(self, x, widths):
        for _ in range(self.pick([1, 2, 3])):
            x = self.mixed(self.dense(x, self.pick(widths)))
            if self.random.random() < 0.2:
                self.outputs.append(self.pick([x, x.T, x.sum(1), x.sum(0)]))
        return x

    def loss(self, x):
        y = self.dense(x, self.pick([1, 3, 10]))
        if self.pick([True, False]) and y.shape[1] > 1:
            return losses.cross_entropy(y, np.arange(len(y)) % y.shape[1])
        return losses.mse(y, self.array(*y.shape))

    def perceptron(self):
        rows = self.pick([64, 128, 130, 256, 509, 1000, 2053, 10007, 40009])
        widths = [rows, 130, 64] if rows <= 256 else [17, 32, 64] if rows < 3000 else [3, 8, 17]
        return self.loss(self.tower(self.array(rows, self.pick(widths)), widths))

    def two_batches(self):
        sizes = [self.pick([128, 257, 600, 1031]) for _ in range(2)]
        a, b = (self.dense(self.tower(self.array(n, 17), [32, 64]), 16) for n in sizes)
        if self.pick([True, False]):
            return self.loss(a) + self.loss(b + a.mean(0))
        pairs = np.tanh(a @ b.T / 4 + a[:, :1] + b[:, 0])
        return self.loss(self.pick([pairs, pairs.T, pairs[:, 1:], pairs[1:], pairs @ b / 16]))

    def images(self):
        lengths = self.pick([(40,), (9, 12), (14, 14), (7, 6, 7)])
        x = self.array(self.pick([1, 2, 5, 16, 37, 64, 130]), self.pick([1, 2, 4]), *lengths)
        for _ in range(self.pick([1, 2])):
            groups = self.pick([1, 1, x.shape[1]])
            kernel = [self.pick([1, 2, 3]) for _ in lengths]
            weight = self.array(
                groups * self.pick([1, 3, 8]), x.shape[1] // groups, *kernel, scale=0.3
            )
            spacing = {self.pick(["stride", "dilation"]): self.pick([1, 1, 2])}
            x = np.tanh(ops.conv(x, weight, padding="same", groups=groups, **spacing))
            # In float32, rounding would now and then change which element is the maximum.
            pool = ops.max_pool if self.dtype == np.float64 else ops.mean_pool
            if min(x.shape[2:]) >= 3 and self.pick([True, True, False]):
                x = pool(x, self.pick([2, 3]), stride=self.pick([1, 2]), padding=self.pick([0, 1]))
        return self.loss(x.reshape(len(x), -1))

    def decoder(self):
        """Few images with many channels, at two sizes, with a connection that skips the smaller."""
        lengths, width = (
            self.pick([(70,), (10, 18), (16, 6), (4, 6, 8)]),
            self.pick([3, 8, 12, 17, 64]),
        )
        x = self.array(self.pick([1, 2, 3, 7, 20]), width, *lengths)

        def weight(*channels):
            kernel = [self.pick([2, 3, 3, 4]) for _ in lengths]
            return self.array(*channels, *kernel, scale=(channels[1] * np.prod(kernel)) ** -0.5)

        groups = self.pick([1, 1, width])
        x = skip = np.tanh(
            ops.conv(x, weight(width, width // groups), padding="same", groups=groups)
        )
        options = {"stride": 2, "padding": "same", "dilation": self.pick([1, 1, 2, 3])}
        x = np.tanh(ops.conv(x, weight(16, width), **options))
        if self.pick([True, False]):
            x = ops.upsample(x, 2)
        else:
            x = ops.conv_transpose(x, weight(16, 8), stride=2, padding="same")
        x = np.concatenate([x, skip], 1)
        x = np.tanh(
            ops.conv(x, weight(self.pick([1, 9]), x.shape[1]), padding=self.pick([0, 1, 4]))
        )
        return self.loss(x.reshape(len(x), -1))

    def messages(self):
        """Products of gathered rows, alone and joined to others, in several orders of axes."""
        nodes, edges = self.pick([3, 40, 301]), self.pick([20, 333, 2000, 17000])
        ends = np.random.default_rng(self.seed).integers(nodes, size=(2, edges))
        h = self.array(nodes, self.pick([2, 8, 21]))
        for _ in range(self.pick([1, 2])):
            first, second = (ops.gather(h, index) for index in ends)
            extra = self.array(edges, 3)
            parts = self.pick([[first], [first, second], [extra, second], [first * second, first]])
            if self.random.random() < 0.2:
                pairs = ops.gather(h, ends)
                weight = self.array(9, h.shape[1], scale=0.3)
                sent = np.einsum(self.pick(["aek,mk->eam", "aek,mk->ema"]), pairs, weight)
                sent = sent.reshape(edges, -1)
            else:
                sent = self.dense(np.concatenate(parts, 1), self.pick([1, 16, 19]))
            sent = self.pick([np.tanh, lambda x: x, lambda x: (x * x + 1) ** -1.5])(sent)
            if self.pick([True, False]):
                sent = self.dense(sent, 24)
            if self.random.random() < 0.2:
                self.outputs.append(self.pick([sent, (first * second).sum(1)]))
            h = np.tanh(ops.scatter("add", sent, ends[1], size=nodes) * (nodes / edges))
        return self.loss(h)

    def recurrent(self):
        rows, steps, width = self.pick([64, 131, 512]), self.pick([3, 8, 20]), self.pick([17, 64])
        xs = self.dense(self.array(rows, steps, 5), width).transpose(1, 0, 2)
        weight, bias = self.array(width, width, scale=width**-0.5), self.array(width)
        observe = self.pick(
            [lambda h: h, np.sum, lambda h: h.sum(0), lambda h: h.max(), np.transpose]
        )
        inner = self.pick([0, 0, 2])

        def cell(h, x):
            h = np.tanh(h @ weight + bias + x)
            return h, observe(h)

        def step(h, x):
            return lg.scan(lambda h, _: cell(h, x), h, length=inner) if inner else cell(h, x)

        end, observed = lg.scan(step, np.zeros((rows, width), self.dtype), xs)
        self.outputs += [observed] * self.pick([0, 1])
        return self.loss(end)

    def sequences(self):
        rows, steps = self.pick([3, 32, 67]), self.pick([5, 16, 32])
        x = self.dense(self.array(rows, steps, 7), self.pick([16, 32]))
        x = x + ops.scaled_dot_product_attention(x, self.dense(x, x.shape[-1]), x, causal=True)
        return self.loss(ops.layer_norm(x, x.shape[-1:]).mean(1))


def generate(seed):
    network = Network(seed)
    network()
    graph = with_gradients(numpy_graph(network, *network.inputs))
    return Case(graph, network.inputs, exact=0, smooth=True)
