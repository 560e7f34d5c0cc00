"""An IIR filter equivalent to `scipy.signal.lfilter`.

Importing `scipy.signal` takes longer than identifying a small plant, and every worker process
would have to import it too.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dtbtrs

from sysid_sparse._utils.arrays import Floats


def apply_iir_filter(numerator: ArrayLike, denominator: ArrayLike, signals: Floats) -> Floats:
    """Filter each column of `signals` with zero initial state.

    `numerator` and `denominator` are coefficients in ascending powers of z⁻¹, and `denominator[0]`
    must be 1.
    """
    sample_count = len(signals)
    fir_output = np.zeros(signals.shape, order="F")
    for lag, coefficient in enumerate(np.asarray(numerator)[:sample_count]):
        fir_output[lag:] += coefficient * signals[: sample_count - lag]
    if not fir_output.size:
        return fir_output
    # The recursion is a banded lower-triangular Toeplitz system.
    diagonals = np.tile(np.asarray(denominator, float), (sample_count, 1)).T
    return dtbtrs(diagonals, fir_output, "L", diag="U", overwrite_b=True)[0]
