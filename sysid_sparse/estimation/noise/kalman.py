"""The compiled loops behind `whitening.Whitener`.

`ar`, `gains`, `scales`, `stops` and `continuation_mask` are its fields. `coefficients` is
`Disturbance.predictor_coefficients`, and `loss_mask` holds 0 and 1 as floats.
"""

import numpy as np

from sysid_sparse._runtime.jit import jit_strict
from sysid_sparse._runtime.simd import (
    LANE_COUNT,
    load_vector,
    make_zero_vector,
    multiply_add,
    store_vector,
)
from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.equations.riccati import (
    CONVERGENCE_TOLERANCE,
    advance_covariance,
    compute_stationary_covariance,
)

# `whiten_vector` keeps this many states in registers.
MAX_ORDER = 4


@jit_strict
def compute_kalman_gains(
    coefficients: Floats, loss_mask: Floats, continuation_mask: Floats, white_noise_ratio: float
) -> tuple[Floats, Floats, Ints]:
    """Return `gains`, `scales` and `stops`, starting each segment at the stationary covariance."""
    order = coefficients.shape[1]
    row_count = len(loss_mask)
    stationary_covariance = compute_stationary_covariance(coefficients)
    white_variance = white_noise_ratio * (stationary_covariance[0, 0] + 1)
    gains = np.empty((row_count, MAX_ORDER))
    scales = np.empty(row_count)
    stops = np.empty(row_count, np.int64)
    covariance = np.zeros((order + 1, order + 1))
    prior_row = np.empty(order + 1)
    kalman_gains = np.zeros(MAX_ORDER)
    k = stage = 0
    while k < row_count:
        if k == 0 or not continuation_mask[k - 1]:
            for i in range(order):
                for j in range(order):
                    covariance[i, j] = stationary_covariance[i, j]
        is_measured = loss_mask[k] != 0
        precision, change = advance_covariance(
            coefficients, order, is_measured, white_variance, covariance, prior_row, kalman_gains
        )
        # Only rounding takes the innovation's variance below 1, that of e.
        scales[stage] = np.sqrt(precision) if 0 <= precision <= 1 else 1.0
        for i in range(MAX_ORDER):
            gains[stage, i] = kalman_gains[i]
        stop = k + 1
        if change < CONVERGENCE_TOLERANCE:
            while (
                stop < row_count and continuation_mask[stop - 1] and loss_mask[stop] == loss_mask[k]
            ):
                stop += 1
        stops[stage] = k = stop
        stage += 1
    return gains[:stage], scales[:stage], stops[:stage]


@jit_strict
def sum_log_scales(scales: Floats, stops: Ints) -> tuple[int, float]:
    """Return the number of rows with a nonzero scale, and the sum of the logs of their scales."""
    sample_count = 0
    log_sum = 0.0
    start = 0
    for stage in range(len(stops)):
        if scales[stage]:
            sample_count += stops[stage] - start
            log_sum += (stops[stage] - start) * np.log(scales[stage])
        start = stops[stage]
    return sample_count, log_sum


@jit_strict
def whiten_vector(
    ar: Floats,
    gains: Floats,
    scales: Floats,
    stops: Ints,
    continuation_mask: Floats,
    errors: Floats,
) -> Floats:
    """Return F times the vector `errors`.

    With one column, the latency of the state update limits the speed. So the recursion is unrolled,
    with the state in scalars and one multiplication and addition from each state to the next.
    """
    innovations = np.empty(len(errors))
    padded_ar = np.zeros(MAX_ORDER)
    for i in range(len(ar)):
        padded_ar[i] = ar[i]
    x0 = x1 = x2 = x3 = 0.0
    start = 0
    for stage in range(len(stops)):
        g0, g1, g2, g3 = gains[stage, 0], gains[stage, 1], gains[stage, 2], gains[stage, 3]
        a0, a1, a2, a3 = padded_ar[0] - g0, padded_ar[1] - g1, padded_ar[2] - g2, padded_ar[3] - g3
        scale = scales[stage]
        for k in range(np.uint64(start), np.uint64(stops[stage])):
            prediction = x0
            error = errors[k]
            innovations[k] = (error - prediction) * scale
            x0 = a0 * prediction + (x1 + g0 * error)
            x1 = a1 * prediction + (x2 + g1 * error)
            x2 = a2 * prediction + (x3 + g2 * error)
            x3 = a3 * prediction + g3 * error
        start = stops[stage]
        if not continuation_mask[start - 1]:
            x0 = x1 = x2 = x3 = 0.0
    return innovations


@jit_strict
def whiten_in_place(
    ar: Floats,
    gains: Floats,
    scales: Floats,
    stops: Ints,
    continuation_mask: Floats,
    values: Floats,
    rows: Ints,
    state: Floats,
) -> None:
    """Filter the columns of `values` with SIMD instructions, as `Whitener.apply_in_place`."""
    column_count = values.shape[1]
    order = len(ar)
    stage = np.searchsorted(stops, rows[0], side="right")
    for step in range(len(rows)):
        k = rows[step]
        while stops[stage] <= k:
            stage += 1
        for column in range(0, column_count, LANE_COUNT):
            flat_index = step * column_count + column
            prediction = load_vector(state, column)
            innovation = multiply_add(load_vector(values, flat_index), -1.0, prediction)
            whitened = multiply_add(make_zero_vector(), scales[stage], innovation)
            store_vector(values, flat_index, whitened)
            for i in range(order):
                shifted = load_vector(state, (i + 1) * column_count + column)
                next_state = multiply_add(shifted, ar[i], prediction)
                next_state = multiply_add(next_state, gains[stage, i], innovation)
                store_vector(
                    state,
                    i * column_count + column,
                    next_state if continuation_mask[k] else make_zero_vector(),
                )


@jit_strict
def apply_whitener_transpose(
    ar: Floats,
    gains: Floats,
    scales: Floats,
    stops: Ints,
    continuation_mask: Floats,
    values: Floats,
) -> Floats:
    """Return Fᵀ times `values`, by running the adjoint of the filter backwards in time."""
    column_count = values.shape[1]
    order = len(ar)
    result = np.empty(values.shape)
    adjoint = np.zeros((order + 1, column_count))
    feedback = np.empty(column_count)
    stage = len(stops) - 1
    for k in range(len(values) - 1, -1, -1):
        if stage and k < stops[stage - 1]:
            stage -= 1
        for column in range(column_count):
            result[k, column] = scales[stage] * values[k, column]
            feedback[column] = 0.0
        for i in range(order - 1, -1, -1):
            for column in range(column_count):
                next_adjoint = continuation_mask[k] * adjoint[i, column]
                result[k, column] += gains[stage, i] * next_adjoint
                feedback[column] += ar[i] * next_adjoint
                adjoint[i + 1, column] = next_adjoint
        for column in range(column_count):
            adjoint[0, column] = feedback[column] - result[k, column]
    return result
