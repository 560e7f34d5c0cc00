"""Simulation of a whole log, which may have gaps."""

from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse._utils.text import format_count
from sysid_sparse.data.record import Record
from sysid_sparse.errors import DataError
from sysid_sparse.model.narx_model import NARXModel, get_system
from sysid_sparse.simulation.initial_state import get_default_history_length
from sysid_sparse.simulation.runs import simulate_free_run
from sysid_sparse.simulation.system import make_divergence_error


class Replay(NamedTuple):
    """A record of the log's inputs and the simulated outputs, and how the run was initialised."""

    record: Record
    start_description: str


def replay_log(model: NARXModel, u: Floats, y: Floats | None) -> Replay:
    """Simulate `model` on the inputs `u` of a log.

    The measured outputs `y` initialise the run, and initialise it again after each gap in `u`.
    Without them, the run starts at the steady state for `u[0]`.
    """
    if y is None or not y.size:
        simulated = model.simulate(u) if model.inputs else model.simulate(steps=len(u))
        description = "The run starts at the steady state for the first input."
    else:
        history_length = get_default_history_length(get_system(model), len(y))
        record = Record.from_signature(model.signature, u, y)
        simulated = _simulate_segments(model, record, history_length)
        description = (
            f"The run starts from {format_count(history_length, 'sample')} of the log, and again "
            "after each gap in the inputs."
        )
    return Replay(Record.from_signature(model.signature, u, simulated), description)


def _simulate_segments(model: NARXModel, record: Record, history_length: int) -> Floats:
    """Return the free run on each gap-free segment of `record`, with shape (samples, outputs).

    The `history_length` measured samples that initialise a segment are copied to the result.
    """
    system = get_system(model)
    y, divergence_sample = simulate_free_run(system, record, history_length)
    if divergence_sample is not None:
        raise make_divergence_error(divergence_sample)
    is_simulated = ~np.all(np.isnan(y), axis=1)
    if not is_simulated.any():
        raise DataError(
            f"Initialising the run requires {history_length} consecutive complete rows followed by "
            "inputs, and the log has no such segment. Give a longer log, or start at the steady "
            "state (--at-rest)."
        )
    segment_starts = np.flatnonzero(is_simulated[1:] & ~is_simulated[:-1]) + 1
    for start in segment_starts:
        y[start - history_length : start] = record.y[start - history_length : start]
    system.warn_if_extrapolating(np.hstack([y, record.u])[is_simulated])
    return y
