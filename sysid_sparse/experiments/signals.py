"""Excitation signals.

Each function takes the number of samples first, then the limits of the signal (or, for `gaussian`,
its mean and standard deviation), and returns a 1-D array. Times are in samples, and frequencies in
cycles per sample. For several inputs, stack signals with different seeds:
``np.column_stack([u1, u2])``.
"""

import math
from numbers import Real

import numpy as np

from sysid_sparse._utils.arguments import require_count, require_positive
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import ParameterError

__all__ = ["aprbs", "chirp", "gaussian", "multisine", "prbs", "sinusoid", "step", "uniform"]

Seed = int | np.random.Generator | None

_NYQUIST_FREQUENCY = 0.5  # cycles per sample


def step(samples: int, low: float = 0.0, high: float = 1.0, *, at: int | None = None) -> Floats:
    """Generate a step from `low` to `high`.

    Parameters
    ----------
    samples : int
        The length of the signal.
    low, high : float
        The levels before and after the step. The step is downwards if `high` is the smaller.
    at : int, optional
        The index of the first sample at `high`; by default `samples // 10`.

    Returns
    -------
    ndarray of shape (samples,)
        The step signal.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> sid.signals.step(5, 20, 30, at=2).tolist()
    [20.0, 20.0, 30.0, 30.0, 30.0]
    """
    samples = require_count("samples", samples)
    at = samples // 10 if at is None else require_count("at", at, minimum=0)
    if at >= samples:
        raise ParameterError(f"at is {at}, which is past the end. Expected at < samples={samples}.")
    before_step = np.arange(samples) < at
    return np.where(before_step, _require_finite("low", low), _require_finite("high", high))


def sinusoid(
    samples: int, low: float = -1.0, high: float = 1.0, *, period: float = 100, phase: float = 0.0
) -> Floats:
    """Generate a sine wave. It suits validation, but excites too little for identification.

    Parameters
    ----------
    samples : int
        The length of the signal.
    low, high : float
        The lower and upper limits of the signal.
    period : float
        The period in samples; greater than 2.
    phase : float
        The phase in radians. At zero, the wave starts midway between the limits and rises.

    Returns
    -------
    ndarray of shape (samples,)
        The sine wave.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> sid.signals.sinusoid(5, 0, 10, period=4).round(6).tolist()
    [5.0, 10.0, 5.0, 0.0, 5.0]
    """
    if require_positive("period", period) <= 2:
        raise ParameterError(f"period is {period!r}, which aliases. Expected more than 2 samples.")
    cycles = np.arange(require_count("samples", samples)) / period
    phases = 2 * np.pi * cycles + _require_finite("phase", phase)
    return _scale_to_range(_compute_unit_sine(phases), low, high)


def uniform(
    samples: int, low: float = -1.0, high: float = 1.0, *, hold: int = 1, seed: Seed = None
) -> Floats:
    """Generate a sequence of independent, uniformly distributed levels.

    Parameters
    ----------
    samples : int
        The length of the signal.
    low, high : float
        The lower and upper limits of the signal.
    hold : int
        The number of samples for which each level is held.
    seed : int or Generator, optional
        The seed of the levels.

    Returns
    -------
    ndarray of shape (samples,)
        The piecewise constant signal.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> sid.signals.uniform(6, 0, 10, hold=2, seed=0).round(1).tolist()
    [6.4, 6.4, 2.7, 2.7, 0.4, 0.4]
    """
    levels = make_random_generator(seed).random(_count_levels(samples, hold))
    return _scale_to_range(_repeat_levels(levels, samples, hold), low, high)


def gaussian(
    samples: int, mean: float = 0.0, std: float = 1.0, *, hold: int = 1, seed: Seed = None
) -> Floats:
    """Generate a sequence of independent, normally distributed levels.

    Parameters
    ----------
    samples : int
        The length of the signal.
    mean, std : float
        The mean and the standard deviation of the levels.
    hold : int
        The number of samples for which each level is held.
    seed : int or Generator, optional
        The seed of the levels.

    Returns
    -------
    ndarray of shape (samples,)
        The piecewise constant signal.
    """
    mean = _require_finite("mean", mean)
    std = require_positive("std", std, allow_zero=True)
    levels = make_random_generator(seed).normal(mean, std, _count_levels(samples, hold))
    return _repeat_levels(levels, samples, hold)


