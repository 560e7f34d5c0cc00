"""Parsing of arguments that give one value for each signal, by position or by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysid_sparse._utils.arrays import Floats, as_floats
from sysid_sparse.errors import ParameterError

SignalValues = ArrayLike | Mapping[str, float]


def parse_signal_values(argument: str, values: Any, names: list[str]) -> Floats:
    """Return `values` as an array in the order of `names`, with NaN for each omitted signal.

    `values` is None, a sequence with an entry for every name, or a dict or Series by name.
    `argument` is the parameter name for error messages.
    """
    result = np.full(len(names), np.nan)
    if values is None:
        return result
    indices = list(range(len(names)))
    if hasattr(values, "keys") and all(isinstance(name, str) for name in dict(values)):
        values_by_name = dict(values)
        for name in values_by_name:
            if name not in names:
                raise ParameterError(
                    f"{argument} has the unknown key {name!r}. Choose among {names}."
                )
        indices = [names.index(name) for name in values_by_name]
        values = list(values_by_name.values())
    array = as_floats(argument, values).ravel()
    if len(array) != len(indices) or not np.isfinite(array).all():
        raise ParameterError(
            f"{argument} is {values!r}. Give one finite number for each of {names}."
        )
    result[indices] = array
    return result
