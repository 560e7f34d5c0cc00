"""Particle-swarm searches on the cross-validated score."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from sysid_sparse._utils.arguments import require_count
from sysid_sparse._utils.arrays import Floats
from sysid_sparse.errors import ParameterError
from sysid_sparse.svr.feature_weights.transformers import MIC
from sysid_sparse.svr.search.base import Candidates, CrossValidatedSearch, Fold
from sysid_sparse.svr.search.particle_swarm import run_particle_swarm
from sysid_sparse.svr.search.space import (
    Bounds,
    SearchSpace,
    compute_default_bounds,
    validate_bounds,
)


class SwarmSearchCV(CrossValidatedSearch):
    """A particle-swarm search over a regressor's parameters, used like `GridSearchCV`.

    It cross-validates `n_particles * n_iter` candidates.

    Parameters
    ----------
    estimator : regressor or Pipeline
        The estimator to tune.
    bounds : dict of (low, high) by parameter name, optional
        The search ranges. A positive range is searched on a logarithmic scale. By default `C`
        ranges a factor of 100 either side of the estimator's value, and `sigma` and `epsilon` a
        factor of 10.
    n_particles : int
        The number of candidates in each iteration. The first is at the centre of the ranges.
    n_iter : int
        The number of iterations.
    cv : int or splitter
        An integer gives that many unshuffled folds. All candidates are scored on the same folds.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is the negative root mean squared error.
    refit : bool
        Whether to fit `best_estimator_` on all rows, which `predict` and `score` need.
    n_jobs : int, optional
        The number of fits that joblib runs in parallel. It does not change the result.
    random_state : int, RandomState or None
        The seed of the swarm.

    Attributes
    ----------
    best_estimator_ : estimator
        The estimator with `best_params_`, fitted on all rows. It exists only with `refit=True`.
    best_params_ : dict
        The parameters of the candidate with the highest mean score.
    best_score_ : float
        Its mean cross-validated score.
    best_index_ : int
        Its index in `cv_results_`.
    cv_results_ : dict of arrays
        One entry for each candidate. A fit that did not converge scores NaN and ranks last.
    n_splits_ : int
        The number of folds.
    scorer_ : callable
        The scorer used.
    bounds_ : dict
        The ranges that were searched.

    Examples
    --------
    >>> import numpy as np
    >>> import sysid_sparse as sid
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-3, 3, (100, 1))
    >>> y = np.sinc(X[:, 0]) + rng.normal(0, 0.05, 100)
    >>> bounds = {"C": (1, 1e3), "sigma": (0.1, 10)}
    >>> search = sid.SwarmSearchCV(sid.LSSVR(), bounds, n_particles=5, n_iter=3, cv=3)
    >>> print(f"RMSE {-search.fit(X, y).best_score_:.2f}")
    RMSE 0.05
    """

    def __init__(
        self,
        estimator: Any,
        bounds: Bounds | None = None,
        *,
        n_particles: int = 12,
        n_iter: int = 15,
        cv: Any = 5,
        scoring: str | Callable[..., float] | None = None,
        refit: bool = True,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.bounds = bounds
        self.n_particles = n_particles
        self.n_iter = n_iter
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _evaluate_candidates(
        self, X: Any, y: Floats, folds: list[Fold]
    ) -> tuple[Candidates, Floats]:
        particle_count = require_count("n_particles", self.n_particles)
        iteration_count = require_count("n_iter", self.n_iter)
        try:
            rng = check_random_state(self.random_state)
        except ValueError as error:
            raise ParameterError(f"Invalid random_state: {error}") from error
        space = self._build_search_space(X, y)
        searched_names = list(space.decode_position(space.initial_position))
        estimators = [fold.prepare_estimator(self.estimator, searched_names) for fold in folds]
        candidates: Candidates = []
        scores: list[Floats] = []

        with Parallel(self.n_jobs) as parallel:

            def score_positions(positions: Floats) -> Floats:
                batch = [space.decode_position(position) for position in positions]
                batch_scores = parallel(
                    delayed(_score_candidate)(candidate, folds, estimators) for candidate in batch
                )
                candidates.extend(batch)
                scores.extend(batch_scores)
                return np.mean(batch_scores, axis=1)

            run_particle_swarm(
                score_positions, space.initial_position, particle_count, iteration_count, rng
            )

        self.bounds_ = dict(space.bounds)
        return candidates, np.array(scores)

    def _store_results(self, candidates: Candidates, scores: Floats) -> None:
        super()._store_results(candidates, scores)
        self.cv_results_["iter"] = np.arange(len(candidates)) // self.n_particles

    def _build_search_space(self, X: Any, y: Floats) -> SearchSpace:
        return SearchSpace(self._resolve_bounds(self.estimator, X, y))

    def _resolve_bounds(self, estimator: Any, X: Any, y: Floats) -> Bounds:
        """Return the validated `bounds`, or the defaults for `estimator` fitted to `X` and `y`."""
        bounds = self.bounds
        if bounds is None:
            bounds = compute_default_bounds(clone(estimator).fit(X, y))
        validate_bounds(bounds, estimator)
        return bounds


class MICSwarmSearchCV(SwarmSearchCV):
    """`SwarmSearchCV` over the feature weights as well: with `EpsilonSVR`, the method MP-FWSVR.

    Each weight ranges from 0 to twice its `MIC` weight, and at most to 1. The first particle starts
    at the MIC weights. The selected weights are `best_params_["feature_weights"]`.

    Parameters
    ----------
    estimator : regressor
        The estimator to tune. It must have a parameter `feature_weights`.
    bounds : dict of (low, high) by parameter name, optional
        The search ranges. A positive range is searched on a logarithmic scale. By default `C`
        ranges a factor of 100 either side of the estimator's value, and `sigma` and `epsilon` a
        factor of 10.
    n_particles : int
        The number of candidates in each iteration. The first is at the centre of the ranges.
    n_iter : int
        The number of iterations.
    cv : int or splitter
        An integer gives that many unshuffled folds. All candidates are scored on the same folds.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is the negative root mean squared error.
    refit : bool
        Whether to fit `best_estimator_` on all rows, which `predict` and `score` need.
    n_jobs : int, optional
        The number of fits that joblib runs in parallel. It does not change the result.
    random_state : int, RandomState or None
        The seed of the swarm.

    Attributes
    ----------
    best_estimator_ : estimator
        The estimator with `best_params_`, fitted on all rows. It exists only with `refit=True`.
    best_params_ : dict
        The parameters of the candidate with the highest mean score.
    best_score_ : float
        Its mean cross-validated score.
    best_index_ : int
        Its index in `cv_results_`.
    cv_results_ : dict of arrays
        One entry for each candidate. A fit that did not converge scores NaN and ranks last.
    n_splits_ : int
        The number of folds.
    scorer_ : callable
        The scorer used.
    bounds_ : dict
        The ranges that were searched, apart from those of the weights.

    Examples
    --------
    >>> import numpy as np
    >>> import sysid_sparse as sid
    >>> X = np.random.default_rng(0).uniform(-3, 3, (100, 2))
    >>> search = sid.MICSwarmSearchCV(sid.LSSVR(), n_particles=5, n_iter=3, cv=3)
    >>> search.fit(X, np.sinc(X[:, 0])).best_params_["feature_weights"].round(1)
    array([1. , 0.1])
    """

    def _build_search_space(self, X: Any, y: Floats) -> SearchSpace:
        if "feature_weights" not in self.estimator.get_params():
            raise ParameterError(
                f"The estimator {type(self.estimator).__name__} has no parameter feature_weights. "
                "Use an estimator such as EpsilonSVR(), and make the search the last step of any "
                "Pipeline."
            )
        weights = MIC().fit(X, y).weights_
        weighted_estimator = clone(self.estimator).set_params(feature_weights=weights)
        return SearchSpace(self._resolve_bounds(weighted_estimator, X, y), initial_weights=weights)


def _score_candidate(candidate: dict[str, Any], folds: list[Fold], estimators: list[Any]) -> Floats:
    """Return the score on each fold; NaN from the first fold on which the fit does not converge.

    `estimators` holds the unfitted estimator for each fold.
    """
    scores = np.full(len(folds), np.nan)
    for index, (fold, estimator) in enumerate(zip(folds, estimators, strict=True)):
        scores[index] = fold.fit_and_score(copy.deepcopy(estimator).set_params(**candidate))
        if np.isnan(scores[index]):
            break
    return scores
