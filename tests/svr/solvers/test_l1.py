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
from sysid_sparse.kernels.functions import Gaussian, Linear, Polynomial, Sigmoid
from sysid_sparse.svr.solvers import formulations, l1
from sysid_sparse.svr.solvers.l1 import solve_l1


def compute_objective(kernel, X, y, C, epsilon, solution):
    fitted = compute_reference_gram(kernel, X, X[solution.support]) @ solution.coefficients
    errors = np.abs(y - solution.bias - fitted)
    return np.abs(solution.coefficients).sum() + (errors + C * (errors - epsilon).clip(0)).sum()


def assert_optimal(kernel, X, y, C, epsilon, solution):
    """Assert with NumPy that the feasible duals attain the primal objective."""
    v = solution.duals
    assert abs(v.sum()) <= 1e-9 * np.abs(v).sum()
    max_price = np.abs(compute_reference_gram(kernel, X, X) @ v).max()
    v = v / max(1, np.abs(v).max() / (1 + C), max_price)
    dual = (y - np.median(y)) @ v - epsilon * (np.abs(v) - 1).clip(0).sum()
    assert solution.duality_gap <= 1e-5
    assert compute_objective(kernel, X, y, C, epsilon, solution) == pytest.approx(dual, rel=1e-5)


def test_reproduces_paper_equation_27():
    x = np.linspace(-10, 10, 200)
    model = sid.L1SVR(100, 0.01, 2.5, fit_intercept=False).fit(x[:, None], np.sin(x) / x)
    first_half = [-0.3339, 0.4083, 0.2189, -0.8823, 0.7551]
    assert (model.support_ + 1).tolist() == [1, 30, 31, 62, 100, 101, 139, 170, 171, 200]
    assert model.dual_coef_ == pytest.approx(first_half + first_half[::-1], abs=1e-4)
    assert model.intercept_ == 0


def test_line_with_outlier_matches_analytic_solution():
    # The slope 2 needs the smallest coefficient at the largest x. The outlier has no effect.
    X = np.arange(9.0)[:, None]
    y = 2 * X[:, 0] + 1
    y[4] += 100
    solution = solve_l1(Linear(), X, y, C=1, epsilon=0)
    assert solution.support.tolist() == [8]
    assert (*solution.coefficients, solution.bias) == pytest.approx((2 / 8, 1))


@pytest.mark.parametrize("kind", KINDS)
def test_objective_is_no_worse_than_cvxpy(kind):
    for seed in range(5):
        case = make_solver_case(kind, seed, max_rows=60)
        kernel, X, y, C, epsilon = case
        options = {"C": C, "epsilon": epsilon, "fit_intercept": bool((seed + len(kind)) % 3)}
        objective = compute_objective(*case, solve_l1(kernel, X, y, **options))
        reference = compute_objective(*case, formulations.solve_l1_lp(kernel, X, y, **options))
        assert reference * (1 - 1e-3) <= objective <= reference * (1 + 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_solution_is_optimal_when_rows_exceed_pool_size(kind):
    for seed in range(10):
        kernel, X, y, C, epsilon = make_solver_case(kind, seed, max_rows=250)
        assert_optimal(kernel, X, y, C, epsilon, solve_l1(kernel, X, y, C=C, epsilon=epsilon))


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_C_is_certified_or_raises_convergence_error(kind):
    for seed in range(6):
        kernel, X, y, C, epsilon = make_solver_case(kind, seed, C_exponents=EXTREME_C_EXPONENTS)
        try:
            assert solve_l1(kernel, X, y, C=C, epsilon=epsilon).duality_gap <= 1e-5
        except sid.ConvergenceError as error:
            assert C > 1e6 and "Lower C" in str(error)


def test_degenerate_problem_converges_when_rounding_exceeds_initial_perturbation():
    kernel, X, y, _, epsilon = make_solver_case("quantised", 106, max_rows=250)
    assert_optimal(kernel, X, y, 1e6, epsilon, solve_l1(kernel, X, y, C=1e6, epsilon=epsilon))


def test_constant_target_has_empty_support():
    solution = solve_l1(Gaussian(), make_smooth_data(20)[0], np.full(20, 0.1), C=10, epsilon=0)
    assert (len(solution.support), solution.bias) == (0, 0.1)


@pytest.mark.parametrize("kernel", [Gaussian(2), Gaussian(0.3), Polynomial(), Sigmoid()], ids=repr)
def test_low_rank_screening_preserves_optimality(kernel, monkeypatch):
    monkeypatch.setattr(l1, "_MAX_DIRECT_ROWS", 150)
    monkeypatch.setattr(l1, "_MAX_SCREENING_RANK", 100)
    monkeypatch.setattr(l1, "_choose_candidate_count", lambda row_count: 40)
    X, y = make_smooth_data(800)
    assert_optimal(kernel, X, y, 10, 0.02, solve_l1(kernel, X, y, C=10, epsilon=0.02))


@pytest.mark.parametrize("kind", KINDS)
def test_warm_start_from_other_parameters_converges_to_optimum(kind):
    kernel, X, y, _, _ = make_solver_case(kind, 1)
    solution = solve_l1(kernel, X, y, C=1, epsilon=0.1 * y.std(), fit_intercept=False)
    for C, relative_epsilon in [(1, 0.1), (100, 0.1), (10, 0.3), (10, 0), (1, 0), (1, 0.1)]:
        epsilon = relative_epsilon * y.std()
        solution = solve_l1(kernel, X, y, C=C, epsilon=epsilon, start=solution)
        assert_optimal(kernel, X, y, C, epsilon, solution)


@pytest.mark.parametrize("row_count", [500, 7000])
def test_early_termination_raises_convergence_error(row_count, monkeypatch):
    monkeypatch.setattr(l1, "_MAX_SCANS", 1)
    with pytest.raises(sid.ConvergenceError, match="duality gap"):
        solve_l1(Gaussian(2), *make_smooth_data(row_count), C=100, epsilon=0.01)


def test_support_size_limit_raises_parameter_error(monkeypatch):
    monkeypatch.setattr(l1, "MAX_SUPPORT_SIZE", 50)
    with pytest.raises(sid.ParameterError, match="more than 50 support vectors"):
        solve_l1(Gaussian(0.01), *make_smooth_data(300), C=100, epsilon=0)
