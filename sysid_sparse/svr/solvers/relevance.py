"""The relevance vector machine, by sequential maximisation of the marginal likelihood.

The method, with its sparsity factors S and quality factors Q, is that of Tipping and Faul. Here
each coefficient's prior precision is stored as a multiple of the noise precision β. S and Q then
do not depend on β, which has a closed form after every step. The bias has a flat prior, which is
equivalent to centring the target and the columns of K; both are also scaled to unit norm.

The steps run on a pool of candidate columns, which a scan of all columns then refills.
"""

import math
from typing import NamedTuple

import numpy as np

from sysid_sparse._runtime.blas_threads import limit_blas_threads
from sysid_sparse._runtime.jit import jit_reassociated, jitable_reassociated
from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.errors import ConvergenceError
from sysid_sparse.kernels.functions import Kernel
from sysid_sparse.svr.solvers.checks import require_finite_kernel
from sysid_sparse.svr.solvers.solution import Solution, compute_midrange, make_constant_solution
from sysid_sparse.svr.solvers.triangular import ZERO, subtract_rows
from sysid_sparse.svr.solvers.working_set import select_violators

_MIN_GAIN = 1e-3  # in twice the log marginal likelihood
_MIN_NOISE_FRACTION = 1e-7  # of the target's variance; noise-free data would drive it to zero
_MIN_SPARSITY = 1e-10  # a column with a smaller S is in the span of the active columns
_MIN_PRECISION = 1e-11  # keeps the posterior precision matrix nonsingular
_MIN_RELATIVE_COLUMN_STD = 1e-9  # a column with less variation is constant up to rounding error
_MIN_ENTERING_CANDIDATES = 128  # that a scan adds to the pool
_BASE_STEPS_PER_POOL = 200


class _ActiveSet(NamedTuple):
    """The columns in the model."""

    indices: Ints  # (active,)
    precisions: Floats  # (active,) of the priors, divided by β
    gram: Floats  # (active, rows) their inner products with every column


class _Posterior(NamedTuple):
    """The posterior of the active coefficients, and every column's S and Q, all for β = 1."""

    mean: Floats  # (active,)
    covariance_factor: Floats  # (active, active) L⁻¹, where LLᵀ is the posterior precision
    unexplained_fraction: float  # of the target's variance
    sparsities: Floats  # (rows,)
    qualities: Floats  # (rows,)


@limit_blas_threads()
def solve_relevance(
    kernel: Kernel, points: Floats, y: Floats, *, max_iter: int
) -> tuple[Solution, float]:
    """Return the posterior mean at a local optimum, and the noise's standard deviation."""
    offset, scale = compute_midrange(y)
    if not scale:
        return make_constant_solution(offset), 0.0
    y = (y - offset) / scale
    y_mean = float(y.mean())
    y_norm = float(np.linalg.norm(y - y.mean()))
    columns, column_means, column_norms = _build_normalized_columns(kernel, points)
    correlations = columns @ (y - y_mean) / y_norm
    degrees_of_freedom = len(y) - 1.0
    active = _ActiveSet(np.empty(0, np.int64), np.empty(0), np.empty((0, len(y))))
    step_count = 0
    best_evidence = -np.inf
    while True:
        # The compiled steps only update the posterior, so it is recomputed for each pool.
        posterior = _compute_posterior(active, correlations)
        noise_fraction = max(posterior.unexplained_fraction, _MIN_NOISE_FRACTION)
        # Twice the log marginal likelihood, up to a constant.
        evidence = np.log(posterior.covariance_factor.diagonal() ** 2 * active.precisions).sum()
        evidence -= degrees_of_freedom * (
            math.log(noise_fraction) + posterior.unexplained_fraction / noise_fraction
        )
        if not evidence > best_evidence + _MIN_GAIN:
            break
        if step_count >= max_iter:
            raise ConvergenceError(
                f"RVM did not converge in max_iter={max_iter:,} steps. Raise max_iter."
            )
        best_evidence = evidence
        beta = degrees_of_freedom / noise_fraction
        candidates = _select_candidates(posterior, active.indices, beta)
        max_steps = min(_BASE_STEPS_PER_POOL + 2 * len(active.indices), max_iter - step_count)
        active, new_step_count = _optimize_pool(
            columns, active, candidates, posterior, degrees_of_freedom, max_steps
        )
        step_count += new_step_count

    coefficients = y_norm * posterior.mean / column_norms[active.indices]
    bias = float(y_mean - coefficients @ column_means[active.indices])
    solution = Solution(active.indices, coefficients, bias, iteration_count=step_count)
    noise_std = scale * y_norm * math.sqrt(noise_fraction / degrees_of_freedom)
    return solution.unscale_target(offset, scale), noise_std


