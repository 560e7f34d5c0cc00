"""The ranges of a swarm search, and the map from the unit cube to an estimator's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sysid_sparse._utils.arrays import Floats, as_floats
from sysid_sparse.errors import ParameterError

Bounds = Mapping[str, tuple[float, float]]

# The default range of a parameter is (value / factor, value * factor).
_DEFAULT_FACTORS = {"C": 100.0, "sigma": 10.0, "epsilon": 10.0}


def compute_default_bounds(fitted_estimator: Any) -> Bounds:
    """Return ranges around the `C_`, `sigma_` and `epsilon_` that `fitted_estimator` used."""
    parameters = fitted_estimator.get_params()
    if parameters.get("max_error") is not None:
        del parameters["C"]  # the two are mutually exclusive
    bounds = {}
    for name, factor in _DEFAULT_FACTORS.items():
        value = getattr(fitted_estimator, f"{name}_", None)
        if name in parameters and value:
            bounds[name] = (value / factor, value * factor)
    return bounds


def validate_bounds(bounds: Bounds, estimator: Any) -> None:
    """Raise `ParameterError` unless `bounds` maps parameters of `estimator` to finite ranges."""
    if not isinstance(bounds, Mapping) or not bounds:
        raise ParameterError(
            f"A search over {type(estimator).__name__} requires a non-empty dict of ranges, such "
            f"as bounds={{'C': (1, 1e4)}}; got {bounds!r}."
        )
    parameter_names = list(estimator.get_params())
    for name, limits in bounds.items():
        if name not in parameter_names:
            raise ParameterError(
                f"The keys of bounds must be among the parameters {parameter_names}; got {name!r}."
            )
        pair = as_floats(f"bounds[{name!r}]", limits)
        if pair.shape != (2,) or not np.isfinite(pair).all() or pair[0] > pair[1]:
            raise ParameterError(
                f"bounds[{name!r}] must be a finite (low, high) with low <= high; got {limits!r}."
            )


@dataclass(frozen=True)
class SearchSpace:
    """One axis for each parameter in `bounds`, then one for each of `initial_weights`, if any.

    A feature weight ranges from 0 to twice its initial value, and at most to 1.
    """

    bounds: Bounds
    initial_weights: Floats | None = None

    @property
    def initial_position(self) -> Floats:
        """The position of the centre of each range, and of `initial_weights`."""
        center = np.full(len(self.bounds), 0.5)
        if self.initial_weights is None:
            return center
        return np.append(center, np.maximum(self.initial_weights, 0.5))

    def decode_position(self, position: Floats) -> dict[str, Any]:
        """Return the estimator's parameters for `position` in the unit cube."""
        parameters: dict[str, Any] = {}
        for (name, (low, high)), fraction in zip(self.bounds.items(), position, strict=False):
            value = low * (high / low) ** fraction if low > 0 else low + (high - low) * fraction
            parameters[name] = float(min(value, high))
        if self.initial_weights is not None:
            weights = position[len(self.bounds) :] * np.minimum(2 * self.initial_weights, 1)
            parameters["feature_weights"] = weights if weights.any() else self.initial_weights
        return parameters
