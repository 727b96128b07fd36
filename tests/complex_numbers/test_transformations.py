"""Complex values under every transformation, and in the rest of the library."""

import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg
from lumigrad import nn, optim
from lumigrad.testing import check_grads

Z = np.array([1 + 2j, 3 - 1j, -0.5 + 0.25j])
X = np.array([0.5, -1.0, 2.0])


def energy(z):
    return np.sum(np.abs(z) ** 2)


def test_the_gradient_is_by_the_real_part_plus_i_times_by_the_imaginary():
    assert_allclose(lg.grad(lambda z: np.sum(3 * z.real + 5 * z.imag))(Z), 3 + 5j)
    assert_allclose(lg.grad(energy)(Z), 2 * Z)
    assert lg.grad(lambda z: abs(z))(3 + 4j) == pytest.approx(0.6 + 0.8j)
    assert lg.grad(energy)(Z.astype(np.complex64)).dtype == np.complex64


def test_what_has_no_gradient_is_refused():
    with pytest.raises(TypeError, match="must return a real number"):
        lg.grad(np.sum)(Z)
    with pytest.raises(TypeError, match="must be real"):
        lg.autodiff(np.sum, lg.Duplicated(Z.copy(), np.zeros_like(Z)))
    with pytest.raises(TypeError, match="expected real numbers"):
        lg.jvp(np.sin, (X,), (Z,))


def test_dropping_an_imaginary_part_warns_as_in_numpy():
    def stored(z):
        buffer = np.zeros_like(z, float)
        buffer[:] = z
        return buffer.sum()

    for function in (stored, lambda z: z.astype(float).sum()):
        with pytest.warns(np.exceptions.ComplexWarning):
            assert_array_equal(lg.grad(function)(Z), 1)


def test_an_array_of_traced_complex_numbers_is_right_or_loud():
    def swapped(z):
        return np.array([z[1], 1j * z[0]])

    def imaginary(z):
        return np.sum(np.array([z[1], 1j * z[0]]).imag)

    with warnings.catch_warnings(action="error"):
        assert_allclose(lg.jacobian(swapped)(Z[:2]), [[0, 1], [1j, 0]])
        assert lg.jit(imaginary)(Z) == imaginary(Z)
    for function in (imaginary, lambda z: np.sum(swapped(z).imag)):
        with pytest.warns(UserWarning, match="np.stack"):
            lg.grad(function)(Z)


def test_python_complex_numbers_stay_weak():
    def mix(c, t, x):
        return c * x, (t * 1j + c) ** 2 * x, abs(c) * x, c.conjugate().imag * x, 1 / c * x

    run, x = lg.jit(mix, strict=True), X.astype(np.float32)
    for c, t in ((1 + 2j, 0.5), (-3j, 2.0)):
        for result, expected in zip(run(c, t, x), mix(c, t, x), strict=True):
            assert_allclose(result, expected, 1e-6, strict=True)
    with pytest.raises(TypeError):
        lg.grad(lambda t: (t * 1j < 1) * t)(1.0)
    with pytest.raises(ZeroDivisionError):
        lg.grad(lambda t: (1 / (t * 1j)).real)(0.0)


def test_writes_through_the_parts_reach_an_argument():
    def damp(z):
        z.imag *= 0.5
        z[1:].real += 1
        return z.real * 1

    given, expected = Z.copy(), Z.copy()
    assert_array_equal(lg.jit(damp, strict=True)(given), damp(expected))
    assert_array_equal(given, expected)
    with pytest.raises(ValueError, match="read-only"):
        lg.jit(damp, strict=True)(X.copy())


def test_in_place_differentiation():
    def rotate(z, angle):
        z *= np.exp(1j * angle)

    z, shadow = Z.copy(), np.array([1, 1j, 2 - 1j])
    expected = lg.vjp(lambda z, angle: z * np.exp(1j * angle), Z, 0.3)[1](shadow)
    _, (slope,) = lg.autodiff(rotate, lg.Duplicated(z, shadow), lg.Active(0.3))
    assert_allclose(shadow, expected[0])
    assert_allclose(slope, expected[1])


