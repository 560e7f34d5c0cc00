import numpy as np
import pytest

import sysid_sparse as sid
from support.logged_plants import (
    generate_piecewise_constant,
    make_hammerstein_record,
    simulate_hammerstein,
)
from support.process_logs import (
    compute_dc_gain,
    generate_drift,
    generate_steps,
    make_noisy_record,
    simulate_first_order,
    simulate_pi_loop,
)
from sysid_sparse.estimation.optimization import simulator
from sysid_sparse.estimation.optimization.levenberg_marquardt import LevenbergMarquardt

LAGS = sid.Lags(y=2, u=2)


def compute_free_run_rmse(model, data):
    return sid.validate(model, data).free_run.rmse


def make_first_order_record(u, gain, seed, offset=0.0):
    return make_noisy_record(u, simulate_first_order(u, gain, 10) + offset, noise=0.1, seed=seed)


@pytest.fixture(scope="module")
def first_order_model():
    record = make_first_order_record(generate_steps(600, 30, seed=0), gain=2, seed=0)
    return sid.identify(record, effort="quick", n_jobs=1)


def test_result_is_independent_of_jacobian_chunk_size(monkeypatch):
    record = make_hammerstein_record(3000)
    initial = sid.fit(record[:300], LAGS, sid.LInfSVR(C=10, sigma=3), linear=True)
    simulations = []
    for entry_count in (1, 1 << 30):
        monkeypatch.setattr(simulator, "_CHUNK_ENTRY_COUNT", entry_count)
        simulations.append(sid.refine(initial, record, steps=4).simulate(record.u[2:], record[:2]))
    np.testing.assert_allclose(*simulations, atol=1e-6)


def test_refined_one_step_fit_approaches_noise_free_plant():
    train = make_hammerstein_record(800, noise=0.05)
    test = make_hammerstein_record(500, noise=0, seed=1)
    initial = sid.fit(train, LAGS, sid.L1SVR(C=1, epsilon=0.05, sigma=2), linear=True)
    initial_rmse = compute_free_run_rmse(initial, test)
    refined = sid.refine(initial, train)
    assert compute_free_run_rmse(refined, test) < min(0.02, initial_rmse / 2)
    assert (refined.n_terms, refined.lags) == (initial.n_terms, initial.lags)
    assert refined.support is None
    assert compute_free_run_rmse(initial, test) == initial_rmse


@pytest.mark.parametrize("seed", range(8))
def test_no_output_error_increases_with_coupling_gaps_and_multiple_experiments(seed):
    rng = np.random.default_rng(seed)
    records = []
    for row_count in (150, 220):
        u = generate_piecewise_constant(row_count, rng)
        y = np.zeros((row_count, 2))
        for k in range(1, row_count):
            y[k, 0] = 0.7 * y[k - 1, 0] - 0.2 * y[k - 1, 1] + u[k - 1]
            y[k, 1] = np.sin(y[k - 1, 0])
        y += rng.choice([0.01, 0.3]) * rng.normal(size=y.shape)
        u[70:73] = np.nan
        y[rng.integers(10, 60, 5), 0] = np.nan
        records.append(sid.Record(u, y))
    estimator = sid.LInfSVR(C=10 ** rng.uniform(0, 2), sigma=rng.uniform(1.5, 4))
    initial = sid.fit(records, sid.Lags(y=1, u=1), estimator, linear=bool(seed % 2))
    steps = int(rng.choice([1, 20]))
    refined = sid.refine(initial, records, steps=steps)
    initial_rmse = compute_free_run_rmse(initial, records)
    refined_rmse = compute_free_run_rmse(refined, records)
    assert (refined_rmse <= initial_rmse * (1 + 1e-9)).all()
    # A single step may trade one output against the other, and is then rejected.
    assert steps == 1 or refined_rmse.prod() < initial_rmse.prod()
    assert refined.stability == "bounded"


def test_noise_in_first_sample_does_not_bias_slow_plant():
    u = generate_piecewise_constant(300, np.random.default_rng(0), hold=30)
    y = np.zeros(300)
    for k in range(1, 300):
        y[k] = 0.99 * y[k - 1] + 0.01 * u[k - 1]
    measured = y + 1e-4 * np.random.default_rng(1).normal(size=300)
    measured[0] += 0.02
    record = sid.Record(u, measured)
    initial = sid.fit(record[:100], sid.Lags(y=1, u=1), sid.LInfSVR(C=1e-3), linear=True)
    assert compute_free_run_rmse(sid.refine(initial, record), sid.Record(u, y)) < 2e-3


