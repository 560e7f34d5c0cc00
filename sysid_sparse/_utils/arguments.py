"""Validation of scalar arguments. `name` identifies the argument in the error message."""

import math
from numbers import Integral, Real

from sysid_sparse.errors import ParameterError


def require_positive(name: str, value: object, *, allow_zero: bool = False) -> float:
    """Return `value` as a float; raise `ParameterError` unless it is finite and positive."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (number > 0 or (allow_zero and number == 0)):
            return number
    expected = "zero or a finite positive number" if allow_zero else "a finite positive number"
    raise ParameterError(f"{name} is {value!r}. Expected {expected}.")


def require_fraction(name: str, value: object) -> float:
    """Return `value` as a float; raise `ParameterError` unless 0 < `value` < 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise ParameterError(f"{name} is {value!r}. Expected a fraction between 0 and 1, such as 0.9.")


def require_count(name: str, value: object, *, minimum: int = 1) -> int:
    """Return `value` as an int; raise `ParameterError` unless it is an integer >= `minimum`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum:
        return int(value)
    raise ParameterError(f"{name} is {value!r}. Expected a whole number of at least {minimum}.")
