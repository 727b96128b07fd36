"""Optimisers, links and schedules against PyTorch, or Optax where PyTorch has none."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.optim import lr_scheduler

import lumigrad as lg
from lumigrad import optim
from tests.optimizers.helpers import (
    WITH_PYTORCH,
    advance,
    build,
    gradients,
    start,
    torch_trajectory,
    trajectory,
)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", WITH_PYTORCH)
def test_fifty_steps_match_pytorch(name, dtype, compiled):
    rows, step = gradients(50, dtype), lg.jit(advance, strict=True) if compiled else advance
    ours = trajectory(build(name), rows, step)
    # PyTorch keeps NAdam's running product in its default dtype.
    torch.set_default_dtype(torch.float64)
    try:
        theirs = torch_trajectory(lambda weights: build(name, torch.optim, weights), rows)
    finally:
        torch.set_default_dtype(torch.float32)
    assert ours.dtype == dtype
    assert_allclose(ours, theirs, rtol=0, atol=5e-6 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("name", ["Lion", "AdaBelief"])
def test_fifty_steps_match_optax(name):
    import jax
    import optax

    rows = gradients(50)
    if name == "Lion":
        ours, theirs = optim.Lion(0.01, weight_decay=0.2), optax.lion(0.01, weight_decay=0.2)
    else:
        ours, theirs = (
            optim.AdaBelief(0.01, eps=1e-3),
            optax.adabelief(0.01, eps=1e-3, eps_root=1e-3),
        )
    with jax.enable_x64(True):
        params = jax.numpy.asarray(start().data)
        state, update = theirs.init(params), jax.jit(theirs.update)
        for row in rows:
            updates, state = update(row, state, params)
            params = params + updates
    assert_allclose(trajectory(ours, rows)[-1], params, rtol=1e-10)


@pytest.mark.parametrize(
    ("link", "clip"),
    [
        (optim.ClipNorm(2.5), lambda weight: torch.nn.utils.clip_grad_norm_(weight, 2.5)),
        (optim.ClipValue(0.7), lambda weight: torch.nn.utils.clip_grad_value_(weight, 0.7)),
        (optim.WeightDecay(0.2), lambda weight: weight.grad.add_(weight.detach(), alpha=0.2)),
    ],
)
def test_links_match_pytorch(link, clip):
    rows = gradients(50)
    theirs = torch_trajectory(torch.optim.Adam, rows, lambda step, optimizer, weight: clip(weight))
    for step in (advance, lg.jit(advance, strict=True)):
        assert_allclose(trajectory(optim.chain(link, optim.Adam()), rows, step), theirs, atol=1e-12)


def warm_cosine(optimizer):
    phases = [
        lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10),
        lr_scheduler.CosineAnnealingLR(optimizer, 40),
    ]
    return lr_scheduler.SequentialLR(optimizer, phases, [10])


SCHEDULES = [
    (optim.StepDecay(0.1, 7, 0.5), lambda o: lr_scheduler.StepLR(o, 7, 0.5)),
    (optim.ExponentialDecay(0.1, 0.9), lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
    (optim.ExponentialDecay(0.1, 0.81, steps=2), lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
    (optim.CosineDecay(0.1, 50, 0.01), lambda o: lr_scheduler.CosineAnnealingLR(o, 50, 0.01)),
    (optim.Warmup(0.1, 10, start=0.02), lambda o: lr_scheduler.LinearLR(o, 0.2, total_iters=10)),
    (optim.Warmup(optim.CosineDecay(0.1, 40), 10, start=0.01), warm_cosine),
    (optim.OneCycle(0.1, 50), lambda o: lr_scheduler.OneCycleLR(o, 0.1, 50, cycle_momentum=False)),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("schedule", "make_scheduler"), SCHEDULES)
def test_schedules_match_pytorch(schedule, make_scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    scheduler, rates = make_scheduler(optimizer), []
    for _ in range(50):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    compiled = lg.jit(lambda step: schedule(step), strict=True)
    assert_allclose([schedule(step) for step in range(50)], rates, atol=1e-14)
    assert_allclose(schedule(np.arange(50)), rates, atol=1e-14)
    assert_allclose([compiled(np.int64(step)) for step in range(50)], rates, atol=1e-14)
    assert compiled.recordings == 1
    moved = trajectory(optim.SGD(schedule), np.ones((50, 7)))[-1] - start().data
    assert_allclose(moved, -sum(rates))


def test_schedules_stay_at_their_end():
    assert optim.CosineDecay(0.1, 10, 0.01)(1000) == pytest.approx(0.01)
    assert optim.OneCycle(0.1, 10)(1000) == pytest.approx(0.1 / 25 / 1e4)
    assert optim.Warmup(0.1, 0)(0) == 0.1
    for fraction in (0, 0.1, 1):
        assert np.isfinite(optim.OneCycle(0.1, 10, pct_start=fraction)(np.arange(12))).all()