def evolve(psi, potential):
    """Split steps of a Schrödinger equation, in each kind of loop and branch."""
    phase = np.exp(-0.05j * np.fft.fftfreq(len(psi), 1 / len(psi)) ** 2)

    def step(psi, strength):
        psi = np.fft.ifft(phase * np.fft.fft(psi * np.exp(-1j * strength * potential)))
        return lg.cond(strength.real > 0.2, np.conj, lambda psi: psi * abs(psi), psi), psi[0]

    psi, trace = lg.scan(step, psi, np.array([0.1, 0.3 - 0.1j, 0.5]))
    more = lambda state: state[0] < 2  # noqa: E731
    _, psi = lg.while_loop(more, lambda s: (s[0] + 1, np.sin(s[1] / 9)), (0, psi), max_steps=3)
    return psi, trace


def test_loops_and_branches_to_second_order():
    check_grads(evolve, (Z / 2, X))


def test_loops_batched_and_compiled(backend):
    gradient = lg.grad(lambda psi, potential: sum(map(energy, evolve(psi, potential))), (0, 1))
    batch = np.stack([Z, Z.conj() / 2])
    results = backend(lg.vmap(gradient, (0, None)))(batch, X)
    for result, *expected in zip(results, *[gradient(psi, X) for psi in batch], strict=True):
        assert_allclose(result, expected, 1e-10)


def test_a_spectral_loop_never_returns_to_python():
    run = lg.jit(lg.grad(lambda psi, x: energy(evolve(psi, x)[0])), strict=True)
    for size, in_numpy in ((96, False), (131, True)):
        run(np.resize(Z, size), np.resize(X, size))
        assert ("fft" in run.explain()) == in_numpy


@pytest.mark.parametrize("mode", ["forward", "reverse", "auto"])
def test_jacobians(mode, backend):
    def run(z, x):
        return [
            lg.jacobian(lambda x: np.exp(1j * x), mode=mode)(x),
            lg.jacobian(lambda z: np.abs(z) ** 2, mode=mode)(z),
            lg.jacobian(lambda z: np.fft.fft(z**3), mode=mode)(z),
        ]

    expected = np.diag(1j * np.exp(1j * X)), np.diag(2 * Z), np.fft.fft(np.diag(3 * Z**2), axis=0)
    assert_allclose(backend(run)(Z, X), expected, atol=1e-12)


def test_only_a_holomorphic_function_has_a_complex_jacobian():
    quartic = lambda z: np.sum(np.abs(z) ** 4)  # noqa: E731
    for matrix in (lg.jacobian(np.conj), lg.jit(lg.hessian(quartic), strict=True)):
        with pytest.raises(ValueError, match="not holomorphic"):
            matrix(Z)
    v = Z[::-1]
    assert_allclose(lg.hvp(quartic, Z, v), 8 * abs(Z) ** 2 * v + 4 * Z**2 * v.conj())


@pytest.mark.parametrize("opaque", [False, True])
def test_custom_rules_take_and_give_gradients_as_in_pytorch(opaque):
    by_vjp = lg.custom_vjp(lambda z: z * z, opaque=opaque)
    by_vjp.defvjp(lambda z: (z * z, z), lambda z, dy: (2 * z.conj() * dy,))
    by_jvp = lg.custom_jvp(lambda z: z * z.conj() * z, opaque=opaque)
    by_jvp.defjvp(
        lambda p, t: (p[0] ** 2 * p[0].conj(), 2 * abs(p[0]) ** 2 * t[0] + p[0] ** 2 * t[0].conj())
    )
    for function in (by_vjp, by_jvp):
        check_grads(lambda z, f=function: f(z * (1 + 2j)) * Z, (Z,), order=1 if opaque else 2)
        gradient = lg.grad(lambda z, f=function: lg.vmap(f)(z * 1j).imag.sum())
        assert_allclose(lg.jit(gradient, strict=True)(Z), gradient(Z))


