"""An update to part of a large input costs only that part."""

import numpy as np
import pytest

from lumigrad import _primitives as P
from lumigrad._control.loop import ScanOptions, scan_values
from lumigrad._executors.native.steps import Launch, walk

from .harness import Planted, check_function, ramp

SIZE = 100_000
FAILURE = P.Failure(Planted, "{} is too big")


def part(flat, start, stop):
    return P.take_range(flat, 0, start, stop)


def written(flat, start, value):
    return P.update_region(flat, value, (range(start, start + value.shape[0]),))


def total(x):
    return P.reduce_sum(x, range(len(x.shape)))


def rows(flat, index):
    """Some rows of the table that fills the middle of `flat`."""
    return P.gather(P.reshape(part(flat, 100, SIZE - 100), (998, 100)), [index])


def one_part(flat, index):
    return [written(flat, 0, P.add(part(flat, 0, 100), 1))]


def both_ends(flat, index):
    first, last = part(flat, 0, 100), part(flat, SIZE - 100, SIZE)
    flat = written(flat, 0, P.add(first, last))
    return [written(flat, SIZE - 100, P.subtract(last, first))]


def moved_part(flat, index):
    return [written(flat, 10, part(flat, 0, 100))]


def swapped_parts(flat, index):
    return [written(written(flat, 0, part(flat, 100, 200)), 100, part(flat, 0, 100))]


def read_afterwards(flat, index):
    return [*one_part(flat, index), total(rows(flat, index))]


def part_returned(flat, index):
    return [*one_part(flat, index), part(flat, 50, 150)]


def checked_afterwards(flat, index):
    (new,) = one_part(flat, index)
    P.check(P.less(loss := total(rows(flat, index)), 1e9), FAILURE, loss)
    return [new]


def loop_afterwards(flat, index):
    def step(carry, row):
        return [P.add(carry[0], total(rows(flat, row[0])))]

    return [
        *one_part(flat, index),
        *scan_values(step, [np.zeros(())], [index], ScanOptions(3)).carry,
    ]


def scattered(flat, index):
    return [P.scatter("add", flat, P.gather(flat, [index]), [index]), total(rows(flat, index))]


@pytest.mark.parametrize(
    "function",
    [
        one_part,
        both_ends,
        moved_part,
        swapped_parts,
        read_afterwards,
        part_returned,
        checked_afterwards,
        loop_afterwards,
        scattered,
    ],
)
def test_the_rest_of_an_updated_input_is_not_copied(function):
    index = np.array([5, 0, 900])
    program = check_function(function, ramp(SIZE), index, updates={0: 0}, repeat=2).program
    launches = [step for step in walk(program.steps) if isinstance(step, Launch)]
    assert max(ref.size for step in launches for ref in step.refs) <= 300
    assert program.arena_bytes < SIZE
