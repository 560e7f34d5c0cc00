"""Parallel simulation of one model on many input sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysid_sparse._runtime.jit import jit
from sysid_sparse._runtime.threads import run_on_slices
from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.data.record import Record
from sysid_sparse.errors import DataError, DivergenceError, ParameterError, SysIdError
from sysid_sparse.model.narx_model import NARXModel, get_system
from sysid_sparse.simulation.initial_state import build_initial_rows
from sysid_sparse.simulation.recursion import Program, estimate_step_cost, simulate_rows
from sysid_sparse.simulation.steady_state.steady_states import find_equilibrium_rows
from sysid_sparse.simulation.system import System, make_divergence_error


def simulate_batch(
    model: NARXModel,
    u: ArrayLike | Sequence[ArrayLike],
    history: Record | Sequence[Record] | None = None,
) -> Floats:
    """Run `model.simulate` on many input sequences, using all cores.

    Parameters
    ----------
    model : NARXModel
        The model to simulate.
    u : array of shape (runs, samples) or (runs, samples, inputs), or list of sequences
        The inputs of each run. All runs must have the same length. A list may contain anything that
        `simulate` accepts.
    history : Record, or list with a Record for each run, optional
        The samples just before the runs. By default each run starts at the stable steady state for
        its own first input.

    Returns
    -------
    array of shape (runs, samples, outputs)
        The simulated outputs.

    Raises
    ------
    DivergenceError
        If a run diverges. The message names the first such run.

    Warns
    -----
    ExtrapolationWarning
        Once, if any run leaves the trained range.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.signal import lfilter
    >>> import sysid_sparse as sid
    >>> u = np.random.default_rng(0).uniform(-2, 2, 100)
    >>> y = lfilter([0, 1], [1, -0.5], u)  # y[k] = 0.5 y[k-1] + u[k-1]
    >>> model = sid.fit(sid.Record(u, y), sid.Lags(1, 1), sid.LSSVR(kernel="linear", C=1e6))
    >>> outputs = sid.simulate_batch(model, [[0.5, 1, 1, 1], [0.5, -1, -1, -1]])
    >>> outputs[:, :, 0].round(2).tolist()
    [[1.0, 1.0, 1.5, 1.75], [1.0, 1.0, -0.5, -1.25]]
    """
    system = get_system(model)
    inputs = _stack_inputs(system, u)
    run_count, sample_count, _ = inputs.shape
    outputs = np.empty((run_count, sample_count, len(model.outputs)))
    if not outputs.size:
        return outputs
    initial_rows, initial_indices = _build_initial_states(system, history, inputs[:, 0])
    input_extremes = _compute_extremes(inputs)
    program = system.program
    limits = system.compute_divergence_limits(input_extremes)
    completed_counts = np.empty(run_count, np.int64)

    def simulate_slice(runs: slice) -> None:
        _simulate_runs(
            program,
            limits,
            initial_rows,
            initial_indices[runs],
            inputs[runs],
            outputs[runs],
            completed_counts[runs],
        )

    run_on_slices(simulate_slice, run_count, sample_count * estimate_step_cost(program))
    has_diverged = completed_counts < sample_count
    if has_diverged.any():
        run = int(np.argmax(has_diverged))
        error = make_divergence_error(int(completed_counts[run]))
        raise DivergenceError(f"Run {run}: {error}", error.sample)
    system.warn_if_extrapolating(np.hstack([_compute_extremes(outputs), input_extremes]))
    return outputs


def _stack_inputs(system: System, u: Any) -> Floats:
    """Validate `u`, and return it as a C-contiguous array of shape (runs, samples, inputs)."""
    input_count = len(system.inputs)
    is_sequence = isinstance(u, np.ndarray | list | tuple) and np.iterable(u)
    if is_sequence and not len(u):
        sample_count = np.shape(u)[1] if np.ndim(u) > 1 else 0
        return np.empty((0, sample_count, input_count))
    if not (is_sequence and np.iterable(u[0])):
        received = f"a sequence of {type(u[0]).__name__}" if is_sequence else type(u).__name__
        raise ParameterError(
            "u must contain one input sequence for each run, as a list or as an array of shape "
            f"(runs, samples) or (runs, samples, inputs); got {received}."
        )
    if type(u) is np.ndarray and u.dtype.kind in "fiu" and np.isfinite(u).all():
        system.validate_inputs(np.asarray(u[0]))  # checks the shape, which is common to all runs
        return np.require(u.reshape(*u.shape[:2], input_count), np.float64, ["C", "W"])
    tables = []
    for run, sequence in enumerate(u):
        try:
            tables.append(system.validate_inputs(sequence))
        except SysIdError as error:
            raise type(error)(f"Run {run}: {error}") from error
        if len(tables[-1]) != len(tables[0]):
            raise DataError(
                f"Run {run} has {len(tables[-1])} samples in u, but run 0 has {len(tables[0])}. "
                "Pad the shorter runs with their last sample, or simulate each run separately."
            )
    return np.array(tables, order="C")


def _build_initial_states(
    system: System, history: Any, first_inputs: Floats
) -> tuple[Floats, Ints]:
    """Return the distinct initial states, and for each run the index of its state.

    `first_inputs` has shape (runs, inputs). The states have shape (states, max_lag, signals).
    """
    run_count = len(first_inputs)
    if isinstance(history, list | tuple):
        if len(history) != run_count:
            raise ParameterError(
                f"history has length {len(history)}, but u has {run_count} runs. Give one Record "
                "for each run, or a single Record for all."
            )
        states = [
            build_initial_rows(system, record, first_input)
            for record, first_input in zip(history, first_inputs, strict=True)
        ]
        return np.array(states, order="C"), np.arange(run_count)
    if history is not None or not system.max_lag or not system.inputs:
        state = build_initial_rows(system, history, first_inputs[0])
        return np.array([state], order="C"), np.zeros(run_count, np.int64)
    distinct_inputs, indices = np.unique(first_inputs, axis=0, return_inverse=True)
    equilibria = find_equilibrium_rows(system, distinct_inputs)
    return np.repeat(equilibria[:, None], system.max_lag, axis=1), indices.ravel()


def _compute_extremes(runs: Floats) -> Floats:
    """Return each signal's minimum and maximum over `runs`, with shape (2, signals)."""
    return np.array([(signal.min(), signal.max()) for signal in runs.T]).reshape(-1, 2).T


@jit
def _simulate_runs(
    program: Program,
    limits: Floats,
    initial_rows: Floats,
    initial_indices: Ints,
    inputs: Floats,
    outputs: Floats,
    completed_counts: Ints,
) -> None:
    """Fill `outputs`, and `completed_counts` with each run's sample count before any divergence."""
    _, max_lag, column_count = initial_rows.shape
    run_count, sample_count, output_count = outputs.shape
    table = np.empty((max_lag + sample_count, column_count))
    for run in range(run_count):
        for k in range(max_lag):
            for column in range(column_count):
                table[k, column] = initial_rows[initial_indices[run], k, column]
        for k in range(sample_count):
            for column in range(inputs.shape[2]):
                table[max_lag + k, output_count + column] = inputs[run, k, column]
        completed_counts[run] = simulate_rows(program, limits, table, max_lag, len(table)) - max_lag
        for k in range(sample_count):
            for column in range(output_count):
                outputs[run, k, column] = table[max_lag + k, column]
