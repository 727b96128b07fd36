"""Neural networks as scikit-learn estimators. They need the extra `sklearn`."""

from .._core import tracebacks as _tracebacks
from ._estimators import NetClassifier, NetRegressor

__all__ = ["NetClassifier", "NetRegressor"]

_tracebacks.shorten_public_tracebacks(globals())
