"""Neural networks as scikit-learn estimators. They need the extra `sklearn`."""

from ._estimators import NetClassifier, NetRegressor

__all__ = ["NetClassifier", "NetRegressor"]
