"""Code that calls SciPy's solvers, assembles sparse matrices, or computes with `np.matrix`."""

import math

import numpy as np
import pytest
from numpy.random import normal, randn, seed
from scipy import integrate, linalg, ndimage, optimize, sparse
from scipy.sparse.linalg import cg, splu, spsolve

import lumigrad as lg
from tests.traceable.test_corpus import START, central_differences

pytestmark = pytest.mark.filterwarnings(
    "ignore::PendingDeprecationWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)

TABLE = np.random.default_rng(0).uniform(size=(5, 4))
TIMES = np.linspace(0, 2, 4)
TIGHT = {"rtol": 1e-11, "atol": 1e-11}
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


@program
def epidemic(p):
    def rates(y, t, contact):
        healthy, ill = y
        return -contact * healthy * ill, contact * healthy * ill - p[1] * ill

    return [integrate.odeint(rates, (0.9, 0.1 * p[2]), TIMES, (p[0],), **TIGHT)]


@program
def swing(p):
    def rates(t, y):
        slope = np.zeros(2)
        slope[0], slope[1] = y[1], -p[0] * math.sin(y[0])
        return slope

    sampled = integrate.solve_ivp(rates, (0, 3), [p[1], 0], t_eval=TIMES, **TIGHT)
    back = integrate.solve_ivp(rates, (0, -p[2]), [1, 0], "DOP853", dense_output=True, **TIGHT)
    return sampled.t, sampled.y, back.y[:, -1], back.y[0][-1], back.t[-1], back.sol([-0.7, -0.2])


@program
def integrals(p):
    cases = [
        integrate.quad(lambda x: math.exp(-p[0] * x * x), -np.inf, np.inf),
        integrate.quad(lambda x, k: np.exp(-k * x), p[1], np.inf, args=p[0]),
        integrate.quad(lambda x: np.exp(p[0] * x), -np.inf, 1),
        integrate.quad(lambda x: np.cos(p[0] * x) / np.sqrt(x), 0, p[2], epsabs=1e-12),
        integrate.quad(lambda x: np.where(x < p[0], x, 3.0), 2, 0, points=[p[0]]),
        integrate.quad(lambda x: np.sin(60 * p[0] * x), 0, 3),
        integrate.quad(lambda x: p[0] * x if x < 1 else p[0] / x, 0, 2, epsabs=1e-9),
        integrate.quad(lambda x: x if x < 1 else 0, 0, 2),
    ]
    return [value for value, _ in cases]


@program
def roots(p):
    def balance(x, load):
        return [x[0] ** 2 + x[1] - 3 * load, x[0] - p[1] * x[1] ** 3]

    return (
        optimize.brentq(lambda x: math.sin(5 * p[0] * x) - 0.1, 0.2, 2.3),  # one of three
        optimize.bisect(lambda x, k: x**3 - k, 0, 2 * p[1], args=(p[2],), xtol=1e-15),
        optimize.fsolve(balance, [1, 1], args=(p[0],), xtol=1e-12),
        optimize.root(balance, [1, 1], (p[2],), tol=1e-12).x,
        optimize.brentq(math.cos, 0, 2),
    )


@program
def branching_rates(p):
    def rates(level, t):
        if t < 0.5:
            inflow = p[0]
        elif t >= 0.5:
            inflow = 0.2
        spill = math.sqrt(level[0] - 1.1) ** 3 if level[0] > 1.1 else 0
        return [inflow - spill, min(p[1] * level[0], 1.2) - max(level[1], 0)]

    return [integrate.odeint(rates, [1.0, -0.2], TIMES, rtol=1e-13, atol=1e-13)]


@program
def parameters_that_come_in_late(p):
    def rates(t, y):
        return -1.0 if t < 1 else -p[0] * y

    return (
        integrate.odeint(rates, 3.0, TIMES, tfirst=True, rtol=1e-13, atol=1e-13),
        integrate.quad(lambda x: p[1] * (x - 1) ** 4 if x > 1 else 0, 0, 2, points=[1])[0],
    )


@program
def branching_roots(p):
    def excess(x):
        return (math.log(x) if x > 1 else x - 1) - p[0]

    def on_grid(x):
        return x + 0.1 * x.T**3 - p[1] * TABLE[:2, :2]

    return (
        optimize.brentq(excess, -1, 9, (), 1e-14),
        optimize.root(on_grid, np.zeros((2, 2)), (), "broyden1", tol=1e-13).x,
    )


@program
def dense_solutions_keep_their_equation(p):
    start, rate, solutions = p[:1].copy(), np.ones(1), []
    for k in p:
        options = {"dense_output": True, **TIGHT}
        solutions += [integrate.solve_ivp(lambda t, y: -k * rate * y, (0, 1), start, **options)]  # noqa: B023
        start += 1
        rate += 1
    return [solution.sol(0.5) for solution in solutions]


@program
def throws(p):
    def rates(t, y, drag):
        return y[1], -2 - drag * y[1]

    def ground(t, y, drag):
        return y[0]

    ground.terminal, ground.direction = True, -1
    options = {"events": ground, "args": (p[0],), **TIGHT}
    lands = integrate.solve_ivp(rates, (0, 2), [0, p[1]], t_eval=TIMES, **options)
    flies = integrate.solve_ivp(rates, (0, 0.1), [1, p[2]], **options)
    found = [[*s.t_events, *s.y_events, s.status, s.y[:, -1], s.t[-1]] for s in (lands, flies)]
    return [lands.t, lands.y, *found[0], *found[1]]


def add_spring(stiffness, first, k):
    assert sparse.issparse(stiffness)
    assert isinstance(stiffness, sparse.lil_matrix)
    ends = [first, first + 1]
    stiffness[np.ix_(ends, ends)] += k * np.array([[1, -1], [-1, 1]])
    stiffness[first, first] += 0.1 * k
    stiffness *= 1.1


@program
def assembly(p):
    stiffness = sparse.lil_matrix((4, 4))
    for first in range(3):
        add_spring(stiffness, first, p[first])
    before = stiffness.copy()
    stiffness[0, :] = 0
    stiffness[0, 0] = 1
    stiffness[1:, 3] += sparse.csr_matrix(np.ones((3, 1)))
    final = stiffness.tocsr()
    assert type(final) is sparse.csr_matrix
    return spsolve(final, TABLE[0]), before.toarray(), before.sum(axis=1), before.todense() ** 2


@program
def iteration(p):
    return [cg(sparse.diags([-p[0], 3, -p[0]], [-1, 0, 1], (4, 4)), TABLE[0], rtol=1e-13)[0]]


@program
def factors_outlive_a_change(p):
    matrix = sparse.diags(p).tocsc()
    factors = splu(matrix)
    matrix *= 2
    return factors.solve(np.ones(3)), matrix @ p


@program
def blocks(p):
    bands, keyed, scaled = (
        sparse.lil_array((3, 4)),
        sparse.dok_matrix((3, 3)),
        sparse.eye(3).tocsr(),
    )
    bands.setdiag(p[0])
    bands.setdiag(p[1:], 1)
    bands.setdiag(2, -1)
    keyed[2, 1] = p[2]
    alias = scaled
    scaled *= p[1]
    whole = sparse.bmat([[keyed, None], [alias, keyed.T]])
    stacks = sparse.hstack([bands, keyed]), sparse.vstack([keyed, alias])
    others = whole, *stacks, sparse.block_diag([keyed, bands]), keyed.multiply(TABLE[:3, :3])
    return *[x.toarray() for x in others], bands.sum(0), bands.sum(), sparse.eye(3) + np.diag(p)


@program
def matrix_filter(p):
    motion, sensor = np.matrix([[1, p[0]], [0, 1]]), np.matrix([1.0, 0.5])
    spread, state = np.matrix(np.eye(2)) * p[1], np.array([[p[2]], [1]])
    spread = motion * spread * motion.T + np.eye(2)
    gain = spread * sensor.T * (sensor * spread * sensor.T + p[2]).I
    spread -= gain * sensor * spread
    spread[0, :] *= 2
    assert isinstance(gain, np.matrix)
    return (
        *(gain, spread, motion**3, motion[0], motion[:, 1], motion[0, 1], motion.A1, -motion.H),
        *(sensor * state, state * sensor, np.ones((2, 2)) * motion, sensor + state.T),
        *(np.linalg.inv(motion) * motion.T, np.multiply(motion, spread), motion.sum(axis=1)),
        *(np.hstack([motion, state]).T * motion, np.asarray(motion) * np.array(spread)),
        *(state.T.dot(motion) * motion, np.sin(motion) * motion, linalg.expm(motion) * state),
        *(np.dot(sensor, state), np.ravel(motion), motion.ravel(), np.diag(motion), *motion),
    )


@program
def polynomials(p):
    fitted = np.poly1d(np.polyfit(TIMES, np.sin(p[0] * TIMES), 2, w=p[1] + TIMES))
    return (
        *(fitted(TIMES), fitted.deriv()(p[1]), fitted.integ().c, np.sort(fitted.roots)),
        *(np.sort(abs(np.roots([1, *p]))), np.roots(p[:2]), np.polyint(p, 2)),
        *(np.polyadd(p, [1, 2]), np.polysub([1], p), np.polymul(p, [2, p[0]])),
    )


@program
def complete_factors(p):
    tall = TABLE[:, :3] + p
    partly_triangular = np.vstack([tall[:1], tall[1:] * [0, 1, 1]])
    return (
        *linalg.qr(tall),
        *np.linalg.qr(np.stack([tall, tall**2]), "complete"),
        *np.linalg.qr(tall + 1j * TABLE[:, 1:], "complete"),
        *np.linalg.qr(partly_triangular, "complete"),
    )


class Walker:
    def step(self, scale):
        self.position = randn(3)
        self.position[0] += normal(0, scale)
        return self.position


@program
def draws(p):
    seed(0)
    results = [Walker().step(p[0])]
    for source in (np.random, np.random.default_rng(1), np.random.RandomState(2)):
        results += [source.exponential(p), source.lognormal(p[0], p[1], 2)]
        results.append(source.multivariate_normal(p[:2], [[2, 0.3 * p[0]], [0.3 * p[0], p[2]]], 3))
        results.append(source.multivariate_normal(p[:2], np.eye(2)))
    return results


@program
def resampling(p):
    points = np.indices((6, 5)) - np.reshape([0.3 * p[0], 0.4 * p[1]], (2, 1, 1))
    return [
        ndimage.map_coordinates(TABLE * p[2], points, order=1, mode=mode, cval=2)
        for mode in ("constant", "nearest", "grid-wrap")
    ]


class Field:
    def __init__(self, values):
        self.values = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return self.values


@program
def containers(p):
    grid = np.zeros(3)
    grid[:] = Field(p)
    return (
        grid,
        np.ones(3) + Field(p),
        np.hstack([[1], Field(p)]),
        np.asarray(Field(p)),
        p * Field([1.0, 2, 3]),
        np.array(Field([1.0, 2])),
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients_are_the_plain_ones(name):
    def parts(p):
        return [np.asarray(part) for part in PROGRAMS[name](p)]

    def loss(p):
        found = parts(p)
        flat = np.concatenate([part.ravel() for part in found])
        return np.cos(np.arange(flat.size)) @ (flat.real + flat.imag), found

    eager = lg.value_and_grad(lg.traceable(loss), has_aux=True)
    compiled = lg.jit(eager, strict=True)
    for run, p in [(eager, START), (compiled, START), (compiled, START + 1e-4)]:
        (_, found), gradient = run(p)
        for ours, theirs in zip(found, parts(p), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, strict=True)
        slope = central_differences(lambda p: loss(p)[0], p, 1e-5)
        np.testing.assert_allclose(gradient, slope, rtol=1e-4)
    assert compiled.recordings == 1


def decay(k, **options):
    return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], **options)