def prbs(
    samples: int, low: float = -1.0, high: float = 1.0, *, hold: int = 1, seed: Seed = None
) -> Floats:
    """Generate a pseudo-random binary sequence (PRBS).

    It comes from the shortest maximum-length shift register that does not repeat within the signal.
    Two levels cannot reveal a static nonlinearity: use `aprbs` for a nonlinear plant.

    Parameters
    ----------
    samples : int
        The length of the signal.
    low, high : float
        The two levels of the signal.
    hold : int
        The register's clock period, in samples.
    seed : int or Generator, optional
        The seed of the register's initial state.

    Returns
    -------
    ndarray of shape (samples,)
        The binary signal.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> sid.signals.prbs(7, 0, 1, seed=0).tolist()
    [0.0, 1.0, 1.0, 1.0, 0.0, 1.0, 0.0]
    """
    bits = _generate_prbs_bits(_count_levels(samples, hold), make_random_generator(seed))
    return _scale_to_range(_repeat_levels(bits, samples, hold), low, high)


def aprbs(
    samples: int, low: float = -1.0, high: float = 1.0, *, hold: int = 1, seed: Seed = None
) -> Floats:
    """Generate an amplitude-modulated PRBS, which switches to a new level whenever `prbs` switches.

    The levels are evenly spaced and shuffled, so that even a short signal covers the range.

    Parameters
    ----------
    samples : int
        The length of the signal.
    low, high : float
        The lower and upper limits of the signal.
    hold : int
        The minimum number of samples for which a level is held.
    seed : int or Generator, optional
        The seed of the switching times and of the order of the levels.

    Returns
    -------
    ndarray of shape (samples,)
        The piecewise constant signal.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> u = sid.signals.aprbs(1000, 20, 80, hold=10, seed=0)
    >>> u.shape, float(u.min()), float(u.max())
    ((1000,), 20.0, 80.0)
    """
    generator = make_random_generator(seed)
    bits = _generate_prbs_bits(_count_levels(samples, hold), generator)
    level_indices = np.cumsum(np.diff(bits, prepend=bits[0]) != 0)
    levels = generator.permutation(np.linspace(0, 1, level_indices[-1] + 1))
    return _scale_to_range(_repeat_levels(levels[level_indices], samples, hold), low, high)


