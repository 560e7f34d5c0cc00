"""The compiled active-set iteration of the minimax solver, on a working set of rows.

With c = s ∘ a for signs s and magnitudes a ≥ 0, the dual is a quadratic programme in a with the
constraint sᵀa = 0 and the Hessian Q = s sᵀ ∘ (K + shift) + 1/C. The shift does not change the
objective, since Σc = 0, but it keeps Q nonsingular. R is the Cholesky factor, Q = RᵀR.

The KKT conditions are that each active row lies on the edge of the tube, y − f(x) = s λ, and that
no other row lies outside it.
"""

import math

import numpy as np

from sysid_sparse._runtime.jit import jit_reassociated, jitable_reassociated
from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.svr.solvers import triangular
from sysid_sparse.svr.solvers.solution import MACHINE_EPSILON

_RELATIVE_KKT_TOLERANCE = 1e-9  # as a fraction of λ
# Once the rounding error in Kc exceeds this fraction of `max_error`, no solution can be certified.
_MAX_RELATIVE_ROUNDING = 1e-4
_MAX_STEPS_PER_ROW = 20
_MAX_REFINEMENT_STEPS = 3  # consecutive steps that only correct rounding error
_FULL_SCAN_PERIOD = 16  # in steps
# A partial scan is accepted only if it finds a violation of more than this many tolerances.
_MIN_PARTIAL_VIOLATION = 1000


@jitable_reassociated
def compute_tube(
    l1_norm: float, inverse_C: float, max_error: float, kernel_bound: float
) -> tuple[float, float]:
    """Return the tube's half-width λ for ‖c‖₁ = `l1_norm`, and the KKT tolerance."""
    half_width = max_error + inverse_C * l1_norm
    rounding_error = 2 * MACHINE_EPSILON * (l1_norm * kernel_bound + 1)
    tolerance = _RELATIVE_KKT_TOLERANCE * half_width + rounding_error
    # `max_error` is a hard constraint, so tighten it by more than the tolerance.
    return (half_width - 3 * tolerance if max_error else half_width), tolerance


@jit_reassociated
def run_active_set(
    gram: Floats,
    y: Floats,
    inverse_C: float,
    max_error: float,
    kernel_bound: float,
    active: Ints,
    signs: Floats,
    magnitudes: Floats,
    active_count: int,
    factored_count: int,
    upper: Floats,
    workspace: Floats,
    rhs: Floats,
) -> tuple[int, int]:
    """Update the active set in place until the KKT conditions hold on the working set.

    Parameters
    ----------
    gram, y : arrays of shapes (rows, rows) and (rows,)
        K and the target on the working set, which begins with the initially active rows.
    inverse_C, max_error : float
        1/C and the fixed half-width of the tube. One of them is zero.
    kernel_bound : float
        An upper bound on |K|.
    active, signs, magnitudes : arrays of shape (rows,)
        The first `active_count` entries are the active rows, s and a.
    upper : array of shape (rows, rows)
        R for the first `factored_count` active rows. It is updated with the active set.
    workspace, rhs : arrays of shapes (3, rows) and (rows, 2)
        Scratch arrays. The columns of `rhs` receive R⁻ᵀ times the negative gradient, and R⁻ᵀs.

    Returns
    -------
    active_count : int
        The new size of the active set.
    step_count : int
        The number of steps; −1 minus that number if `max_error` is numerically infeasible.
    """
    row_count = len(y)
    shift = kernel_bound + inverse_C
    first_new_row = active_count
    residuals, negative_gradient, scratch = workspace[0], workspace[1], workspace[2]
    for k in range(factored_count):
        scratch[k] = signs[k]
    triangular.solve_upper_transposed(upper, factored_count, scratch)
    for k in range(factored_count):
        rhs[k, 1] = scratch[k]
    step_count = refinement_count = partial_scan_count = triangular.ZERO
    while step_count < _MAX_STEPS_PER_ROW * row_count:
        coefficients = scratch
        l1_norm = 0.0
        for k in range(active_count):
            l1_norm += magnitudes[k]
            coefficients[k] = signs[k] * magnitudes[k]
        half_width, tolerance = compute_tube(l1_norm, inverse_C, max_error, kernel_bound)
        if max_error and tolerance > _MAX_RELATIVE_ROUNDING * max_error:
            return active_count, -step_count - 1

        # A partial scan covers only the new rows, and assumes that the active rows satisfy their
        # KKT conditions. A full scan recomputes their gradient, which corrects rounding error.
        start = first_new_row if partial_scan_count else 0
        for i in range(row_count):
            residuals[i] = y[i]
        triangular.subtract_rows(gram, active, coefficients, active_count, start, residuals)
        bias = active_kkt_error = 0.0
        if partial_scan_count:
            bias = y[active[0]] - half_width * signs[0]
            for k in range(active_count):
                bias -= coefficients[k] * gram[active[0], active[k]]
        else:
            for k in range(active_count):
                bias += (residuals[active[k]] - half_width * signs[k]) / active_count
        for k in range(active_count):
            negative_gradient[k] = (
                0.0 if partial_scan_count else signs[k] * (residuals[active[k]] - bias) - half_width
            )
            active_kkt_error = max(active_kkt_error, abs(negative_gradient[k]))
            residuals[active[k]] = bias  # so that an active row cannot enter again

        # After the first step, the row that lies furthest outside the tube enters the active set.
        if step_count:
            entering, violation = 0, -np.inf
            for i in range(start, row_count):
                if abs(residuals[i] - bias) - half_width > violation:
                    entering, violation = i, abs(residuals[i] - bias) - half_width
            if partial_scan_count and not violation > _MIN_PARTIAL_VIOLATION * tolerance:
                partial_scan_count = 0
                continue
            if violation > tolerance + active_kkt_error:
                active[active_count] = entering
                signs[active_count] = 1.0 if residuals[entering] > bias else -1.0
                magnitudes[active_count] = 0.0
                negative_gradient[active_count] = violation
                active_count += 1
                refinement_count = 0
                partial_scan_count = (partial_scan_count + 1) % _FULL_SCAN_PERIOD
            elif active_kkt_error <= tolerance / 2 or refinement_count == _MAX_REFINEMENT_STEPS:
                break
            else:
                refinement_count += 1

        for index in range(factored_count, active_count):
            _extend_cholesky(gram, active, signs, index, shift, inverse_C, upper, rhs, scratch)
        triangular.solve_upper_transposed(upper, active_count, negative_gradient)
        for k in range(active_count):
            rhs[k, 0] = negative_gradient[k]
        new_count = _take_newton_step(upper, rhs, active, signs, magnitudes, active_count, scratch)
        step_count += 1 + active_count - new_count
        factored_count = active_count = new_count
    return active_count, step_count