def scale_beside(share, matrix, k):
    other = share(matrix)
    matrix *= k
    return other.sum()


def thermostat(k, memory):
    def rates(y, t):
        if y[0] > 1:
            memory[0] = 0.0
        return memory[0] * k - 0.1 * y

    return integrate.odeint(rates, [0.0], TIMES)[-1, 0]


def latch(k, seen):
    def rates(y, t):
        if y[0] > 1:
            seen.add("full")
        return 0.0 if seen else k

    return integrate.odeint(rates, [0.0], TIMES)[-1, 0]


def halving(y, t):
    while y[0] > 1:
        y = y / 2
    return y


class Unit(np.ndarray):
    def __new__(cls, vector):
        return super().__new__(cls, vector.shape, float, vector)


OUTSIDE = sparse.lil_matrix((2, 2))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda k: decay(k).y.max(), "t_eval="),
        (lambda k: integrate.quad(lambda x: 1.0 if x < k else 0, 0, 2)[0], "points="),
        (lambda k: latch(k, set()), "changes a variable"),
        (lambda k: thermostat(k, [1.0]), "changes a variable"),
        (lambda k: thermostat(k, {0: 1.0}), "changes a variable"),
        (lambda k: thermostat(k, np.ones(1)), "changes a variable"),
        (lambda k: integrate.odeint(halving, [k], TIMES)[-1, 0], "64 paths"),
        (lambda k: integrate.quad(np.cos, 0, k, (), 1)[0], "full_output="),
        (lambda k: np.mean(decay(k).y[0]), "t_eval="),
        (lambda k: decay(k).y[0, -2], "t_eval="),
        (lambda k: decay(k, events=lambda t, y: y[0]).y[0, -1], "events="),
        (lambda k: integrate.quad(lambda x: np.where(x < k, 1.0, 0), 0, 2)[0], "points="),
        (lambda k: integrate.quad(np.cos, 0, k, weight="sin", wvar=1)[0], "weight="),
        (lambda k: (np.poly1d([k, 1]) * 2)(1), "poly1d with arithmetic"),
        (lambda k: np.polymul([k - 0.7, 1], [1, 2])[0], "nonzero coefficient"),
        (lambda k: linalg.eig([[k]], None, True)[0][0].real, "eig with left="),
        (lambda k: np.matrix([1.0]).__iadd__(np.matrix([k])), "plain array"),
        (lambda k: scale_beside(sparse.csr_matrix, sparse.eye(2).tocsr(), k), "shares"),
        (
            lambda k: scale_beside(
                lambda a: sparse.csr_matrix(a), sparse.diags([k], 0, (1, 1), "csr"), 2
            ),
            "shares",
        ),
        (lambda k: scale_beside(lambda a: a.T, sparse.diags([k, 1]).tocsr(), 2), "shares"),
        (lambda k: Unit(np.array([k, 1])).sum(), "subclass of ndarray"),
        (lambda k: OUTSIDE.__setitem__((0, 0), k), "made before the call"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(function, named):
    with pytest.raises(lg.TraceError, match=named):
        lg.grad(lg.traceable(function))(0.7)
    assert type(OUTSIDE) is sparse.lil_matrix
    assert OUTSIDE.nnz == 0


def test_solvers_of_constants_are_scipys_own():
    steps = decay(2.0).t
    slope = lg.jit(lg.grad(lg.traceable(lambda k: k * decay(2.0).t.sum())), strict=True)
    assert slope(1.0) == steps.sum()


def test_a_stiff_system_in_odeint():
    def final(k):
        return integrate.odeint(lambda y, t: -1e7 * (y - k * np.cos(t)), 0, [0, 2])[-1, 0]

    assert lg.grad(lg.traceable(final))(1.0) == pytest.approx(np.cos(2), rel=1e-5)


def test_a_replay_raises_if_the_bracket_holds_no_root():
    solve = lg.jit(lg.traceable(lambda k: optimize.brentq(lambda x: x - k, 0, 1)), strict=True)
    assert solve(np.float64(0.5)) == 0.5
    with pytest.raises(ValueError, match="different signs"):
        solve(np.float64(2))


def test_a_branch_that_makes_a_moving_jump_warns():
    def final(k):
        def rates(y, t):
            return 0.0 if t < 0.1 else 1.0 if t < k else 2.0

        return integrate.odeint(rates, [1.0], [0, 2])[-1, 0]

    with pytest.warns(UserWarning, match="f jumps"):
        lg.grad(lg.traceable(final))(1.0)


def test_an_error_in_a_branch_is_raised_only_if_the_branch_is_taken():
    def rates(y, t):
        if y[0] < 0:
            raise ValueError("the tank is {empty}")
        return -1.0

    final = lg.jit(lg.traceable(lambda k: integrate.odeint(rates, [k], [0, 1])[-1, 0]), strict=True)
    assert final(np.float64(3)) == pytest.approx(2)
    with pytest.raises(ValueError, match="the tank is"):
        final(np.float64(0.5))


def test_a_search_that_gives_up_is_not_passed_off_as_a_root():
    def rough(k):
        return optimize.bisect(lambda x: x**3 - k, 0.5, 9, maxiter=2, disp=False)

    with pytest.raises(ValueError, match="stopped short"):
        lg.grad(lg.traceable(rough))(2.0)


@pytest.mark.parametrize(("level", "direction"), [(0.5, 1), (1.0, 0)])
def test_an_event_that_scipy_counts_differently_raises(level, direction):
    def event(t, y):
        return y[0] - level

    event.terminal, event.direction = True, direction
    with pytest.raises(ValueError, match="first zero of events="):
        lg.grad(lg.traceable(lambda k: decay(k, events=event).t[-1]))(2.0)


def test_more_equations_than_unknowns_get_a_clear_error():
    def fitted(k):
        return optimize.root(lambda x: [x[0] - k, x[0] - 1], [0.0], method="lm").x[0]

    with pytest.raises(ValueError, match=r"optimize\.root: .* shape \(1,\)"):
        lg.grad(lg.traceable(fitted))(2.0)
