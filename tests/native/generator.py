"""Seeded random graphs over primitives.

Every value is a whole number with a known bound, and is wrapped round before it could lose a digit.
So the order of a sum does not matter, and results must equal NumPy's exactly.
"""

import math
import random
from typing import Any, NamedTuple

import numpy as np

from lumigrad import _primitives as P
from lumigrad._control.branch import cond_values
from lumigrad._control.loop import ScanOptions, scan_values
from lumigrad._core import BOOL, INT64, Graph, Tracer, full, type_of, zeros
from lumigrad._primitives.host import host_call

from .harness import Case, Planted

FLOATS = ["float32", "float64"]
OTHERS = [
    "bool",
    "float16",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]
# Inputs, carries and wrapped values stay within this.
SMALL = 4


class Item(NamedTuple):
    value: Any
    bound: float = SMALL

    @property
    def shape(self):
        return self.value.shape

    @property
    def dtype(self):
        return self.value.dtype


def wrapped(item):
    x = item.value
    if item.bound <= SMALL or x.dtype == BOOL:
        return Item(x)
    if x.dtype.kind == "f":
        return Item(P.subtract(x, P.multiply(P.rint(P.multiply(x, 0.125)), 8)))
    return Item(P.bitwise_and(x, 3))


def within(item, factor):
    """`item`, made small if `factor` times its bound would not be exact."""
    if item.dtype.kind != "f":
        return item
    return wrapped(item) if item.bound * factor > 2.0 ** (np.finfo(item.dtype).nmant - 1) else item


def converted(item, dtype):
    if item.dtype == dtype:
        return item
    x = wrapped(item).value
    if x.dtype.kind == "f" and dtype.kind == "u":
        x = P.absolute(x)
    if x.dtype.kind == "i" and dtype.kind == "u":
        return Item(P.cast(x, dtype), math.inf)
    return Item(P.cast(P.stop_gradient(x) if dtype == np.float16 else x, dtype))


def _reversed(x):
    return [np.flip(x).copy()]


