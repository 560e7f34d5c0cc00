"""Correlation tests of whether one-step residuals contain dynamics that a model could explain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.data.record import Record
from sysid_sparse.model.narx_model import NARXModel
from sysid_sparse.validation.scores import Scores, to_experiment_list

FALSE_ALARM_RATE = 0.05
_NORMAL_QUANTILE = 1.959964  # two-sided, at that rate
_MONTE_CARLO_SAMPLE_COUNT = 4000
_MAX_VARIANCE_INFLATION = 4
# The tests extend this many lags beyond the model's largest, to detect an effect that it omits.
_EXTRA_LAG_COUNT = 20
_MAX_LAG = 250
_RELATIVE_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True, eq=False)
class Correlation:
    """A sample correlation at several lags, with its 95% limits for uncorrelated signals.

    Attributes
    ----------
    lags : array of int
        The lags, in samples.
    values : array
        The correlation coefficient at each lag.
    limits : array
        Pointwise limits: by chance, any one value exceeds ± its limit with probability 5%.
    joint_limits : array
        Simultaneous limits: by chance, at least one value exceeds ± its limit with probability 5%.
    """

    lags: Ints
    values: Floats
    limits: Floats
    joint_limits: Floats

    @property
    def passed(self) -> bool:
        """Whether every value lies within the joint limits."""
        return bool((np.abs(self.values) <= self.joint_limits).all())

    @property
    def peak(self) -> float:
        """The largest magnitude among the values."""
        return float(np.abs(self.values).max())

    def __repr__(self) -> str:
        return (
            f"<Correlation at lags {self.lags[0]} to {self.lags[-1]}: peak {self.peak:.2f}, "
            f"{'within' if self.passed else 'beyond'} the joint limits>"
        )


@dataclass(frozen=True, eq=False)
class ResidualTests:
    """The correlation tests of one output's one-step residual e.

    Attributes
    ----------
    autocorrelation : Correlation
        The correlation of e(k) with e(k − lag). It fails if past errors predict the next one.
    cross_correlation : dict of Correlation by input name
        The correlation of e(k) with u(k − lag). It fails if the model omits part of that input's
        effect. The limits are valid for coloured residuals, and for coloured or piecewise-constant
        inputs.
    """

    autocorrelation: Correlation
    cross_correlation: dict[str, Correlation]


class _NormalizedSeries:
    """One signal from all experiments, concatenated, with zero mean and unit energy.

    Attributes
    ----------
    values : array
        Zero in gaps, so that those add nothing to a sum.
    mask : array
        1.0 where the signal has a sample, and 0.0 in gaps.
    sample_count : int
    """

    def __init__(self, experiments: Sequence[Floats], max_lag: int) -> None:
        # A gap of `max_lag` samples keeps every lagged product within one experiment.
        separator = np.full(max_lag, np.nan)
        raw = np.concatenate([part for signal in experiments for part in (separator, signal)])
        is_missing = np.isnan(raw)
        self.mask = 1.0 - is_missing
        self.sample_count = int(self.mask.sum())
        raw -= raw[is_missing.argmin()]  # so that a constant becomes exactly zero
        mean = np.nansum(raw) / max(self.sample_count, 1)
        self.values = np.where(is_missing, 0.0, raw - mean)
        # Correlations do not depend on the scale, and unit energy keeps fourth powers in range.
        self.values /= np.linalg.norm(self.values) or 1.0


def check_prediction_residuals(
    model: NARXModel, records: Sequence[Record], scores: Scores
) -> dict[str, ResidualTests]:
    """Test the residuals of the prediction `scores.y`; return the results by output name."""
    predictions = to_experiment_list(scores.y)
    residuals = {}
    for i, name in enumerate(model.outputs):
        errors = [record.y[:, i] - y[:, i] for record, y in zip(records, predictions, strict=True)]
        magnitude = max(np.fmax.reduce(np.abs(record.y[:, i]), initial=0) for record in records)
        if scores.max_error[i] <= _RELATIVE_ROUNDING_ERROR * magnitude:
            # The rounding errors of an exact model have no meaningful pattern. Gaps remain NaN.
            errors = [0.0 * error for error in errors]
        residuals[name] = errors
    inputs = {name: [record.u[:, i] for record in records] for i, name in enumerate(model.inputs)}
    max_record_length = max(map(len, records))
    max_lag = min(model.max_lag + _EXTRA_LAG_COUNT, _MAX_LAG, max(max_record_length // 4, 1))
    return run_residual_tests(residuals, inputs, max_lag)


def run_residual_tests(
    residuals: Mapping[str, Sequence[Floats]], inputs: Mapping[str, Sequence[Floats]], max_lag: int
) -> dict[str, ResidualTests]:
    """Correlate each residual with itself and with each input, up to `max_lag`.

    `residuals` and `inputs` map each signal name to one array for each experiment.
    """
    from scipy.fft import irfft, next_fast_len, rfft  # deferred: the scores alone need no SciPy

    residual_series = {name: _NormalizedSeries(e, max_lag) for name, e in residuals.items()}
    input_series = {name: _NormalizedSeries(u, max_lag) for name, u in inputs.items()}
    max_length = max(len(series.values) for series in residual_series.values())
    fft_length = next_fast_len(2 * max_length, real=True)

    def compute_power_spectrum(series: _NormalizedSeries) -> Floats:
        return np.abs(rfft(series.values, fft_length)) ** 2

    input_spectra = {name: compute_power_spectrum(u) for name, u in input_series.items()}
    tests = {}
    for output_name, residual in residual_series.items():
        autocorrelation = _compute_autocorrelation(residual, max_lag)
        residual_spectrum = compute_power_spectrum(residual)
        cross_correlations = {}
        for name, u in input_series.items():
            bartlett_sums = irfft(residual_spectrum * input_spectra[name])[: max_lag + 1]
            cross_correlations[name] = _compute_cross_correlation(residual, u, bartlett_sums)
        tests[output_name] = ResidualTests(autocorrelation, cross_correlations)
    return tests


def _compute_autocorrelation(residual: _NormalizedSeries, max_lag: int) -> Correlation:
    """Return the autocorrelation at lags 1 to `max_lag`, with the limits for white noise."""
    lags = np.arange(1, max_lag + 1)
    pair_counts = _sum_lagged_products(residual.mask, residual.mask, lags)
    variances = pair_counts / max(residual.sample_count, 1) ** 2
    # Under heteroscedastic noise, the true variance is Σ e(k)² e(k−l)². Without a cap on it, one
    # burst of outliers would widen the limits until any residual passed.
    squares = residual.values**2
    inflation = _sum_lagged_products(squares, squares, lags).sum() / (variances.sum() or 1.0)
    std = np.sqrt(variances * np.clip(inflation, 1, _MAX_VARIANCE_INFLATION))
    values = _sum_lagged_products(residual.values, residual.values, lags)
    return _attach_limits(lags, values, std, np.eye(max_lag))


def _compute_cross_correlation(
    residual: _NormalizedSeries, u: _NormalizedSeries, bartlett_sums: Floats
) -> Correlation:
    """Return the cross-correlation from lag 0, with the limits for independent signals.

    `bartlett_sums[d]` is Σ_k ρ_e(k) ρ_u(k + d). By Bartlett's formula, for independent signals it
    is n times the covariance of two cross-correlations `d` lags apart.
    """
    lags = np.arange(len(bartlett_sums))
    pair_counts = _sum_lagged_products(residual.mask, u.mask, lags)
    normalization = max(residual.sample_count * u.sample_count, 1)
    std = np.sqrt(max(bartlett_sums[0], 0.0) * pair_counts / normalization)
    correlation_matrix = bartlett_sums[np.abs(lags[:, None] - lags)] / (bartlett_sums[0] or 1.0)
    values = _sum_lagged_products(residual.values, u.values, lags)
    return _attach_limits(lags, values, std, correlation_matrix)


def _sum_lagged_products(a: Floats, b: Floats, lags: Ints) -> Floats:
    """Return Σ_k a(k) b(k − lag) for each of `lags`."""
    return np.array([a[lag:] @ b[: len(b) - lag] for lag in lags])


@lru_cache(maxsize=2)
def _draw_standard_normal(dimension: int) -> Floats:
    return np.random.default_rng(0).standard_normal((_MONTE_CARLO_SAMPLE_COUNT, dimension))


def _attach_limits(
    lags: Ints, values: Floats, std: Floats, correlation_matrix: Floats
) -> Correlation:
    """Build a `Correlation`; `std` and `correlation_matrix` describe `values` under the null."""
    # The maximum of correlated normal variables has no closed form, so it is sampled.
    eigenvalues, eigenvectors = np.linalg.eigh(correlation_matrix)
    samples = _draw_standard_normal(len(lags)) * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
    maxima = np.abs(samples).max(axis=1)
    joint_quantile = max(np.quantile(maxima, 1 - FALSE_ALARM_RATE), _NORMAL_QUANTILE)
    return Correlation(lags, values, _NORMAL_QUANTILE * std, joint_quantile * std)
