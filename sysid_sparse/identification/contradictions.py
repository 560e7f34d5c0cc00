"""Detection of known facts that the log contradicts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sysid_sparse.estimation.optimization.simulator import Simulator
from sysid_sparse.estimation.optimization.steady_state_constraints import SteadyStateEvaluator
from sysid_sparse.identification.candidates import Candidate
from sysid_sparse.identification.diagnostics.diagnosis import Diagnosis
from sysid_sparse.identification.families.base import SearchPhase, list_families
from sysid_sparse.identification.problem import SearchProblem
from sysid_sparse.identification.search import Search
from sysid_sparse.identification.selection import select_model
from sysid_sparse.model.known import Known


def find_contradictions(diagnosis: Diagnosis, output: int, search: Search) -> Iterator[str]:
    """Yield a sentence for each fact about `output` that a search without it clearly rejects."""
    known, config = diagnosis.options.known, diagnosis.config.contradictions
    name, scale = diagnosis.training.names[output], diagnosis.training.scale[output]
    selection = select_model(search.ranking)
    for outputs, description, other_facts in known.iterate_facts():
        if name not in outputs:
            continue
        relaxed = _search_with_facts(diagnosis, output, other_facts, search)
        best = relaxed.ranking.parsimonious or relaxed.ranking.candidates[0]
        evidence = _get_min_description_length(search) - _get_min_description_length(relaxed)
        is_significant = evidence > diagnosis.config.selection.description_length_tolerance
        if is_significant and config.min_risk_ratio * best.risk < selection.risk:
            yield (
                f"The log contradicts that {description}: without that, the error to expect would "
                f"fall from {scale * selection.risk**0.5:.3g} to {scale * best.risk**0.5:.3g}."
            )
        # A model can obey the fact and still fit the log, with a mode too slow for the log to show.
        elif evidence > 0 and _has_other_steady_state(search.problem, relaxed.problem, best):
            yield f"The log contradicts that {description}: it shows {name} settle otherwise."

    low, high = known.get_bounds(name)
    values = diagnosis.cleaned_training.raw[:, output]
    margin = config.min_distance * scale * np.sqrt(selection.training_mse)
    fraction = np.mean((values < low - margin) | (values > high + margin))
    if fraction > config.min_fraction_beyond_limits:
        yield (
            f"The log contradicts the limits of {name}: {fraction:.0%} of it lies well beyond them."
        )


def _search_with_facts(diagnosis: Diagnosis, output: int, known: Known, original: Search) -> Search:
    """Run a short linear search under `known`, and refit the best candidates of `original`."""
    config = diagnosis.config.contradictions
    relaxed = replace(diagnosis, options=replace(diagnosis.options, known=known))
    search = Search(relaxed.build_problem([output]), original.rng)
    families = list_families(diagnosis.config, SearchPhase.LINEAR)
    search.explore_families(families, round_fraction=config.round_fraction)
    compatible = [
        candidate
        for candidate in original.ranking.list_best_per_lineage()
        if candidate.record_columns == search.problem.record_columns
    ]
    search.refit_candidates(compatible[: config.refit_count])
    return search


def _get_min_description_length(search: Search) -> float:
    return min(candidate.description_length for candidate in search.candidates)


def _has_other_steady_state(
    constrained: SearchProblem, relaxed: SearchProblem, model: Candidate
) -> bool:
    """Test whether `model`, fitted to `relaxed`, is far from the steady states of `constrained`."""
    if relaxed.may_integrate or model.integrating:
        return False
    constraints = constrained.constraints
    if constrained.integrating or not constraints:
        return constrained.integrating
    inputs, points = relaxed.dataset.table[:, 1:], constraints.points[:, 1:]
    is_logged = ((inputs.min(axis=0) <= points) & (points <= inputs.max(axis=0))).all(axis=1)
    is_level = constraints.signs == 0
    targets = constraints.targets - np.where(is_level, model.output_offsets[0], 0.0)
    evaluator = SteadyStateEvaluator(
        constraints._replace(targets=targets), Simulator(model.blocks, relaxed.dataset)
    )
    residuals, _ = evaluator.compute_residuals(model.blocks)
    threshold = constrained.config.contradictions.min_distance * np.sqrt(model.risk)
    return bool(threshold < np.abs(residuals[is_logged]).max(initial=0.0) < np.inf)
