"""Gaussian priors on the parameters, with variances that are learned from the data.

Parameters form groups with a common variance. It is set by maximising the evidence (MacKay,
"Bayesian Interpolation"): the group's sum of squares over its effective number of parameters. The
weights of a regressor that the kernel does not need therefore shrink towards zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints

# The variance that holds a parameter at its prior mean.
_FIXED_PARAMETER_VARIANCE = 1e-14


class Prior(NamedTuple):
    """Independent Gaussian priors. Each array has one entry for each parameter.

    A group's variance is estimated as if the group had `pseudo_count` more members, whose variance
    is `default_variance`. Where `pseudo_count` is zero, `variance` is not updated.
    """

    mean: Floats
    variance: Floats
    groups: Ints
    pseudo_count: Floats
    default_variance: Floats

    @classmethod
    def from_moments(cls, mean: Floats, variance: Floats) -> "Prior":
        """Return a prior whose `variance` is not learned."""
        zeros = np.zeros(len(mean))
        return cls(mean, variance, zeros.astype(np.int64), zeros, zeros)

    @classmethod
    def from_concatenation(cls, priors: Sequence["Prior"]) -> "Prior":
        """Return the prior of the concatenated vectors, with the groups renumbered to be unique."""
        group_offsets = np.cumsum([0] + [prior.groups.max(initial=0) + 1 for prior in priors])
        renumbered = [
            prior._replace(groups=prior.groups + offset)
            for prior, offset in zip(priors, group_offsets, strict=False)
        ]
        return cls(*map(np.concatenate, zip(*renumbered, strict=True)))

    def fix_parameters(self, indices: Ints, parameters: Floats) -> "Prior":
        """Return a prior that holds the entries at `indices` at their values in `parameters`."""
        fixed_mask = np.isin(np.arange(len(parameters)), indices)
        return self._replace(
            mean=np.where(fixed_mask, parameters, self.mean),
            variance=np.where(fixed_mask, _FIXED_PARAMETER_VARIANCE, self.variance),
            pseudo_count=self.pseudo_count * ~fixed_mask,
        )

    def update_variances(self, parameters: Floats, effective_counts: Floats) -> "Prior":
        """Return the prior after one evidence iteration at `parameters`.

        `effective_counts` is the fraction, from 0 to 1, of each parameter that the data determines.
        """
        is_learned = self.pseudo_count > 0

        def sum_within_groups(values: Floats) -> Floats:
            return np.asarray(np.bincount(self.groups, values * is_learned), float)[self.groups]

        counts = sum_within_groups(effective_counts) + self.pseudo_count
        squares = sum_within_groups((parameters - self.mean) ** 2)
        pseudo_squares = self.pseudo_count * self.default_variance
        estimate = (squares + pseudo_squares) / np.where(is_learned, counts, 1.0)
        return self._replace(variance=np.where(is_learned, estimate, self.variance))
