"""A model obeys the known facts, and a warning names those that the log contradicts."""

import numpy as np
import pytest
from scipy.signal import lfilter

import sysid_sparse as sid
from support.process_logs import (
    compute_dc_gain,
    generate_drift,
    generate_steps,
    make_noisy_record,
    simulate_first_order,
    simulate_transfer_function,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::sysid_sparse.ExtrapolationWarning", "error::sysid_sparse.ContradictionWarning"
)
U = generate_steps(600, 25, seed=0)


def identify_with_facts(log, **known):
    return sid.identify(log, known=sid.Known(**known), effort="quick", n_jobs=1)


def compute_static_curve(model, **options):
    (branch,) = sid.static_curve(model, **options).branches
    return branch.u, branch.y[:, 0]


def test_saturating_valve_stays_monotonic_and_accurate(tmp_path):
    log = make_noisy_record(U, simulate_first_order(U.clip(-0.3, 0.4), 1, 6, 2), 0.02)
    model = identify_with_facts(log, signs={("y", "u"): +1})
    sid.save(model, tmp_path / "model.json")
    assert sid.load(tmp_path / "model.json") == model
    for version in (model, sid.refine(model, make_noisy_record(U, 1.2 * log.y, 0.01))):
        u, y = compute_static_curve(version)
        assert np.diff(y).min() > -1e-4
    assert np.abs(compute_static_curve(model)[1] - u.clip(-0.3, 0.4)).max() < 0.08
    assert np.ptp(y) == pytest.approx(1.2 * 0.7, rel=0.15)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_weak_input_under_drift_gets_known_sign(seed):
    u = np.column_stack([generate_steps(400, 20, seed), generate_steps(400, 130, seed + 9)])
    y = (
        simulate_first_order(u[:, 0], 1, 8)
        + simulate_first_order(u[:, 1], -0.03, 30)
        + 0.1 * generate_drift(400, 150, seed)
    )
    gains = compute_dc_gain(
        identify_with_facts(make_noisy_record(u, y, 0.02), signs={("y", "u1"): 1, ("y", "u2"): -1})
    )
    assert gains[0] == pytest.approx(1, rel=0.15) and gains[1] < 0


@pytest.mark.slow
def test_static_curve_passes_through_known_points_beyond_log():
    u = 2 + U
    log, points = (
        make_noisy_record(u, 20 + 6**2 + simulate_first_order(u**2 - 4, 9, 8), 0.3),
        [(0, 20.0), (2, 56.0)],
    )
    model = identify_with_facts(log, steady=[{"u": a, "y": b} for a, b in points])
    for version in (model, sid.refine(model, log[:300])):
        for a, b in points:
            assert sid.steady_state(version, u=a, near=b).y == pytest.approx(b, abs=0.05)
    assert sid.validate(model, log).free_run.fit_percent > 95


@pytest.mark.parametrize("limits", [(-0.4, 0.5), (None, 0.5)])
def test_limits_apply_to_simulation_prediction_and_refinement(limits):
    y = (simulate_first_order(U, 1, 8, 2) + 0.05 * generate_drift(600, 200, 0)).clip(*limits)
    model = identify_with_facts(log := make_noisy_record(U, y, 0.005), limits={"y": limits})
    assert model.n_terms == 1
    assert compute_dc_gain(model, u=0) == pytest.approx(1, rel=0.07)
    shifted = sid.Record(U, log.y + 0.3)
    for version in (model, sid.refine(model, log[:400])):
        for run in (
            version.simulate(5 * U),
            version.simulate(U, shifted[:50]),
            version.predict(shifted),
        ):
            assert np.nanmax(run) <= 0.5 and np.nanmax(run) == pytest.approx(0.5)
            assert limits[0] is None or np.nanmin(run) >= limits[0]


def test_declared_integrator_is_used_in_short_log():
    u = np.column_stack([np.repeat([0, 1, 0], [20, 60, 70]), np.repeat([0, 1.0], [100, 50])])
    y = simulate_transfer_function([0.1], [4, 1, 0], u[:, 0], 2) - simulate_transfer_function(
        [0.08], [2, 1, 0], u[:, 1]
    )
    process = sid.process_model(
        identify_with_facts(
            make_noisy_record(u, y, 0.05), integrating=["y"], signs={("y", "u2"): -1}
        )
    )
    assert [loop.integrating for loop in process.values()] == [True, True]
    assert [loop.gain for loop in process.values()] == pytest.approx([0.1, -0.08], rel=0.1)


@pytest.mark.parametrize(
    ("known", "fragment"),
    [
        ({"signs": {("y", "u"): -1}}, "that u lowers y"),
        ({"steady": [{"u": 0, "y": 1}]}, "is a steady state"),
        ({"integrating": "y"}, "that y integrates"),
        ({"limits": {"y": (-0.2, 0.2)}}, "the limits of y"),
    ],
)
@pytest.mark.slow
def test_contradicted_fact_is_obeyed_and_named(known, fragment):
    log = make_noisy_record(U, simulate_first_order(U, 1, 8, 2), 0.02)
    with pytest.warns(sid.ContradictionWarning, match=fragment):
        model = identify_with_facts(log, **known)
    verdict = sid.verdict(model, log)
    assert verdict.grade != "good" and fragment in verdict.causes[0]
    assert "signs" not in known or np.diff(compute_static_curve(model)[1]).max() < 1e-4


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        ({"signs": {("u", "y"): 1}}, "as an output"),
        ({"signs": {("y", "u"): 2}}, "Give it as in"),
        ({"limits": {"y": (3, 1)}}, "lower limit first"),
        ({"steady": [{"y": 1}]}, "every input"),
        ({"steady": [{"u": 0, "y": 9}], "limits": {"y": (0, 1)}}, "outside the limits"),
        ({"steady": [{"u": 0, "y": 0}, {"u": 0, "y": 1}]}, "obeys all that is known"),
    ],
)
def test_invalid_facts_are_rejected_with_cause(known, cause):
    with pytest.raises(sid.ParameterError, match=cause):
        identify_with_facts(
            make_noisy_record(U[:150], simulate_first_order(U[:150], 1, 8), 0.02), **known
        )


def make_pressure_log():
    u = np.repeat(np.random.default_rng(0).normal(size=15), 20)
    y = 101_325 + lfilter([0, 1], [1, -0.8], u)
    return sid.Record(u, y + 0.05 * np.random.default_rng(1).normal(size=300))


@pytest.mark.parametrize("limits", [(0, None), (None, 1e6)])
def test_one_sided_limit_adds_no_opposite_limit(limits):
    log, known = make_pressure_log(), sid.Known(limits={"y": limits})
    model = sid.identify(log, known=known, estimator="linear", effort="quick", n_jobs=1)
    assert sid.validate(model, log).free_run.rmse[0] < 0.06


def test_limits_in_other_units_are_rejected_with_logged_range():
    with pytest.raises(
        sid.DataError, match=r"within its limits, 0 to 2\. The log has it between 1013"
    ):
        identify_with_facts(make_pressure_log(), limits={"y": (0, 2)})
