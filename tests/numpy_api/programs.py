"""Seeded random programs with views, assignment, branches, loops and mixed dtypes.

`python -m tests.numpy_api.programs 0 5000` checks that range of seeds.
"""

import random
import sys
import warnings

import numpy as np

import lumigrad as lg
from tests.numpy_api.harness import assert_matches

# Quarters keep sums and products exact, so that rounding never decides a branch.
CONSTANTS = (-1.5, -1, 0.25, 0.5, 1, 2)
LIMIT = 2**9


def make_inputs(seed):
    rng = np.random.default_rng(seed)
    return {
        "a": rng.integers(-8, 9, (4, 6)) / 4,
        "b": (rng.integers(-8, 9, (2, 3, 4)) / 4).astype(np.float32),
        "c": rng.integers(-8, 9, 12) / 4,
        "k": rng.integers(-3, 4, 6),
        "x": float(rng.integers(-8, 9) / 4),
        "n": int(rng.integers(1, 4)),
    }


class Generator:
    """Grows a program, and keeps each statement that plain NumPy runs without leaving exactness."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.seed = seed
        self.statements = []
        self.values = make_inputs(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self):
        return self.pick(*[name for name, v in self.values.items() if isinstance(v, np.ndarray)])

    def shape(self, expression):
        return np.shape(eval(expression, {"np": np, **self.values}))

    def entry(self, size):
        start, stop = sorted(self.random.choices(range(size + 1), k=2))
        position = self.random.randint(-size, max(size - 1, 0))
        return self.pick(
            ":", "::-1", "::2", "1:", f"{start}:{stop}", f"{stop}:{start}:-2", position
        )

    def view(self):
        expression = self.name()
        for _ in range(self.random.randint(0, 3)):
            shape = self.shape(expression)
            entries = [str(self.entry(size)) for size in shape[: self.random.randint(0, 3)]]
            expression += self.pick(
                *[f"[{', '.join([*entries, '...'])}]"] * 4,
                ".T",
                "[None]" if len(shape) < 3 else ".squeeze()",
                ".reshape(-1)",
                ".ravel()",
                ".reshape(-1, 2)" if np.prod(shape) % 2 == 0 else ".T",
            )
        return expression

    def scalar(self):
        return self.pick(self.pick(*CONSTANTS), "x", "n", "(x * n - 1)", f"{self.view()}.max()")

    def fitting(self, target):
        """An expression that broadcasts to the shape of `target`."""
        other = f"np.resize({self.view()}, np.shape({target}))"
        return self.pick(self.scalar(), other, f"np.flip({target})", f"-{target}")

    def expression(self):
        left = self.view()
        right = self.fitting(left)
        return self.pick(
            f"{left} {self.pick('+', '-', '*')} {right}",
            f"np.maximum({left}, {right})",
            f"np.where({left} > {right}, {left}, {self.scalar()})",
            f"{left}.astype({self.pick('np.float32', 'np.float64', 'np.int64', 'np.int32')})",
            f"{left}.{self.pick('sum', 'cumsum', 'min')}({self.pick(0, -1)})",
            f"np.concatenate([{left}, abs({left})])",
            f"{left} @ {left}.T",
            f"{left}[k % len({left})]",
        )

    def write(self):
        target = self.view()
        operator = self.pick("=", "=", "+=", "-=", "*=")
        indexed = target + self.pick(
            *["[...]"] * 4, f"[{target} > {self.scalar()}]", "[[0, -1, 0]]", "[n - 1]", "[n:]"
        )
        return self.pick(
            *[f"{indexed} {operator} {self.fitting(indexed)}"] * 4,
            f"np.add({target}, {self.fitting(target)}, out={target})",
            f"np.add.at({target}, k % len({target}), {self.scalar()})",
        )

    def loop(self):
        u, width = self.view(), self.pick(1, 2, 3)
        body = self.pick(
            f"u[i] {self.pick('=', '+=')} u[i - 1] + {self.scalar()}",
            f"u[i : i + {width}] += u[i - 1]",
            f"u[i, ..., ::{width}] = -u[i - 1, ..., ::{width}]",
            f"u[-i:][:{width}] -= np.sign(u[:i][-3:].sum())",
        )
        return f"u = {u}\nfor i in range(1, {self.pick('len(u)', 'len(u)', 'n')}): {body}"

    def statement(self):
        fresh = f"t{len(self.statements)}"
        return self.pick(
            # Copies are in C order, which is the only one that computed arrays have when traced.
            lambda: f"{fresh} = ({self.expression()}).copy()",
            lambda: f"{fresh} = {self.view()}",
            self.write,
            self.write,
            self.loop,
            lambda: (
                f"if {self.view()}.sum() > {self.scalar()}: {self.write()}\nelse: {self.write()}"
            ),
        )()

    def grow(self):
        for _ in range(200):
            try:
                statements = [*self.statements, self.statement()]
                values = run_plain(statements, make_inputs(self.seed))
            except (ValueError, IndexError, TypeError):
                continue
            self.statements, self.values = statements, values
            return


def _exact(values):
    for value in values.values():
        scaled = np.asarray(value, float) * 2**5
        if np.any(np.abs(scaled) > LIMIT * 2**3) or np.any(scaled % 1):
            raise ValueError("the values have too many digits")


def run_plain(statements, inputs):
    values = dict(inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for statement in statements:
            exec(statement, {"np": np}, values)
            _exact(values)
    values.pop("i", None)
    return values


def generate(seed, length=8):
    generator = Generator(seed)
    for _ in range(length):
        generator.grow()
    return generator.statements, list(generator.values)


def check(seed, backend=lg.jit):
    """Plain NumPy, eager and compiled agree, in values, writes to arguments and derivatives."""
    statements, names = generate(seed)
    body = "\n".join([*statements, f"return [{', '.join(names)}]"]).replace("\n", "\n    ")
    source, scope = f"def program(a, b, c, k, x, n):\n    {body}", {"np": np}
    exec(source, scope)
    program, source = scope["program"], f"seed {seed}\n{source}"

    def loss(a, b, c, k, x, n):
        results = program(a, b, c, np.array(k, like=a), x, n)
        return sum(np.sum(np.sin(result * np.float64(1))) for result in results), results

    def derivative(a, b, c, k, x, n):
        return lg.grad(loss, (0, 1, 2), has_aux=True)(a, b, c, k, x, n)

    compiled, compiled_derivative = backend(program), backend(derivative)
    for offset in (0, 10**6):
        plain, arguments, inputs = (make_inputs(seed + offset) for _ in range(3))
        try:
            run_plain(statements, make_inputs(seed + offset))
        except (ValueError, IndexError, TypeError):
            assert offset, source
            continue
        expected = program(**plain)
        gradients, results = derivative(*inputs.values())
        assert_matches(results, expected, source)
        assert_matches(compiled(*arguments.values()), expected, source)
        assert_matches(list(arguments.values()), list(plain.values()), source)
        assert_matches(compiled_derivative(*inputs.values())[0], gradients, source, 1e-4)
        a, b, c, *rest = inputs.values()
        ramps = tuple(np.arange(v.size, dtype=v.dtype).reshape(v.shape) % 5 for v in (a, b, c))
        _, slope = lg.jvp(lambda *v, rest=rest: loss(*v, *rest)[0], (a, b, c), ramps)
        terms = np.concatenate([(g * r).ravel() for g, r in zip(gradients, ramps, strict=True)])
        assert abs(slope - terms.sum()) <= 1e-4 * (1 + np.abs(terms).sum()), source


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        check(number)
    print("all agree")
