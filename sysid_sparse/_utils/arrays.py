"""Array type aliases, and conversion of user input to float arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sysid_sparse.errors import DataError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def copy_readonly(values: ArrayLike, dtype: Any = np.float64) -> NDArray[Any]:
    """Return a read-only, C-contiguous copy of `values`."""
    array = np.array(values, dtype=dtype, order="C")
    array.setflags(write=False)
    return array


def as_floats(name: str, values: Any) -> Floats:
    """Convert `values` to float64, copying only if necessary. Masked entries become NaN.

    `name` identifies the argument in the error message.
    """
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex values")
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(np.float64), np.nan)
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not an array of real numbers ({error}).") from error


def as_signals(name: str, values: Any) -> Floats:
    """Convert `values` to a float64 array of shape (samples, signals); a 1-D array is one signal.

    NaN is accepted and infinity is rejected. `name` identifies the argument in the error message.
    """
    array = as_floats(name, values)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise DataError(
            f"{name} has shape {array.shape}. Expected (samples,) or (samples, signals)."
        )
    if np.isinf(array).any():
        sample_index = np.argwhere(np.isinf(array))[0, 0]
        raise DataError(
            f"{name} is infinite at sample {sample_index}. "
            "Correct it, or mark it as missing with NaN."
        )
    return array


def find_true_segments(mask: Bools) -> Ints:
    """Return the [start, stop) indices of each contiguous run of True, shape (segments, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
