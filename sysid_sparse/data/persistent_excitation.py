"""Heuristic tests of whether the inputs excite a plant enough to identify it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from sysid_sparse._utils.arrays import Floats, find_true_segments
from sysid_sparse._utils.text import format_count

_MAX_INPUT_CORRELATION = 0.99

_BIN_COUNT = 20  # amplitude histogram; a change of less than one bin is treated as noise
_MIN_STEP_TO_NOISE_RATIO = 8  # relative to the median absolute increment
_MIN_STEP_COUNT = 4
# The fractions of the samples that must lie on the plateaus of a step test, and on two levels.
_PLATEAU_FRACTION = 0.97
_BINARY_FRACTION = 0.995

# A drift is tested on block means: the minimum net change, as a fraction of the signal's range and
# of the total variation.
_DRIFT_BLOCK_COUNT = 50
_DRIFT_RANGE_FRACTION = 0.7
_DRIFT_VARIATION_FRACTION = 0.9

_MIN_SINUSOID_COUNT = 3
_MIN_SPECTRUM_LENGTH = 64
_MAX_LOW_FREQUENCY_BIN = 4
# The fraction of the power that may remain once the sinusoids are removed.
_RESIDUAL_POWER_FRACTION = 0.01
_STRICT_RESIDUAL_POWER_FRACTION = 0.002


def find_input_weaknesses(u: Floats, names: Sequence[str]) -> list[str]:
    """Return one sentence for each deficiency of the excitation; none if it is sufficient.

    `u` has shape (samples, inputs) and may contain NaN. Stack the rows of several experiments.
    """
    weaknesses = []
    for name, column in zip(names, u.T, strict=True):
        if weakness := describe_signal_weakness(column):
            weaknesses.append(f"{name} {weakness}")
    return weaknesses + _describe_collinear_inputs(u, names)


def _describe_collinear_inputs(u: Floats, names: Sequence[str]) -> list[str]:
    """Return one sentence for each pair of almost perfectly correlated columns of `u`."""
    complete_rows = u[np.isfinite(u).all(axis=1)]
    if len(complete_rows) <= 2:
        return []
    varying_columns = np.flatnonzero(np.ptp(complete_rows, axis=0))
    if len(varying_columns) < 2:
        return []
    correlation = np.asarray(np.corrcoef(complete_rows[:, varying_columns].T))
    varying_names = [names[column] for column in varying_columns.tolist()]
    return [
        f"{varying_names[i]} and {varying_names[j]} move together (correlation "
        f"{correlation[i, j]:.3f}), so their effects cannot be told apart. "
        "Vary them independently, or leave one out."
        for i, j in combinations(range(len(varying_columns)), 2)
        if abs(correlation[i, j]) > _MAX_INPUT_CORRELATION
    ]


def describe_signal_weakness(signal: Floats) -> str | None:
    """Describe the first deficiency of one input `signal`, or return None if it has none.

    The text completes a sentence that starts with the signal's name.
    """
    values = signal[np.isfinite(signal)]
    if not len(values) or np.ptp(values) == 0:
        return "never moves, so its effect cannot be learned. Vary it, or leave it out."
    values = (values - values.min()) / np.ptp(values)
    bin_indices = np.rint(values * _BIN_COUNT).astype(np.int64)
    sorted_bin_fractions = np.sort(np.bincount(bin_indices) / len(values))

    step_count = _count_steps(values)
    plateau_bin_count = 2 * (step_count + 1)  # a noisy plateau may straddle two bins
    plateau_fraction = sorted_bin_fractions[-plateau_bin_count:].sum()
    if 0 < step_count < _MIN_STEP_COUNT and plateau_fraction > _PLATEAU_FRACTION:
        return (
            f"makes only {format_count(step_count, 'step')}, so the model is known at few "
            "operating points. Add steps of several sizes, up and down."
        )
    if sorted_bin_fractions[-2:].sum() > _BINARY_FRACTION:
        return (
            "takes only two levels, so nothing shows how the plant behaves between them. "
            "Use several amplitudes, as an amplitude-modulated PRBS does."
        )
    if _is_monotonic_drift(values):
        return (
            "only drifts one way, so the dynamics cannot be told from the static curve. "
            "Add steps or a random signal."
        )
    if sinusoid_count := _count_sinusoids(values):
        description = "a single sinusoid" if sinusoid_count == 1 else "two sinusoids"
        return (
            f"is {description}, so the model may be wrong at every other frequency. "
            "Use a multisine, a chirp or a random signal."
        )
    return None


def _count_steps(values: Floats) -> int:
    """Count the steps in `values`, which are scaled to [0, 1]."""
    increments = np.abs(np.diff(values))
    # The plateaus of a logged step may be noisy, and its edge may span a sample or two.
    threshold = max(1 / _BIN_COUNT, _MIN_STEP_TO_NOISE_RATIO * np.median(increments))
    return len(find_true_segments(increments > threshold))


def _is_monotonic_drift(values: Floats) -> bool:
    """Test whether `values`, which are scaled to [0, 1], cross their range in one direction."""
    blocks = np.array_split(values, min(len(values), _DRIFT_BLOCK_COUNT))
    increments = np.diff([block.mean() for block in blocks])
    total_variation = np.abs(increments).sum()
    threshold = max(_DRIFT_RANGE_FRACTION, _DRIFT_VARIATION_FRACTION * total_variation)
    return bool(abs(increments.sum()) > threshold)


def _count_sinusoids(values: Floats) -> int:
    """Count the sinusoids that sum to `values`; 0 if `_MIN_SINUSOID_COUNT` or more are needed."""
    if len(values) < _MIN_SPECTRUM_LENGTH:
        return 0
    window = np.hanning(len(values))
    power = np.abs(np.fft.rfft((values - np.average(values, weights=window)) * window)) ** 2
    total_power = power.sum()
    for sinusoid_count in range(1, _MIN_SINUSOID_COUNT):
        peak_bin = int(power.argmax())
        is_low_frequency = peak_bin <= _MAX_LOW_FREQUENCY_BIN
        if is_low_frequency and sinusoid_count > 1:
            break
        # Any slow or periodic signal has most of its power in a few bins, so those cases get the
        # stricter limit.
        is_strict = is_low_frequency or sinusoid_count > 1
        max_fraction = _STRICT_RESIDUAL_POWER_FRACTION if is_strict else _RESIDUAL_POWER_FRACTION
        power[max(peak_bin - 2, 0) : peak_bin + 3] = 0  # the main lobe of the Hann window
        if power.sum() < max_fraction * total_power:
            return sinusoid_count
    return 0
