"""Validation of `C` and `epsilon`, and the defaults that depend on the data."""

import numpy as np
from scipy.linalg import blas

from sysid_sparse._utils.arguments import require_positive
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import ParameterError
from sysid_sparse.kernels.functions import Gaussian

_MIN_C, _MAX_C = 1e-100, 1e100
_DEFAULT_RELATIVE_EPSILON = 0.05  # as a fraction of the standard deviation of y


def resolve_C(C: float | None, default: float) -> float:
    """Return the validated `C`, or `default` if it is None."""
    if C is None:
        return default
    value = require_positive("C", C)
    if not _MIN_C <= value <= _MAX_C:
        raise ParameterError(f"C must be between {_MIN_C:g} and {_MAX_C:g}; got {C!r}.")
    return value


def resolve_epsilon(epsilon: float | None, y: Floats) -> float:
    """Return the validated `epsilon`, or the default for the target `y` if it is None."""
    if epsilon is None:
        return _DEFAULT_RELATIVE_EPSILON * compute_total_std(y)
    return require_positive("epsilon", epsilon, allow_zero=True)


def compute_default_sigma(kernel_name: str, points: Floats) -> float:
    """Return the default length scale for `points`, shaped (rows, features)."""
    if kernel_name == Gaussian.name:
        # This is equivalent to scikit-learn's gamma="scale".
        return compute_total_std(points) / np.sqrt(2) or 1.0
    return _compute_rms_norm(points) or 1.0


def compute_total_std(values: Floats) -> float:
    """Return a vector's standard deviation, or the root of a matrix's summed column variances."""
    # Subtracting the first row makes the deviations of a constant exactly zero.
    shifted = values - values[0]
    return _compute_rms_norm(shifted - shifted.mean(axis=0))


def _compute_rms_norm(rows: Floats) -> float:
    """Return the root mean square of the Euclidean norms of `rows`."""
    # dnrm2 neither overflows nor underflows.
    return float(blas.dnrm2(rows.ravel()) / np.sqrt(len(rows)))
