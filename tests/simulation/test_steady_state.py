"""Steady states, static curves and the default initial state of a run."""

from dataclasses import replace

import numpy as np
import pytest

import sysid_sparse as sid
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
from sysid_sparse.kernels.functions import Gaussian, Polynomial, Sigmoid

STABLE_ROOT = 0.9575040240772688  # the positive root of y = tanh(2 y)


@pytest.mark.parametrize("has_trained_range", [True, False])
@pytest.mark.parametrize("name", ZOO)
def test_steady_state_is_the_limit_of_a_run_and_the_default_initial_state(name, has_trained_range):
    model = ZOO[name]
    u = np.repeat(make_random_inputs(model, 1), 700, axis=0)
    history = make_random_history(model)
    tolerance = 1e-10 * model.trained_range.span[0]
    if not has_trained_range:
        model = replace(model, trained_range=None)
    final_y = simulate_model(model, u, history)[-1]
    steady = sid.steady_state(model, u[0])
    assert steady.stable and steady.inside
    np.testing.assert_allclose(steady.y, final_y, rtol=0, atol=tolerance)
    np.testing.assert_allclose(simulate_model(model, u[:3]), [final_y] * 3, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kernel", [Gaussian(0.7), Sigmoid(0.8, 0.2), Polynomial(3.0, 2)])
@pytest.mark.parametrize("seed", range(8))
def test_solving_for_inputs_inverts_solving_for_outputs(kernel, seed):
    signal_count = 1 + seed % 3
    names = {"inputs": "abc"[:signal_count], "outputs": "xyz"[:signal_count]}
    model = make_random_model(sid.Lags(2, 2), kernel, rank=3, seed=seed, **names)
    u = make_random_inputs(model, 1, seed)[0]
    y = sid.steady_state(model, u).y
    np.testing.assert_allclose(sid.steady_state(model, y=y, near=u).u, u, atol=1e-7)


def test_any_combination_of_inputs_and_outputs_can_be_fixed():
    model = ZOO["coupled"]
    steady = sid.steady_state(model, {"steam": 0.5, "feed": -0.2})
    mixed = sid.steady_state(model, {"steam": 0.5}, y={"temp": steady.y[1]})
    np.testing.assert_allclose(mixed.values, steady.values, atol=1e-9)


def test_multiple_steady_states_raise_unless_near_selects_one():
    with pytest.raises(sid.SteadyStateError, match=r"several.*-0.9575.*; y = 0.9575.*near="):
        sid.steady_state(make_bistable_model(), 0)
    steady = sid.steady_state(make_bistable_model(), 0, near=2)
    solutions = [(state.y[0], state.stable) for state in (steady, *steady.others)]
    assert solutions == [(pytest.approx(y), y != 0) for y in (STABLE_ROOT, 0, -STABLE_ROOT)]


@pytest.mark.parametrize("sign", [1, -1])
def test_run_starts_at_the_equilibrium_inside_the_trained_range(sign):
    low, high = sorted([-0.1 * sign, 1.0 * sign])
    model = make_bistable_model(low=low, high=high)
    np.testing.assert_allclose(model.simulate([0, 0]), sign * STABLE_ROOT)
    assert sid.steady_state(model, 0).y == pytest.approx([sign * STABLE_ROOT])


def test_baseline_avoids_the_spurious_equilibrium_of_a_narrow_kernel():
    # One Gaussian term gives the steady state y = 2 for u = 2. Far from its centre the formula
    # equals its bias, which is also the training mean.
    model = make_scalar_model(Gaussian(0.2), [[2.0, 2.0]], [2.0], [0, 0], [1, 1])
    baseline = make_scalar_model(Gaussian(), np.empty((0, 2)), [], [0.5, 0.5], [1, 1])
    assert model.simulate([2.0])[0] == pytest.approx([0], abs=1e-9)
    model = replace(model, baseline=baseline)
    assert model.simulate([2.0])[0] == pytest.approx([2])
    with pytest.warns(UserWarning, match="several") as caught:
        assert sid.steady_state(model, 2).y == pytest.approx([2])
        assert sid.to_control(model, 2).y0 == pytest.approx([2])
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize("u", [0.0, np.arctanh(0.5)])
def test_integrator_requires_history_and_has_an_equilibrium_input(u):
    with pytest.raises(sid.SteadyStateError, match=r"integrating.*history"):
        make_integrator_model().simulate([u])
    with pytest.raises(sid.SteadyStateError, match="y="):
        sid.steady_state(make_integrator_model(), u)
    with pytest.raises(sid.SteadyStateError, match="integrating"):
        sid.static_curve(make_integrator_model(), [u])
    assert sid.steady_state(make_integrator_model(), y=2).u == pytest.approx([np.arctanh(0.5)])


def test_an_output_beyond_saturation_has_no_input():
    model = make_integrator_model()
    saturating = replace(model, expansions=(replace(model.expansions[0], linear=[0.5, 0]),))
    with pytest.raises(sid.SteadyStateError, match="no isolated steady state for y = 2"):
        sid.steady_state(saturating, y=2)


def test_the_static_curve_of_a_fold_has_three_branches():
    branches = sid.static_curve(make_bistable_model()).branches
    assert [branch.stable for branch in branches] == [True, False, True]
    for branch in branches:
        y = branch.y[:, 0]
        np.testing.assert_allclose(branch.u, y - np.tanh(2 * y), atol=1e-10)
        assert ((2 / np.cosh(2 * y) ** 2 < 1) == branch.stable).all()
    assert (branches[0].u[0], branches[2].u[-1]) == (-3, 3)


def test_the_static_curve_keeps_the_other_inputs_constant():
    model = ZOO["coupled"]
    curve = sid.static_curve(model, np.linspace(-1, 1, 300), input="steam", held={"feed": 0.5})
    (branch,) = curve.branches
    assert (curve.input, curve.held, len(branch.u)) == ("steam", {"feed": 0.5, "spare": 0.0}, 300)
    np.testing.assert_allclose(branch.y[-1], sid.steady_state(model, [0.5, 0, 1]).y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "fixed by 2"),
        ({"u": [1, 2]}, "one finite number for each"),
        ({"u": [1, 2, np.nan]}, "finite"),
        ({"u": {"fed": 1}}, "'fed'"),
        ({"u": [1, 2, 3], "y": [0, 0]}, "4 are given"),
    ],
)
def test_invalid_steady_state_arguments_raise_parameter_error(arguments, message):
    with pytest.raises(sid.ParameterError, match=message):
        sid.steady_state(ZOO["coupled"], **arguments)
