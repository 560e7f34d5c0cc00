"""The prediction error as a function of the horizon."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.data.record import Record
from sysid_sparse.simulation.runs import compute_forecasts
from sysid_sparse.simulation.system import System

_HORIZONS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
# If one horizon would need more simulation steps than this, its forecast origins are subsampled.
_STEP_BUDGET = 400_000


class HorizonErrors(NamedTuple):
    """The error of predictions from outputs measured `steps` samples earlier.

    Attributes
    ----------
    steps : array of int, shape (horizons,)
        The horizons: 1, 2, 5, 10 and so on, up to 500 or half the longest record.
    rmse : array of shape (horizons, outputs)
        The root-mean-square error at each horizon, in the output's units.
    """

    steps: Ints
    rmse: Floats


def compute_horizon_errors(system: System, records: Sequence[Record], n_init: int) -> HorizonErrors:
    """Compute the RMSE at each horizon for which `records` are long enough."""
    lengths = [max(len(record) - n_init, 0) for record in records]
    max_horizon = max(max(lengths) // 2, 1)
    horizons = np.array([horizon for horizon in _HORIZONS if horizon <= max_horizon])
    squared_errors = np.zeros((len(horizons), system.output_count))
    counts = np.zeros_like(squared_errors)
    rng = np.random.default_rng(0)
    for row, horizon in enumerate(horizons.tolist()):
        sampling_fraction = _STEP_BUDGET / (horizon * sum(lengths))
        for record in records:
            origins = np.arange(n_init, len(record) - horizon + 1)
            if sampling_fraction < 1:
                # At random, since a fixed stride could alias with a periodic input.
                origins = origins[rng.random(len(origins)) < sampling_fraction]
            origins, forecasts = compute_forecasts(system, record, [horizon], origins)
            errors = forecasts[:, 0] - record.y[origins + horizon - 1]
            squared_errors[row] += np.nansum(errors**2, axis=0)
            counts[row] += (~np.isnan(errors)).sum(axis=0)
    rmse = np.sqrt(squared_errors / np.where(counts, counts, np.nan))
    has_samples = counts.any(axis=1)
    return HorizonErrors(horizons[has_samples], rmse[has_samples])
