"""A function as an object file that needs only the C library."""

from __future__ import annotations

import re
from collections.abc import Callable

from .._core import Graph
from .._executors.native import scipy_functions
from .._executors.native.kernels import RoutineKernel
from .._executors.native.linalg import lapack
from .._executors.native.linker import emit_linkable
from .._executors.native.program import Program, build_program
from .._executors.native.steps import HostCall, Launch, walk
from .._executors.native.target import Target, export_target
from .driver import Driver, scratch_bytes
from .header import c_identifier, header_text
from .linear_algebra import with_factorisations_as_loops
from .recording import Example, Unsupported, python_call, record_repeatable

_PASS_IT_IN = "Compute it outside the exported function, and capture the result or pass it in."


def object_and_header(
    function: Callable[..., object], example: Example, stem: str, cpu: str | None
) -> tuple[bytes, str]:
    target, name = export_target(cpu), c_identifier(stem)
    recorded = record_repeatable(function, example)

    def lower(graph: Graph) -> tuple[Program, Driver, str]:
        program = _standalone_program(graph, target)
        driver = Driver(program, len(graph.inputs) + len(graph.outputs), target)
        text = driver.module_text(name)
        # Kernels call some special functions in SciPy's C code, which shows as a declaration.
        if found := re.search(rf"^declare \w+ @{scipy_functions.PREFIX}(\w+)", text, re.MULTILINE):
            raise Unsupported(
                f"scipy.special.{found[1]} needs SciPy, which an object file lacks", _PASS_IT_IN
            )
        return program, driver, text

    with recorded.locating_refusals(lower):
        program, driver, text = lower(recorded.graph)
    header = header_text(name, recorded.graph, scratch_bytes(program), driver.failures, target)
    return emit_linkable(text, target), header


def _standalone_program(graph: Graph, target: Target) -> Program:
    """The native executor's program, if no step of it needs Python or LAPACK."""
    program = build_program(with_factorisations_as_loops(graph), {}, target)
    for step in walk(program.steps):
        if isinstance(step, HostCall):
            if opaque := re.fullmatch(r"host_call \((.*)\)", step.name):
                raise python_call(opaque[1])
            if "fft" in step.name:
                raise Unsupported(
                    "an object file has no code for a Fourier transform of this length",
                    "Use a shorter one with small prime factors, or compute it outside the "
                    "exported function.",
                )
            raise Unsupported(
                f"an object file has no code for {step.name} in this dtype",
                f"{_PASS_IT_IN} In place of float16, use float32.",
            )
        kernel = step.kernel if isinstance(step, Launch) else None
        if isinstance(kernel, RoutineKernel) and kernel.routine.__module__ == lapack.__name__:
            raise Unsupported(
                f"this linear algebra ({kernel.routine.__name__}) needs LAPACK, which an object "
                "file lacks",
                _PASS_IT_IN,
            )
    return program
