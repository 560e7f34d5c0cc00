"""The compiled simplex iteration of the L1 solver, on a pool of candidate centres.

The variables are the residuals, then the pool's coefficients, then the bias. Each has a convex,
piecewise linear cost. At a vertex, the *nonbasic* variables sit on a breakpoint of their cost: the
coefficients outside the support are zero, and the residuals of the *active rows* are −ε, 0 or ε.
There are as many active rows as basic columns, and together they form the square basis matrix B.

In a pivot, one nonbasic variable enters the basis along its edge. A long-step ratio test passes
every breakpoint beyond which the objective still decreases, and the variable at whose breakpoint
it stops leaves the basis.

*Columns* are numbered as the pool's coefficients, then the bias. *Edges* are numbered as the
columns, then the active rows in the order of B.
"""

import math
from typing import NamedTuple

import numpy as np

from sysid_sparse._runtime.jit import jit_reassociated, jitable_reassociated
from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.kernels.compiled import KernelParameters, fill_kernel_row
from sysid_sparse.svr.solvers import qr_update, triangular

# Indices into a `CostTable`.
ZERO_COST_SEGMENT = 0  # of the bias; it also marks a nonbasic variable
NEGATIVE_COEFFICIENT_SEGMENT = 2
POSITIVE_COEFFICIENT_SEGMENT = 3
FIRST_RESIDUAL_SEGMENT = 5
ZERO_COEFFICIENT_BREAKPOINT = 3

WORKSPACE_ROWS = 9
_MIN_EDGE_WEIGHT = 1e-100  # avoids a division by zero


class CostTable(NamedTuple):
    """Three piecewise linear costs, concatenated: zero, a coefficient's and a residual's.

    Segment k runs from `breakpoints[k]` to `breakpoints[k + 1]`, with slope `slopes[k]`.
    """

    breakpoints: Floats
    slopes: Floats


def build_cost_table(C: float, epsilon: float, row_weight: float) -> CostTable:
    """Tabulate the costs 0, |c| and `row_weight` · (|r| + C max(|r| − ε, 0))."""
    residual_breakpoints = [-epsilon, 0.0, epsilon] if epsilon else [0.0]
    residual_slopes = [-1 - C, -1.0, 1.0, 1 + C] if epsilon else [-1 - C, 1 + C]
    breakpoints = [-np.inf, np.inf, -np.inf, 0.0, np.inf, -np.inf, *residual_breakpoints, np.inf]
    slopes = [0.0, 0.0, -1.0, 1.0, 0.0, *(row_weight * slope for slope in residual_slopes)]
    return CostTable(np.array(breakpoints), np.array(slopes))


class Tableau(NamedTuple):
    """The arrays that a pivot updates in place. B may grow to `capacity` rows."""

    values: Floats  # (variables,)
    segments: Ints  # (variables,) the cost segment that contains each value
    segment_bounds: Floats  # (2, variables) the breakpoints at the ends of that segment
    gradient: Floats  # (columns,) of the cost of the basic variables
    edge_breakpoints: Ints  # (edges,) the breakpoint at which each nonbasic variable sits
    edge_slopes: Floats  # (2, edges) the slopes on its two sides; infinite if it cannot enter
    edge_sketch: Floats  # (projections, edges) random projections of each edge's direction
    active_rows: Ints  # (capacity,) the training row in each row of B
    basic_columns: Ints  # (capacity,) the column in each column of B
    storage_indices: Ints  # (capacity,) the row of `kernel_columns` that stores each basic column
    kernel_columns: Floats  # (capacity, rows) K(basic column, every row)
    active_kernel: Floats  # (capacity, columns) K(active row, pool), then 1 for the bias
    upper: Floats  # (capacity, capacity) R of B = QR
    q_t: Floats  # (capacity, capacity) Qᵀ


