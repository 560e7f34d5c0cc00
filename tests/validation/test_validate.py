"""`validate` and the `Validation` that it returns."""

import numpy as np
import pytest

import sysid_sparse as sid
from support.logged_runs import (
    add_identification_metadata,
    build_first_order_model,
    insert_gaps,
    simulate_record,
)
from support.model_zoo import ZOO, make_random_model, simulate_model


def test_scores_match_an_analytic_example():
    result = sid.validate(build_first_order_model(), sid.Record([1, 0, 0, 0], [0, 2, 0, 1]))
    np.testing.assert_allclose(result.free_run.y[:, 0], [np.nan, 1, 0.5, 0.25])
    np.testing.assert_allclose(result.one_step.y[:, 0], [np.nan, 1, 1, 0])
    squared_error = 1 + 0.25 + 0.5625
    assert result.free_run.rmse == pytest.approx([np.sqrt(squared_error / 3)])
    assert result.free_run.r2 == pytest.approx([1 - squared_error / 2])
    assert result.free_run.fit_percent == pytest.approx([100 * (1 - np.sqrt(squared_error / 2))])
    assert result.one_step.rmse == pytest.approx([1.0])
    assert result.free_run.max_error == pytest.approx([1.0])


@pytest.mark.parametrize("name", ZOO)
def test_scores_match_simulate_and_predict(name):
    model = ZOO[name]
    record = simulate_record(model, 500, noise=0.01 * model.trained_range.span[0])
    n_init = model.max_lag + 5
    result = sid.validate(model, record, n_init=n_init)
    simulated = simulate_model(model, record.u[n_init:], record[:n_init])
    for scores, y in (
        (result.free_run, simulated),
        (result.one_step, model.predict(record)[n_init:]),
    ):
        np.testing.assert_allclose(
            scores.rmse, np.sqrt(((record.y[n_init:] - y) ** 2).mean(axis=0))
        )
    assert "free run" in str(result)
    assert "one step" in str(result)


def test_the_free_run_reads_no_output_after_its_start():
    model = ZOO["gaussian"]
    record = simulate_record(model)
    corrupted = sid.Record(record.u, np.vstack([record.y[:2], record.y[2:] + 1]), record.dt)
    expected = sid.validate(model, record).free_run.y
    np.testing.assert_array_equal(sid.validate(model, corrupted).free_run.y, expected)


def test_several_records_are_simulated_separately_and_scored_together():
    model = ZOO["coupled"]
    records = [simulate_record(model, length, 0.1, seed=length) for length in (100, 250)]
    parts = [sid.validate(model, record).free_run for record in records]
    pooled = sid.validate(model, [*records, records[0][:2]]).free_run
    squared_error = sum(part.samples * part.rmse**2 for part in parts)
    np.testing.assert_allclose(pooled.rmse, np.sqrt(squared_error / pooled.samples))
    np.testing.assert_array_equal(pooled.y[1], parts[1].y)


def test_the_run_restarts_after_missing_inputs_and_passes_through_missing_outputs():
    model = ZOO["gaussian"]
    record = simulate_record(model, noise=0.1)
    y = sid.validate(model, insert_gaps(record, u=[100], y=[50, 51])).free_run.y
    np.testing.assert_array_equal(y[:100], sid.validate(model, record[:100]).free_run.y)
    np.testing.assert_array_equal(y[101:], sid.validate(model, record[101:]).free_run.y)


def test_signals_are_matched_by_name():
    model = ZOO["coupled"]
    record = simulate_record(model, noise=0.1)
    names = record.inputs[::-1], record.outputs[::-1]
    swapped = sid.Record(record.u[:, ::-1], record.y[:, ::-1], record.dt, *names)
    assert str(sid.validate(model, swapped)) == str(sid.validate(model, record))


def test_divergence_is_reported_without_raising():
    records = [simulate_record(build_first_order_model(), length) for length in (10, 300)]
    result = sid.validate(add_identification_metadata(build_first_order_model(1.5)), records)
    assert result.diverged_in == 1
    assert np.isnan(result.free_run.y[1][result.diverged_at :]).all()
    assert (result.free_run.rmse, result.free_run.fit_percent) == (np.inf, -np.inf)
    assert np.isfinite(result.one_step.rmse)
    assert result.horizons.rmse[-1] == np.inf
    assert f"diverged at sample {result.diverged_at} of record 1" in str(result)


def test_a_constant_output_has_an_error_but_no_fit():
    record = sid.Record(np.zeros(50), np.full(50, 0.1))
    scores = sid.validate(build_first_order_model(), record).free_run
    assert scores.rmse > 0
    assert np.isnan(scores.fit_percent)


