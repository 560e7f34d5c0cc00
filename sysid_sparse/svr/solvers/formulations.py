"""The papers' problems as they state them, in cvxpy: slow and dense, but easy to verify."""

import warnings

import cvxpy as cp
import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import ConvergenceError
from sysid_sparse.kernels.functions import Kernel
from sysid_sparse.svr.solvers.checks import require_semidefinite_kernel
from sysid_sparse.svr.solvers.l1 import compute_l1_scaling
from sysid_sparse.svr.solvers.minimax import compute_minimax_gap
from sysid_sparse.svr.solvers.solution import Solution, compute_midrange, make_constant_solution
from sysid_sparse.svr.solvers.vertex import L1Problem

_CLARABEL_OPTIONS = {
    "solver": cp.CLARABEL,
    "tol_gap_abs": 1e-12,
    "tol_gap_rel": 1e-12,
    "tol_feas": 1e-12,
}
_HIGHS_OPTIONS = {
    "solver": cp.HIGHS,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}
# An interior-point method satisfies a constraint only approximately, so `max_error` is tightened.
_RELATIVE_ERROR_MARGIN = 1e-7
# It also leaves tiny coefficients on rows that are not support vectors. These are pruned with the
# first threshold, relative to the largest coefficient, that keeps the gap below the limit.
_PRUNING_THRESHOLDS = (1e-5, 1e-7, 1e-9, 0.0)
_MAX_PRUNED_GAP = 1e-7


def solve_minimax_qp(
    kernel: Kernel, points: Floats, y: Floats, *, C: float = np.inf, max_error: float = 0.0
) -> Solution:
    """Solve the dual of L∞ regression, for `C` or `max_error`. The caller checks the gap."""
    require_semidefinite_kernel(kernel)
    offset, scale = compute_midrange(y)
    if scale <= max_error:
        return make_constant_solution(offset)
    y = (y - offset) / scale
    K = kernel(points, points)
    half_width = (1 - _RELATIVE_ERROR_MARGIN) * max_error / scale

    # alpha and beta are the dual variables of y − f ≤ λ and of f − y ≤ λ.
    alpha, beta = cp.Variable(len(y), nonneg=True), cp.Variable(len(y), nonneg=True)
    c = cp.Variable(len(y))
    l1_norm = cp.sum(alpha + beta)
    tube_term = half_width * l1_norm if max_error else cp.square(l1_norm) / (2 * C)
    objective = cp.quad_form(c, cp.psd_wrap(K)) / 2 + tube_term - y @ c
    problem = cp.Problem(cp.Minimize(objective), [c == alpha - beta, cp.sum(c) == 0])
    iteration_count = _solve_problem(problem, **_CLARABEL_OPTIONS)

    dense_coefficients = np.asarray(c.value)
    magnitudes = np.abs(dense_coefficients)
    for threshold in _PRUNING_THRESHOLDS:
        support = np.flatnonzero(magnitudes > threshold * magnitudes.max())
        coefficients = dense_coefficients[support] - dense_coefficients[support].mean()
        residuals = y - K[:, support] @ coefficients
        bias, achieved_error = compute_midrange(residuals)
        equivalent_C = np.abs(coefficients).sum() / achieved_error if max_error else C
        pruned = Solution(support, coefficients, bias)
        duality_gap = compute_minimax_gap(y, residuals - bias, pruned, equivalent_C)
        if max_error and achieved_error * scale > max_error:
            duality_gap = np.inf
        if duality_gap < _MAX_PRUNED_GAP:
            break
    solution = Solution(support, coefficients, bias, duality_gap, iteration_count)
    return solution.unscale_target(offset, scale)


def solve_l1_lp(
    kernel: Kernel,
    points: Floats,
    y: Floats,
    *,
    C: float,
    epsilon: float,
    fit_intercept: bool = True,
) -> Solution:
    """Solve the linear programme of L1 kernel regression. The caller checks the gap."""
    offset, scale = compute_l1_scaling(y, fit_intercept)
    if not scale:
        return make_constant_solution(offset)
    y = (y - offset) / scale
    epsilon = epsilon / scale
    K = kernel(points, points)

    # c = c_plus − c_minus. At the optimum, error = |residual| and excess = max(error − ε, 0).
    c_plus, c_minus, error, excess = (cp.Variable(len(y), nonneg=True) for _ in range(4))
    residual = cp.Variable(len(y))
    b = cp.Variable() if fit_intercept else cp.Constant(0.0)
    model_constraint = K @ (c_plus - c_minus) + b + residual == y
    problem = cp.Problem(
        cp.Minimize(cp.sum(c_plus + c_minus) + cp.sum(error) + C * cp.sum(excess)),
        [
            model_constraint,
            residual <= error,
            -residual <= error,
            residual <= epsilon + excess,
            -residual <= epsilon + excess,
        ],
    )
    iteration_count = _solve_problem(problem, **_HIGHS_OPTIONS)

    coefficients = np.asarray((c_plus - c_minus).value)
    bias = np.asarray(b.value).item()
    duals = -np.asarray(model_constraint.dual_value)
    l1_problem = L1Problem(kernel, points, C, epsilon, bias_count=int(fit_intercept))
    lower_bound = l1_problem.compute_lower_bound(y, duals, np.abs(K @ duals).max())
    objective = l1_problem.compute_objective(coefficients, y - K @ coefficients - bias)
    duality_gap = abs(1 - lower_bound / objective)
    solution = Solution(np.arange(len(y)), coefficients, bias, duality_gap, iteration_count)
    return solution.unscale_target(offset, scale)


def _solve_problem(problem: cp.Problem, **options: object) -> int:
    """Solve `problem`, and return the number of iterations."""
    try:
        with warnings.catch_warnings():
            # The caller computes the duality gap itself.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(**options)
        status = problem.status
    except (cp.SolverError, ValueError):
        status = "solver error"
    if status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise ConvergenceError(
            f"cvxpy found no solution (status: {status}). Use solver='exact', or lower C."
        )
    return problem.solver_stats.num_iters or 0
