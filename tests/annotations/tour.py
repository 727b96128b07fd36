"""docs/tour.md, annotated as a careful user would. It passes `mypy --strict`, and it runs."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import lumigrad as lg
from lumigrad import nn, ops, optim

Array = NDArray[np.float64]
State = dict[str, Any]


def peak_temperature(rate: float, start: Array) -> float:
    u = np.zeros(len(start), like=rate)  # type: ignore[call-overload]  # NumPy declares no scalars
    u[:] = start
    for _ in range(20):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
    peak: float = u.max()
    return peak


start = np.sin(np.linspace(0, np.pi, 11))
assert assert_type(lg.grad(peak_temperature)(0.1, start), float) < 0

slope = lg.jit(lg.grad(peak_temperature))
for rate in (0.1, 0.2, 0.3):
    assert np.isclose(
        assert_type(slope(rate, start), float), lg.grad(peak_temperature)(rate, start)
    )
assert assert_type(slope.recordings, int) == 1
assert_type(slope.explain(), str)

model = nn.Chain(nn.Dense(2, 32, ops.gelu), nn.Dropout(0.05), nn.Dense(32, 1))
params, state = lg.setup(model, rng=0)
assert_type(params, lg.ComponentArray)
assert_type(state, State)

x = np.random.default_rng(0).uniform(-1, 1, size=(512, 2))
y = x[:, :1] * x[:, 1:]
pred, state = model(x, params, state)

assert params.layer_0.weight.shape == (32, 2)
assert assert_type(params.data, NDArray[Any]).shape == (129,)


def objective(
    model: nn.Layer, params: lg.ComponentArray, state: State, batch: tuple[Array, Array]
) -> tuple[float, State, dict[str, float]]:
    x, y = batch
    pred, state = model(x, params, state)
    return np.mean((pred - y) ** 2), state, {"worst": np.max(np.abs(pred - y))}


ts = lg.TrainState(model, params, state, optim.Adam(1e-2))
loss, stats = ts.train_step(objective, (x[:32], y[:32]))
assert_type(loss, np.float64)
history = ts.fit(
    objective,
    (x[:400], y[:400]),
    epochs=100,
    batch_size=50,
    validation=(x[400:], y[400:]),
    callbacks=[lg.EarlyStopping(patience=10)],
)
assert min(assert_type(history.val_loss, list[float])) < 0.01
assert_type(ts.params, lg.ComponentArray)

ts.save("product.safetensors")

saved = lg.load("product.safetensors")
again = lg.predict(model, x, saved["params"], saved["state"])
assert np.allclose(assert_type(again, NDArray[Any]), assert_type(ts.predict(x), NDArray[Any]))

net = nn.Chain(nn.Dense(1, 16, np.tanh), nn.Dense(16, 1))
weights, net_state = lg.setup(net, rng=0, dtype=np.float64)
t = np.linspace(0, 1, 50).reshape(-1, 1)
t_seen, u_seen = t[::12], np.exp(-2 * t[::12])


def misfit(p: lg.ComponentArray) -> float:
    def u(t: Array) -> Array:
        values: Array = net(t, p.net, net_state)[0]
        return values

    residual = assert_type(lg.derivative(u, t, 0), Array) + p.k * u(t)
    total: float = np.mean(residual**2) + np.mean((u(t_seen) - u_seen) ** 2)
    return total


ts = lg.TrainState(None, lg.ComponentArray(net=weights, k=1.0), {}, optim.Adam(1e-2))
ts.fit(lambda model, p, state, batch: (misfit(p), state, {}), epochs=1000)
result = lg.minimize(misfit, ts.params, maxiter=500)
assert abs(assert_type(result.x, lg.ComponentArray).k - 2) < 0.02


def wrong_calls() -> None:
    """Never run. Strict mode reports each of these comments if its line is accepted."""
    slope(0.1, "hot")  # type: ignore[arg-type]
    slope(0.1)  # type: ignore[call-arg]
    _ = slope.recording  # type: ignore[attr-defined]
    lg.grad(misfit)(params, x)  # type: ignore[call-arg]
    lg.TrainState(model, params, state, optim.Adam)  # type: ignore[arg-type]
    ts.fit(misfit, epochs=1)  # type: ignore[arg-type]
    ts.fit(objective, (x, y), epochs=1e3)  # type: ignore[arg-type]
    ts.save(3)  # type: ignore[arg-type]
    _ = history.losses  # type: ignore[attr-defined]
