"""The L1 problem, and its vertices, which are recomputed from a basis before each simplex run.

`simplex.py` defines the terms: active row, basic column, breakpoint, edge.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.kernels.functions import Kernel
from sysid_sparse.svr.solvers.simplex import (
    FIRST_RESIDUAL_SEGMENT,
    NEGATIVE_COEFFICIENT_SEGMENT,
    POSITIVE_COEFFICIENT_SEGMENT,
    WORKSPACE_ROWS,
    ZERO_COEFFICIENT_BREAKPOINT,
    ZERO_COST_SEGMENT,
    CostTable,
    Tableau,
    build_cost_table,
    run_simplex,
)

_MIN_SPARE_CAPACITY = 32  # rows by which the basis matrix can grow in one simplex run
# The pivots of one run, after which the pool is refilled and the basis matrix is refactorised.
_BASE_PIVOTS = 120
_PIVOTS_PER_BASIC_COLUMN = 6
# The steepest-edge weights are estimated from random projections of a sample of the residuals.
_SKETCH_PROJECTIONS = 16
_MIN_SKETCH_ROWS = 128
_SKETCH_COEFFICIENT_WEIGHT = 1e-3  # of the coefficients' change, relative to the residuals'


class SimplexBasis(NamedTuple):
    """The training rows that are centres, the active rows, and the breakpoint of each of these."""

    centers: Ints
    active_rows: Ints
    active_breakpoints: Ints


@dataclass(frozen=True)
class L1Problem:
    """The L1 problem without its target. `row_weight` multiplies the cost of every residual."""

    kernel: Kernel
    points: Floats
    C: float
    epsilon: float
    bias_count: int  # 1 with an intercept, else 0
    row_weight: float = 1.0

    @cached_property
    def points_t(self) -> Floats:
        return self.points.T.copy()

    @cached_property
    def costs(self) -> CostTable:
        return build_cost_table(self.C, self.epsilon, self.row_weight)

    def build_initial_basis(self, y: Floats) -> SimplexBasis:
        """Return the basis with no centres and the bias, if any, at the median of `y`."""
        median_row = np.argpartition(y, len(y) // 2)[len(y) // 2]
        zero_breakpoint = FIRST_RESIDUAL_SEGMENT + (2 if self.epsilon else 1)
        return SimplexBasis(
            centers=np.empty(0, np.int64),
            active_rows=np.full(self.bias_count, median_row),
            active_breakpoints=np.full(self.bias_count, zero_breakpoint),
        )

    def compute_objective(self, coefficients: Floats, residuals: Floats) -> float:
        """Return the primal objective."""
        errors = np.abs(residuals)
        loss = errors.sum() + self.C * np.maximum(errors - self.epsilon, 0).sum()
        return float(np.abs(coefficients).sum() + self.row_weight * loss)

    def compute_lower_bound(self, y: Floats, duals: Floats, max_price: float) -> float:
        """Return the dual objective of `duals` v, scaled to feasibility. `max_price` ≥ max |Kv|."""
        max_slope = self.costs.slopes[-1]
        duals = duals / max(1.0, max_price, np.abs(duals).max() / max_slope)
        excess = np.maximum(np.abs(duals) - self.row_weight, 0)
        return float((y * duals).sum() - self.epsilon * excess.sum())


class Vertex:
    """The basic solution of `basis` for the target `y`.

    Attributes
    ----------
    basic_values : array of shape (basis size,)
        The bias, if any, then the coefficients of the centres.
    residuals, segments : arrays of shape (rows,)
        The residuals, and the cost segment that contains each.
    slopes : array of shape (rows,)
        The slopes of those segments. They are the dual variables v of the inactive rows, and zero
        on the active rows.
    """

    def __init__(self, problem: L1Problem, basis: SimplexBasis, y: Floats) -> None:
        self.problem = problem
        self.basis = basis
        bias_count, basis_size = problem.bias_count, len(basis.active_rows)
        self.capacity = basis_size + max(_MIN_SPARE_CAPACITY, basis_size // 4)
        self.kernel_columns = np.empty((self.capacity, len(y)))
        self.kernel_columns[:bias_count] = 1.0
        center_columns = self.kernel_columns[bias_count:basis_size]
        problem.kernel.fill_matrix(problem.points[basis.centers], problem.points_t, center_columns)
        self.basis_matrix = self.kernel_columns[:basis_size, basis.active_rows].T
        self.basic_values, self.residuals = self.solve_primal(y)
        residual_breakpoints = problem.costs.breakpoints[FIRST_RESIDUAL_SEGMENT + 1 : -1]
        self.segments = np.searchsorted(residual_breakpoints, self.residuals)
        self.segments += FIRST_RESIDUAL_SEGMENT
        self.segments[basis.active_rows] = ZERO_COST_SEGMENT
        self.slopes = problem.costs.slopes[self.segments]

    @property
    def coefficients(self) -> Floats:
        return self.basic_values[self.problem.bias_count :]

    def solve_primal(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the basic values and the residuals of this basis for any target `y`."""
        active_residuals = self.problem.costs.breakpoints[self.basis.active_breakpoints]
        rhs = y[self.basis.active_rows] - active_residuals
        basic_values = np.asarray(np.linalg.solve(self.basis_matrix, rhs), np.float64)
        fitted = np.einsum("k,ki->i", basic_values, self.kernel_columns[: len(basic_values)])
        return basic_values, y - fitted

    def solve_active_duals(self, center_slope_prices: Floats) -> Floats:
        """Return v on the active rows such that Σv = 0 (with a bias) and Kv = sign(c) at centres.

        `center_slope_prices` is K times `slopes`, at the centres.
        """
        bias_rhs = np.full(self.problem.bias_count, -self.slopes.sum())
        center_rhs = np.where(self.coefficients > 0, 1.0, -1.0) - center_slope_prices
        duals = np.linalg.solve(self.basis_matrix.T, np.append(bias_rhs, center_rhs))
        return np.asarray(duals, np.float64)

    def improve_basis(
        self, pool: Ints, pool_slope_prices: Floats, tolerance: float, rng: np.random.Generator
    ) -> tuple[SimplexBasis, int]:
        """Run the simplex on `pool`, and return the new basis and the number of pivots.

        `pool` must begin with the centres, and `pool_slope_prices` is K times `slopes` on it. The
        run overwrites `kernel_columns`, so this vertex is invalid afterwards.
        """
        problem = self.problem
        basis_size = len(self.basic_values)
        pool_points = problem.points[pool]
        tableau = self._build_tableau(pool_points, pool_slope_prices, rng)
        basis_size, pivot_count = run_simplex(
            kernel_parameters=problem.kernel.compiled_parameters,
            points=problem.points,
            points_t=problem.points_t,
            pool=pool_points,
            pool_t=pool_points.T.copy(),
            breakpoints=problem.costs.breakpoints,
            slopes=problem.costs.slopes,
            tableau=tableau,
            basis_size=basis_size,
            tolerance=tolerance,
            max_pivots=_BASE_PIVOTS + _PIVOTS_PER_BASIC_COLUMN * basis_size,
            workspace=np.empty((WORKSPACE_ROWS, len(tableau.values) + self.capacity)),
        )
        column_count = len(pool) + 1
        basis = SimplexBasis(
            centers=pool[tableau.basic_columns[problem.bias_count : basis_size]],
            active_rows=tableau.active_rows[:basis_size],
            active_breakpoints=tableau.edge_breakpoints[column_count : column_count + basis_size],
        )
        return basis, pivot_count

    def _build_tableau(
        self, pool_points: Floats, pool_slope_prices: Floats, rng: np.random.Generator
    ) -> Tableau:
        """Return the tableau of this vertex, whose centres are the first of `pool_points`."""
        problem, basis, capacity = self.problem, self.basis, self.capacity
        breakpoints, slopes = problem.costs
        bias_column = len(pool_points)
        column_count = bias_column + 1
        edge_capacity = column_count + capacity
        basic_columns = np.append(
            np.full(problem.bias_count, bias_column), np.arange(len(basis.centers))
        )

        column_values = np.zeros(column_count)
        column_values[basic_columns] = self.basic_values
        center_segments = np.where(
            self.coefficients > 0, POSITIVE_COEFFICIENT_SEGMENT, NEGATIVE_COEFFICIENT_SEGMENT
        )
        column_segments = _pad_array(center_segments, (column_count,), ZERO_COST_SEGMENT)
        segments = np.append(self.segments, column_segments)

        column_breakpoints = np.full(column_count, ZERO_COEFFICIENT_BREAKPOINT)
        edge_breakpoints = np.append(column_breakpoints, basis.active_breakpoints)
        edge_breakpoints = _pad_array(edge_breakpoints, (edge_capacity,))
        edge_slopes = np.array([slopes[edge_breakpoints - 1], slopes[edge_breakpoints]])
        edge_slopes[:, np.append(basic_columns, bias_column)] = [[-np.inf], [np.inf]]

        active_kernel = problem.kernel(problem.points[basis.active_rows], pool_points)
        active_kernel = _pad_array(active_kernel, (capacity, column_count), fill_value=1)
        edge_sketch = self._build_edge_sketch(pool_points, basic_columns, active_kernel, rng)
        q, r = np.linalg.qr(self.basis_matrix)

        return Tableau(
            values=np.append(self.residuals, column_values),
            segments=segments,
            segment_bounds=np.array([breakpoints[segments], breakpoints[segments + 1]]),
            gradient=slopes[column_segments] - np.append(pool_slope_prices, self.slopes.sum()),
            edge_breakpoints=edge_breakpoints,
            edge_slopes=edge_slopes,
            edge_sketch=_pad_array(edge_sketch, (_SKETCH_PROJECTIONS, edge_capacity)),
            active_rows=_pad_array(basis.active_rows, (capacity,)),
            basic_columns=_pad_array(basic_columns, (capacity,)),
            storage_indices=np.arange(capacity),
            kernel_columns=self.kernel_columns,
            active_kernel=active_kernel,
            upper=_pad_array(r, (capacity, capacity)),
            q_t=_pad_array(q.T, (capacity, capacity)),
        )

    def _build_edge_sketch(
        self,
        pool_points: Floats,
        basic_columns: Ints,
        active_kernel: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """Return random projections of each edge's direction, shaped (projections, edges)."""
        kernel, points = self.problem.kernel, self.problem.points
        basis_size = len(basic_columns)
        sample = points[rng.integers(0, len(points), _MIN_SKETCH_ROWS + basis_size)]
        projection = rng.standard_normal((_SKETCH_PROJECTIONS, len(sample))) / np.sqrt(len(sample))
        gradients = np.column_stack(
            [projection @ kernel(sample, pool_points), projection.sum(axis=1)]
        )
        gradients += _SKETCH_COEFFICIENT_WEIGHT * rng.standard_normal(gradients.shape)
        row_sketch = -np.linalg.solve(self.basis_matrix.T, gradients[:, basic_columns].T).T
        column_sketch = gradients + row_sketch @ active_kernel[:basis_size]
        return np.hstack([column_sketch, row_sketch])


def _pad_array(array: np.ndarray, shape: tuple[int, ...], fill_value: float = 0) -> np.ndarray:
    """Return an array of `shape` with `array` as its leading block and `fill_value` elsewhere."""
    padded = np.full(shape, fill_value, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
