"""The ARMA filters and the likelihood, each compared with dense Gaussian conditioning."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag, toeplitz
from scipy.signal import lfilter, unit_impulse

from support.hidden_models import PROCESS_MODEL
from sysid_sparse.equations.noise_model import Disturbance
from sysid_sparse.estimation.config import NoiseConfig
from sysid_sparse.estimation.noise.disturbance import fit_arma
from sysid_sparse.estimation.noise.likelihood import (
    ArmaLikelihood,
    convert_to_parameters,
    convert_to_polynomials,
)
from sysid_sparse.estimation.noise.whitening import build_whitener
from sysid_sparse.model.narx_model import get_system
from sysid_sparse.simulation.kalman_filter import DisturbanceFilter

ROW_COUNT = 120
STARTS = np.array([0, 50])


def make_disturbance(poles, zeros):
    ar, ma = (np.atleast_1d(np.poly(roots))[1:] for roots in (poles, zeros))
    return Disturbance(tuple(-ar), tuple(ma), 1.0)


STATIONARY_DISTURBANCES = {
    "white": make_disturbance([], []),
    "autoregressive": make_disturbance([0.9, -0.4], []),
    "moving_average": make_disturbance([], [0.7, -0.5]),
    "resonant": make_disturbance([0.95, 0.5, 0.6 + 0.7j, 0.6 - 0.7j], [0.8, -0.3, 0.2]),
}
DISTURBANCES = STATIONARY_DISTURBANCES | {
    "random_walk": make_disturbance([1.0], []),
    "smooth_drift": make_disturbance([1.0, 0.9], [-0.3]),
    "sixth_order_drift": make_disturbance([1.0, 0.8, 0.5, -0.5, 0.6j, -0.6j], [0.9, 0.3]),
}


def make_loss_mask(measured_fraction):
    """Return a mask with random missing rows and one gap of 30 rows."""
    loss_mask = np.random.default_rng(0).random(ROW_COUNT) < measured_fraction
    loss_mask[70:100] = False
    return loss_mask


def compute_impulse_response(disturbance, length):
    return lfilter([1, *disturbance.ma], [1, *np.negative(disturbance.ar)], unit_impulse(length))


def compute_segmented_covariance(disturbance):
    """Return the covariance of independent stationary segments that begin at `STARTS`."""
    response = compute_impulse_response(disturbance, 2000)
    autocovariance = np.correlate(response, response, "full")[len(response) - 1 :]
    lengths = np.diff(STARTS, append=ROW_COUNT)
    return block_diag(*(toeplitz(autocovariance[:length]) for length in lengths))


def compute_correction_gains(disturbance, is_measured):
    """Return the model's gap corrections for the states of `disturbance`, (rows, order)."""
    system = get_system(replace(PROCESS_MODEL, disturbances=(disturbance,)))
    gains = DisturbanceFilter(system).compute_corrections(is_measured[:, None]).gains
    return gains[:, system.disturbance_states[0]]


@pytest.mark.parametrize("name", STATIONARY_DISTURBANCES)
def test_autocovariance_equals_autocorrelation_of_impulse_response(name):
    disturbance = replace(STATIONARY_DISTURBANCES[name], noise=0.5)
    expected = 0.25 * compute_segmented_covariance(disturbance)[0, :50]
    np.testing.assert_allclose(disturbance.compute_autocovariance(50), expected, atol=1e-11)


@pytest.mark.parametrize("white_noise_ratio", [0.0, 0.05])
@pytest.mark.parametrize("measured_fraction", [1.0, 0.3])
@pytest.mark.parametrize("name", STATIONARY_DISTURBANCES)
def test_whitener_equals_conditioning_from_stationary_covariance(
    name, measured_fraction, white_noise_ratio
):
    disturbance, loss_mask = STATIONARY_DISTURBANCES[name], make_loss_mask(measured_fraction)
    covariance = compute_segmented_covariance(disturbance)
    covariance += white_noise_ratio * covariance[0, 0] * np.eye(ROW_COUNT)
    measured = np.ix_(loss_mask, loss_mask)
    expected = np.zeros((ROW_COUNT, ROW_COUNT))
    expected[measured] = np.linalg.inv(np.linalg.cholesky(covariance[measured]))

    whitener = build_whitener(disturbance, loss_mask, STARTS, white_noise_ratio)
    identity = np.eye(ROW_COUNT)
    np.testing.assert_allclose(whitener(identity), expected, atol=1e-9)
    np.testing.assert_allclose(whitener(identity[:, 2:3]), expected[:, 2:3], atol=1e-9)
    np.testing.assert_allclose(whitener.apply_transpose(identity), expected.T, atol=1e-9)


