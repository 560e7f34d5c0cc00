"""The base class of the searches: folds, scoring, `cv_results_` and the refit.

It does not derive from scikit-learn's `BaseSearchCV`, which is private, and which clones the
estimator for every fit. That would prevent warm starts and the reuse of learnt feature weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.errors import ConvergenceError, ParameterError
from sysid_sparse.svr.feature_weights.transformers import FeatureWeights
from sysid_sparse.svr.input_validation import require_fitted, validate_arrays

# One dict of parameter values for each candidate.
Candidates = list[dict[str, Any]]


class Fold(NamedTuple):
    """One train-test split of `X` and `y`, with its scorer."""

    X: Any
    y: Floats
    train_indices: Ints
    test_indices: Ints
    scorer: Callable[..., float]

    def prepare_estimator(self, estimator: Any, searched_names: Iterable[str]) -> Any:
        """Return a clone of `estimator`, with its feature weights learnt once for this fold.

        The weights are not precomputed if they depend on a parameter in `searched_names`.
        """
        estimator = clone(estimator)
        transformer = getattr(estimator, "feature_weights", None)
        is_searched = any(name.startswith("feature_weights") for name in searched_names)
        if isinstance(transformer, FeatureWeights) and not is_searched:
            transformer.fit(*self._select_rows(self.train_indices))
            estimator.set_params(feature_weights=transformer.weights_)
        return estimator

    def fit_and_score(self, estimator: Any) -> float:
        """Fit `estimator` in place, and return its test score; NaN if it does not converge."""
        try:
            estimator.fit(*self._select_rows(self.train_indices))
        except ConvergenceError:
            return np.nan
        return self.scorer(estimator, *self._select_rows(self.test_indices))

    def _select_rows(self, indices: Ints) -> tuple[Any, Floats]:
        # scikit-learn's indexing costs as much as a small warm-started fit.
        X = self.X[indices] if isinstance(self.X, np.ndarray) else _safe_indexing(self.X, indices)
        return X, self.y[indices]


class CrossValidatedSearch(MetaEstimatorMixin, RegressorMixin, BaseEstimator, ABC):
    """A search over a regressor's parameters, with the interface of `GridSearchCV`.

    A subclass stores the parameters that are declared here, and implements `_evaluate_candidates`.
    """

    estimator: Any
    cv: Any
    scoring: str | Callable[..., float] | None
    refit: bool

    @abstractmethod
    def _evaluate_candidates(
        self, X: Any, y: Floats, folds: list[Fold]
    ) -> tuple[Candidates, Floats]:
        """Return the evaluated candidates and their scores, shaped (candidates, folds)."""

    def fit(self, X: Any, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Run the search and, with `refit=True`, fit the best candidate on all rows.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The training features.
        y : array-like of shape (rows,)
            The target.
        groups : array-like of shape (rows,), optional
            Group labels for the splitter `cv`.

        Returns
        -------
        self : estimator
            The fitted search.

        Raises
        ------
        ConvergenceError
            If no candidate converges on every fold.
        """
        # If this search fails, `predict` must not use the previous `best_estimator_`.
        self.__dict__.pop("n_splits_", None)
        rows, target = validate_arrays(self, X, y)
        if not hasattr(self, "feature_names_in_"):
            X = rows  # only a DataFrame is passed on unconverted, for its column names
        try:
            splits = list(check_cv(self.cv).split(rows, target, groups))
            scorer = _compute_negative_rmse
            if self.scoring:
                scorer = check_scoring(self.estimator, self.scoring)
        except ValueError as error:
            raise ParameterError(str(error)) from error
        folds = [Fold(X, target, train, test, scorer) for train, test in splits]
        candidates, scores = self._evaluate_candidates(X, target, folds)
        self._store_results(candidates, scores)
        if self.refit:
            estimator = clone(self.estimator).set_params(**self.best_params_)
            self.best_estimator_ = estimator.fit(X, target)
        self.scorer_ = scorer
        self.n_splits_ = len(folds)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Predict with `best_estimator_`.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The features, in the same order as in `fit`.

        Returns
        -------
        y : array of shape (rows,)
            The predictions.
        """
        return self._get_best_estimator().predict(X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Score `best_estimator_` on `X` and `y`.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The test features.
        y : array-like of shape (rows,)
            The test target.
        sample_weight : array-like of shape (rows,), optional
            The weight of each row.

        Returns
        -------
        score : float
            The value of `scoring`, or R² if `scoring` is None.
        """
        estimator = self._get_best_estimator()
        scorer = check_scoring(estimator, self.scoring)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return scorer(estimator, X, y, **options)

    def _get_best_estimator(self) -> Any:
        require_fitted(self, "n_splits_")
        if not self.refit:
            raise ParameterError(
                f"predict and score require refit=True; got refit={self.refit!r}, so the search "
                "has no best_estimator_."
            )
        return self.best_estimator_

    def _store_results(self, candidates: Candidates, scores: Floats) -> None:
        """Set `cv_results_` and the best candidate from `scores`, shaped (candidates, folds)."""
        mean_scores = scores.mean(axis=1)
        if np.isnan(mean_scores).all():
            raise ConvergenceError(
                f"No candidate could be fitted and scored on all {scores.shape[1]} folds. "
                "Scale the data, or search smaller values of C."
            )
        ranks = rankdata(np.where(np.isnan(mean_scores), np.inf, -mean_scores), method="min")
        results: dict[str, Any] = {}
        for name in candidates[0]:
            results[f"param_{name}"] = [candidate[name] for candidate in candidates]
        results["params"] = candidates
        for fold_index, fold_scores in enumerate(scores.T):
            results[f"split{fold_index}_test_score"] = fold_scores
        results["mean_test_score"] = mean_scores
        results["std_test_score"] = scores.std(axis=1)
        results["rank_test_score"] = ranks
        self.cv_results_ = results
        self.best_index_ = int(ranks.argmin())
        self.best_params_ = candidates[self.best_index_]
        self.best_score_ = float(mean_scores[self.best_index_])


def _compute_negative_rmse(estimator: Any, X: Any, y: Floats) -> float:
    return -float(np.sqrt(np.mean((np.ravel(estimator.predict(X)) - y) ** 2)))
