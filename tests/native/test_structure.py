"""What programs are compiled to, counted and not timed."""

import importlib
import pkgutil

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import _primitives as P
from lumigrad import losses, ops
from lumigrad._core import PRIMITIVES, compile_graph
from lumigrad._executors.native import elementwise, linker, lowering
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.runtime import runtime_functions
from lumigrad._executors.native.steps import HostCall, Launch, LoopStep, walk
from lumigrad._executors.native.target import CROSS_TARGETS, current_target

from . import graphs, networks
from .harness import Case, check, ramp, with_gradients
from .networks import numpy_graph


def singles(*shapes):
    return [ramp(*shape, dtype=np.float32) / 8 for shape in shapes]


def program_of(function, *inputs):
    """The program of `function` and its gradients."""
    graph = with_gradients(numpy_graph(lambda *values: [function(*values)], *inputs))
    return build_program(graph, {}, current_target())


def kernels(program):
    return {step.kernel for step in walk(program.steps) if isinstance(step, Launch)}


def runge_kutta_step(y, first, second):
    def slope(y):
        return np.tanh(y @ first) @ second

    k1 = slope(y)
    k2 = slope(y + 0.05 * k1)
    k3 = slope(y + 0.05 * k2)
    return y + 0.1 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + 0.1 * k3))


def test_unrolled_steps_share_their_kernels(monkeypatch):
    monkeypatch.setattr("lumigrad._passes.rolling._LEAST_NODES", np.inf)

    def count(steps):
        def function(y, first, second):
            for _ in range(steps):
                y = runge_kutta_step(y, first, second)
            return np.sum(y * y)

        return len(kernels(program_of(function, *singles((8, 2), (2, 16), (16, 2)))))

    assert count(100) <= max(count(2), count(3))


def test_a_scans_code_and_table_do_not_grow_with_its_length():
    def size(length):
        def function(y, first, second):
            end, _ = lg.scan(
                lambda y, _: (runge_kutta_step(y, first, second), None), y, length=length
            )
            return np.sum(end * end)

        program = program_of(function, *singles((8, 2), (2, 16), (16, 2)))
        return len(kernels(program)), len(walk(program.steps))

    short, long = size(10), size(1000)
    assert long[0] <= short[0] and long[1] <= short[1]


def launches_in_loops(program):
    loops = [step for step in walk(program.steps) if isinstance(step, LoopStep)]
    return [s for loop in loops if not loop.is_fork for s in loop.body if isinstance(s, Launch)]


@pytest.mark.parametrize("reverse", [False, True])
def test_only_the_recurrent_products_stay_in_a_loop(reverse):
    def layer(xs, inward, recurrent, outward):
        def step(h, x):
            h = np.tanh(x @ inward + h @ recurrent / 8)
            return h, h @ outward

        return lg.scan(step, np.zeros((2, 12), np.float32), xs, reverse=reverse)[1]

    inputs = singles((9, 2, 7), (7, 12), (12, 12), (12, 5))
    assert sum(bool(step.flops) for step in launches_in_loops(program_of(layer, *inputs))) == 2
    graph = with_gradients(numpy_graph(lambda *values: [layer(*values)], *inputs))
    check(Case(graph, inputs, exact=0, smooth=True))


def test_a_small_batch_of_sequences_shares_each_read_of_the_weights():
    def layers(xs, *weights):
        def step(h, x):
            return (np.tanh(x @ weights[0] + h @ weights[1]),) * 2

        return lg.scan(step, np.zeros((3, 64), np.float32), xs)[1]

    launches = launches_in_loops(program_of(layers, *singles((900, 3, 96), (96, 64), (64, 64))))
    assert min(step.flops for step in launches if step.flops) == 2 * 3 * 64 * 64


def test_a_recurrence_reads_contiguous_rows():
    def states(xs, weight):
        rates = np.tanh(xs @ weight)
        return lg.scan(lambda h, rate: (h * rate + rate,) * 2, rates[0], rates)[1]

    launches = launches_in_loops(program_of(states, *singles((64, 3, 16), (16, 16))))
    assert launches
    assert all(1 in ref.strides for s in launches for ref in s.refs if any(ref.strides))


def test_a_small_operand_does_not_decide_the_order_of_the_loops():
    program = program_of(lambda x, scale: x * scale.T[..., None], *singles((90, 3, 16), (3, 90)))
    assert all(kernel.shape[0] != 3 for kernel in kernels(program) if kernel.shape[-1] == 16)


def test_convolutions_scratch_does_not_grow_with_the_batch():
    def memory(rows):
        def function(x, first, second):
            x = ops.max_pool(ops.relu(ops.conv(lg.stop_gradient(x), first)), 2)
            return np.sum(np.tanh(ops.conv(x, second)))

        program = program_of(function, *singles((rows, 1, 28, 28), (6, 1, 5, 5), (16, 6, 5, 5)))
        return program.arena_bytes + program.scratch_bytes

    # Only the partial sums of the weights' gradients may grow, and their number is bounded.
    assert memory(5120) <= 1.25 * memory(512) + 64 * 4 * 4096


