"""The search's configuration, its registry of families, its keys and its failed fits."""

from dataclasses import FrozenInstanceError, dataclass, replace

import numpy as np
import pytest

import sysid_sparse as sid
from support.logged_plants import make_hammerstein_record
from support.process_logs import generate_steps, make_noisy_record, simulate_first_order
from support.searches import QUICK_OPTIONS, build_problem, fit_blocks
from sysid_sparse.equations.regressors import RegressorIndex
from sysid_sparse.estimation.blocks.kernel import KernelBlock
from sysid_sparse.identification.candidates import FitError, Origin, Proposal
from sysid_sparse.identification.families.base import Family, SearchPhase
from sysid_sparse.identification.initialization.blocks import fit_linear_block
from sysid_sparse.identification.mutations.kinds import (
    MUTATION_LABELS,
    MutationKind,
    list_growing_mutations,
)
from sysid_sparse.identification.mutations.sampling import build_mutation_proposal
from sysid_sparse.identification.pipeline import DEFAULT_CONFIG, run_identification

LOG = make_hammerstein_record(300)


def run_with(config):
    return run_identification(LOG, QUICK_OPTIONS, config)


@pytest.fixture(scope="module")
def default_model():
    return run_with(DEFAULT_CONFIG)


def initialize_second_order(problem, rng):
    return [fit_linear_block(problem, RegressorIndex((0, 0, 1, 1), (1, 2, 1, 2)))]


def fail_to_initialize(problem, rng):
    raise FitError("the test says so")


@dataclass(frozen=True)
class SecondOrderFamily(Family):
    name = "second order"
    description = "One fixed structure, and one that fails"
    phase = SearchPhase.LINEAR

    def propose_models(self, ranking, round_index, rng):
        loss = ranking.problem.default_loss
        proposals = [
            Proposal(self.name, Origin("valid"), initialize_second_order, loss),
            Proposal(self.name, Origin("invalid"), fail_to_initialize, loss),
        ]
        return [] if round_index else proposals


def test_new_family_needs_only_a_class_and_failed_fit_is_a_row(tmp_path):
    model = run_with(replace(DEFAULT_CONFIG, families=(SecondOrderFamily(),)))
    assert model.lags["y"] == sid.Lags({"y": [1, 2]}, {"u": [1, 2]})
    table = model.search
    assert set(table.family) == {"second order"}
    (failed,) = table[table.stage == "failed"].itertuples()
    assert failed.note == "invalid; by tempered prediction error; failed: the test says so"
    assert failed.candidate == 1 and np.isnan(failed.held_out_rmse)
    assert table.candidate.dropna().is_unique
    sid.save(model, tmp_path / "model.json")
    assert sid.load(tmp_path / "model.json").search.equals(table)
    assert "second order" in sid.report(model, LOG, tmp_path / "report.html").read_text("utf-8")


def test_diverging_start_is_a_failure_with_its_reason():
    unstable = KernelBlock.build_linear(RegressorIndex((0, 1), (1, 1)), np.eye(2), np.array([2, 1]))
    assert fit_blocks(build_problem(LOG), unstable).reason == "its initial simulation diverged"


def test_failed_one_step_fit_is_a_row():
    y = np.where(np.random.default_rng(0).random((300, 1)) < 0.6, np.nan, LOG.y)
    options = {"refine": False, "estimator": "linear", "effort": "quick", "n_jobs": 1}
    table = sid.identify(sid.Record(LOG.u, y), **options).search
    assert table[table.stage == "failed"].note.str.contains("too few rows for its lags").any()


def test_display_labels_do_not_affect_search(default_model, monkeypatch):
    for kind in MutationKind:
        monkeypatch.setitem(MUTATION_LABELS, kind, "a change")
    model = run_with(DEFAULT_CONFIG)
    assert model.search.note.str.contains("a change").any()
    assert model.search.drop(columns="note").equals(default_model.search.drop(columns="note"))


def test_distinct_mutations_and_losses_have_distinct_origins():
    u = np.column_stack([generate_steps(400, 15 + i, seed=i) for i in range(3)])
    problem = build_problem(make_noisy_record(u, simulate_first_order(u.sum(axis=1), 1, 5), 0.02))
    regressors = RegressorIndex((0, 1, 2, 3), (1, 1, 1, 1))
    (parent,) = fit_blocks(problem, fit_linear_block(problem, regressors))
    mutations = list_growing_mutations(problem, parent)
    assert sum(mutation.kind is MutationKind.ADD_LAGS for mutation in mutations) == 5

    def collect_origins():
        return {
            build_mutation_proposal(parent, [mutation], loss).origin
            for mutation in mutations
            for loss in problem.losses
        }

    assert len(collect_origins()) == len(mutations) * len(problem.losses)
    assert collect_origins() == collect_origins()


def test_config_switches_off_a_family_and_a_rule(default_model):
    values = {"curves.enabled": False, "criterion.optimism_weight": 0.0}
    table, default_table = (
        run_with(DEFAULT_CONFIG.override_values(values)).search,
        default_model.search,
    )
    assert "curves" in set(default_table.family) - set(table.family)
    assert table.training_rmse[0] == default_table.training_rmse[0]
    assert table.held_out_rmse[0] < default_table.held_out_rmse[0]


@pytest.mark.parametrize(
    "values",
    [
        {"estimation.priors.gain_variance": 1e-3},
        {"estimation.optimizer.steps_per_round": 1},
        {"estimation.noise.max_fit_order": 0},
        {"estimation.initial_state.max_segment_count": 0},
        {"estimation.covariance.max_direction_count": 2},
    ],
    ids=str,
)
def test_estimation_values_reach_the_fits(default_model, values):
    config = DEFAULT_CONFIG.override_values(values)
    table = run_with(replace(config, families=config.families[:2])).search
    first_round = table.index[table.note.str.contains("^order|^built up")]
    default_table = default_model.search
    assert table.note[first_round].equals(default_table.note[first_round])
    assert not table.held_out_rmse[first_round].equals(default_table.held_out_rmse[first_round])


def test_config_is_frozen_and_rejects_unknown_field():
    with pytest.raises(FrozenInstanceError):
        DEFAULT_CONFIG.criterion.optimism_weight = 0.0
    with pytest.raises(sid.ParameterError, match="CriterionConfig has no field 'optimism'"):
        DEFAULT_CONFIG.override_values({"criterion.optimism": 0.0})
