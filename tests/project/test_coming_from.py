"""Both sides of each row in the manual's tables for PyTorch and JAX run, and agree."""

import ast
import functools
import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import torch
from jax.flatten_util import ravel_pytree

import lumigrad as lg

PAGE = (Path(__file__).parents[2] / "docs" / "coming-from.md").read_text(encoding="utf-8")


def table(heading):
    """The rows of the first table under a heading, as lists of cells."""
    text = re.search(rf"# {heading}\n\n((?:\|.*\n)+)", PAGE)[1]
    return [line.strip("| ").split(" | ") for line in text.splitlines()[2:]]


def statements(cell):
    return "\n".join(re.findall("`([^`]+)`", cell))


def run(source, names):
    """Run `source`, and give the value of its last line if that is an expression."""
    module = ast.parse(source)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<table>", "exec"), names)
    return last and eval(ast.unparse(last), names)


def loop_and_rule_names():
    return {
        "step": lambda carry, row: (carry * row, carry + row),
        "test": lambda x: abs(x).max() < 50,
        "body": lambda x: 2 * x,
        "fwd": lambda x: (x.sum(), x),
        "bwd": lambda x, cotangent: (3 * x * cotangent,),
    }


def lumigrad_names():
    names = loop_and_rule_names()
    exec(re.search("```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    names["x"], names["y"] = np.float32(names["x"]), np.float32(names["y"])

    def train(ts):
        ts.train_step(names["objective"], (names["x"], names["y"]))
        return ts.params.data

    def train_with(rule):
        return train(lg.TrainState(*map(names.get, ("model", "params", "state")), rule))

    return names | {
        "dx": np.zeros_like(names["x"]),
        "rule": lg.optim.SGD(0.1),  # Adam would hide the scale of a clipped gradient
        "device": lg.device("torch:cpu"),
        "train": train,
        "train_with": train_with,
    }


def torch_names(ours):
    names = {**vars(torch.nn), **vars(torch.nn.utils), **vars(torch.optim)}
    model = run("Sequential(Linear(4, 8), Tanh(), Linear(8, 1))", names)
    torch.nn.utils.vector_to_parameters(torch.tensor(ours["params"].data), model.parameters())
    x, y = torch.tensor(ours["x"]), torch.tensor(ours["y"])

    def descend(opt):
        opt.step()
        return torch.nn.utils.parameters_to_vector(model.parameters())

    return names | {
        "torch": torch,
        "autograd": torch.autograd,
        "mse_loss": torch.nn.functional.mse_loss,
        "model": model,
        "x": x,
        "y": y,
        "f": lambda x: torch.sum(torch.sin(x) ** 2),
        "opt": torch.optim.Adam(model.parameters(), 1e-3),
        "device": "cpu",
        "backward": lambda: torch.nn.functional.mse_loss(model(x), y).backward(),
        "descend": descend,
    }


def jax_names(ours):
    jnp, layers = jax.numpy, (ours["params"].layer_0, ours["params"].layer_2)
    params = [jnp.array(array) for layer in layers for array in (layer.weight, layer.bias)]
    x, y, adam = jnp.array(ours["x"]), jnp.array(ours["y"]), optax.adam(1e-3)

    def loss(p, x, y):
        return jnp.mean((jnp.tanh(x @ p[0].T + p[1]) @ p[2].T + p[3] - y) ** 2)

    def train_with(rule):
        updates, _ = rule.update(jax.grad(loss)(params, x, y), rule.init(params))
        return ravel_pytree(optax.apply_updates(params, updates))[0]

    return loop_and_rule_names() | {
        "jax": jax,
        "jnp": jnp,
        "lax": jax.lax,
        "optax": optax,
        "ravel_pytree": ravel_pytree,
        "params": params,
        "x": x,
        "y": y,
        "f": lambda x: jnp.sum(jnp.sin(x) ** 2),
        "loss": loss,
        "rule": adam,
        "s": adam.init(params),
        "device": jax.devices("cpu")[0],
        "train_with": train_with,
    }


# A cell's own value is compared, unless its row has a program here, in which CELL stands for it.
OUR_PROGRAMS = {
    "Make a model": "m = CELL\nm(x, *lg.load_weights(first_layer, *lg.setup(m, rng=0)))[0]",
    "Call it": "CELL\npred",
    "Switch to test mode": (
        "model = nn.Dropout(0.5)\nparams, state = lg.setup(model, rng=0)\n"
        "CELL\nmodel(x, params, state)[0]"
    ),
    "Make an optimiser": "CELL\ntrain_with(rule)",
    "Take a step": "CELL\nts.params.data",
    "Clip gradients": "CELL\ntrain_with(rule)",
    "Change the rate": "CELL\ntrain(ts)",
    "Freeze a layer": "CELL\ntrain(ts)",
    "Add it to a buffer": "CELL\nCELL\ndx",
    "Stop a gradient": "lg.grad(lambda x: f(x * CELL))(x)",
    "Assign": "def g(x):\n    CELL\n    return f(x)\nlg.value_and_grad(g)(x)",
    "Give a custom rule": "CELL\nlg.grad(g)(x)",
}
TORCH_PROGRAMS = {
    "Make a model": "m = CELL\nm[0].load_state_dict(model[0].state_dict())\nm(x)",
    "Call it": "CELL\npred",
    "Switch to test mode": "model = Dropout(0.5)\nCELL\nmodel(x)",
    "Make an optimiser": "CELL\nbackward()\ndescend(opt)",
    "Take a step": "CELL\nparameters_to_vector(model.parameters())",
    "Clip gradients": "backward()\nCELL\ndescend(SGD(model.parameters(), 0.1))",
    "Change the rate": "CELL\nbackward()\ndescend(opt)",
    "Freeze a layer": "CELL\nbackward()\ndescend(opt)",
    "Add it to a buffer": "CELL\nCELL\nx.grad",
    "Stop a gradient": "torch.func.grad(lambda x: f(x * CELL))(x)",
}
JAX_PROGRAMS = {
    "Make an optimiser": "CELL\ntrain_with(rule)",
    "Take a step": "CELL\nravel_pytree(params)[0]",
    "Clip gradients": "rule = optax.sgd(0.1)\nCELL\ntrain_with(rule)",
    "Stop a gradient": "jax.grad(lambda x: f(x * CELL))(x)",
    "Assign": "def g(x):\n    CELL\n    return f(x)\njax.value_and_grad(g)(x)",
    "Give a custom rule": "CELL\njax.grad(g)(x)",
}


def outcome(programs, task, cell, names):
    result = run(programs.get(task, "CELL").replace("CELL", statements(cell)), names)
    parts = result if isinstance(result, tuple) else (result,)
    return [np.asarray(part.detach() if torch.is_tensor(part) else part) for part in parts]


def assert_agree(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.shape == other.shape
        np.testing.assert_allclose(mine, other, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("row", table("From PyTorch"), ids=lambda row: row[0])
def test_a_row_for_pytorch(row, monkeypatch):
    # PyTorch's default backend needs a C++ compiler, and many seconds.
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    task, their_cell, our_cell = row
    names = lumigrad_names()
    peer = torch_names(names)
    names["first_layer"] = peer["model"][:1].state_dict()
    theirs = outcome(TORCH_PROGRAMS, task, their_cell, peer)
    assert_agree(outcome(OUR_PROGRAMS, task, our_cell, names), theirs)


@pytest.mark.parametrize("row", table("From JAX"), ids=lambda row: row[0])
def test_a_row_for_jax(row):
    task, their_cell, our_cell = row
    names = lumigrad_names()
    theirs = outcome(JAX_PROGRAMS, task, their_cell, jax_names(names))
    assert_agree(outcome(OUR_PROGRAMS, task, our_cell, names), theirs)


@pytest.mark.parametrize("row", table("PyTorch's layers"), ids=lambda row: row[0].strip("`"))
def test_a_layer_gives_the_output_of_pytorchs(row):
    torch.manual_seed(0)
    module = run(statements(row[0]), dict(vars(torch.nn)))
    layer = run(statements(row[1]), {"nn": lg.nn, "ops": lg.ops})
    x = torch.randn((3, 4, 6, 6) if "2d" in row[0] else (3, 6, 4))
    theirs = module(x, x, x) if isinstance(module, torch.nn.MultiheadAttention) else module(x)
    theirs = (theirs[0] if isinstance(theirs, tuple) else theirs).detach().numpy()
    ours, _ = layer(x.numpy(), *lg.load_weights(module.state_dict(), *lg.setup(layer, rng=0)))
    if isinstance(module, torch.nn.Dropout2d):
        # The masks differ, but each scales a whole channel by 0 or 2.
        for result in (ours, theirs):
            factors = (result / x.numpy()).reshape(12, -1)
            assert (factors == factors[:, :1]).all() and set(factors[:, 0]) == {0, 2}
    else:
        assert_agree([ours], [theirs])
