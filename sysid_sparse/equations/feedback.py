"""The feedback loops among a model's signals, and their poles.

The graph searches use plain sets. A model has only a few signals, and at that size the call
overhead of `scipy.sparse.csgraph` makes it over 30 times slower. Importing it would also delay
the first simulation of a loaded model. `graphlib` does not find strongly connected components.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sysid_sparse._utils.arrays import Bools, Floats
from sysid_sparse.equations.regressors import RegressorIndex
from sysid_sparse.errors import ParameterError

INTEGRATOR_TOLERANCE = 1e-9
# The limit for one loop. The time to compute the poles grows with the cube of their number.
MAX_POLE_COUNT = 1500

# Maps the column of each computed signal to the columns that its equation reads.
DependencyGraph = Mapping[int, Collection[int]]


def find_upstream_signals(dependencies: DependencyGraph, column: int) -> set[int]:
    """Return every signal that affects `column` through a chain of `dependencies`.

    The result includes `column` itself only if that signal is in a feedback loop.
    """
    visited: set[int] = set()
    pending = list(dependencies[column])
    while pending:
        source = pending.pop()
        if source not in visited:
            visited.add(source)
            pending += dependencies.get(source, ())
    return visited


def find_loops(dependencies: DependencyGraph) -> list[list[int]]:
    """Return the strongly connected components of `dependencies`, in topological order.

    A component lists signals that feed back on each other, and follows the components that drive
    it. A signal that is in no loop is a component by itself.
    """
    # Two signals are in one component exactly if their transitive closures are equal. A component's
    # closure strictly contains those of its drivers, so sorting by size is a topological sort.
    components: dict[frozenset[int], list[int]] = {}
    for column in dependencies:
        closure = frozenset(find_upstream_signals(dependencies, column) | {column})
        components.setdefault(closure, []).append(column)
    return [components[closure] for closure in sorted(components, key=len)]


def flatten_regressors(
    regressors: Mapping[int, RegressorIndex], output: int, first_hidden_column: int
) -> RegressorIndex:
    """Return the lags of measured signals that affect `output`, with hidden signals eliminated.

    `regressors` maps each computed column to the regressors of its equation. The order of the
    feedback among hidden signals is added to the output's own autoregressive order.
    """
    hidden_dependencies = {
        column: index.columns
        for column, index in regressors.items()
        if column >= first_hidden_column
    }
    upstream = find_upstream_signals(
        {**hidden_dependencies, output: regressors[output].columns}, output
    )
    hidden_loops = find_loops(
        {column: sources for column, sources in hidden_dependencies.items() if column in upstream}
    )

    # For each signal, the (column, total lag) of every measured sample that affects it.
    measured_pairs: dict[int, set[tuple[int, int]]] = {}
    hidden_order = 0
    for loop in [*hidden_loops, [output]]:
        direct_pairs = {pair for column in loop for pair in regressors[column].pairs}
        loop_pairs = set()
        for source, lag in direct_pairs:
            if source < first_hidden_column:
                loop_pairs.add((source, lag))
            for measured_column, source_lag in measured_pairs.get(source, ()):
                loop_pairs.add((measured_column, lag + source_lag))
        measured_pairs |= dict.fromkeys(loop, loop_pairs)
        max_lags = dict(sorted(direct_pairs))  # a column's largest lag is sorted last
        hidden_order += sum(max_lags.get(column, 0) for column in loop if column != output)

    output_pairs = measured_pairs[output]
    output_order = max((lag for column, lag in output_pairs if column == output), default=0)
    added_pairs = {(output, output_order + lag + 1) for lag in range(hidden_order)}
    return RegressorIndex.from_pairs(output_pairs | added_pairs)


def build_feedback_matrices(
    regressors: Sequence[RegressorIndex],
    gradients: Sequence[Floats],
    columns: Sequence[int] | None = None,
) -> Floats:
    """Return the A_l in s(k) = Σ_l A_l s(k−l) + ..., for l ≥ 1, shaped (lags, signals, signals).

    The vector s contains the signals in `columns`, which defaults to the first columns of the
    table. `regressors` and `gradients` contain x and ∂f/∂x for the equation of each such signal.
    Dependencies at lag 0 are eliminated.
    """
    signal_count = len(regressors)
    signal_indices = {column: i for i, column in enumerate(columns or range(signal_count))}
    entries = []
    for row, index in enumerate(regressors):
        for (column, lag), derivative in zip(index.pairs, gradients[row], strict=False):
            if column in signal_indices:
                entries.append((lag, row, signal_indices[column], derivative))
    max_lag = max((lag for lag, _, _, _ in entries), default=0)
    matrices = np.zeros((max_lag + 1, signal_count, signal_count))
    for lag, row, column, derivative in entries:
        matrices[lag, row, column] += derivative
    if matrices[0].any():
        return np.linalg.solve(np.eye(signal_count) - matrices[0], matrices[1:])
    return matrices[1:]


def compute_poles(matrices: Floats) -> np.ndarray:
    """Return the eigenvalues of the block companion matrix of the feedback `matrices`."""
    lag_count, signal_count, _ = matrices.shape
    if not lag_count:
        return np.zeros(0)
    pole_count = lag_count * signal_count
    if pole_count > MAX_POLE_COUNT:
        raise ParameterError(
            f"The model feeds back {pole_count:,} past samples, and computing its poles supports "
            f"at most {MAX_POLE_COUNT:,}. Resample the data, and fit it with shorter output lags."
        )
    companion = np.eye(pole_count, k=-signal_count)
    companion[:signal_count] = matrices.transpose(1, 0, 2).reshape(signal_count, -1)
    return np.linalg.eigvals(companion)


def find_integrators(matrices: Floats) -> Bools:
    """Return a mask of the signals that integrate, given the feedback `matrices`.

    The level of such a signal feeds back to itself with unit gain, and to no other signal.
    """
    static_gain = matrices.sum(axis=0) - np.eye(matrices.shape[1])
    return np.abs(static_gain).max(axis=0) < INTEGRATOR_TOLERANCE


def compute_radius_without_integrators(matrices: Floats, integrating: Bools | None = None) -> float:
    """Return the largest pole magnitude, after dividing out each integrator's pole at 1.

    The mask `integrating` defaults to `find_integrators(matrices)`.
    """
    if integrating is None:
        integrating = find_integrators(matrices)
    if integrating.any():
        # In terms of a signal's increments, its column of A_l becomes −Σ_{i>l} A_i.
        increment_matrices = matrices - np.cumsum(matrices[::-1], axis=0)[::-1]
        matrices = np.where(integrating, increment_matrices, matrices)
    return float(np.abs(compute_poles(matrices)).max(initial=0.0))
