"""Incremental pricing for the L1 solver.

For dual variables v, the *price* of candidate centre j is (Kv)_j. Its reduced cost is
1 − |(Kv)_j|, so it can improve the objective only if its price exceeds 1 in magnitude.
"""

from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.svr.solvers.vertex import L1Problem

# Summing in blocks limits the rounding error, and lets Ctrl-C interrupt a long scan.
_BLOCK_ROWS = 512
# The cache is reset once the squared norm of all its updates exceeds this multiple of the squared
# norm of the current slopes plus the offset.
_MAX_UPDATE_RATIO = 100
_SQUARED_NORM_OFFSET = 1e6


class PriceCache(NamedTuple):
    """K times the residuals' signs, for the rows inside the tube (0) and those outside it (1).

    These two sums do not depend on C, so a warm start for another C can reuse them.
    """

    candidates: Ints  # sorted
    signs: Floats  # (2, rows)
    kernel_sums: Floats  # (2, candidates)
    squared_update_norms: Floats  # (2,) accumulated over all changes of `signs`


class IncrementalPricing:
    """The prices at the sorted `candidates`, updated only for the rows whose slope has changed."""

    def __init__(self, problem: L1Problem, candidates: Ints, cache: PriceCache | None) -> None:
        self.problem = problem
        self.candidate_points = problem.points[candidates]
        # Inside the tube and outside it.
        self.slope_magnitudes = problem.row_weight * np.array([1, 1 + problem.C])
        if cache is None:
            self.cache = self._make_empty_cache(candidates)
        else:
            self.cache = self._reindex_cache(cache, candidates)

    def update_slope_prices(self, slopes: Floats) -> Floats:
        """Return K times `slopes`, each of which is zero or the slope of a residual's cost."""
        is_outside = np.abs(slopes) > self.slope_magnitudes[0]
        signs = np.sign(slopes) * [~is_outside, is_outside]
        cache = self.cache
        squared_update_norm = cache.squared_update_norms @ self.slope_magnitudes**2
        squared_slope_norm = np.square(slopes).sum() + _SQUARED_NORM_OFFSET
        if squared_update_norm > _MAX_UPDATE_RATIO * squared_slope_norm:
            # The rounding error of earlier, far larger slopes would remain in the sums.
            cache = self._make_empty_cache(cache.candidates)
        changes = signs - cache.signs
        # A row that crosses the tube's edge moves between the sums, so one product serves both.
        crossings = np.where(changes[0] == -changes[1], changes[0], 0.0)
        directions = np.array([[1], [-1]])
        kernel_sums = cache.kernel_sums + directions * self.compute_prices(crossings)
        remainders = changes - directions * crossings
        kernel_sums += [self.compute_prices(remainder) for remainder in remainders]
        squared_update_norms = cache.squared_update_norms + np.square(changes).sum(axis=1)
        self.cache = PriceCache(cache.candidates, signs, kernel_sums, squared_update_norms)
        return np.einsum("k,ki->i", self.slope_magnitudes, kernel_sums)

    def compute_prices(self, duals: Floats) -> Floats:
        """Return K times any `duals`, in time proportional to their nonzero entries."""
        return self._compute_kernel_sums(self.candidate_points, duals)

    def _compute_kernel_sums(self, query_points: Floats, duals: Floats) -> Floats:
        """Return K(`query_points`, all rows) times `duals`."""
        kernel, points = self.problem.kernel, self.problem.points
        kernel_sums = np.zeros(len(query_points))
        if not len(query_points):
            return kernel_sums
        rows = np.flatnonzero(duals)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            kernel_sums += kernel.compute_weighted_sums(query_points, points[block], duals[block])
        return kernel_sums

    def _make_empty_cache(self, candidates: Ints) -> PriceCache:
        return PriceCache(
            candidates,
            signs=np.zeros((2, len(self.problem.points))),
            kernel_sums=np.zeros((2, len(candidates))),
            squared_update_norms=np.zeros(2),
        )

    def _reindex_cache(self, cache: PriceCache, candidates: Ints) -> PriceCache:
        """Return `cache` for `candidates`, computing the sums that it lacks."""
        is_cached = np.isin(candidates, cache.candidates)
        cached_indices = np.searchsorted(cache.candidates, candidates[is_cached])
        new_points = self.candidate_points[~is_cached]
        kernel_sums = np.zeros((2, len(candidates)))
        kernel_sums[:, is_cached] = cache.kernel_sums[:, cached_indices]
        kernel_sums[:, ~is_cached] = [
            self._compute_kernel_sums(new_points, signs) for signs in cache.signs
        ]
        return cache._replace(candidates=candidates, kernel_sums=kernel_sums)
