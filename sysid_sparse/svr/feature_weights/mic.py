"""The maximal information coefficient.

It is the largest mutual information over grids of p × q ≤ n^0.6 cells, each divided by
log min(p, q). The *fixed* axis is cut into q bins of equal counts, and the cuts of the p bins on
the *free* axis are optimised by dynamic programming. Then the two variables exchange axes.

A *run* is a maximal group of equal values in a sorted variable. No cut separates a run.
"""

import math

import numpy as np
from scipy.special import xlogy

from sysid_sparse._runtime.jit import jit
from sysid_sparse._runtime.threads import run_on_slices
from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.errors import DataError

MAX_ROWS = 100_000

_GRID_EXPONENT = 0.6
# The optimisation of p bins considers up to max(_CUTS_PER_BIN · p, _MIN_CUTS) candidate cuts.
_CUTS_PER_BIN = 15
_MIN_CUTS = 64
_ZERO_TOLERANCE = 1e-12  # a smaller score is rounding error


def compute_mic_scores(X: Floats, y: Floats) -> Floats:
    """Return the coefficient, in [0, 1], of each column of `X` (rows, features) with `y`."""
    row_count, feature_count = X.shape
    if row_count > MAX_ROWS:
        raise DataError(
            f"MIC accepts at most {MAX_ROWS:,} rows, since its time is almost quadratic in them; "
            f"X has {row_count:,}. Use HSICLasso, whose time is linear in the rows."
        )
    # The offset keeps an exact integer power from being rounded down.
    max_cells = max(4, math.floor(row_count**_GRID_EXPONENT + 1e-9))
    counts = np.arange(row_count + 1.0)
    n_log_n = xlogy(counts, counts)
    target = _SortedVariable(y)
    scores = np.zeros(feature_count)

    def score_axes(fixed: _SortedVariable, free: _SortedVariable) -> float:
        fixed_runs = fixed.run_indices[free.order]
        return _maximize_over_grids(fixed.run_ends, fixed_runs, free.run_ends, max_cells, n_log_n)

    def score_columns(columns: slice) -> None:
        for column in range(feature_count)[columns]:
            feature = _SortedVariable(X[:, column])
            scores[column] = max(score_axes(target, feature), score_axes(feature, target))

    work_per_column = (_CUTS_PER_BIN * max_cells) ** 2 * max_cells // 8
    run_on_slices(score_columns, feature_count, work_per_column)
    return np.where(scores > _ZERO_TOLERANCE, np.minimum(scores, 1.0), 0.0)


class _SortedVariable:
    """A variable's sorting `order`, the run of each row, and where each run ends in that order."""

    def __init__(self, values: Floats) -> None:
        _, run_indices, run_lengths = np.unique(values, return_inverse=True, return_counts=True)
        self.run_indices: Ints = run_indices
        self.order: Ints = np.argsort(run_indices, kind="stable")
        self.run_ends: Ints = np.cumsum(run_lengths)


@jit
def _maximize_over_grids(
    fixed_run_ends: Ints, fixed_runs: Ints, free_run_ends: Ints, max_cells: int, n_log_n: Floats
) -> float:
    """Return the largest normalised mutual information for one assignment of the axes.

    `fixed_runs` is each row's run on the fixed axis, with the rows sorted along the free axis.
    `n_log_n[n]` is n log n.
    """
    row_count = len(fixed_runs)
    best_score = 0.0
    labels = np.empty(row_count, np.int64)  # each row's bin on the fixed axis
    for max_q in range(2, min(max_cells // 2, len(fixed_run_ends)) + 1):
        run_bins = _assign_equal_count_bins(fixed_run_ends, max_q)
        q = run_bins[-1] + 1
        if q < 2:
            continue
        for i in range(row_count):
            labels[i] = run_bins[fixed_runs[i]]
        max_p = max_cells // max_q
        cuts = _find_candidate_cuts(labels, free_run_ends, max(_CUTS_PER_BIN * max_p, _MIN_CUTS))
        information = _maximize_information(labels, q, cuts, min(max_p, len(cuts)), n_log_n)
        for p in range(2, len(information)):
            best_score = max(best_score, information[p] / math.log(min(p, q)))
    return best_score


@jit
def _assign_equal_count_bins(run_ends: Ints, max_bins: int) -> Ints:
    """Return the bin of each run, for at most `max_bins` bins with counts as equal as possible."""
    bins = np.empty(len(run_ends), np.int64)
    bin_index, bin_start, run_start = 0, 0, 0
    for run in range(len(run_ends)):
        ideal_end = bin_start + (run_ends[-1] - bin_start) / (max_bins - bin_index)
        if run_start > bin_start and run_ends[run] - ideal_end >= ideal_end - run_start:
            bin_index += 1
            bin_start = run_start
        bins[run] = bin_index
        run_start = run_ends[run]
    return bins


@jit
def _find_candidate_cuts(labels: Ints, run_ends: Ints, max_cuts: int) -> Ints:
    """Return at most `max_cuts` rows before which a cut can be optimal, ending in the row count."""
    # A cut between two runs whose rows all have the same label is never needed.
    cuts = np.empty(len(run_ends), np.int64)
    cut_count, run_start, previous_label = 0, 0, -1
    for run_end in run_ends:
        run_label = labels[run_start]  # −1 for mixed labels
        for i in range(run_start + 1, run_end):
            if labels[i] != run_label:
                run_label = -1
        if run_label < 0 or run_label != previous_label:
            cut_count += 1
        cuts[cut_count - 1] = run_end
        run_start = run_end
        previous_label = run_label
    if cut_count > max_cuts:
        groups = _assign_equal_count_bins(cuts[:cut_count], max_cuts)
        for i in range(cut_count):
            cuts[groups[i]] = cuts[i]
        cut_count = groups[-1] + 1
    return cuts[:cut_count]


@jit
def _maximize_information(labels: Ints, q: int, cuts: Ints, max_p: int, n_log_n: Floats) -> Floats:
    """Return, at each index p ≤ `max_p`, the largest mutual information of p bins with `labels`."""
    # cumulative_counts[t, label] counts the rows before cut t, and column q counts all labels.
    cumulative_counts = np.zeros((len(cuts) + 1, q + 1), np.uint32)
    for t in range(len(cuts)):
        for label in range(q):
            cumulative_counts[t + 1, label] = cumulative_counts[t, label]
        for i in range(cumulative_counts[t, q], cuts[t]):
            cumulative_counts[t + 1, labels[i]] += 1
        cumulative_counts[t + 1, q] = cuts[t]

    # optima[t, p] is the largest −n·H(label | bin) of the rows before cut t, in at most p bins.
    optima = np.zeros((len(cuts) + 1, max_p + 1))
    for t in range(1, len(cuts) + 1):
        current, end_counts = optima[t], cumulative_counts[t]
        for p in range(max_p + 1):
            current[p] = -np.inf
        for s in range(t):  # the last bin runs from cut s to cut t
            previous, start_counts = optima[s], cumulative_counts[s]
            bin_term = -n_log_n[end_counts[q] - start_counts[q]]
            for label in range(q):
                bin_term += n_log_n[end_counts[label] - start_counts[label]]
            for p in range(max_p):
                candidate = previous[p] + bin_term
                current[p + 1] = candidate if candidate > current[p + 1] else current[p + 1]

    information = optima[-1]
    single_bin_optimum = optima[-1, 1]
    for p in range(max_p + 1):
        information[p] = (information[p] - single_bin_optimum) / len(labels)
    return information