class Generator:
    """Each method in STEPS makes new items from `x`, or None where it does not apply."""

    STEPS = {  # noqa: RUF012
        **{"elementwise": 8, "compare": 1, "cast": 1, "reduce": 3, "cumulative": 1, "contract": 5},
        **{"transpose": 2, "reshape": 2, "slice": 2, "broadcast": 1, "unfold": 1, "fold": 1},
        **{"assemble": 1, "concatenate": 2, "update": 2, "gather": 1, "scatter": 1},
        **{"scan": 1.5, "cond": 0.7, "check": 0.3, "host": 0.2},
    }
    most_elements = 5000
    length = (4, 14)

    def __init__(self, seed, builder):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.builder = builder
        self.inputs, self.arguments, self.items = [], [], []
        self.depth = 0
        self.has_host_call = False
        self.sizes = self.choose_sizes()

    def choose_sizes(self):
        sizes = self.random.sample([1, 2, 3, 4, 5, 8, 16, 17, 33, 64, 130], 3)
        return sizes * 3 + [0] * self.chance(0.1)

    def choose_dtype(self):
        return np.dtype(self.pick(FLOATS if self.chance(0.7) else OTHERS))

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, options):
        return self.random.choice(options)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def some(self, items, least=0):
        return sorted(self.random.sample(items, self.random.randint(least, len(items))))

    def new_shape(self, room=1, most_axes=3):
        shape = tuple(self.pick(self.sizes) for _ in range(self.random.randint(0, most_axes)))
        while math.prod(shape) * room > self.most_elements and shape:
            shape = shape[1:]
        return shape

    def data(self, shape, dtype):
        low, high = (0, 1) if dtype == BOOL else (0 if dtype.kind == "u" else -SMALL, SMALL)
        return np.asarray(self.numbers.integers(low, high + 1, shape)).astype(dtype)

    def new_input(self, shape, dtype):
        self.inputs.append(self.data(shape, dtype))
        self.arguments.append(self.builder.new_input(self.inputs[-1]))
        self.items.append(Item(self.arguments[-1]))
        return self.items[-1]

    def recent(self, items):
        return items[-1 - min(int(self.random.expovariate(0.45)), len(items) - 1)]

    def like(self, shape, dtype):
        """An operand of this type: an earlier item, a view of one, a constant or a new input."""
        shape, size, roll = tuple(shape), math.prod(shape), self.random.random()
        same = [item for item in self.items if item.shape == shape]
        if same and roll < 0.55:
            return converted(self.recent(same), dtype)
        alike = [item for item in self.items if math.prod(item.shape) == size]
        if alike and roll < 0.62:
            x = converted(self.pick(alike), dtype)
            return x._replace(value=P.reshape(x.value, shape))
        if shape and roll < 0.76:
            axes = self.some(range(len(shape)), 1)
            x = self.like(P.without(shape, axes), dtype)
            return x._replace(value=P.broadcast(x.value, shape, axes))
        if len(shape) > 1 and roll < 0.83:
            order = self.shuffled(range(len(shape)))
            x = self.like([shape[axis] for axis in order], dtype)
            return x._replace(value=P.transpose(x.value, P.inverse_order(order)))
        if self.chance(0.2):
            uniform = self.chance(0.5)
            return Item(
                full(shape, self.data((), dtype), dtype) if uniform else self.data(shape, dtype)
            )
        return self.new_input(shape, dtype)

    def grow(self, count):
        while count:
            (name,) = self.random.choices(list(self.STEPS), list(self.STEPS.values()))
            made = getattr(self, name)(self.recent(self.items))
            made = [made] if isinstance(made, Item) else made or []
            made = [item for item in made if math.prod(item.shape) <= self.most_elements]
            for item in made:
                # Integers wrap round alike everywhere, so theirs may be any value.
                self.items.append(item if item.dtype.kind in "fb" else Item(item.value, math.inf))
            count -= bool(made)

    def elementwise(self, x):
        if x.dtype == BOOL:
            operation = self.pick([P.bitwise_and, P.bitwise_or, P.bitwise_xor])
            return Item(operation(x.value, self.like(x.shape, BOOL).value))
        if self.chance(0.15):
            return Item(self.pick([P.negative, P.absolute])(x.value), x.bound)
        if x.dtype.name in FLOATS and self.chance(0.1):
            curve = P.multiply(P.tanh(x.value), 3)
            return Item(P.add(P.rint(curve), within(x, 2).value), x.bound + 3)
        y = within(self.like(x.shape, x.dtype), 16)
        if self.chance(0.3):
            y = wrapped(y) if y.dtype.kind == "f" else y
            x = within(x, SMALL)
            return Item(P.multiply(x.value, y.value), x.bound * y.bound)
        x = within(x, 2)
        operation = self.pick([P.add, P.add, P.subtract, P.maximum, P.minimum])
        return Item(operation(x.value, y.value), x.bound + y.bound)

    def compare(self, x):
        y = self.like(x.shape, x.dtype)
        mask = self.pick([P.less, P.equal, P.less_equal])(x.value, y.value)
        return [Item(mask), Item(P.select(mask, y.value, x.value), max(x.bound, y.bound))]

    def cast(self, x):
        return converted(x, self.choose_dtype())

    def folded(self, x, count):
        """An operation that is exact over `count` elements, its operand, and its result's bound."""
        operation = self.pick(["add", "add", "add", "multiply", "maximum", "minimum"])
        if x.dtype.kind != "f":
            return operation, x.value, SMALL
        if operation == "multiply":
            return operation, P.maximum(P.minimum(x.value, 1), -1), 1
        if x.dtype == np.float16 and count > 100:
            operation = "maximum"
        x = within(x, count)
        return operation, x.value, x.bound * max(count, 1)

    def reduce(self, x):
        if not x.shape:
            return None
        axes = self.some(range(len(x.shape)), 1)
        count = math.prod(x.shape[axis] for axis in axes)
        operation, value, bound = self.folded(x, count)
        reducers = {"multiply": P.reduce_product, "maximum": P.reduce_max, "minimum": P.reduce_min}
        reducer = reducers.get(operation, P.reduce_sum) if count else P.reduce_sum
        return Item(reducer(value, axes), bound)

    def cumulative(self, x):
        """Or a sort, which runs along an axis too."""
        if not x.shape:
            return None
        axis = self.random.randrange(len(x.shape))
        if self.chance(0.3):
            return Item(P.argsort(x.value, axis), x.shape[axis])
        operation, value, bound = self.folded(x, x.shape[axis])
        return Item(P.cumulative(operation, value, axis), bound)

    def contract(self, x):
        roles = [self.pick(["own", "own", "summed", "summed", "shared"]) for _ in x.shape]
        left = list(range(len(roles)))
        kept = [axis for axis in left if roles[axis] != "summed"]
        right = [axis for axis in left if roles[axis] != "own"]
        room = max(math.prod(x.shape[axis] for axis in axes) for axes in (kept, right))
        sizes = [*x.shape, *self.new_shape(room, 2)]
        new = list(range(len(left), len(sizes)))
        right, result = right + new, kept + new
        right, result = (self.shuffled(p) if self.chance(0.5) else p for p in (right, result))
        depth = math.prod(P.without(x.shape, kept))
        if len(result) > 5 or (x.dtype == np.float16 and depth > 30):
            return None
        y = self.like([sizes[label] for label in right], x.dtype)
        y = within(y, x.bound * depth)
        x = within(x, y.bound * depth)
        pair = [(x.value, left), (y.value, right)]
        (a, on_a), (b, on_b) = self.shuffled(pair)
        return Item(P.contract(a, b, on_a, on_b, result), x.bound * y.bound * max(depth, 1))

    def transpose(self, x):
        return x._replace(value=P.transpose(x.value, self.shuffled(range(len(x.shape)))))

    def reshape(self, x):
        axis, shape = self.random.randint(0, len(x.shape)), list(x.shape)
        size = math.prod(shape[axis : axis + 2])
        first = self.pick([n for n in range(1, 131) if size % n == 0])
        shape[axis : axis + 2] = [size] if self.chance(0.5) else [first, size // first]
        return x._replace(value=P.reshape(x.value, shape))

    def span(self, size, length=None):
        """`length` positions along an axis of `size`, with any step."""
        if length is None:
            if self.chance(0.5):
                return range(size)
            length = self.random.randint(min(size, 1), size)
        widest = (size - 1) // (length - 1) if length > 1 else 1
        step = self.random.randint(1, min(widest, 5))
        start = self.random.randint(0, size - (length - 1) * step - 1) if length else 0
        positions = range(start, start + length * step, step)
        return positions[::-1] if length and self.chance(0.25) else positions

    def slice(self, x):
        return x._replace(value=P.take_region(x.value, list(map(self.span, x.shape))))

    def broadcast(self, x):
        axis = self.random.randint(0, len(x.shape))
        shape = (*x.shape[:axis], self.pick(self.sizes), *x.shape[axis:])
        return x._replace(value=P.broadcast(x.value, shape, [axis])) if len(shape) < 5 else None

    def window(self, x):
        rank = self.random.randint(1, min(len(x.shape), 2))
        fields = ([1, 2, 3], [1, 1, 2, 3], [1, 1, 2])
        return P.Window(*(tuple(self.pick(field) for _ in range(rank)) for field in fields))

    def unfold(self, x):
        return x._replace(value=P.unfold(x.value, self.window(x))) if 0 < len(x.shape) < 5 else None

    def fold(self, x):
        if not 0 < len(x.shape) < 5:
            return None
        window = self.window(x)
        if math.prod(window.shape(x.shape)) > self.most_elements:
            return None
        self.items.append(windows := x._replace(value=P.unfold(x.value, window)))
        windows = self.pick([self.elementwise, self.elementwise, lambda same: same])(windows)
        windows = within(windows, 9)
        return Item(P.fold(windows.value, window, x.shape[-len(window.size) :]), windows.bound * 9)

    def assemble(self, x):
        if not x.shape:
            return None
        shape = tuple(size + self.pick([0, 0, 1, size]) for size in x.shape)
        regions = [tuple(map(self.span, shape, x.shape))]
        regions += [tuple(map(self.span, shape)) for _ in range(self.pick([0, 1, 2]))]
        pieces = [x, *(self.like(P.region_shape(region), x.dtype) for region in regions[1:])]
        pieces = [within(piece, 3) for piece in pieces]
        value = P.assemble(shape, regions, [piece.value for piece in pieces])
        return Item(value, sum(piece.bound for piece in pieces))

    def concatenate(self, x):
        others = [item for item in self.items if item.dtype == x.dtype]
        if x.shape and self.chance(0.5):
            pieces, axis = [x, self.like(x.shape, x.dtype)], self.random.randrange(len(x.shape))
            values = [piece.value for piece in pieces]
        else:
            pieces, axis = [x, self.recent(others), self.recent(others)], 0
            values = [P.reshape(piece.value, (math.prod(piece.shape),)) for piece in pieces]
        return Item(P.concatenate(values, axis), max(piece.bound for piece in pieces))

    def update(self, x):
        region = tuple(map(self.span, x.shape))
        y = self.like(P.region_shape(region), x.dtype)
        if self.chance(0.3):
            source = map(self.span, x.shape, y.shape)
            y = x._replace(value=P.take_region(x.value, list(source)))
        return Item(P.update_region(x.value, y.value, region), max(x.bound, y.bound))

    def indices(self, x):
        """Some are out of range, where both executors clamp."""
        count = self.random.randint(1, min(len(x.shape), 2))
        shape = self.new_shape(math.prod(x.shape[count:]), 2)
        indices = [self.like(shape, INT64).value for _ in range(count)]
        pairs = zip(indices, x.shape, strict=False)
        return [P.add(index, size - 2) if self.chance(0.3) else index for index, size in pairs]

    def gather(self, x):
        return x._replace(value=P.gather(x.value, self.indices(x))) if x.shape else None

    def scatter(self, x):
        if not x.shape:
            return None
        indices = self.indices(x)
        y = self.like(indices[0].shape + x.shape[len(indices) :], x.dtype)
        operation, updates, bound = self.folded(y, 2 * math.prod(indices[0].shape))
        operation = "set" if self.chance(0.3) else operation
        x = within(x, 2)
        return Item(P.scatter(operation, x.value, updates, indices), x.bound + bound)

    def flag(self, x):
        """A boolean scalar that depends on `x`."""
        total = P.reduce_sum(converted(x, INT64).value, range(len(x.shape)))
        return P.less(0, P.bitwise_and(total, 3)), total

    def check(self, x):
        holds, total = self.flag(x)
        if isinstance(holds, Tracer):
            P.check(holds, P.Failure(Planted, f"check {len(self.items)} got {{}}"), total)

    def host(self, x):
        self.has_host_call = True
        return x._replace(value=host_call(_reversed, [x.value], [type_of(x.value)], "reverse")[0])

    def nested(self, items, finish):
        """Grow a body that starts from `items`, and give `finish()` of it."""
        outer, arguments = self.items, len(self.arguments)
        self.items, self.depth = [*outer, *items], self.depth + 1
        self.grow(self.random.randint(0, 4))
        results = finish()
        self.items, self.depth = [*map(Item, self.arguments[arguments:]), *outer], self.depth - 1
        return results

    def cond(self, x):
        if self.depth > 1:
            return None
        types = [x, self.recent(self.items)]

        def finish():
            return [wrapped(self.like(like.shape, like.dtype)).value for like in types]

        def branch():
            return self.nested([], finish)

        return list(map(Item, cond_values(self.flag(x)[0], branch, branch)))

    def next_carry(self, value, carry):
        like, roll = Item(value), self.random.random()
        if roll < 0.2:
            return self.pick([other for other in carry if type_of(other) == type_of(value)])
        if roll < 0.6:
            like = self.pick([self.elementwise, self.update])(like)
            return wrapped(like if like.dtype.kind == "f" else Item(like.value, math.inf)).value
        return wrapped(self.like(like.shape, like.dtype)).value

    def scan(self, x):
        if self.depth > 1:
            return None
        over_rows = x.shape and x.shape[0] <= 33 and self.chance(0.6)
        length = x.shape[0] if over_rows else self.pick([0, 1, 2, 3, 5])
        xs = [wrapped(x).value] if over_rows else []
        starts = [self.recent(self.items) for _ in range(self.pick([0, 1, 1, 2, 3]))]
        carry = [wrapped(start).value for start in starts]
        carry = [zeros(start) if self.chance(0.15) else start for start in carry]
        if self.chance(0.4) and length * math.prod(x.shape) <= self.most_elements:
            xs.append(wrapped(self.like((length, *x.shape), x.dtype)).value)
        conditional = self.chance(0.15)
        count = P.bitwise_and(self.flag(x)[1], 7) if self.chance(0.2) else None
        reverse = not conditional and self.chance(0.3)
        loop = ScanOptions(length, reverse, conditional, padded=conditional or count is not None)
        bounds = []

        def step(carried, row):
            own = carried[conditional:]

            def finish():
                rows = [self.recent(self.items) for _ in range(self.pick([0, 1, 1, 2]))]
                bounds.extend(y.bound for y in rows)
                proceed = [self.flag(self.recent(self.items))[0]] * conditional
                return [*proceed, *(self.next_carry(v, own) for v in own), *(y.value for y in rows)]

            return self.nested(list(map(Item, [*own, *row])), finish)

        steps, carry, ys = scan_values(step, [np.True_] * conditional + carry, xs, loop, count)
        return [Item(steps), *map(Item, carry), *map(Item, ys, bounds)]

    def start(self):
        self.new_input(self.new_shape() or self.new_shape(), self.choose_dtype())

    def case(self):
        self.start()
        self.grow(self.random.randint(*self.length))
        chosen = [self.items[-1], *(item for item in self.items if self.chance(0.25))]
        outputs, updates = [item.value for item in chosen], {}
        if self.chance(0.5):
            for position, given in enumerate(list(self.arguments)):
                if self.chance(0.5):
                    updates[len(outputs)] = position
                    outputs.append(self.next_carry(given, self.arguments))
        graph: Graph = self.builder.finish(outputs)[0]
        repeat = self.pick([1, 1, 3]) if updates else 1
        return Case(graph, self.inputs, updates, repeat, exact=len(outputs))
