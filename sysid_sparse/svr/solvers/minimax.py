"""L∞ support vector regression: minimise ½‖w‖² + (C/2) λ² subject to |y − f(x)| ≤ λ.

The dual is to minimise ½ cᵀKc + ‖c‖₁² / 2C − yᵀc subject to Σc = 0. An active-set method solves it
exactly on a small working set of rows. A scan of all rows then refills the working set with rows
that lie outside the tube, until there are none.
"""

from dataclasses import dataclass, replace

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.errors import ConvergenceError
from sysid_sparse.kernels.functions import Kernel
from sysid_sparse.svr.solvers.active_set import compute_tube, run_active_set
from sysid_sparse.svr.solvers.checks import (
    MAX_DUALITY_GAP,
    require_finite_kernel,
    require_semidefinite_kernel,
    require_small_gap,
    require_sparse_support,
)
from sysid_sparse.svr.solvers.solution import Solution, compute_midrange
from sysid_sparse.svr.solvers.working_set import select_violators

_MAX_STALLED_SCANS = 3  # consecutive scans without a better dual objective
_MAX_WELL_CONDITIONED_C = 1e9  # for |K| ≤ 1
# A larger problem is scanned less often: between scans it is solved on a subset of its rows.
_MAX_DIRECT_ROWS = 6_000
_SUBSAMPLING_FACTOR = 8
# The number of rows that enter the working set at once.
_MIN_BATCH_SIZE = 128
_MAX_BATCH_SIZE = 500


@dataclass(frozen=True, kw_only=True)
class MinimaxSolution(Solution):
    """A solution with its λ, `max_error`.

    `candidate_rows` are inactive rows near the edge of the tube. A warm start puts them in its
    first working set.
    """

    max_error: float
    candidate_rows: Ints


def solve_minimax(
    kernel: Kernel, points: Floats, y: Floats, *, C: float, start: Solution | None = None
) -> MinimaxSolution:
    """Return the certified optimum for finite float64 `points` (rows, features) and `y` (rows,).

    `start` is a warm start: a solution on the same rows, such as that for a neighbouring `C`.
    """
    solution = _solve_dual(kernel, points, y, inverse_C=1 / C, max_error=0.0, start=start)
    require_small_gap(solution.duality_gap)
    return solution


def solve_with_max_error(
    kernel: Kernel, points: Floats, y: Floats, *, max_error: float, start: Solution | None = None
) -> MinimaxSolution:
    """Return the f that minimises ‖w‖ subject to |y − f(x)| ≤ `max_error` on every row."""
    solution = _solve_dual(kernel, points, y, inverse_C=0.0, max_error=max_error, start=start)
    if not solution.duality_gap <= MAX_DUALITY_GAP:
        raise ConvergenceError(_explain_infeasibility(kernel, points, y, max_error))
    return solution


def extend_warm_start(solution: Solution, new_rows: Ints, errors: Floats) -> Solution:
    """Return a warm start for the problem with `new_rows`, whose absolute errors are `errors`."""
    if not isinstance(solution, MinimaxSolution):
        return solution
    violators = new_rows[select_violators(errors - solution.max_error, _MIN_BATCH_SIZE)]
    candidate_rows = np.setdiff1d(np.append(solution.candidate_rows, violators), solution.support)
    return replace(solution, candidate_rows=candidate_rows)


def compute_minimax_gap(y: Floats, residuals: Floats, solution: Solution, C: float) -> float:
    """Return the relative duality gap of `solution`, whose coefficients must sum to zero."""
    coefficients, support = solution.coefficients, solution.support
    l1_norm = np.abs(coefficients).sum()
    half_width = np.abs(residuals).max()
    squared_w_norm = coefficients @ (y[support] - solution.bias - residuals[support])
    primal = (squared_w_norm + C * half_width**2) / 2
    # Primal minus dual, arranged as two terms that are each zero at the optimum.
    complementarity = l1_norm * half_width - coefficients @ residuals[support]
    stationarity = (C * half_width - l1_norm) ** 2 / (2 * C)
    return float(abs(complementarity + stationarity) / primal) if primal > 0 else np.inf


