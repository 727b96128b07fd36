"""Training: TrainState, fit and predict.

`variables` lists all that training advances. Each call of a TrainState is a *transition*: a pure
function from those variables and a batch to new variables and a result. `step` has the parts that
transitions are made of, and `engine` runs them through a tape.
"""

from .callbacks import EarlyStopping, ReduceOnPlateau
from .history import History
from .objectives import supervised
from .prediction import predict
from .train_state import TrainState

__all__ = ["EarlyStopping", "History", "ReduceOnPlateau", "TrainState", "predict", "supervised"]
