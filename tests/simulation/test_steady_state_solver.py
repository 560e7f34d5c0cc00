"""The steady-state solver, compared with long runs, `scipy.optimize` and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

import sysid_sparse as sid
from support.hidden_models import (
    HIDDEN_SIGNAL_MODELS,
    build_from_definitions,
    define_linear,
    define_tanh,
)
from support.model_zoo import ZOO, make_integrator_model, make_random_model
from sysid_sparse.kernels.parameter_layout import ParameterOffsets
from sysid_sparse.model.narx_model import get_system
from sysid_sparse.simulation.partials import ParameterLayout
from sysid_sparse.simulation.recursion import simulate_rows
from sysid_sparse.simulation.steady_state.roots import get_static_equations
from sysid_sparse.simulation.steady_state.scales import get_center_and_span
from sysid_sparse.simulation.steady_state.solver import StaticEquations

_MODELS = {
    **{name: ZOO[name] for name in ZOO if name not in ("offset", "tiny")},
    **HIDDEN_SIGNAL_MODELS,
    "linear_loop": build_from_definitions(
        {
            "a": define_linear(0.1, b={1: -0.5}, u={1: 0.7}),
            "b": define_linear(a={0: 0.4}, b={1: 0.6}, y={2: 0.1}),
            "y": define_tanh("b", 0.9),
        }
    ),
}
PLANTS = {name: get_system(model).plant for name, model in _MODELS.items()}


def draw_values(plant, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, (3, plant.column_count))


def solve_with_scipy(plant, guess):
    """Return every signal in a steady state for the inputs in `guess`, without a `Program`."""
    columns = list(plant.equations)
    values = guess.copy()

    def compute_residuals(unknowns):
        values[columns] = unknowns
        return [
            equation.expansion(values[None, list(equation.regressors.columns)])[0] - values[column]
            for column, equation in plant.equations.items()
        ]

    solution = optimize.root(compute_residuals, guess[columns], tol=1e-13)
    assert np.abs(compute_residuals(solution.x)).max() < 1e-12
    return values


def solve_all_signals(equations, guesses):
    points, is_root, is_isolated = equations.solve_newton(
        equations.to_points(guesses), equations.implicit_columns, trust_radii=1.0
    )
    assert is_root.all() and is_isolated.all()
    return points


@pytest.mark.parametrize("name", PLANTS)
def test_roots_match_scipy_and_a_long_run(name):
    plant = PLANTS[name]
    guesses = draw_values(plant)
    equations = get_static_equations(plant)
    values = equations.to_values(solve_all_signals(equations, guesses))
    for guess, actual in zip(guesses, values, strict=True):
        table = np.tile(guess, (3000, 1))
        limits = np.full(plant.column_count, np.inf)
        simulate_rows(plant.program, limits, table, plant.max_lag, len(table))
        np.testing.assert_allclose(actual, table[-1], atol=1e-10)
        np.testing.assert_allclose(actual, solve_with_scipy(plant, guess), atol=1e-10)


@pytest.mark.parametrize("name", PLANTS)
def test_jacobian_matches_finite_differences(name):
    plant = PLANTS[name]
    equations = get_static_equations(plant)
    points = equations.to_points(draw_values(plant))
    columns = sorted({*range(plant.measured_count), *equations.implicit_columns})
    expected = [
        (equations.evaluate_points(points + step) - equations.evaluate_points(points - step)) / 2e-6
        for step in 1e-6 * np.eye(plant.column_count)[columns]
    ]
    actual = equations.compute_jacobian(points, columns)
    np.testing.assert_allclose(actual, np.stack(expected, axis=2), atol=1e-7)


@pytest.mark.parametrize("name", ["coupled", "hammerstein_wiener", "linear_loop"])
def test_sensitivities_match_finite_differences(name):
    plant = PLANTS[name]
    expansions = plant.expansions
    equations = get_static_equations(plant)
    guesses = draw_values(plant)
    # Each equation has two parameters: its bias, and a shift of all its linear coefficients.
    layout = ParameterLayout.from_program(plant.program, max_feature_count=1)
    for i, expansion in enumerate(expansions):
        basis = np.ones((1, expansion.n_features))
        offsets = ParameterOffsets(bias=2 * i, linear=2 * i + 1)
        layout.set_free_parameters(i, basis, expansion.n_terms, offsets)

    def solve_perturbed(theta):
        perturbed = plant.replace_expansions(
            [
                replace(expansion, bias=expansion.bias + bias, linear=expansion.linear + shift)
                for expansion, (bias, shift) in zip(expansions, theta.reshape(-1, 2), strict=True)
            ]
        )
        return np.array([solve_with_scipy(perturbed, guess) for guess in guesses])

    steps = 1e-6 * np.eye(2 * len(expansions))
    expected = np.stack([solve_perturbed(h) - solve_perturbed(-h) for h in steps], axis=2) / 2e-6
    roots = solve_all_signals(equations, guesses)
    actual = equations.compute_sensitivities(roots, layout, len(steps))
    _, span = get_center_and_span(plant)
    np.testing.assert_allclose(actual * span[:, None], expected, rtol=1e-5, atol=1e-6)


def test_large_offset_does_not_reduce_precision():
    def solve_at_level(level):
        model = make_random_model(sid.Lags(2, 2), level=level)
        # These constants are exact at both levels.
        expansion = replace(model.expansions[0], bias=level + 0.125, offset=np.full(4, level))
        plant = get_system(replace(model, expansions=(expansion,)))
        return solve_all_signals(get_static_equations(plant), np.array([[0.0, 0.5]]) + level)

    np.testing.assert_allclose(solve_at_level(2.0**40), solve_at_level(0.0), rtol=0, atol=1e-14)


def test_integrator_has_a_root_only_with_a_leak():
    program = get_system(make_integrator_model()).program
    starts = np.array([[0.0, 1.0]])
    equations = StaticEquations.from_program(program, 2, implicit_columns=[0])
    assert not equations.solve_newton(starts, [0], np.inf).is_root.any()

    leaky = StaticEquations.from_program(program, 2, implicit_columns=[0], leak=1e-3)
    points, is_root, _ = leaky.solve_newton(starts, [0], np.inf)
    assert is_root.all()
    assert points[0, 0] == pytest.approx((np.tanh(1) - 0.5) / 1e-3)
