"""Error bands computed from the disturbance model and the parameter uncertainty."""

import numpy as np
import pytest

import sysid_sparse as sid
from support.process_logs import (
    generate_steps,
    make_noisy_record,
    simulate_first_order,
    simulate_transfer_function,
)

pytestmark = pytest.mark.filterwarnings("ignore::sysid_sparse.ExtrapolationWarning")


def compute_band_widths(model, record):
    lower, upper = sid.validate(model, record).band(0.9)
    return (upper - lower)[:, 0]


def test_band_grows_and_covers_the_test_data_under_a_random_walk():
    coverages = []
    for seed in range(6):
        u = generate_steps(2000, 30, seed)
        random_walk = np.random.default_rng(seed + 50).normal(size=2000).cumsum()
        y = simulate_first_order(u, 2, 10) + 0.005 * random_walk
        train, test = make_noisy_record(u, y, 0.02, seed).split(0.5)
        model = sid.identify(train, estimator="linear", effort="quick", n_jobs=1)
        band_widths = compute_band_widths(model, test)
        assert band_widths[-1] > 1.5 * band_widths[25]
        coverages.append(sid.validate(model, test).coverage(0.9))
    assert np.mean(coverages) > 0.8 and min(coverages) > 0.5


def test_band_matches_the_noise_quantiles_under_white_noise():
    u = generate_steps(1500, 30, 0)
    train, test = make_noisy_record(u, simulate_first_order(u, 2, 10), 0.05).split(0.5)
    result = sid.validate(sid.identify(train, effort="quick", n_jobs=1), test)
    assert result.half_width(0.9) == pytest.approx(1.645 * 0.05, rel=0.15)
    assert result.half_width(0.999) > 1.9 * result.half_width(0.9)


def test_band_widens_under_extrapolation_and_integration():
    u = np.repeat([0.0, 1, 0, -1, 0], 40)
    for y, test_level in [
        (simulate_first_order(u, 1, 6), 20),  # far outside the training inputs
        (simulate_transfer_function([0.05], [3, 1, 0], u), 1),  # an integrator, which ramps
    ]:
        model = sid.identify(make_noisy_record(u, y, 0.05), effort="quick", n_jobs=1)
        test_input = np.repeat([0.0, test_level], [40, 600])
        band_widths = compute_band_widths(model, sid.Record(test_input, np.zeros(640)))
        assert band_widths[-1] > 2 * band_widths[30]


def test_a_spike_in_an_input_is_outside_the_trained_range():
    u = generate_steps(400, 20, 0)
    u[133] = 9
    log = make_noisy_record(u, simulate_first_order(u, 1, 5), 0.01)
    for model in (
        sid.fit(log, sid.Lags(), sid.LInfSVR()),
        sid.identify(log, estimator="linear", n_jobs=1),
    ):
        assert model.trained_range.high[1] < 1
        assert sid.validate(model, log).on_training_data
