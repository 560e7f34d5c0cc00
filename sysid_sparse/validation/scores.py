"""Error measures of one prediction type against the measured outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Scores:
    """The errors of one prediction type. Each attribute except `y` has one value per output.

    A prediction that diverged has infinite errors. `r2` and `fit_percent` are NaN for a constant
    output.

    Attributes
    ----------
    rmse, max_error : array
        The root-mean-square error and the largest absolute error, in the output's units.
    r2 : array
        1 − (rmse / spread)².
    fit_percent : array
        100 (1 − rmse / spread): 100 is perfect, and 0 is no better than a constant.
    spread : array
        The standard deviation of the scored samples.
    samples : array of int
        The number of scored samples.
    y : array shaped like `record.y`, or a list of them for a list of records
        The prediction itself; NaN where there is none.
    """

    rmse: Floats
    max_error: Floats
    r2: Floats
    fit_percent: Floats
    samples: Ints
    y: Floats | list[Floats] = field(repr=False)
    spread: Floats = field(repr=False)


def compute_scores(
    measured: Sequence[Floats], predicted: Floats | list[Floats], has_diverged: bool
) -> Scores:
    """Score `predicted` against `measured`, pooling the samples of all experiments."""
    y_true = np.vstack(measured)
    y_predicted = np.vstack(to_experiment_list(predicted))
    statistics = [
        _compute_error_statistics(true_column, predicted_column)
        for true_column, predicted_column in zip(y_true.T, y_predicted.T, strict=True)
    ]
    sample_counts, rmse, max_error, std = np.array(statistics).T
    if has_diverged:
        rmse = max_error = np.full(len(rmse), np.inf)
    normalized_rmse = rmse / np.where(std > 0, std, np.nan)
    return Scores(
        rmse=rmse,
        max_error=max_error,
        r2=1 - normalized_rmse**2,
        fit_percent=100 * (1 - normalized_rmse),
        samples=sample_counts.astype(np.int64),
        y=predicted,
        spread=std,
    )


def to_experiment_list(values: Floats | list[Floats]) -> list[Floats]:
    """Return a list with one array for each experiment, wrapping a single array."""
    return values if isinstance(values, list) else [values]


def _compute_error_statistics(
    y_true: Floats, y_predicted: Floats
) -> tuple[float, float, float, float]:
    """Return the sample count, RMSE, largest error and std of `y_true`, where neither is NaN."""
    errors = y_true - y_predicted
    is_valid = ~np.isnan(errors)
    y_true, errors = y_true[is_valid], errors[is_valid]
    if not len(errors):
        return 0, np.nan, np.nan, np.nan
    # Without the shift, a constant would have a standard deviation of one rounding error.
    std = (y_true - y_true[0]).std()
    return len(errors), np.sqrt(np.mean(errors**2)), np.abs(errors).max(), std
