"""Least-squares support vector regression: minimise ½‖w‖² + (C/2) Σ r², where r = y − f(x)."""

import numpy as np
from scipy.linalg import blas, cho_factor, cho_solve, lapack

from sysid_sparse._runtime.blas_threads import limit_blas_threads
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.kernels.functions import Kernel
from sysid_sparse.svr.solvers.checks import (
    require_finite_kernel,
    require_semidefinite_kernel,
    require_small_gap,
)
from sysid_sparse.svr.solvers.low_rank import compute_partial_cholesky
from sysid_sparse.svr.solvers.solution import Solution, compute_midrange, make_constant_solution

_MIN_LOW_RANK_ROWS = 1_000  # with fewer rows, the dense factorisation is always faster
_MAX_LOW_RANK_C = 1e7  # for |K| ≤ 1
# Each refinement step multiplies the error by at most C‖E‖ ≤ C trace(E), where E = K − FᵀF.
_TARGET_CONTRACTION = 0.1
_MAX_CONTRACTION = 0.5
_MAX_REFINEMENT_STEPS = 12
# On the residual of the linear system; the second is relative to ‖c‖₁.
_ABSOLUTE_TOLERANCE = 1e-11
_RELATIVE_TOLERANCE = 1e-15


def solve_least_squares(kernel: Kernel, points: Floats, y: Floats, *, C: float) -> Solution:
    """Solve (K + I/C) c + b = y with Σc = 0. Every row is a support vector."""
    require_semidefinite_kernel(kernel)
    offset, scale = compute_midrange(y)
    if not scale:
        return make_constant_solution(offset)
    y = (y - offset) / scale
    kernel_bound = require_finite_kernel(kernel, points)
    solution = None
    if C * kernel_bound < _MAX_LOW_RANK_C and len(y) >= _MIN_LOW_RANK_ROWS:
        solution = _solve_low_rank(kernel, points, y, C)
    if solution is None:
        with limit_blas_threads(multiply_add_count=len(y) ** 3 / 6):
            solution = _solve_dense(kernel, points, y, C)
    require_small_gap(solution.duality_gap)
    return solution.unscale_target(offset, scale)


def _solve_dense(kernel: Kernel, points: Floats, y: Floats, C: float) -> Solution:
    """Solve by a Cholesky factorisation of the whole matrix K + I/C."""
    # The transpose is the same matrix in Fortran order, so LAPACK factors it in place.
    matrix = kernel(points, points).T
    kernel_diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, kernel_diagonal + 1 / C)
    rhs = np.column_stack([y, np.ones(len(y))])
    _, solutions, error_code = lapack.dposv(matrix, rhs, lower=True, overwrite_a=True)
    if error_code:
        require_small_gap(np.inf)
    coefficients, bias = _eliminate_bias(solutions[:, 0], solutions[:, 1])
    np.fill_diagonal(matrix, kernel_diagonal)  # the upper triangle is still that of K
    kernel_sums = blas.dsymv(1, matrix, coefficients, lower=False)
    return _build_solution(y, C, coefficients, bias, kernel_sums)


@limit_blas_threads()
def _solve_low_rank(kernel: Kernel, points: Floats, y: Floats, C: float) -> Solution | None:
    """Solve by iterative refinement on a low-rank approximation of K; None if that fails."""
    factor, error_diagonal = compute_partial_cholesky(
        kernel, points, tolerance=_TARGET_CONTRACTION / (C * len(y)), max_rank=len(y) // 4
    )
    if C * error_diagonal.sum() > _MAX_CONTRACTION:
        return None
    capacitance_factor = cho_factor(factor @ factor.T + np.eye(len(factor)) / C)

    def apply_inverse(vector: Floats) -> Floats:
        """Return (FᵀF + I/C)⁻¹ vector, by the Woodbury identity."""
        return C * (vector - cho_solve(capacitance_factor, factor @ vector) @ factor)

    ones_solution = apply_inverse(np.ones(len(y)))
    coefficients, bias = np.zeros(len(y)), 0.0
    system_residual = y
    for _ in range(_MAX_REFINEMENT_STEPS):
        coefficient_step, bias_step = _eliminate_bias(apply_inverse(system_residual), ones_solution)
        coefficients = coefficients + coefficient_step
        bias += bias_step
        kernel_sums = kernel.compute_weighted_sums(points, points, coefficients)
        system_residual = y - kernel_sums - bias - coefficients / C
        tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * np.abs(coefficients).sum()
        if np.abs(system_residual).max() < tolerance:
            return _build_solution(y, C, coefficients, bias, kernel_sums)
    return None


def _eliminate_bias(target_solution: Floats, ones_solution: Floats) -> tuple[Floats, float]:
    """Return c with Σc = 0, and b, from (K + I/C)⁻¹ y and (K + I/C)⁻¹ 1."""
    bias = float(target_solution.sum() / ones_solution.sum())
    return target_solution - bias * ones_solution, bias


def _build_solution(
    y: Floats, C: float, coefficients: Floats, bias: float, kernel_sums: Floats
) -> Solution:
    """Return the solution with its relative duality gap. `kernel_sums` is Kc."""
    residuals = y - kernel_sums - bias
    system_residual = residuals - coefficients / C
    twice_primal = coefficients @ kernel_sums + C * (residuals @ residuals)
    duality_gap = float(abs(C * (system_residual @ system_residual) / twice_primal))
    return Solution(np.arange(len(y)), coefficients, bias, duality_gap, iteration_count=1)
