"""HSIC Lasso, in time linear in the rows and without any n × n matrix.

The Gaussian Gram matrix of one variable has a numerical rank of about 20, so K_i = G_i G_iᵀ with
a thin factor. Centring the factor centres the matrix, and ⟨K_i, K_j⟩ = ‖G_iᵀ G_j‖², which is
accumulated over blocks of rows. The *alignment* of two variables is that inner product for Gram
matrices of unit Frobenius norm.
"""

from itertools import combinations_with_replacement, pairwise
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular
from scipy.optimize import nnls

from sysid_sparse._runtime.blas_threads import limit_blas_threads
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import DataError, ParameterError
from sysid_sparse.kernels.functions import Gaussian
from sysid_sparse.svr.feature_weights.scaling import normalize_scores, to_unit_range

MAX_FEATURES = 5_000

_KERNEL = Gaussian(1.0)
_TYPICAL_RANK = 20
# The truncation error of a factor, relative to the trace of the centred Gram matrix. With many
# rows the coarse value is still far below the sampling error, and it halves the work.
_FINE_TRUNCATION = 1e-10
_COARSE_TRUNCATION = 1e-7
_MAX_FINE_TRUNCATION_ROWS = 5000
_MIN_RELATIVE_PIVOT = 1e-14  # smaller pivots are rounding error
_BINS_PER_STD = 4
_CHEBYSHEV_NODES = 0.5 - 0.5 * np.cos(np.linspace(0, np.pi, 5))  # on [0, 1]
_BLOCK_ROWS = 1024
_TILE_VARIABLES = 64
_DUPLICATE_ALIGNMENT = 1 - 1e-12  # two features with a larger alignment are duplicates
_ALIGNMENT_TOLERANCE = 1 - _DUPLICATE_ALIGNMENT  # a smaller alignment is rounding error
_RIDGE_PER_FEATURE = 1e-13  # at the level of rounding error; with few rows, Q is singular


def compute_hsic_weights(
    X: Floats, y: Floats, *, alpha: float = 0.01, floor: float = 0.1
) -> Floats:
    """Return the weights of `HSICLasso` for finite `X` (rows, features) and `y` (rows,)."""
    if not (isinstance(floor, Real) and 0 <= floor <= 1):
        raise ParameterError(f"floor must be a number in [0, 1]; got {floor!r}.")
    return np.maximum(normalize_scores(compute_hsic_coefficients(X, y, alpha)), float(floor))


def compute_hsic_coefficients(X: Floats, y: Floats, alpha: float) -> Floats:
    """Return the β ≥ 0 that minimises ½ βᵀQβ − qᵀβ + alpha · max q · Σβ.

    Q holds the alignments between the columns of `X`, and q their alignments with `y`.
    """
    if not (isinstance(alpha, Real) and 0 <= alpha < 1):
        raise ParameterError(
            f"alpha must be a number in [0, 1), since 1 drops every feature; got {alpha!r}."
        )
    if X.shape[1] > MAX_FEATURES:
        raise DataError(
            f"HSICLasso compares all pairs of features, and accepts at most {MAX_FEATURES:,}; "
            f"X has {X.shape[1]:,}. Preselect the features, or use GreyCorrelation."
        )
    beta = np.zeros(X.shape[1])
    varying_columns = np.flatnonzero(np.ptp(X, axis=0) > 0)
    if not len(varying_columns) or np.ptp(y) == 0:
        return beta
    variables = [*(X[:, column] for column in varying_columns), y]
    total_rank = _TYPICAL_RANK * len(varying_columns)
    with limit_blas_threads(multiply_add_count=min(len(y), _BLOCK_ROWS) * total_rank**2):
        alignments = _compute_alignments(variables)
        beta[varying_columns] = _solve_nonnegative_lasso(alignments, float(alpha))
    return beta


def _solve_nonnegative_lasso(alignments: Floats, alpha: float) -> Floats:
    """Return β from the matrix of `alignments`, whose last variable is the target."""
    beta = np.zeros(len(alignments) - 1)
    # Any split of a coefficient among duplicate features is optimal. Assigning it all to the first
    # gives the same weights as without the duplicates.
    is_duplicate = np.tril(alignments[:-1, :-1] > _DUPLICATE_ALIGNMENT, -1).any(axis=1)
    distinct = np.flatnonzero(~is_duplicate)
    Q = alignments[np.ix_(distinct, distinct)]
    q = alignments[distinct, -1]
    if q.max() > _ALIGNMENT_TOLERANCE:
        # With Q = RᵀR the objective is ½‖Rβ − R⁻ᵀ(q − λ)‖² plus a constant.
        R = cholesky(Q + _RIDGE_PER_FEATURE * len(Q) * np.eye(len(Q)))
        rhs = solve_triangular(R, q - alpha * q.max(), trans="T")
        beta[distinct] = nnls(R, rhs, maxiter=30 * len(Q))[0]
    return beta


