"""Models whose equations define signals that are never measured."""

from dataclasses import replace

import numpy as np
import pytest
import sympy
from scipy.signal import lfilter

import sysid_sparse as sid
from support.hidden_models import (
    ENSEMBLE_MODEL,
    EXPANDED_PROCESS_MODEL,
    HAMMERSTEIN_WIENER_MODEL,
    HIDDEN_SIGNAL_MODELS,
    INTEGRATING_MODEL,
    MODELS_WITH_REFERENCE,
    PROCESS_MODEL,
    build_from_definitions,
    define_curve,
    define_linear,
    define_tanh,
    generate_step_inputs,
    make_record,
    predict_process,
    simulate_process,
)
from support.logged_runs import insert_gaps
from sysid_sparse.equations.noise_model import Disturbance
from sysid_sparse.kernels.functions import Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::sysid_sparse.ExtrapolationWarning")


def simulate_log(model, plant, sample_count, noise=0.0, seed=0):
    """Return a record of the reference `plant` on step inputs, with white output noise."""
    u = generate_step_inputs(model, sample_count, seed)
    y = plant(u) + noise * np.random.default_rng(seed).normal(size=(sample_count, 1))
    return make_record(model, u, y)


@pytest.mark.parametrize("name", MODELS_WITH_REFERENCE)
def test_simulate_stepper_and_batch_match_lfilter_from_equilibrium(name):
    model, plant = MODELS_WITH_REFERENCE[name]
    log = simulate_log(model, plant, 300)
    stepper = sid.Stepper(model)
    runs = [
        model.simulate(log.u),
        [stepper.step(u) for u in log.u],
        sid.simulate_batch(model, [log.u, -log.u])[0],
    ]
    np.testing.assert_allclose(runs, [log.y] * 3, atol=1e-12)


@pytest.mark.parametrize("name", MODELS_WITH_REFERENCE)
def test_sympy_gives_every_equation_in_order(name):
    model, plant = MODELS_WITH_REFERENCE[name]
    log = simulate_log(model, plant, 25)
    formulas = sid.to_sympy(model)
    values = {}
    for k, u in enumerate(log.u):
        values |= {(signal, k): value for signal, value in zip(model.inputs, u, strict=True)}
        for signal, expression in formulas.items():
            substitutions = {}
            for symbol in expression.free_symbols:
                source, lag = symbol.name[:-1].split("[k")
                substitutions[symbol] = sympy.Float(values.get((source, k + int(lag or 0)), 0.0))
            values[signal, k] = float(expression.xreplace(substitutions))
    np.testing.assert_allclose([values["y", k] for k in range(25)], log.y[:, 0], atol=1e-12)


@pytest.mark.parametrize("length", [20, 60, 3000])
@pytest.mark.parametrize("name", MODELS_WITH_REFERENCE)
def test_history_that_begins_in_a_transient_gives_the_true_state(name, length):
    model, plant = MODELS_WITH_REFERENCE[name]
    log = simulate_log(model, plant, 100 + length + 50)
    run = model.simulate(log.u[-50:], history=log[100:-50])
    # The inputs that were in the dead time when the history began are only roughly recovered.
    np.testing.assert_allclose(run, log.y[-50:], atol={20: 2e-3, 60: 1e-4, 3000: 1e-12}[length])


def test_initial_state_of_a_slow_plant_filters_the_measurement_noise():
    b, a = [0, 0, 5e-5], np.poly([0.995, 0.99])
    arx_model = build_from_definitions({"y": define_linear(y={1: -a[1], 2: -a[2]}, u={2: b[2]})})
    model = replace(arx_model, disturbances=(Disturbance((), (), 0.02),))
    u = np.repeat([0.0, 1.0, -1.0, 0.5], 300)[:, None]
    true_y = lfilter(b, a, u, axis=0)
    for seed in range(5):
        log = make_record(
            model, u, true_y + 0.02 * np.random.default_rng(seed).normal(size=u.shape)
        )
        filtered_error, unfiltered_error = (
            np.abs(variant.simulate(u[700:], log[500:700]) - true_y[700:]).max()
            for variant in (model, arx_model)
        )
        assert filtered_error < 0.02
        assert filtered_error < unfiltered_error / 10


