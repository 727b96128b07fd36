"""Patterns, groups, rules for matrices and the moving average, inside a TrainState."""

import pickle

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn, optim
from tests.train.helpers import MSE, PLAIN, assert_close, network, on_every_backend, regression

DATA = regression(16)
FIRST, LAST = lg.setup(PLAIN, 0)[0].keys()


def grouped(weights=None):
    weights = weights or optim.AdamW(optim.CosineDecay(0.05, 20), weight_decay=0.3)
    return optim.groups({"*.bias": optim.NAdam(0.02), "*": weights})


def steps(ts, count):
    for _ in range(count):
        ts.train_step(MSE, DATA)
    return ts


def test_a_pattern_freezes_what_it_matches():
    by_pattern = steps(network(frozen="*.bias"), 3)
    by_name = steps(network(frozen=[f"{FIRST}.bias", f"{LAST}.bias"]), 3)
    assert_close(by_pattern.params, by_name.params, 0)
    np.testing.assert_array_equal(by_pattern.params[FIRST].bias, network().params[FIRST].bias)
    with pytest.raises(lg.LumigradError, match=rf"'\*\.bais' matches none.*'{FIRST}\.weight'"):
        by_pattern.frozen = "*.bais"
    assert by_pattern.frozen == ("*.bias",)


def test_a_pattern_reaches_into_a_plain_tree():
    params = {"net": lg.setup(PLAIN, 0)[0], "extra": [{"bias": np.ones(2)}, np.ones(2)]}
    ts = lg.TrainState(None, params, None, optim.SGD(0.1, weight_decay=1), frozen="*.bias")
    ts.train_step(lambda model, params, state, batch: (0.0, state, {}))
    assert [part.tolist() for part in lg.tree.leaves(ts.params["extra"])] == [[1, 1], [0.9, 0.9]]
    np.testing.assert_array_equal(ts.params["net"][LAST].bias, params["net"][LAST].bias)


