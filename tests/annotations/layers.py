"""Ordinary user code. It runs, and passes mypy in strict mode with the types that it asserts."""

import functools
from dataclasses import dataclass
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import lumigrad as lg
from lumigrad import init, losses, nn, ops, optim
from lumigrad.sklearn import NetClassifier, NetRegressor

Array = NDArray[Any]
State = dict[str, Any]


@dataclass(frozen=True)
class Gate(nn.Layer):
    inner: nn.Layer
    size: int

    def init_params(self, rng: np.random.Generator) -> dict[str, Array]:
        return {"gain": init.normal(rng, self.size, std=0.1)}

    def __call__(self, x: Array, params: lg.ComponentArray, state: State) -> tuple[Array, State]:
        y, inner = self.inner(x, params.inner, state["inner"])
        return ops.sigmoid(x) * y * params.gain, {**state, "inner": inner}


class RunningSum(nn.RecurrentCell):
    def initial_carry(self, x: Array, params: object) -> Array:
        return np.zeros_like(x)

    def step(
        self, x: Array, carry: Array, params: object, state: State
    ) -> tuple[Array, Array, State]:
        return carry + x, carry + x, state


@dataclass(frozen=True)
class SignDescent(optim.Optimizer):
    lr: float

    def update(
        self, grads: Array, opt_state: tuple[()], params: Array, step: int
    ) -> tuple[Array, tuple[()]]:
        return -self.lr * np.sign(grads), opt_state


def halving(step: int) -> float:
    return 0.1 * 0.5**step


def double(x: Array) -> Array:
    return 2 * x


x, images = np.ones((5, 4)), np.ones((2, 3, 8, 8))

dense = nn.Dense(4, 4, np.tanh, init_weight=init.normal(std=0.1), init_bias=init.zeros)
params, state = lg.setup(dense, rng=0)
assert_type(params, lg.ComponentArray)
assert_type(dense(x, params, lg.testmode(state)), tuple[Array, State])
y, state = dense(x, {"weight": np.eye(4), "bias": np.zeros(4)}, state)
for activation in (ops.relu, ops.gelu):
    nn.Dense(4, 4, activation)
nn.Dense(4, 4, double, init_weight=lambda rng, shape: rng.normal(size=shape))
nn.Dense(4, 4, functools.partial(ops.leaky_relu, negative_slope=0.2))
nn.Dense(4, 4, lambda x: x * x, init_weight=functools.partial(init.normal, std=0.1))

layers = [dense, nn.Dropout(0.1), nn.LayerNorm(4), Gate(dense, 4)]
model = nn.Chain(*layers, np.tanh, ops.relu, double, head=nn.SkipConnection(dense))
y, state = model(x, *lg.setup(model))
assert_type(model[:2], nn.Chain)
assert_type(model[0], nn.Layer)
nn.Parallel(np.add, dense, double)
nn.Bidirectional(RunningSum(), merge=np.add)
assert_type(nn.Conv(3, 8, (3, 3), ops.relu, stride=2, padding=[(0, 1), 1]).out_channels, int)
assert_type(nn.MaxPool((2, 2), padding="same")(images, {}, {}), tuple[Array, State])

batch = nn.Padded(np.ones((2, 3, 4)), [3, 1])
assert_type(dense(batch, params, {})[0], nn.Padded)
assert_type(ops.relu(batch), nn.Padded)
assert_type((batch.mask, batch[0], batch[:1]), tuple[Array, Array, nn.Padded])
assert_type(losses.mse(batch, batch), Array)

assert_type(ops.softmax([1.0, 2.0], axis=0), Array)
assert_type(ops.conv(images, np.ones((4, 3, 3, 3)), padding="same"), Array)
assert_type(ops.instance_norm(images), Array)
assert_type(ops.scaled_dot_product_attention(x, x, x, causal=True), Array)
assert_type(ops.scaled_dot_product_attention(x, x, x, return_weights=True), tuple[Array, Array])
assert_type(losses.cross_entropy(x, [0, 1, 2, 3, 0], label_smoothing=0.1), Array)
assert_type(init.orthogonal(0, (2, 3), gain=2.0), Array)

first, second = lg.random.split(lg.random.key(0))
assert_type(lg.random.normal(first, (2, 3), np.float32), Array)
assert_type(ops.dropout(lg.random.fold_in(second, 3), x, 0.5), Array)

schedule = optim.Warmup(optim.CosineDecay(1e-3, 100), 10)
assert_type(schedule(3), float)
assert_type(schedule(np.arange(3)), Array)
adam = optim.Adam(schedule)
assert_type(adam.update(params, adam.init(params), params, 0)[0], lg.ComponentArray)
optim.chain(optim.ClipNorm(1), optim.SGD(halving), optim.SGD(lambda step: 1 / (1 + step)))
optim.groups({"*.bias": SignDescent(0.1), "*": adam})

NetRegressor(32, model=lambda inputs, outputs: nn.Dense(inputs, outputs), loss=losses.huber)
NetClassifier(loss=functools.partial(losses.focal, gamma=1.0), optimizer=adam)
y, state = lg.jit(dense)(x, params, {})
nn.Stateful(dense, params, {})
assert_type(lg.jit(ops.relu)(x), Array)
