"""The grey correlation degree (Deng's grey relational grade)."""

import numpy as np

from sysid_sparse._utils.arguments import require_positive
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.svr.feature_weights.scaling import to_unit_range

# Deviations that are all smaller are rounding error, which the degree must not magnify.
_MIN_DEVIATION = 1e-12


def compute_grey_degrees(X: Floats, y: Floats, rho: float) -> Floats:
    """Return the degree of each column of `X` (rows, features) with `y`; 0 for a constant one."""
    rho = require_positive("rho", rho)
    degrees = np.zeros(X.shape[1])
    is_varying = np.ptp(X, axis=0) > 0
    if is_varying.any() and np.ptp(y) > 0:
        deviations = np.abs(to_unit_range(X[:, is_varying]) - to_unit_range(y)[:, None])
        resolution = rho * deviations.max() if deviations.max() > _MIN_DEVIATION else 1.0
        coefficients = (deviations.min() + resolution) / (deviations + resolution)
        degrees[is_varying] = coefficients.mean(axis=0)
    return degrees
