"""A search along the regularisation path over C, with warm starts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed

from sysid_sparse._utils.arrays import Floats, as_floats
from sysid_sparse.errors import ParameterError
from sysid_sparse.svr.search.base import Candidates, CrossValidatedSearch, Fold


class PathSearchCV(CrossValidatedSearch):
    """A cross-validated search over C, like `GridSearchCV` but with warm starts.

    On each fold, `LInfSVR` and `L1SVR` are fitted from the smallest C to the largest, and each fit
    starts from the previous solution. Other estimators are fitted from a cold start.

    Parameters
    ----------
    estimator : regressor
        The estimator to tune. It must have a parameter `C`.
    Cs : array of shape (candidates,)
        The values of C, in any order. `cv_results_` keeps that order.
    cv : int or splitter
        An integer gives that many unshuffled folds. All candidates are scored on the same folds.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is the negative root mean squared error.
    refit : bool
        Whether to fit `best_estimator_` on all rows, which `predict` and `score` need.
    n_jobs : int, optional
        The number of fits that joblib runs in parallel. It does not change the result.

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

    Examples
    --------
    >>> import numpy as np
    >>> import sysid_sparse as sid
    >>> X = np.random.default_rng(0).uniform(-3, 3, (100, 1))
    >>> search = sid.PathSearchCV(sid.LInfSVR(sigma=0.8), Cs=[1, 10, 100], cv=3)
    >>> search.fit(X, np.sinc(X[:, 0])).best_params_
    {'C': 100.0}
    """

    def __init__(
        self,
        estimator: Any,
        Cs: ArrayLike,
        *,
        cv: Any = 5,
        scoring: str | Callable[..., float] | None = None,
        refit: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.Cs = Cs
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.n_jobs = n_jobs

    def _evaluate_candidates(
        self, X: Any, y: Floats, folds: list[Fold]
    ) -> tuple[Candidates, Floats]:
        Cs = as_floats("Cs", self.Cs)
        if Cs.ndim != 1 or not len(Cs) or not (np.isfinite(Cs) & (Cs > 0)).all():
            raise ParameterError(
                f"Cs must be a non-empty list of positive numbers; got {self.Cs!r}."
            )
        if "C" not in self.estimator.get_params():
            raise ParameterError(
                f"The estimator {type(self.estimator).__name__} has no parameter C. Use an "
                "estimator such as L1SVR(), and make the search the last step of any Pipeline."
            )
        tasks = (delayed(_score_path)(self.estimator, Cs, fold) for fold in folds)
        fold_scores = Parallel(self.n_jobs)(tasks)
        return [{"C": C} for C in Cs.tolist()], np.column_stack(fold_scores)


def _score_path(estimator: Any, Cs: Floats, fold: Fold) -> Floats:
    """Return the score on `fold` for each of `Cs`, fitting them in ascending order."""
    estimator = fold.prepare_estimator(estimator, searched_names=["C"])
    if hasattr(estimator, "warm_start"):
        estimator.warm_start = True
    scores = np.empty(len(Cs))
    for index in np.argsort(Cs):
        estimator.C = float(Cs[index])
        scores[index] = fold.fit_and_score(estimator)
    return scores
