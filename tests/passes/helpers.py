import sys

import numpy as np

from lumigrad._core import GraphBuilder
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.target import current_target
from lumigrad._numpy_api import unwrap, wrap_array


def graph_of(function, *examples):
    """The graph of a function of arrays that returns an array or a list of them."""
    with GraphBuilder() as builder:
        results = function(*[wrap_array(builder.new_input(np.asarray(x))) for x in examples])
        results = results if isinstance(results, list | tuple) else [results]
        return builder.finish([unwrap(result, "a test") for result in results])[0]


def program_of(graph):
    return build_program(graph, {}, current_target())


def calls_in(function, *args):
    """How many functions, Python's and C's, a call runs: a measure of work that repeats."""
    count = 0

    def hook(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(hook)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return count