@jit_reassociated
def run_simplex(
    kernel_parameters: KernelParameters,
    points: Floats,
    points_t: Floats,
    pool: Floats,
    pool_t: Floats,
    breakpoints: Floats,
    slopes: Floats,
    tableau: Tableau,
    basis_size: int,
    tolerance: float,
    max_pivots: int,
    workspace: Floats,
) -> tuple[int, int]:
    """Pivot until the vertex is optimal on the pool, B is at capacity or `max_pivots` is reached.

    `points` and `pool` are shaped (rows, features) and (pool size, features); `points_t` and
    `pool_t` are their contiguous transposes. Reduced costs above −`tolerance` count as optimal.
    `workspace` is shaped (WORKSPACE_ROWS, variables + capacity).

    Return the new basis size and the number of pivots.
    """
    values, segments, segment_bounds, gradient = tableau[:4]
    edge_breakpoints, edge_slopes, edge_sketch = tableau[4:7]
    active_rows, basic_columns, storage_indices, kernel_columns, active_kernel = tableau[7:12]
    upper, q_t = tableau[12:]
    row_count, column_count, variable_count = len(points), len(gradient), len(values)
    direction, ratios, block_minima = workspace[0], workspace[1], workspace[2]
    edge_derivatives, edge_scores, variable_gradient = workspace[3], workspace[4], workspace[5]
    scratch, rotated_column, basic_direction = workspace[6], workspace[7], workspace[8]
    # The ratio test takes many minima, so it keeps the minimum of each block of variables.
    block_size = int(math.sqrt(variable_count)) + 1
    block_count = (variable_count + block_size - 1) // block_size
    # Non-negative floats sort as their bit patterns do, and a minimum of integers vectorises.
    ratio_bits, block_minimum_bits = ratios.view(np.int64), block_minima.view(np.int64)

    def set_segment(variable: int, segment: int) -> None:
        slope_change = slopes[segment] - slopes[segments[variable]]
        segments[variable] = segment
        segment_bounds[0, variable] = breakpoints[segment]
        segment_bounds[1, variable] = breakpoints[segment + 1]
        _fill_variable_gradient(kernel_parameters, points, pool_t, variable, variable_gradient)
        for j in range(column_count):
            gradient[j] += slope_change * variable_gradient[j]

    def update_block_minimum(block: int) -> None:
        stop = min((block + 1) * block_size, variable_count)
        block_minimum_bits[block] = _find_minimum(ratio_bits, block * block_size, stop)

    for pivot_count in range(max_pivots):
        if basis_size + 1 >= len(upper):
            return basis_size, pivot_count

        # Pricing: choose the entering variable.
        edge_count = column_count + basis_size
        _differentiate_along_edges(
            gradient, basic_columns, active_kernel, upper, q_t, basis_size, scratch,
            edge_derivatives,
        )  # fmt: skip
        edge, decrease_rate = _select_steepest_edge(
            edge_derivatives, edge_slopes, edge_sketch, edge_count, tolerance, edge_scores
        )
        if edge < 0:
            return basis_size, pivot_count
        is_increasing = edge_derivatives[edge] + edge_slopes[1, edge] < 0
        sign = 1.0 if is_increasing else -1.0
        is_column_entering = edge < column_count
        released = edge - column_count  # otherwise, the row of B whose residual enters
        entering = row_count + edge if is_column_entering else active_rows[released]

        # The search direction: the rate at which every variable changes along the edge.
        for i in range(variable_count):
            direction[i] = 0.0
        for k in range(basis_size):
            if is_column_entering:
                scratch[k] = active_kernel[k, edge]
            else:
                scratch[k] = 1.0 if k == released else 0.0
        qr_update.apply_q_transpose(q_t, basis_size, scratch, rotated_column)
        for k in range(basis_size):
            basic_direction[k] = -sign * rotated_column[k]
        triangular.solve_upper(upper, basis_size, basic_direction)
        basic_count = basis_size
        if is_column_entering:
            kernel_column = kernel_columns[storage_indices[basis_size]][:row_count]
            fill_kernel_row(kernel_parameters, pool[edge], points_t, kernel_column)
            basic_columns[basis_size] = edge
            basic_direction[basis_size] = sign
            for k in range(basis_size):
                upper[k, basis_size] = rotated_column[k]
            basic_count += 1
        for k in range(basic_count):
            direction[row_count + basic_columns[k]] = basic_direction[k]
        triangular.subtract_rows(
            kernel_columns, storage_indices, basic_direction, basic_count, triangular.ZERO,
            direction,
        )  # fmt: skip
        for k in range(basis_size):
            direction[active_rows[k]] = 0.0
        direction[entering] = sign

        # The long-step ratio test: pass breakpoints in order while the objective decreases.
        for i in range(variable_count):
            ratios[i] = _compute_ratio(
                values[i], segment_bounds[0, i], segment_bounds[1, i], direction[i]
            )
        for block in range(block_count):
            update_block_minimum(block)
        leaving = entering
        segment = edge_breakpoints[edge] if is_increasing else edge_breakpoints[edge] - 1
        block = entering // block_size
        step_length, leaving_breakpoint = 0.0, 0
        while True:
            set_segment(leaving, segment)
            if segment == ZERO_COST_SEGMENT:
                break
            ratios[leaving] = _compute_ratio(
                values[leaving], breakpoints[segment], breakpoints[segment + 1], direction[leaving]
            )
            update_block_minimum(block)
            minimum_bits = _find_minimum(block_minimum_bits, triangular.ZERO, block_count)
            block = 0
            while block_minimum_bits[block] != minimum_bits:
                block += 1
            leaving = block * block_size
            while ratio_bits[leaving] != minimum_bits:
                leaving += 1
            step_length = ratios[leaving]
            if not step_length < np.inf:
                # The objective is bounded below, so an unbounded edge is rounding error.
                return basis_size, pivot_count
            if direction[leaving] > 0:
                leaving_breakpoint = segments[leaving] + 1
                segment = segments[leaving] + 1
            else:
                leaving_breakpoint = segments[leaving]
                segment = segments[leaving] - 1
            decrease_rate -= (slopes[segment] - slopes[segments[leaving]]) * direction[leaving]
            if decrease_rate <= tolerance / 2:
                segment = ZERO_COST_SEGMENT
        for i in range(variable_count):
            values[i] += step_length * direction[i]
        values[leaving] = breakpoints[leaving_breakpoint]

        # Give the leaving variable an edge, and update the steepest-edge weights.
        leaving_edge = edge
        if leaving != entering:
            # `variable_gradient` is still that of the leaving variable; this is the pivot row.
            _differentiate_along_edges(
                variable_gradient, basic_columns, active_kernel, upper, q_t, basis_size, scratch,
                edge_derivatives,
            )  # fmt: skip
            leaving_edge = edge_count if leaving < row_count else leaving - row_count
            edge_derivatives[edge_count] = 0.0
            edge_derivatives[leaving_edge] = -1.0
            for projection in range(len(edge_sketch)):
                multiplier = edge_sketch[projection, edge] / (sign * direction[leaving])
                edge_sketch[projection, leaving_edge] = 0.0
                for j in range(edge_count + 1):
                    edge_sketch[projection, j] -= multiplier * edge_derivatives[j]
        edge_slopes[0, edge] = -np.inf
        edge_slopes[1, edge] = np.inf
        edge_breakpoints[leaving_edge] = leaving_breakpoint
        edge_slopes[0, leaving_edge] = slopes[leaving_breakpoint - 1]
        edge_slopes[1, leaving_edge] = slopes[leaving_breakpoint]
        if leaving == entering:
            continue  # it moved to another breakpoint, so B is unchanged

        # Update B = QR. A leaving residual adds a row, and a leaving coefficient deletes a column.
        if leaving < row_count:
            active_rows[basis_size] = leaving
            for j in range(column_count):
                active_kernel[basis_size, j] = -variable_gradient[j]
            for k in range(basic_count):
                upper[basis_size, k] = active_kernel[basis_size, basic_columns[k]]
            qr_update.append_row(upper, q_t, basis_size, basic_count)
            basis_size += 1
        else:
            index = 0
            while basic_columns[index] != leaving_edge:
                index += 1
            triangular.delete_column(upper, basis_size, basic_count, index, q_t, basis_size)
            basic_count -= 1
            for k in range(index, basic_count):
                basic_columns[k] = basic_columns[k + 1]
                freed_index = storage_indices[k]
                storage_indices[k] = storage_indices[k + 1]
                storage_indices[k + 1] = freed_index
        # An entering residual deletes its row, which the last row replaces.
        if not is_column_entering:
            qr_update.delete_row(upper, q_t, basis_size, basic_count, released)
            basis_size -= 1
            last_edge = column_count + basis_size
            active_rows[released] = active_rows[basis_size]
            edge_breakpoints[edge] = edge_breakpoints[last_edge]
            for j in range(column_count):
                active_kernel[released, j] = active_kernel[basis_size, j]
            for side in range(2):
                edge_slopes[side, edge] = edge_slopes[side, last_edge]
            for projection in range(len(edge_sketch)):
                edge_sketch[projection, edge] = edge_sketch[projection, last_edge]
    return basis_size, max_pivots


