"""Rejection of logs from which no model can be identified."""

import numpy as np

from sysid_sparse._utils.arrays import Bools
from sysid_sparse.errors import DataError
from sysid_sparse.estimation.preprocessing.training_data import TrainingData
from sysid_sparse.model.known import Known

MIN_ROW_COUNT = 50
# Of those rows, this many must remain after the warm-up and within any known limits.
_MIN_LOSS_ROW_COUNT = MIN_ROW_COUNT // 2


def validate_signals(training: TrainingData, input_columns: list[int], row_mask: Bools) -> None:
    """Raise `DataError` if a signal has too few samples in `row_mask`, or is constant there."""
    for column in [*range(training.output_count), *input_columns]:
        name = training.signature.columns[column]
        values = training.raw[row_mask, column]
        values = values[~np.isnan(values)]
        if len(values) < MIN_ROW_COUNT:
            raise DataError(
                f"The record is too short: {len(values)} rows contain {name!r} and every input, "
                f"and identify needs at least {MIN_ROW_COUNT}. Log for longer, or omit a signal "
                "that is mostly missing."
            )
        if values.min() < values.max():
            continue
        message = (
            f"{name!r} never moves (it is constant at {values[0]:g}), so it cannot be used for "
            "identification. Omit it, or log an experiment in which it varies."
        )
        if column not in input_columns:
            raise DataError(f"Output {message}")
        raise DataError(
            f"Input {message} If it was stepped just before the log begins, add a first row with "
            "the plant at rest before the step."
        )


def validate_limits(training: TrainingData, known: Known, unsaturated_mask: Bools) -> None:
    """Raise `DataError` if too few samples of an output lie within its known limits."""
    for column, count in enumerate(unsaturated_mask.sum(axis=0)):
        name, values = training.names[column], training.raw[:, column]
        if name in known.limits and count < _MIN_LOSS_ROW_COUNT:
            low, high = known.get_bounds(name)
            raise DataError(
                f"Only {count} samples of {name!r} lie within its limits, {low:g} to {high:g}. "
                f"The log has it between {np.nanmin(values):g} and {np.nanmax(values):g}. Give "
                "Known(limits=...) in the log's units."
            )


def validate_loss_mask(loss_mask: Bools) -> None:
    """Raise `DataError` if gaps and warm-up rows leave too few samples of some output."""
    count = loss_mask.sum(axis=0).min()
    if count < _MIN_LOSS_ROW_COUNT:
        raise DataError(
            f"Too few rows: only {count} measured samples follow enough consecutive samples, and "
            f"identify needs {_MIN_LOSS_ROW_COUNT}. Give a longer record, fill its gaps, or use "
            "shorter lags."
        )
