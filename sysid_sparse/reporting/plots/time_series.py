"""Signals against time: a record, and a validation's predictions and errors."""

import numpy as np
from matplotlib.axes import Axes

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.data.record import Data, as_records
from sysid_sparse.reporting.plots import canvas, time_axis, traces
from sysid_sparse.reporting.plots.canvas import BLUE, DARK, GREEN, ORANGE, RED, AxesArray, AxesLike
from sysid_sparse.simulation.runs import concatenate_records
from sysid_sparse.validation.bands import has_band
from sysid_sparse.validation.description import format_quantity
from sysid_sparse.validation.result import Validation
from sysid_sparse.validation.scores import to_experiment_list

_MAX_RESOLVED_LENGTH = 600  # samples; in a longer plot, single samples cannot be distinguished
_ZOOM_FACTOR = 40
_MIN_ZOOM_LENGTH = 120
_MAX_ZOOM_LENGTH = 400


def record(data: Data, *, ax: AxesLike = None) -> AxesArray:
    """Plot the outputs and the inputs of a record against time.

    Parameters
    ----------
    data : Record or list of Record
        The data to plot. Several records are concatenated, with a dotted line between them.
    ax : Axes or array of Axes, optional
        The axes to draw on, one for each signal. By default a new figure is created.

    Returns
    -------
    array of Axes, of shape (outputs + inputs,)
        The axes of the outputs, followed by those of the inputs.
    """
    records = as_records(data)
    first_record = records[0]
    table = concatenate_records(records)
    subplots = canvas.prepare_grid(ax, table.shape[1], sharex=True)[:, 0]
    if ax is None:
        subplots[0].figure.set_figheight(0.6 + 1.3 * len(subplots))
    time = np.arange(len(table), dtype=np.float64) * first_record.dt
    for axes, name, values in zip(subplots, first_record.signature.columns, table.T, strict=True):
        traces.draw_line(axes, time, values, color=DARK if name in first_record.outputs else GREEN)
        traces.draw_separators(axes, records, first_record.dt)
        canvas.set_title(axes, canvas.format_signal_label(first_record, name))
    time_axis.format_record_axis(subplots[-1], records)
    return subplots


def validation(result: Validation, *, level: float = 0.9, ax: AxesLike = None) -> AxesArray:
    """Plot the measured outputs, the one-step prediction, and the free run with its band.

    Intervals outside the trained range are shaded.

    Parameters
    ----------
    result : Validation
        The return value of `validate`.
    level : float
        The coverage probability of the prediction band, if the model has one.
    ax : Axes or array of Axes, optional
        The axes to draw on, one or two for each output. By default a new figure is created, with
        two for each output if the data is longer than 600 samples.

    Returns
    -------
    array of Axes, of shape (outputs, 1) or (outputs, 2)
        A row for each output: the whole run and, in a second column, a zoom on the largest error.
    """
    canvas.require_validation(result)
    model = result.model
    output_count = len(model.outputs)
    measured, one_step, free_run = _concatenate_outputs(result)
    if ax is None:
        has_zoom = len(free_run) > _MAX_RESOLVED_LENGTH
    else:
        has_zoom = np.array(ax, object).size == 2 * output_count
    width_ratios = [2.6, 1] if has_zoom else [2.6]
    grid = canvas.prepare_grid(ax, output_count, len(width_ratios), width_ratios=width_ratios)
    time = _build_time_vector(result)
    half_widths = _compute_half_widths(result, level)

    def draw_output(axes: Axes, index: int, window: slice) -> None:
        t, samples = time[window], np.s_[window, index]
        traces.draw_line(axes, t, measured[samples], color=DARK, linewidth=1.5, label="measured")
        traces.draw_line(axes, t, one_step[samples], color=ORANGE, linewidth=0.7, label="one step")
        traces.draw_line(axes, t, free_run[samples], color=BLUE, label="free run")
        if half_widths is not None:
            _draw_prediction_band(axes, t, free_run[samples], half_widths[samples], level)

    for index, (name, row) in enumerate(zip(model.outputs, grid, strict=True)):
        main_axes = row[0]
        draw_output(main_axes, index, slice(None))
        _mark_events(main_axes, result, name)
        if ax is None and index > 0:
            main_axes.sharex(grid[0, 0])
        traces.clip_y_limits(main_axes, measured[:, index])
        time_axis.format_record_axis(main_axes, result.records)
        main_axes.set_ylabel(canvas.format_signal_label(model, name))
        canvas.set_title(main_axes, _format_score_title(result, index))
        if has_zoom:
            zoom_axes = row[1]
            draw_output(
                zoom_axes, index, _find_zoom_window(measured[:, index] - free_run[:, index])
            )
            traces.clip_y_limits(zoom_axes, measured[:, index])
            time_axis.format_record_axis(zoom_axes, result.records, tick_count=3)
    if has_zoom:
        canvas.set_title(grid[0, 1], "Around the largest error")
    for axes in grid[:-1].flat:
        axes.set_xlabel("")
    canvas.add_legend(grid[:, 0], is_new_figure=ax is None)
    return grid