@pytest.mark.parametrize("y", [-0.9, -0.2, 0.6])
@pytest.mark.parametrize(
    "model", [INTEGRATING_MODEL, HIDDEN_SIGNAL_MODELS["output_error"]], ids=["level", "lag"]
)
def test_one_sample_of_history_starts_the_run_at_its_output(model, y):
    (first,) = model.simulate([0.0], make_record(model, [0.0], [y]))[0]
    assert first == pytest.approx(y if model is INTEGRATING_MODEL else 0.9 * y, abs=1e-9)


def test_integrator_state_is_estimated_from_a_noisy_history():
    u = generate_step_inputs(INTEGRATING_MODEL, 400)
    true_y = np.tanh(0.3 * (4 + lfilter([0, 0, 0.01], [1, -1], u, axis=0)))
    log = make_record(
        INTEGRATING_MODEL, u, true_y + 0.01 * np.random.default_rng(0).normal(size=u.shape)
    )
    np.testing.assert_allclose(
        INTEGRATING_MODEL.simulate(u[300:], log[:300]), true_y[300:], atol=2e-3
    )
    with pytest.raises(sid.SteadyStateError, match=r"integrating.*history"):
        INTEGRATING_MODEL.simulate(u)
    steady = sid.steady_state(INTEGRATING_MODEL, y=0.5)
    assert (steady.u[0], steady.hidden[0]) == pytest.approx((0, np.arctanh(0.5) / 0.3), abs=1e-9)


@pytest.mark.parametrize(
    "model", [PROCESS_MODEL, EXPANDED_PROCESS_MODEL], ids=["field", "equations"]
)
def test_predictions_use_the_disturbance_model(model):
    u = generate_step_inputs(model, 1500)
    e = 0.02 * np.random.default_rng(1).normal(size=(1500, 1))
    y = simulate_process(u) + lfilter([1, -0.6], [1, -0.97], e, axis=0)
    predicted = model.predict(make_record(model, u, y))
    assert np.isnan(predicted[:14]).all()
    np.testing.assert_allclose(predicted[14:], predict_process(u, y)[14:], atol=0.1)
    np.testing.assert_allclose(predicted[500:], (y - e)[500:], atol=1e-9)
    # Ten steps ahead, the disturbance's one-step forecast has decayed by nine steps of its pole.
    disturbance_forecast = (y - e - simulate_process(u))[500:-9] * 0.97**9
    predicted = model.predict(make_record(model, u, y), 10)[509:]
    expected = simulate_process(u)[509:] + disturbance_forecast
    np.testing.assert_allclose(predicted, expected, atol=1e-9)


@pytest.mark.parametrize("name", HIDDEN_SIGNAL_MODELS)
def test_predictions_do_not_depend_on_later_measurements(name):
    model = HIDDEN_SIGNAL_MODELS[name]
    u = generate_step_inputs(model, 120)
    y = model.simulate(u) + 0.05 * np.random.default_rng(0).normal(size=(120, len(model.outputs)))
    for change_index in (17, 40, 100):
        changed_y = np.where(np.arange(120)[:, None] < change_index, y, y + 1)
        original = model.predict(make_record(model, u, y), 3)
        changed = model.predict(make_record(model, u, changed_y), 3)
        np.testing.assert_array_equal(original[: change_index + 3], changed[: change_index + 3])
        assert np.isfinite(original[change_index:]).all()


@pytest.mark.parametrize("name", MODELS_WITH_REFERENCE)
def test_validate_initializes_like_simulate_also_after_a_long_gap(name):
    model, plant = MODELS_WITH_REFERENCE[name]
    log = insert_gaps(
        simulate_log(model, plant, 300, noise=0.01)[30:], u=list(range(100, 151)), y=[5, 60, 61]
    )
    assert sid.validate(model, log).n_init == max(20, model.max_lag + 10)
    result = sid.validate(model, log, n_init=20)
    assert np.flatnonzero(np.isnan(result.free_run.y)).tolist() == [*range(20), *range(100, 171)]
    np.testing.assert_allclose(result.free_run.y[20:100], model.simulate(log.u[20:100], log[:20]))
    np.testing.assert_allclose(result.free_run.y[171:], model.simulate(log.u[171:], log[:171]))
    assert result.free_run.rmse < 0.02 and result.one_step.rmse < 0.02
    assert result.horizons.rmse.max() < 0.03


