import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import sysid_sparse as sid
from support.solver_cases import make_smooth_data

X, Y = make_smooth_data(120)


@parametrize_with_checks([sid.PathSearchCV(sid.LInfSVR(), [10, 100], cv=2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [sid.LInfSVR(), sid.L1SVR(feature_weights=sid.HSICLasso()), sid.LSSVR()], ids=repr
)
def test_results_match_grid_search(estimator):
    Cs = [100, 0.1, 1e4, 3]
    frame = pd.DataFrame(X, columns=list("abc"))
    with parallel_config("threading"):
        path = sid.PathSearchCV(estimator, Cs, cv=3, n_jobs=2).fit(frame, Y)
    grid = GridSearchCV(estimator, {"C": Cs}, cv=3, scoring="neg_root_mean_squared_error")
    grid.fit(frame, Y)
    for column in ("split1_test_score", "mean_test_score", "rank_test_score"):
        assert path.cv_results_[column] == pytest.approx(grid.cv_results_[column], abs=1e-7)
    assert path.best_params_ == grid.best_params_
    assert np.array_equal(path.predict(frame), grid.predict(frame))


@pytest.mark.parametrize("estimator", [sid.LInfSVR(), sid.L1SVR()], ids=repr)
def test_needs_fewer_iterations_than_grid_search(estimator):
    Cs = np.geomspace(10, 100, 8)
    options = {"cv": 2, "scoring": lambda model, *_: model.n_iter_}
    path = sid.PathSearchCV(estimator, Cs, **options).fit(X, Y)
    grid = GridSearchCV(estimator, {"C": Cs}, **options).fit(X, Y)
    warm_iteration_count = path.cv_results_["mean_test_score"].sum()
    cold_iteration_count = grid.cv_results_["mean_test_score"].sum()
    assert warm_iteration_count < cold_iteration_count / 2


def test_unconverged_fit_ranks_last():
    search = sid.PathSearchCV(sid.LInfSVR(sigma=100), [1e30, 10], cv=2).fit(X, Y)
    assert np.isnan(search.cv_results_["mean_test_score"][0]) and search.best_params_ == {"C": 10}


@pytest.mark.parametrize(
    "parameters",
    [{"Cs": []}, {"Cs": 10}, {"Cs": [1, -1]}, {"Cs": "many"}, {"estimator": sid.RVM()}],
)
def test_invalid_parameter_is_named_and_clears_best_estimator(parameters):
    search = sid.PathSearchCV(sid.LSSVR(), [1], cv=2).fit(X, Y).set_params(**parameters)
    with pytest.raises(sid.SysIdError, match=r"Cs|no parameter C"):
        search.fit(X, Y)
    with pytest.raises(sid.SysIdError, match="Call fit first"):
        search.predict(X)
