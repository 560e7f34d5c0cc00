"""Selection of the rows or columns that enter a solver's working set."""

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints


def select_violators(violations: Floats, max_count: int) -> Ints:
    """Return up to `max_count` indices, favouring the largest `violations` of optimality.

    The largest violations cluster in a few regions of the feature space. So where more than
    `max_count` are positive, half of the indices are sampled evenly from all positive entries.
    An entry of minus infinity is never selected.
    """
    violators = np.flatnonzero(violations > 0)
    if len(violators) <= max_count:
        count = min(max_count, len(violations))
        largest = np.argpartition(violations, -count)[-count:]
        return largest[violations[largest] > -np.inf]
    half_count = max_count // 2
    largest = violators[np.argpartition(violations[violators], -half_count)[-half_count:]]
    evenly_spaced = violators[np.arange(half_count) * len(violators) // half_count]
    return np.union1d(largest, evenly_spaced)
