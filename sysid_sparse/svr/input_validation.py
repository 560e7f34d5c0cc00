"""Input validation for the estimators: scikit-learn's checks, with this package's errors."""

from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils.validation import assert_all_finite, validate_data

from sysid_sparse.errors import DataError, SysIdError


class NotFittedError(SysIdError, exceptions.NotFittedError):
    """An estimator was used before `fit`."""


def require_fitted(estimator: BaseEstimator, attribute: str) -> None:
    """Raise `NotFittedError` if `estimator` lacks `attribute`, which its `fit` sets."""
    if not hasattr(estimator, attribute):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def require_row_limit(method: str, row_count: int, max_row_count: int, alternative: str) -> None:
    """Raise a `DataError` that recommends `alternative` if `row_count` exceeds `max_row_count`."""
    if row_count > max_row_count:
        raise DataError(
            f"{method} accepts at most {max_row_count:,} rows; got {row_count:,}. "
            f"Use {alternative}."
        )


def validate_arrays(estimator: BaseEstimator, *arrays: Any, **options: Any) -> Any:
    """Return X, or X and y, as float64. Like `validate_data`, but it raises `DataError`."""
    try:
        validated = validate_data(estimator, *arrays, dtype=np.float64, **options)
        if len(arrays) == 1:
            return validated
        X, y = validated
        # None and "nan" in y become NaN only in this conversion.
        y = y.astype(np.float64)
        assert_all_finite(y, input_name="y")
        return X, y
    except ValueError as error:
        raise DataError(str(error)) from error


def is_finite_array(values: Any, ndim: int) -> bool:
    """Return whether `values` is a non-empty, finite float64 ndarray with `ndim` dimensions."""
    return (
        type(values) is np.ndarray
        and values.dtype == np.float64
        and values.ndim == ndim
        and values.size > 0
        and bool(np.isfinite(values).all())
    )
