"""Large-signal behaviour of a model: its static curve and its responses to standard inputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from sysid_sparse._utils.arguments import require_count, require_positive
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.data.record import Record
from sysid_sparse.design.static_curve import get_swept_column
from sysid_sparse.design.static_curve import static_curve as compute_static_curve
from sysid_sparse.equations.trained_range import TrainedRange
from sysid_sparse.errors import ParameterError, SteadyStateError
from sysid_sparse.experiments import signals
from sysid_sparse.model.narx_model import NARXModel, get_system
from sysid_sparse.reporting.plots import canvas, time_axis, traces
from sysid_sparse.reporting.plots.canvas import BLUE, DARK, RED, AxesArray, AxesLike
from sysid_sparse.simulation.runs import simulate_free_run
from sysid_sparse.simulation.steady_state.steady_states import find_equilibrium_rows

# Bounds on the default length of a response.
_MIN_SAMPLE_COUNT = 60
_MAX_SAMPLE_COUNT = 3000
_SETTLING_TOLERANCE = 0.05  # of the largest deviation from the final value


def static_curve(
    model: NARXModel,
    *,
    input: str | None = None,
    held: Mapping[str, float] | None = None,
    ax: AxesLike = None,
) -> AxesArray:
    """Plot each steady-state output as one input sweeps its trained range.

    Unstable branches are dashed.

    Parameters
    ----------
    model : NARXModel
        The model to plot.
    input : str, optional
        The name of the input to sweep; by default the first that the model uses.
    held : dict, optional
        Constant values of the other inputs, by name; by default their training means.
    ax : Axes or array of Axes, optional
        The axes to draw on, one for each output. By default a new figure is created.

    Returns
    -------
    array of Axes, of shape (outputs,)
        The axes of each output.

    Raises
    ------
    SteadyStateError
        If there is no steady state at any value of the input, as for an integrating model.
    """
    curve = compute_static_curve(model, input=input, held=held)
    subplots = canvas.prepare_subplots(ax, len(model.outputs))
    for index, (name, axes) in enumerate(zip(model.outputs, subplots, strict=True)):
        for branch in curve.branches:
            marker = "." if len(branch.u) == 1 else ""
            if branch.stable:
                axes.plot(branch.u, branch.y[:, index], f"{marker}-", color=BLUE, label="stable")
            else:
                axes.plot(branch.u, branch.y[:, index], f"{marker}--", color=RED, label="unstable")
        if trained_range := model.trained_range:
            limits = _get_limits(trained_range, index)
            _shade_trained_range(axes, limits)
            traces.clip_y_limits(axes, limits, relative_margin=2)
        axes.set_xlabel(canvas.format_signal_label(model, curve.input))
        axes.set_ylabel(canvas.format_signal_label(model, name))
    canvas.add_legend(subplots, is_new_figure=ax is None)
    return subplots


def responses(
    model: NARXModel,
    plant: Any = None,
    *,
    input: str | None = None,
    amplitudes: Sequence[float] = (0.25, 0.5, 1.0),
    samples: int | None = None,
    seed: int = 0,
    ax: AxesLike = None,
) -> AxesArray:
    """Plot free runs on a sinusoid, steps and a random input, each at several amplitudes.

    Parameters
    ----------
    model : NARXModel
        The model to simulate. It must have a trained range.
    plant : python-control system, or function from `u` to a Record, optional
        The true plant, drawn dashed. It first settles at the initial input, and the model is then
        initialised from its outputs.
    input : str, optional
        The name of the input to vary about the middle of its trained range; by default the first
        that the model uses. The other inputs stay at their training means.
    amplitudes : list of float
        Peak-to-peak amplitudes, as fractions of the input's trained range.
    samples : int, optional
        The length of each response; by default about three settling times.
    seed : int
        The seed of the random input.
    ax : array of Axes, optional
        The axes to draw on, as many as are returned. By default a new figure is created.

    Returns
    -------
    array of Axes, of shape (outputs + 1, 3)
        A row for each output and a last row for the input, with a column for each waveform.
    """
    output_count = len(model.outputs)
    swept_column = get_swept_column(get_system(model), input)
    swept_input = swept_column - output_count
    trained_range = model.trained_range
    if trained_range is None:
        raise ParameterError("model.trained_range is None. Pass a model from fit() or identify().")
    amplitudes = sorted(
        require_positive(f"amplitudes[{index}]", value)
        for index, value in enumerate(np.ravel(amplitudes))
    )
    initial_row = _compute_initial_row(model, trained_range, swept_column)
    # The deviation of the inputs from `initial_row` at the peak of a waveform of amplitude 1.
    peak_deviation = np.zeros(len(model.inputs))
    peak_deviation[swept_input] = trained_range.span[swept_column] / 2
    if samples is None:
        samples = _choose_sample_count(model, initial_row, peak_deviation / 2)
    waveforms = _generate_waveforms(require_count("samples", samples, minimum=10), seed)

    grid = canvas.prepare_grid(ax, output_count + 1, len(waveforms), sharex=True, sharey="row")
    time = np.arange(samples, dtype=np.float64) * model.dt
    colors = colormaps["Blues"](np.linspace(0.95, 0.45, len(amplitudes)))[::-1]
    for column, (title, waveform) in zip(grid.T, waveforms.items(), strict=True):
        for amplitude, color in zip(amplitudes, colors, strict=True):
            u = initial_row[output_count:] + amplitude * np.outer(waveform, peak_deviation)
            history, plant_y = initial_row, None
            if plant is not None:
                history, plant_y = _simulate_plant(model, plant, initial_row, u)
            model_y = _simulate_model(model, history, u)
            label = f"{100 * amplitude:g}% of range"
            for axes, values in zip(column, [*model_y.T, u[:, swept_input]], strict=True):
                traces.draw_line(axes, time, values, color=color, label=label)
            if plant_y is not None:
                for axes, values in zip(column[:-1], plant_y.T, strict=True):
                    traces.draw_line(axes, time, values, color=RED, linestyle="--", label="plant")
        canvas.set_title(column[0], title)
        time_axis.format_duration_axis(column[-1], time[-1], tick_count=4)

    relative_margin = 5 * max(amplitudes, default=1) + 5
    for row, signal_column in zip(grid, [*range(output_count), swept_column], strict=True):
        row[0].set_ylabel(canvas.format_signal_label(model, model.signature.columns[signal_column]))
        limits = _get_limits(trained_range, signal_column)
        if signal_column < output_count:
            for axes in row:
                _shade_trained_range(axes, limits)
        traces.clip_y_limits(row[0], limits, relative_margin)
    canvas.add_legend(grid, is_new_figure=ax is None)
    return grid


def _get_limits(trained_range: TrainedRange, column: int) -> Floats:
    """Return the minimum and the maximum of one signal in training."""
    return np.array([trained_range.low[column], trained_range.high[column]])


def _shade_trained_range(axes: Axes, limits: Floats) -> None:
    axes.axhspan(*limits, color=DARK, alpha=0.05, linewidth=0, label="trained range")


def _compute_initial_row(
    model: NARXModel, trained_range: TrainedRange, swept_column: int
) -> Floats:
    """Return the outputs and inputs at the equilibrium from which every response starts."""
    output_count = len(model.outputs)
    row = np.array(trained_range.mean)
    row[swept_column] = (trained_range.low[swept_column] + trained_range.high[swept_column]) / 2
    # A model without a steady state, such as an integrator, starts from the outputs' means.
    with suppress(SteadyStateError):
        equilibrium_rows = find_equilibrium_rows(get_system(model), row[None, output_count:])
        row[:output_count] = equilibrium_rows[0, :output_count]
    return row


def _simulate_model(model: NARXModel, history: Floats, u: Floats) -> Floats:
    """Return the free run on `u`, of shape (samples, outputs); NaN from where it diverges.

    `history` is one or more rows of outputs and inputs that precede `u`.
    """
    history = np.atleast_2d(history)
    output_count = len(model.outputs)
    record = Record.from_signature(
        model.signature,
        np.vstack([history[:, output_count:], u]),
        np.vstack([history[:, :output_count], np.zeros((len(u), output_count))]),
    )
    return simulate_free_run(get_system(model), record, len(history)).y[len(history) :]


def _choose_sample_count(model: NARXModel, initial_row: Floats, input_step: Floats) -> int:
    """Return three times the settling time, in samples, of the response to `input_step`."""
    u = np.tile(initial_row[len(model.outputs) :] + input_step, (_MAX_SAMPLE_COUNT, 1))
    y = _simulate_model(model, initial_row, u)
    deviation = np.abs(y - y[-1])
    is_transient = (deviation > _SETTLING_TOLERANCE * deviation.max(axis=0)).any(axis=1)
    transient_rows = np.flatnonzero(is_transient)
    if not len(transient_rows) or transient_rows[-1] > 0.9 * _MAX_SAMPLE_COUNT:
        return max(4 * _MIN_SAMPLE_COUNT, 5 * model.max_lag)  # there is no settling time
    return int(np.clip(3 * transient_rows[-1], _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT))


def _generate_waveforms(sample_count: int, seed: int) -> dict[str, Floats]:
    """Return the test inputs, which lie between −1 and 1, by title."""
    step_up = signals.step(sample_count, 0, 1, at=sample_count // 20)
    step_down = signals.step(sample_count, 0, 2, at=sample_count // 2)
    return {
        "Sinusoid": signals.sinusoid(sample_count, period=sample_count / 2),
        "Steps": step_up - step_down,
        "Random": signals.uniform(sample_count, hold=max(sample_count // 20, 1), seed=seed),
    }


def _simulate_plant(
    model: NARXModel, plant: Any, initial_row: Floats, u: Floats
) -> tuple[Floats, Floats]:
    """Run `plant` at the inputs of `initial_row` until it settles, and then on `u`.

    Return the table of outputs and inputs during that warm-up, and the outputs in response to `u`.
    """
    import control  # deferred: slow to import, and a report has no plant
    import pandas as pd

    from sysid_sparse.experiments.run import run_experiment

    warmup_length = 2 * len(u) + model.max_lag
    warmup_u = np.tile(initial_row[len(model.outputs) :], (warmup_length, 1))
    padded_u = np.vstack([warmup_u, u])
    record = None
    if isinstance(plant, control.InputOutputSystem):
        names = model.inputs if model.signature.inputs.is_explicit else None
        record = run_experiment(plant, pd.DataFrame(padded_u, columns=names), model.dt)
    elif callable(plant):
        record = plant(padded_u)
    if not isinstance(record, Record) or len(record) != len(padded_u):
        raise ParameterError(
            "plant must be a python-control system, or a function that takes u and returns a "
            f"Record of len(u) samples; got plant={plant!r}."
        )
    record = record.match_signature(model.signature)
    return record.table()[:warmup_length], record.y[warmup_length:]
