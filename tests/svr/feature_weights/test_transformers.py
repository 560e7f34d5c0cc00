import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import sysid_sparse as sid

METHODS = [sid.HSICLasso, sid.GreyCorrelation, sid.MIC]
X = np.random.default_rng(0).uniform(size=(150, 3))
Y = X[:, 1] ** 2 + 0.3 * X[:, 0]


@parametrize_with_checks([method() for method in METHODS])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_weights_are_named_and_scale_columns(self, method):
        frame = pd.DataFrame(X, columns=["weak", "strong", "irrelevant"])
        fitted = method().fit(frame, Y)
        assert fitted.named_weights_["strong"] == 1 > fitted.named_weights_["irrelevant"] >= 0
        assert np.array_equal(fitted.transform(frame), X * fitted.weights_)

    def test_weights_are_invariant_to_offset_scale_and_row_order(self, method):
        X_transformed = X * [1e-200, 1, 1e200] + [0, 1e8, 0]
        weights = method().fit(X_transformed[::-1], 1e-6 * Y[::-1] + 1).weights_
        assert weights == pytest.approx(method().fit(X, Y).weights_, abs=1e-6)

    def test_constant_column_gets_minimum_weight(self, method):
        weights = method().fit(np.insert(X, 0, 0.1, axis=1), Y).weights_
        assert weights[0] == getattr(method(), "floor", 0)
        assert weights[1:] == pytest.approx(method().fit(X, Y).weights_)

    def test_degenerate_data_gives_unit_weights(self, method):
        for features, target in [(X, np.ones(150)), (0 * X, Y), (X[:1], Y[:1])]:
            assert method().fit(features, target).weights_.tolist() == [1, 1, 1]

    def test_transform_before_fit_raises(self, method):
        with pytest.raises(sid.SysIdError, match="Call fit first"):
            method().transform(X)

    def test_invalid_data_raises_data_error(self, method):
        for features, target in [(X, Y[1:]), (X * np.nan, Y), (X, Y * np.inf), (X, ["a"] * 150)]:
            with pytest.raises(sid.DataError):
                method().fit(features, target)


def test_grey_degrees_match_analytic_values():
    # Δ is (0, 0, 0) and (1, 0, 1), so the second degree is the mean of (1/3, 1, 1/3).
    fitted = sid.GreyCorrelation().fit([[0, 4], [1, 2], [2, 0]], [10, 20, 30])
    assert fitted.scores_ == pytest.approx([1, 5 / 9])
    assert sid.GreyCorrelation().fit(0.3 * Y[:, None] + 7, Y).scores_ == pytest.approx([1])