@on_every_backend
def test_groups_with_frozen_entries_and_adjustments_match_pytorch(backend):
    import torch

    ts = network(PLAIN, grouped(), np.float64, backend=backend, frozen=FIRST)
    theirs = {
        f"{layer}.{name}": torch.tensor(ts.params[layer][name], requires_grad=True)
        for layer in (FIRST, LAST)
        for name in ("weight", "bias")
    }
    first_weight, first_bias, last_weight, last_bias = theirs.values()
    biases = torch.optim.NAdam([first_bias, last_bias], 0.02)
    weights = torch.optim.AdamW([first_weight, last_weight], 0.05, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(weights, 20)
    x, y = map(torch.tensor, DATA)
    for step, frozen in enumerate([FIRST] * 2 + ["none"] * 3 + [f"{LAST}.bias"] * 2):
        ts.frozen = () if frozen == "none" else frozen
        if step == 3:
            ts.adjust("*.bias", lr=0.1)
            biases.param_groups[0]["lr"] = 0.1
        assert ts.lr == pytest.approx(
            {"*.bias": biases.param_groups[0]["lr"], "*": schedule.get_last_lr()[0]}
        )
        ts.train_step(MSE, DATA)
        for path, tensor in theirs.items():
            tensor.grad = None
            tensor.requires_grad_(not path.startswith(frozen))
        pred = torch.tanh(x @ first_weight.T + first_bias) @ last_weight.T + last_bias
        torch.mean((pred - y) ** 2).backward()
        biases.step(), weights.step(), schedule.step()
    for path, tensor in theirs.items():
        # PyTorch keeps NAdam's product of momenta in float32.
        np.testing.assert_allclose(ts.params[path], tensor.detach(), atol=1e-7)
    assert ts.recordings == (3 if backend == "compiled" else 0)


@pytest.mark.parametrize(
    "rule", [optim.Muon(0.02), optim.SOAP(0.02, precondition_frequency=2)], ids=["muon", "soap"]
)
def test_a_rule_for_matrices_goes_on_from_where_an_entry_was_frozen(rule):
    gradients = np.random.default_rng(0).normal(size=(7, 22))
    params = lg.ComponentArray(a=np.ones((3, 3)), b=np.ones((3, 4)), c=1.0)
    optimizer = optim.chain(optim.ClipValue(1.0), optim.groups({"c": optim.SGD(), "*": rule}))
    ts, alone = (lg.TrainState(None, params, None, optimizer) for _ in range(2))
    for step, gradient in enumerate(map(params.with_data, gradients)):
        ts.frozen = "a" if step in (0, 3, 4) else ()
        before = ts.opt_state[1]["*"]["a"]
        ts.apply_gradients(gradient)
        if ts.frozen:
            assert_close(ts.opt_state[1]["*"]["a"], before, 0)
        else:
            alone.apply_gradients(gradient)
    np.testing.assert_allclose(ts.params.a, alone.params.a, rtol=1e-12)
    assert not np.allclose(ts.params.b, alone.params.b)
    assert "host call" not in ts.explain()


@pytest.mark.parametrize("rule", [optim.Muon(0.02), optim.SOAP(0.02)], ids=["muon", "soap"])
def test_rules_for_matrices_train_alike_compiled_and_eager_and_skip_bad_steps(rule):
    model, (x, y) = nn.Chain(nn.Dense(3, 3, np.tanh), nn.Dense(3, 2)), DATA
    results = []
    for backend in ("compiled", "eager"):
        ts = network(model, rule, np.float64, backend=backend, nonfinite="skip")
        ts.train_step(MSE, (x * np.nan, y))
        results.append(ts.fit(MSE, DATA, epochs=25).loss)
        assert ts.skipped == 1
    np.testing.assert_allclose(*results, rtol=1e-6)
    assert results[0][-1] < results[0][0] / 2


def test_a_compiled_step_has_no_products_for_a_frozen_matrix():
    def products(**frozen):
        params = lg.ComponentArray(head=np.ones((2, 3)), **frozen, bias=np.ones(3))
        optimizer = optim.groups({"bias": optim.Adam(), "*": optim.Muon()})
        ts = lg.TrainState(None, params, None, optimizer, frozen=list(frozen))
        ts.train_step(lambda model, p, state, batch: (np.sum(p.head * p.bias), state, {}))
        return ts.explain().count("contract")

    assert products(body=np.ones((30, 30))) == products() > 0


def test_adjust_names_what_it_cannot_find_and_changes_nothing():
    ts = network(optimizer=grouped(optim.Muon()))
    with pytest.raises(lg.LumigradError, match=r"no group '\*\.weight'.*\['\*\.bias', '\*'\]"):
        ts.adjust("*.weight", lr=0.1)
    with pytest.raises(lg.LumigradError, match="no hyperparameter 'momentum'"):
        ts.adjust("*.bias", lr=0.5, momentum=0.1)
    with pytest.raises(lg.LumigradError, match="no hyperparameter 'ns_steps'"):
        ts.adjust(ns_steps=3)
    with pytest.raises(lg.LumigradError, match=r"optim\.groups"):
        network().adjust("*", lr=0.1)
    assert ts.lr == {"*.bias": 0.02, "*": 1e-3}


def test_the_rate_follows_schedules_chains_and_accumulation():
    schedule = optim.ExponentialDecay(1.0, 0.5)
    chained = optim.chain(optim.ClipNorm(1), optim.Accumulate(2), optim.SGD(schedule))
    assert steps(network(optimizer=optim.SGD(schedule), backend="eager"), 2).lr == 0.25
    assert steps(network(optimizer=chained, backend="eager"), 3).lr == 0.5
    assert network(optimizer=optim.ClipNorm(1)).lr is None


@on_every_backend
def test_the_average_is_exponential_and_starts_at_the_first_parameters(backend):
    ts = network(dtype=np.float64, backend=backend, average=0.9, frozen=FIRST, nonfinite="skip")
    first = expected = ts.params
    assert_close(ts.averaged_params, first, 0)
    for _ in range(4):
        expected = 0.9 * expected + 0.1 * steps(ts, 1).params
        ts.train_step(MSE, (DATA[0] * np.nan, DATA[1]))
    assert_close(ts.averaged_params, expected, 1e-14)
    np.testing.assert_array_equal(ts.averaged_params[FIRST], first[FIRST])


def test_the_average_is_kept_inside_fit_and_has_to_be_asked_for():
    ts = network(average=0.9)
    ts.fit(MSE, DATA, epochs=10)
    assert_close(ts.averaged_params, steps(network(average=0.9), 10).averaged_params, 1e-6)
    with pytest.raises(AttributeError, match=r"average=0\.999"):
        _ = network().averaged_params
    for bad in (1, -0.1, True):
        with pytest.raises(lg.LumigradError, match="average must be a number"):
            network(average=bad)


@pytest.mark.parametrize("backend", ["compiled", "eager"])
def test_a_checkpoint_resumes_groups_rates_and_the_average_bit_for_bit(backend, tmp_path):
    def make():
        soap = optim.SOAP(optim.CosineDecay(0.05, 40), precondition_frequency=3)
        return network(PLAIN, grouped(soap), backend=backend, average=0.9, frozen="*0.weight")

    ts = steps(make(), 2)
    ts.frozen = ()
    ts.adjust(weight_decay=0.2)
    ts.adjust("*.bias", lr=0.003, weight_decay=0)
    rates = ts.lr
    plateau = lg.ReduceOnPlateau(0, 0.5, mode="max")
    ts.fit(MSE, DATA, epochs=2, callbacks=[plateau])
    assert ts.lr["*.bias"] == rates["*.bias"] / 2
    assert ts.lr["*"] == pytest.approx(optim.CosineDecay(0.05, 40)(4) / 2)
    ts.save(tmp_path / "run.safetensors")
    resumed, copied = make(), pickle.loads(pickle.dumps(ts))
    resumed.restore(tmp_path / "run.safetensors")
    runs = [steps(each, 4) for each in (ts, resumed, copied)]
    first, *others = [(run.params, run.opt_state, run.averaged_params) for run in runs]
    for other in others:
        assert_close(other, first, 0)


def test_checkpoints_pass_between_runs_with_and_without_an_average(tmp_path):
    path, plain, averaging = tmp_path / "run.safetensors", network(), network(average=0.5)
    steps(plain, 2).save(path)
    averaging.restore(path)
    assert_close(averaging.averaged_params, plain.params, 0)
    steps(averaging, 1).save(path)
    assert_close(lg.load(path)["averaged_params"], averaging.averaged_params, 0)
    plain.restore(path)
    assert_close(plain.params, averaging.params, 0)


def test_a_checkpoint_of_other_groups_is_refused(tmp_path):
    steps(network(optimizer=grouped()), 1).save(tmp_path / "run.safetensors")
    other = optim.groups({FIRST: optim.NAdam(), "*": optim.AdamW()})
    with pytest.raises(lg.LumigradError, match="another optimiser"):
        network(optimizer=other).restore(tmp_path / "run.safetensors")
