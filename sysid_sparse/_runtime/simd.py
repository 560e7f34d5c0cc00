"""SIMD primitives for compiled functions, on vectors of `LANE_COUNT` float64 values.

numba vectorises long loops automatically. But its run-time checks before each loop cost more than
a row of a few dozen derivatives, and it cannot keep a row's accumulators in registers.

An index here is a flat index into a C-contiguous float64 array of any shape. There are no bounds
checks: the caller must ensure that elements [index, index + LANE_COUNT) lie within the array.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import models, register_model

from sysid_sparse._runtime.jit import jitable_inline_no_refcount, jitable_reassociated
from sysid_sparse._utils.arrays import Floats, Ints

LANE_COUNT = 8
TILE_SIZE = 4 * LANE_COUNT  # the number of accumulators that fit in the vector registers
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_ALIGNMENT = 8  # bytes; NumPy guarantees only the alignment of one element


class _VectorType(types.Type):
    """The numba type of a SIMD vector."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_NUMBA_VECTOR = _VectorType("simd_vector")
# An intrinsic receives the numba types of its arguments. It returns its signature and a function
# that emits its LLVM IR, or None to reject those types.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


@jitable_reassociated
def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANE_COUNT`."""
    return -(-count // LANE_COUNT) * LANE_COUNT


def _is_contiguous_float64(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype == types.float64


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a pointer to the vector at flat index `arguments[1]` of the array `arguments[0]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with `scalar` in every lane."""
    vector = builder.insert_element(_LLVM_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))


@intrinsic
def make_zero_vector(typing_context: Any) -> Any:
    """Return a vector of zeros."""
    return _NUMBA_VECTOR(), lambda context, builder, signature, arguments: _LLVM_VECTOR(None)


@intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Return `array.flat[index : index + LANE_COUNT]` as a vector."""
    if not _is_contiguous_float64(array):
        return None

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_vector_pointer(context, builder, signature, arguments)
        return builder.load(pointer, align=_ALIGNMENT)

    return _NUMBA_VECTOR(array, types.intp), emit_load


@intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array.flat[index : index + LANE_COUNT]`."""
    if not _is_contiguous_float64(array):
        return None

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_vector_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=_ALIGNMENT)

    return types.void(array, types.intp, _NUMBA_VECTOR), emit_store


@intrinsic
def multiply_add(typing_context: Any, accumulator: Any, factor: Any, vector: Any) -> Any:
    """Return `accumulator + factor * vector`, where `factor` is a scalar."""

    def emit_multiply_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addend, scalar, multiplicand = arguments
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        function_name = f"llvm.fmuladd.v{LANE_COUNT}f64"
        function = get_or_insert_function(builder.module, function_type, function_name)
        return builder.call(function, [_emit_broadcast(builder, scalar), multiplicand, addend])

    return _NUMBA_VECTOR(_NUMBA_VECTOR, types.float64, _NUMBA_VECTOR), emit_multiply_add


@jitable_inline_no_refcount
def combine_rows(
    out: Floats,
    out_offset: int,
    source: Floats,
    row_offsets: Ints,
    factors: Floats,
    start: int,
    stop: int,
    length: int,
) -> None:
    """Write a linear combination of rows of `source` to `out`.

    For c in [0, length), with j summed over [start, stop):

        out.flat[out_offset + c] = Σ_j factors[j] · source.flat[row_offsets[j] + c]

    `length` must be a multiple of `LANE_COUNT`.
    """
    # The last tile may overlap the previous one, which is cheaper than a remainder loop.
    tiled_length = length if length >= TILE_SIZE else 0
    for tile_start in range(0, tiled_length, TILE_SIZE):
        c = min(tile_start, length - TILE_SIZE)
        sum0 = sum1 = sum2 = sum3 = make_zero_vector()
        for j in range(np.uint64(start), np.uint64(stop)):
            index = row_offsets[j] + c
            factor = factors[j]
            sum0 = multiply_add(sum0, factor, load_vector(source, index))
            sum1 = multiply_add(sum1, factor, load_vector(source, index + LANE_COUNT))
            sum2 = multiply_add(sum2, factor, load_vector(source, index + 2 * LANE_COUNT))
            sum3 = multiply_add(sum3, factor, load_vector(source, index + 3 * LANE_COUNT))
        store_vector(out, out_offset + c, sum0)
        store_vector(out, out_offset + c + LANE_COUNT, sum1)
        store_vector(out, out_offset + c + 2 * LANE_COUNT, sum2)
        store_vector(out, out_offset + c + 3 * LANE_COUNT, sum3)
    for c in range(tiled_length, length, LANE_COUNT):
        total = make_zero_vector()
        for j in range(np.uint64(start), np.uint64(stop)):
            total = multiply_add(total, factors[j], load_vector(source, row_offsets[j] + c))
        store_vector(out, out_offset + c, total)
