"""Simulating and forecasting on input arrays, or along a record that may have gaps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sysid_sparse._runtime.threads import run_on_slices
from sysid_sparse._utils.arrays import Bools, Floats, Ints, find_true_segments
from sysid_sparse.data.input_gaps import fill_input_gaps
from sysid_sparse.data.record import Record
from sysid_sparse.simulation.divergence import make_divergence_error
from sysid_sparse.simulation.initial_state import filter_history
from sysid_sparse.simulation.recursion import estimate_step_cost, forecast_segments, simulate_rows
from sysid_sparse.simulation.system import System


class FreeRun(NamedTuple):
    """The result of `simulate_free_run`."""

    y: Floats  # (samples, outputs), NaN where nothing was simulated
    diverged_at: int | None  # the first sample that diverged


class InitializedSegment(NamedTuple):
    """A segment of a record without input gaps, ready to be simulated."""

    table: Floats  # all signals, preceded by `max_lag` rows from before the segment
    start_row: int  # the first row of `table` to simulate
    start_sample: int  # the index of that row in the record


def simulate_table(system: System, inputs: Floats, initial_rows: Floats) -> Floats:
    """Return `initial_rows` followed by the free run on `inputs`, (max_lag + samples, columns).

    Raises `DivergenceError` if the run diverges.
    """
    max_lag = system.max_lag
    row_count = max_lag + len(inputs)
    table = np.empty((row_count, system.column_count))
    table[:max_lag] = initial_rows
    table[max_lag:, system.input_columns] = inputs
    limits = system.default_divergence_limits
    stop_row = simulate_rows(system.program, limits, table, max_lag, row_count)
    if stop_row < row_count:
        limits = system.compute_divergence_limits(inputs)
        stop_row = simulate_rows(system.program, limits, table, stop_row, row_count)
    if stop_row < row_count:
        raise make_divergence_error(stop_row - max_lag)
    return table


def concatenate_records(records: Sequence[Record]) -> Floats:
    """Stack the tables of `records`, with one row of NaN between consecutive ones."""
    separator = np.full((1, len(records[0].signature.columns)), np.nan)
    tables = [records[0].table()]
    for record in records[1:]:
        tables += [separator, record.table()]
    return np.vstack(tables)


def find_simulable_rows(table: Floats, input_columns: list[int]) -> Bools:
    """Return a mask of the rows of `table` in which none of `input_columns` is missing.

    Without input columns, only rows in which every signal is missing are excluded.
    """
    is_missing = np.isnan(table)
    is_gap = is_missing[:, input_columns].any(axis=1) if input_columns else is_missing.all(axis=1)
    return np.logical_not(is_gap)


def _find_simulable_segments(system: System, measured: Floats) -> list[list[int]]:
    """Return the [start, stop) of each segment of `measured` without input gaps."""
    return find_true_segments(find_simulable_rows(measured, system.used_inputs)).tolist()


def append_hidden_signals(system: System, measured: Floats) -> Floats:
    """Extend `measured`, a table of outputs and inputs, with the filtered hidden signals."""
    if not system.hidden_columns:
        return measured
    hidden = slice(system.measured_count, None)
    table = np.hstack([measured, np.full((len(measured), len(system.hidden_columns)), np.nan)])
    for start, stop in _find_simulable_segments(system, measured):
        filtered = filter_history(system, measured[start:stop], stop - start)
        table[start:stop, hidden] = filtered.table[system.max_lag :, hidden]
    return table


def simulate_free_run(system: System, record: Record, n_init: int) -> FreeRun:
    """Simulate `record`, using measured outputs only to initialise, also after each input gap.

    Each initialisation uses `n_init` samples, or more if outputs that it needs are missing.
    """
    y = np.full(record.y.shape, np.nan)
    limits = system.compute_divergence_limits(record.u)
    diverged_at = None
    for table, start_row, start_sample in initialize_segments(system, record.table(), n_init):
        stop_row = simulate_rows(system.program, limits, table, start_row, len(table))
        stop_sample = start_sample + stop_row - start_row
        y[start_sample:stop_sample] = table[start_row:stop_row, : system.output_count]
        if stop_row < len(table) and diverged_at is None:
            diverged_at = stop_sample
    return FreeRun(y, diverged_at)


def initialize_segments(
    system: System, measured: Floats, n_init: int
) -> Iterator[InitializedSegment]:
    """Yield each segment of `measured` without input gaps that is long enough to initialise."""
    measured = fill_input_gaps(measured, system.used_inputs, system.output_count)
    initialize = _initialize_by_filtering if system.hidden_columns else _initialize_from_samples
    for start, stop in _find_simulable_segments(system, measured):
        if stop - start <= n_init:
            continue
        initialized = initialize(system, measured[start:stop], n_init)
        if initialized is not None:
            table, history_length = initialized
            yield InitializedSegment(table, system.max_lag + history_length, start + history_length)


def _initialize_by_filtering(
    system: System, segment: Floats, n_init: int
) -> tuple[Floats, int] | None:
    """Return the table and the history length for a model with hidden signals, if possible.

    The history is extended beyond `n_init` until it has a measurement of every output.
    """
    max_lag = system.max_lag
    history_length = n_init
    if max_lag:
        measurement_counts = np.cumsum(~np.isnan(segment[:, : system.output_count]), axis=0)
        has_every_output = measurement_counts.min(axis=1) > 0
        if not has_every_output[-1]:
            return None
        history_length = max(n_init, int(has_every_output.argmax()) + 1)
    if history_length >= len(segment):
        return None
    table = np.zeros((max_lag + len(segment), system.column_count))
    table[max_lag:, : system.measured_count] = segment
    if history_length:
        filtered = filter_history(system, segment[:history_length], history_length)
        table[: max_lag + history_length] = filtered.table
    return table, history_length


def _initialize_from_samples(
    system: System, segment: Floats, n_init: int
) -> tuple[Floats, int] | None:
    """Return the table and the history length for a model without hidden signals, if possible.

    The table is padded with the first sample. The history is extended beyond `n_init` until the
    next sample has no missing regressor.
    """
    table = np.vstack([segment[[0] * system.max_lag], segment])
    is_complete = system.regressors.find_complete_rows(table)[system.max_lag + n_init :]
    if not is_complete.any():
        return None
    return table, n_init + int(is_complete.argmax())


def compute_forecasts(
    system: System, record: Record, horizons: Sequence[int], origins: Ints
) -> tuple[Ints, Floats]:
    """Predict the outputs at each of `horizons` from each of `origins`; both must be ascending.

    Returns the origins that have enough history, and an array of shape (origins, horizons,
    outputs). Entry [i, j] predicts sample `origins[i] + horizons[j] - 1` from outputs measured
    before `origins[i]`. It is NaN beyond an input gap or the end, and infinite after a divergence.
    """
    measured = fill_input_gaps(record.table(), system.used_inputs, system.output_count)
    horizon_array = np.array(horizons, np.int64)
    limits = system.compute_divergence_limits(record.u)
    if system.hidden_columns:
        return _forecast_with_hidden_signals(system, limits, measured, origins, horizon_array)
    origins = origins[system.regressors.find_complete_rows(measured)[origins]]
    gap_rows = np.flatnonzero(~find_simulable_rows(measured, system.used_inputs))
    boundaries = np.append(gap_rows, len(measured))
    stops = np.maximum(boundaries[np.searchsorted(boundaries, origins)], origins + 1)
    return origins, _forecast_from_rows(system, limits, measured, origins, stops, horizon_array)


def _forecast_with_hidden_signals(
    system: System, limits: Floats, measured: Floats, origins: Ints, horizons: Ints
) -> tuple[Ints, Floats]:
    """Implement `compute_forecasts` for a model whose initial state must be estimated.

    The initial state is fitted again each time that the history has doubled, until its effect has
    decayed. So no forecast depends on a later measurement, and the cost is linear in the length.
    """
    origin_batches = [origins[:0]]
    forecast_batches = [np.empty((0, len(horizons), system.output_count))]
    for start, stop in _find_simulable_segments(system, measured):
        fit_length = system.max_lag
        while start + fit_length < stop:
            batch_stop = min(start + max(2 * fit_length, 1), stop)
            filter_stop = min(batch_stop + horizons[-1], stop)
            filtered = filter_history(system, measured[start:filter_stop], fit_length)
            if filtered.is_final:
                batch_stop = stop
                filtered = filter_history(system, measured[start:stop], fit_length)

            low, high = np.searchsorted(origins, [start + fit_length, batch_stop])
            batch_origins = origins[low:high]
            start_rows = batch_origins + (system.max_lag - start)
            stop_rows = np.full(len(start_rows), len(filtered.table))
            forecasts = _forecast_from_rows(
                system, limits, filtered.table, start_rows, stop_rows, horizons
            )
            forecasts[start_rows > filtered.stop_row] = np.inf
            origin_batches.append(batch_origins)
            forecast_batches.append(forecasts)
            fit_length = batch_stop - start
    return np.concatenate(origin_batches), np.concatenate(forecast_batches)


def _forecast_from_rows(
    system: System, limits: Floats, table: Floats, starts: Ints, stops: Ints, horizons: Ints
) -> Floats:
    """Run `forecast_segments` on several threads; return shape (starts, horizons, outputs)."""
    out = np.full((len(starts), len(horizons), system.output_count), np.nan)
    program = system.program
    segments = np.column_stack([starts, stops])

    def forecast_slice(part: slice) -> None:
        forecast_segments(
            program, limits, table, system.max_lag, segments[part], horizons, out[part]
        )

    run_on_slices(forecast_slice, len(starts), int(horizons[-1]) * estimate_step_cost(program))
    return out
