"""Decimation with an anti-alias filter."""

import math

import numpy as np

from sysid_sparse._utils.arguments import require_positive
from sysid_sparse._utils.arrays import Bools, Floats, find_true_segments
from sysid_sparse.data.signature import SAMPLE_TIME_TOLERANCE
from sysid_sparse.errors import ParameterError

_FILTER_HALF_WIDTH = 10  # in decimated samples
_CUTOFF = 0.8  # as a fraction of the decimated signal's Nyquist frequency
_KAISER_BETA = 6.0
_MAX_FACTOR = 1e18  # keeps an infinite ratio from overflowing `round`


def compute_decimation_factor(new_dt: float, dt: float) -> int:
    """Return `new_dt / dt`; raise `ParameterError` unless it is close to a positive integer."""
    ratio = require_positive("The new sample time", new_dt) / dt
    factor = round(min(ratio, _MAX_FACTOR))
    if not math.isclose(ratio, factor, rel_tol=SAMPLE_TIME_TOLERANCE):
        raise ParameterError(
            f"The new sample time {new_dt:g} is not a whole multiple of the sample time {dt:g}. "
            f"Use a multiple such as {max(factor, 2) * dt:g}, or set any grid with read_log's "
            "time= and dt=."
        )
    return factor


def decimate_signals(
    u: Floats, y: Floats, dt: float, factor: int, notes: list[str]
) -> tuple[Floats, Floats, float]:
    """Low-pass filter `u` and `y`, keep every `factor`-th row, and return them with the new `dt`.

    The filter has zero phase and is the same for inputs and outputs, which preserves a linear
    plant's response. It would ring around a step and respond before it, however. So an input that
    is constant for longer than the new sample time is not filtered, and the other signals are then
    only averaged over one new sample time. A description of the change is appended to `notes`.
    """
    if factor == 1:
        return u, y, dt
    if factor >= len(u):
        raise ParameterError(
            f"A decimation factor of {factor} leaves only one of the {len(u)} samples. "
            "Use a smaller factor or sample time."
        )
    notes.append(f"Filtered, and kept one sample in {factor}.")
    gap_mask = np.all(np.isnan(np.hstack([u, y])), axis=1)
    change_counts = np.count_nonzero(np.abs(np.diff(u, axis=0)) > 0, axis=0)
    is_piecewise_constant = change_counts * factor <= len(u)
    is_varying = np.fmax.reduce(u) > np.fmin.reduce(u)
    if (is_piecewise_constant & is_varying).any():
        coefficients = _build_moving_average_filter(factor)
    else:
        coefficients = _build_lowpass_filter(factor)
    filtered_u = _filter_and_downsample(u, coefficients, factor, gap_mask)
    filtered_y = _filter_and_downsample(y, coefficients, factor, gap_mask)
    new_u = np.where(is_piecewise_constant & ~np.isnan(filtered_u), u[::factor], filtered_u)
    new_dt = float(f"{factor * dt:.15g}")  # 0.3 and not 0.30000000000000004
    return new_u, filtered_y, new_dt


def _build_lowpass_filter(factor: int) -> Floats:
    """Return the coefficients of a Kaiser-window FIR anti-alias filter."""
    from scipy.signal import firwin  # slow to import, and most logs are read without it

    length = 2 * _FILTER_HALF_WIDTH * factor + 1
    return firwin(length, _CUTOFF / factor, window=("kaiser", _KAISER_BETA))


def _build_moving_average_filter(factor: int) -> Floats:
    """Return a centred average of `factor` samples, zero-padded to the low-pass filter's length."""
    half_length = _FILTER_HALF_WIDTH * factor
    distances = np.abs(np.arange(-half_length, half_length + 1))
    return ((factor + 1) / 2 - distances).clip(0, 1) / factor


def _filter_and_downsample(
    signals: Floats, coefficients: Floats, factor: int, gap_mask: Bools
) -> Floats:
    """Filter and downsample each column of `signals`, never filtering across a missing sample.

    A decimated sample is missing where the original one was, and also right after any gap in
    `gap_mask` that would otherwise vanish between two decimated samples.
    """
    from scipy.signal import upfirdn

    half_length = _FILTER_HALF_WIDTH * factor
    decimated = np.full((math.ceil(len(signals) / factor), signals.shape[1]), np.nan)
    for column, signal in zip(decimated.T, signals.T, strict=True):
        for start, stop in find_true_segments(~np.isnan(signal)).tolist():
            new_start, new_stop = math.ceil(start / factor), math.ceil(stop / factor)
            if new_start == new_stop:
                continue
            offset = signal[start]
            pad_widths = (half_length - (new_start * factor - start), half_length)
            # Odd reflection at the ends preserves a trend, which zero padding would distort.
            padded = np.pad(signal[start:stop] - offset, pad_widths, "reflect", reflect_type="odd")
            filtered = upfirdn(coefficients, padded, down=factor)[2 * _FILTER_HALF_WIDTH :]
            column[new_start:new_stop] = filtered[: new_stop - new_start] + offset
    for start, stop in find_true_segments(gap_mask).tolist():
        next_row = math.ceil(start / factor)
        if next_row * factor >= stop:
            decimated[next_row : next_row + 1] = np.nan
    return decimated