@pytest.mark.parametrize("name", MODELS_WITH_REFERENCE)
def test_steady_state_is_solved_for_outputs_and_for_inputs(name):
    model, plant = MODELS_WITH_REFERENCE[name]
    u = np.full(len(model.inputs), 0.4)
    final_y = plant(np.tile(u, (1000, 1)))[-1]
    steady = sid.steady_state(model, u)
    assert steady.stable and steady.y == pytest.approx(final_y, abs=1e-10)
    other_inputs = dict(zip(model.inputs[1:], u[1:], strict=True))
    assert sid.steady_state(model, other_inputs, y=final_y).u == pytest.approx(u, abs=1e-9)
    (branch,) = sid.static_curve(model, [-0.4, 0.4], held=other_inputs).branches
    assert branch.y[1] == pytest.approx(final_y, abs=1e-10)


def test_squaring_sensor_has_two_steady_inputs_for_one_output():
    square = define_curve("speed", Polynomial(1.0, 2, 0.0), [1.0], [1.0])
    model = build_from_definitions(
        {"speed": define_linear(speed={1: 0.5}, u={1: 0.5}), "y": square}
    )
    with pytest.raises(sid.SteadyStateError, match=r"several.*u = -1\.5.*u = 1\.5"):
        sid.steady_state(model, y=2.25)
    for u in (-1.5, 1.5):
        y = model.simulate([u], make_record(model, [u], [2.26]))
        assert y[0] == pytest.approx(2.255, abs=1e-3)


def test_linearization_excludes_the_disturbance_poles():
    G = sid.linearize(PROCESS_MODEL, u=[0.3, 0.1])
    assert G.dcgain().ravel() == pytest.approx([2, -0.5])
    assert np.sort(np.abs(G.poles()))[-3:] == pytest.approx([0.6, 0.8, 0.95])
    tank = sid.linearize(HIDDEN_SIGNAL_MODELS["drifting_tank"], u=0)
    assert tank.dcgain() == pytest.approx(0.2 / 0.3)


def define_cubic(source, lag):
    return define_curve(source, Polynomial(), [1.0], [0.1], lag=lag)


@pytest.mark.parametrize(
    ("definitions", "expected"),
    [
        ({"v": define_cubic("u", 0), "y": define_linear(y={1: 0.5}, v={1: 1})}, "bounded"),
        ({"v": define_linear(v={1: 0.5}, u={1: 1}), "y": define_cubic("v", 0)}, "bounded"),
        ({"v": define_cubic("y", 1), "y": define_linear(v={0: 0.1}, u={1: 1})}, "unproven"),
        ({"v": define_linear(v={1: 1.01}, u={1: 1}), "y": define_tanh("v", 1)}, "unproven"),
        (
            {"v": define_linear(v={1: 0.6}, y={1: 1}), "y": define_linear(v={0: 0.5}, u={1: 1})},
            "unproven",
        ),
        (
            {"v": define_linear(v={1: 0.6}, y={1: 1}), "y": define_linear(v={0: 0.3}, u={1: 1})},
            "bounded",
        ),
        (
            {"v": define_linear(v={1: 1}, u={1: 1}), "y": define_linear(y={1: 0.5}, v={1: 1})},
            "integrating",
        ),
        (
            {"v": define_linear(v={1: 1}, u={1: 1}), "y": define_linear(y={1: 1}, v={1: 1})},
            "unproven",
        ),
        ({"v": define_linear(v={1: 1}, u={1: 1}), "y": define_cubic("v", 0)}, "unproven"),
    ],
)
def test_stability_classification_covers_every_feedback_loop(definitions, expected):
    assert build_from_definitions(definitions).stability == expected