@pytest.mark.parametrize("measured_fraction", [1.0, 0.3])
@pytest.mark.parametrize("name", [name for name in DISTURBANCES if name != "white"])
def test_corrections_equal_conditioning_from_zero_covariance(name, measured_fraction):
    disturbance, is_measured = DISTURBANCES[name], make_loss_mask(measured_fraction)
    order = disturbance.order
    # Each row of `outputs` and `states` holds a variable's coefficients in the white noise e.
    outputs = toeplitz(compute_impulse_response(disturbance, ROW_COUNT), np.zeros(ROW_COUNT))
    states = np.zeros((order, ROW_COUNT))
    transition = np.eye(order, k=1)
    transition[:, 0] = disturbance.ar_padded
    expected = np.zeros((ROW_COUNT, order))
    for k in range(ROW_COUNT):
        if is_measured[k]:
            past = outputs[:k][is_measured[:k]]
            innovation = outputs[k] - np.linalg.lstsq(past.T, outputs[k], rcond=None)[0] @ past
            expected[k] = states @ innovation / (innovation @ innovation)
        states = transition @ states
        states[:, k] = disturbance.gains

    gains = compute_correction_gains(disturbance, is_measured)
    np.testing.assert_allclose(gains, expected, atol=1e-9)


def test_corrections_vanish_after_a_gap_with_zeros_near_unit_circle():
    disturbance = make_disturbance([1.0, 0.9, 0.5, 0.2], [0.99, 0.99, 0.99, 0.98])
    is_measured = np.ones(5000, bool)
    is_measured[500:520] = False
    gains = compute_correction_gains(disturbance, is_measured)
    assert not gains[:500].any()
    np.testing.assert_allclose(gains[-1], 0.0, atol=1e-12)


def test_corrections_recover_from_a_long_gap_with_poles_near_one():
    disturbance = make_disturbance([1.0, 0.99, 0.99, 0.99], [])
    is_measured = np.arange(10_100) >= 10_000
    gains = compute_correction_gains(disturbance, is_measured)
    assert np.isfinite(gains).all()
    np.testing.assert_allclose(gains[-1], 0.0, atol=1e-12)


@pytest.mark.parametrize("has_level", [False, True])
@pytest.mark.parametrize("name", STATIONARY_DISTURBANCES)
def test_likelihood_equals_dense_gaussian_likelihood(name, has_level):
    disturbance, loss_mask = STATIONARY_DISTURBANCES[name], make_loss_mask(0.8)
    errors = 3 + np.random.default_rng(1).normal(size=ROW_COUNT)
    covariance = compute_segmented_covariance(disturbance)[np.ix_(loss_mask, loss_mask)]
    precision = np.linalg.inv(covariance)
    residuals, sample_count = errors[loss_mask], loss_mask.sum()
    log_determinant = np.linalg.slogdet(covariance)[1]
    if has_level:
        residuals = residuals - (precision @ residuals).sum() / precision.sum()
        log_determinant += np.log(precision.sum())
    variance = residuals @ precision @ residuals / sample_count
    deviance = sample_count * (np.log(variance) + log_determinant / (sample_count - has_level))

    likelihood = ArmaLikelihood.from_errors(errors, loss_mask, STARTS)._replace(has_level=has_level)
    parameters = convert_to_parameters(disturbance)
    assert likelihood.estimate_variance(parameters) == pytest.approx(variance, rel=1e-9)
    assert likelihood.compute_deviance(parameters) == pytest.approx(deviance, rel=1e-9)


@pytest.mark.parametrize("order", range(5))
def test_parameters_round_trip_through_a_valid_disturbance(order):
    parameters = np.random.default_rng(order).normal(size=(order, 2))
    disturbance = Disturbance.from_validated_arrays(*convert_to_polynomials(parameters), 0.1)
    assert disturbance == Disturbance(disturbance.ar, disturbance.ma, 0.1)
    np.testing.assert_allclose(convert_to_parameters(disturbance), parameters, atol=1e-10)


def test_warm_start_with_unit_pole_gives_a_finite_model():
    errors = np.random.default_rng(2).normal(size=ROW_COUNT).cumsum()
    warm_start = DISTURBANCES["smooth_drift"]
    fitted = fit_arma(errors, make_loss_mask(1.0), STARTS, 2, NoiseConfig(), warm_start)
    assert fitted.order == 2
    assert np.isfinite([*fitted.ar, *fitted.ma, fitted.noise]).all()


def test_whitener_rejects_order_above_four():
    with pytest.raises(ValueError, match="at most 4; got 5"):
        build_whitener(make_disturbance([0.5] * 5, []), make_loss_mask(1.0), STARTS)
