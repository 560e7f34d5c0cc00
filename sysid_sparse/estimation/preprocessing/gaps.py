"""Missing samples: which gaps a free run can cross, and the values interpolated in them."""

import numpy as np

from sysid_sparse._utils.arrays import Bools, Floats, Ints, find_true_segments
from sysid_sparse.data.input_gaps import fill_input_gaps
from sysid_sparse.estimation.preprocessing.training_data import TrainingData
from sysid_sparse.simulation.runs import find_simulable_rows


def find_contiguous_segments(table: Floats, input_columns: list[int], output_count: int) -> Ints:
    """Return each [start, stop) without a missing input, from its first measurement to its last."""
    is_measured = np.count_nonzero(~np.isnan(table[:, :output_count]), axis=1) > 0
    segments = []
    for start, stop in find_true_segments(find_simulable_rows(table, input_columns)).tolist():
        rows = start + np.flatnonzero(is_measured[start:stop])
        if len(rows):
            segments.append((rows[0], rows[-1] + 1))
    return np.array(segments, np.int64).reshape(-1, 2)


def build_segment_mask(segments: Ints, row_count: int) -> Bools:
    """Return a mask of length `row_count` that is true in each [start, stop) of `segments`."""
    mask = np.zeros(row_count, bool)
    for start, stop in segments.tolist():
        mask[start:stop] = True
    return mask


def interpolate_outputs(table: Floats, measured_mask: Bools, segments: Ints) -> Floats:
    """Return `table` with the outputs outside `measured_mask` interpolated within each segment.

    A simulation may start from these values, but the loss never includes them. An output without
    any measurement in a segment is set to zero there.
    """
    table = table.copy()
    for start, stop in segments.tolist():
        for column in np.flatnonzero(~measured_mask[start:stop].all(axis=0)):
            rows = start + np.flatnonzero(measured_mask[start:stop, column])
            if len(rows):
                values = np.interp(np.arange(start, stop), rows, table[rows, column])
                table[start:stop, column] = values
            else:
                table[start:stop, column] = 0.0
    return table


def interpolate_inputs(training: TrainingData, input_columns: list[int]) -> Floats:
    """Return the standardised table, with `fill_input_gaps` applied to each experiment."""
    table = training.table.copy()
    start = 0
    for record in training.records:
        rows = slice(start, start + len(record))
        table[rows] = fill_input_gaps(table[rows], input_columns, training.output_count)
        start = rows.stop + 1  # a row of NaN separates the experiments
    return table
