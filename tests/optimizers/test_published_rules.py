"""Muon and OAdam against PyTorch, and SOAP against its paper's algorithm."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import optim

both_ways = pytest.mark.parametrize("compiled", [False, True])


def drawn(shape, steps=8, dtype=np.float64):
    """The first value of a parameter, and its gradients."""
    start, *gradients = np.random.default_rng(0).normal(size=(steps + 1, *shape)).astype(dtype)
    return start, gradients


def run(optimizer, start, gradients, compiled=False):
    def advance(w, state, gradient, step):
        update, state = optimizer.update(gradient, state, w, step)
        return w + update, state

    advance = lg.jit(advance, strict=True) if compiled else advance
    w, state = start, optimizer.init(start)
    for step, gradient in enumerate(gradients):
        w, state = advance(w, state, gradient, step)
    assert w.dtype == start.dtype
    if compiled:
        assert advance.recordings == 1 and "host call" not in advance.explain()
    return w


def torch_muon(start, gradients, **options):
    import torch

    w = torch.tensor(start, requires_grad=True)
    muon = torch.optim.Muon([w], **options)
    for gradient in gradients:
        w.grad = torch.tensor(gradient)
        muon.step()
    return w.detach().numpy()


@both_ways
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((6, 3), {}),
        ((3, 6), dict(lr=0.1, nesterov=False, momentum=0.5, ns_steps=3)),
        ((4, 4), dict(lr=0.1, adjust_lr_fn="match_rms_adamw", ns_coefficients=(2, -1.5, 0.5))),
    ],
)
def test_muon_matches_pytorch_without_its_rounding(shape, options, compiled, monkeypatch):
    monkeypatch.setattr("torch.Tensor.bfloat16", lambda tensor: tensor.clone())
    ours = run(optim.Muon(**options), *drawn(shape), compiled)
    np.testing.assert_allclose(ours, torch_muon(*drawn(shape), **options), rtol=1e-10)


def test_muon_is_near_pytorch_with_its_rounding():
    start, gradients = drawn((12, 5), dtype=np.float32)
    ours, theirs = run(optim.Muon(0.1), start, gradients), torch_muon(start, gradients, lr=0.1)
    assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(ours - start)


def test_muon_flattens_kernels():
    start, gradients = drawn((4, 2, 3))
    flat = run(optim.Muon(0.1), start.reshape(4, 6), [g.reshape(4, 6) for g in gradients])
    np.testing.assert_allclose(run(optim.Muon(0.1), start, gradients).reshape(4, 6), flat)


@pytest.mark.parametrize("shape", [(), (5,)])
def test_vectors_and_scalars_get_adamw(shape):
    for rule, adam in [
        (optim.Muon(0.1), optim.AdamW(0.1, weight_decay=0.1)),
        (optim.SOAP(0.1), optim.AdamW(0.1, (0.95, 0.95))),
    ]:
        np.testing.assert_array_equal(run(rule, *drawn(shape)), run(adam, *drawn(shape)))


def paper_soap(w, gradients, lr, beta1, beta2, decay, frequency, sides=(True, True)):
    """Algorithm 3 of arXiv:2409.11321. The first gradient gives the first eigenvectors."""
    first, *rest = gradients
    left, right = (1 - beta2) * first @ first.T, (1 - beta2) * first.T @ first
    q_left, q_right = (
        np.linalg.eigh(gram)[1][:, ::-1] if side else np.eye(len(gram))
        for gram, side in zip((left, right), sides, strict=True)
    )
    mean, square = np.zeros_like(w), np.zeros_like(w)
    for t, g in enumerate(rest, start=1):
        mean = beta1 * mean + (1 - beta1) * g
        square = beta2 * square + (1 - beta2) * (q_left.T @ g @ q_right) ** 2
        rotated = q_left.T @ mean @ q_right / (1 - beta1**t)
        rotated /= np.sqrt(square / (1 - beta2**t)) + 1e-8
        w = w - lr * (q_left @ rotated @ q_right.T + decay * w)
        left, right = beta2 * left + (1 - beta2) * g @ g.T, beta2 * right + (1 - beta2) * g.T @ g
        if t % frequency == 0 and sides[0]:
            order = np.argsort(-np.diag(q_left.T @ left @ q_left))
            q_left, square = np.linalg.qr(left @ q_left[:, order])[0], square[order]
        if t % frequency == 0 and sides[1]:
            order = np.argsort(-np.diag(q_right.T @ right @ q_right))
            q_right, square = np.linalg.qr(right @ q_right[:, order])[0], square[:, order]
    return w


# Where the sides differ by two or more, the first basis of the longer one is not unique.
@both_ways
@pytest.mark.parametrize(("shape", "longest"), [((4, 4), 9), ((5, 4), 9), ((3, 12), 9)])
def test_soap_follows_the_paper(shape, longest, compiled):
    start, gradients = drawn(shape, steps=14)
    soap = optim.SOAP(
        0.05, (0.9, 0.8), weight_decay=0.1, precondition_frequency=3, max_precond_dim=longest
    )
    expected = paper_soap(start, gradients, 0.05, 0.9, 0.8, 0.1, 3, [n <= longest for n in shape])
    np.testing.assert_allclose(run(soap, start, gradients, compiled), expected, rtol=1e-8)


def test_soap_does_not_depend_on_the_coordinates_of_any_axis_of_a_kernel():
    start, gradients = drawn((3, 4, 2), steps=12)
    turns = [np.linalg.qr(np.random.default_rng(n).normal(size=(n, n)))[0] for n in start.shape]

    def turned(x):
        return np.einsum("abc,ai,bj,ck->ijk", x, *turns)

    soap = optim.SOAP(0.05, precondition_frequency=4)
    expected = turned(run(soap, start, gradients))
    np.testing.assert_allclose(run(soap, turned(start), list(map(turned, gradients))), expected)


@pytest.mark.parametrize("rule", [optim.SOAP(weight_decay=0), optim.Muon(weight_decay=0)])
def test_zero_gradients_move_nothing(rule):
    start, _ = drawn((3, 4), dtype=np.float32)
    np.testing.assert_array_equal(run(rule, start, [0 * start] * 12, compiled=True), start)


@both_ways
def test_oadam_takes_twice_the_step_of_pytorchs_adam_less_the_one_before(compiled):
    import torch

    start, gradients = drawn((5,))
    w = torch.tensor(start, requires_grad=True)
    adam, visited = torch.optim.Adam([w], 0.1, (0.5, 0.9)), [start]
    for gradient in gradients:
        w.grad = torch.tensor(gradient)
        adam.step()
        visited.append(w.detach().numpy().copy())
    steps = np.diff(visited, axis=0)
    expected = start + 2 * steps.sum(axis=0) - steps[:-1].sum(axis=0)
    np.testing.assert_allclose(run(optim.OAdam(0.1), start, gradients, compiled), expected)


@both_ways
def test_sign_decay_is_the_gradient_of_an_l1_penalty(compiled):
    start, gradients = drawn((5,), steps=1)
    penalised = gradients[0] + lg.grad(lambda w: 0.3 * np.sum(np.abs(w)))(start)
    ours = run(optim.chain(optim.SignDecay(0.3), optim.SGD(0.1)), start, gradients, compiled)
    np.testing.assert_allclose(ours, start - 0.1 * penalised)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.Muon(ns_steps=0), "ns_steps"),
        (lambda: optim.Muon(ns_coefficients=(1, 2)), "3 numbers"),
        (lambda: optim.Muon(adjust_lr_fn="rms"), "match_rms_adamw"),
        (lambda: optim.SOAP(precondition_frequency=2.5), "precondition_frequency"),
        (lambda: optim.SignDecay(-1), "sign_decay"),
        (lambda: optim.SOAP().init({"w": np.ones((2, 2), complex)}), "'w' is complex"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises(lg.LumigradError, match=message):
        make()
