"""The covariance of an ARMA process's states, for the fits' whitener and the gap corrections.

The process is in innovation form, with e of unit variance:

    n_i(k+1) = ar_i n_0(k) + n_{i+1}(k) + gains_i e(k),    d(k) = n_0(k) + e(k)

`coefficients` is `Disturbance.predictor_coefficients`, whose rows are ar and gains. A `covariance`
has one more row and column than there are states. They stay zero, and terminate the states' shift.
"""

import numpy as np

from sysid_sparse._runtime.jit import jit_strict, jitable_inline_no_refcount
from sysid_sparse._utils.arrays import Floats

# The covariance iterations stop at a change below this.
CONVERGENCE_TOLERANCE = 1e-10
# The stationary covariance sums at most 2 to this power terms, enough for a pole at 0.99999.
_MAX_DOUBLINGS = 24


@jitable_inline_no_refcount
def advance_covariance(
    coefficients: Floats,
    order: int,
    is_measured: bool,
    white_variance: float,
    covariance: Floats,
    prior_row: Floats,
    kalman_gains: Floats,
) -> tuple[float, float]:
    """Take one step of the Riccati recursion, in the upper triangle of `covariance`.

    The step is in Joseph form. A zero covariance then stays exactly zero while d is measured, even
    with several zeros near the unit circle, which amplify the standard form's rounding errors.

    Parameters
    ----------
    coefficients : (2, order or more)
    order : int
        The number of states.
    is_measured : bool
        Whether d is measured at this sample.
    white_variance : float
        The variance of additional white noise on the measurement of d.
    covariance : (order + 1 or more, order + 1 or more)
        The error covariance of the predicted states, which is updated in place.
    prior_row : (order + 1 or more,)
        Receives the first row of `covariance` before the step.
    kalman_gains : (order or more,)
        Receives the gains from this sample's innovation to the next sample's states.

    Returns
    -------
    precision : float
        1 / the innovation's variance, or 0 without a measurement.
    change : float
        The sum of the absolute changes in `covariance`.
    """
    for i in range(order + 1):
        prior_row[i] = covariance[0, i]
    variance = prior_row[0]
    precision = 1 / (variance + (1 + white_variance)) if is_measured else 0.0
    for i in range(order):
        ar, noise_gain = coefficients[0, i], coefficients[1, i]
        kalman_gains[i] = (ar * variance + prior_row[i + 1] + noise_gain) * precision
    change = 0.0
    for i in range(order):
        feedback_i = coefficients[0, i] - kalman_gains[i]
        noise_gain_i = coefficients[1, i] - kalman_gains[i]
        for j in range(i, order):
            feedback_j = coefficients[0, j] - kalman_gains[j]
            noise_gain_j = coefficients[1, j] - kalman_gains[j]
            value = (
                feedback_i * (feedback_j * variance + prior_row[j + 1])
                + feedback_j * prior_row[i + 1]
            )
            value = value + covariance[i + 1, j + 1] + noise_gain_i * noise_gain_j
            if white_variance:
                value += white_variance * kalman_gains[i] * kalman_gains[j]
            change += abs(value - covariance[i, j])
            covariance[i, j] = value
    return precision, change


@jit_strict
def compute_stationary_covariance(coefficients: Floats) -> Floats:
    """Solve the states' Lyapunov equation by the doubling algorithm. The poles must be stable."""
    order = coefficients.shape[1]
    covariance = np.zeros((order + 1, order + 1))
    transition = np.zeros((order + 1, order + 1))
    for i in range(order):
        transition[i, 0] = coefficients[0, i]
        transition[i, i + 1] = 1.0
        for j in range(order):
            covariance[i, j] = coefficients[1, i] * coefficients[1, j]
    product = np.zeros((order + 1, order + 1))
    squared = np.zeros((order + 1, order + 1))
    for _ in range(_MAX_DOUBLINGS):
        remainder_norm = 0.0
        for i in range(order):
            for j in range(order):
                product[i, j] = squared[i, j] = 0.0
                for k in range(order):
                    product[i, j] += transition[i, k] * covariance[k, j]
                    squared[i, j] += transition[i, k] * transition[k, j]
        for i in range(order):
            for j in range(order):
                for k in range(order):
                    covariance[i, j] += product[i, k] * transition[j, k]
                remainder_norm += abs(squared[i, j])
        if remainder_norm < CONVERGENCE_TOLERANCE:
            break
        transition, squared = squared, transition
    return covariance
