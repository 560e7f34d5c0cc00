"""`steady_state`, and the operating point for the user's `u`, `y` and `near` arguments."""

import warnings
from dataclasses import replace

import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import ParameterError, SteadyStateError
from sysid_sparse.model.narx_model import NARXModel, get_system
from sysid_sparse.model.signal_values import SignalValues, parse_signal_values
from sysid_sparse.simulation.steady_state.hidden_levels import get_level_solver
from sysid_sparse.simulation.steady_state.scales import get_center_and_span
from sysid_sparse.simulation.steady_state.steady_states import (
    NEARBY_DISTANCE,
    SteadyState,
    compute_scaled_distance,
    estimate_typical_outputs,
    find_steady_states,
    format_no_steady_state_prefix,
    format_signal_values,
    get_central_steady_state,
)
from sysid_sparse.simulation.system import System

_MAX_STATES_IN_MESSAGE = 5


def steady_state(
    model: NARXModel,
    u: SignalValues | None = None,
    *,
    y: SignalValues | None = None,
    near: SignalValues | None = None,
) -> SteadyState:
    """Find the steady state for constant inputs `u`, or the one with the target outputs `y`.

    A solution inside the trained range is preferred to one outside, and then a stable to an
    unstable one. If several rank equally and exactly one of them is close to the training data,
    that one is returned with a warning.

    Parameters
    ----------
    model : NARXModel
        The model to analyse.
    u, y : number, list of numbers, or dict by signal name
        The inputs and outputs to fix: in total, as many signals as the model has inputs. Use dicts
        to fix some inputs and some outputs.
    near : number or list of numbers, optional
        Approximate values of the unknown signals, outputs first. The nearest solution is selected.

    Returns
    -------
    state : SteadyState
        The selected solution. The remaining solutions are its `others`.

    Raises
    ------
    SteadyStateError
        If there is no isolated steady state, or several rank equally.

    Examples
    --------
    >>> import control
    >>> import sysid_sparse as sid
    >>> plant = control.tf([2], [10, 1])
    >>> log = sid.run_experiment(plant, sid.signals.uniform(200, -1, 1, seed=0), dt=1.0)
    >>> model = sid.fit(log, sid.Lags(y=1, u=1), sid.LInfSVR(), linear=True)
    >>> sid.steady_state(model, u=0.1).y.round(2).tolist()
    [0.2]
    >>> sid.steady_state(model, y=0.3).u.round(2).tolist()
    [0.15]
    """
    plant = get_system(model).plant
    return _select_steady_state(plant, parse_fixed_values(plant, u, y), near, stacklevel=3)


def _select_steady_state(
    plant: System, fixed_values: Floats, near: SignalValues | None, stacklevel: int
) -> SteadyState:
    """Solve for the signals that are NaN in `fixed_values`, and select one solution."""
    free_columns = _get_free_columns(plant, fixed_values)
    values = fill_with_training_means(plant, fixed_values)
    (states,) = find_steady_states(plant, values[None], free_columns)
    fixed_columns = [column for column in plant.relevant_columns if column not in free_columns]
    condition = ""
    if fixed_columns:
        condition = f" for {format_signal_values(plant, values, fixed_columns)}"
    if not states:
        hint = "Choose values within the trained range."
        if plant.stability == "integrating" and free_columns[0] < plant.output_count:
            hint = "Specify the level as y=, to solve for the input that maintains it."
        raise SteadyStateError(
            f"{format_no_steady_state_prefix(plant)} isolated steady state{condition}. {hint}"
        )
    if near is not None:
        guess = parse_signal_values("near", near, [plant.names[column] for column in free_columns])
        states.sort(key=lambda state: compute_scaled_distance(plant, state, guess, free_columns))
    elif len(states) > 1:
        states = _rank_steady_states(plant, states, values, free_columns, condition, stacklevel + 1)
    return replace(states[0], others=tuple(states[1:]))


