"""Process models: for each input a gain, one or two lags and a dead time, summed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from sysid_sparse.estimation.blocks.base import Block
from sysid_sparse.estimation.blocks.process import GAIN, ProcessBlock
from sysid_sparse.estimation.config import OUTPUT_ERROR, LossConfig
from sysid_sparse.estimation.least_squares import fit_least_squares
from sysid_sparse.estimation.optimization.simulator import simulate_blocks
from sysid_sparse.identification.candidates import Candidate, FitError, Origin, Proposal
from sysid_sparse.identification.families.base import Family, SearchPhase
from sysid_sparse.identification.initialization.process_models import (
    build_process_model,
    compute_elapsed_samples,
    fit_process_model,
    get_process_blocks,
    iterate_higher_order_paths,
)
from sysid_sparse.identification.problem import SearchProblem
from sysid_sparse.identification.ranking import Ranking


class ProcessChange(Enum):
    """The key in the `Origin` of a process model's neighbours, which are proposed together."""

    NEIGHBOURS = auto()


@dataclass(frozen=True)
class ProcessFamily(Family):
    name = "process"
    description = "A gain, lags and a dead time for each input"
    phase = SearchPhase.LINEAR

    # Starts with the same dynamics for every input: the damping, or None for first order, and the
    # time constants in output correlation times, as the arguments of `np.geomspace`.
    common_dampings: tuple[float | None, ...] = (None, 1.5)
    common_time_constant_grid: tuple[float, float, int] = (0.25, 4, 7)
    max_removals: int = 5  # the weakest paths, each of which a neighbour leaves out

    def propose_models(
        self, ranking: Ranking, round_index: int, rng: np.random.Generator
    ) -> list[Proposal]:
        """Propose forward selection under each loss; in later rounds, neighbours of the best."""
        problem = ranking.problem
        if problem.user_regressors or not problem.input_columns:
            return []
        if not round_index:
            return self._propose_initial_models(problem)
        top = ranking.list_best_per_lineage(self.name, by_description_length=round_index % 2 == 0)
        return self._propose_neighbours(ranking, top[0]) if top else []

    def _propose_initial_models(self, problem: SearchProblem) -> list[Proposal]:
        origin = Origin("built up input by input")
        proposals = [
            Proposal(self.name, origin, partial(_initialize_by_forward_selection, loss), loss)
            for loss in problem.losses
        ]
        if problem.integrating:
            return proposals
        if len(problem.input_columns) > 1:
            origin = Origin("the same lags for every input")
            proposals += [
                Proposal(self.name, origin, partial(self._fit_common_dynamics, damping), loss)
                for loss in problem.losses[-2:]
                for damping in self.common_dampings
            ]
        if problem.may_integrate:
            origin = Origin("with integrators")
            proposals += [
                Proposal(self.name, origin, partial(_initialize_with_integrators, loss), loss)
                for loss in problem.losses
                if loss != OUTPUT_ERROR
            ]
        return proposals

    def _propose_neighbours(self, ranking: Ranking, parent: Candidate) -> list[Proposal]:
        """Propose `parent` without each weak path, with richer paths, and under other losses."""
        problem = ranking.problem
        description = f"from candidate {parent.number}"
        origin = Origin(description, parent.number, (ProcessChange.NEIGHBOURS,))
        if origin in ranking.origins:
            return []
        paths = get_process_blocks(parent.blocks)
        neighbours = []
        if len(paths) > 1:
            weakest = np.argsort([abs(path.theta[GAIN]) for path in paths])[: self.max_removals]
            neighbours += [([*paths[:i], *paths[i + 1 :]], parent.loss) for i in sorted(weakest)]
        extended = [
            next(iterate_higher_order_paths(path, problem.config.process_models), path)
            for path in paths
        ]
        neighbours.append((extended, parent.loss))
        neighbours += [(paths, loss) for loss in problem.losses if loss != parent.loss]
        bias = parent.blocks[-1].to_expansion().bias
        return [
            Proposal(self.name, origin, partial(_initialize_from_paths, new_paths, bias), loss)
            for new_paths, loss in neighbours
        ]

    def _fit_common_dynamics(
        self, damping: float | None, problem: SearchProblem, rng: np.random.Generator
    ) -> list[Block]:
        """Fit one gain per input, for inputs that change too seldom to be identified one by one."""
        dataset = problem.dataset
        elapsed = compute_elapsed_samples(dataset)
        fits = []
        ratios = np.geomspace(*self.common_time_constant_grid)
        for time_constant in problem.correlation_times[0] * ratios:
            shape = [time_constant / (2 * damping), damping] if damping else [time_constant]
            unit_theta = np.array([1.0, 0.0, *np.log(shape)])
            paths = [
                ProcessBlock(column, 0, unit_theta, problem.channels[column].feedthrough)
                for column in problem.input_columns
            ]
            signals = simulate_blocks(build_process_model(problem, paths, 0.0), dataset)
            if signals is None:
                continue
            transient = np.exp(-elapsed / time_constant)
            if dataset.equilibrium_starts:
                transient[:] = 0.0
            X = np.column_stack([signals[:, problem.column_count :], transient])
            X = X[dataset.loss_row_indices]
            gains, bias = fit_least_squares(X, problem.targets)
            paths = [
                path.replace_theta(np.append(gain, unit_theta[1:]))
                for path, gain in zip(paths, gains[:-1], strict=True)
            ]
            error = np.std(problem.targets - X @ gains)
            fits.append((error, build_process_model(problem, paths, bias)))
        return min(fits, key=lambda fit: fit[0])[1]


def _initialize_by_forward_selection(
    loss: LossConfig, problem: SearchProblem, rng: np.random.Generator
) -> list[Block]:
    result = fit_process_model(problem, loss)
    if not result:
        raise FitError("forward selection accepted no input, or diverged")
    return result.blocks


def _initialize_with_integrators(
    loss: LossConfig, problem: SearchProblem, rng: np.random.Generator
) -> list[Block]:
    channels = {
        column: replace(channel, integrating=channel.may_integrate)
        for column, channel in problem.channels.items()
    }
    return _initialize_by_forward_selection(loss, replace(problem, channels=channels), rng)


def _initialize_from_paths(
    paths: Sequence[ProcessBlock], bias: float, problem: SearchProblem, rng: np.random.Generator
) -> list[Block]:
    return build_process_model(problem, paths, bias)
