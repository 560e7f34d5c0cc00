"""Each SIMD primitive against a NumPy reference.

The primitives have no bounds checks. So every destination is compared as a whole, including a
margin around the written elements, and sources are NaN wherever they must not be read.
"""

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

from sysid_sparse._runtime.simd import (
    LANE_COUNT,
    TILE_SIZE,
    combine_rows,
    load_vector,
    make_zero_vector,
    multiply_add,
    pad_to_lanes,
    store_vector,
)

SENTINEL = -7.0


# Intrinsics can be called only from compiled code. These wrappers are not cached, because numba's
# cache would not detect a change in the primitives.
@njit
def store_zeros(out, index):
    store_vector(out, index, make_zero_vector())


@njit
def copy_vector(out, out_index, source, source_index):
    store_vector(out, out_index, load_vector(source, source_index))


@njit
def store_multiply_add(out, accumulator, factor, vector):
    store_vector(out, 0, multiply_add(load_vector(accumulator, 0), factor, load_vector(vector, 0)))


@njit
def call_combine_rows(out, out_offset, source, row_offsets, factors, start, stop, length):
    combine_rows(out, out_offset, source, row_offsets, factors, start, stop, length)


def test_pad_to_lanes_rounds_up_to_a_multiple_of_the_lane_count():
    counts = np.arange(3 * LANE_COUNT + 2)
    expected = np.ceil(counts / LANE_COUNT) * LANE_COUNT
    np.testing.assert_array_equal([pad_to_lanes(int(count)) for count in counts], expected)


@pytest.mark.parametrize("index", [0, 3, 2 * LANE_COUNT])
def test_storing_the_zero_vector_clears_exactly_one_vector(index):
    out = np.full(3 * LANE_COUNT, SENTINEL)
    expected = out.copy()
    expected[index : index + LANE_COUNT] = 0.0
    store_zeros(out, index)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("shape", [(30,), (2, 3, 5)])
@pytest.mark.parametrize(("out_index", "source_index"), [(0, 0), (1, 13), (30 - LANE_COUNT, 7)])
def test_load_and_store_copy_a_flat_slice_at_any_alignment(shape, out_index, source_index):
    source = np.random.default_rng(0).normal(size=shape)
    out = np.full(shape, SENTINEL)
    expected = out.flatten()
    expected[out_index : out_index + LANE_COUNT] = source.ravel()[source_index:][:LANE_COUNT]
    copy_vector(out, out_index, source, source_index)
    np.testing.assert_array_equal(out.ravel(), expected)


@pytest.mark.parametrize(
    "array",
    [np.zeros(32, np.float32), np.zeros(32)[::2], np.zeros((4, 4), order="F")],
    ids=["float32", "strided", "fortran"],
)
def test_load_and_store_reject_arrays_that_are_not_contiguous_float64(array):
    with pytest.raises(TypingError, match="load_vector"):
        copy_vector(np.zeros(LANE_COUNT), 0, array, 0)
    with pytest.raises(TypingError, match="store_vector"):
        store_zeros(array, 0)


@pytest.mark.parametrize("factor", [0.0, 1.0, -0.37, np.nan])
def test_multiply_add_matches_numpy_in_every_lane(factor):
    accumulator, vector = np.random.default_rng(0).normal(size=(2, LANE_COUNT))
    vector[2] = np.nan
    out = np.empty(LANE_COUNT)
    store_multiply_add(out, accumulator, factor, vector)
    # A fused multiply-add rounds once, and NumPy twice.
    np.testing.assert_allclose(out, accumulator + factor * vector, rtol=0, atol=1e-15)


# The lengths cover single vectors, whole tiles, and a last tile that overlaps the previous one.
@pytest.mark.parametrize("length", range(0, 2 * TILE_SIZE + 2 * LANE_COUNT, LANE_COUNT))
@pytest.mark.parametrize(("start", "stop"), [(0, 5), (1, 4), (2, 2)])
def test_combine_rows_matches_a_matrix_product(length, start, stop):
    rng = np.random.default_rng(0)
    margin = TILE_SIZE + 1
    factors = rng.normal(size=5)
    rows = rng.normal(size=(stop - start, length))
    source = np.full((5, length + 2 * margin), np.nan)
    row_indices = rng.permutation(5)
    source[row_indices[start:stop], margin:-margin] = rows
    row_offsets = row_indices * source.shape[1] + margin

    out = np.full(length + 2 * margin, SENTINEL)
    expected = out.copy()
    expected[margin:-margin] = factors[start:stop] @ rows
    call_combine_rows(out, margin, source, row_offsets, factors, start, stop, length)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-14)
