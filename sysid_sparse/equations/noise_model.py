"""`Disturbance`: the ARMA model of one output's additive noise."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from sysid_sparse._runtime.iir_filter import apply_iir_filter
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.equations.feedback import (
    INTEGRATOR_TOLERANCE,
    compute_poles,
    compute_radius_without_integrators,
)
from sysid_sparse.equations.hashing import hash_fields
from sysid_sparse.equations.riccati import compute_stationary_covariance
from sysid_sparse.errors import DataError


@dataclass(frozen=True)
class Disturbance:
    """The additive disturbance on one output: white noise e passed through an ARMA filter.

    d(k) = Σ_i ar_i d(k−i) + e(k) + Σ_i ma_i e(k−i)

    Attributes
    ----------
    ar, ma : tuple of float
        The autoregressive and the moving-average coefficients, from lag 1 upwards. If `ar` sums
        to 1, the disturbance is a drift that never decays.
    noise : float
        The standard deviation of e, in the output's units.
    """

    ar: tuple[float, ...]
    ma: tuple[float, ...]
    noise: float

    __hash__ = hash_fields

    def __post_init__(self) -> None:
        ar_matrices = np.reshape(self.ar, (-1, 1, 1)).astype(float)
        ma_matrices = np.reshape(self.ma, (-1, 1, 1)).astype(float)
        if not (np.isfinite([*self.ar, *self.ma, self.noise]).all() and self.noise >= 0):
            raise DataError(
                "A disturbance requires finite values and noise >= 0; got "
                f"ar={self.ar}, ma={self.ma}, noise={self.noise}."
            )
        if (
            compute_radius_without_integrators(ar_matrices) >= 1
            or (np.abs(compute_poles(-ma_matrices)) >= 1).any()
        ):
            raise DataError(
                "A disturbance's poles and zeros must lie inside the unit circle, except for one "
                f"pole at 1; got ar={self.ar}, ma={self.ma}."
            )

    @classmethod
    def from_validated_arrays(cls, ar: Floats, ma: Floats, noise: float) -> "Disturbance":
        """Skip the eigenvalue checks, for an optimiser whose models are stable and invertible."""
        disturbance = object.__new__(cls)
        vars(disturbance).update(ar=tuple(ar.tolist()), ma=tuple(ma.tolist()), noise=float(noise))
        return disturbance

    @property
    def order(self) -> int:
        """The number of states: the larger of `len(ar)` and `len(ma)`."""
        return max(len(self.ar), len(self.ma))

    @property
    def ar_padded(self) -> list[float]:
        """The coefficients `ar`, padded with zeros to the length of `ma` if that is longer."""
        return [*self.ar, *[0.0] * (self.order - len(self.ar))]

    @property
    def poles(self) -> list[float]:
        """The same as `ar_padded`. Warning: despite the name, these are not the filter's poles.

        They are its autoregressive coefficients. The poles are the roots of the autoregressive
        polynomial, `np.roots([1, *np.negative(disturbance.ar_padded)])`. For `ar=(1.5, -0.56)` this
        property is `[1.5, -0.56]`, whereas the poles are 0.8 and 0.7.
        """
        return self.ar_padded

    @property
    def gains(self) -> list[float]:
        """The predictor gains ar_i + ma_i, by which a prediction error updates each state."""
        return [ar + ma for ar, ma in zip_longest(self.ar_padded, self.ma, fillvalue=0.0)]

    @property
    def predictor_coefficients(self) -> Floats:
        """The rows `ar_padded` and `gains`, shaped (2, order), for the compiled filters."""
        return np.array([self.ar_padded, self.gains], float)

    @property
    def drifts(self) -> bool:
        """Whether the filter has a pole at 1, so that an offset never decays."""
        return abs(sum(self.ar) - 1) < INTEGRATOR_TOLERANCE

    def drifting(self, zero: float) -> "Disturbance":
        """Return this disturbance with a pole at 1, adding one if it has none.

        Parameters
        ----------
        zero : float
            The zero that is added with the pole, with a magnitude below 1.

        Returns
        -------
        Disturbance
            The filter multiplied by (1 − zero q⁻¹) / (1 − q⁻¹), or `self` if `drifts` is true.
        """
        if self.drifts:
            return self
        ar = -np.convolve([1.0, *np.negative(self.ar)], [1.0, -1.0])[1:]
        ma = np.convolve([1.0, *self.ma], [1.0, -zero])[1:]
        return Disturbance(tuple(ar.tolist()), tuple(ma.tolist()), self.noise)

    def compute_autocovariance(self, lag_count: int) -> Floats:
        """Return the autocovariance of a stationary d at lags 0 to `lag_count` − 1."""
        coefficients = self.predictor_coefficients
        ar, gains = coefficients
        first_row = compute_stationary_covariance(coefficients)[0]
        # The covariance of the next states with d, from which the later lags decay according to ar.
        cross_covariance = ar * first_row[0] + first_row[1:] + gains
        impulse = np.eye(1, lag_count)[0]
        autocovariance = apply_iir_filter([0.0, *cross_covariance], [1.0, *-ar], impulse)
        autocovariance[0] = first_row[0] + 1
        return self.noise**2 * autocovariance

    def compute_degrees_of_freedom(self, row_count: int) -> float:
        """Return the degrees of freedom of a variance from `row_count` samples (Satterthwaite)."""
        autocovariance = self.compute_autocovariance(row_count)
        autocorrelation = autocovariance[1:] / autocovariance[0]
        lag_weights = 1 - np.arange(1, row_count) / row_count
        return float(row_count / (1 + 2 * autocorrelation**2 @ lag_weights))


UNIT_WHITE_NOISE = Disturbance((), (), 1.0)
