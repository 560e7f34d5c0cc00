"""What the diagnosis and the linearity test find in generated logs."""

import numpy as np
import pytest
from scipy.signal import lfilter

import sysid_sparse as sid
from support.process_logs import (
    generate_steps,
    make_noisy_record,
    simulate_first_order,
    simulate_pi_loop,
    simulate_transfer_function,
)
from support.searches import build_problem, diagnose_record
from sysid_sparse.estimation.config import PREDICTION_ERROR
from sysid_sparse.identification.families.process import ProcessFamily
from sysid_sparse.identification.linearity import is_linear_model_sufficient
from sysid_sparse.identification.problem import InputChannel
from sysid_sparse.identification.search import Search

U = generate_steps(400, 20, seed=0)


def test_diagnosis_finds_dead_time_feedthrough_and_initial_equilibrium():
    second_input = generate_steps(400, 13, seed=1)
    y = simulate_first_order(U, 1, 10, 31.5) + 0.5 * second_input
    log = make_noisy_record(np.column_stack([U, second_input]), y, 0.005)
    problem = build_problem(log)
    assert problem.channels == {1: InputChannel(dead_time=31), 2: InputChannel(feedthrough=True)}
    assert not problem.closed_loop
    assert problem.dataset.equilibrium_starts == (0,)
    assert build_problem(log[45:]).dataset.equilibrium_starts == ()


def test_feedback_is_distinguished_from_feedthrough():
    rng = np.random.default_rng(0)
    setpoint = 3 * generate_steps(600, 150, 0)
    loop = build_problem(simulate_pi_loop(setpoint, 0.1 * rng.normal(size=600)))
    assert loop.closed_loop and not loop.channels[1].feedthrough
    assert loop.losses == (PREDICTION_ERROR,)
    u = rng.normal(size=600)
    for gain in (1.0, 0.1):
        direct = build_problem(make_noisy_record(u, lfilter([gain], [1, gain - 1], u), 0.01))
        assert direct.channels[1].feedthrough and not direct.closed_loop


@pytest.mark.parametrize(("leak", "expected"), [(0, True), (0.1, False)])
def test_diagnosis_flags_possible_integrator(leak, expected):
    u = np.tile(np.repeat([1.0, -1, 0.5, -0.5], 40), 8)
    y = simulate_transfer_function([1], [5, 1, leak], u)
    assert build_problem(make_noisy_record(u, y, 0.01)).may_integrate == expected


def test_spikes_are_excluded_from_fit_and_trained_range():
    y = make_noisy_record(U, simulate_first_order(U, 1, 5), 0.01).y.copy()
    y[[50, 233]] += 4
    diagnosis = diagnose_record(sid.Record(U, y))
    assert np.flatnonzero(diagnosis.spike_mask).tolist() == [50, 233]
    assert diagnosis.trained_range.high[0] < 1.1


@pytest.mark.parametrize(
    ("nonlinearity", "expected"),
    [
        (lambda u, v: u, True),
        (lambda u, v: u + 0.1 * u**2, False),
        (lambda u, v: u + 0.1 * u * v, False),
        (lambda u, v: u + 0.15 * v**2, False),
    ],
)
def test_linear_model_is_sufficient_only_without_nonlinearity(nonlinearity, expected):
    u = np.column_stack([generate_steps(1200, hold, seed=hold) for hold in (20, 27)])
    log = make_noisy_record(u, simulate_first_order(nonlinearity(*u.T), 1, 6, 3), 0.02)
    search = Search(build_problem(log), np.random.default_rng(0))
    search.explore_families([ProcessFamily()])
    assert is_linear_model_sufficient(search.ranking) is expected
