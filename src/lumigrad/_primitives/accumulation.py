"""When a sum in single precision has to be accumulated in double.

Adding n terms one after another loses up to n / 2 units in the last place, which for two million
rows in float32 is several percent. NumPy adds pairwise only along the axis that is contiguous.
"""

import numpy as np

MOST_NARROW_TERMS = 1024
_WIDER = {np.dtype(np.float32): np.dtype(np.float64), np.dtype(np.complex64): np.dtype(complex)}


def accumulator(dtype: np.dtype, terms: int) -> np.dtype:
    """The dtype in which to add so many terms in sequence."""
    return _WIDER.get(dtype, dtype) if terms > MOST_NARROW_TERMS else dtype