def errors(result: Validation, *, level: float = 0.9, ax: AxesLike = None) -> AxesArray:
    """Plot the one-step and free-run errors, measured minus predicted, against time.

    Parameters
    ----------
    result : Validation
        The return value of `validate`.
    level : float
        The coverage probability of the prediction band, if the model has one.
    ax : Axes or array of Axes, optional
        The axes to draw on, one for each output. By default a new figure is created.

    Returns
    -------
    array of Axes, of shape (outputs,)
        The axes of each output.
    """
    canvas.require_validation(result)
    model = result.model
    subplots = canvas.prepare_grid(ax, len(model.outputs), sharex=True)[:, 0]
    measured, one_step, free_run = _concatenate_outputs(result)
    time = _build_time_vector(result)
    half_widths = _compute_half_widths(result, level)
    for index, (name, axes) in enumerate(zip(model.outputs, subplots, strict=True)):
        y = measured[:, index]
        one_step_error = y - one_step[:, index]
        free_run_error = y - free_run[:, index]
        traces.draw_line(axes, time, one_step_error, color=ORANGE, linewidth=0.7, label="one step")
        traces.draw_line(axes, time, free_run_error, color=BLUE, linewidth=0.7, label="free run")
        if half_widths is not None:
            _draw_prediction_band(axes, time, np.zeros(len(time)), half_widths[:, index], level)
        _mark_events(axes, result, name)
        if result.diverged:
            y_range = np.fmax.reduce(y) - np.fmin.reduce(y)
            traces.clip_y_limits(axes, np.array([-y_range, y_range]), relative_margin=0.05)
        canvas.set_title(axes, f"Error in {canvas.format_signal_label(model, name)}")
    time_axis.format_record_axis(subplots[-1], result.records)
    canvas.add_legend(subplots, is_new_figure=ax is None)
    return subplots


def _concatenate_outputs(result: Validation) -> tuple[Floats, Floats, Floats]:
    """Return the measured, one-step and free-run outputs of all records, each as one array."""
    return (
        traces.concatenate_experiments([experiment.y for experiment in result.records]),
        traces.concatenate_experiments(to_experiment_list(result.one_step.y)),
        traces.concatenate_experiments(to_experiment_list(result.free_run.y)),
    )


def _build_time_vector(result: Validation) -> Floats:
    """Return the time in seconds of each row of the concatenated records."""
    row_count = sum(map(len, result.records)) + len(result.records) - 1
    return np.arange(row_count, dtype=np.float64) * result.model.dt


def _compute_half_widths(result: Validation, level: float) -> Floats | None:
    """Return the prediction band's half-width, of shape (rows, outputs); None without a band."""
    if not has_band(result.model):
        return None
    upper_limit = traces.concatenate_experiments(to_experiment_list(result.band(level)[1]))
    free_run = traces.concatenate_experiments(to_experiment_list(result.free_run.y))
    return upper_limit - free_run


def _draw_prediction_band(
    axes: Axes, time: Floats, center: Floats, half_width: Floats, level: float
) -> None:
    label = f"{100 * level:g}% band"
    traces.draw_band(axes, time, center, half_width, color=BLUE, alpha=0.18, label=label)


def _find_zoom_window(error: Floats) -> slice:
    """Return the rows around the largest magnitude of `error`."""
    peak_row = int(np.nan_to_num(np.abs(error)).argmax())
    length = int(np.clip(len(error) // _ZOOM_FACTOR, _MIN_ZOOM_LENGTH, _MAX_ZOOM_LENGTH))
    start = max(min(peak_row - length // 2, len(error) - length), 0)
    return slice(start, start + length)


def _mark_events(axes: Axes, result: Validation, output_name: str) -> None:
    """Mark the intervals outside the trained range, the record boundaries, and any divergence."""
    time = _build_time_vector(result)
    start_rows = traces.compute_start_rows(result.records)
    relevant_signals = {output_name, *result.model.inputs}
    is_outside = np.zeros(len(time))
    for record_index, start, stop, signal_names in result.outside:
        if relevant_signals.intersection(signal_names):
            offset = start_rows[record_index]
            is_outside[offset + start : offset + stop] = 1
    traces.shade_intervals(
        axes, time, is_outside, color=RED, alpha=0.12, label="outside the trained range"
    )
    traces.draw_separators(axes, result.records, result.model.dt)
    if result.diverged_in is not None and result.diverged_at is not None:
        divergence_time = time[start_rows[result.diverged_in] + result.diverged_at]
        axes.axvline(divergence_time, color=RED, linestyle="--", linewidth=1, label="diverged")


def _format_score_title(result: Validation, output_index: int) -> str:
    """Return a title with one output's free-run RMSE and fit."""
    model, scores = result.model, result.free_run
    prefix = "Training data: free run" if result.on_training_data else "Free run"
    if result.diverged:
        return f"{prefix} diverged"
    unit = canvas.format_label(model.units.get(model.outputs[output_index], ""))
    title = f"{prefix} RMSE {format_quantity(scores.rmse[output_index], unit)}"
    fit_percent = scores.fit_percent[output_index]
    if np.isfinite(fit_percent):
        title += f", fit {fit_percent:.1f}%"
    return title
