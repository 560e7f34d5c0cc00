"""The sampled response of a python-control system to a zero-order-hold input.

python-control's simulation interpolates a continuous plant's input linearly, and can step over a
short pulse. A sampled plant has a zero-order hold, so these functions use only the system's
equations.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import control
import numpy as np
from scipy.integrate import ODEintWarning, odeint
from scipy.linalg import block_diag, expm

from sysid_sparse._runtime.jit import jit
from sysid_sparse._utils.arrays import Floats
from sysid_sparse._utils.text import format_count
from sysid_sparse.errors import ParameterError

SystemFunction = Callable[[float, Floats, Floats], Any]  # of (t, x, u)

_DIVERGENCE_CHECK_INTERVAL = 64  # in samples
_MAX_INTERVALS_PER_CALL = 1_000  # of LSODA
# Integration steps for each interval.
_DEFAULT_LSODA_STEPS = 1_000
_MAX_LSODA_STEPS = 1_000_000
_RUNGE_KUTTA_STEPS = 100


class PiecewiseConstantInput(NamedTuple):
    """The plant's input. Fractional dead times divide each sample period into subintervals."""

    start_fractions: Floats  # (subintervals,), as fractions of the sample time; the first is 0
    levels: Floats  # (samples, subintervals, inputs)


def to_state_space(system: control.TransferFunction) -> control.StateSpace:
    """Realise `system` entry by entry, since python-control needs Slycot for a MIMO realisation."""
    output_indices, input_indices = np.indices((system.noutputs, system.ninputs)).reshape(2, -1)
    try:
        if system.issiso():
            return control.ss(system)
        entries = [
            control.ss(system[int(row), int(column)])
            for row, column in zip(output_indices, input_indices, strict=True)
        ]
    except ValueError as error:
        raise ParameterError(
            f"system cannot be simulated ({error}). "
            "Expected a proper transfer function, with no more zeros than poles."
        ) from error
    A, B, C, D = (block_diag(*(getattr(entry, name) for entry in entries)) for name in "ABCD")
    input_map = np.eye(system.ninputs)[input_indices]
    output_map = np.eye(system.noutputs)[:, output_indices]
    return control.ss(A, B @ input_map, output_map @ C, output_map @ D @ input_map, system.dt)


def compute_linear_response(
    system: control.StateSpace, plant_input: PiecewiseConstantInput, dt: float, x0: Floats
) -> Floats:
    """Compute the exact outputs from the initial state `x0`, shape (samples, outputs)."""
    levels = plant_input.levels
    if system.isdtime(strict=True):
        transition = system.A
        forcing = levels[:, 0] @ system.B.T
    else:
        state_count = system.nstates
        transition = np.eye(state_count)
        forcing = np.zeros((len(levels), state_count))
        augmented = np.pad(np.hstack([system.A, system.B]), ((0, system.ninputs), (0, 0)))
        for subinterval, fraction in enumerate(np.diff(plant_input.start_fractions, append=1)):
            # The top rows of the exponential are [A B] of the subinterval's zero-order hold.
            A, B = np.hsplit(expm(augmented * fraction * dt)[:state_count], [state_count])
            transition = A @ transition
            forcing = forcing @ A.T + levels[:, subinterval] @ B.T
    _propagate_state(np.array(transition, dtype=np.float64, order="C"), x0.copy(), forcing)
    states = forcing  # overwritten in place
    return states @ system.C.T + levels[:, 0] @ system.D.T


@jit
def _propagate_state(transition: Floats, x: Floats, forcing: Floats) -> None:
    """Overwrite each row f(k) of `forcing` with x(k), where x(k+1) = transition x(k) + f(k)."""
    for k in range(len(forcing)):
        row = forcing[k]
        for i in range(len(x)):
            row[i], x[i] = x[i], row[i]
        for i in range(len(x)):
            total = x[i]
            for j in range(len(x)):
                total += transition[i, j] * row[j]
            x[i] = total


def compute_nonlinear_response(
    system: control.NonlinearIOSystem, plant_input: PiecewiseConstantInput, dt: float, x0: Floats
) -> Floats:
    """Compute the outputs, shape (samples, outputs); NaN from the first non-finite state on."""
    update_function, output_function = _get_system_functions(system)
    u = plant_input.levels[:, 0]
    if not len(x0):
        states = np.empty((len(u), 0))
    else:
        update_size = np.size(update_function(0.0, x0.copy(), u[0]))
        if update_size != len(x0):
            raise ParameterError(
                f"The plant's update function returns {format_count(update_size, 'value')} for "
                f"{len(x0)} states. Expected one value for each state."
            )
        if system.isdtime(strict=True):
            states = _iterate_discrete_states(update_function, u, dt, x0)
        else:
            states = _integrate_continuous_states(update_function, plant_input, dt, x0)
    finite_count = _count_leading_true(np.all(np.isfinite(states), axis=1))
    outputs = [output_function(k * dt, states[k], u[k]) for k in range(finite_count)]
    y = np.reshape(outputs, (finite_count, -1)).astype(np.float64)
    return np.pad(y, ((0, len(u) - finite_count), (0, 0)), constant_values=np.nan)


