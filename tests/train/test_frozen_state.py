"""A frozen entry's optimiser state stands still, its count included."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import optim
from tests.files.helpers import assert_same
from tests.train.helpers import everything, on_every_backend

TARGETS = {"a": np.array([1.0, -2.0]), "b": np.array([[3.0], [0.5]]), "c": np.array([-1.0])}
PHASES = [("a",), ("a", "b"), (), ("c",), ("a", "b", "c"), ()]


def objective(model, params, state, batch):
    return sum((params[name] - target).sum() ** 2 for name, target in TARGETS.items()), state, {}


def rate(step):
    return 0.1 / (1 + step)


def start():
    return {name: np.zeros_like(target) for name, target in TARGETS.items()}


@dataclasses.dataclass(frozen=True)
class NamedAdam(optim.Optimizer):
    """Looks its entries up by name, and keeps a count of its own beside the given one."""

    lr: float

    def init(self, params):
        return {"mean": params * 0, "square": params * 0, "count": 0}

    def update(self, grads, opt_state, params, step):
        count = opt_state["count"] + 1
        mean = 0.9 * opt_state["mean"] + 0.1 * grads + 0 * grads.c[0]
        square = 0.999 * opt_state["square"] + 0.001 * grads**2
        ratio = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999 ** (step + 1))) + 1e-8)
        return -self.lr(step) * ratio, {"mean": mean, "square": square, "count": count}


PAIRS = {
    "AdamW": (optim.AdamW(rate, weight_decay=0.1), {"weight_decay": 0.1}),
    "NAdam": (optim.NAdam(rate), {}),
    "SGD": (
        optim.SGD(rate, 0.9, dampening=0.5, weight_decay=0.1),
        {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1},
    ),
    "Adam": (NamedAdam(rate), {}),
}


@on_every_backend
@pytest.mark.parametrize(("name", "flat"), [*((name, True) for name in PAIRS), ("NAdam", False)])
def test_against_pytorch(name, flat, backend):
    import torch

    rule, options = PAIRS[name]
    params = lg.ComponentArray(start()) if flat else start()
    clipped = optim.chain(optim.ClipNorm(3.0), rule)
    ts = lg.TrainState(
        None, params, {}, clipped, backend=backend, nonfinite="skip" if flat else "raise"
    )
    weights = {key: torch.tensor(value, requires_grad=True) for key, value in start().items()}
    peer = getattr(torch.optim, name)(weights.values(), lr=1.0, **options)
    for step, frozen in enumerate(phase for phase in PHASES for _ in range(3)):
        if frozen != ts.frozen:
            ts.frozen = frozen
        ts.train_step(objective, None)
        for key, weight in weights.items():
            slope = 2 * (weight.detach().numpy() - TARGETS[key]).sum()
            weight.grad = None if key in frozen else torch.full_like(weight, slope)
        torch.nn.utils.clip_grad_norm_(weights.values(), 3.0)
        peer.param_groups[0]["lr"] = rate(step)
        peer.step()
        for key, weight in weights.items():
            assert_allclose(ts.params[key], weight.detach().numpy(), rtol=1e-6, atol=1e-12)


def constant_slope(model, params, state, x):
    return x * (params.a + params.b), state, {}


def pair(**options):
    return lg.TrainState(None, lg.ComponentArray(a=0.0, b=0.0), {}, optim.Adam(0.01), **options)


def test_a_thawed_entry_starts_as_a_new_one_would_also_after_a_checkpoint(tmp_path):
    ts, other = pair(frozen="a"), pair(frozen="a")
    ts.fit(constant_slope, 1.0, epochs=3000)
    ts.save(tmp_path / "file")
    other.restore(tmp_path / "file")
    for each in (ts, other):
        each.frozen = ()
        each.fit(constant_slope, 1.0, epochs=100)
    assert_allclose(ts.params.data, [-1, -31], rtol=1e-6)
    assert_same(everything(other), everything(ts))


def test_a_checkpoint_of_the_first_release_resumes():
    """It holds 3,000 steps of `constant_slope` on `pair(frozen="a")`."""
    ts = pair(frozen="a")
    ts.restore(Path(__file__).with_name("version_1_frozen.safetensors"))
    ts.frozen = ()
    ts.fit(constant_slope, 1.0, epochs=100)
    assert_allclose(ts.params.data, [-1, -31], rtol=1e-6)


@on_every_backend
def test_a_skipped_step_counts_for_no_entry(backend):
    ts, other = (pair(frozen="a", nonfinite="skip", backend=backend) for _ in "ab")
    for each, batches in ((ts, [1.0, np.nan, 2.0]), (other, [1.0, 2.0])):
        for frozen in ("a", ()):
            each.frozen = frozen
            each.fit(constant_slope, batches=batches, epochs=1)
    assert_same(everything(ts)[:4], everything(other)[:4])
