"""The operating points at which the sign of a steady-state gain is enforced."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest

import sysid_sparse as sid
from sysid_sparse.equations.regressors import RegressorIndex
from sysid_sparse.estimation.blocks.kernel import KernelBlock
from sysid_sparse.estimation.config import OUTPUT_ERROR
from sysid_sparse.estimation.optimization.optimize import optimize_blocks
from sysid_sparse.estimation.optimization.steady_state_constraints import SteadyStateConstraints
from sysid_sparse.estimation.preprocessing.dataset import SegmentedDataset
from sysid_sparse.kernels.functions import Polynomial

SWEEP_POINT_COUNT = 33


def build_constraints(input_count, swept_index):
    """Return the constraints for a positive gain from one input, with all signals in [−1, 1]."""
    names = ["y", *(f"u{index}" for index in range(input_count))]
    known = sid.Known(signs={("y", f"u{swept_index}"): +1})
    ones = np.ones(len(names))
    return SteadyStateConstraints.from_known(
        known, names, output_count=1, scaling=(0 * ones, ones), ranges=np.array([-ones, ones])
    )


def get_other_inputs(input_count, swept_index):
    """Return the values of the inputs that are constant along a sweep, one row for each sweep."""
    points = build_constraints(input_count, swept_index).points
    return np.delete(points[::SWEEP_POINT_COUNT, 1:], swept_index, axis=1)


@pytest.mark.parametrize("input_count", [*range(2, 9), 35])
def test_corners_are_balanced_and_cover_every_pair_of_extremes(input_count):
    for swept_index in range(input_count):
        points = get_other_inputs(input_count, swept_index)
        corners = points[(np.abs(points) == 1).all(axis=1)]
        assert len(corners) == min(2**input_count, 8)
        assert not corners.sum(axis=0).any()
        for first, second in combinations(corners.T, 2):
            assert len(set(zip(first, second, strict=True))) == 4


@pytest.mark.parametrize("input_count", [2, 3, 4])
def test_every_corner_of_up_to_three_other_inputs_is_covered(input_count):
    for swept_index in range(input_count):
        points = get_other_inputs(input_count, swept_index)
        corners = points[(np.abs(points) == 1).all(axis=1)]
        assert len(np.unique(corners, axis=0)) == 2 ** (input_count - 1)


@pytest.mark.parametrize("input_count", [*range(4, 9), 40])
def test_every_input_has_both_extremes_and_interior_points_on_both_sides(input_count):
    for swept_index in (0, input_count - 1):
        for values in get_other_inputs(input_count, swept_index).T:
            assert np.count_nonzero(values == 1) == np.count_nonzero(values == -1) == 4
            interior = values[np.abs(values) < 1]
            assert interior.min() < 0 < interior.max()


def test_single_input_has_one_sweep():
    points = build_constraints(input_count=1, swept_index=0).points
    np.testing.assert_allclose(points[:, 1], np.linspace(-1, 1, SWEEP_POINT_COUNT))


@pytest.mark.parametrize("input_count", [4, 6])
def test_sign_holds_where_first_input_is_at_its_maximum(input_count):
    """The plant is y = (0.6 − u0) u1, so the data has a negative gain from u1 where u0 > 0.6."""
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, (400, input_count))
    y = (0.6 - u[:, 0]) * u[:, 1] + 0.01 * rng.normal(size=400)
    dataset = SegmentedDataset(np.column_stack([y, u]), np.ones((400, 1), bool), np.array([0]))
    regressors = RegressorIndex((1, 2), (0, 0))
    quadratic = sid.KernelExpansion(
        Polynomial(2.0), np.array([[1.0, 1.0], [1.0, -1.0]]), np.array([-0.1, 0.1]), 0.0
    )
    block = KernelBlock.from_expansion(quadratic, regressors, np.eye(2), coefficient_scale=1.0)

    def fit_increments(constraints):
        result = optimize_blocks([block], dataset, 40, OUTPUT_ERROR, constraints=constraints)
        sweep = np.column_stack([np.ones(SWEEP_POINT_COUNT), np.linspace(-1, 1, SWEEP_POINT_COUNT)])
        return np.diff(result.blocks[0].to_expansion()(sweep))

    assert fit_increments(constraints=None).max() < 0
    assert fit_increments(build_constraints(input_count, swept_index=1)).min() > 0


def test_building_constraints_does_not_import_scipy_stats():
    code = """
import sys
import numpy as np
import sysid_sparse as sid
from sysid_sparse.estimation.optimization.steady_state_constraints import SteadyStateConstraints

known, ones = sid.Known(signs={("y", "a"): 1}), np.ones(3)
SteadyStateConstraints.from_known(known, ["y", "a", "b"], 1, (ones, ones), np.array([-ones, ones]))
assert "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
