"""The conditions that every solver imposes on its kernel and on its solution."""

import numpy as np

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import ConvergenceError, DataError, ParameterError
from sysid_sparse.kernels.functions import Kernel

MAX_DUALITY_GAP = 1e-5
MAX_SUPPORT_SIZE = 5_000
_MAX_KERNEL_VALUE = 1e150  # its square is still finite


def require_small_gap(duality_gap: float) -> None:
    """Raise `ConvergenceError` if `duality_gap` exceeds `MAX_DUALITY_GAP` or is NaN."""
    if not duality_gap <= MAX_DUALITY_GAP:
        raise ConvergenceError(
            "The solver could not certify optimality: the relative duality gap is "
            f"{duality_gap:.1e}, above {MAX_DUALITY_GAP:g}. The problem is too ill-conditioned "
            "for double precision. Lower C, or standardise the features."
        )


def require_semidefinite_kernel(kernel: Kernel) -> None:
    """Raise `ParameterError` unless `kernel` is positive semidefinite."""
    if not kernel.positive_semidefinite:
        raise ParameterError(
            f"The kernel {kernel!r} is not positive semidefinite, so the problem is not convex. "
            "Use kernel='gaussian', 'linear', or 'polynomial' with coef0 >= 0; or use L1SVR or "
            "RVM, which accept any kernel."
        )


def require_sparse_support(support_size: int, max_size: int = MAX_SUPPORT_SIZE) -> None:
    """Raise `ParameterError` if `support_size` exceeds `max_size`."""
    if support_size > max_size:
        raise ParameterError(
            f"The model needs more than {max_size:,} support vectors, which is the solver's limit. "
            "Raise sigma or lower C for a sparser model, or use LSSVR for a dense one."
        )


def require_finite_kernel(kernel: Kernel, points: Floats) -> float:
    """Return an upper bound on |K| over `points`; raise `DataError` if its square overflows."""
    with np.errstate(over="ignore"):
        kernel_bound = kernel.compute_upper_bound(points)
    if not kernel_bound < _MAX_KERNEL_VALUE:
        raise DataError(
            f"The kernel {kernel!r} overflows on X: its values must stay below "
            f"{_MAX_KERNEL_VALUE:g}. Raise sigma, or lower degree."
        )
    return kernel_bound