def test_check_grads_notices_a_missing_conjugate():
    square = lg.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, dy: (2 * z * dy,))
    with pytest.raises(AssertionError, match="reverse mode"):
        check_grads(square, (Z,))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in ("AdamW", "NAdam", "RAdam", "Adamax", "Adadelta", "Rprop")],
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9}),
        ("RMSprop", {"centered": True, "momentum": 0.5}),
        ("Adagrad", {"initial_accumulator_value": 0.5}),
    ],
)
def test_optimisers_give_pytorchs_numbers(name, options):
    def loss(z):
        return (abs(z * z - 1j) ** 2).sum()

    tensor = torch.tensor(Z, requires_grad=True)
    theirs, ours = (
        getattr(m, name)(*p, lr=0.01, **options)
        for m, p in ((torch.optim, [[tensor]]), (optim, []))
    )

    def step(params, state, count):
        updates, state = ours.update(lg.grad(lambda p: loss(p.z))(params), state, params, count)
        return params + updates, state

    params = lg.ComponentArray(z=Z)
    state, compiled = ours.init(params), lg.jit(step, strict=True)
    for count in range(8):
        params, state = (compiled if count % 2 else step)(params, state, np.int64(count))
        theirs.zero_grad()
        loss(tensor).backward()
        theirs.step()
    assert_allclose(params.z, tensor.detach().numpy(), 1e-7)


def test_clipping_measures_both_parts():
    assert_allclose(optim.ClipNorm(1.0).update(Z, (), Z, 0)[0], Z / np.linalg.norm(Z), 1e-6)
    assert_array_equal(optim.ClipValue(1.0).update(Z, (), Z, 0)[0], [1 + 1j, 1 - 1j, Z[2]])


def test_component_arrays_and_their_files(tmp_path):
    params = lg.ComponentArray(field=Z.astype(np.complex64), gain=2j, shift=1.0)
    assert params.dtype == np.complex64 and params.gain == 2j
    assert params.conj().gain == -2j and params.imag.gain == 2 and params.real.shift == 1
    assert lg.ComponentArray(gain=[1j, 2], shift=1.0).dtype == np.complex128
    lg.save(tmp_path / "p", params)
    loaded = lg.load(tmp_path / "p")
    assert loaded.axes == params.axes
    assert_array_equal(loaded.data, params.data, strict=True)
    for entries in ({"x": X, "z": Z}, {"x": X, "z": 1j}):
        with pytest.raises(TypeError, match="astype"):
            lg.ComponentArray(entries)


def test_a_layer_with_complex_parameters():
    class Phase(nn.Layer):
        def init_params(self, rng):
            return {"gain": Z}

    assert_array_equal(lg.setup(Phase())[0].gain, Z.astype(np.complex64), strict=True)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_training_complex_parameters_on_complex_data(mode, tmp_path):
    class Filter(nn.Layer):
        def init_params(self, rng):
            return {"gain": np.zeros(3, complex)}

        def __call__(self, x, params, state):
            return x * params.gain, state

    def objective(model, params, state, batch):
        error = model(batch[0], params, state)[0] - batch[1]
        return np.mean(np.abs(error) ** 2), state, {}

    x, model = np.exp(1j * np.arange(96)).reshape(32, 3), Filter()
    trainer = lg.TrainState(model, *lg.setup(model), optim.SGD(0.5), backend=mode)
    trainer.train_step(objective, (x, x * Z))
    assert_allclose(trainer.params.gain, Z / 3, 1e-5)
    trainer.fit(objective, (x, x * Z), epochs=10, batch_size=8, progress=False)
    assert_allclose(trainer.predict(x), (x * Z).astype(np.complex64), 1e-4, strict=True)
    trainer.save(tmp_path / "checkpoint")
    resumed = lg.TrainState(model, *lg.setup(model), optim.SGD(0.5), backend=mode)
    resumed.restore(tmp_path / "checkpoint")
    assert_array_equal(resumed.params.gain, trainer.params.gain)
    with pytest.raises(TypeError, match="complex64"):
        trainer.train_step(lambda model, params, state, batch: (params.sum(), state, {}), x)
