"""The weighting methods as scikit-learn transformers."""

from abc import ABC, abstractmethod
from typing import Self

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.data.signature import SignalNames
from sysid_sparse.svr.feature_weights.grey import compute_grey_degrees
from sysid_sparse.svr.feature_weights.hsic import compute_hsic_weights
from sysid_sparse.svr.feature_weights.mic import compute_mic_scores
from sysid_sparse.svr.feature_weights.scaling import normalize_scores
from sysid_sparse.svr.input_validation import require_fitted, validate_arrays


class FeatureWeights(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """A transformer that learns one weight for each feature, and multiplies the features by them.

    The weights do not depend on the features' offsets or scales, so apply them only to features
    that have a common scale.
    """

    @abstractmethod
    def _compute_weights(self, X: Floats, y: Floats) -> Floats:
        """Return the weights, shaped (features,), in [0, 1] and with a maximum of 1."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the feature weights.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The training features.
        y : array-like of shape (rows,)
            The target.

        Returns
        -------
        self : transformer
            The fitted transformer.
        """
        self.weights_ = self._compute_weights(*validate_arrays(self, X, y))
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Multiply each column of `X` by its weight.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The features, on a common scale and in the same order as in `fit`.

        Returns
        -------
        X_weighted : array of shape (rows, features)
            The weighted features.
        """
        require_fitted(self, "weights_")
        return validate_arrays(self, X, reset=False) * self.weights_

    @property
    def named_weights_(self) -> pd.Series:
        """The weights, indexed by column name."""
        require_fitted(self, "weights_")
        labels = getattr(self, "feature_names_in_", None)
        names = SignalNames.from_labels(labels, len(self.weights_), "x").names
        return pd.Series(self.weights_, index=names, name="weight")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class HSICLasso(FeatureWeights):
    """Feature weights that reward dependence on the target and penalise redundancy.

    With K_i and L the centred, normalised Gaussian Gram matrices of each standardised feature
    and of the target, it solves, exactly and in time linear in the rows,

        minimise ½ ‖L − Σ β_i K_i‖² + λ Σ β_i   subject to β ≥ 0

    Parameters
    ----------
    alpha : float in [0, 1)
        λ, as a fraction of the value at which every β is zero.
    floor : float in [0, 1]
        The minimum weight. Neighbouring lags appear redundant even where a plant needs them all,
        so by default no feature is dropped; 0 is the paper's method.

    Attributes
    ----------
    weights_ : array of shape (features,)
        β / max β, raised to at least `floor`. `named_weights_` has them by column name.

    Examples
    --------
    >>> import numpy as np
    >>> import sysid_sparse as sid
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    >>> y = X[:, 0] + 2 * X[:, 1] ** 2  # the last feature is irrelevant
    >>> sid.HSICLasso(floor=0).fit(X, y).weights_.round(2)
    array([1.  , 0.35, 0.  ])
    """

    def __init__(self, alpha: float = 0.01, floor: float = 0.1) -> None:
        self.alpha = alpha
        self.floor = floor

    def _compute_weights(self, X: Floats, y: Floats) -> Floats:
        return compute_hsic_weights(X, y, alpha=self.alpha, floor=self.floor)


class GreyCorrelation(FeatureWeights):
    """Feature weights from the grey correlation degree of each feature with the target.

    With both scaled to [0, 1] and Δ = |y − x_j|, a feature's degree is the mean of
    (Δmin + ρ Δmax) / (Δ + ρ Δmax), where the extremes are over all rows and features. A feature
    that is negatively correlated with the target scores low, however well it predicts.

    Parameters
    ----------
    rho : float
        The distinguishing coefficient ρ. A smaller value increases the differences between weights.

    Attributes
    ----------
    scores_ : array of shape (features,)
        The degrees; 0 for a constant feature.
    weights_ : array of shape (features,)
        `scores_` divided by their maximum. `named_weights_` has them by column name.

    Examples
    --------
    >>> import sysid_sparse as sid
    >>> X = [[0, 4], [1, 2], [2, 0]]
    >>> sid.GreyCorrelation().fit(X, [10, 20, 30]).weights_.round(2)
    array([1.  , 0.56])
    """

    def __init__(self, *, rho: float = 0.5) -> None:
        self.rho = rho

    def _compute_weights(self, X: Floats, y: Floats) -> Floats:
        self.scores_ = compute_grey_degrees(X, y, self.rho)
        return normalize_scores(self.scores_)


class MIC(FeatureWeights):
    """Feature weights from the maximal information coefficient of each feature with the target.

    The coefficient is the largest mutual information over grids of p × q ≤ n^0.6 cells, each
    divided by log min(p, q). It is 1 for a noise-free function and tends to 0 for independent data.

    Attributes
    ----------
    scores_ : array of shape (features,)
        The coefficients.
    weights_ : array of shape (features,)
        `scores_` divided by their maximum. `named_weights_` has them by column name.

    Examples
    --------
    >>> import numpy as np
    >>> import sysid_sparse as sid
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> sid.MIC().fit(X, X[:, 0] ** 2).scores_.round(1)
    array([1. , 0.2])
    """

    def _compute_weights(self, X: Floats, y: Floats) -> Floats:
        self.scores_ = compute_mic_scores(X, y)
        return normalize_scores(self.scores_)
