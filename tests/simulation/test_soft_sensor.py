"""`Stepper` as a soft sensor, which corrects its state with measurements."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import sysid_sparse as sid
from support.hidden_models import (
    HIDDEN_SIGNAL_MODELS,
    PROCESS_MODEL,
    generate_step_inputs,
    make_record,
    simulate_process,
)
from support.model_zoo import ZOO, make_random_history, make_random_inputs
from support.process_logs import generate_drift, generate_steps, simulate_first_order
from sysid_sparse.equations.noise_model import Disturbance

pytestmark = pytest.mark.filterwarnings("ignore::sysid_sparse.errors.ExtrapolationWarning")

# With fixed gains, a filter could not track this disturbance from one sample in ten.
SMOOTH_DISTURBANCE = Disturbance((1.9, -0.9), (0.3,), 0.001)


def run_stepper(stepper, u, y):
    """Step through the inputs `u` and the measurements `y`; return the predictions."""
    return np.array([stepper.step(*sample) for sample in zip(u, y, strict=True)])


@pytest.mark.parametrize("measured_fraction", [1.0, 0.5, 0.1])
def test_predictions_are_the_conditional_means_for_any_missing_samples(measured_fraction):
    model = replace(PROCESS_MODEL, disturbances=(SMOOTH_DISTURBANCE,))
    rng = np.random.default_rng(0)
    u = generate_step_inputs(model, 200)
    u[0] = 0.0
    impulse_response = lfilter([1, 0.3], [1, -1.9, 0.9], np.eye(1, 200)[0])
    convolution = toeplitz(impulse_response, np.zeros(200))
    load = convolution @ rng.normal(0, 0.001, 200)
    covariance = convolution @ convolution.T
    is_measured = rng.random(200) < measured_fraction
    expected = np.zeros(200)
    for k in range(1, 200):
        past = np.flatnonzero(is_measured[:k])
        expected[k] = covariance[k, past] @ np.linalg.solve(covariance[past][:, past], load[past])

    y = simulate_process(u)[:, 0] + np.where(is_measured, load, np.nan)
    predicted = run_stepper(sid.Stepper(model), u, y)
    np.testing.assert_allclose(predicted[:, 0], simulate_process(u)[:, 0] + expected, atol=1e-7)


@pytest.mark.parametrize("name", ["process", "drifting_tank", "coupled_states", "hammerstein"])
def test_stepper_continues_a_history_like_predict(name):
    model = HIDDEN_SIGNAL_MODELS[name]
    rng = np.random.default_rng(0)
    u = generate_step_inputs(model, 1500)
    y = model.simulate(u, make_record(model, u[:1], np.zeros((1, len(model.outputs)))))
    y = np.where(rng.random(y.shape) < 0.3, y + rng.normal(0, 0.01, y.shape), np.nan)
    y[0] = 0.0
    record = make_record(model, u, y)
    predicted = run_stepper(sid.Stepper(model, record[:1400]), u[1400:], y[1400:])
    np.testing.assert_allclose(predicted, model.predict(record)[1400:], atol=1e-4)


def test_a_model_without_hidden_signals_feeds_the_measurements_back():
    model = ZOO["coupled"]
    history = make_random_history(model)
    u = make_random_inputs(model, 30)
    y = np.random.default_rng(0).normal(size=(30, 2))
    record = make_record(model, np.vstack([history.u, u]), np.vstack([history.y, y]))
    np.testing.assert_allclose(
        run_stepper(sid.Stepper(model, history), u, y), model.predict(record)[-30:]
    )


def test_forecast_equals_the_free_run_and_preserves_the_state():
    u = generate_step_inputs(PROCESS_MODEL, 60)
    stepper = sid.Stepper(PROCESS_MODEL)
    np.testing.assert_array_equal(stepper.forecast(u), PROCESS_MODEL.simulate(u))
    run_stepper(stepper, u[:40], simulate_process(u)[:40] + 0.3)
    forecast = stepper.forecast(u[40:])
    np.testing.assert_allclose(forecast, [stepper.step(sample) for sample in u[40:]])


def test_invalid_measurement_raises_and_preserves_the_state():
    stepper = sid.Stepper(PROCESS_MODEL)
    reference_stepper = sid.Stepper(PROCESS_MODEL)
    for y in (np.inf, [1, 2], {"temp": 1}, "Bad"):
        with pytest.raises(sid.ParameterError, match="Give a number"):
            stepper.step([1.0, 1.0], y)
    assert stepper.step([0.0, 0.0], {}) == reference_stepper.step([0.0, 0.0])


@pytest.mark.filterwarnings("ignore::sysid_sparse.MismatchWarning")
@pytest.mark.parametrize("name", ["process", "output_error", "hammerstein_wiener"])
def test_offset_free_model_estimates_a_constant_load(name):
    model = HIDDEN_SIGNAL_MODELS[name]
    u = np.full((600, len(model.inputs)), 0.2)
    y = model.simulate(u) + 0.5
    stepper = sid.Stepper(model.offset_free())
    run_stepper(stepper, u, y)
    np.testing.assert_allclose(stepper.forecast(u)[-1], y[-1], atol=1e-6)


def make_drifting_log(seed, gain=2.0, sample_count=1500):
    """Return a record of a first-order plant with a drifting load and white noise."""
    u = generate_steps(sample_count, 40, seed)
    drift = 0.2 * generate_drift(sample_count, 200, seed)
    noise = np.random.default_rng(seed).normal(0, 0.02, sample_count)
    return sid.Record(u, simulate_first_order(u, gain, 15.0, 3.0) + drift + noise)


@pytest.fixture(scope="module")
def identified_model():
    return sid.identify(make_drifting_log(0), n_jobs=1)


def test_ten_step_error_does_not_exceed_that_of_a_high_order_arx_model(identified_model):
    test = make_drifting_log(1, sample_count=4000)
    arx = sid.fit(make_drifting_log(0), sid.Lags(15, 15), sid.LSSVR(C=1e6, kernel="linear"))
    identified_error, arx_error = (
        np.nanstd((model.predict(test, 10) - test.y)[100:]) for model in (identified_model, arx)
    )
    assert identified_error <= arx_error


def test_stepper_warns_once_when_the_plant_gain_changes(identified_model):
    stepper = sid.Stepper(identified_model)
    unchanged = make_drifting_log(2)
    changed = make_drifting_log(3, gain=5.0)
    run_stepper(stepper, unchanged.u, unchanged.y)
    assert not stepper.needs_refining and 0.6 < stepper.error_ratio[0] < 1.5
    stepper.reset()
    with pytest.warns(sid.MismatchWarning, match="refine") as caught:
        run_stepper(stepper, changed.u, changed.y)
    assert sum(warning.category is sid.MismatchWarning for warning in caught) == 1


@pytest.mark.parametrize("seed", range(4))
def test_offset_absent_from_the_training_data_is_not_amplified(seed):
    # Differenced noise is the worst case for the disturbance model fitted to a short log.
    u = np.repeat([0.0, 1.0], [40, 110])
    noise = np.random.default_rng(seed).normal(0, 0.02, 151)
    log = sid.Record(u, simulate_first_order(u, 2.0, 12.0, 3.0) + np.diff(noise))
    model = sid.identify(log, effort="quick", n_jobs=1)
    stepper = sid.Stepper(model)
    level = model.simulate([0.5])[0, 0] + 0.03
    errors = level - run_stepper(stepper, [0.5] * 60, [level] * 60)
    assert np.abs(errors).max() < 4 * 0.03


def test_short_input_gaps_in_a_history_preserve_the_load_estimate():
    model = PROCESS_MODEL.offset_free()
    u = np.zeros((200, 2))
    y = np.where(np.arange(200) % 20, np.nan, 0.5)[:, None]
    expected = model.simulate(u[:1], make_record(model, u, y))
    u[[50, 110, 190], 0] = np.nan
    np.testing.assert_allclose(model.simulate(u[:1], make_record(model, u, y)), expected)


def test_model_is_identified_from_sparse_output_samples():
    u = generate_steps(6000, 250, seed=0)
    y = simulate_first_order(u, 2.0, 150.0) + np.random.default_rng(0).normal(0, 0.02, 6000)
    measured_y = np.where(np.arange(6000) % 60, np.nan, y)
    model = sid.identify(sid.Record(u, measured_y), effort="quick", n_jobs=1)
    assert np.std(model.simulate(u)[:, 0] - y) < 0.05
