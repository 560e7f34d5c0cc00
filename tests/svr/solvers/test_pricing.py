import numpy as np
import pytest

from support.solver_cases import compute_reference_gram, make_smooth_data
from sysid_sparse.kernels.functions import Gaussian
from sysid_sparse.svr.solvers.l1 import solve_l1
from sysid_sparse.svr.solvers.pricing import IncrementalPricing
from sysid_sparse.svr.solvers.vertex import L1Problem

X, Y = make_smooth_data(700)


def test_incremental_prices_match_dense_product_as_slopes_candidates_and_C_change():
    rng = np.random.default_rng(0)
    gram = compute_reference_gram(Gaussian(), X, X)
    cache = None
    for C in (1, 1e12, 1e-20, 30, 1e12):
        candidates = np.flatnonzero(rng.random(len(X)) < 0.7)
        problem = L1Problem(Gaussian(), X, C, epsilon=0.1, bias_count=1, row_weight=4)
        pricing = IncrementalPricing(problem, candidates, cache)
        # The last fit is inside the tube, where the large slopes must leave no rounding error.
        for max_slope in (1 + C, 1 + C, 1):
            slopes = 4 * rng.choice([-max_slope, -1, 0, 1, max_slope], len(X))
            prices = pricing.update_slope_prices(slopes)
            assert prices == pytest.approx(gram[candidates] @ slopes, abs=1e-10 * max_slope)
        cache = pricing.cache


def test_warm_start_from_other_C_evaluates_under_half_the_kernel_matrix(monkeypatch):
    start = solve_l1(Gaussian(), X, Y, C=10, epsilon=0.04)
    compute_weighted_sums = Gaussian.compute_weighted_sums
    entry_counts = []

    def count_entries(kernel, points, centers, coefficients):
        entry_counts.append(len(points) * len(centers))
        return compute_weighted_sums(kernel, points, centers, coefficients)

    monkeypatch.setattr(Gaussian, "compute_weighted_sums", count_entries)
    solve_l1(Gaussian(), X, Y, C=15, epsilon=0.04, start=start)
    assert 0 < sum(entry_counts) < len(X) ** 2 / 2
