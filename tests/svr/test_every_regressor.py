import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import sysid_sparse as sid
from support.solver_cases import compute_reference_gram, make_smooth_data

REGRESSORS = [sid.LInfSVR, sid.L1SVR, sid.LSSVR, sid.EpsilonSVR, sid.RVM]
X, Y = make_smooth_data(80)
X_TEST, Y_TEST = make_smooth_data(200, noise=0, seed=1)
NAMES = ["flow", "wind", "feed"]


@parametrize_with_checks([regressor() for regressor in REGRESSORS])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("regressor", REGRESSORS)
class TestEveryRegressor:
    @pytest.mark.parametrize("kernel", ["gaussian", "polynomial", "linear"])
    def test_fitted_attributes_reproduce_predictions(self, regressor, kernel):
        weights = np.array([1, 0, 0.5])
        model = regressor(kernel=kernel, feature_weights=weights).fit(X, Y)
        gram = compute_reference_gram(
            model.expansion_.kernel, X_TEST * weights, X[model.support_] * weights
        )
        assert model.predict(X_TEST) == pytest.approx(gram @ model.dual_coef_ + model.intercept_)
        assert np.array_equal(model.support_vectors_, X[model.support_])
        assert model.score(X_TEST, Y_TEST) > (0.8 if kernel == "linear" else 0.95)

    @pytest.mark.parametrize("scale", [1e-200, 1e-6, 1e6, 1e200])
    def test_default_parameters_are_scale_equivariant(self, regressor, scale):
        expected = regressor().fit(X, Y).predict(X_TEST)
        model = regressor().fit(1e3 * X + 1e6, scale * (Y + 100))
        predicted = model.predict(1e3 * X_TEST + 1e6) / scale - 100
        assert predicted == pytest.approx(expected, abs=5e-3)

    @pytest.mark.parametrize("kernel", ["gaussian", "linear"])
    @pytest.mark.parametrize("scale", [1e-200, 1e200])
    def test_features_whose_squares_overflow_or_underflow_raise(self, regressor, kernel, scale):
        with pytest.raises(sid.ParameterError, match="Rescale the data"):
            regressor(kernel=kernel).fit(scale * X, Y)

    @pytest.mark.parametrize("method", [sid.HSICLasso, sid.GreyCorrelation, sid.MIC])
    def test_learned_weights_equal_preweighted_columns(self, regressor, method):
        transformer = method()
        weights = method().fit(X, Y).weights_
        model = regressor(feature_weights=transformer).fit(X, Y)
        reference = regressor().fit(X * weights, Y)
        assert model.expansion_(X_TEST) == pytest.approx(reference.predict(X_TEST * weights))
        assert not hasattr(transformer, "weights_")

    def test_zero_weight_removes_regressor_from_narx_model(self, regressor):
        u = np.random.default_rng(0).uniform(-1, 1, (120, 2))
        record = sid.Record(u, np.sin(2 * np.roll(u[:, 0], 1)), inputs=["valve", "wind"])
        estimator = regressor(feature_weights=sid.HSICLasso(floor=0))
        model = sid.fit(record, sid.Lags(y=0, u=1), estimator)
        assert "valve[k-1]" in str(model) and "wind[k-1]" not in str(model)
        assert sid.validate(model, record).one_step.r2[0] > 0.99

    def test_column_names_index_weights_and_appear_in_formula(self, regressor):
        frame = pd.DataFrame(X, columns=NAMES)
        model = regressor(feature_weights={"feed": 0.5, "flow": 1, "wind": 0})
        text = str(model.fit(frame, pd.Series(Y, name="temp")).expansion_)
        assert text.startswith("temp =")
        assert "s = (flow - flow_i)^2 + 0.25 (feed - feed_i)^2\n" in text
        with pytest.raises(sid.DataError, match="same order"):
            model.predict(frame[NAMES[::-1]])
        with pytest.raises(sid.ParameterError, match="feature_weights must be the column names"):
            model.set_params(feature_weights={"flow": 1}).fit(frame, Y)

    def test_degenerate_data_gives_constant_model(self, regressor):
        for rows, target in [(X, np.full(80, 0.1)), (X[:1], [0.1])]:
            assert regressor().fit(rows, target).predict(X_TEST).tolist() == [0.1] * 200
        predicted = regressor().fit(np.full((80, 3), 0.1), Y).predict(X_TEST)
        assert np.ptp(predicted) < 1e-9 and Y.min() < predicted[0] < Y.max()

    def test_invalid_data_raises_data_error(self, regressor):
        for rows, target in [
            (X, Y[1:]), (X[:0], Y[:0]), (X[:, 0], Y), (np.abs(X) * np.inf, Y), (X, Y * np.nan),
            (X, ["a"] * 80), (X, X), (X, [None] * 80), (X, ["nan"] * 80),
        ]:  # fmt: skip
            with pytest.raises(sid.DataError):
                regressor().fit(rows, target)
        for rows in (X[:, :2], X * np.nan):
            with pytest.raises(sid.DataError):
                regressor().fit(X, Y).predict(rows)
        with pytest.raises(sid.DataError, match="overflows"):
            regressor(sigma=1, kernel="polynomial", degree=40).fit(1e9 * X, Y)

    def test_invalid_parameter_is_named_and_clears_fitted_model(self, regressor):
        for name, value in [
            ("sigma", -1), ("sigma", "wide"), ("kernel", "rbf"), ("C", 0), ("C", np.inf),
            ("C", 1e200), ("epsilon", -1), ("max_error", 0), ("solver", "best"), ("max_iter", 0),
            ("tol", 0), ("fit_intercept", "no"), ("feature_weights", [1, 1]),
            ("feature_weights", [1, -1, 1]), ("feature_weights", [0, 0, 0]),
            ("feature_weights", "hsic"), ("feature_weights", sid.HSICLasso),
        ]:  # fmt: skip
            if name in regressor().get_params():
                model = regressor().fit(X, Y).set_params(**{name: value})
                with pytest.raises(sid.ParameterError, match=name):
                    model.fit(X, Y)
                with pytest.raises(sid.SysIdError, match="Call fit first"):
                    model.predict(X)

    @pytest.mark.parametrize("kernel", ["sigmoid", "polynomial"])
    def test_only_l1_and_rvm_accept_indefinite_kernel(self, regressor, kernel):
        model = regressor(kernel=kernel, coef0=-1)
        if regressor in (sid.L1SVR, sid.RVM):
            assert model.fit(X, Y).score(X_TEST, Y_TEST) > 0.9
        else:
            with pytest.raises(sid.ParameterError, match="not positive semidefinite"):
                model.fit(X, Y)


@pytest.mark.parametrize(
    ("model", "max_row_count", "alternative"),
    [
        (sid.LSSVR(), 20_000, "LInfSVR or L1SVR"),
        (sid.RVM(), 10_000, "LInfSVR or L1SVR"),
        (sid.EpsilonSVR(), 200_000, "LInfSVR or L1SVR"),
        (sid.L1SVR(), 1_000_000, "LInfSVR"),
        (sid.LInfSVR(solver="cvxpy"), 5_000, r"LInfSVR\(solver='exact'\)"),
        (sid.L1SVR(solver="cvxpy"), 5_000, r"L1SVR\(solver='exact'\)"),
    ],
)
def test_row_limit_is_checked_before_fitting(model, max_row_count, alternative):
    model.set_params(feature_weights="invalid, but not validated first")
    with pytest.raises(sid.DataError, match=f"at most {max_row_count:,} rows.*Use {alternative}"):
        model.fit(*make_smooth_data(max_row_count + 1, features=1))
