"""`traceable`: lets existing NumPy and SciPy code keep values traced where it would drop them.

While a traceable function runs, it gets a *substitute* in place of each function such as `np.zeros`
or `scipy.linalg.det`, and a *proxy* in place of each plain array that it might store a traced value
in.
"""

from .wrapper import traceable

__all__ = ["traceable"]
