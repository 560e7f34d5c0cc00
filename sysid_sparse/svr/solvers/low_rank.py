"""Pivoted partial Cholesky factorisation of a kernel matrix, without forming the matrix."""

from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.kernels.functions import Kernel

# The relative rounding error of the factorisation, which limits the attainable tolerance.
RELATIVE_FACTOR_ERROR = 1e-13
_CANDIDATE_PIVOTS_PER_BLOCK = 128
# Pivots further below the largest one would magnify the rounding error in the other rows.
_MAX_PIVOT_RATIO = 100


class PartialCholesky(NamedTuple):
    """K = FᵀF + E, where E is positive semidefinite, so that |E_ij| ≤ √(E_ii E_jj)."""

    factor: Floats  # F, shaped (rank, rows)
    error_diagonal: Floats  # the diagonal of E


def compute_partial_cholesky(
    kernel: Kernel, points: Floats, tolerance: float, max_rank: int
) -> PartialCholesky:
    """Add blocks of random pivots until no E_ii exceeds `tolerance` or the rank is `max_rank`.

    `kernel` must be positive semidefinite.
    """
    # Imported here because only large problems need it, and the import is slow.
    from scipy.linalg import blas, lapack

    error_diagonal = kernel.compute_diagonal(points)
    tolerance = max(tolerance, RELATIVE_FACTOR_ERROR * error_diagonal.max())
    factor = np.empty((max_rank, len(points)))
    points_t = points.T.copy()
    rng = np.random.default_rng(0)
    rank = 0
    while rank < max_rank and error_diagonal.max() > tolerance:
        probabilities = error_diagonal / error_diagonal.sum()
        sample = rng.choice(len(points), _CANDIDATE_PIVOTS_PER_BLOCK, p=probabilities)
        candidates = np.union1d(sample, error_diagonal.argmax())
        candidate_factor = factor[:rank, candidates]
        schur_complement = (
            kernel(points[candidates], points[candidates]) - candidate_factor.T @ candidate_factor
        )
        min_pivot = max(tolerance, error_diagonal.max() / _MAX_PIVOT_RATIO)
        lower, order, pivot_count, _ = lapack.dpstrf(schur_complement, tol=min_pivot, lower=True)
        pivot_count = min(pivot_count, max_rank - rank)
        if not pivot_count:
            break
        pivots = order[:pivot_count] - 1  # LAPACK counts from 1
        new_rows = factor[rank : rank + pivot_count]
        kernel.fill_matrix(points[candidates[pivots]], points_t, new_rows)
        # The transposes are in Fortran order, so both BLAS calls work in place.
        if rank:
            pivot_factor = candidate_factor[:, pivots]
            blas.dgemm(-1, factor[:rank].T, pivot_factor, 1, new_rows.T, overwrite_c=True)
        lower = lower[:pivot_count, :pivot_count]
        blas.dtrsm(1, lower, new_rows.T, side=1, lower=1, trans_a=1, overwrite_b=True)
        error_diagonal = np.maximum(error_diagonal - np.einsum("ki,ki->i", new_rows, new_rows), 0)
        rank += pivot_count
    return PartialCholesky(factor[:rank], error_diagonal)
