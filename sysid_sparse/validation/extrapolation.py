"""The segments in which a free run leaves the trained range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats, find_true_segments
from sysid_sparse.data.record import Record
from sysid_sparse.simulation.system import System


class Excursion(NamedTuple):
    """A segment of one record in which some signals are outside the trained range.

    Attributes
    ----------
    experiment : int
        The index of the record.
    start, stop : int
        The segment is the samples [start, stop).
    signals : tuple of str
        The names of the signals that are outside at some sample of the segment.
    """

    experiment: int
    start: int
    stop: int
    signals: tuple[str, ...]


def find_excursions(
    system: System, records: Sequence[Record], simulated_outputs: Sequence[Floats]
) -> list[Excursion]:
    """Find the segments in which a simulated output or a used input leaves the trained range."""
    if system.trained_range is None:
        return []
    columns = system.relevant_columns
    names = np.array(system.signature.columns, dtype=object)[columns]
    excursions = []
    for experiment, (record, y) in enumerate(zip(records, simulated_outputs, strict=True)):
        is_outside = system.trained_range.outside(np.hstack([y, record.u]))[:, columns]
        segments = find_true_segments(np.logical_or.reduce(is_outside, axis=1))
        # No signal is outside between segments, so each reduction may extend to the next start.
        signal_masks = np.logical_or.reduceat(is_outside, segments[:, 0])
        excursions += [
            Excursion(experiment, start, stop, tuple(names[mask]))
            for (start, stop), mask in zip(segments.tolist(), signal_masks, strict=True)
        ]
    return excursions
