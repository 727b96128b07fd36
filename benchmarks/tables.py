"""Our estimators beside scikit-learn's scaled MLPs, on the data sets that it bundles."""

import time
import warnings

from lumigrad import optim

DATA_SETS = ("iris", "wine", "breast_cancer", "digits", "diabetes")
_HIDDEN = [(32,), (64, 64)]
_RATES = [3e-4, 1e-3, 3e-3, 1e-2]


def _estimator_and_grid(library: str, regression: bool) -> tuple:
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    from lumigrad.sklearn import NetClassifier, NetRegressor

    if library == "lumigrad":
        grid = {"hidden": _HIDDEN, "optimizer": [optim.AdamW(rate) for rate in _RATES]}
        return (NetRegressor if regression else NetClassifier)(random_state=0), grid
    kind = MLPRegressor if regression else MLPClassifier
    mlp, path = kind(hidden_layer_sizes=(64, 64), random_state=0), "mlp__"
    if regression:
        mlp = TransformedTargetRegressor(mlp, transformer=StandardScaler())
        path += "regressor__"
    grid = {f"{path}hidden_layer_sizes": _HIDDEN, f"{path}learning_rate_init": _RATES}
    return Pipeline([("scale", StandardScaler()), ("mlp", mlp)]), grid


def measure(name: str, library: str, clock=time.perf_counter) -> dict:
    """The seconds and the best score of a search of 8 settings by 5 folds, compilation included,
    and the cross-validated score of the defaults."""
    from sklearn import datasets
    from sklearn.base import is_regressor
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    estimator, grid = _estimator_and_grid(library, regression=name == "diabetes")
    folds = (KFold if is_regressor(estimator) else StratifiedKFold)(5, shuffle=True, random_state=0)
    start = clock()
    search = GridSearchCV(estimator, grid, cv=folds, refit=False, error_score="raise").fit(x, y)
    seconds = clock() - start
    default = cross_val_score(estimator, x, y, cv=folds).mean()
    return {"seconds": seconds, "searched": float(search.best_score_), "default": float(default)}
