import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sysid_sparse as sid
from sysid_sparse.svr.search.particle_swarm import run_particle_swarm

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (80, 4))
Y = np.sin(4 * X[:, 0]) + 0.5 * X[:, 1] + 0.05 * RNG.normal(size=80)
SMALL_SEARCH = {"n_particles": 4, "n_iter": 2, "cv": 3}
RMSE = "neg_root_mean_squared_error"
SEARCHES = [sid.SwarmSearchCV, sid.MICSwarmSearchCV]


@parametrize_with_checks(
    [search(sid.LSSVR(), n_particles=2, n_iter=1, cv=2) for search in SEARCHES]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(3))
def test_swarm_converges_to_maximum_within_unit_cube(seed):
    peak = np.array([0.2, 0.9, 0.0])
    visited = []

    def score_positions(positions):
        visited.extend(positions)
        return np.where(positions[:, 0] > 0.7, np.nan, -np.abs(positions - peak).sum(axis=1))

    rng = np.random.RandomState(seed)
    run_particle_swarm(
        score_positions, np.full(3, 0.5), particle_count=12, iteration_count=60, rng=rng
    )
    assert len(visited) == 720 and np.min(visited) >= 0 and np.max(visited) <= 1
    assert np.abs(visited - peak).max(axis=1).min() < 2e-3


@pytest.mark.parametrize("weights", [None, sid.HSICLasso()])
@pytest.mark.parametrize("scoring", [None, "r2"])
def test_scores_match_cross_val_score(weights, scoring):
    estimator = sid.EpsilonSVR(feature_weights=weights)
    search = sid.SwarmSearchCV(estimator, scoring=scoring, **SMALL_SEARCH).fit(X, Y)
    results = pd.DataFrame(search.cv_results_)
    assert len(results) == 8 and set(search.bounds_) == {"C", "sigma", "epsilon"}
    assert search.best_score_ == results.mean_test_score.max()
    best = clone(estimator).set_params(**search.best_params_)
    expected = cross_val_score(best, X, Y, cv=3, scoring=scoring or RMSE)
    fold_scores = results.filter(like="split").iloc[search.best_index_]
    assert fold_scores.tolist() == pytest.approx(expected)
    assert np.array_equal(search.predict(X), best.fit(X, Y).predict(X))
    assert estimator.C is None and not hasattr(weights, "weights_")


def test_best_score_matches_grid_search_with_equal_budget():
    grid = {"C": np.logspace(-1, 4, 8), "sigma": np.logspace(-1, 1, 8)}
    grid_search = GridSearchCV(sid.LSSVR(), grid, cv=3, scoring=RMSE).fit(X, Y)
    bounds = {name: (values[0], values[-1]) for name, values in grid.items()}
    swarm_search = sid.SwarmSearchCV(sid.LSSVR(), bounds, n_particles=8, n_iter=8, cv=3).fit(X, Y)
    assert -swarm_search.best_score_ < -1.01 * grid_search.best_score_


def test_result_depends_on_random_state_but_not_n_jobs():
    def compute_mean_scores(**options):
        search = sid.SwarmSearchCV(sid.LSSVR(), **SMALL_SEARCH, **options).fit(X, Y)
        return search.cv_results_["mean_test_score"].tolist()

    with parallel_config(backend="threading"):
        assert (
            compute_mean_scores(n_jobs=2)
            == compute_mean_scores()
            != compute_mean_scores(random_state=1)
        )


def test_splitter_is_called_once_and_receives_groups():
    options = {"bounds": {"C": (3, 3)}, "n_particles": 2, "n_iter": 2}
    search = sid.SwarmSearchCV(sid.LSSVR(), cv=KFold(3, shuffle=True), **options).fit(X, Y)
    assert np.ptp(search.cv_results_["mean_test_score"]) == 0
    search.set_params(cv=GroupKFold(4)).fit(X, Y, groups=np.arange(80) % 4)
    assert search.n_splits_ == 4


def test_searched_weights_respect_bounds_and_reduce_error():
    options = {"n_particles": 8, "n_iter": 6, "cv": 3}
    search = sid.MICSwarmSearchCV(sid.LSSVR(), **options).fit(X, Y)
    candidate_weights = np.array(search.cv_results_["param_feature_weights"])
    mic_weights = sid.MIC().fit(X, Y).weights_
    assert candidate_weights[0] == pytest.approx(mic_weights)
    assert (candidate_weights >= 0).all() and (
        candidate_weights <= np.minimum(2 * mic_weights, 1)
    ).all()
    unweighted = sid.SwarmSearchCV(sid.LSSVR(), **options).fit(X, Y)
    assert -search.best_score_ < -0.5 * unweighted.best_score_


def test_grid_and_swarm_searches_tune_pipeline():
    frame = pd.DataFrame(X * [1, 1e3, 1e-3, 1], columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), sid.HSICLasso(), sid.LInfSVR())
    grid = GridSearchCV(pipeline, {"hsiclasso__floor": [0, 1]}, cv=3).fit(frame, Y)
    assert grid.best_params_ == {"hsiclasso__floor": 0} and grid.score(frame, Y) > 0.9
    swarm = sid.SwarmSearchCV(pipeline, {"hsiclasso__floor": (0, 1)}, **SMALL_SEARCH).fit(frame, Y)
    assert swarm.best_params_["hsiclasso__floor"] < 0.5 and swarm.score(frame, Y) > 0.9


def test_default_bounds_omit_C_when_max_error_is_set():
    search = sid.SwarmSearchCV(sid.LInfSVR(max_error=0.2), **SMALL_SEARCH).fit(X, Y)
    assert set(search.best_params_) == {"sigma"}


def test_unconverged_fits_rank_last():
    capped = sid.EpsilonSVR(max_iter=300)
    results = sid.SwarmSearchCV(capped, {"C": (1e-2, 1e4)}, **SMALL_SEARCH).fit(X, Y).cv_results_
    failed = np.isnan(results["mean_test_score"])
    assert failed.any() and (results["rank_test_score"][failed] > (~failed).sum()).all()
    with pytest.raises(sid.ConvergenceError, match="No candidate"):
        sid.SwarmSearchCV(capped, {"C": (1e4, 1e5)}, **SMALL_SEARCH).fit(X, Y)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (sid.SwarmSearchCV(sid.LSSVR(), {"gamma": (1, 2)}), "gamma"),
        (sid.SwarmSearchCV(sid.LSSVR(), {"C": (2, 1)}), "low, high"),
        (sid.SwarmSearchCV(sid.LSSVR(), {"C": [1, 10, 100]}), "low, high"),
        (sid.SwarmSearchCV(sid.LSSVR(), n_particles=0), "n_particles"),
        (sid.SwarmSearchCV(sid.LSSVR(), cv=100), "n_splits"),
        (sid.SwarmSearchCV(make_pipeline(sid.LSSVR())), "bounds"),
        (sid.MICSwarmSearchCV(make_pipeline(sid.LSSVR())), "feature_weights"),
    ],
)
def test_invalid_parameter_is_named(search, message):
    with pytest.raises(sid.ParameterError, match=message):
        search.fit(X, Y)
