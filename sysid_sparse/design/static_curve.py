"""The static curve: every steady state as one input sweeps its range."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from sysid_sparse._utils.arrays import Floats, as_floats, copy_readonly
from sysid_sparse.design.steady_state import fill_with_training_means, parse_fixed_values
from sysid_sparse.errors import ParameterError, SteadyStateError
from sysid_sparse.model.narx_model import NARXModel, get_system
from sysid_sparse.simulation.steady_state.scales import get_center_and_span
from sysid_sparse.simulation.steady_state.steady_states import (
    SteadyState,
    find_steady_states,
    format_no_steady_state_prefix,
)
from sysid_sparse.simulation.system import System

_DEFAULT_POINT_COUNT = 201
# Near a fold, two steady states that are this many trained ranges apart are on different branches.
_MAX_DISTANCE_AT_FOLD = 0.25
_FORBIDDEN_DISTANCE = 1e9  # in effect infinite, but the assignment problem must stay feasible


@dataclass(frozen=True, eq=False)
class Branch:
    """A connected segment of a static curve, whose points are all stable or all unstable.

    Attributes
    ----------
    u : array of shape (points,)
        The swept input, ascending.
    y : array of shape (points, outputs)
        The steady-state outputs.
    stable : bool
        Whether the steady states are locally stable.
    """

    u: Floats
    y: Floats
    stable: bool


@dataclass(frozen=True, eq=False)
class StaticCurve:
    """The steady-state outputs as a function of one input.

    Attributes
    ----------
    input : str
        The name of the swept input.
    held : dict
        The constant value of each other input, by name.
    branches : tuple of Branch
        The connected segments of the curve.
    """

    input: str
    held: dict[str, float]
    branches: tuple[Branch, ...]


def static_curve(
    model: NARXModel,
    u: ArrayLike | None = None,
    *,
    input: str | None = None,
    held: Mapping[str, float] | None = None,
) -> StaticCurve:
    """Compute the stable and unstable steady states over a sweep of one input.

    Parameters
    ----------
    model : NARXModel
        The model to analyse.
    u : array of shape (points,), optional
        The values of the swept input; by default 201 points across its trained range.
    input : str, optional
        The input to sweep; by default the first that the model uses.
    held : dict, optional
        Constant values of the other inputs, by name; by default their training means.

    Returns
    -------
    curve : StaticCurve
        The steady states, grouped into branches.

    Raises
    ------
    SteadyStateError
        If no value of the sweep has an isolated steady state, as for an integrating model.

    Examples
    --------
    >>> import control
    >>> import sysid_sparse as sid
    >>> plant = control.tf([2], [10, 1])
    >>> log = sid.run_experiment(plant, sid.signals.uniform(200, -1, 1, seed=0), dt=1.0)
    >>> model = sid.fit(log, sid.Lags(y=1, u=1), sid.LInfSVR(), linear=True)
    >>> (branch,) = sid.static_curve(model, [-0.1, 0.1, 0.2]).branches
    >>> branch.y[:, 0].round(2).tolist(), branch.stable
    ([-0.2, 0.2, 0.4], True)
    """
    plant = get_system(model).plant
    fixed_values = fill_with_training_means(plant, parse_fixed_values(plant, held, None))
    swept_column = get_swept_column(plant, input)
    swept_name = plant.names[swept_column]
    if held and swept_name in held:
        raise ParameterError(
            f"held contains {swept_name!r}, which is the swept input. Remove it from held, or "
            "select another input to sweep with input=."
        )
    sweep = _build_sweep(plant, swept_column, u)
    rows = np.tile(fixed_values, (len(sweep), 1))
    rows[:, swept_column] = sweep
    states_by_point = find_steady_states(plant, rows, list(range(plant.output_count)))
    if not any(states_by_point):
        raise SteadyStateError(
            f"{format_no_steady_state_prefix(plant)} isolated steady state for {swept_name} from "
            f"{sweep[0]:.6g} to {sweep[-1]:.6g}. Simulate it from a history instead."
        )
    other_inputs = {
        name: float(value)
        for name, value in zip(plant.inputs, fixed_values[plant.input_columns], strict=True)
        if name != swept_name
    }
    branches = tuple(
        Branch(
            u=copy_readonly([state.values[swept_column] for state in states]),
            y=copy_readonly([state.y for state in states]),
            stable=states[0].stable,
        )
        for states in _group_into_branches(plant, states_by_point)
    )
    return StaticCurve(input=swept_name, held=other_inputs, branches=branches)


def get_swept_column(plant: System, name: str | None) -> int:
    """Return the column of the input `name`; by default, of the first input that is used."""
    if not plant.inputs:
        raise ParameterError("The model has no input to sweep. Use steady_state(model).")
    if name is None:
        return min(plant.used_inputs, default=plant.output_count)
    if name not in plant.inputs:
        raise ParameterError(
            f"The model has no input {name!r}. input must be one of {plant.inputs}."
        )
    return plant.names.index(name)


def _build_sweep(plant: System, column: int, u: ArrayLike | None) -> Floats:
    """Return the ascending values of the swept input: those of `u`, or a default grid."""
    if u is not None:
        values = np.unique(as_floats("u", u))
        if not len(values) or not np.isfinite(values).all():
            raise ParameterError(
                f"u must contain at least one value of the swept input, all finite; got {values}."
            )
        return values
    if trained := plant.trained_range:
        low, high = trained.low[column], trained.high[column]
        return np.unique(np.linspace(low, high, _DEFAULT_POINT_COUNT))
    center, span = get_center_and_span(plant)
    return center[column] + span[column] * np.linspace(-1, 1, _DEFAULT_POINT_COUNT)


def _group_into_branches(
    plant: System, states_by_point: list[list[SteadyState]]
) -> list[list[SteadyState]]:
    """Connect the steady states of adjacent sweep points by minimum-distance assignment."""
    branches: list[list[SteadyState]] = []
    open_branches: list[list[SteadyState]] = []
    for states in states_by_point:
        # Branches begin and end only at folds, where the number of steady states changes.
        is_fold = len(states) != len(open_branches)
        max_distance = _MAX_DISTANCE_AT_FOLD if is_fold else _FORBIDDEN_DISTANCE
        distances = np.empty((len(open_branches), len(states)))
        for i, branch in enumerate(open_branches):
            for j, state in enumerate(states):
                distances[i, j] = min(_compute_distance(plant, branch[-1], state), max_distance)
        branch_by_state = {
            j: open_branches[i]
            for i, j in zip(*linear_sum_assignment(distances), strict=True)
            if distances[i, j] < max_distance
        }
        open_branches = [branch_by_state.get(j, []) for j in range(len(states))]
        for branch, state in zip(open_branches, states, strict=True):
            if not branch:
                branches.append(branch)
            branch.append(state)
    return branches


def _compute_distance(plant: System, previous: SteadyState, current: SteadyState) -> float:
    """Compute the largest change of an output, in trained ranges, or relative if far outside."""
    if previous.stable != current.stable:
        return _FORBIDDEN_DISTANCE
    center, span = (values[: plant.output_count] for values in get_center_and_span(plant))
    previous_y = (previous.y - center) / span
    current_y = (current.y - center) / span
    return float(np.max(np.abs(current_y - previous_y) / np.maximum(1, np.abs(previous_y))))
