"""The result of `lg.minimize` and `lg.least_squares`, as type checkers see it.

Only they import this module. At run time the result is SciPy's own class.
"""

from typing import Generic

from scipy.optimize import OptimizeResult

from .._core.typing import TreeT


class Solution(OptimizeResult, Generic[TreeT]):
    x: TreeT
    success: bool
    status: int
    message: str
    nfev: int
