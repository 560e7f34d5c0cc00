"""Online simulation and prediction, one sample at a time."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.data.record import Record
from sysid_sparse.errors import ParameterError
from sysid_sparse.model.monitoring import ErrorMonitor
from sysid_sparse.model.narx_model import NARXModel, get_system
from sysid_sparse.model.signal_values import SignalValues, parse_signal_values
from sysid_sparse.simulation.initial_state import build_initial_rows
from sysid_sparse.simulation.kalman_filter import DisturbanceFilter
from sysid_sparse.simulation.recursion import simulate_rows
from sysid_sparse.simulation.runs import simulate_table

# The signal table has space for at least this many steps before it must be compacted.
_TABLE_CAPACITY = 1024
# After this many samples without a measurement, the disturbance counts as entirely unknown.
_MAX_MEASUREMENT_GAP = 10_000


class Stepper:
    """A model that takes one input sample at a time, in a control loop or as a soft sensor.

    Without measurements, its outputs, its exceptions and its single `ExtrapolationWarning` are
    those of `model.simulate(u, history)`. With measurements, its outputs are one-step predictions.
    Use `copy.deepcopy` to branch a run.

    Parameters
    ----------
    model : NARXModel
        The model to run.
    history : Record, optional
        The samples just before the first step. By default the run starts at the stable steady state
        for the first input.

    Attributes
    ----------
    model : NARXModel
        The model that it runs.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.signal import lfilter
    >>> import sysid_sparse as sid
    >>> u = np.random.default_rng(0).uniform(-2, 2, 100)
    >>> y = lfilter([0, 1], [1, -0.5], u)  # y[k] = 0.5 y[k-1] + u[k-1]
    >>> model = sid.fit(sid.Record(u, y), sid.Lags(1, 1), sid.LSSVR(kernel="linear", C=1e6))
    >>> stepper = sid.Stepper(model)
    >>> stepper.step(0.5).round(2).tolist()
    [1.0]

    A measurement corrects the predictions from the next sample on.

    >>> stepper.step(1.0, y=1.2).round(2).tolist()
    [1.0]
    >>> stepper.forecast([1.0, 1.0]).round(2).tolist()
    [[1.6], [1.8]]
    """

    def __init__(self, model: NARXModel, history: Record | None = None) -> None:
        self.model = model
        self._system = get_system(model)
        # Copied to plain attributes, which `step` reads faster than properties.
        self._program = self._system.program
        self._input_columns = self._system.input_columns
        self._input_count = len(model.inputs)
        self._output_count = len(model.outputs)
        self._output_names = model.outputs
        self.reset(history)

    def reset(self, history: Record | None = None) -> None:
        """Discard the state and start a new run.

        Parameters
        ----------
        history : Record, optional
            The samples just before the next step. By default the run starts at the stable steady
            state for the next input.
        """
        system = self._system
        self._table = np.zeros((2 * system.max_lag + _TABLE_CAPACITY, system.column_count))
        self._next_row = system.max_lag
        # The row of sample 0, which becomes negative once the table has been compacted.
        self._origin_row = system.max_lag
        self._divergence_limits = system.default_divergence_limits
        self._is_initialized = history is not None
        self._filter = DisturbanceFilter(system)
        self._filtered_sample_count = 0
        self._monitor = ErrorMonitor(self.model)
        if history is not None:
            self._table[: system.max_lag] = build_initial_rows(
                system, history, np.zeros(self._input_count)
            )
            # This call advances the filter's covariance to the end of the history.
            is_measured = ~np.isnan(system.validate_record(history, "history").y)
            self._filter.compute_corrections(is_measured)
        # A value within these bounds needs no range check, which saves most steps the cost of numpy
        # calls. The intervals start empty.
        self._checked_low = [np.inf] * system.measured_count
        self._checked_high = [-np.inf] * system.measured_count

    def step(self, u: SignalValues = (), y: SignalValues | None = None) -> Floats:
        """Advance by one sample, and return the prediction of y(k).

        Parameters
        ----------
        u : number, list or dict by name
            The inputs u(k). Omit it for a model without inputs.
        y : number, list or dict by name, optional
            The measured outputs y(k), which correct the later predictions. NaN, None or an omitted
            name marks an output that was not measured.

        Returns
        -------
        array of shape (outputs,)
            The outputs y(k), as predicted before the measurement `y` is applied.

        Raises
        ------
        ParameterError
            If `u` or `y` does not match the model's signals, or an input is not finite.
        DivergenceError
            If the run diverges.
        """
        measurements = None if y is None else self._parse_outputs(y)
        table = self._table
        if self._next_row == len(table):
            self._compact_table()
        k = self._next_row
        row = table[k]
        if isinstance(u, float) and self._input_count == 1:
            row[self._output_count] = u
        else:
            row[self._input_columns] = self._parse_inputs(u)
        if not self._is_initialized:
            self._validate_finite_inputs(row)
            table[:k] = build_initial_rows(self._system, None, row[self._input_columns])
            self._is_initialized = True
        if simulate_rows(self._program, self._divergence_limits, table, k, k + 1) == k:
            self._validate_finite_inputs(row)
            self._divergence_limits = self._system.retry_step(
                self._program, self._divergence_limits, table, k, k - self._origin_row
            )
        for low, value, high in zip(
            self._checked_low, row.tolist(), self._checked_high, strict=False
        ):
            if not low <= value <= high:
                self._validate_finite_inputs(row)
                if self._check_trained_range(row[: self._system.measured_count]):
                    self._system.warn_if_extrapolating(row[None])
                break
        self._next_row = k + 1
        prediction = row[: self._output_count].copy()
        if measurements is not None:
            self._apply_measurements(row, measurements)
        return prediction

    def forecast(self, u: ArrayLike | None = None, *, steps: int | None = None) -> Floats:
        """Simulate the outputs from the next sample on, without changing the state.

        Parameters
        ----------
        u : array of shape (samples,) or (samples, inputs), or DataFrame
            The future inputs.
        steps : int, optional
            The number of samples, in place of `u` for a model without inputs.

        Returns
        -------
        array of shape (samples, outputs)
            The simulated outputs.
        """
        system = self._system
        inputs = system.validate_inputs(u, steps)
        if not (self._is_initialized and len(inputs)):
            return self.model.simulate(u, steps=steps)
        table = simulate_table(system, inputs, get_recent_rows(self))[system.max_lag :]
        system.warn_if_extrapolating(table)
        return table[:, : self._output_count].copy()

    @property
    def error_ratio(self) -> Floats:
        """For each output, the RMS of its last 50 prediction errors divided by the expected error.

        The first 20 measurements are excluded, because their errors come from the initial state.
        The ratio is NaN until there are 50 more, and for a model that is not from `identify`.
        """
        return self._monitor.error_ratios

    @property
    def needs_refining(self) -> bool:
        """Whether an `error_ratio` exceeds 2. The first time, `step` issues a `MismatchWarning`."""
        return self._monitor.has_mismatch

    def _apply_measurements(self, row: Floats, measurements: Floats) -> None:
        """Correct the latest `row` of the table, and pass the prediction errors to the monitor."""
        sample_count = self._next_row - self._origin_row
        elapsed_samples = min(sample_count - self._filtered_sample_count, _MAX_MEASUREMENT_GAP)
        self._filtered_sample_count = sample_count
        errors = self._filter.apply_measurement(row, measurements, elapsed_samples)
        self._monitor.add_errors(errors.tolist())

    def _parse_outputs(self, y: Any) -> Floats:
        """Return `y` as an array in the order of the outputs, with NaN where it has no value."""
        names = self._output_names
        try:
            is_named = hasattr(y, "keys") and (not len(y) or isinstance(next(iter(y.keys())), str))
            values = np.array([y.get(name) for name in names] if is_named else y, float).ravel()
            is_valid = (
                len(values) == len(names)
                and not any(map(math.isinf, values.tolist()))
                and (not is_named or set(y.keys()) <= set(names))
            )
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise ParameterError(f"y is {y!r}. Give a number, or NaN, for each of {names}.")
        return values

    def _parse_inputs(self, u: Any) -> Any:
        """Return `u` in a form that can be assigned to the input columns of a row."""
        # The common types bypass `parse_signal_values`, which is slow compared with a step.
        if type(u) is np.ndarray:
            is_assignable = u.shape == (self._input_count,) and u.dtype.kind in "fiu"
        elif type(u) in (list, tuple):
            is_assignable = len(u) == self._input_count and all(
                isinstance(value, float | int) for value in u
            )
        else:
            is_assignable = type(u) is int and self._input_count == 1
        return u if is_assignable else parse_signal_values("u", u, self.model.inputs)

    def _validate_finite_inputs(self, row: Floats) -> None:
        inputs = row[self._input_columns]
        if not np.isfinite(inputs).all():
            raise ParameterError(
                f"u is {inputs.tolist()} at sample {self._next_row - self._origin_row}. Give a "
                f"finite number for each of {self.model.inputs}."
            )

    def _compact_table(self) -> None:
        """Move the last `max_lag` rows of the full table to its top."""
        max_lag = self.model.max_lag
        discarded_row_count = self._next_row - max_lag
        self._table[:max_lag] = self._table[discarded_row_count:]
        self._origin_row -= discarded_row_count
        self._next_row = max_lag

    def _check_trained_range(self, values: Floats) -> bool:
        """Return whether the outputs and inputs in `values` are outside the trained range.

        The bounds that need no check are widened to include `values`. After the first excursion
        they include every finite number, so that the run warns only once.
        """
        trained_range = self.model.trained_range
        is_outside = trained_range is not None and bool(
            trained_range.outside(values)[self._system.relevant_columns].any()
        )
        if trained_range is None or is_outside:
            self._checked_low = [-sys.float_info.max] * len(values)
            self._checked_high = [sys.float_info.max] * len(values)
        else:
            low = np.minimum(self._checked_low, trained_range.low)
            high = np.maximum(self._checked_high, trained_range.high)
            self._checked_low = np.minimum(low, values).tolist()
            self._checked_high = np.maximum(high, values).tolist()
        return is_outside


def get_recent_rows(stepper: Stepper) -> Floats:
    """Return every signal at the `max_lag` samples before the next step of `stepper`."""
    if not stepper._is_initialized:
        raise ParameterError(
            "The stepper has no state yet. Create it with a history, or call step() first."
        )
    return stepper._table[stepper._next_row - stepper.model.max_lag : stepper._next_row]
