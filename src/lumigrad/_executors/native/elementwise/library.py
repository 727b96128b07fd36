"""Calls to the C library's and SciPy's mathematics, one lane at a time."""

import functools

from .. import ir, scipy_functions
from .lanes import Lanes, Lowering, where

CALL_COST = 400
_FROM_SCIPY = (
    "erfcx erfinv ndtri log_ndtr gamma psi gammainc gammaincc beta betaln betainc "
    "i0 i1 i0e i1e j0 j1 jv yv iv kv"
)


def call_by_lane(name: str, *operands: Lanes, flags: tuple[ir.Operand, ...] = ()) -> Lanes:
    """Floats go through the function for doubles, which every C library exports. `flags` are
    further arguments, the same for every lane."""
    first, double = operands[0], ir.Type("double")
    function = first.function
    widened = [operand.convert("fpext", "f8").operand for operand in operands]
    if first.count == 1:
        result = function.call(double, name, *widened, *flags)
    else:
        # A loop over the stack compiles much faster than a call for each lane.
        slots = [function.stack(8 * first.count) for _ in operands]
        for value, slot in zip(widened, slots, strict=True):
            function.store(value, slot)
        with function.loop(0, first.count) as lane:
            places = [function.offset(slot, lane.index, "double") for slot in slots]
            arguments = [function.load(double, place) for place in places]
            function.store(function.call(double, name, *arguments, *flags), places[0])
        result = function.load(widened[0].type, slots[0])
    return first.new(result, "f8").convert("fptrunc", first.dtype)


def call_where(hard: Lanes, usual: Lanes, name: str, *operands: Lanes) -> Lanes:
    """`usual`, but with the C library's answer in the lanes that are `hard`. Those should be rare,
    since any one of them costs a call for every lane."""
    function = usual.function
    rare, end, origin = function.fresh("rare"), function.fresh("end"), function.block
    needed = function.any_lane(hard.frozen().operand)
    # The weights keep the spills that a call needs out of the usual path.
    weights = '!prof !{!"branch_weights", i32 1, i32 100000}'
    function.emit(ir.VOID, f"br {needed}, label %{rare}, label %{end}, {weights}")
    function.begin(rare)
    mended = where(hard, call_by_lane(name, *operands), usual).operand
    choices = f"[{usual.operand.text}, %{origin}], [{mended.text}, %{function.block}]"
    function.jump(end)
    function.begin(end)
    return usual.new(function.emit(mended.type, f"phi {mended.type} {choices}"))


def _gammaln(x: Lanes) -> Lanes:
    # SciPy passes both infinities through.
    return where(abs(x).equals(float("inf")), x, call_by_lane("lgamma", x))


def _call_scipy(name: str, *operands: Lanes) -> Lanes:
    unused_flag = ir.constant(ir.Type("i32"), 0)
    return call_by_lane(scipy_functions.PREFIX + name, *operands, flags=(unused_flag,))


LOWERINGS = [
    *(
        Lowering(name, "f", functools.partial(_call_scipy, name), CALL_COST)
        for name in _FROM_SCIPY.split()
    ),
    Lowering("cbrt", "f", lambda x: call_by_lane("cbrt", x), CALL_COST),
    Lowering("gammaln", "f", _gammaln, CALL_COST),
]
