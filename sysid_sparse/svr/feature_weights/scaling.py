"""The scaling of features and scores that the weighting methods have in common."""

import numpy as np

from sysid_sparse._utils.arrays import Floats


def to_unit_range(values: Floats) -> Floats:
    """Map each column of `values` affinely onto [0, 1], and a constant column to 0."""
    shifted = values - values.min(axis=0)
    ranges = shifted.max(axis=0)
    return shifted / np.where(ranges > 0, ranges, 1.0)


def normalize_scores(scores: Floats) -> Floats:
    """Return `scores` divided by their maximum, or ones if no score is positive."""
    return scores / scores.max() if scores.max() > 0 else np.ones(len(scores))
