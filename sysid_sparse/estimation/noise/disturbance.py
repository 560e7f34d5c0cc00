"""Estimation of ARMA models from free-run errors: during a fit, and for the finished model."""

from dataclasses import replace

import numpy as np

from sysid_sparse._utils.arrays import Bools, Floats, Ints
from sysid_sparse.equations.noise_model import Disturbance
from sysid_sparse.equations.riccati import CONVERGENCE_TOLERANCE
from sysid_sparse.estimation.config import NoiseConfig
from sysid_sparse.estimation.information_criterion import compute_bic, compute_gaussian_deviance
from sysid_sparse.estimation.noise.kalman import MAX_ORDER
from sysid_sparse.estimation.noise.likelihood import (
    ArmaLikelihood,
    SolverOptions,
    compute_excess_offset_gain,
    convert_to_parameters,
    convert_to_polynomials,
)
from sysid_sparse.estimation.noise.whitening import NOISE_FLOOR

# The starting points of a first-order fit, as the arctanh of a pole and of a zero.
_FIRST_ORDER_STARTS = np.arctanh(
    [(0.5, 0), (0.9, 0), (0.9, 0.7), (0.995, 0), (0.995, 0.8), (0.995, 0.96)]
)
# The starting points of the row that each further order adds to the likelihood's parameters.
_HIGHER_ORDER_STARTS = [(0.0, 0.0), (-0.5, -0.3)]
# The value of the first parameter that puts a pole as near to 1 as the likelihood allows.
_UNIT_POLE_ARCTANH = 20.0
# The options for the many fits during a search, and for the model that is stored.
_COARSE_OPTIONS = SolverOptions(
    deviance_tolerance=0.1, max_iterations=8, residual_accuracy=CONVERGENCE_TOLERANCE
)
_FINE_OPTIONS = SolverOptions(
    deviance_tolerance=0.02, max_iterations=200, residual_accuracy=float(np.finfo(float).eps)
)
# The minimum ratio of a stored noise level to a refitted one, which keeps their logarithm finite.
_MIN_NOISE_RATIO = 1e-9


def fit_arma(
    errors: Floats,
    loss_mask: Bools,
    starts: Ints,
    max_order: int,
    config: NoiseConfig,
    warm_start: Disturbance | None = None,
) -> Disturbance:
    """Return the maximum-likelihood stationary model of `errors`, with the order selected by BIC.

    `errors` count where `loss_mask` is true, and `starts` holds the first row of each segment. A
    `warm_start` of positive order sets both the order and the starting point.
    """
    likelihood = ArmaLikelihood.from_errors(errors, loss_mask, starts)
    if warm_start is not None and warm_start.order:
        initial = convert_to_parameters(warm_start)
        parameters = likelihood.limit_rows(config.max_row_count).maximize(initial, _COARSE_OPTIONS)
    else:
        parameters = _select_order(likelihood, max_order, config)
    ar, ma = convert_to_polynomials(parameters)
    noise = np.sqrt(likelihood.estimate_variance(parameters) + NOISE_FLOOR)
    return Disturbance.from_validated_arrays(ar, ma, noise)


def fit_disturbance(
    errors: Floats, loss_mask: Bools, starts: Ints, output_scale: float, config: NoiseConfig
) -> Disturbance:
    """Fit white noise, a stationary ARMA model and an integrating one, and return the best.

    `errors` are one output's standardised free-run errors, which count where `loss_mask` is true.
    `starts` holds the first row of each segment. The result is in physical units, in which the
    output's standard deviation is `output_scale`.
    """
    likelihood = ArmaLikelihood.from_errors(errors, loss_mask, starts)
    likelihood = likelihood.limit_rows(config.max_disturbance_row_count)
    initial = _select_order(likelihood, MAX_ORDER, config)
    if not len(initial):
        white_std = np.sqrt(likelihood.estimate_variance(initial) + NOISE_FLOOR)
        return Disturbance((), (), float(output_scale * white_std))
    if compute_excess_offset_gain(initial, config.max_offset_gain):
        # The optimiser does not converge from a zero near 1, so start without the MA part.
        initial[:, 1] = 0.0

    likelihood = likelihood._replace(has_level=True, max_offset_gain=config.max_offset_gain)
    stationary = likelihood.maximize(initial, _FINE_OPTIONS)
    initial[0, 0] = _UNIT_POLE_ARCTANH
    drift = likelihood.maximize(initial, _FINE_OPTIONS, fixed_count=1)
    stationary_deviance = likelihood.compute_deviance(stationary)
    drift_deviance = likelihood.compute_deviance(drift)

    sample_count = likelihood.sample_count
    white_variance = likelihood.estimate_variance(np.zeros((0, 2)))
    white_deviance = compute_gaussian_deviance(white_variance + NOISE_FLOOR, sample_count)
    if compute_bic(white_deviance, 1, sample_count) < min(stationary_deviance, drift_deviance):
        return Disturbance((), (), float(output_scale * np.sqrt(white_variance)))

    is_drift = drift_deviance < stationary_deviance + config.drift_deviance_margin
    parameters = drift if is_drift else stationary
    ar, ma = convert_to_polynomials(parameters)
    if is_drift:
        ar[0] += 1 - ar.sum()
    noise_std = output_scale * np.sqrt(likelihood.estimate_variance(parameters))
    return Disturbance(tuple(ar.tolist()), tuple(ma.tolist()), float(noise_std))


def select_disturbance(
    current: Disturbance, refitted: Disturbance, one_step_rmse: float, sample_count: int
) -> Disturbance:
    """Return `refitted` if BIC prefers it to `current`, and otherwise `current`.

    `one_step_rmse` is the prediction error with `current`, over the `sample_count` samples from
    which `refitted` was estimated. If `current` is a drift and `refitted` is not, only the noise
    level is updated, since a controller may rely on the drift for offset-free tracking.
    """
    current_std = max(current.noise, _MIN_NOISE_RATIO * refitted.noise)
    # A deviance at a variance that was not estimated from these errors has one more term.
    current_deviance = compute_gaussian_deviance(current_std**2, sample_count)
    current_deviance += sample_count * ((one_step_rmse / current_std) ** 2 - 1)
    refitted_deviance = compute_gaussian_deviance(refitted.noise**2, sample_count)
    if not compute_bic(refitted_deviance, 2 * refitted.order + 1, sample_count) < current_deviance:
        return current
    if current.drifts and not refitted.drifts:
        return replace(current, noise=float(one_step_rmse))
    return refitted


def _select_order(likelihood: ArmaLikelihood, max_order: int, config: NoiseConfig) -> Floats:
    """Raise the order while that lowers the BIC, and return the best model's parameters."""
    likelihood = likelihood.limit_rows(config.max_row_count)
    sample_count = likelihood.sample_count

    def compute_model_bic(parameters: Floats) -> float:
        return compute_bic(likelihood.compute_deviance(parameters), parameters.size, sample_count)

    best = np.zeros((0, 2))
    for _ in range(min(max_order, MAX_ORDER, int(sample_count) // config.min_samples_per_order)):
        new_rows = _HIGHER_ORDER_STARTS if len(best) else _FIRST_ORDER_STARTS
        initial = min((np.vstack([best, row]) for row in new_rows), key=compute_model_bic)
        candidate = likelihood.maximize(initial, _COARSE_OPTIONS)
        if not compute_model_bic(candidate) < compute_model_bic(best):
            break
        best = candidate
    return best
