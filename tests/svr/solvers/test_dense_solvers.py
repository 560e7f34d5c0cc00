import numpy as np
import pytest

import sysid_sparse as sid
from support.solver_cases import KINDS, compute_reference_gram, make_smooth_data, make_solver_case
from sysid_sparse.kernels.functions import Gaussian, Linear, Polynomial
from sysid_sparse.svr.solvers import least_squares
from sysid_sparse.svr.solvers.least_squares import solve_least_squares
from sysid_sparse.svr.solvers.low_rank import compute_partial_cholesky
from sysid_sparse.svr.solvers.relevance import solve_relevance


def compute_reference_residuals(kernel, X, y, C):
    """Return the residuals c/C of the KKT system [[K + I/C, 1], [1ᵀ, 0]] (c, b) = (y, 0)."""
    regularized_gram = compute_reference_gram(kernel, X, X) + np.eye(len(y)) / C
    matrix = np.pad(regularized_gram, (0, 1), constant_values=1)
    matrix[-1, -1] = 0
    return np.linalg.solve(matrix, np.append(y - y.mean(), 0))[:-1] / C


@pytest.mark.parametrize("kind", KINDS)
def test_least_squares_solves_kkt_system(kind):
    for seed in range(5):
        kernel, X, y, C, _ = make_solver_case(kind, seed)
        residuals = solve_least_squares(kernel, X, y, C=C).compute_residuals(kernel, X, y)
        expected = compute_reference_residuals(kernel, X, y, C)
        assert residuals == pytest.approx(expected, abs=1e-6 * np.ptp(y))


@pytest.mark.parametrize(
    ("kernel", "unused_function"),
    [
        (Gaussian(2), "_solve_dense"),
        (Polynomial(), "_solve_dense"),
        (Gaussian(0.1), "cho_factor"),
    ],
)
def test_least_squares_uses_low_rank_solver_only_for_low_rank_kernel(
    kernel, unused_function, monkeypatch
):
    monkeypatch.setattr(least_squares, "_MIN_LOW_RANK_ROWS", 100)
    monkeypatch.delattr(least_squares, unused_function)
    X, y = make_smooth_data(400, features=2)
    residuals = solve_least_squares(kernel, X, y, C=100).compute_residuals(kernel, X, y)
    assert residuals == pytest.approx(compute_reference_residuals(kernel, X, y, 100), abs=1e-9)


def test_ill_conditioned_least_squares_raises_convergence_error():
    with pytest.raises(sid.ConvergenceError, match="Lower C"):
        solve_least_squares(Gaussian(100), *make_smooth_data(100), C=1e18)


@pytest.mark.parametrize("kernel", [Gaussian(2), Gaussian(0.2), Linear(), Polynomial()], ids=repr)
def test_partial_cholesky_error_is_bounded_by_error_diagonal(kernel):
    X, _ = make_smooth_data(300)
    factor, error_diagonal = compute_partial_cholesky(kernel, X, tolerance=1e-6, max_rank=150)
    error = np.abs(compute_reference_gram(kernel, X, X) - factor.T @ factor)
    assert (error <= np.sqrt(np.outer(error_diagonal, error_diagonal)) + 1e-12).all()
    assert error_diagonal.max() <= 1e-6 or len(factor) == 150


@pytest.mark.parametrize("seed", range(3))
def test_rvm_solution_is_stationary_point_of_evidence(seed):
    X, y = make_smooth_data(200, features=2, noise=0.2, seed=seed)
    solution, noise = solve_relevance(Gaussian(0.5), X, y, max_iter=10_000)
    c = solution.coefficients
    residuals = solution.compute_residuals(Gaussian(0.5), X, y)
    design = compute_reference_gram(Gaussian(0.5), X, X[solution.support])
    design -= design.mean(axis=0)
    # The posterior mean determines the prior precisions: a fixed point of MacKay's updates.
    precisions = design.T @ residuals / (noise**2 * c)
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.diag(precisions))
    effective_parameters = 1 - precisions * covariance.diagonal()
    assert precisions * c**2 == pytest.approx(effective_parameters, abs=0.07)
    residual_dof = 199 - effective_parameters.sum()
    assert noise**2 == pytest.approx(residuals @ residuals / residual_dof, rel=0.01)
    assert len(c) < 20 and noise == pytest.approx(0.2 / np.sqrt(3), rel=0.15)


@pytest.mark.parametrize("kind", KINDS)
def test_rvm_training_error_is_at_most_target_std(kind):
    for seed in range(10):
        kernel, X, y, _, _ = make_solver_case(kind, seed)
        solution, _ = solve_relevance(kernel, X, y, max_iter=100_000)
        rmse = np.sqrt(np.mean(solution.compute_residuals(kernel, X, y) ** 2))
        assert rmse <= y.std() * (1 + 1e-9)
