"""The filter that whitens a fit's errors, given their ARMA model.

The filter is a Kalman filter. It is therefore exact at the start of a segment and across missing
samples, where a slow disturbance would otherwise appear as a step.
"""

from typing import NamedTuple

import numpy as np

from sysid_sparse._runtime.simd import pad_to_lanes
from sysid_sparse._utils.arrays import Bools, Floats, Ints
from sysid_sparse.equations.noise_model import Disturbance
from sysid_sparse.estimation.information_criterion import compute_gaussian_deviance
from sysid_sparse.estimation.noise import kalman

# Added to the variance of standardised errors, so that an exact fit has a finite logarithm.
NOISE_FLOOR = 1e-20


class Whitener(NamedTuple):
    """The linear map F from one output's errors to their standardised innovations.

    The rows are grouped into *stages*, within which the Kalman gain is constant. Until the gain has
    converged, a stage is one row. The fields are the leading arguments of the compiled filters.
    """

    ar: Floats  # (order,)
    gains: Floats  # (stages, MAX_ORDER)
    scales: Floats  # (stages,), 1 / the innovation's standard deviation; 0 outside the loss mask
    stops: Ints  # (stages,), the row after each stage
    continuation_mask: Floats  # (rows,), 0 on the last row of a segment and 1 elsewhere

    def __call__(self, values: Floats) -> Floats:
        """Return F times `values`, which is shaped (rows, columns)."""
        row_count, column_count = values.shape
        if column_count == 1:
            return kalman.whiten_vector(*self, values[:, 0].copy())[:, None]
        padded = np.zeros((row_count, pad_to_lanes(column_count)))
        padded[:, :column_count] = values
        state = np.zeros((len(self.ar) + 1, padded.shape[1]))
        self.apply_in_place(padded, np.arange(row_count), state)
        return np.ascontiguousarray(padded[:, :column_count])

    def apply_in_place(self, values: Floats, rows: Ints, state: Floats) -> None:
        """Filter `values`, which holds the data's `rows` and is padded to whole SIMD lanes.

        `state` is the filter's state after the preceding rows, and is updated. It has at least one
        more row than `ar`, which stays zero.
        """
        kalman.whiten_in_place(*self, values, rows, state)

    def apply_transpose(self, values: Floats) -> Floats:
        """Return Fᵀ times `values`, which is shaped (rows, columns)."""
        return kalman.apply_whitener_transpose(*self, values)

    def scale_output(self, factor: float) -> "Whitener":
        """Return the filter `factor` times F."""
        return self._replace(scales=self.scales * factor)

    def compute_deviance(self, errors: Floats) -> float:
        """Return −2 log likelihood of `errors`, at the best noise variance and up to a constant."""
        sample_count, log_determinant = self.compute_log_determinant()
        variance = np.square(self(errors[:, None])).sum() / sample_count + NOISE_FLOOR
        return compute_gaussian_deviance(variance, sample_count) - 2 * log_determinant

    def compute_log_determinant(self) -> tuple[int, float]:
        """Return the number of rows in the loss mask, and log det F over those rows."""
        return kalman.sum_log_scales(self.scales, self.stops)


def build_whitener(
    disturbance: Disturbance, loss_mask: Bools, starts: Ints, white_noise_ratio: float = 0.0
) -> Whitener:
    """Return the filter for errors at the rows in `loss_mask`, in segments from `starts`.

    `disturbance` must be stationary. Its `noise` is not used, so the innovations have that standard
    deviation. The filter assumes additional white noise, with `white_noise_ratio` times the
    variance of d. That limits how much it amplifies high frequencies relative to low ones.
    """
    if disturbance.order > kalman.MAX_ORDER:
        raise ValueError(
            f"disturbance.order must be at most {kalman.MAX_ORDER}; got {disturbance.order}."
        )
    coefficients = disturbance.predictor_coefficients
    continuation_mask = build_continuation_mask(len(loss_mask), starts)
    stages = kalman.compute_kalman_gains(
        coefficients, loss_mask.astype(float), continuation_mask, white_noise_ratio
    )
    return Whitener(coefficients[0], *stages, continuation_mask)


def build_continuation_mask(row_count: int, starts: Ints) -> Floats:
    """Return 0 for the last row of each segment and 1 for the other rows."""
    mask = np.ones(row_count)
    mask[starts - 1] = 0.0
    return mask
