"""Online detection of prediction errors that exceed the model's expected error."""

import math
import warnings
from collections import deque

import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import MismatchWarning
from sysid_sparse.model.narx_model import NARXModel

_WINDOW_LENGTH = 50  # measurements
# The first measurements are ignored, because their errors come from the initial state.
_WARMUP_LENGTH = 20
# An RMS error above this multiple of the expected error is a mismatch.
_MISMATCH_RATIO = 2.0
# Each error is clipped to this multiple of the expected error, to limit the effect of a spike.
_CLIPPING_RATIO = 5.0
# The minimum expected error as a fraction of the trained range, for a model of noise-free data.
_MIN_RELATIVE_ERROR = 1e-3


class ErrorMonitor:
    """Compares each output's recent RMS prediction error with the error that `model` expects."""

    def __init__(self, model: NARXModel) -> None:
        self._output_names = model.outputs
        self._expected_errors = _compute_expected_errors(model)
        # For each output, the recent squared ratios of its error to its expected error.
        self._windows = [deque[float](maxlen=_WINDOW_LENGTH) for _ in model.outputs]
        self._measurement_counts = [0] * len(model.outputs)
        self._has_warned = False

    def add_errors(self, errors: list[float]) -> None:
        """Record one sample's prediction `errors`, which are NaN for outputs not measured.

        The first mismatch issues a `MismatchWarning`, attributed to the caller of `Stepper.step`.
        """
        if not (self._expected_errors and all(self._expected_errors)):
            return
        for output, error in enumerate(errors):
            ratio = abs(error) / self._expected_errors[output]
            if math.isnan(ratio):
                continue
            self._measurement_counts[output] += 1
            if self._measurement_counts[output] > _WARMUP_LENGTH:
                self._windows[output].append(min(ratio, _CLIPPING_RATIO) ** 2)
        if not self._has_warned and self.has_mismatch:
            self._has_warned = True
            ratios = self.error_ratios
            worst_output = int(np.nanargmax(ratios))
            warnings.warn(
                f"The RMS of the last {_WINDOW_LENGTH} prediction errors in "
                f"{self._output_names[worst_output]!r} is {ratios[worst_output]:.1f} times the "
                "model's expected error. Check the sensor, or refine() the model on a recent log.",
                MismatchWarning,
                stacklevel=4,
            )

    @property
    def error_ratios(self) -> Floats:
        """Each output's RMS error over its expected error, or NaN until its window is full."""
        mean_squares = [
            sum(window) / _WINDOW_LENGTH if len(window) == _WINDOW_LENGTH else np.nan
            for window in self._windows
        ]
        return np.sqrt(mean_squares)

    @property
    def has_mismatch(self) -> bool:
        """Whether any of `error_ratios` exceeds `_MISMATCH_RATIO`."""
        max_sum = _WINDOW_LENGTH * _MISMATCH_RATIO**2
        return any(
            len(window) == _WINDOW_LENGTH and sum(window) > max_sum for window in self._windows
        )


def _compute_expected_errors(model: NARXModel) -> list[float]:
    """Return each output's expected one-step error, or an empty list if `model` has no estimate."""
    estimates = []
    if model.disturbances:
        estimates.append([disturbance.noise for disturbance in model.disturbances])
    if model.held_out:
        estimates.append(list(model.held_out.one_step_rmse))
    estimates = [estimate for estimate in estimates if any(estimate)]
    if not estimates:
        return []
    if model.trained_range:
        estimates.append(list(_MIN_RELATIVE_ERROR * model.trained_range.span[: len(model.outputs)]))
    return np.max(estimates, axis=0).tolist()
