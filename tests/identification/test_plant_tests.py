"""`identify` on the tests that process engineers run: bumps, loops, drifts and levels."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.signal import lfilter

import sysid_sparse as sid
from support.process_logs import (
    compute_dc_gain,
    compute_step_error,
    generate_drift,
    generate_steps,
    make_noisy_record,
    simulate_first_order,
    simulate_pi_loop,
    simulate_transfer_function,
)

identify_quickly = partial(sid.identify, effort="quick", n_jobs=1)
pytestmark = pytest.mark.filterwarnings("ignore::sysid_sparse.ExtrapolationWarning")


@pytest.mark.parametrize("seed", range(3))
def test_bump_test_gives_linear_model_with_plant_response(seed):
    plant, u = (
        partial(simulate_transfer_function, [2], [750, 65, 1], dead_time=20),
        np.repeat([0.0, 1, 0], [60, 370, 370]),
    )
    model = identify_quickly(make_noisy_record(u, plant(u), 0.05, seed))
    assert model.n_terms == 0
    assert compute_step_error(model, plant, 400, size=0.5) < 0.015
    assert model.held_out.free_run_rmse <= model.held_out.linear_rmse


def test_step_in_second_row_is_sufficient():
    u = np.r_[0.0, np.ones(199)]
    model = identify_quickly(sid.Record(u, simulate_first_order(u, 1, 20).round(5)))
    assert compute_step_error(model, lambda u: simulate_first_order(u, 1, 20)) < 1e-3


def test_input_stepped_before_log_is_rejected_with_hint():
    with pytest.raises(sid.DataError, match="add a first row with the plant at rest"):
        identify_quickly(sid.Record(np.ones(200), simulate_first_order(np.ones(200), 1, 20)))


def test_dead_time_of_half_log_is_identified_within_sample():
    plant, u = (
        partial(simulate_first_order, gain=1, time_constant=8, dead_time=400.3),
        np.repeat([0.0, 1], [30, 770]),
    )
    assert (
        compute_step_error(identify_quickly(make_noisy_record(u, plant(u), 0.002)), plant, 500)
        < 0.005
    )


@pytest.mark.parametrize("seed", range(3))
def test_drift_goes_to_disturbance_model(seed):
    plant, u = (
        partial(simulate_first_order, gain=1, time_constant=15, dead_time=6),
        generate_steps(900, 40, seed),
    )
    log = make_noisy_record(u, plant(u) + 0.15 * generate_drift(900, 300, seed), 0.02, seed)
    model = identify_quickly(log)
    assert model.n_terms == 0
    assert compute_step_error(model, plant) < 0.1
    scores = sid.validate(model, log)
    assert scores.one_step.rmse < scores.free_run.rmse / 3


@pytest.mark.parametrize("step_count", [1, 6])
def test_loop_with_setpoint_steps_gives_plant(step_count):
    setpoint = np.repeat(3.0 * (np.arange(step_count + 1) % 2), 1050 // (step_count + 1))
    model = identify_quickly(
        simulate_pi_loop(setpoint, 0.1 * np.random.default_rng(0).normal(size=len(setpoint)))
    )
    assert not model.feedthrough
    assert compute_step_error(model, lambda u: simulate_first_order(u, 2, 30)) < 0.1


def test_loop_at_fixed_setpoint_does_not_give_controller():
    disturbance = generate_drift(3000, 10, seed=0)
    model = identify_quickly(
        simulate_pi_loop(np.zeros(3000), disturbance, gain=1, time_constant=10)
    )
    assert not model.feedthrough
    assert (
        sid.validate(
            model, simulate_pi_loop(np.zeros(500), disturbance, 1, 10)
        ).free_run.fit_percent
        < 50
    )


def test_scattered_gaps_do_not_make_lag_an_integrator():
    def simulate_plant(u):
        return simulate_transfer_function([1], [100, 20, 1], u**2)

    rng, u = np.random.default_rng(0), (1 + generate_steps(1000, 8, seed=0)) / 2
    log, missing_mask = make_noisy_record(u, simulate_plant(u), 0.01), rng.random(1000) < 0.3
    model = identify_quickly(
        sid.Record(*(np.where(missing_mask[:, None], np.nan, values) for values in (log.u, log.y)))
    )
    test_input = (1 + generate_steps(600, 20, seed=1)) / 2
    assert model.stability == "bounded"
    assert (
        sid.validate(model, sid.Record(test_input, simulate_plant(test_input))).free_run.fit_percent
        > 85
    )


@pytest.mark.parametrize("lags", [None, sid.Lags(y=1, u=[0, 1])])
def test_sharp_responses_of_high_pass_plant_are_not_spikes(lags):
    plant, u = partial(lfilter, [1, -1], [1, -0.2]), np.repeat([0.0, 1] * 5, 30)
    assert (
        compute_step_error(identify_quickly(make_noisy_record(u, plant(u), 0.01), lags=lags), plant)
        < 0.02
    )


def test_level_is_identified_as_integrator():
    plant, u = (
        partial(simulate_transfer_function, [0.1], [5, 1, 0], dead_time=4),
        np.repeat([0, 1, 0, -1, 0, 0.5, -0.5], 50),
    )
    model = identify_quickly(make_noisy_record(u, plant(u), 0.05))
    assert (model.stability, model.n_terms) == ("integrating", 0)
    run = model.simulate(np.ones(100), sid.Record(np.zeros(30), np.zeros(30)))
    assert np.abs(run[:, 0] - plant(np.ones(100))).max() < 0.2


def test_inputs_get_separate_dynamics_and_irrelevant_input_none():
    u = np.column_stack([generate_steps(1200, 50 + 7 * i, seed=i) for i in range(3)])
    y = simulate_first_order(u[:, 0], 2, 30, 12) + simulate_first_order(u[:, 2], -1, 6, 2.5)
    model = identify_quickly(make_noisy_record(u, y + 0.05 * generate_drift(1200, 300, 0), 0.02))
    assert [equation.name for equation in model.hidden] == ["y_from_u1", "y_from_u3"]
    np.testing.assert_allclose(compute_dc_gain(model), [2, 0, -1], atol=0.06)


def test_heater_interaction_is_not_explained_by_initial_transient():
    u = np.column_stack(
        [
            np.repeat([0, 1, 0.05, 0.7], [10, 190, 200, 20]),
            np.repeat([0, 0.5, 0.8], [100, 200, 120]),
        ]
    )
    y = (
        21
        + simulate_transfer_function([45], [2000, 120, 1], u[:, 0], 4)
        + simulate_transfer_function([10], [9000, 190, 1], u[:, 1], 4)
    )
    model = identify_quickly(make_noisy_record(u, y, 0.07))
    assert sid.steady_state(model, u=[0, 0]).y == pytest.approx(21, abs=0.5)
    assert (compute_dc_gain(model) > 0).all()


@pytest.mark.usefixtures("without_unseen_drift")
@pytest.mark.slow
def test_gain_uncertainty_matches_scatter_over_repeated_tests(tmp_path):
    u, gains, deviations = np.repeat([0.0, 1], [40, 110]), [], []
    for seed in range(12):
        model = identify_quickly(
            make_noisy_record(u, simulate_first_order(u, 2, 12, 3), 0.1, seed), estimator="linear"
        )
        gains.append(compute_dc_gain(model))
        perturbed = (
            replace(model, expansions=tuple(model.uncertainty.moved(model.expansions, 0.01 * step)))
            for step in np.eye(len(model.uncertainty.directions))
        )
        deviations.append(
            np.linalg.norm([compute_dc_gain(other) - gains[-1] for other in perturbed]) / 0.01
        )
    assert np.mean(deviations) == pytest.approx(np.std(gains), rel=0.4)
    sid.save(model, tmp_path / "model.json")
    assert sid.load(tmp_path / "model.json") == model


def test_backlash_is_identified_when_log_begins_off_center():
    u = np.r_[np.full(15, 0.2), generate_steps(500, 25, seed=3)[10:]]
    stem = u.copy()
    for k in range(1, len(u)):
        stem[k] = np.clip(stem[k - 1], u[k] - 0.25, u[k] + 0.25)
    model = identify_quickly(make_noisy_record(u, simulate_first_order(stem - 0.2, 1, 8, 3), 0.01))
    assert model.hidden[0].expansion.coefficients == pytest.approx([0.25], rel=0.03)
    assert model.disturbances[0].order == 0


@pytest.mark.slow
def test_many_inputs_get_separate_gains_and_dead_times():
    u = np.column_stack([generate_steps(900, 15 + i, seed=i) for i in range(7)])
    y = sum(simulate_first_order(u[:, i], (-1) ** i, 4 + i, i) for i in range(6))
    process = sid.process_model(identify_quickly(make_noisy_record(u, y, 0.03), estimator="linear"))
    loops = [process["y", f"u{i + 1}"] for i in range(7)]
    np.testing.assert_allclose([loop.gain for loop in loops], [1, -1] * 3 + [0], atol=0.02)
    np.testing.assert_allclose([loop.dead_time for loop in loops[:6]], range(6), atol=0.5)