def _get_system_functions(
    system: control.NonlinearIOSystem,
) -> tuple[SystemFunction, SystemFunction]:
    """Return the update function and the output function of `system`."""
    if type(system) is not control.NonlinearIOSystem or None in (system.updfcn, system.outfcn):
        return system.dynamics, system.output
    # Those two methods copy the parameters at each call, which costs more than most plants do.
    updfcn, outfcn = system.updfcn, system.outfcn
    params = dict(system.params)
    return lambda t, x, u: updfcn(t, x, u, params), lambda t, x, u: outfcn(t, x, u, params)


def _iterate_discrete_states(
    update_function: SystemFunction, u: Floats, dt: float, x0: Floats
) -> Floats:
    """Compute the state at each sample, stopping soon after it becomes non-finite."""
    states = np.full((len(u), len(x0)), np.nan)
    states[0] = x0
    for k in range(len(u) - 1):
        states[k + 1] = np.asarray(update_function(k * dt, states[k].copy(), u[k])).ravel()
        if k % _DIVERGENCE_CHECK_INTERVAL == 0 and not np.isfinite(states[k + 1]).all():
            break
    return states


def _integrate_continuous_states(
    update_function: SystemFunction, plant_input: PiecewiseConstantInput, dt: float, x0: Floats
) -> Floats:
    """Compute the state at each sample, restarting the integrator at each step of the input."""
    sample_count, subinterval_count, input_count = plant_input.levels.shape
    time_count = (sample_count - 1) * subinterval_count + 1
    sample_positions = np.add.outer(np.arange(sample_count), plant_input.start_fractions)
    times = dt * sample_positions.ravel()[:time_count]
    levels = plant_input.levels.reshape(sample_count * subinterval_count, input_count)[:time_count]
    step_indices = 1 + np.flatnonzero(np.diff(levels[:-1], axis=0).any(axis=1))
    states = np.full((time_count, len(x0)), np.nan)
    states[0] = x0

    def compute_derivative(t: float, x: Floats, u: Floats) -> Floats:
        return np.asarray(update_function(t, x, u)).ravel()

    index = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ODEintWarning)
        for stop in (*step_indices, time_count - 1):
            while index < stop and np.isfinite(states[index]).all():
                x, u = states[index], levels[index]
                span = times[index : min(stop, index + _MAX_INTERVALS_PER_CALL) + 1]
                trajectory = _integrate_lsoda(compute_derivative, x, span, u, dt)
                if not len(trajectory):
                    trajectory = _integrate_runge_kutta(compute_derivative, x, span[:2], u)[None]
                states[index + 1 : index + 1 + len(trajectory)] = trajectory
                index += len(trajectory)
    return states[::subinterval_count]


def _integrate_lsoda(
    derivative: SystemFunction, x: Floats, times: Floats, u: Floats, dt: float
) -> Floats:
    """Integrate from `x` at `times[0]`; return the states at `times[1:]` until LSODA fails."""

    def run_lsoda(start_state: Floats, span: Any, max_steps: int) -> tuple[Floats, Floats]:
        """Return the states and the attained times, after `max_steps` for each of `span[1:]`."""
        options = {"rtol": 1e-8, "atol": 1e-14, "hmax": dt, "mxstep": max_steps}
        states, info = odeint(
            derivative, start_state, span, (u,), tfirst=True, full_output=True, **options
        )
        return states[1:], info["tcur"]

    states, attained_times = run_lsoda(x, times, _DEFAULT_LSODA_STEPS)
    if attained_times[0] < times[1]:
        # Either the step size has collapsed, or the plant is much faster than its sampling. The
        # mean step size from where the integrator stopped distinguishes the two cases.
        stop_time = attained_times[0]
        _, retry_times = run_lsoda(states[0], [stop_time, stop_time + dt], _DEFAULT_LSODA_STEPS)
        mean_step_size = (retry_times[0] - stop_time) / _DEFAULT_LSODA_STEPS
        if mean_step_size > dt / _MAX_LSODA_STEPS:
            times = times[:2]
            states, attained_times = run_lsoda(x, times, 2 * _MAX_LSODA_STEPS)
    return states[: _count_leading_true(attained_times >= times[1:])]


def _integrate_runge_kutta(
    derivative: SystemFunction, x: Floats, span: Floats, u: Floats
) -> Floats:
    """Integrate from `x` at `span[0]` to `span[1]` by the classic fixed-step Runge–Kutta method.

    This handles a state that slides along a discontinuity, as under dry friction, where an adaptive
    step size shrinks to zero. A smooth plant on which LSODA fails overflows here.
    """
    start_times, h = np.linspace(span[0], span[1], _RUNGE_KUTTA_STEPS, endpoint=False, retstep=True)
    for t in start_times:
        k1 = derivative(t, x, u)
        k2 = derivative(t + h / 2, x + h / 2 * k1, u)
        k3 = derivative(t + h / 2, x + h / 2 * k2, u)
        k4 = derivative(t + h, x + h * k3, u)
        x = x + h / 6 * (k1 + 2 * (k2 + k3) + k4)
    return x


def _count_leading_true(mask: np.ndarray) -> int:
    return int(np.append(mask, False).argmin())
