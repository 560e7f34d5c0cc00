"""Detection of samples that occur in two sets of records, such as training and test data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sysid_sparse.data.record import Record

_WINDOW_LENGTH = 24
_MIN_CHANGES_PER_WINDOW = 6  # a window in which the signals hardly change can recur by chance


def compute_overlap_fraction(records: Sequence[Record], other_records: Sequence[Record]) -> float:
    """Compute the fraction of the windows of `records` that occur exactly in `other_records`."""
    window_length = max(min(_WINDOW_LENGTH, *map(len, records)), 1)
    hashes = np.concatenate([_hash_windows(record, window_length) for record in records])
    other_hashes = np.concatenate([_hash_windows(other, window_length) for other in other_records])
    return float(np.isin(hashes, other_hashes).mean()) if len(hashes) else 0.0


def _hash_windows(record: Record, window_length: int) -> np.ndarray:
    """Hash each sliding window of `record` in which the signals change often enough."""
    if len(record) < window_length:
        return np.zeros(0, np.uint64)
    row_hashes = pd.util.hash_pandas_object(pd.DataFrame(record.table()), index=False).to_numpy()
    row_changes = np.append(0, row_hashes[1:] != row_hashes[:-1])
    change_counts = np.convolve(row_changes, np.ones(window_length), "valid")
    window_hashes = np.convolve(row_hashes, pd.util.hash_array(np.arange(window_length)), "valid")
    return window_hashes[change_counts >= min(_MIN_CHANGES_PER_WINDOW, window_length - 1)]