def multisine(
    samples: int,
    low: float = -1.0,
    high: float = 1.0,
    *,
    band: tuple[float, float] = (0.0, 0.25),
    period: int | None = None,
    seed: Seed = None,
) -> Floats:
    """Generate a periodic sum of sines with equal amplitudes and random phases.

    Its mean is midway between `low` and `high`, and its largest peak equals one of them.

    Parameters
    ----------
    samples : int
        The length of the signal.
    low, high : float
        The lower and upper limits of the signal.
    band : (float, float)
        The frequency range, in cycles per sample. Every harmonic of the period in it is excited.
    period : int, optional
        The period in samples; by default `samples`.
    seed : int or Generator, optional
        The seed of the phases.

    Returns
    -------
    ndarray of shape (samples,)
        The multisine.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> import numpy as np
    >>> u = sid.signals.multisine(100, band=(0.02, 0.05), seed=0)
    >>> np.flatnonzero(np.abs(np.fft.rfft(u)) > 1e-9).tolist()
    [2, 3, 4, 5]
    """
    samples = require_count("samples", samples)
    period = samples if period is None else require_count("period", period)
    min_frequency, max_frequency = sorted(_require_band(band))
    frequencies = np.arange(period // 2 + 1) / period
    excited_mask = (frequencies >= min_frequency) & (frequencies <= max_frequency)
    excited_mask &= (frequencies > 0) & (frequencies < _NYQUIST_FREQUENCY)
    if not excited_mask.any():
        raise ParameterError(
            f"No harmonic of a period of {period} samples lies in band={band}. "
            "Widen the band or lengthen the period."
        )
    phasors = np.exp(2j * np.pi * make_random_generator(seed).random(len(frequencies)))
    one_period = np.fft.irfft(excited_mask * phasors, period)
    unit_period = 0.5 + 0.5 * one_period / np.abs(one_period).max()
    return _scale_to_range(np.resize(unit_period, samples), low, high)


def chirp(
    samples: int, low: float = -1.0, high: float = 1.0, *, band: tuple[float, float] = (0.0, 0.25)
) -> Floats:
    """Generate a sine wave whose frequency sweeps linearly from `band[0]` to `band[1]`.

    Parameters
    ----------
    samples : int
        The length of the signal.
    low, high : float
        The lower and upper limits of the signal.
    band : (float, float)
        The frequencies at the first and at the last sample, in cycles per sample.

    Returns
    -------
    ndarray of shape (samples,)
        The swept sine wave.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> sid.signals.chirp(5, band=(0.1, 0.2)).round(2).tolist()
    [0.0, 0.65, 1.0, 0.52, -0.59]
    """
    start_frequency, end_frequency = _require_band(band)
    k = np.arange(require_count("samples", samples), dtype=np.float64)
    frequency_change = end_frequency - start_frequency
    cycles = k * (start_frequency + 0.5 * frequency_change * k / max(samples - 1, 1))
    return _scale_to_range(_compute_unit_sine(2 * np.pi * cycles), low, high)


def make_random_generator(seed: Seed) -> np.random.Generator:
    """Validate `seed`, and return a random generator for it."""
    if seed is not None and not isinstance(seed, np.random.Generator):
        require_count("seed", seed, minimum=0)
    return np.random.default_rng(seed)


def _generate_prbs_bits(bit_count: int, generator: np.random.Generator) -> Floats:
    """Return `bit_count` bits of a maximum-length sequence, from a random nonzero state."""
    from scipy.signal import max_len_seq  # slow to import, and needed only here

    register_length = max(2, bit_count.bit_length())
    state = (int(generator.integers(1, 2**register_length)) >> np.arange(register_length)) & 1
    return max_len_seq(register_length, state=state, length=bit_count)[0].astype(np.float64)


def _count_levels(samples: int, hold: int) -> int:
    """Validate `samples` and `hold`, and return `samples / hold` rounded up."""
    return -(-require_count("samples", samples) // require_count("hold", hold))


def _repeat_levels(levels: Floats, samples: int, hold: int) -> Floats:
    return np.repeat(levels, min(hold, samples))[:samples]


def _compute_unit_sine(phases: Floats) -> Floats:
    """Return the sine of `phases`, scaled to [0, 1]."""
    return 0.5 + 0.5 * np.sin(phases)


def _scale_to_range(unit_signal: Floats, low: float, high: float) -> Floats:
    """Map `unit_signal` from [0, 1] to [low, high]."""
    if _require_finite("low", low) > _require_finite("high", high):
        raise ParameterError(f"low is {low!r} and high is {high!r}. Expected low <= high.")
    return np.clip(low * (1 - unit_signal) + high * unit_signal, low, high)


def _require_band(band: tuple[float, float]) -> tuple[float, float]:
    is_valid = np.shape(band) == (2,) and all(
        0 <= _require_finite("band", frequency) <= _NYQUIST_FREQUENCY for frequency in band
    )
    if not is_valid:
        raise ParameterError(
            f"band is {band!r}. Expected two frequencies from 0 to 0.5 cycles per sample: "
            "multiply hertz by the sample time."
        )
    return band[0], band[1]


def _require_finite(name: str, value: object) -> float:
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise ParameterError(f"{name} is {value!r}. Expected a finite number.")
