"""How fast a signal varies."""

import numpy as np

from sysid_sparse._utils.arrays import Bools, Floats

# The correlation time is the lag at which the autocorrelation has fallen by this factor.
_CORRELATION_THRESHOLD = 0.5


def estimate_correlation_time(signal: Floats) -> int:
    """Return the lag, in rows, at which the autocorrelation of `signal` has halved."""
    measured_mask = ~np.isnan(signal)
    values = signal[measured_mask]
    if len(values) < 2:
        return 1
    spectrum = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    autocovariance = np.fft.irfft(spectrum)[: len(values)]
    # The reference is lag 1, so that white noise on a slow signal does not shorten the estimate.
    reference = max(autocovariance[1], _CORRELATION_THRESHOLD * autocovariance[0])
    lag = int(np.argmax(autocovariance[1:] <= _CORRELATION_THRESHOLD * reference)) + 1
    return lag * compute_median_spacing(measured_mask)


def compute_median_spacing(measured_mask: Bools) -> int:
    """Return the median number of rows from one measurement to the next."""
    rows = np.flatnonzero(measured_mask)
    return int(np.median(np.diff(rows))) if len(rows) > 1 else 1
