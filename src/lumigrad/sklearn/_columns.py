"""Turns a table's columns into numbers of a size that a network trains well on."""

from __future__ import annotations

import math

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils import check_array

from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.tracebacks import warn
from .._train import frames

# How scikit-learn's checks are to read the features.
AS_FLOATS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
MAX_CATEGORIES = 100
# A column has a long tail if its deviation is this many times what its quartiles suggest.
LONG_TAIL = 2
NORMAL_QUARTILE_RANGE = 1.349  # in deviations
MAX_ROWS_FOR_QUARTILES = 10_000


def category_encoder(X: ArrayLike) -> ColumnTransformer | None:
    """A fitted one-hot encoder for a data frame's text and categorical columns, if it has any."""
    frame = frames.read(X, "X")
    if not isinstance(frame, frames.Frame):
        return None
    positions = []
    for position, column in enumerate(frame.table.iter_columns()):
        what = f"column {frame.names[position]!r} of X"
        if column.dtype.is_temporal():
            raise ArgumentTypeError(
                f"{what} holds dates or durations. Turn it into numbers, such as days since a "
                "start, or drop it."
            )
        if column.dtype in (nw.String, nw.Categorical, nw.Enum):
            positions.append(position)
            if (count := column.n_unique()) > MAX_CATEGORIES:
                warn(
                    f"{what} has {count} categories, and all but the commonest "
                    f"{MAX_CATEGORIES - 1} count as one. If it holds numbers, convert it, and if "
                    "it holds names or IDs, drop it."
                )
    if not positions:
        return None
    one_hot = OneHotEncoder(
        sparse_output=False, handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES
    )
    steps = make_pipeline(FunctionTransformer(_as_objects), one_hot)
    # The other columns become floats, so that pandas' NA becomes NaN.
    floats = FunctionTransformer(check_array, kw_args={**AS_FLOATS, "ensure_all_finite": False})
    return ColumnTransformer([("one_hot", steps, positions)], remainder=floats).fit(X)


def _as_objects(categories: ArrayLike) -> np.ndarray:
    """An object array with None for any missing value, since the encoder refuses pandas' NA."""
    objects = np.array(categories, object)
    if isinstance(frame := frames.read(categories, "X"), frames.Frame):
        objects[frame.table.select(nw.all().is_null()).to_numpy()] = None
    return objects


class Imputer:
    """Replaces NaN by its column's median. That a value is missing may itself be informative, so
    each column that had a gap in training gets a second one, which marks the gaps."""

    def __init__(self, columns: np.ndarray) -> None:
        missing = np.isnan(columns)
        self._marked = np.flatnonzero(missing.any(axis=0))
        self._medians = np.nanmedian(np.where(missing.all(axis=0), 0, columns), axis=0)

    def transform(self, columns: np.ndarray) -> np.ndarray:
        missing = np.isnan(columns)
        return np.hstack([np.where(missing, self._medians, columns), missing[:, self._marked]])


class StandardScale:
    """The weighted mean and deviation of each column."""

    def __init__(self, columns: np.ndarray, weights: np.ndarray) -> None:
        # Measured from the first row, a constant column has a deviation of exactly 0.
        shifted = columns - columns[0]
        mean = np.average(shifted, 0, weights)
        self.mean = columns[0] + mean
        self.deviation = np.sqrt(np.average(np.square(shifted - mean), 0, weights))
        # One that varies only by rounding is constant too.
        self.deviation[self.deviation <= 4 * np.spacing(np.abs(self.mean))] = 0

    def transform(self, columns: np.ndarray) -> np.ndarray:
        """A column that was constant becomes 0, since nothing is known about its other values."""
        return (columns - self.mean) / np.where(self.deviation > 0, self.deviation, np.inf)

    def inverse_transform(self, columns: np.ndarray) -> np.ndarray:
        return self.mean + self.deviation * columns


class RateScale(StandardScale):
    """For counts, which must not turn negative. The model predicts `log(count / mean)`."""

    def transform(self, columns: np.ndarray) -> np.ndarray:
        return columns / np.where(self.mean > 0, self.mean, 1)

    def inverse_transform(self, columns: np.ndarray) -> np.ndarray:
        return self.mean * np.exp(columns)


class LogScale(StandardScale):
    """Standardises `log(1 + columns)`, which are what `losses.msle` compares."""

    def __init__(self, columns: np.ndarray, weights: np.ndarray) -> None:
        if columns.min() <= -1:
            raise ArgumentError(f"losses.msle needs targets above -1, but y holds {columns.min()}.")
        super().__init__(np.log1p(columns), weights)

    def transform(self, columns: np.ndarray) -> np.ndarray:
        return super().transform(np.log1p(columns))

    def inverse_transform(self, columns: np.ndarray) -> np.ndarray:
        return np.expm1(super().inverse_transform(columns))


class TailScale:
    """A `StandardScale`, after shortening long tails with arcsinh, which is linear near the median
    and logarithmic far from it. Such a tail would squeeze most rows together."""

    def __init__(self, columns: np.ndarray, weights: np.ndarray) -> None:
        self._scale = StandardScale(columns, weights)
        sample = columns[:: math.ceil(len(columns) / MAX_ROWS_FOR_QUARTILES)]
        low, median, high = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
        spread = (high - low) / NORMAL_QUARTILE_RANGE
        # Where quartiles coincide, as in a column that is mostly 0, they say nothing of the spread.
        distinct = (low < median) & (median < high)
        self.tailed = np.flatnonzero(distinct & (self._scale.deviation > LONG_TAIL * spread))
        self._median, self._spread = median[self.tailed], spread[self.tailed]
        if self.tailed.size:
            self._scale = StandardScale(self._shortened(columns), weights)

    def _shortened(self, columns: np.ndarray) -> np.ndarray:
        result = columns.copy()
        result[:, self.tailed] = np.arcsinh((columns[:, self.tailed] - self._median) / self._spread)
        return result

    def transform(self, columns: np.ndarray) -> np.ndarray:
        return self._scale.transform(self._shortened(columns))