def _rank_steady_states(
    plant: System,
    states: list[SteadyState],
    values: Floats,
    free_columns: list[int],
    condition: str,
    stacklevel: int,
) -> list[SteadyState]:
    """Sort `states` by `_get_rank`, and then by their distance from the training data.

    A tie for the best rank gives a warning if the distance resolves it, and otherwise a
    `SteadyStateError`. `condition` describes the fixed signals of `values` in those messages.
    """
    typical = np.full(len(free_columns), np.nan)
    if free_columns[-1] < plant.output_count:
        typical = estimate_typical_outputs(plant, values[None, plant.output_count :])[0]

    def compute_distance(state: SteadyState) -> float:
        return compute_scaled_distance(plant, state, typical, free_columns)

    states = sorted(states, key=lambda state: (_get_rank(state), compute_distance(state)))
    tied = [state for state in states if _get_rank(state) == _get_rank(states[0])]
    if len(tied) == 1:
        return states
    solutions = [
        format_signal_values(plant, state.values, free_columns)
        for state in tied[:_MAX_STATES_IN_MESSAGE]
    ]
    if len(tied) > _MAX_STATES_IN_MESSAGE:
        solutions.append("and more")
    message = f"The model has several steady states{condition}: {'; '.join(solutions)}."
    # A kernel model often has a spurious steady state in a region without training data.
    if not compute_distance(tied[0]) < min(NEARBY_DISTANCE, compute_distance(tied[1]) / 2):
        raise SteadyStateError(f"{message} Select one with near=.")
    warnings.warn(
        f"{message} The first is used because it is close to the training data. Select another "
        "with near=.",
        stacklevel=stacklevel,
    )
    return states


def _get_rank(state: SteadyState) -> tuple[bool, bool]:
    """Return a sort key that prefers a state inside the trained range, and then a stable one."""
    return not state.inside, not state.stable


def _get_free_columns(plant: System, fixed_values: Floats) -> list[int]:
    """Return the columns to solve for, of which there must be as many as there are outputs."""
    free_columns = [column for column in plant.relevant_columns if np.isnan(fixed_values[column])]
    if len(free_columns) != plant.output_count:
        names = [plant.names[column] for column in plant.relevant_columns]
        raise ParameterError(
            f"A steady state is fixed by {len(names) - plant.output_count} of the signals {names}, "
            f"but {len(names) - len(free_columns)} are given. Pass u=, or y=, or some of each as "
            "dicts."
        )
    return free_columns


def find_operating_point(
    system: System,
    u: SignalValues | None = None,
    y: SignalValues | None = None,
    near: SignalValues | None = None,
) -> Floats:
    """Return the value of every signal of `system` at an operating point, shaped (signals,).

    If `u` and `y` specify every input and output, they are used unchanged. If they specify only
    some, the others are solved for as by `steady_state`. If both are None, the result is the steady
    state for the mean training input or, if there is none, the training means.
    """
    plant = system.plant
    values = parse_fixed_values(plant, u, y)
    if u is None and y is None:
        if near is not None:
            means = fill_with_training_means(plant, values)
            values[plant.input_columns] = means[plant.input_columns]
        elif (central_state := get_central_steady_state(plant)) is not None:
            return system.extend_plant_rows(central_state)
        else:
            values = fill_with_training_means(plant, values)
    if np.isnan(values[plant.relevant_columns]).any():
        return expand_steady_state(system, _select_steady_state(plant, values, near, stacklevel=4))
    values = fill_with_training_means(plant, values)
    if not system.hidden_columns:
        return values
    inputs, outputs = values[plant.input_columns], values[: plant.output_count]
    return get_level_solver(system).match_outputs(inputs, outputs)


def expand_steady_state(system: System, state: SteadyState) -> Floats:
    """Return the value of every signal of `system` in `state`, which may be another model's."""
    if len(state.hidden) == len(system.plant.hidden_columns) > 0:
        measured_values = parse_fixed_values(system, state.u, state.y)
        return system.extend_plant_rows(np.append(measured_values, state.hidden))
    return find_operating_point(system, state.u, state.y)


def parse_fixed_values(plant: System, u: SignalValues | None, y: SignalValues | None) -> Floats:
    """Concatenate the user's constant outputs and inputs, with NaN for each unspecified signal."""
    outputs = parse_signal_values("y", y, plant.outputs)
    inputs = parse_signal_values("u", u, plant.inputs)
    return np.append(outputs, inputs)


def fill_with_training_means(plant: System, values: Floats) -> Floats:
    """Replace each NaN in `values`, the outputs and then the inputs, by that signal's mean."""
    means = get_center_and_span(plant)[0][: plant.measured_count]
    return np.where(np.isnan(values), means, values)
