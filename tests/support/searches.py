"""The stages of `identify`, run one at a time."""

import numpy as np

from sysid_sparse._runtime.workers import limit_blas_and_ignore_overflow
from sysid_sparse.estimation.config import OUTPUT_ERROR
from sysid_sparse.estimation.preprocessing.training_data import TrainingData
from sysid_sparse.identification.candidate_fit import fit_proposal
from sysid_sparse.identification.candidates import Origin, Proposal
from sysid_sparse.identification.diagnostics.diagnose import diagnose_log
from sysid_sparse.identification.final_model import build_final_model
from sysid_sparse.identification.options import IdentifyOptions
from sysid_sparse.identification.pipeline import DEFAULT_CONFIG
from sysid_sparse.identification.search import Search

QUICK_OPTIONS = IdentifyOptions.from_arguments(effort="quick", n_jobs=1)


def diagnose_record(log):
    training, rng = TrainingData.from_records(log), np.random.default_rng(0)
    with limit_blas_and_ignore_overflow():
        return diagnose_log(training, QUICK_OPTIONS, DEFAULT_CONFIG, rng)


def build_problem(log):
    return diagnose_record(log).build_problem([0])


def fit_blocks(problem, *blocks, max_steps=20):
    """Return the candidates, or the failure, that a fit from `blocks` gives."""
    proposal = Proposal(
        "linear", Origin("test"), lambda *_: blocks, OUTPUT_ERROR, max_steps=max_steps
    )
    return fit_proposal(problem, proposal, number=0, seed=0, row_count=4000)


def search_families(log, *families):
    """Return the model that `families` give, with one stage for each family."""
    diagnosis, outputs = diagnose_record(log), list(range(log.y.shape[1]))
    joint = Search(diagnosis.build_problem(outputs), np.random.default_rng(0))
    with limit_blas_and_ignore_overflow():
        for family in families:
            joint.explore_families([family])
        searches = [
            Search(
                diagnosis.build_problem([output]),
                joint.rng,
                [candidate for candidate in joint.candidates if candidate.output_index == output],
            )
            for output in outputs
        ]
        return build_final_model(diagnosis, searches)
