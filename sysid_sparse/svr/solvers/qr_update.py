"""Row updates of the factorisation Qᵀ B = R of the simplex basis matrix B.

Kernel columns of neighbouring centres are nearly parallel. Givens rotations stay accurate on such
a matrix, where an updated inverse would not. `upper` holds R and `q_t` holds Qᵀ, each in its
leading block.
"""

from sysid_sparse._runtime.jit import jitable_reassociated
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.svr.solvers.triangular import ZERO, apply_givens_rotation, compute_givens_rotation


@jitable_reassociated
def apply_q_transpose(q_t: Floats, size: int, vector: Floats, out: Floats) -> None:
    """Fill `out[:size]` with Qᵀ vector."""
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += q_t[i, j] * vector[j]
        out[i] = total


@jitable_reassociated
def append_row(upper: Floats, q_t: Floats, row_count: int, column_count: int) -> None:
    """Update the factors for a new last row of B, which the caller put in `upper[row_count]`."""
    for i in range(row_count):
        q_t[i, row_count] = q_t[row_count, i] = 0.0
    q_t[row_count, row_count] = 1.0
    for i in range(row_count):
        cosine, sine = compute_givens_rotation(upper[i, i], upper[row_count, i])
        apply_givens_rotation(upper, i, row_count, i, column_count, cosine, sine)
        apply_givens_rotation(q_t, i, row_count, ZERO, row_count + 1, cosine, sine)


@jitable_reassociated
def delete_row(upper: Floats, q_t: Floats, row_count: int, column_count: int, row: int) -> None:
    """Update the factors for the deletion of `row` from B, whose last row moves to that index."""
    last = row_count - 1
    for j in range(column_count):
        upper[last, j] = 0.0
    # Rotating column `row` of Qᵀ onto its last entry, from the bottom up, keeps R triangular.
    for i in range(last - 1, -1, -1):
        cosine, sine = compute_givens_rotation(q_t[last, row], q_t[i, row])
        apply_givens_rotation(upper, last, i, i, column_count, cosine, sine)
        apply_givens_rotation(q_t, last, i, ZERO, row_count, cosine, sine)
    for i in range(last):
        q_t[i, row] = q_t[i, last]
