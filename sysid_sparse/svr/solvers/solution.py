"""The result type of every solver, and the scaling of the target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.kernels.functions import Kernel

MACHINE_EPSILON = float(np.finfo(np.float64).eps)
# A coefficient below this fraction of the largest one is rounding error.
_RELATIVE_ZERO_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Solution:
    """The function f(x) = bias + Σ_j coefficients[j] · K(x, points[support[j]]).

    `duality_gap` is relative: the objective lies within that fraction of the optimum.
    """

    support: Ints
    coefficients: Floats
    bias: float
    duality_gap: float = 0.0
    iteration_count: int = 0

    def compute_residuals(self, kernel: Kernel, points: Floats, y: Floats) -> Floats:
        """Return y − f(x) at the training `points`, shaped (rows,)."""
        kernel_sums = kernel.compute_weighted_sums(points, points[self.support], self.coefficients)
        return y - self.bias - kernel_sums

    def unscale_target(self, offset: float, scale: float) -> Self:
        """Return the solution for the target `offset + scale · y`.

        The support is sorted, and coefficients that are only rounding error are removed.
        """
        order = np.argsort(self.support)
        magnitudes = np.abs(self.coefficients)
        threshold = _RELATIVE_ZERO_TOLERANCE * magnitudes.max(initial=0.0)
        order = order[magnitudes[order] > threshold]
        return replace(
            self,
            support=self.support[order],
            coefficients=scale * self.coefficients[order],
            bias=float(offset + scale * self.bias),
        )


def make_constant_solution(bias: float) -> Solution:
    """Return the solution f(x) = `bias`, which has no support vectors."""
    return Solution(np.empty(0, np.int64), np.empty(0), float(bias))


def compute_midrange(values: Floats) -> tuple[float, float]:
    """Return the midpoint and the half-width of the range of `values`."""
    # Halving first avoids overflow.
    half_min, half_max = float(values.min()) / 2, float(values.max()) / 2
    return half_min + half_max, half_max - half_min
