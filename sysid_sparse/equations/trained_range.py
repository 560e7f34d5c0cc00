"""The range of each signal in the training data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sysid_sparse._utils.arrays import Bools, Floats
from sysid_sparse.equations.hashing import hash_fields

# A new record of the same experiment slightly exceeds the training extremes, so a value counts as
# outside only beyond this fraction of the range.
_RANGE_MARGIN = 0.1
# The margin for rounding errors, as a fraction of `span`. It matters for a constant signal.
_ROUNDING_MARGIN = 1e-9


@dataclass(frozen=True)
class TrainedRange:
    """The extremes and the mean of each signal in the training data.

    Attributes
    ----------
    low, high, mean : tuple of float
        The minimum, the maximum and the mean of each signal: first the outputs, then the inputs.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    mean: tuple[float, ...]

    __hash__ = hash_fields

    @classmethod
    def from_table(cls, table: Floats) -> "TrainedRange":
        """Compute the range of each column of `table`, ignoring NaN."""
        # A signal that the model does not use may be missing throughout.
        filled = np.where(np.isnan(table).all(axis=0), 0.0, table)
        return cls(
            low=tuple(np.nanmin(filled, axis=0).tolist()),
            high=tuple(np.nanmax(filled, axis=0).tolist()),
            mean=tuple(np.nanmean(filled, axis=0).tolist()),
        )

    def merge_extremes(self, other: "TrainedRange | None") -> "TrainedRange":
        """Return this range widened to include `other`, with `mean` unchanged."""
        if other is None:
            return self
        low = tuple(map(min, self.low, other.low))
        high = tuple(map(max, self.high, other.high))
        return replace(self, low=low, high=high)

    @property
    def span(self) -> Floats:
        """`high − low` for each signal. For a constant signal it is the magnitude, or 1 if zero."""
        span = np.subtract(self.high, self.low)
        fallback = np.where(self.high, np.abs(self.high), 1.0)
        return np.where(span > 0, span, fallback)

    def outside(self, table: Floats) -> Bools:
        """Flag the entries of `table` that lie outside the `tolerated` intervals.

        Parameters
        ----------
        table : array of shape (samples, signals)
            The signal values: first the outputs, then the inputs.

        Returns
        -------
        array of bool
            A mask with the shape of `table`.
        """
        low, high = np.transpose(self.tolerated)
        return (table < low) | (table > high)

    @cached_property
    def tolerated(self) -> list[list[float]]:
        """For each signal, `[low, high]` widened at both ends by 10% of the range."""
        margin = _RANGE_MARGIN * np.subtract(self.high, self.low) + _ROUNDING_MARGIN * self.span
        return np.column_stack([self.low - margin, self.high + margin]).tolist()