@jitable_reassociated
def _fill_variable_gradient(
    kernel_parameters: KernelParameters, points: Floats, pool_t: Floats, variable: int, out: Floats
) -> None:
    """Fill `out` with the derivative of `variable` with respect to each column."""
    pool_size = pool_t.shape[1]
    if variable < len(points):
        fill_kernel_row(kernel_parameters, points[variable], pool_t, out[:pool_size])
        out[pool_size] = 1.0
        for j in range(pool_size + 1):
            out[j] = -out[j]
    else:
        for j in range(pool_size + 1):
            out[j] = 0.0
        out[variable - len(points)] = 1.0


@jitable_reassociated
def _differentiate_along_edges(
    gradient: Floats,
    basic_columns: Ints,
    active_kernel: Floats,
    upper: Floats,
    q_t: Floats,
    basis_size: int,
    scratch: Floats,
    out: Floats,
) -> None:
    """Fill `out` with the derivative along each edge of the linear function with `gradient`."""
    column_count = active_kernel.shape[1]
    for k in range(basis_size):
        scratch[k] = gradient[basic_columns[k]]
    triangular.solve_upper_transposed(upper, basis_size, scratch)
    row_derivatives = out[column_count:]
    for k in range(basis_size):
        row_derivatives[k] = 0.0
    for i in range(basis_size):
        weight = scratch[i]
        for k in range(basis_size):
            row_derivatives[k] -= weight * q_t[i, k]
    for j in range(column_count):
        out[j] = gradient[j]
    for k in range(basis_size):
        weight = row_derivatives[k]
        for j in range(column_count):
            out[j] += weight * active_kernel[k, j]


