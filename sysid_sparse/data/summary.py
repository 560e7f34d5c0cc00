"""Summary statistics of each signal, as printed by `Record` and `Inspection`."""

from dataclasses import dataclass

import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.data.signature import Signature

TABLE_HEADER = ("signal", "role", "unit", "min", "max", "mean", "std", "missing")

_MIN_SIGNIFICANT_DIGITS = 4
_MAX_SIGNIFICANT_DIGITS = 12


@dataclass(frozen=True)
class SignalRange:
    """One signal's statistics, ignoring NaN. `role` is "input", "output" or empty."""

    name: str
    role: str
    unit: str
    minimum: float
    maximum: float
    mean: float
    std: float
    missing: int

    def format_cells(self) -> list[str]:
        # Enough digits to distinguish the minimum from the maximum of a signal with a large offset.
        offset_ratio = abs(self.mean) / self.std if self.std > 0 else 1.0
        extra_digits = int(np.log10(max(offset_ratio, 1.0)))
        digits = min(_MIN_SIGNIFICANT_DIGITS + extra_digits, _MAX_SIGNIFICANT_DIGITS)
        levels = (f"{value:.{digits}g}" for value in (self.minimum, self.maximum, self.mean))
        return [self.name, self.role, self.unit, *levels, f"{self.std:.3g}", f"{self.missing:,}"]


def compute_signal_ranges(signature: Signature, u: Floats, y: Floats) -> list[SignalRange]:
    """Compute the statistics of each column of `u`, then of each column of `y`."""
    units = dict(signature.units)
    groups = [("input", signature.inputs.names, u), ("output", signature.outputs.names, y)]
    return [
        _compute_signal_range(name, role, units.get(name, ""), values)
        for role, names, signals in groups
        for name, values in zip(names, signals.T, strict=True)
    ]


def _compute_signal_range(name: str, role: str, unit: str, values: Floats) -> SignalRange:
    valid_values = values[~np.isnan(values)]
    if not len(valid_values):
        return SignalRange(name, role, unit, np.nan, np.nan, np.nan, np.nan, missing=len(values))
    return SignalRange(
        name,
        role,
        unit,
        minimum=float(valid_values.min()),
        maximum=float(valid_values.max()),
        mean=float(valid_values.mean()),
        std=float(valid_values.std()),
        missing=len(values) - len(valid_values),
    )


def format_sampling(sample_count: int, dt: float) -> str:
    """Format a record's length and sample time, such as `1,200 samples, sample time 0.5`."""
    return f"{sample_count:,} samples, sample time {dt:g}"
