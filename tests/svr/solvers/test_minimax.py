import numpy as np
import pytest

import sysid_sparse as sid
from support.solver_cases import (
    EXTREME_C_EXPONENTS,
    KINDS,
    compute_reference_gram,
    make_smooth_data,
    make_solver_case,
)
from sysid_sparse.kernels.functions import Gaussian, Linear
from sysid_sparse.svr.solvers import checks, formulations, minimax
from sysid_sparse.svr.solvers.minimax import solve_minimax, solve_with_max_error


def compute_objectives(kernel, X, y, C, solution):
    """Return the primal and the dual objective, computed with NumPy for y scaled to ±1."""
    offset, scale = (y.max() + y.min()) / 2, np.ptp(y) / 2
    y = (y - offset) / scale
    c = solution.coefficients / scale
    bias = (solution.bias - offset) / scale
    fitted = compute_reference_gram(kernel, X, X[solution.support]) @ c
    squared_w_norm = c @ fitted[solution.support]
    half_width = np.abs(y - fitted - bias).max()
    assert abs(c.sum()) <= 1e-9 * np.abs(c).sum()
    dual = y[solution.support] @ c - squared_w_norm / 2 - np.abs(c).sum() ** 2 / (2 * C)
    return (squared_w_norm + C * half_width**2) / 2, dual


def assert_optimal(kernel, X, y, C, solution):
    primal, dual = compute_objectives(kernel, X, y, C, solution)
    assert solution.duality_gap <= 1e-5 and primal == pytest.approx(dual, rel=1e-5)


def test_two_points_match_analytic_solution():
    # f = wx gives λ = 1 − w, and ½w² + (C/2)(1 − w)² is minimal at w = C / (1 + C).
    solution = solve_minimax(Linear(), np.array([[-1.0], [1.0]]), np.array([4.0, 6.0]), C=3)
    assert solution.coefficients == pytest.approx([-3 / 8, 3 / 8])
    assert (solution.bias, solution.max_error) == pytest.approx((5, 1 / 4))


@pytest.mark.parametrize("kind", KINDS)
def test_objective_is_no_worse_than_cvxpy(kind):
    for seed in range(5):
        kernel, X, y, C, _ = make_solver_case(kind, seed)
        objective, _ = compute_objectives(kernel, X, y, C, solve_minimax(kernel, X, y, C=C))
        cvxpy_solution = formulations.solve_minimax_qp(kernel, X, y, C=C)
        reference, _ = compute_objectives(kernel, X, y, C, cvxpy_solution)
        assert reference * (1 - 1e-3) <= objective <= reference * (1 + 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_solution_is_optimal_when_rows_exceed_working_set(kind):
    for seed in range(20):
        kernel, X, y, C, _ = make_solver_case(kind, seed, max_rows=400)
        assert_optimal(kernel, X, y, C, solve_minimax(kernel, X, y, C=C))


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_C_is_certified_or_raises_convergence_error(kind):
    for seed in range(6):
        kernel, X, y, C, _ = make_solver_case(kind, seed, C_exponents=EXTREME_C_EXPONENTS)
        try:
            assert solve_minimax(kernel, X, y, C=C).duality_gap <= 1e-5
        except sid.ConvergenceError as error:
            assert C > 1e6 and "Lower C" in str(error)


def test_constant_target_has_empty_support():
    solution = solve_minimax(Gaussian(), make_smooth_data(20)[0], np.full(20, 0.1), C=10)
    assert (len(solution.support), solution.bias, solution.max_error) == (0, 0.1, 0)


def test_subsampled_initialization_preserves_optimality():
    X, y = make_smooth_data(60_000)
    assert_optimal(Gaussian(), X, y, 1e4, solve_minimax(Gaussian(), X, y, C=1e4))


@pytest.mark.parametrize("kind", KINDS)
def test_warm_start_from_other_C_or_target_converges_to_optimum(kind):
    kernel, X, y, _, _ = make_solver_case(kind, 1, max_rows=300)
    solution = None
    for C, target in [(1, y), (1e4, y), (10, y), (10, y[::-1].copy())]:
        solution = solve_minimax(kernel, X, target, C=C, start=solution)
        assert_optimal(kernel, X, target, C, solution)


@pytest.mark.parametrize("kind", ["baseline", "noise-free", "grid", "large", "tiny", "polynomial"])
def test_max_error_solution_matches_equivalent_C(kind):
    kernel, X, y, C, _ = make_solver_case(kind, 2)
    penalized = solve_minimax(kernel, X, y, C=C)
    constrained = solve_with_max_error(kernel, X, y, max_error=penalized.max_error)
    residuals = constrained.compute_residuals(kernel, X, y)
    assert np.abs(residuals).max() <= penalized.max_error
    expected = penalized.compute_residuals(kernel, X, y)
    assert residuals == pytest.approx(expected, abs=1e-5 * np.ptp(y))


def test_early_termination_raises_convergence_error(monkeypatch):
    monkeypatch.setattr(minimax, "_MAX_STALLED_SCANS", 0)
    with pytest.raises(sid.ConvergenceError, match="duality gap"):
        solve_minimax(Gaussian(), *make_smooth_data(1000), C=1e3)


def test_support_size_limit_raises_parameter_error(monkeypatch):
    monkeypatch.setattr(checks.require_sparse_support, "__defaults__", (50,))
    with pytest.raises(sid.ParameterError, match="more than 50 support vectors"):
        solve_minimax(Gaussian(0.01), *make_smooth_data(300), C=1e6)