class _WorkingSetSolver:
    """The active set, and the outer iteration that updates it. `y` must lie in [−1, 1]."""

    def __init__(
        self, kernel: Kernel, points: Floats, y: Floats, inverse_C: float, max_error: float
    ) -> None:
        self.kernel = kernel
        self.points = points
        self.y = y
        self.inverse_C = inverse_C
        self.max_error = max_error
        self.kernel_bound = require_finite_kernel(kernel, points) or 1.0
        self.support = np.array([y.argmax(), y.argmin()])
        self.signs = np.array([1.0, -1.0])
        self.magnitudes = np.zeros(2)
        self.cholesky_factor = np.empty((0, 0))
        self.step_count = 0
        self.is_infeasible = False

    @property
    def batch_size(self) -> int:
        return min(_MIN_BATCH_SIZE + len(self.support) // 2, _MAX_BATCH_SIZE)

    def initialize_from_solution(self, start: MinimaxSolution, y_scale: float) -> None:
        """Start from the active set of `start`, whose target was not divided by `y_scale`."""
        self.support = start.support
        self.signs = np.sign(start.coefficients)
        self.magnitudes = np.abs(start.coefficients) / y_scale
        self.solve_working_set(start.candidate_rows)

    def initialize_from_subsamples(self, stride: int = _SUBSAMPLING_FACTOR) -> None:
        """Solve on ever denser subsamples of the rows, down to every `stride`-th row."""
        row_count = len(self.y)
        if row_count * _SUBSAMPLING_FACTOR > _MAX_DIRECT_ROWS * stride:
            self.initialize_from_subsamples(stride * _SUBSAMPLING_FACTOR)
            self.solve_rows(np.arange(0, row_count, stride))
        else:
            rows = np.arange(0, row_count, 1 + row_count // self.batch_size)
            is_inactive = (rows[:, None] != self.support).all(axis=1)
            self.solve_working_set(rows[is_inactive])

    def solve_working_set(self, new_rows: Ints) -> None:
        """Solve exactly on the active rows and `new_rows`."""
        rows = np.concatenate([self.support, new_rows])
        points = self.points[rows]
        size, active_count, factored_count = len(rows), len(self.support), len(self.cholesky_factor)
        active = np.arange(size)
        signs, magnitudes, upper = np.empty(size), np.empty(size), np.empty((size, size))
        signs[:active_count] = self.signs
        magnitudes[:active_count] = self.magnitudes
        upper[:factored_count, :factored_count] = self.cholesky_factor
        active_count, step_count = run_active_set(
            gram=self.kernel(points, points),
            y=self.y[rows],
            inverse_C=self.inverse_C,
            max_error=self.max_error,
            kernel_bound=self.kernel_bound,
            active=active,
            signs=signs,
            magnitudes=magnitudes,
            active_count=active_count,
            factored_count=factored_count,
            upper=upper,
            workspace=np.empty((3, size)),
            rhs=np.empty((size, 2)),
        )
        self.support = rows[active[:active_count]]
        self.signs = signs[:active_count]
        self.magnitudes = magnitudes[:active_count]
        self.cholesky_factor = upper[:active_count, :active_count]
        self.step_count += abs(step_count)
        self.is_infeasible = step_count < 0
        require_sparse_support(active_count)

    def solve_rows(self, subset: Ints | None = None) -> tuple[Floats, Floats]:
        """Refill the working set until no row of `subset` (default: all) is outside the tube.

        Return the last scan's residuals and violations, as `_scan_rows` does.
        """
        rows = None if subset is None else np.union1d(subset, self.support)
        points, y = (self.points, self.y) if rows is None else (self.points[rows], self.y[rows])
        stalled_scan_count = 0
        best_dual = -np.inf
        while True:
            support = self.support if rows is None else np.searchsorted(rows, self.support)
            residuals, violations = self._scan_rows(points, y, support)
            is_stalled = stalled_scan_count == _MAX_STALLED_SCANS
            if not violations.max() > 0 or self.is_infeasible or is_stalled:
                return residuals, violations

            dual = self._compute_dual_objective(y[support], residuals[support])
            if dual > best_dual:
                best_dual = dual
                stalled_scan_count = 0
            else:
                stalled_scan_count += 1

            is_direct = len(y) <= _MAX_DIRECT_ROWS
            max_count = self.batch_size if is_direct else len(y) // _SUBSAMPLING_FACTOR
            violators = select_violators(violations, max_count)
            if rows is not None:
                violators = rows[violators]
            if is_direct:
                self.solve_working_set(violators)
            else:
                self.solve_rows(violators)

    def _scan_rows(self, points: Floats, y: Floats, support: Ints) -> tuple[Floats, Floats]:
        """Return y − Kc, and each row's distance outside the tube (−∞ for the `support` rows)."""
        coefficients = self.signs * self.magnitudes
        residuals = self.kernel.compute_weighted_sums(points, points[support], coefficients)
        np.subtract(y, residuals, out=residuals)
        half_width, tolerance = compute_tube(
            float(self.magnitudes.sum()), self.inverse_C, self.max_error, self.kernel_bound
        )
        bias = (residuals[support] - half_width * self.signs).sum() / len(support)
        violations = residuals - bias
        np.abs(violations, out=violations)
        violations -= half_width + 2 * tolerance
        violations[support] = -np.inf
        return residuals, violations

    def _compute_dual_objective(self, active_y: Floats, active_residuals: Floats) -> float:
        """Return the dual objective, as a maximand, from y and y − Kc on the active rows."""
        l1_norm = float(self.magnitudes.sum())
        quadratic_part = (self.signs * self.magnitudes) @ (active_y + active_residuals) / 2
        return float(quadratic_part - l1_norm * (self.max_error + self.inverse_C * l1_norm / 2))


def _solve_dual(
    kernel: Kernel,
    points: Floats,
    y: Floats,
    *,
    inverse_C: float,
    max_error: float,
    start: Solution | None,
) -> MinimaxSolution:
    """Solve for `inverse_C` or `max_error`, whichever is nonzero. The caller checks the gap."""
    require_semidefinite_kernel(kernel)
    offset, scale = compute_midrange(y)
    if scale <= max_error:
        no_rows = np.empty(0, np.int64)
        return MinimaxSolution(
            no_rows, np.empty(0), offset, max_error=scale, candidate_rows=no_rows
        )
    y = (y - offset) / scale
    max_error = max_error / scale
    solver = _WorkingSetSolver(kernel, points, y, inverse_C, max_error)
    if isinstance(start, MinimaxSolution) and len(start.support):
        solver.initialize_from_solution(start, scale)
    else:
        solver.initialize_from_subsamples()
    residuals, violations = solver.solve_rows()

    coefficients = solver.signs * solver.magnitudes
    l1_norm = solver.magnitudes.sum()
    bias, achieved_error = compute_midrange(residuals)
    duality_gap = np.inf
    if inverse_C or (achieved_error <= max_error and l1_norm > 0):
        # A fixed `max_error` has the same solution as the C whose optimum has that λ.
        C = 1 / inverse_C if inverse_C else l1_norm / achieved_error
        solution = Solution(solver.support, coefficients, bias)
        duality_gap = compute_minimax_gap(y, residuals - bias, solution, C)
    return MinimaxSolution(
        solver.support,
        coefficients,
        bias,
        duality_gap=duality_gap,
        iteration_count=solver.step_count,
        max_error=scale * achieved_error,
        candidate_rows=select_violators(violations, solver.batch_size),
    ).unscale_target(offset, scale)


def _explain_infeasibility(kernel: Kernel, points: Floats, y: Floats, max_error: float) -> str:
    """Return the error message for a `max_error` that no model satisfies.

    It quotes ratios to `max_error`, since the caller may have rescaled the user's values.
    """
    duplicate_groups = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    group_minima = np.full(duplicate_groups.max() + 1, np.inf)
    np.minimum.at(group_minima, duplicate_groups, y)
    ratio = ((y - group_minima[duplicate_groups]) / (2 * max_error)).max()
    if ratio > 1:
        return (
            "max_error is infeasible: some rows have the same features, but targets that differ "
            f"by {2 * ratio:.3g} times max_error. Raise max_error at least {ratio:.3g}-fold, or "
            "add a feature that distinguishes those rows."
        )
    inverse_C = (require_finite_kernel(kernel, points) or 1.0) / _MAX_WELL_CONDITIONED_C
    closest = _solve_dual(kernel, points, y, inverse_C=inverse_C, max_error=0.0, start=None)
    return (
        f"max_error is infeasible for this {kernel.name} kernel in double precision: the smallest "
        f"error achieved is {closest.max_error / max_error:.3g} times max_error. Raise max_error "
        "above the noise and any outliers, or use a more flexible kernel, such as a smaller sigma."
    )
