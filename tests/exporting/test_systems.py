"""`to_control`, `initial_state` and `linearize`, checked with python-control."""

import pickle
from dataclasses import replace

import control
import control.optimal
import numpy as np
import pytest

import sysid_sparse as sid
from support.hidden_models import HIDDEN_SIGNAL_MODELS
from support.model_zoo import (
    ZOO,
    make_bistable_model,
    make_integrator_model,
    make_random_history,
    make_random_inputs,
    make_random_model,
    make_scalar_model,
    simulate_model,
)
from sysid_sparse.kernels.functions import Gaussian

MODELS = ZOO | HIDDEN_SIGNAL_MODELS


def simulate_system(system, u, x0=0):
    time = np.arange(len(u)) * system.dt
    return control.input_output_response(system, time, u.T, x0, squeeze=False).outputs.T


def assert_close(model, actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10 * model.trained_range.span[0])


@pytest.mark.parametrize("name", MODELS)
def test_system_matches_simulate_after_history(name):
    model = MODELS[name]
    plant = sid.to_control(model)
    history = make_random_history(model)
    u = make_random_inputs(model, 230)
    assert isinstance(plant, control.NonlinearIOSystem) and plant.dt == model.dt
    assert (plant.input_labels, plant.output_labels) == (model.inputs, model.outputs)
    assert_close(
        model,
        simulate_system(plant, u, sid.initial_state(plant, history)),
        simulate_model(model, u, history),
    )


@pytest.mark.parametrize("name", MODELS)
def test_zero_state_and_steady_state_are_equilibria(name):
    model = MODELS[name]
    plant = sid.to_control(model)
    assert_close(
        model, simulate_system(plant, np.tile(plant.u0, (5, 1))), np.tile(plant.y0, (5, 1))
    )
    steady = sid.steady_state(model, make_random_inputs(model, 1)[0])
    for x0 in sid.initial_state(plant, steady), sid.initial_state(plant, u=steady.u):
        assert_close(
            model, simulate_system(plant, np.tile(steady.u, (5, 1)), x0), np.tile(steady.y, (5, 1))
        )


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("offset", "time_series")])
def test_linearize_agrees_with_central_differences(name):
    model = replace(MODELS[name], disturbances=None)
    u = make_random_inputs(model, 1)[0]
    plant = sid.to_control(model, u)
    G = sid.linearize(model, u=u)
    assert (G.dt, G.state_labels) == (model.dt, plant.state_labels)
    step = 1e-6 * model.trained_range.span[0]

    def evaluate_system(change):
        x, du = np.split(change, [plant.nstates])
        return np.append(plant.dynamics(0, x, u + du), plant.output(0, x, u + du))

    changes = step * np.eye(plant.nstates + len(u))
    differences = [evaluate_system(change) - evaluate_system(-change) for change in changes]
    numerical_jacobian = np.transpose(differences) / (2 * step)
    np.testing.assert_allclose(np.block([[G.A, G.B], [G.C, G.D]]), numerical_jacobian, atol=1e-8)


def test_linearize_recovers_linear_transfer_function():
    model = make_scalar_model(Gaussian(), np.empty((0, 2)), [], [0.8, 0.5], [1, 1])
    G = control.tf(sid.linearize(model, u=[0.4]))
    np.testing.assert_allclose([*G.num[0][0], *G.den[0][0]], [0.5, 1, -0.8])


def test_linearization_is_invariant_to_signal_offset():
    shifted = sid.linearize(ZOO["offset"], 1e6 + 0.5)
    unshifted = sid.linearize(ZOO["gaussian"], 0.5)
    np.testing.assert_allclose(shifted.A, unshifted.A, atol=1e-9)


def test_linearize_requires_unique_steady_state():
    with pytest.raises(sid.SteadyStateError, match="several"):
        sid.linearize(make_bistable_model(), u=0)
    assert sid.linearize(make_bistable_model(), u=0, near=0).poles() == pytest.approx([2])
    with pytest.raises(sid.SteadyStateError, match="integrating"):
        sid.linearize(make_integrator_model(), u=0)
    G = sid.linearize(make_integrator_model(), y=1)
    assert (G.A[0, 0], G.B[0, 0]) == pytest.approx((1, 0.75))
    assert sid.to_control(make_integrator_model()).y0 == [0]


@pytest.mark.parametrize("lags", [sid.Lags(2, 2, delay=3), sid.Lags(2, [0, 1])])
def test_feedback_loops_match_stepper(lags):
    model = make_random_model(lags, inputs=("-FV1.OP",), outputs=("Temp (°C) T.PV",))
    plant = sid.to_control(model, name="plant")
    assert plant.input_labels + plant.output_labels == ["_FV1_OP", "Temp (°C) T_PV"]
    integral = control.ss(1, 0.1, 1, 0, model.dt, inputs="e", outputs="_FV1_OP")
    error = control.summing_junction(["r", "-Temp (°C) T_PV"], "e")
    interconnected = control.interconnect(
        [plant, integral, error], inplist="r", outlist="Temp (°C) T_PV"
    )

    stepper = sid.Stepper(model, sid.Record([plant.u0], [plant.y0], model.dt))
    u = 0.0
    expected = []
    for _ in range(30):
        expected.append(stepper.step(u))
        u += 0.1 * (0.3 - expected[-1][0])
    for loop in interconnected, control.feedback(plant * integral, 1):
        assert_close(model, simulate_system(loop, np.full((30, 1), 0.3)), expected)


def test_optimal_control_attains_target_output():
    plant = sid.to_control(make_random_model(sid.Lags(1, 1), seed=3))
    solution = control.optimal.solve_optimal_trajectory(
        plant,
        np.arange(4) * plant.dt,
        np.zeros(plant.nstates),
        lambda x, u: 1e3 * (plant.output(0, x, u)[0] - 0.3) ** 2,
        print_summary=False,
    )
    np.testing.assert_allclose(simulate_system(plant, solution.inputs.T)[1:3], 0.3, atol=1e-3)


def test_divergence_and_nan_input_raise():
    unstable = make_scalar_model(Gaussian(), np.empty((0, 2)), [], [2.0, 1.0], [1, 1])
    with pytest.raises(sid.DivergenceError) as simulate_error:
        unstable.simulate(np.ones(99), sid.Record([0], [0]))
    with pytest.raises(sid.DivergenceError) as system_error:
        simulate_system(sid.to_control(unstable), np.ones((99, 1)))
    assert system_error.value.sample == simulate_error.value.sample
    with pytest.raises(sid.DataError, match="not finite"):
        simulate_system(sid.to_control(ZOO["gaussian"]), np.full((3, 1), np.nan))


def test_system_can_be_copied_and_pickled():
    model = ZOO["coupled"]
    plant = sid.to_control(model)
    u = make_random_inputs(model, 9)
    for copy in plant.copy(), pickle.loads(pickle.dumps(plant)):
        np.testing.assert_array_equal(simulate_system(copy, u), simulate_system(plant, u))


def test_invalid_arguments_raise():
    model = ZOO["gaussian"]
    with pytest.raises(sid.ParameterError, match="not a dynamic model"):
        sid.to_control(model.expansions[0])
    with pytest.raises(sid.ParameterError, match="no input"):
        sid.linearize(ZOO["time_series"])
    with pytest.raises(sid.ParameterError, match="to_control"):
        sid.initial_state(model, u=0)
    with pytest.raises(sid.ParameterError, match=r"either history.*got neither"):
        sid.initial_state(sid.to_control(model))