@jitable_reassociated
def _extend_cholesky(
    gram: Floats,
    active: Ints,
    signs: Floats,
    index: int,
    shift: float,
    inverse_C: float,
    upper: Floats,
    rhs: Floats,
    column: Floats,
) -> None:
    """Append the column of `active[index]` to R, and its entry to R⁻ᵀs in `rhs[:, 1]`.

    `column` is a scratch array.
    """
    for k in range(index + 1):
        column[k] = signs[k] * signs[index] * (gram[active[index], active[k]] + shift)
        column[k] += inverse_C
    triangular.solve_upper_transposed(upper, index, column)
    pivot = column[index]
    reduced_sign = signs[index]
    for k in range(index):
        upper[k, index] = column[k]
        pivot -= column[k] * column[k]
        reduced_sign -= column[k] * rhs[k, 1]
    # A linearly dependent row gets a tiny pivot, and so a long step on which another row leaves.
    upper[index, index] = math.sqrt(max(abs(pivot), MACHINE_EPSILON * column[index]))
    rhs[index, 1] = reduced_sign / upper[index, index]


@jitable_reassociated
def _take_newton_step(
    upper: Floats,
    rhs: Floats,
    active: Ints,
    signs: Floats,
    magnitudes: Floats,
    active_count: int,
    step: Floats,
) -> int:
    """Move `magnitudes` to the optimum on the active set, and return the new `active_count`.

    A row whose magnitude reaches zero on the way leaves the active set. The columns of `rhs` are
    R⁻ᵀ times the negative gradient, and R⁻ᵀs. `step` is a scratch array.
    """
    while True:
        # Project the Newton step onto the constraint sᵀ(a + step) = 0.
        constraint_residual = squared_norm = 0.0
        for k in range(active_count):
            constraint_residual += rhs[k, 0] * rhs[k, 1] + signs[k] * magnitudes[k]
            squared_norm += rhs[k, 1] * rhs[k, 1]
        for k in range(active_count):
            rhs[k, 0] -= constraint_residual / squared_norm * rhs[k, 1]
            step[k] = rhs[k, 0]
        triangular.solve_upper(upper, active_count, step)

        # Ratio test: the longest step that keeps a ≥ 0.
        step_length, leaving = 1.0, -1
        for k in range(active_count):
            if magnitudes[k] + step_length * step[k] < 0:
                step_length, leaving = -magnitudes[k] / step[k], k
        for k in range(active_count):
            magnitudes[k] = max(magnitudes[k] + step_length * step[k], 0.0)
            rhs[k, 0] *= 1 - step_length
        if leaving < 0 or active_count == 1:
            return active_count

        triangular.delete_column(upper, active_count, active_count, leaving, rhs, rhs.shape[1])
        active_count -= 1
        for k in range(leaving, active_count):
            active[k] = active[k + 1]
            signs[k] = signs[k + 1]
            magnitudes[k] = magnitudes[k + 1]
