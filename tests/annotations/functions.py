"""The types of the top-level API beyond the tour. It passes `mypy --strict`, and it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, assert_type

import numpy as np
from numpy.typing import NDArray

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

Array = NDArray[np.float64]
AnyArray = NDArray[Any]

v: Array = np.array([1.0, 2.0])
named = lg.ComponentArray(a=[1.0, 2.0], b=3.0)
by_name: dict[str, Array] = {"w": v}


def energy(x: Array, scale: float = 1.0) -> np.float64:
    return np.sum(scale * x**2)


def with_report(x: Array) -> tuple[np.float64, dict[str, Array]]:
    return energy(x), {"x": x}


def of_dict(p: dict[str, Array]) -> np.float64:
    return energy(p["w"])


def of_named(p: lg.ComponentArray) -> np.float64:
    return energy(p.a, p.b)


def square(x: Array) -> Array:
    return x * x


@dataclass
class Spring:
    stiffness: float


def of_spring(spring: Spring) -> float:
    return spring.stiffness**2


class Point(NamedTuple):
    x: float
    y: float


def gradients(flag: bool) -> None:
    assert_type(lg.grad(energy)(v, scale=2.0), Array)
    assert_type(lg.grad(of_dict)(by_name), dict[str, Array])
    assert_type(lg.grad(of_named)(named), lg.ComponentArray)
    assert_type(lg.grad(of_spring)(Spring(2.0)), Spring)
    assert_type(lg.grad(with_report, has_aux=True)(v), tuple[Array, dict[str, Array]])
    assert_type(lg.value_and_grad(energy)(v), tuple[np.float64, Array])
    (_, report), slope = lg.value_and_grad(with_report, has_aux=True)(v)
    assert_type((report, slope), tuple[dict[str, Array], Array])
    assert lg.grad(energy, argnums=(0, 1))(v, 2.0)[1] == 5
    assert lg.grad(with_report, has_aux=flag)(v)[0].shape == (2,)
    assert_type(lg.grad(lambda p: p["w"] @ p["w"])(by_name), dict[str, Array])
    assert lg.grad(lambda x: [with_report(x)][0], has_aux=True)(v)[0].shape == (2,)
    assert lg.jacobian(lambda x: 2 * x)(v).shape == lg.vmap(lambda x: x * v)(v).shape

    y, pullback = lg.vjp(square, v)
    assert_type(pullback(assert_type(y, Array)), tuple[Array])
    assert_type(lg.vjp(with_report, v, has_aux=True)[2], dict[str, Array])
    assert_type(lg.jvp(square, (v,), (v,)), tuple[Array, Array])
    assert_type(lg.jacobian(square)(v), AnyArray)
    assert_type(lg.hessian(of_named)(named), AnyArray)
    assert lg.jacobian(of_dict)(by_name)["w"].shape == (2,)
    assert_type(lg.hvp(energy, v, v), Array)
    assert_type(lg.stop_gradient(by_name), dict[str, Array])
    assert_type(lg.vmap(energy)(np.eye(2), v), AnyArray)
    assert lg.vmap(with_report)(np.eye(2))[0].shape == (2,)
    assert lg.vmap(lg.grad(of_named))(lg.tree.stack([named, named])).a.shape == (2, 2)
    assert lg.jacobian(lg.grad(energy))(v).shape == (2, 2)
    assert lg.jacobian(lambda x: {"y": 2 * x})(v)["y"].shape == (2, 2)
    assert_type(lg.laplacian(square, [[1.0, 2.0]]), Array)
    lg.testing.check_grads(energy, (v,))


def functions_with_wide_or_overloaded_signatures() -> None:
    assert_type(lg.grad(losses.mse)(v, v), Array)
    assert lg.grad(ops.gelu)(1.0) > 0
    assert lg.grad(lg.grad(np.sin))(1.0) < 0
    assert lg.jit(lg.grad(np.sum))(v).shape == (2,)
    assert lg.value_and_grad(np.linalg.norm)(v)[1].shape == (2,)
    assert lg.jit(np.sin)(v).shape == (2,)
    assert lg.jit(np.linalg.solve)(np.eye(2), v).shape == (2,)
    assert lg.checkpoint(np.cumsum)(v).shape == lg.traceable(np.sin)(v).shape
    assert lg.jacobian(np.sin)(v).shape == (2, 2)
    assert lg.vmap(np.dot, in_axes=(0, None))(np.eye(2), v).shape == (2,)
    assert lg.vjp(np.sin, v)[0].shape == lg.jvp(np.cumsum, (v,), (v,))[1].shape
    assert lg.cond(v[0] > 0, np.sqrt, np.negative, v).shape == (2,)
    assert lg.derivative(np.sin, v[:, None], 0).shape == (2, 1)


class Simulator:
    @lg.jit
    def step(self, x: Array, dt: float = 0.1) -> Array:
        return x - dt * x


@lg.jit(strict=True)
def doubled(x: Array) -> Array:
    return 2 * x


@lg.custom_vjp
def rounded(x: Array) -> Array:
    return np.round(x)


@lg.custom_jvp(nondiff_argnums=(0,))
def power(n: int, x: float) -> float:
    return x**n


@power.defjvp
def power_jvp(n: int, primals: tuple[float], tangents: tuple[float]) -> tuple[float, float]:
    return power(n, primals[0]), n * primals[0] ** (n - 1) * tangents[0]


def decorators() -> None:
    assert_type(Simulator().step(v, dt=0.5), Array)
    assert_type(Simulator.step.recordings, int)
    assert_type(doubled(v), Array)
    plain: Callable[[Array], Array] = doubled
    assert_type(lg.jit(lg.traceable(plain))(v), Array)
    assert_type(lg.grad(lg.jit(energy))(v), Array)
    rounded.defvjp(lambda x: (np.round(x), None), lambda residuals, dy: (dy,))
    assert_type(rounded(v), Array)
    assert_type(lg.grad(power, argnums=1)(3, 2.0), Any)
    assert_type(power(3, 2.0), float)


def control_flow() -> None:
    def step(total: Array, x: Array) -> tuple[Array, Array]:
        return total + x, total

    assert_type(lg.scan(step, v, np.eye(2))[0], Array)
    total, partial_sums = lg.scan(lambda total, x: (total + x, total), 0.0, v)
    assert total == 3 and partial_sums.shape == (2,)
    assert_type(lg.while_loop(lambda x: x[1] < 100, square, v, max_steps=9), Array)
    assert_type(lg.cond(True, square, doubled, v), Array)


def solvers() -> None:
    def decay(t: float, y: Array) -> Array:
        return -y

    assert_type(lg.odeint(decay, v, [0.0, 1.0], rtol=1e-4), AnyArray)
    assert_type(lg.odeint(decay, np.array([1.0]), np.linspace(0, 1, 3)), AnyArray)
    assert_type(lg.odeint(lambda t, y: -y, 1.0, (0, 1), method="stiff"), AnyArray)
    assert_type(lg.odeint(lambda t, y: -y, named, [0, 1]), dict[str, Any])
    assert lg.odeint(lambda t, p: Point(p.y, -p.x), Point(1, 0), [0, 1]).x.shape == (2,)
    assert lg.odeint(decay, named.a, [0, 1]).shape == (2, 2)
    lg.save("start.safetensors", v)
    assert lg.odeint(decay, lg.load("start.safetensors"), [0, 1]).shape == (2, 2)
    assert_type(lg.odeint_event(decay, lambda t, y: y[0] - 0.5, v, 0, 5), tuple[np.float64, Array])
    assert_type(lg.root(lambda x: x**2 - 2, v), Array)
    assert_type(lg.fixed_point(np.cos, 1.0), float)
    fit = lg.minimize(energy, v, bounds=(0.5, None), maxiter=9)
    assert_type((fit.x, fit.success), tuple[AnyArray, bool])
    assert fit.fun > 0
    assert_type(lg.least_squares(lambda p: p.w - 1, by_name).x, lg.ComponentArray)


def training() -> None:
    def report(ts: lg.TrainState, history: lg.History) -> bool:
        return bool(history.loss[-1] < 1e-9 or ts.lr < 1e-9)

    ts = lg.TrainState(None, by_name, None, optim.SGD(0.1))
    assert_type(ts.params, dict[str, Array])
    grads, loss, _ = ts.compute_gradients(lambda model, p, state, batch: (of_dict(p), state, {}))
    ts.apply_gradients(assert_type(grads, dict[str, Array]))
    best: float = loss
    assert best == loss.item()

    model = nn.Dense(2, 1, np.tanh)
    layered: lg.TrainState[lg.ComponentArray] = lg.TrainState(model, *lg.setup(model), optim.Adam())
    objective = lg.supervised(losses.mse, metrics={"mae": losses.mae})
    history = layered.fit(objective, (np.eye(2), v[:, None]), epochs=2, callbacks=[report])
    monitors = [lg.EarlyStopping(2), lg.ReduceOnPlateau(2)]
    layered.fit(objective, (np.eye(2), v[:, None]), epochs=1, callbacks=monitors)
    assert_type(history.loss, list[float])
    assert history.stats["mae"][-1] > 0
    assert layered.predict([[1.0, 2.0]]).shape == (1, 1)
    layered.params = layered.params - 0.1 * layered.params
    layered.save(Path("run.safetensors"))
    filled, _ = lg.load_weights("run.safetensors", *lg.setup(model))
    assert_type(filled, lg.ComponentArray)


def trees() -> None:
    assert_type(named - 0.1 * named / 2, lg.ComponentArray)
    assert_type(-named.with_data([1, 2, 3]).astype("float32"), lg.ComponentArray)
    assert np.linalg.norm(named) > 0
    assert_type(lg.tree.map(np.zeros_like, by_name), dict[str, Array])
    assert_type(lg.tree.unstack(lg.tree.stack([named, named])), list[lg.ComponentArray])
    assert_type(lg.device("cpu")(by_name), dict[str, Array])


def wrong_calls() -> None:
    """Never run. Strict mode reports each of these comments if its line is accepted."""
    lg.grad(energy)(v, size=2)  # type: ignore[call-arg]
    lg.grad(v)  # type: ignore[call-overload]
    lg.jacobian(square)(v, v)  # type: ignore[call-overload]
    Simulator().step(v, "short")  # type: ignore[arg-type]
    doubled()  # type: ignore[call-arg]
    power(3)  # type: ignore[call-arg]
    lg.scan(square, v, v)  # type: ignore[arg-type]
    lg.odeint(square, v, [0, 1], tolerance=1e-3)  # type: ignore[call-overload]
    _ = named + by_name  # type: ignore[operator]


gradients(True)
functions_with_wide_or_overloaded_signatures()
decorators()
control_flow()
solvers()
training()
trees()
