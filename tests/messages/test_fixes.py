"""The advice in the other messages: the mistake gives it, and following it gives the answer."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import lumigrad as lg
from lumigrad import losses, nn, ops, optim
from tests.train.helpers import MSE, network, regression, scalar

X, ROWS = np.array([1.0, 2.0]), np.array([[1.0, 2.0], [3.0, 5.0]])
PAIR = lg.ComponentArray(a=X)
ROOT = Path(__file__).parents[2]


def run(model, x):
    return model(x, *lg.setup(model, 0))[0]


def step(objective, **options):
    return scalar(**options).train_step(objective)[0]


def epochs(*data, **options):
    return len(network(backend="eager").fit(MSE, *data, epochs=1, **options))


def doubled(define):
    f = lg.custom_jvp(lambda x: 2 * x) if define == "jvp" else lg.custom_vjp(lambda x: 2 * x)
    if define == "jvp":
        f.defjvp(lambda primals, tangents: (f(*primals), 2 * tangents[0]))
    else:
        f.defvjp(lambda x: (2 * x, None), define)
    return f


def escaped():
    kept = []
    lg.grad(lambda x: kept.append(2 * x) or x)(1.0)
    return kept[0] + 1


# The advice, the mistake that gives it, the call that follows it, and that call's result.
FIXES = {
    "Write 2.0 for 2": (lambda: lg.grad(np.square)(2), lambda: lg.grad(np.square)(2.0), 4),
    "use lg.jacobian": (
        lambda: lg.grad(np.square)(X),
        lambda: lg.jacobian(np.square)(X),
        np.diag(2 * X),
    ),
    "pass has_aux=True": (
        lambda: lg.grad(lambda x: (x, 5.0))(1.0),
        lambda: lg.grad(lambda x: (x, 5.0), has_aux=True)(1.0),
        (1, 5),
    ),
    "has_aux=True for lg.grad": (
        escaped,
        lambda: lg.grad(lambda x: (x, 2 * x), has_aux=True)(1.0)[1] + 1,
        3,
    ),
    "lg.jvp(f, (x,), (dx,))": (
        lambda: lg.jvp(np.square, X, X),
        lambda: lg.jvp(np.square, (X,), (X,))[1],
        2 * X**2,
    ),
    "give the rule with lg.custom_jvp": (
        lambda: lg.jvp(doubled(lambda _, g: (2 * g,)), (X,), (X,)),
        lambda: lg.jvp(doubled("jvp"), (X,), (X,))[1],
        2 * X,
    ),
    "return (dx,)": (
        lambda: lg.grad(doubled(lambda _, g: 2 * g))(1.0),
        lambda: lg.grad(doubled(lambda _, g: (2 * g,)))(1.0),
        2,
    ),
    "hold statistics fixed with lg.stop_gradient": (
        lambda: lg.derivative(lambda x: x - x.mean(0), ROWS, 0),
        lambda: lg.derivative(lambda x: x - lg.stop_gradient(x.mean(0)), ROWS, 0),
        [[1, 0], [1, 0]],
    ),
    "Reduce it with np.any": (
        lambda: lg.cond(X > 1, lambda: 1.0, lambda: 0.0),
        lambda: lg.cond(np.any(X > 1), lambda: 1.0, lambda: 0.0),
        1,
    ),
    "np.array([a, b], like=x)": (
        lambda: lg.grad(lambda x: np.isnan(np.array([x[0], x[1]])).sum() + x[0])(X),
        lambda: lg.grad(lambda x: np.isnan(np.array([x[0], x[1]], like=x)).sum() + x[0])(X),
        [1, 0],
    ),
    "x.filled(value)": (
        lambda: lg.grad(lambda x: np.sum(x * np.ma.masked_equal(X, 1)))(X),
        lambda: lg.grad(lambda x: np.sum(x * np.ma.masked_equal(X, 1).filled(0)))(X),
        [0, 2],
    ),
    "ComponentArray(x=...)": (
        lambda: lg.ComponentArray(X),
        lambda: lg.ComponentArray(x=X).x,
        X,
    ),
    "ComponentArray(p, name=value)": (
        lambda: setattr(PAIR, "b", 3.0),
        lambda: lg.ComponentArray(PAIR, b=3.0).data,
        [1, 2, 3],
    ),
    "use .data of one": (
        lambda: PAIR + lg.ComponentArray(b=X),
        lambda: (PAIR + lg.ComponentArray(b=X).data).a,
        2 * X,
    ),
    "x[:, None] makes a column": (
        lambda: run(nn.Dense(1, 3), X),
        lambda: run(nn.Dense(1, 3), X[:, None]).shape,
        (2, 3),
    ),
    "x[..., None] a feature axis": (
        lambda: run(nn.Recurrence(nn.GRUCell(1, 3)), ROWS),
        lambda: run(nn.Recurrence(nn.GRUCell(1, 3)), ROWS[..., None]).shape,
        (2, 3),
    ),
    "x.astype(int)": (
        lambda: run(nn.Embedding(3, 4), X),
        lambda: run(nn.Embedding(3, 4), X.astype(int)).shape,
        (2, 4),
    ),
    "Use .astype(int).": (
        lambda: losses.cross_entropy(0 * ROWS, X - 1),
        lambda: losses.cross_entropy(0 * ROWS, (X - 1).astype(int)),
        np.log(2),
    ),
    "np.flatnonzero for a mask": (
        lambda: ops.gather(X, X > 1),
        lambda: ops.gather(X, np.flatnonzero(X > 1)),
        [2],
    ),
    "lg.random.key(seed)": (
        lambda: lg.random.normal(0, 3),
        lambda: lg.random.normal(lg.random.key(0), 3).shape,
        (3,),
    ),
    "return loss, state, {}": (
        lambda: step(lambda model, p, state, batch: p.w),
        lambda: step(lambda model, p, state, batch: (p.w, state, {})),
        3,
    ),
    "Reduce it with np.mean": (
        lambda: step(lambda model, p, state, batch: (p.w * X, state, {})),
        lambda: step(lambda model, p, state, batch: (np.mean(p.w * X), state, {})),
        4.5,
    ),
    'pass nonfinite="skip"': (
        lambda: step(lambda model, p, state, batch: (p.w * np.inf, state, {})),
        lambda: step(lambda model, p, state, batch: (p.w * np.inf, state, {}), nonfinite="skip"),
        np.inf,
    ),
    "batches=": (
        lambda: epochs(iter([regression(4)])),
        lambda: epochs(batches=iter([regression(4)])),
        1,
    ),
    ".toarray()": (
        lambda: epochs((scipy.sparse.eye_array(3), np.ones((3, 2)))),
        lambda: epochs((scipy.sparse.eye_array(3).toarray(), np.ones((3, 2)))),
        1,
    ),
    "optim.chain(Accumulate(n), optim.Adam())": (
        lambda: network(optimizer=optim.Accumulate(2)),
        lambda: network(optimizer=optim.chain(optim.Accumulate(2), optim.Adam())).step,
        0,
    ),
}


@pytest.mark.parametrize("advice", FIXES)
def test_following_the_advice_works(advice):
    mistake, mended, expected = FIXES[advice]
    with pytest.raises(lg.LumigradError, match=re.escape(advice)):
        mistake()
    np.testing.assert_allclose(mended(), expected)


def test_a_missing_extra_names_the_package_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"pip install matplotlib$"):
        lg.History().plot()


def test_nothing_advises_installing_this_library_from_an_index():
    paths = [*ROOT.glob("src/**/*.py"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")]
    advice = re.compile(r"lumigrad\[|install ['\"]?lumigrad")
    assert [path for path in paths if advice.search(path.read_text(encoding="utf-8"))] == []


def with_array_stats(model, params, state, batch):
    pred, state = model(batch[0], params, state)
    return losses.mse(pred, batch[1]), state, {"means": pred.mean(0)}


@pytest.mark.parametrize(
    "optimizer", [optim.chain(optim.ClipNorm(1), optim.Adam()), optim.Accumulate(2, optim.AdamW())]
)
def test_explain_does_not_blame_users_for_our_own_float64(optimizer):
    ts = network(optimizer=optimizer)
    ts.fit(with_array_stats, regression(8), epochs=2)
    assert "promotion" not in ts.explain()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: optim.ClipNorm(1).update(x, (), x, 0)[0],
        lambda x: lg.odeint(lambda t, y: -y, x, np.array([0.0, 1.0])),
        lambda x: scipy.special.betaln(x, x),
    ],
)
def test_nor_for_float64_inside_a_function_that_they_call(f):
    compiled = lg.jit(f, strict=True)
    assert compiled(X.astype(np.float32)).dtype == np.float32
    assert "promotion" not in compiled.explain()


@pytest.mark.parametrize(
    "mix",
    [
        lambda x, other: x * other,
        lambda x, other: x @ other,
        lambda x, other: np.concatenate([x, other]),
        lambda x, other: np.where(x > 0, x, other),
        lambda x, other: losses.mse(x, other),
        lambda x, other: lg.scan(lambda c, row: (c, row * other), 0.0, x[None])[1],
    ],
)
def test_explain_gives_the_line_of_a_users_promotion_and_a_cast_ends_it(mix):
    single, place = X.astype(np.float32), f"{__file__}:{mix.__code__.co_firstlineno}"
    for other, is_reported in ((X, True), (single, False)):
        compiled = lg.jit(mix, strict=True)
        compiled(single, other)
        assert (place in compiled.explain()) == ("promotion" in compiled.explain()) == is_reported
