"""The correlation tests of one-step residuals: their values and their false alarm rates."""

import numpy as np
import pytest
from scipy.signal import lfilter

import sysid_sparse as sid
from support.model_zoo import ZOO, make_random_history, make_random_inputs
from sysid_sparse.validation.residuals import run_residual_tests

SAMPLE_COUNT = 1000
MAX_LAG = 20
TRIAL_COUNT = 400


def generate_white(rng):
    return rng.standard_normal(SAMPLE_COUNT)


def generate_colored(rng):
    return lfilter([1], [1, -0.9], generate_white(rng))


def generate_differenced(rng):
    """Return the one-step residual that measurement noise causes in an exact simulation model."""
    return lfilter([1, -1.5, 0.56], [1], generate_white(rng))


def generate_heteroscedastic(rng):
    return generate_white(rng) * np.repeat(rng.choice([1, 1, 1, 5], SAMPLE_COUNT // 50), 50)


def generate_steps(rng):
    return sid.signals.uniform(SAMPLE_COUNT, 5, 9, hold=25, seed=rng)


def generate_multisine(rng):
    return sid.signals.multisine(SAMPLE_COUNT, period=200, seed=rng)


# Each function below takes a residual e and an input u, and returns a list of experiments for each.


def keep_intact(rng, e, u):
    return [e], [u]


def insert_short_gaps(rng, e, u):
    is_missing = rng.random(SAMPLE_COUNT) < 0.05
    return [np.where(is_missing | np.roll(is_missing, 1), np.nan, e)], [
        np.where(is_missing, np.nan, u)
    ]


def insert_long_gap(rng, e, u):
    e[200:600] = u[200:600] = np.nan
    return [e], [u]


def drop_outputs(rng, e, u):
    return [np.where(rng.random(SAMPLE_COUNT) < 0.4, np.nan, e)], [u]


def split_into_experiments(rng, e, u):
    return np.split(e, 4), np.split(u, 4)


def compute_correlations(e, u):
    tests = run_residual_tests({"y": e}, {"u": u}, MAX_LAG)["y"]
    return tests.autocorrelation, tests.cross_correlation["u"]


def estimate_false_alarm_rates(test_index, generate_residual, generate_input, to_experiments):
    """Return the pointwise and the joint false alarm rate on independent signals.

    `test_index` is 0 for the autocorrelation, and 1 for the cross-correlation.
    """
    rng = np.random.default_rng(0)
    correlations = []
    for _ in range(TRIAL_COUNT):
        e, u = to_experiments(rng, generate_residual(rng), generate_input(rng))
        correlations.append(compute_correlations(e, u)[test_index])
    pointwise_rate = np.mean([np.abs(result.values) > result.limits for result in correlations])
    joint_rate = np.mean([not result.passed for result in correlations])
    return pointwise_rate, joint_rate


@pytest.mark.parametrize(
    ("generate_residual", "to_experiments"),
    [
        (generate_white, keep_intact),
        (generate_heteroscedastic, keep_intact),
        (generate_white, drop_outputs),
        (generate_white, split_into_experiments),
    ],
)
def test_false_alarm_rate_of_the_autocorrelation(generate_residual, to_experiments):
    pointwise_rate, joint_rate = estimate_false_alarm_rates(
        0, generate_residual, generate_white, to_experiments
    )
    assert 0.04 < pointwise_rate < 0.06
    assert 0.015 < joint_rate < 0.08


@pytest.mark.parametrize(
    ("generate_residual", "generate_input", "to_experiments"),
    [
        (generate_white, generate_white, keep_intact),
        (generate_white, generate_steps, keep_intact),
        (generate_colored, generate_colored, keep_intact),
        (generate_colored, generate_steps, keep_intact),
        (generate_colored, generate_multisine, keep_intact),
        (generate_differenced, generate_steps, keep_intact),
        (generate_colored, generate_steps, insert_short_gaps),
        (generate_differenced, generate_steps, insert_short_gaps),
        (generate_colored, generate_steps, insert_long_gap),
        (generate_colored, generate_colored, drop_outputs),
        (generate_colored, generate_steps, split_into_experiments),
    ],
)
def test_false_alarm_rate_of_the_cross_correlation(
    generate_residual, generate_input, to_experiments
):
    pointwise_rate, joint_rate = estimate_false_alarm_rates(
        1, generate_residual, generate_input, to_experiments
    )
    assert 0.03 < pointwise_rate < 0.07
    assert 0.015 < joint_rate < 0.08


def test_values_match_numpy_and_true_correlations_are_detected():
    rng = np.random.default_rng(0)
    u = generate_white(rng)
    e = lfilter([1, 0.3], [1], generate_white(rng)) + 0.3 * np.roll(u, 7)
    auto, cross = compute_correlations([1e-9 * e], [u + 1e6])
    e = (e - e.mean()) / e.std()
    u = (u - u.mean()) / u.std()
    for correlation, lagged_signal in (auto, e), (cross, u):
        expected = (
            np.correlate(e, lagged_signal, "full")[SAMPLE_COUNT - 1 + correlation.lags]
            / SAMPLE_COUNT
        )
        np.testing.assert_allclose(correlation.values, expected, atol=1e-9)
        assert not correlation.passed
    assert (auto.lags[auto.values.argmax()], cross.lags[cross.values.argmax()]) == (1, 7)


def test_one_burst_of_outliers_fails_the_autocorrelation_test():
    e = generate_white(np.random.default_rng(0))
    e[500:504] += 100
    assert not compute_correlations([e], [e])[0].passed


def test_no_lagged_product_spans_two_experiments():
    auto, _ = compute_correlations([np.array([0.0, 1.0]), np.array([-1.0, 0.0])], [np.zeros(2)] * 2)
    assert not auto.values.any()


@pytest.mark.parametrize("level", [0.1, np.nan])
def test_a_constant_or_missing_input_passes(level):
    _, cross = compute_correlations(
        [generate_colored(np.random.default_rng(0))], [np.full(SAMPLE_COUNT, level)]
    )
    assert cross.passed
    assert cross.peak == 0


def test_the_rounding_errors_of_an_exact_model_pass():
    model = ZOO["gaussian"]
    u = make_random_inputs(model, SAMPLE_COUNT)
    y = model.simulate(u, make_random_history(model)) * (1 + 1e-15)
    tests = sid.validate(model, sid.Record(u, y, model.dt)).residual_tests["y"]
    assert tests.autocorrelation.passed
    assert tests.cross_correlation["u"].passed