def test_integrator_is_preserved():
    u = generate_piecewise_constant(300, np.random.default_rng(0))
    record = sid.Record(u, np.cumsum(np.r_[0, np.tanh(2 * u[:-1])]))
    higher_gain_record = sid.Record(u, 1.2 * record.y)
    initial = sid.identify(record[:200], n_jobs=1)
    refined = sid.refine(initial, higher_gain_record, steps=8)
    assert initial.stability == refined.stability == "integrating"
    initial_rmse = compute_free_run_rmse(initial, higher_gain_record)
    assert compute_free_run_rmse(refined, higher_gain_record) < initial_rmse / 10


def test_refine_terminates_for_exact_integrator_without_lag_one():
    u = generate_piecewise_constant(200, np.random.default_rng(0))
    record = sid.Record(u, np.cumsum(np.r_[0, u[:-1]]))
    initial = sid.fit(record, sid.Lags(y=[2], u=2), sid.LInfSVR(), linear=True)
    assert compute_free_run_rmse(sid.refine(initial, record), record) < 1e-6


@pytest.mark.parametrize(("max_steps", "start_count"), [(1, 1), (3, 1), (10, 2)])
def test_steps_limits_step_count_per_start(monkeypatch, max_steps, start_count):
    record = make_hammerstein_record(300)
    initial = sid.fit(record, LAGS, sid.LInfSVR(C=10, sigma=3), linear=True)
    take_step = LevenbergMarquardt.take_step
    step_count = 0

    def count_and_take_step(solver, objective):
        nonlocal step_count
        step_count += 1
        return take_step(solver, objective)

    monkeypatch.setattr(LevenbergMarquardt, "take_step", count_and_take_step)
    assert sid.refine(initial, record, steps=max_steps) != initial
    assert max_steps <= step_count <= max_steps * start_count


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("offset", [0.0, 0.5])
def test_weak_excitation_updates_offset_and_preserves_gain(first_order_model, offset, seed):
    u = 0.03 * generate_steps(300, 10, seed)
    record = make_first_order_record(u, gain=2, seed=seed, offset=offset)
    refined = sid.refine(first_order_model, record)
    assert compute_dc_gain(refined) == pytest.approx(2, rel=0.1)
    assert sid.steady_state(refined, u=0).y == pytest.approx(offset, abs=0.03)
    assert refined.trained_range.high[1] == first_order_model.trained_range.high[1]


def test_gain_change_is_tracked(first_order_model):
    record = make_first_order_record(generate_steps(300, 30, seed=1), gain=1.5, seed=1)
    assert compute_dc_gain(sid.refine(first_order_model, record)) == pytest.approx(1.5, rel=0.03)


def test_single_operating_point_preserves_accuracy_over_full_range():
    model = sid.identify(make_hammerstein_record(600), effort="quick", n_jobs=1)
    test = make_hammerstein_record(400, noise=0, seed=1)
    rng = np.random.default_rng(2)
    u = 0.6 + 0.05 * generate_piecewise_constant(400, rng)
    local_record = sid.Record(u, simulate_hammerstein(u) + 0.02 * rng.normal(size=400))[100:]
    refined = sid.refine(model, local_record)
    assert compute_free_run_rmse(refined, test) < 1.5 * compute_free_run_rmse(model, test)


def test_invalid_arguments_raise_with_cause():
    record = make_hammerstein_record(1200)
    sparse_model = sid.fit(record[:100], LAGS, sid.LInfSVR())
    with pytest.raises(sid.ParameterError, match=r"model must be a NARXModel .* got Record"):
        sid.refine(record, sparse_model)
    with pytest.raises(sid.DataError, match="Too few rows"):
        sid.refine(sparse_model, record[:5])
    with pytest.raises(sid.ParameterError, match="at most 5,000"):
        sid.refine(sid.fit(record, LAGS, sid.LSSVR()), record)


def test_closed_loop_data_does_not_bias_gain():
    u = generate_steps(600, 60, seed=0)
    open_loop_record = make_noisy_record(u, simulate_first_order(u, 2, 30), noise=0.02)
    model = sid.identify(open_loop_record, effort="quick", n_jobs=1)
    setpoint = np.repeat([0.0, 0.5, 0], 500)
    closed_loop_record = simulate_pi_loop(setpoint, generate_drift(1500, 30, seed=1))
    assert compute_dc_gain(sid.refine(model, closed_loop_record)) == pytest.approx(2, rel=0.1)


def test_offset_free_disturbance_is_preserved_on_noisier_data(first_order_model):
    model = first_order_model
    (initial_disturbance,) = model.disturbances
    u = np.repeat(np.random.default_rng(0).normal(size=25), 20) * 0.1 + model.trained_range.mean[1]
    noise = 5 * initial_disturbance.noise * np.random.default_rng(1).normal(size=500)
    record = sid.Record(u, model.simulate(u)[:, 0] + noise, dt=model.dt)
    (refined_disturbance,) = sid.refine(model.offset_free(), record).disturbances
    assert sum(refined_disturbance.ar) == pytest.approx(1)
    assert refined_disturbance.noise == pytest.approx(5 * initial_disturbance.noise, rel=0.2)