@jitable_reassociated
def _select_steepest_edge(
    derivatives: Floats,
    edge_slopes: Floats,
    edge_sketch: Floats,
    edge_count: int,
    tolerance: float,
    scores: Floats,
) -> tuple[int, float]:
    """Return the edge with the most negative reduced cost per unit length, and minus that cost.

    An edge's reduced cost is the sum of the basic variables' cost derivative, from `derivatives`,
    and the slope of the entering variable's cost. `edge_sketch` estimates the lengths. The edge is
    −1 if no reduced cost is below −`tolerance`. `scores` is a scratch array.
    """
    for j in range(edge_count):
        scores[j] = _MIN_EDGE_WEIGHT
    for projection in range(len(edge_sketch)):
        for j in range(edge_count):
            scores[j] += edge_sketch[projection, j] * edge_sketch[projection, j]
    for j in range(edge_count):
        decrease_rate = max(derivatives[j] + edge_slopes[0, j], -derivatives[j] - edge_slopes[1, j])
        scores[j] = decrease_rate * decrease_rate / scores[j] if decrease_rate > tolerance else 0.0
    edge, best_score = -1, 0.0
    for j in range(edge_count):
        if scores[j] > best_score:
            edge, best_score = j, scores[j]
    derivative = derivatives[edge]
    return edge, max(derivative + edge_slopes[0, edge], -derivative - edge_slopes[1, edge])


@jitable_reassociated
def _compute_ratio(value: float, low: float, high: float, rate: float) -> float:
    """Return the step length at which `value`, changing at `rate`, reaches `low` or `high`."""
    step_length = ((high if rate > 0 else low) - value) / rate
    return np.inf if rate == 0 else (step_length if step_length > 0 else 0.0)


@jitable_reassociated
def _find_minimum(bits: Ints, start: int, stop: int) -> int:
    """Return the minimum of `bits[start:stop]`."""
    minimum = bits[start]
    for i in range(np.uint64(start), np.uint64(stop)):
        minimum = min(minimum, bits[i])
    return minimum