def _build_normalized_columns(kernel: Kernel, points: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the columns of K, centred and of unit norm, as rows; and their means and norms."""
    require_finite_kernel(kernel, points)
    columns = kernel(points, points)
    means = columns.mean(axis=1)
    columns -= means[:, None]
    norms = np.sqrt(np.einsum("ij,ij->i", columns, columns))
    is_constant = norms <= _MIN_RELATIVE_COLUMN_STD * math.sqrt(len(points)) * np.abs(means)
    norms[is_constant] = np.inf
    columns *= 1 / norms[:, None]
    return columns, means, norms


def _compute_posterior(active: _ActiveSet, correlations: Floats) -> _Posterior:
    """Compute the posterior. `correlations` are the columns' inner products with the target."""
    precision_matrix = active.gram[:, active.indices] + np.diag(active.precisions)
    covariance_factor = np.linalg.inv(np.linalg.cholesky(precision_matrix))
    whitened_gram = covariance_factor @ active.gram
    whitened_target = covariance_factor @ correlations[active.indices]
    return _Posterior(
        mean=whitened_target @ covariance_factor,
        covariance_factor=covariance_factor,
        unexplained_fraction=float(1 - whitened_target @ whitened_target),
        sparsities=1 - np.einsum("ki,ki->i", whitened_gram, whitened_gram),
        qualities=correlations - whitened_target @ whitened_gram,
    )


def _select_candidates(posterior: _Posterior, active_indices: Ints, beta: float) -> Ints:
    """Return inactive columns for the pool. Adding one increases the evidence if β Q² > S."""
    violations = beta * posterior.qualities**2 / np.maximum(posterior.sparsities, _MIN_SPARSITY) - 1
    violations[active_indices] = -np.inf
    return select_violators(violations, _MIN_ENTERING_CANDIDATES + len(active_indices))


def _optimize_pool(
    columns: Floats,
    active: _ActiveSet,
    candidates: Ints,
    posterior: _Posterior,
    degrees_of_freedom: float,
    max_steps: int,
) -> tuple[_ActiveSet, int]:
    """Maximise the evidence over `active` and `candidates`; return the active set and the steps."""
    old_count = len(active.indices)
    pool = np.append(active.indices, candidates)
    capacity = len(pool) + 1
    candidate_columns = columns[candidates]
    candidate_gram = candidate_columns @ candidate_columns.T
    pool_gram = np.block([[active.gram[:, pool]], [active.gram[:, candidates].T, candidate_gram]])
    covariance = np.zeros((capacity, capacity))
    covariance[:old_count, :old_count] = posterior.covariance_factor.T @ posterior.covariance_factor
    precisions = np.resize(active.precisions, capacity)
    pool_indices = np.arange(capacity)
    new_count, step_count = _maximize_evidence(
        gram=pool_gram,
        covariance=covariance,
        mean=np.resize(posterior.mean, capacity),
        precisions=precisions,
        active=pool_indices,
        active_count=old_count,
        sparsities=posterior.sparsities[pool],
        qualities=posterior.qualities[pool],
        unexplained_fraction=posterior.unexplained_fraction,
        degrees_of_freedom=degrees_of_freedom,
        max_steps=max_steps,
        workspace=np.empty((2, capacity)),
    )
    order = np.argsort(pool_indices[:new_count])
    pool_indices = pool_indices[order]
    retained = pool_indices[pool_indices < old_count]
    added = pool[pool_indices[pool_indices >= old_count]]
    gram = np.vstack([active.gram[retained], columns[added] @ columns.T])
    return _ActiveSet(pool[pool_indices], precisions[order], gram), step_count


@jitable_reassociated
def _compute_evidence_term(precision: float, sparsity: float, squared_quality: float) -> float:
    """Return a column's term in twice the log marginal likelihood. `squared_quality` is β q²."""
    return squared_quality / (precision + sparsity) - math.log1p(sparsity / precision)


@jitable_reassociated
def _compute_optimal_precision(sparsity: float, squared_quality: float) -> float:
    """Return the precision that maximises that term; infinity deletes the column."""
    if squared_quality <= sparsity:
        return np.inf
    return max(sparsity * sparsity / (squared_quality - sparsity), _MIN_PRECISION)


@jit_reassociated
def _maximize_evidence(
    gram: Floats,
    covariance: Floats,
    mean: Floats,
    precisions: Floats,
    active: Ints,
    active_count: int,
    sparsities: Floats,
    qualities: Floats,
    unexplained_fraction: float,
    degrees_of_freedom: float,
    max_steps: int,
    workspace: Floats,
) -> tuple[int, int]:
    """Repeatedly add, re-estimate or delete the column that increases the evidence most.

    `gram`, `sparsities` and `qualities` cover the pool. `covariance`, `mean`, `precisions` and
    `active` describe the active columns in their first `active_count` entries. All but `gram` are
    updated in place. `workspace` is shaped (2, pool size + 1).

    Return the new `active_count` and the number of steps.
    """
    pool_size = len(gram)
    scores = projections = workspace[0]  # never in use at the same time
    direction = workspace[1]
    for step in range(max_steps):
        beta = degrees_of_freedom / max(unexplained_fraction, _MIN_NOISE_FRACTION)

        # The best column to add is the one with the largest Q²/S.
        for i in range(pool_size):
            scores[i] = qualities[i] ** 2 / sparsities[i] if sparsities[i] > _MIN_SPARSITY else 0.0
        for k in range(active_count):
            scores[active[k]] = 0.0
        entering, best_score = 0, 0.0
        for i in range(pool_size):
            if scores[i] > best_score:
                entering, best_score = i, scores[i]
        selected = active_count
        entering_sparsity = sparsities[entering]
        squared_quality = beta * best_score * entering_sparsity
        precision = _compute_optimal_precision(entering_sparsity, squared_quality)
        best_gain = 0.0
        if best_score:
            best_gain = _compute_evidence_term(precision, entering_sparsity, squared_quality)

        # Compare it with re-estimating or deleting each active column.
        for k in range(active_count):
            sparsity = max(1 / covariance[k, k] - precisions[k], 1e-300)
            squared_quality = beta * (mean[k] / covariance[k, k]) ** 2
            optimal_precision = _compute_optimal_precision(sparsity, squared_quality)
            optimal_term = _compute_evidence_term(optimal_precision, sparsity, squared_quality)
            gain = optimal_term - _compute_evidence_term(precisions[k], sparsity, squared_quality)
            if gain > best_gain:
                selected, precision, best_gain = k, optimal_precision, gain
        if not best_gain > _MIN_GAIN:
            return active_count, step

        # Each action is a rank-one update: covariance −= weight · direction directionᵀ.
        if selected == active_count:
            for k in range(active_count):
                total = 0.0
                for j in range(active_count):
                    total += covariance[k, j] * gram[entering, active[j]]
                direction[k] = total
            for k in range(active_count + 1):
                covariance[k, active_count] = covariance[active_count, k] = 0.0
            active[active_count] = entering
            mean[active_count] = 0.0
            direction[active_count] = -1.0
            weight = -1 / (precision + entering_sparsity)
            innovation = -qualities[entering]
            active_count += 1
        else:
            for k in range(active_count):
                direction[k] = covariance[selected, k]
            weight = 1 / (direction[selected] + 1 / (precision - precisions[selected]))
            innovation = mean[selected]
        precisions[selected] = precision
        unexplained_fraction += weight * innovation * innovation
        for i in range(pool_size):
            projections[i] = 0.0
        subtract_rows(gram, active, direction, active_count, ZERO, projections)
        for i in range(pool_size):
            sparsities[i] += weight * projections[i] * projections[i]
            qualities[i] -= weight * innovation * projections[i]
        for k in range(active_count):
            multiplier = weight * direction[k]
            mean[k] -= multiplier * innovation
            for j in range(active_count):
                covariance[k, j] -= multiplier * direction[j]

        # The last active column replaces a deleted one.
        if precision == np.inf:
            active_count -= 1
            active[selected] = active[active_count]
            precisions[selected] = precisions[active_count]
            mean[selected] = mean[active_count]
            for k in range(active_count + 1):
                covariance[selected, k] = covariance[active_count, k]
            for k in range(active_count):
                covariance[k, selected] = covariance[k, active_count]
    return active_count, max_steps
