"""Compiled linear algebra on matrices that are stored with spare capacity.

An upper triangular factor R is the leading block of the array `upper`.

Loops that do not start at zero count in unsigned integers. That removes numba's test for a
negative index, which would prevent vectorisation.
"""

import math
from typing import Any

from numpy import int64, uint64

from sysid_sparse._runtime.jit import jitable_reassociated
from sysid_sparse._utils.arrays import Floats, Ints

# numba compiles an extra specialisation for a literal argument, but not for an int64.
ZERO: Any = int64(0)


@jitable_reassociated
def subtract_rows(
    matrix: Floats, rows: Ints, weights: Floats, count: int, start: int, out: Floats
) -> None:
    """Subtract Σ_{k < count} weights[k] · matrix[rows[k], start:] from `out[start:]`."""
    columns = range(uint64(start), uint64(matrix.shape[1]))
    for k in range(0, count - 3, 4):  # unrolled: four rows in each pass over `out`
        r0, r1, r2, r3 = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
        w0, w1, w2, w3 = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for j in columns:
            out[j] -= (
                w0 * matrix[r0, j] + w1 * matrix[r1, j] + w2 * matrix[r2, j] + w3 * matrix[r3, j]
            )
    for k in range(count - count % 4, count):
        row, weight = rows[k], weights[k]
        for j in columns:
            out[j] -= weight * matrix[row, j]


@jitable_reassociated
def solve_upper(upper: Floats, size: int, vector: Floats) -> None:
    """Overwrite `vector[:size]` with R⁻¹ vector, by back substitution."""
    for i in range(size - 1, -1, -1):
        total = 0.0
        for j in range(uint64(i + 1), uint64(size)):
            total += upper[i, j] * vector[j]
        vector[i] = (vector[i] - total) / upper[i, i]


@jitable_reassociated
def solve_upper_transposed(upper: Floats, size: int, vector: Floats) -> None:
    """Overwrite `vector[:size]` with R⁻ᵀ vector, by forward substitution."""
    for i in range(size):
        if vector[i] == 0:
            continue
        entry = vector[i] / upper[i, i]
        vector[i] = entry
        for j in range(uint64(i + 1), uint64(size)):
            vector[j] -= entry * upper[i, j]


@jitable_reassociated
def compute_givens_rotation(a: float, b: float) -> tuple[float, float]:
    """Return the cosine and sine of the rotation that zeroes `b` in the vector (a, b)."""
    norm = math.sqrt(a * a + b * b)
    # Below 1e-150 the squares underflow.
    return (a / norm, b / norm) if norm > 1e-150 else (1.0, 0.0)


@jitable_reassociated
def apply_givens_rotation(
    matrix: Floats, row_a: int, row_b: int, start: int, stop: int, cosine: float, sine: float
) -> None:
    """Rotate rows `row_a` and `row_b` of `matrix` in place, in the columns `start:stop`."""
    index_a, index_b = uint64(row_a), uint64(row_b)
    for j in range(uint64(start), uint64(stop)):
        a, b = matrix[index_a, j], matrix[index_b, j]
        matrix[index_a, j] = cosine * a + sine * b
        matrix[index_b, j] = cosine * b - sine * a


@jitable_reassociated
def delete_column(
    upper: Floats, row_count: int, column_count: int, column: int, rhs: Floats, rhs_count: int
) -> None:
    """Delete `column` from R, and restore the triangular form with Givens rotations.

    The rotations are also applied to the first `rhs_count` columns of `rhs`, which is Qᵀ for a QR
    factorisation, or R⁻ᵀ times the right-hand sides for a Cholesky factorisation.
    """
    for i in range(row_count):
        for j in range(uint64(max(column, i - 1)), uint64(column_count - 1)):
            upper[i, j] = upper[i, j + uint64(1)]
    for i in range(column, min(row_count, column_count) - 1):
        cosine, sine = compute_givens_rotation(upper[i, i], upper[i + 1, i])
        apply_givens_rotation(upper, i, i + 1, i, column_count - 1, cosine, sine)
        apply_givens_rotation(rhs, i, i + 1, ZERO, rhs_count, cosine, sine)
