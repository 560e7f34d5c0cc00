"""Hashing of frozen dataclasses whose fields may contain lists and dicts."""

from collections.abc import Hashable, Mapping
from dataclasses import fields
from typing import Any


def hash_fields(instance: Any) -> int:
    """Hash the fields that the dataclass `instance` compares, consistently with its `==`.

    Assign this function to `__hash__` in the body of the class.
    """
    values = [getattr(instance, field.name) for field in fields(instance) if field.compare]
    return hash(_to_hashable(values))


def _to_hashable(value: Any) -> Hashable:
    """Return `value` with every list replaced by a tuple, and every dict by a set of its items."""
    if isinstance(value, Mapping):
        return frozenset((key, _to_hashable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_to_hashable, value))
    return value