IMAGES, ROWS, CHANNELS = (3, 4, 8, 8), (6, 4), (4,)
INDEX = np.array([0, 3, 3, 1, 2, 0])
OPERATIONS = {
    "conv": (lambda x, w: ops.conv(x, w, stride=2, padding=1, groups=2), IMAGES, (6, 2, 3, 3)),
    "conv_transpose": (lambda x, w: ops.conv_transpose(x, w, stride=2), IMAGES, (4, 2, 3, 3)),
    "depthwise_conv": (ops.depthwise_conv, IMAGES, (4, 1, 3, 3)),
    "max_pool": (lambda x: ops.max_pool(x, 3, stride=2, padding=1, ceil_mode=True), IMAGES),
    "mean_pool": (lambda x: ops.mean_pool(x, 2, padding=1, count_include_pad=False), IMAGES),
    "lp_pool": (lambda x: ops.lp_pool(x, 3, 2), IMAGES),
    "adaptive_max_pool": (lambda x: ops.adaptive_max_pool(x, 3), IMAGES),
    "gather": (lambda x: ops.gather(x, x[:, 0].astype(int)), ROWS),
    **{
        f"scatter {name}": (lambda x, name=name: ops.scatter(name, x, INDEX, size=5), ROWS)
        for name in ("add", "sub", "mul", "div", "max", "min", "mean")
    },
    "dropout": (lambda x: ops.dropout(lg.random.key(0) + (x[0, 0] > 0), x, 0.3), ROWS),
    "softmax": (ops.softmax, ROWS),
    "log_softmax": (ops.log_softmax, ROWS),
    "cross_entropy": (lambda x: losses.cross_entropy(x, x.argmax(1)), ROWS),
    "batch_norm": (lambda x, c: ops.batch_norm(x, c, c, c, c, training=True)[0], IMAGES, CHANNELS),
    "layer_norm": (lambda x, c: ops.layer_norm(x, CHANNELS, c, c), ROWS, CHANNELS),
    "rms_norm": (lambda x: ops.rms_norm(x, CHANNELS), ROWS),
    "group_norm": (lambda x: ops.group_norm(x, 2), IMAGES),
    "instance_norm": (ops.instance_norm, IMAGES),
    "attention": (lambda x: ops.scaled_dot_product_attention(x, x, x, causal=True), IMAGES),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_kernels_of_networks_stay_in_native_code_forward_and_backward(name):
    function, *shapes = OPERATIONS[name]
    program = program_of(function, *singles(*shapes))
    assert kernels(program)
    assert [step.name for step in walk(program.steps) if isinstance(step, HostCall)] == []


def test_explain_tells_what_runs_outside_native_code():
    inside, outside = lg.jit(lg.grad(lambda x: ops.softmax(x)[0, 0])), lg.jit(np.spacing)
    inside(ramp(3, 4))
    outside(ramp(3, 4))
    assert "outside native code: nothing" in inside.explain()
    assert "host call to spacing" in outside.explain()


def test_a_profile_names_the_kernels_and_changes_no_argument():
    x, w = singles((64, 32), (32, 32))
    graph = numpy_graph(lambda x, w: [np.tanh(x @ w)], x, w)
    report = compile_graph(graph, "native", {0: 0}).profile([x, w])
    assert "GFLOP/s" in report and "tanh" in report
    np.testing.assert_array_equal(x, singles((64, 32))[0])


HOST_CALLS = {
    *("host_call", "fft"),
    *("binary_exponent", "bitwise_count", "gcd", "nextafter", "spacing"),
}
# Only ever seen by differentiation, or by the pass that splits complex numbers.
NEVER_COMPILED = {"custom_tangent", "conjugate"}


def test_every_primitive_has_a_kernel_or_an_expansion_or_is_meant_for_the_host():
    for module in pkgutil.iter_modules(P.__path__, f"{P.__name__}."):
        importlib.import_module(module.name)

    def is_native(primitive):
        if primitive.expand is not None:
            return True
        if primitive.elementwise:
            dtypes = map(np.dtype, ("float32", "uint32"))
            return any(elementwise.supports(primitive.name, [dtype], {}) for dtype in dtypes)
        fused = primitive.view or primitive.reduces or primitive is P.contract_p
        return fused or primitive in lowering._LOWERINGS

    others = {name for name, primitive in PRIMITIVES.items() if not is_native(primitive)}
    assert others == HOST_CALLS | NEVER_COMPILED


@pytest.mark.parametrize("system", CROSS_TARGETS)
def test_programs_and_the_runtime_have_no_unresolved_symbol_on_other_systems(system):
    target = CROSS_TARGETS[system]
    cases = [networks.generate(seed) for seed in (0, 1)]
    cases += [graphs.generate(seed, family) for family in graphs.GENERATORS for seed in range(5)]
    programs = [build_program(case.graph, case.updates, target) for case in cases]
    emitted = [kernel.emit(target) for kernel in set().union(*map(kernels, programs))]
    for functions in (emitted, list(runtime_functions(target).values())):
        assert linker.unresolved_symbols(linker.emit_object(functions, target), target) == []
