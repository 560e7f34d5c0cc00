"""A continuous-time process model, with its step response and its exact discretisation."""

import cmath
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats

# The partial fractions need distinct poles. If |ζ² − 1| is at most the tolerance, √(ζ² − 1) is
# replaced by the separation, which changes the response only at the level of rounding errors.
_REPEATED_POLE_TOLERANCE = 2e-9
_REPEATED_POLE_SEPARATION = 4e-5


class ProcessTransferFunction(NamedTuple):
    """G(s) = (K + Ns) e^(−Ls) / Π (1 − s/p), divided by s if `integrating`. Times are in samples.

    K is the `gain`, N the `lead`, L the `dead_time`, and p each of up to two distinct `poles`.
    """

    gain: float
    poles: tuple[complex, ...] = ()
    dead_time: float = 0.0
    lead: float = 0.0
    integrating: bool = False

    def compute_step_response(self, times: Floats) -> Floats:
        """Return the response at `times` to a unit step at time 0."""
        t = times - self.dead_time
        return self._compute_undelayed_response(np.maximum(t, 0.0), np.exp).real * (t >= 0)

    def _compute_undelayed_response(self, t: Any, exp: Callable[[Any], Any]) -> Any:
        """Return the complex-valued step response at the time `t` after the dead time.

        `exp` is `np.exp` if `t` is an array, and `cmath.exp` if it is a scalar.
        """
        gain, poles, _, lead, integrating = self
        # The response jumps at t = 0 if the numerator has the degree of the denominator.
        order = len(poles) + 1 if integrating else len(poles)
        response: Any
        if order == 0:
            response = gain
        elif order == 1:
            response = lead * -poles[0] if poles else lead
        else:
            response = 0.0
        if integrating:
            response = response + gain * t
        for i, pole in enumerate(poles):
            other_factors = 1 - pole / poles[1 - i] if len(poles) > 1 else 1
            if integrating:
                other_factors = other_factors * pole
            response = response - (gain + lead * pole) / other_factors * (exp(pole * t) - 1)
        return response

    def to_difference_equation(self, first_lag: int) -> tuple[list[float], list[float]]:
        """Return b and a in y[k] = Σ b_i u[k − first_lag − i] + Σ a_i y[k − 1 − i].

        The discretisation is exact for an input with zero-order hold.
        """
        discrete_poles = [cmath.exp(pole) for pole in self.poles]
        numerator_sum = (self.gain * math.prod(1 - pole for pole in discrete_poles)).real
        if self.integrating:
            discrete_poles.append(1.0)
        denominator = [1.0 + 0j]
        for pole in discrete_poles:
            # Multiply by (1 − pole q⁻¹).
            pairs = zip([*denominator, 0], [0, *denominator], strict=True)
            denominator = [current - pole * previous for current, previous in pairs]

        order = len(discrete_poles)
        step_response = [0.0]
        for k in range(order):
            t = first_lag + k - self.dead_time
            step_response.append(self._compute_undelayed_response(t, cmath.exp).real)
        impulse_response = [step_response[k + 1] - step_response[k] for k in range(order)]
        numerator = [
            sum(impulse_response[i] * denominator[k - i].real for i in range(k + 1))
            for k in range(order)
        ]
        # Deriving the last coefficient from the steady-state gain keeps that exact for slow poles.
        numerator.append(numerator_sum - sum(numerator))
        return numerator, [-coefficient.real for coefficient in denominator[1:]]


def compute_continuous_poles(
    time_constant: float, damping: float | None = None
) -> tuple[complex, ...]:
    """Return the root of Ts + 1, or with a `damping` ζ the roots of T²s² + 2ζTs + 1, slower first.

    T is the `time_constant`.
    """
    if damping is None:
        return (-1 / time_constant + 0j,)
    discriminant = damping**2 - 1
    if abs(discriminant) > _REPEATED_POLE_TOLERANCE:
        root = cmath.sqrt(discriminant)
    else:
        root = complex(_REPEATED_POLE_SEPARATION)
    return -1 / (time_constant * (damping + root)), -(damping + root) / time_constant
