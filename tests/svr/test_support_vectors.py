"""The support-vector expansion: updates by `partial_fit`, and its export in raw units."""

import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

import sysid_sparse as sid


def make_batch(row_count, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (row_count, 2))
    return X, np.sinc(X[:, 0]) * X[:, 1] + shift + rng.uniform(-0.1, 0.1, row_count)


@pytest.mark.parametrize(
    "options", [{"C": 300.0}, {"max_error": 0.25}, {"C": 1e3, "feature_weights": [1.0, 0.4]}]
)
@pytest.mark.parametrize("seed", range(3))
def test_partial_fit_matches_fit_on_all_rows(options, seed):
    online = sid.LInfSVR(sigma=0.8, **options)
    batches = []
    for index, batch_size in enumerate([2, 50, 1, 300, 7, 7, 2000, 30]):
        batches.append(make_batch(batch_size, 100 * seed + index, shift=0.01 * index))
        online = pickle.loads(pickle.dumps(online.partial_fit(*batches[-1])))
        X, y = map(np.concatenate, zip(*batches, strict=True))
        offline = sid.LInfSVR(sigma=0.8, **options).fit(X, y)
        np.testing.assert_allclose(online.predict(X), offline.predict(X), atol=1e-5)
        np.testing.assert_array_equal(online.support_vectors_, X[online.support_])
        assert online.max_error_ == pytest.approx(offline.max_error_, rel=1e-5)


def test_partial_fit_stores_rows_inside_tube_without_solving():
    X, y = make_batch(500, 0)
    online = sid.LInfSVR(C=100.0, sigma=0.8).fit(X, y)
    initial_expansion = online.expansion_
    X_inside, _ = make_batch(50, 1)
    y_inside = online.predict(X_inside) + 0.99 * online.max_error_
    assert online.partial_fit(X_inside, y_inside).expansion_ is initial_expansion
    X_shifted, y_shifted = make_batch(50, 2, shift=-0.1)
    online.partial_fit(X_shifted, y_shifted)
    X, y = np.vstack([X, X_inside, X_shifted]), np.hstack([y, y_inside, y_shifted])
    expected = sid.LInfSVR(100.0, 0.8).fit(X, y).predict(X)
    np.testing.assert_allclose(online.predict(X), expected, atol=1e-5)


def test_partial_fit_discards_infeasible_batch():
    X, y = make_batch(100, 0)
    online = sid.LInfSVR(sigma=0.8, max_error=0.2).fit(X, y)
    with pytest.raises(sid.ConvergenceError):
        online.partial_fit(X[:1], y[:1] + 5)
    assert online.partial_fit(*make_batch(300, 1)).max_error_ <= 0.2


def make_plant_data():
    X, y = make_batch(60, 0)
    frame = pd.DataFrame({"steam": 350 + 9 * X[:, 0], "feed": X[:, 1] / 50}).round(4)
    return frame.assign(weekday=np.arange(60) % 7), pd.Series(80 + y, name="temp")


@pytest.mark.parametrize(
    "scalers",
    [
        [StandardScaler()],
        [StandardScaler(with_mean=False), "passthrough", MinMaxScaler((-1, 2))],
        [RobustScaler(), sid.HSICLasso(floor=0.0)],
        [MaxAbsScaler(), StandardScaler(with_std=False)],
    ],
)
@pytest.mark.parametrize("kernel", ["gaussian", "polynomial"])
def test_pipeline_exports_in_raw_units(scalers, kernel, tmp_path):
    X, y = make_plant_data()
    pipeline = make_pipeline(*scalers, sid.LInfSVR(100.0, kernel=kernel)).fit(X, y)
    module = runpy.run_path(*sid.export(pipeline, tmp_path / "f.py"))
    assert module["INPUTS"] == ["steam", "feed", "weekday"]
    values = [module["predict"](row) for row in X.to_dict("records")]
    np.testing.assert_allclose(values, pipeline.predict(X), rtol=1e-11)
    sid.save(pipeline, tmp_path / "f.json")
    np.testing.assert_allclose(sid.load(tmp_path / "f.json")(X), values, rtol=1e-11)


def test_expansion_unwraps_search_and_target_scaler():
    X, y = make_plant_data()
    inner = make_pipeline(StandardScaler(), sid.LSSVR())
    wrapped = TransformedTargetRegressor(inner, transformer=StandardScaler())
    search = GridSearchCV(wrapped, {"regressor__lssvr__C": [1, 10]}, cv=2).fit(X, y)
    np.testing.assert_allclose(sid.to_expansion(search)(X), search.predict(X), rtol=1e-12)


def test_unsupported_pipeline_step_is_named():
    with pytest.raises(sid.ParameterError, match="PolynomialFeatures"):
        sid.to_expansion(make_pipeline(PolynomialFeatures(), sid.LInfSVR()).fit(*make_batch(30, 0)))


def test_printed_and_exported_support_vectors_equal_training_rows(tmp_path):
    X, y = make_plant_data()
    svr = sid.LInfSVR(100.0, feature_weights=[1.0, 0.5, 0.0])
    pipeline = make_pipeline(StandardScaler(), svr).fit(X, y)
    equation, *_, table = str(sid.to_expansion(pipeline)).split("\n\n")
    names, *lines = (line.split() for line in table.splitlines())
    assert equation.startswith("temp = sum_i alpha_i K(x_i, x) + ")
    assert names == ["i", "alpha_i", "steam_i", "feed_i"]
    expected = X.to_numpy()[svr.support_, :2]
    np.testing.assert_array_equal(np.array(lines, float)[:, 2:], expected)
    for suffix in ("c", "py", "m", "st"):
        text = " ".join(sid.export(pipeline, tmp_path / f"f.{suffix}")[0].read_text().split())
        assert all(f"{steam}, {feed}" in text for steam, feed in expected)


def test_expansion_has_no_duplicate_centers_or_negligible_coefficients():
    X, y = make_plant_data()
    svr = sid.LSSVR(feature_weights=[0.0, 0.0, 1.0]).fit(X, y)
    assert svr.expansion_.n_terms == 7
    x = np.linspace(-10, 10, 201)[:, None]
    for sigma in (1.0, 2.0, None):
        model = sid.L1SVR(sigma=sigma).fit(x, np.sinc(x[:, 0] / np.pi))
        assert np.abs(model.dual_coef_).min() > 1e-10
