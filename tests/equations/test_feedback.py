"""The graph searches on signal dependencies, compared with `scipy.sparse.csgraph`."""

import numpy as np
import pytest
from scipy.sparse import csgraph

from sysid_sparse.equations.feedback import find_loops, find_upstream_signals

COMPUTED_COUNT = 7
INPUT_COUNT = 2


@pytest.fixture(params=range(20))
def adjacency(request):
    """A random matrix whose entry (i, j) says whether signal i reads signal j. Inputs come last."""
    signal_count = COMPUTED_COUNT + INPUT_COUNT
    matrix = np.random.default_rng(request.param).random((signal_count, signal_count)) < 0.2
    matrix[COMPUTED_COUNT:] = False
    return matrix


def to_dependencies(adjacency):
    return {column: np.flatnonzero(adjacency[column]).tolist() for column in range(COMPUTED_COUNT)}


def test_upstream_signals_are_reachable_by_at_least_one_edge(adjacency):
    is_reachable = adjacency @ np.isfinite(csgraph.shortest_path(adjacency))
    dependencies = to_dependencies(adjacency)
    for column in dependencies:
        expected = set(np.flatnonzero(is_reachable[column]).tolist())
        assert find_upstream_signals(dependencies, column) == expected


def test_loops_are_strongly_connected_components(adjacency):
    _, labels = csgraph.connected_components(adjacency, connection="strong")
    components = [
        np.flatnonzero(labels == label).tolist() for label in set(labels[:COMPUTED_COUNT])
    ]
    assert sorted(find_loops(to_dependencies(adjacency))) == sorted(components)


def test_loops_are_in_topological_order(adjacency):
    dependencies = to_dependencies(adjacency)
    available = set(range(COMPUTED_COUNT, COMPUTED_COUNT + INPUT_COUNT))
    for loop in find_loops(dependencies):
        available.update(loop)
        assert all(available.issuperset(dependencies[column]) for column in loop)
