"""Vector code for every elementwise primitive.

A lowering works at any number of lanes and gives the same bits at each. Lanes may hold garbage, so
nothing here traps, loops without bound or indexes memory. A lowering may begin new basic blocks.
"""

from collections.abc import Sequence

import numpy as np

from ...._core import PrimitiveParams
from .. import ir
from ..target import Target
from . import arithmetic, exponential, library, logarithm, rounding, trigonometric
from .lanes import Lanes

_TABLE = {
    (lowering.name, kind): lowering
    for module in (arithmetic, exponential, library, logarithm, rounding, trigonometric)
    for lowering in module.LOWERINGS
    for kind in lowering.kinds
}
_LONG_CHAINS = {lowering.name for lowering in _TABLE.values() if lowering.is_long_chain}
_DTYPES = frozenset(map(np.dtype, "?" + np.typecodes["AllInteger"] + "fd"))


def supports(name: str, dtypes: Sequence[np.dtype], params: PrimitiveParams) -> bool:
    """Whether `lower` can emit the primitive for operands of `dtypes`."""
    involved = [*dtypes, params.get("to", dtypes[-1])]
    return (name, dtypes[-1].kind) in _TABLE and _DTYPES.issuperset(involved)


def lower(
    function: ir.Function,
    target: Target,
    name: str,
    operands: Sequence[ir.Operand],
    dtypes: Sequence[np.dtype],
    params: PrimitiveParams,
) -> ir.Operand:
    """Emit the primitive `name` into `function`. The operands have equally many lanes."""
    values = [Lanes(function, target, *pair) for pair in zip(operands, dtypes, strict=True)]
    return _TABLE[name, dtypes[-1].kind].emit(*values, **params).operand


def is_long_chain(name: str) -> bool:
    """Whether several vectors of the primitive should be computed side by side."""
    return name in _LONG_CHAINS


def cost(name: str, dtype: np.dtype) -> int:
    """Roughly how many instructions one vector of `dtype` takes."""
    lowering = _TABLE.get((name, dtype.kind))
    if lowering is None:  # `dtype` may be the result's, where that is not the operands'
        return 1
    # Doubles need polynomials twice as long, and divide more slowly.
    return lowering.cost * 3 // 2 if dtype == np.float64 and lowering.cost > 10 else lowering.cost
