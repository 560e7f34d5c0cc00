"""The operating points at which the sign of a steady-state gain is enforced.

The number of corners of the input range grows exponentially with the number of inputs, so a
balanced subset of them is used, together with a few interior points.
"""

from itertools import combinations, cycle, islice, product

import numpy as np

from sysid_sparse._utils.arrays import Floats

# The corners extend a full factorial design in this many inputs, so there are at most 8.
_FACTORIAL_INPUT_COUNT = 3
# The inputs of that design whose sum modulo 2 gives each further input. The sum of all three comes
# first, so that any three of four inputs form a full factorial design.
_DESIGN_GENERATORS = ([0, 1, 2], [0, 1], [0, 2], [1, 2])
# The number of interior points, where the corners are complete and where they are a subset.
_FULL_DESIGN_INTERIOR_COUNT = 2
_FRACTIONAL_DESIGN_INTERIOR_COUNT = 4
# The bases of the Halton sequence. With a larger base, so few points would all be near the minimum.
_HALTON_BASES = (2, 3, 5)


def build_operating_points(ranges: Floats, output_count: int) -> Floats:
    """Return rows of a standardised table: the means, then corners and interior points of `ranges`.

    `ranges` holds the minimum and the maximum of each signal, shaped (2, signals), with the outputs
    first. The outputs are 0 in every row. With one input, only the means are returned.
    """
    signal_count = ranges.shape[1]
    input_count = signal_count - output_count
    if input_count < 2:
        return np.zeros((1, signal_count))
    if input_count <= _FACTORIAL_INPUT_COUNT:
        corners = _build_full_factorial(input_count)
        interior = _build_interior_points(input_count, _FULL_DESIGN_INTERIOR_COUNT)
    else:
        corners = _build_fractional_design(input_count)
        interior = _build_interior_points(input_count, _FRACTIONAL_DESIGN_INTERIOR_COUNT)
    fractions = np.vstack([corners, interior])
    input_ranges = ranges[:, output_count:]
    points = np.zeros((1 + len(fractions), signal_count))
    points[1:, output_count:] = input_ranges[0] + fractions * np.ptp(input_ranges, axis=0)
    return points


def _build_full_factorial(input_count: int) -> Floats:
    """Return every corner of the unit cube, shaped (corners, inputs)."""
    return np.array(list(product((0.0, 1.0), repeat=input_count)))


def _build_fractional_design(input_count: int) -> Floats:
    """Return 8 corners of the unit cube, with each input at 1 in 4 of them, shaped (8, inputs).

    Every column is 0 in the first row, and 1 in 4 of the other 7. Any two such columns that differ
    contain all four combinations of 0 and 1. There are 35, after which they repeat. The first 7 are
    a fractional factorial design, in which the four combinations are equally frequent.
    """
    factorial = _build_full_factorial(_FACTORIAL_INPUT_COUNT)
    corner_count = len(factorial)
    columns = factorial.T.tolist()
    columns += [(factorial[:, inputs].sum(axis=1) % 2).tolist() for inputs in _DESIGN_GENERATORS]
    for high_rows in combinations(range(1, corner_count), corner_count // 2):
        column = [float(row in high_rows) for row in range(corner_count)]
        if column not in columns:
            columns.append(column)
    return np.transpose(list(islice(cycle(columns), input_count)))


def _build_interior_points(input_count: int, point_count: int) -> Floats:
    """Return points inside the unit cube, shaped (points, inputs).

    Each group of three inputs takes the next `point_count` points of the Halton sequence.
    """
    points = np.empty((point_count, input_count))
    for column in range(input_count):
        group, base_index = divmod(column, len(_HALTON_BASES))
        for row in range(point_count):
            sequence_index = 1 + group * point_count + row
            points[row, column] = _compute_radical_inverse(
                sequence_index, _HALTON_BASES[base_index]
            )
    return points


def _compute_radical_inverse(index: int, base: int) -> float:
    """Return the digits of `index` in `base`, mirrored about the radix point."""
    value = 0.0
    digit_weight = 1.0
    while index:
        index, digit = divmod(index, base)
        digit_weight /= base
        value += digit * digit_weight
    return value
