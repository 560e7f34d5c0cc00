"""A run on synthetic inputs that cover the trained range, for the statistics of the signals."""

from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.equations.feedback import INTEGRATOR_TOLERANCE
from sysid_sparse.simulation.kalman_filter import Corrections
from sysid_sparse.simulation.recursion import Program, filter_rows
from sysid_sparse.simulation.steady_state.linearization import compute_local_poles, remove_backlash
from sysid_sparse.simulation.steady_state.scales import get_center_and_span
from sysid_sparse.simulation.steady_state.steady_states import get_central_steady_state
from sysid_sparse.simulation.system import System, cache_per_system

_LENGTH_IN_RESPONSE_TIMES = 30
_MIN_SAMPLE_COUNT = 1000
_MAX_SAMPLE_COUNT = 30_000
_HOLD_TIME_COUNT = 5  # the number of step sequences that are summed in each input
_TIME_SERIES_NOISE = 0.05  # in trained ranges; excites a model that reads no input


class SyntheticRun(NamedTuple):
    """A system and its excitation.

    `stimulus` is a signal table at the default operating point. After its first `max_lag` rows,
    the input columns hold the excitation, and the output columns hold additive noise.
    """

    system: System
    stimulus: Floats

    def simulate_table(self, program: Program | None = None) -> Floats:
        """Return the signal table of the run, truncated where it diverges.

        `program` replaces the system's program, and must have the same columns.
        """
        system = self.system
        table = self.stimulus.copy()
        predicted = np.empty((len(table), system.output_count))
        outputs_are_noise = True
        stop_row = filter_rows(
            program or system.program,
            system.default_divergence_limits,
            table,
            system.max_lag,
            predicted,
            outputs_are_noise,
            *Corrections.make_empty(),
        )
        return table[:stop_row]


def get_default_operating_point(system: System) -> Floats:
    """Return every signal in the central steady state, or at its centre if there is none."""
    steady_state = get_central_steady_state(system.plant)
    if steady_state is None:
        return get_center_and_span(system)[0]
    return system.extend_plant_rows(steady_state)


@cache_per_system
def get_synthetic_run(system: System) -> SyntheticRun:
    """Return the synthetic run of `system`.

    Each input is a sum of random step sequences, held from 1 sample to twice the response time.
    """
    operating_point = get_default_operating_point(system)
    _, span = get_center_and_span(system)
    response_time = _estimate_response_time(system, operating_point)
    sample_count = int(
        np.clip(_LENGTH_IN_RESPONSE_TIMES * response_time, _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT)
    )
    max_hold_time = min(2 * response_time, sample_count / 4)

    # Unlike `Generator`, `RandomState` gives the same stream in every NumPy release.
    rng = np.random.RandomState(0)
    sequences = []
    for hold_time in np.geomspace(1, max_hold_time, _HOLD_TIME_COUNT).astype(int):
        levels = rng.randn(sample_count // hold_time + 1, len(system.inputs))
        sequences.append(np.repeat(levels, hold_time, axis=0)[:sample_count])
    excitation = np.tanh(np.sum(sequences, axis=0) / np.sqrt(_HOLD_TIME_COUNT))
    noise = _get_noise_std(system, span) * rng.randn(sample_count, system.output_count)

    stimulus = np.tile(operating_point, (system.max_lag + sample_count, 1))
    stimulus[system.max_lag :, system.input_columns] += excitation * span[system.input_columns] / 2
    stimulus[system.max_lag :, : system.output_count] = noise
    return SyntheticRun(system, stimulus)


def _estimate_response_time(system: System, operating_point: Floats) -> float:
    """Return `max_lag` plus the time constant of the plant's slowest stable pole, in samples."""
    plant_point = operating_point[None, : system.plant.column_count]
    radii = np.abs(compute_local_poles(remove_backlash(system.plant), plant_point)[0])
    slowest_radius = radii[radii < 1 - INTEGRATOR_TOLERANCE].max(initial=0)
    return system.max_lag + 1 / (1 - slowest_radius)


def _get_noise_std(system: System, span: Floats) -> Floats:
    """Return the standard deviation of the noise to add to each output."""
    if system.disturbances:
        return np.array([disturbance.noise for disturbance in system.disturbances])
    if system.used_inputs:
        return np.zeros(system.output_count)
    return _TIME_SERIES_NOISE * span[: system.output_count]
