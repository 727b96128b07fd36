"""The families of random graphs, each aimed at one part of the compiler."""

import math
from dataclasses import replace

import numpy as np

from lumigrad import _primitives as P
from lumigrad._core import BodyBuilder
from lumigrad._primitives import linalg
from lumigrad._primitives.linalg.matrices import identity, in_triangle, product, transposed

from .generator import FLOATS, SMALL, Generator, Item, within, wrapped
from .harness import with_gradients


class RowGenerator(Generator):
    """Long batches of rows, which reach row blocks, split reductions and threads."""

    STEPS = {  # noqa: RUF012
        **Generator.STEPS,
        **{"dense": 12, "centre": 3, "elementwise": 10, "contract": 2, "start": 1},
        **{"reshape": 1, "scan": 0.3, "cond": 0.1},
    }
    most_elements = 150_000
    length = (6, 14)

    def choose_sizes(self):
        self.batches = self.random.sample([64, 128, 130, 257, 1000, 1024, 2053, 4099, 16411], 2)
        self.float = np.dtype(self.pick(FLOATS))
        return [*self.random.sample([1, 3, 10, 17, 32, 64, 128, 130], 3), self.batches[0]]

    def choose_dtype(self):
        return self.float if self.chance(0.8) else super().choose_dtype()

    def start(self, _=None):
        batch = self.batches[bool(self.items) and self.chance(0.5)]
        shape = [batch, *(self.new_shape(batch, 2) or [5])]
        return [self.new_input(self.shuffled(shape) if self.chance(0.3) else shape, self.float)]

    def next_carry(self, value, carry):
        if not self.depth or self.chance(0.4):
            return super().next_carry(value, carry)
        state = self.dense(Item(value), square=True) or Item(value)
        return wrapped(Item(self.elementwise(state).value, math.inf)).value

    def dense(self, x, square=False):
        if len(x.shape) < 2 or 0 in x.shape or x.dtype == np.float16:
            return None
        axis = self.pick([i for i in range(len(x.shape)) if i != x.shape.index(max(x.shape))])
        depth, left = x.shape[axis], list(range(len(x.shape)))
        (width,) = self.new_shape(math.prod(x.shape) // depth, 1) or self.sizes[:1]
        width = depth if square else width
        weight, x = wrapped(self.like((width, depth), x.dtype)), within(x, SMALL * depth)
        result = [-1 if label == axis else label for label in left]
        value = P.contract(x.value, weight.value, left, [-1, axis], result)
        return Item(value, x.bound * SMALL * depth)

    def centre(self, x):
        """A reduction that returns to every position, as in softmax and batch norm."""
        if not x.shape or x.dtype.name not in FLOATS:
            return None
        axes, x = self.some(range(len(x.shape)), 1), wrapped(x)
        total = wrapped(Item(P.reduce_sum(x.value, axes), math.inf))
        return Item(P.subtract(x.value, P.broadcast(total.value, x.shape, axes)), 2 * SMALL)


class BlockGenerator(RowGenerator):
    """Short batches, often as long as another axis, that are split as if they were long."""

    STEPS = {**RowGenerator.STEPS, "dense": 6, "contract": 4, "broadcast": 3}  # noqa: RUF012
    most_elements = 20_000

    def choose_sizes(self):
        super().choose_sizes()
        self.batches = self.random.sample([32, 37, 48, 64, 67, 130, 211], 2)
        return [*self.random.sample([1, 2, 3, 5, 8], 3), *self.batches]

    def case(self):
        return replace(super().case(), split_early=True)


class RecurrenceGenerator(BlockGenerator):
    """Loops that mostly keep their rows apart, and so may run a block of rows at a time."""

    STEPS = {  # noqa: RUF012
        **{"scan": 8, "dense": 5, "elementwise": 6, "reduce": 3, "contract": 1, "transpose": 1},
        **{"centre": 0.5, "broadcast": 0.5, "concatenate": 0.5, "slice": 0.5, "cond": 0.2},
    }
    length = (2, 5)


class ProductGenerator(Generator):
    """Products of large matrices, which reach packed panels and tiles that threads share."""

    STEPS = {"product": 6, "elementwise": 2, "transpose": 1, "slice": 1}  # noqa: RUF012
    most_elements = 600_000
    length = (1, 4)

    def choose_sizes(self):
        return self.random.sample([3, 16, 37, 64, 100, 128, 129, 256, 301, 512, 527], 3)

    def start(self):
        shape = [*[self.pick([1, 2])] * self.chance(0.2), *self.random.choices(self.sizes, k=2)]
        self.new_input(shape, np.dtype(self.pick([*FLOATS, *FLOATS, "int32", "int64"])))

    def product(self, x):
        if len(x.shape) < 2:
            return None
        lead = "b" * (len(x.shape) - 2)
        left, right, result = (lead + self.pick([ab, ab[::-1]]) for ab in ("ik", "kj", "ij"))
        sizes = {"j": self.pick(self.sizes), **dict(zip(left, x.shape, strict=True))}
        y = wrapped(self.like([sizes[label] for label in right], x.dtype))
        x = within(x, SMALL * sizes["k"])
        return Item(P.contract(x.value, y.value, left, right, result), x.bound * SMALL * sizes["k"])


class LoopGenerator(Generator):
    """Few shapes and many steps that may work in place, which contend for the same memory."""

    STEPS = {  # noqa: RUF012
        **Generator.STEPS,
        **{"scan": 5, "cond": 2, "update": 5, "scatter": 2, "concatenate": 5, "contract": 3},
    }
    most_elements = 700
    length = (4, 10)

    def choose_sizes(self):
        self.dtype = super().choose_dtype()
        return self.random.sample([1, 2, 3, 6, 17], self.pick([1, 2]))

    def choose_dtype(self):
        return self.dtype


class MatrixGenerator(Generator):
    """Factorisations and solves of matrices that are built so that every step is exact."""

    STEPS = {**Generator.STEPS, "solve": 14, "factorize": 6, "transpose": 6}  # noqa: RUF012
    length = (3, 7)

    def choose_sizes(self):
        return self.random.sample([1, 2, 3, 4, 5, 7, 13, 16, 17, 32, 35, 66], 3)

    def start(self):
        shape = [*[self.pick([1, 2, 9])] * self.chance(0.4), *self.random.choices(self.sizes, k=2)]
        self.new_input(shape, np.dtype(self.pick(FLOATS)))

    def triangular(self, x):
        """A lower triangle of halves, with ones on its diagonal, to go on the left of `x`."""
        if len(x.shape) < 2 or x.dtype.name not in FLOATS or 0 in x.shape:
            return None
        entries = wrapped(self.like((*x.shape[:-1], x.shape[-2]), x.dtype)).value
        below = P.multiply(P.sign(entries), 0.5)
        return P.select(in_triangle(below, strict=True), below, identity(below))

    def stored(self, x):
        """The same matrices, perhaps by columns."""
        return transposed(P.multiply(P.multiply(transposed(x), 2), 0.5)) if self.chance(0.5) else x

    def solve(self, x):
        if (factor := self.triangular(x)) is None:
            return None
        x, lower = P.stop_gradient(wrapped(x).value), self.chance(0.5)
        if self.chance(0.5):
            matrix = self.stored(factor if lower else transposed(factor))
            right, unit = self.stored(product(matrix, x)), self.chance(0.5)
            return Item(linalg.triangular_solve(matrix, right, lower=lower, unit_diagonal=unit))
        # Pivoting puts the rows back, since the diagonal is the largest entry of its column.
        matrix = P.flip(product(factor, transposed(factor)), [len(x.shape) - 2])
        right = self.stored(product(transposed(matrix) if lower else matrix, x))
        factors, pivots, _ = linalg.lu(self.stored(matrix))
        return Item(linalg.lu_solve(factors, pivots, right, transpose=lower))

    def factorize(self, x):
        if (factor := self.triangular(x)) is None:
            return None
        gram = self.stored(product(factor, transposed(factor)))
        found = linalg.cholesky(gram) if self.chance(0.5) else linalg.lu(gram)[0]
        return Item(P.multiply(found, 2))


GENERATORS = {
    "graphs": Generator,
    "loops": LoopGenerator,
    "rows": RowGenerator,
    "blocks": BlockGenerator,
    "recurrences": RecurrenceGenerator,
    "products": ProductGenerator,
    "matrices": MatrixGenerator,
}


def generate(seed, family):
    with np.errstate(all="ignore"), BodyBuilder() as builder:
        generator = GENERATORS[family](seed, builder)
        case = generator.case()
    case.graph.check()
    if not generator.has_host_call and generator.chance(0.5):
        case.graph = with_gradients(case.graph)
    return case
