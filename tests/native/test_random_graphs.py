"""A sample of what tools/fuzz.py runs at length, for each generation of processor."""

import dataclasses
from contextlib import nullcontext

import pytest

from lumigrad import LumigradError
from lumigrad._executors.native.kernels import ProductKernel
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.steps import BranchStep, Check, HostCall, Launch, LoopStep, walk
from lumigrad._executors.native.target import CROSS_TARGETS, named_target

from . import graphs, networks
from .harness import check, splitting_early

PROCESSORS = ["native", "haswell", "x86-64"]
# For each processor: (tests, seeds in a test). Each processor gets seeds of its own.
SAMPLES = {
    "graphs": (4, 20),
    "loops": (3, 20),
    "rows": (2, 6),
    "blocks": (1, 16),
    "recurrences": (1, 16),
    "products": (1, 12),
    "matrices": (1, 12),
    "networks": (6, 1),
}


def generate(family, seed):
    return networks.generate(seed) if family == "networks" else graphs.generate(seed, family)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize(
    ("family", "part"),
    [(family, i) for family, (parts, _) in SAMPLES.items() for i in range(parts)],
)
def test_random_graphs_give_numpys_results(processor, family, part, monkeypatch):
    try:
        named_target(processor)
    except LumigradError:
        pytest.skip(f"code for {processor} does not run here")
    monkeypatch.setenv("LUMIGRAD_CPU", processor)
    parts, size = SAMPLES[family]
    first = (PROCESSORS.index(processor) * parts + part) * size
    for seed in range(first, first + size):
        print(f"LUMIGRAD_CPU={processor} tools/fuzz.py {family} --first {seed} --count 1 --shrink")
        check(dataclasses.replace(generate(family, seed), general=seed % 2 == 0))


def features(step):
    if isinstance(step, LoopStep):
        looping = any(isinstance(inner, LoopStep) and inner.reverse for inner in walk(step.body))
        flags = {
            "parallel": step.parallel,
            "reverse": step.reverse,
            "counted": step.count,
            "conditional": step.proceed,
            "backward loop in a block": step.parallel and looping,
        }
        return {name for name, flag in flags.items() if flag}
    if isinstance(step, Launch):
        packed = isinstance(step.kernel, ProductKernel) and step.kernel.panels
        return {step.name, "shared" * bool(step.kernel.shared), "packed" * bool(packed)}
    return {type(step)}


@pytest.mark.parametrize(
    ("family", "wanted"),
    [
        ("graphs", {"gather", "scatter add", "cumulative add", "transpose", HostCall, Check}),
        ("loops", {"reverse", "counted", "conditional", BranchStep}),
        ("rows", {"parallel", "shared"}),
        ("blocks", {"parallel", "shared"}),
        ("recurrences", {"backward loop in a block"}),
        ("products", {"packed", "shared"}),
        ("matrices", {"lu", "getrf", "cholesky", "potrf", "lu_solve", "triangular_solve"}),
        ("networks", {"parallel"}),
    ],
)
def test_the_sample_reaches_what_it_is_meant_to(family, wanted):
    parts, size = SAMPLES[family]
    missing = set(wanted)
    for seed in range(len(PROCESSORS) * parts * size):
        case = generate(family, seed)
        with splitting_early() if case.split_early else nullcontext():
            program = build_program(case.graph, case.updates, CROSS_TARGETS["x86-64-windows"])
        missing.difference_update(*map(features, walk(program.steps)))
        if not missing:
            break
    assert not missing