@pytest.mark.parametrize("name", ["limited_polynomial", "drifting_tank", "coupled_states"])
def test_bounded_model_stays_bounded_on_large_inputs(name):
    model = HIDDEN_SIGNAL_MODELS[name]
    u = 1e4 * generate_step_inputs(model, 2000)
    assert model.stability == "bounded" and np.abs(model.simulate(u)).max() < 1e5


def test_term_count_and_lags_include_the_hidden_signals():
    assert (HAMMERSTEIN_WIENER_MODEL.n_terms, HAMMERSTEIN_WIENER_MODEL.feedthrough) == (3, False)
    assert HAMMERSTEIN_WIENER_MODEL.lags == {"y": sid.Lags({"y": [1, 2]}, {"u": [3, 4]})}
    assert ENSEMBLE_MODEL.feedthrough
    assert PROCESS_MODEL.lags["y"].u == {"steam": [13, 14], "feed": [2]}
    names = [equation.name for equation in PROCESS_MODEL.equations]
    assert names == ["from_steam", "from_feed", "y_plant", "y_disturbance", "y"]


@pytest.mark.parametrize("name", ["hammerstein_wiener", "process", "ensemble"])
def test_refine_recovers_perturbed_hidden_equations(name):
    model, plant = MODELS_WITH_REFERENCE[name]
    perturbed_equations = []
    for equation in model.hidden:
        expansion = replace(equation.expansion, linear=0.97 * equation.expansion.linear)
        perturbed_equations.append(replace(equation, expansion=expansion))
    perturbed = replace(model, hidden=tuple(perturbed_equations))
    refined = sid.refine(perturbed, simulate_log(model, plant, 1500, noise=0.005))
    test = simulate_log(model, plant, 300, seed=1)
    initial_rmse = sid.validate(perturbed, test).free_run.rmse
    assert sid.validate(refined, test).free_run.rmse < min(0.003, initial_rmse / 10)
    assert refined.lags == model.lags
    noise_levels = [disturbance.noise for disturbance in refined.disturbances or ()]
    expected_noise_levels = [0.005] if model.disturbances else []
    assert noise_levels == pytest.approx(expected_noise_levels, rel=0.1)


@pytest.mark.parametrize(
    ("trigger_error", "message"),
    [
        (
            lambda: build_from_definitions(
                {"v": define_linear(y={0: 1}), "y": define_linear(v={1: 1})}
            ),
            "'v' reads 'y' at lag 0, which is not available",
        ),
        (
            lambda: build_from_definitions(
                {"v": define_linear(v={0: 1}), "y": define_linear(v={1: 1})}
            ),
            "'v' reads 'v' at lag 0, which is not available",
        ),
        (
            lambda: build_from_definitions(
                {"u": define_linear(y={1: 1}), "y": define_linear(u={1: 1})}
            ),
            "same name",
        ),
        (lambda: Disturbance((1.1,), (), 1.0), "unit circle"),
        (lambda: Disturbance((2.0, -1.0), (), 1.0), "unit circle"),
        (lambda: Disturbance((), (-1.0,), 1.0), "unit circle"),
        (lambda: replace(PROCESS_MODEL, disturbances=PROCESS_MODEL.disturbances * 2), "for each"),
        (
            lambda: INTEGRATING_MODEL.simulate(
                [0], make_record(INTEGRATING_MODEL, [0, np.nan], [0, 0])
            ),
            "missing input",
        ),
    ],
)
def test_invalid_model_or_history_raises_data_error(trigger_error, message):
    with pytest.raises(sid.DataError, match=message):
        trigger_error()


def test_a_report_shows_a_model_with_hidden_signals(tmp_path):
    model, plant = MODELS_WITH_REFERENCE["hammerstein_wiener"]
    path = sid.report(model, simulate_log(model, plant, 300, 0.01), tmp_path / "r.html")
    page = path.read_text("utf-8")
    assert "mix[k] =" in page and "Not drawn" not in page
