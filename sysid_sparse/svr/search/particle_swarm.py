"""Particle-swarm maximisation over the unit cube."""

from collections.abc import Callable

import numpy as np

from sysid_sparse._utils.arrays import Floats

# The standard constriction coefficients, with which a swarm converges without a velocity limit.
_INERTIA = 0.7298
_ACCELERATION = 1.49618
# A particle is reflected at a bound with this damping, so that particles do not accumulate there.
_REFLECTION_DAMPING = 0.5


def run_particle_swarm(
    score_positions: Callable[[Floats], Floats],
    initial_position: Floats,
    particle_count: int,
    iteration_count: int,
    rng: np.random.RandomState,
) -> None:
    """Maximise `score_positions`, which is called once an iteration and records its results.

    It takes an array shaped (particles, dimensions) and returns a score for each row, or NaN for a
    failure. The first particle starts at `initial_position`, so the best score is at least that of
    this position.
    """
    shape = (particle_count, len(initial_position))
    # A Latin hypercube, so that even a small swarm covers each axis.
    positions = (rng.random(shape).argsort(axis=0) + rng.random(shape)) / particle_count
    positions[0] = initial_position
    velocities = (rng.random(shape) - positions) / 2
    personal_bests = positions.copy()
    personal_best_scores = np.full(particle_count, -np.inf)
    for _ in range(iteration_count):
        scores = score_positions(positions)
        is_improved = scores > personal_best_scores
        personal_bests[is_improved] = positions[is_improved]
        personal_best_scores[is_improved] = scores[is_improved]
        global_best = personal_bests[personal_best_scores.argmax()]
        cognitive_term = rng.random(shape) * (personal_bests - positions)
        social_term = rng.random(shape) * (global_best - positions)
        velocities = _INERTIA * velocities + _ACCELERATION * (cognitive_term + social_term)
        unclipped_positions = positions + velocities
        positions = unclipped_positions.clip(0, 1)
        velocities[unclipped_positions != positions] *= -_REFLECTION_DAMPING
