"""L1 kernel regression: minimise ‖c‖₁ + Σ|r| + C Σ max(|r| − ε, 0), where r = y − Kc − b.

The dual is to maximise yᵀv − ε Σ max(|v| − 1, 0) subject to |v| ≤ 1 + C, |Kv| ≤ 1 and Σv = 0.
The solver uses column generation: a simplex method runs on a pool of candidate centres, and a scan
of the *prices* Kv refills the pool with centres of negative reduced cost, 1 − |Kv|. The last scan
certifies the optimum.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sysid_sparse._runtime.blas_threads import limit_blas_threads
from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.kernels.functions import Kernel
from sysid_sparse.svr.solvers.checks import (
    MAX_DUALITY_GAP,
    MAX_SUPPORT_SIZE,
    require_finite_kernel,
    require_small_gap,
    require_sparse_support,
)
from sysid_sparse.svr.solvers.low_rank import RELATIVE_FACTOR_ERROR, compute_partial_cholesky
from sysid_sparse.svr.solvers.pricing import IncrementalPricing, PriceCache
from sysid_sparse.svr.solvers.solution import MACHINE_EPSILON, Solution, make_constant_solution
from sysid_sparse.svr.solvers.vertex import L1Problem, SimplexBasis, Vertex
from sysid_sparse.svr.solvers.working_set import select_violators

_MAX_SCANS = 400
_MAX_STALLED_SCANS = 3  # consecutive scans without a better objective
_MAX_COLUMN_ENTRIES = 250_000_000  # rows times support vectors
_MIN_ENTERING_CANDIDATES = 96  # that a scan adds to the pool
_REDUCED_COST_TOLERANCE = 1e-10

# Relative duality gaps at which the scans stop.
_TARGET_GAP = 1e-9
_INITIALIZATION_GAP = 1e-2
_MAX_ROUNDING_GAP = 1e-6  # the limit of the allowance for rounding error

# Degenerate vertices, as from a quantised sensor, would let the simplex cycle. A random
# perturbation of y breaks the ties. These are its amplitudes, for y in [−1, 1].
_INITIAL_PERTURBATION = 1e-9
_FALLBACK_PERTURBATIONS = (3e-8, 1e-6)
_MIN_PERTURBATION = 1e-14

# A larger problem starts from the solution on a subsample of its rows, and screens the centres.
_MAX_DIRECT_ROWS = 6_000
_SUBSAMPLING_FACTOR = 4
_MAX_SCREENING_RANK = 500
_TARGET_PRICE_ERROR = 0.02
_MAX_USEFUL_PRICE_ERROR = 0.5  # with a larger median error, every possible violator is added


@dataclass(frozen=True, kw_only=True)
class L1Solution(Solution):
    """A solution with its dual variables, and the basis and prices that a warm start needs."""

    basis: SimplexBasis
    has_tube: bool
    duals: Floats
    price_cache: PriceCache


class _PricingScan(NamedTuple):
    """The dual variables v of a vertex, and the prices of the candidate centres."""

    duals: Floats  # (rows,)
    slope_prices: Floats  # (candidates,) the inactive rows' contribution to Kv
    violations: Floats  # (candidates,) minus the reduced costs: |Kv| − 1
    rounding_error: float  # of a price
    max_price: float  # an upper bound on |Kv|


@limit_blas_threads()
def solve_l1(
    kernel: Kernel,
    points: Floats,
    y: Floats,
    *,
    C: float,
    epsilon: float,
    fit_intercept: bool = True,
    start: Solution | None = None,
) -> Solution:
    """Return the certified optimum for finite float64 `points` (rows, features) and `y` (rows,).

    `start` is a warm start: a solution for the same `kernel` and `points`, such as that for a
    neighbouring `C`.
    """
    offset, scale = compute_l1_scaling(y, fit_intercept)
    if not scale:
        return make_constant_solution(offset)
    y = (y - offset) / scale
    problem = L1Problem(
        kernel, np.array(points, order="C"), C, epsilon / scale, bias_count=int(fit_intercept)
    )
    basis, price_cache = None, None
    if isinstance(start, L1Solution) and _is_compatible_start(start, problem):
        basis, price_cache = start.basis, start.price_cache
    solution: Solution
    try:
        if len(y) <= _MAX_DIRECT_ROWS:
            basis = basis or problem.build_initial_basis(y)
            solution = _solve_restricted(problem, y, basis, np.arange(len(y)), price_cache)
        else:
            basis = basis or _build_basis_from_subsample(problem, y)
            solution = _solve_with_screening(problem, y, basis)
    except np.linalg.LinAlgError:
        solution = Solution(np.empty(0, np.int64), np.empty(0), 0.0, duality_gap=np.inf)
    require_small_gap(solution.duality_gap)
    return solution.unscale_target(offset, scale)


def compute_l1_scaling(y: Floats, fit_intercept: bool) -> tuple[float, float]:
    """Return the offset and scale that map `y` into [−1, 1] and give an equivalent problem."""
    offset = float(np.median(y)) if fit_intercept else 0.0
    return offset, float(np.abs(y - offset).max())


def _is_compatible_start(start: L1Solution, problem: L1Problem) -> bool:
    """Return whether `start` has the same breakpoints and bias column as `problem`."""
    bias_count = len(start.basis.active_rows) - len(start.basis.centers)
    return start.has_tube == bool(problem.epsilon) and bias_count == problem.bias_count


def _solve_with_screening(problem: L1Problem, y: Floats, basis: SimplexBasis) -> L1Solution:
    """Solve on a growing set of candidates, until a low-rank bound excludes all other centres."""
    solution = _solve_on_random_candidates(problem, y, basis)
    pivot_count = solution.iteration_count
    candidates = np.sort(solution.basis.centers)
    batch_size = _choose_candidate_count(len(y))
    factor, error_bounds = _build_screening_factor(problem, solution.duals)
    is_optimal_on_candidates = False
    while True:
        price_errors = error_bounds * (error_bounds @ np.abs(solution.duals))
        violation_bounds = np.abs(factor @ solution.duals @ factor) + price_errors - 1
        violation_bounds[candidates] = -np.inf
        # The optimum on the candidates is global once no other price can exceed 1.
        if is_optimal_on_candidates and not violation_bounds.max() > 0:
            return replace(solution, iteration_count=pivot_count)
        max_count = batch_size if np.median(price_errors) < _MAX_USEFUL_PRICE_ERROR else len(y)
        candidates = np.union1d(candidates, select_violators(violation_bounds, max_count))
        batch_size += batch_size // 2
        solution = _solve_restricted(problem, y, solution.basis, candidates, solution.price_cache)
        pivot_count += solution.iteration_count
        is_optimal_on_candidates = True


def _build_screening_factor(problem: L1Problem, duals: Floats) -> tuple[Floats, Floats]:
    """Return F and e with |K − FᵀF| ≤ e eᵀ, which bound all prices in time linear in the rows."""
    kernel, points = problem.kernel, problem.points
    kernel_bound = require_finite_kernel(kernel, points)
    if not kernel.positive_semidefinite:
        return np.empty((0, len(points))), np.full(len(points), np.sqrt(kernel_bound))
    tolerance = _TARGET_PRICE_ERROR / (1 + np.abs(duals).sum())
    factor, error_diagonal = compute_partial_cholesky(
        kernel, points, tolerance, _MAX_SCREENING_RANK
    )
    return factor, np.sqrt(error_diagonal + RELATIVE_FACTOR_ERROR * kernel_bound)


def _choose_candidate_count(row_count: int) -> int:
    """Return the number of candidate centres with which a large problem starts."""
    return min(500 + row_count // 16, 3000)


def _solve_on_random_candidates(problem: L1Problem, y: Floats, basis: SimplexBasis) -> L1Solution:
    """Return an approximate optimum on the centres of `basis` and a random sample of others."""
    sample = np.random.default_rng(0).choice(len(y), _choose_candidate_count(len(y)))
    candidates = np.union1d(basis.centers, sample)
    return _solve_restricted(problem, y, basis, candidates, target_gap=_INITIALIZATION_GAP)


def _build_basis_from_subsample(problem: L1Problem, y: Floats) -> SimplexBasis:
    """Return a near-optimal basis for a subsample, whose rows are weighted to represent all."""
    rows = np.random.default_rng(0).choice(len(y), len(y) // _SUBSAMPLING_FACTOR, replace=False)
    subproblem = replace(
        problem, points=problem.points[rows], row_weight=problem.row_weight * _SUBSAMPLING_FACTOR
    )
    if len(rows) > _MAX_DIRECT_ROWS:
        basis = _build_basis_from_subsample(subproblem, y[rows])
    else:
        basis = subproblem.build_initial_basis(y[rows])
    basis = _solve_on_random_candidates(subproblem, y[rows], basis).basis
    return SimplexBasis(rows[basis.centers], rows[basis.active_rows], basis.active_breakpoints)


def _solve_restricted(
    problem: L1Problem,
    y: Floats,
    basis: SimplexBasis,
    candidates: Ints,
    price_cache: PriceCache | None = None,
    target_gap: float = _TARGET_GAP,
) -> L1Solution:
    """Return the optimum, to `target_gap`, with centres restricted to the sorted `candidates`."""
    rng = np.random.default_rng(0)
    kernel_bound = require_finite_kernel(problem.kernel, problem.points)
    max_support_size = min(MAX_SUPPORT_SIZE, _MAX_COLUMN_ENTRIES // len(y))
    pricing = IncrementalPricing(problem, candidates, price_cache)
    perturbation = _INITIAL_PERTURBATION * rng.uniform(-1, 1, len(y))
    fallback_amplitudes = list(_FALLBACK_PERTURBATIONS)
    solutions: list[L1Solution] = []
    pivot_count = stalled_scan_count = 0
    best_objective = np.inf
    for remaining_scan_count in reversed(range(_MAX_SCANS)):
        perturbed_y = y + perturbation
        vertex = Vertex(problem, basis, perturbed_y)
        center_indices = np.searchsorted(candidates, basis.centers)
        scan = _price_candidates(vertex, pricing, center_indices, kernel_bound)

        objective = problem.compute_objective(vertex.coefficients, vertex.residuals)
        if objective < best_objective:
            best_objective = objective
            stalled_scan_count = 0
        else:
            stalled_scan_count += 1
        lower_bound = problem.compute_lower_bound(perturbed_y, scan.duals, scan.max_price)
        perturbed_gap = 1 - lower_bound / objective
        attainable_gap = target_gap + 16 * scan.rounding_error
        stopping_gap = min(attainable_gap, max(target_gap, _MAX_ROUNDING_GAP))

        can_continue = stalled_scan_count < _MAX_STALLED_SCANS and remaining_scan_count > 0
        if perturbed_gap > stopping_gap and can_continue:
            require_sparse_support(len(center_indices), max_support_size)
            pool = _select_pool(scan.violations, center_indices, len(y))
            tolerance = _REDUCED_COST_TOLERANCE + 2 * scan.rounding_error
            basis, new_pivot_count = vertex.improve_basis(
                candidates[pool], scan.slope_prices[pool], tolerance, rng
            )
            pivot_count += new_pivot_count
        else:
            solution = _remove_perturbation(vertex, y, scan, kernel_bound, pricing.cache)
            solutions.append(solution)
            true_gap = solution.duality_gap
            is_cycling = min(true_gap, perturbed_gap) > max(MAX_DUALITY_GAP, target_gap)
            if is_cycling and fallback_amplitudes:
                # With large coefficients, the residuals' rounding error exceeds the perturbation.
                perturbation = fallback_amplitudes.pop(0) * rng.uniform(-1, 1, len(y))
            elif true_gap > 10 * attainable_gap and np.abs(perturbation).max() > _MIN_PERTURBATION:
                # The perturbation has moved the optimum to another vertex.
                perturbation = perturbation / 100
            else:
                break
            best_objective = np.inf
            stalled_scan_count = 0
        del vertex  # its kernel columns are the largest allocation
    best = min(solutions, key=lambda solution: np.nan_to_num(solution.duality_gap, nan=np.inf))
    return replace(best, iteration_count=pivot_count)


def _price_candidates(
    vertex: Vertex, pricing: IncrementalPricing, center_indices: Ints, kernel_bound: float
) -> _PricingScan:
    """Compute the duals and prices of `vertex`, whose centres are candidates `center_indices`."""
    slope_prices = pricing.update_slope_prices(vertex.slopes)
    active_duals = np.zeros(len(vertex.slopes))
    active_duals[vertex.basis.active_rows] = vertex.solve_active_duals(slope_prices[center_indices])
    duals = vertex.slopes + active_duals
    violations = np.abs(slope_prices + pricing.compute_prices(active_duals)) - 1
    rounding_error = 2 * MACHINE_EPSILON * kernel_bound * float(np.sqrt(np.square(duals).sum()))
    max_price = 1 + violations.max() + rounding_error
    return _PricingScan(duals, slope_prices, violations, rounding_error, max_price)


def _select_pool(violations: Floats, center_indices: Ints, row_count: int) -> Ints:
    """Return the pool as candidate indices: the centres, then others with large `violations`."""
    violations = violations.copy()
    violations[center_indices] = -np.inf
    max_count = _MIN_ENTERING_CANDIDATES + len(center_indices) + row_count // 64
    return np.append(center_indices, select_violators(violations, max_count))


def _remove_perturbation(
    vertex: Vertex, y: Floats, scan: _PricingScan, kernel_bound: float, price_cache: PriceCache
) -> L1Solution:
    """Solve the basis of `vertex` for the unperturbed `y`, with the gap that `scan` certifies."""
    problem = vertex.problem
    basic_values, residuals = vertex.solve_primal(y)
    bias = basic_values[: problem.bias_count].sum()
    coefficients = basic_values[problem.bias_count :]
    objective = problem.compute_objective(coefficients, residuals)
    lower_bound = problem.compute_lower_bound(y, scan.duals, scan.max_price)
    # At a degenerate vertex a basic coefficient can be zero, up to rounding error.
    coefficients[np.abs(coefficients) * max(kernel_bound, 1) < 4 * MACHINE_EPSILON] = 0
    return L1Solution(
        vertex.basis.centers,
        coefficients,
        bias,
        duality_gap=abs(1 - lower_bound / objective),
        basis=vertex.basis,
        has_tube=bool(problem.epsilon),
        duals=scan.duals,
        price_cache=price_cache,
    )
