"""Many small writes and reads through views of one buffer, against NumPy."""

import numpy as np
import pytest

import lumigrad as lg


def random_view(rng, array, reshapes):
    array = [array, array.T, array[::-1], array.reshape(4, -1)][rng.integers(3 + reshapes)]
    index = []
    for size in array.shape:
        step = int(rng.choice([1, 1, 2, 3, -1, -2]))
        start = int(rng.integers(size))
        stop = start + step * int(rng.integers(5))
        index.append(
            start if rng.random() < 0.3 else slice(start, stop if stop >= 0 else None, step)
        )
    return array[(*index, ...)]


def edited(x, seed, reshapes):
    rng = np.random.default_rng(seed)
    u, seen = x.copy(), []
    for _ in range(60):
        target, source = random_view(rng, u, reshapes), random_view(rng, u, reshapes)
        seen.append(np.sum(source * np.arange(source.size).reshape(source.shape)))
        target[...] = np.sin(seen[-1] / 20) + target * rng.integers(2)
    return np.concatenate([u.ravel(), np.stack(seen)])


@pytest.mark.parametrize("reshapes", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_small_writes_are_seen_by_every_view(seed, reshapes):
    x, direction = np.random.default_rng(seed).normal(size=(2, 10, 12))
    value, pullback = lg.vjp(lambda x: edited(x, seed, reshapes), x)
    np.testing.assert_allclose(value, edited(x, seed, reshapes), atol=1e-10)
    ahead, behind = (edited(x + h * direction, seed, reshapes).sum() for h in (1e-7, -1e-7))
    (gradient,) = pullback(np.ones_like(value))
    np.testing.assert_allclose(np.sum(gradient * direction), (ahead - behind) / 2e-7, rtol=1e-4)


def test_a_loop_body_reads_writes_that_are_waiting():
    def function(x):
        u = np.zeros(8, like=x)
        u[2] = x[0]
        total, _ = lg.scan(lambda c, row: (c + row * u.reshape(2, 4).sum(), None), x[0], x)
        u[3] = total
        return u.sum()

    value, gradient = lg.value_and_grad(function)(np.array([2.0, 3.0]))
    assert (value, gradient.tolist()) == (14, [9, 2])


def test_assigning_a_shape_reshapes_in_place():
    def function(x):
        u = x * 2
        u.shape = (2, -1)
        return u[1]

    assert lg.jit(function)(np.arange(4.0)).tolist() == [4, 6]


@pytest.mark.parametrize("seed", range(2))
def test_small_writes_compile(seed):
    x = np.random.default_rng(seed).normal(size=(10, 12))
    function = lg.value_and_grad(lambda x: np.sum(edited(x, seed, bool(seed)) ** 2))
    for compiled, eager in zip(lg.jit(function)(x), function(x), strict=True):
        np.testing.assert_allclose(compiled, eager, atol=1e-9)


def _write_an_element(x, i):
    x[i][1] = 2 * x[0, 0]


def _swap_through_a_view(x, i):
    row = x[i]
    x[i] = x[0]
    x[0] = row  # as in NumPy, the row has changed by now


def _update_a_column(x, i):
    column = x[1:, i]
    x *= 3
    column[::-1] += x[0, :2]
    x[0, 0] = column.sum()


def _nest_selections(x, i):
    row = x[None][i - i][i]
    x[i, 0] = 5.0
    row *= row
    x[i] += x[0]


@pytest.mark.parametrize(
    "edit", [_write_an_element, _swap_through_a_view, _update_a_column, _nest_selections]
)
def test_a_traced_integer_selects_a_view(edit):
    def edited(x, i):
        x = x.copy()
        edit(x, i)
        return x

    x, compiled = np.arange(1.0, 10).reshape(3, 3), lg.jit(edited, strict=True)
    for i in (1, 2):
        np.testing.assert_array_equal(compiled(x, i), edited(x, i))
    assert compiled.recordings == 1
    batch = lg.vmap(edited, in_axes=(None, 0))(x, np.array([1, 2]))
    np.testing.assert_array_equal(batch, [edited(x, 1), edited(x, 2)])


def test_strides_that_lead_out_of_a_traced_view_fall_back():
    def reversed_start(x):
        return np.lib.stride_tricks.as_strided((2 * x)[3:], (4,), (-8,)).copy()

    with pytest.warns(lg.FallbackWarning, match="as_strided"):
        assert lg.jit(reversed_start)(np.arange(5.0)).tolist() == [6, 4, 2, 0]