class _GramFactor(NamedTuple):
    """The factor Gᵀ = transform · K(pivots, values) of one standardised variable."""

    values: Floats  # (rows, 1)
    pivots: Floats  # (rank, 1)
    transform: Floats  # (rank, rank)


def _build_gram_factor(variable: Floats) -> _GramFactor:
    """Return a pivoted Cholesky factor, with pivots chosen among a few quadrature nodes."""
    values = to_unit_range(variable)
    values /= values.std()
    nodes, weights = _build_quadrature(values)
    gram = _KERNEL(nodes, nodes)
    sqrt_weights = np.sqrt(weights)
    truncation = _COARSE_TRUNCATION if len(values) > _MAX_FINE_TRUNCATION_ROWS else _FINE_TRUNCATION
    centered_trace = 1 - weights @ gram @ weights
    tolerance = max(truncation * centered_trace, _MIN_RELATIVE_PIVOT * weights.max())
    weighted_gram = gram * np.outer(sqrt_weights, sqrt_weights)
    lower, order, rank, _ = lapack.dpstrf(weighted_gram, tol=tolerance, lower=1)
    pivots = order[:rank] - 1  # LAPACK counts from 1
    lower_inverse = lapack.dtrtri(np.tril(lower[:rank, :rank]), lower=1)[0]
    return _GramFactor(values[:, None], nodes[pivots], lower_inverse * sqrt_weights[pivots])


def _build_quadrature(values: Floats) -> tuple[Floats, Floats]:
    """Return nodes (nodes, 1) and weights (nodes,) that approximate the distribution of `values`.

    A few nodes between the extremes of each non-empty bin determine the kernel in that bin, also
    for discrete levels, tight clusters and far outliers. The weights sum to 1.
    """
    bins = (values * _BINS_PER_STD).astype(np.intp)
    counts = np.bincount(bins)
    minima, maxima = np.full(len(counts), np.inf), np.zeros(len(counts))
    np.minimum.at(minima, bins, values)
    np.maximum.at(maxima, bins, values)
    is_occupied = counts > 0
    minima, maxima, counts = minima[is_occupied], maxima[is_occupied], counts[is_occupied]
    nodes = minima[:, None] + np.outer(maxima - minima, _CHEBYSHEV_NODES)
    nodes_per_bin = len(_CHEBYSHEV_NODES)
    weights = np.repeat(counts / (len(values) * nodes_per_bin), nodes_per_bin)
    return nodes.reshape(-1, 1), weights


def _compute_alignments(variables: list[Floats]) -> Floats:
    """Return the symmetric matrix of the alignments between `variables`."""
    factors = [_build_gram_factor(variable) for variable in variables]
    products = np.empty((len(factors), len(factors)))
    tiles = [slice(i, i + _TILE_VARIABLES) for i in range(0, len(factors), _TILE_VARIABLES)]
    for rows, columns in combinations_with_replacement(tiles, 2):
        column_factors = None if rows == columns else factors[columns]
        products[rows, columns] = _compute_inner_products(factors[rows], column_factors)
        products[columns, rows] = products[rows, columns].T
    norms = np.sqrt(products.diagonal())
    return products / np.outer(norms, norms)


def _compute_inner_products(
    factors: list[_GramFactor], other_factors: list[_GramFactor] | None
) -> Floats:
    """Return ‖G_iᵀ G_j‖² of the centred factors, for i in `factors` and j in `other_factors`.

    If `other_factors` is None, j also runs over `factors`, at half the cost.
    """
    row_count = len(factors[0].values)
    offsets = _compute_offsets(factors)
    other_offsets = _compute_offsets(other_factors or factors)
    moments = np.zeros((offsets[-1] + 1, other_offsets[-1] + 1))
    for start in range(0, row_count, _BLOCK_ROWS):
        block = _evaluate_block(factors, start)
        other_block = block if other_factors is None else _evaluate_block(other_factors, start)
        moments += block @ other_block.T
    centered = moments[:-1, :-1] - np.outer(moments[:-1, -1], moments[-1, :-1]) / row_count
    partial_sums = np.add.reduceat(centered**2, offsets[:-1], axis=0)
    return np.add.reduceat(partial_sums, other_offsets[:-1], axis=1)


def _evaluate_block(factors: list[_GramFactor], start: int) -> Floats:
    """Return the stacked Gᵀ for the block of rows from `start`, and a row of ones for the sums."""
    rows = slice(start, start + _BLOCK_ROWS)
    offsets = _compute_offsets(factors)
    block = np.empty((offsets[-1] + 1, len(factors[0].values[rows])))
    for factor, (offset, next_offset) in zip(factors, pairwise(offsets), strict=True):
        kernel_block = _KERNEL(factor.pivots, factor.values[rows])
        np.matmul(factor.transform, kernel_block, out=block[offset:next_offset])
    block[-1] = 1.0
    return block


def _compute_offsets(factors: list[_GramFactor]) -> list[int]:
    """Return the first row of each factor in the stacked Gᵀ, then the total rank."""
    return np.cumsum([0, *(len(factor.pivots) for factor in factors)]).tolist()
