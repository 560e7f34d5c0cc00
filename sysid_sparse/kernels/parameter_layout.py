"""The order and the shapes of a kernel expansion's parameters in a flat vector.

The optimiser's vector and the columns of the compiled Jacobian both follow this declaration. W and
the linear part have one column per *feature*: a coordinate along a basis of the regressors.
"""

from functools import cache
from itertools import accumulate
from typing import NamedTuple

from sysid_sparse._runtime.jit import jitable_reassociated

# The offset of a group that is not in the vector.
FIXED_OFFSET = -1


class ParameterOffsets(NamedTuple):
    """The index at which each group begins. Groups that share entries are tied.

    The fields are named as in `KernelExpansion`, in the order of the groups in a full vector.
    """

    weights: int = FIXED_OFFSET
    linear: int = FIXED_OFFSET
    centres: int = FIXED_OFFSET
    coefficients: int = FIXED_OFFSET
    bias: int = FIXED_OFFSET

    @staticmethod
    @cache  # the optimiser asks for the same few layouts at every trial step
    def from_sizes(rank: int, feature_count: int, term_count: int) -> "ParameterOffsets":
        """Return the offsets in a vector that holds every group."""
        shapes = compute_group_shapes(rank, feature_count, term_count)
        return ParameterOffsets(0, *accumulate([rows * columns for rows, columns in shapes[:-1]]))

    def shift_groups(self, shift: int) -> "ParameterOffsets":
        """Return the offsets in a vector that has `shift` other entries first."""
        return ParameterOffsets._make(
            offset if offset == FIXED_OFFSET else offset + shift for offset in self
        )


@jitable_reassociated
def compute_group_shapes(
    rank: int, feature_count: int, term_count: int
) -> tuple[tuple[int, int], ...]:
    """Return the shape of each group of `ParameterOffsets`. Each is stored by rows.

    The centres are transposed, so that the compiled loops over terms read adjacent values.
    """
    one = rank * 0 + 1  # numba indexes only tuples of one type, and a literal has its own
    return (
        (rank, feature_count),
        (one, feature_count),
        (rank, term_count),
        (one, term_count),
        (one, one),
    )