def test_horizon_errors_match_predict():
    model = ZOO["coupled"]
    record = insert_gaps(simulate_record(model, noise=0.1), u=[120], y=[40])
    steps, rmse = sid.validate(model, record).horizons
    assert steps.tolist() == [1, 2, 5, 10, 20, 50, 100]
    for step, step_rmse in zip(steps, rmse, strict=True):
        errors = model.predict(record, step) - record.y
        np.testing.assert_allclose(step_rmse, np.sqrt(np.nanmean(errors**2, axis=0)))


def test_sampled_horizons_of_a_long_record_match_theory():
    model = build_first_order_model()
    steps, rmse = sid.validate(model, simulate_record(model, 50_000, 0.1)).horizons
    np.testing.assert_allclose(rmse[:, 0], 0.1 * np.sqrt(1 + 0.25**steps), rtol=0.08)


def test_excursions_from_the_trained_range_name_their_signals():
    u = np.zeros(100)
    u[20:22] = 3.0
    u[60] = -4.0
    result = sid.validate(build_first_order_model(high=3.0), sid.Record(u, np.zeros(100)))
    assert result.outside == [(0, 22, 23, ("y",)), (0, 60, 62, ("y", "u"))]
    assert result.outside_share == 0.03
    assert sid.validate(build_first_order_model(), sid.Record(u / 10, np.zeros(100))).outside == []


def test_the_band_lies_around_the_free_run():
    model = add_identification_metadata(ZOO["coupled"])
    record = simulate_record(model, noise=0.1)
    result = sid.validate(model, record)
    lower, upper = result.band(0.9)
    assert lower.shape == upper.shape == record.y.shape
    np.testing.assert_allclose(upper - 0.1, result.free_run.y)
    inside = ((lower <= record.y) & (record.y <= upper))[model.max_lag :]
    np.testing.assert_allclose(result.coverage(0.9), inside.mean(axis=0))
    with pytest.raises(sid.ParameterError, match=r"such as 0\.9"):
        result.band(90)
    with pytest.raises(sid.ParameterError, match="identify"):
        sid.validate(ZOO["coupled"], record).band()


def test_fitted_model_reports_baseline_support_and_training_data():
    u = sid.signals.uniform(500, 0, 1, seed=0)
    train, test = sid.run_experiment(sid.plants.rational(), u).split(0.6)
    model = sid.fit(train, sid.Lags(2, 2), sid.LInfSVR(C=1e4))
    result = sid.validate(model, test)
    assert result.baseline.free_run.rmse == sid.validate(model.baseline, test).free_run.rmse
    assert result.to_frame().loc[("y", "free run"), "rmse"] == result.free_run.rmse
    assert result.support_share == model.n_terms / 298
    assert "not held out" not in str(result)
    assert "not held out" in str(sid.validate(model, train))


def test_training_data_is_detected_after_identify_excluded_a_spike():
    u = sid.signals.uniform(300, 0, 1, hold=5, seed=0)
    first, repeated = (
        sid.run_experiment(sid.plants.rational(), u, output_noise=0.01, seed=seed)
        for seed in (0, 1)
    )
    y = first.y.copy()
    y[150] += 20
    spiked = sid.Record(u, y, first.dt)
    model = sid.identify(spiked, estimator="linear", effort="quick", n_jobs=1)
    assert model.trained_range.high[0] < 10
    assert sid.validate(model, spiked).on_training_data
    assert not sid.validate(model, repeated).on_training_data


def test_one_step_error_above_the_free_run_error_is_explained():
    noisy = simulate_record(build_first_order_model(0.9), noise=0.1)
    remark = "worse than in a free run"
    assert remark in str(sid.validate(build_first_order_model(0.9), noisy))
    assert remark not in str(sid.validate(build_first_order_model(0.5), noisy))


def test_signal_names_are_escaped_in_html():
    model = make_random_model(sid.Lags(), inputs=("<i>",), outputs=("<script>",))
    html = sid.validate(model, simulate_record(model))._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda model, record: (record, model), "not a dynamic model"),
        (lambda model, record: (model, record.y), "must be a Record"),
        (lambda model, record: (model, record[:2]), "No sample can be scored"),
        (lambda model, record: (model, record[:0]), "No sample can be scored"),
        (lambda model, record: (model, record, 300), "smaller n_init"),
        (lambda model, record: (model, record, -1), "n_init is -1"),
        (lambda model, record: (model, sid.Record(record.u, record.y, 5)), "sample times differ"),
    ],
)
def test_invalid_arguments_raise(make_arguments, message):
    with pytest.raises(sid.SysIdError, match=message):
        sid.validate(*make_arguments(ZOO["gaussian"], simulate_record(ZOO["gaussian"])))
