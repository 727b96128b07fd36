"""Training: TrainState, fit and predict."""

from .callbacks import EarlyStopping, ReduceOnPlateau
from .history import History
from .objectives import supervised
from .prediction import predict
from .train_state import TrainState

__all__ = ["EarlyStopping", "History", "ReduceOnPlateau", "TrainState", "predict", "supervised"]
