import cvxpy
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.svm import SVR

import sysid_sparse as sid
from support.solver_cases import make_smooth_data
from sysid_sparse.svr import l1_svr
from sysid_sparse.svr.solvers.l1 import solve_l1

X, Y = make_smooth_data(70)
EXACT_REGRESSORS = [sid.LInfSVR(100, 1.0), sid.L1SVR(10, 0.02, 1.0)]


@pytest.mark.parametrize("model", [*EXACT_REGRESSORS, sid.LInfSVR(max_error=0.06)], ids=repr)
def test_cvxpy_solver_matches_exact_solver(model):
    exact = clone(model).set_params(solver="exact").fit(X, Y)
    reference = clone(model).set_params(solver="cvxpy").fit(X, Y)
    assert np.array_equal(exact.support_, reference.support_)
    assert exact.predict(X) == pytest.approx(reference.predict(X), abs=1e-6)
    assert max(exact.duality_gap_, reference.duality_gap_) < 1e-6


@pytest.mark.parametrize("model", EXACT_REGRESSORS, ids=repr)
def test_cvxpy_failure_raises_convergence_error(model, monkeypatch):
    def raise_solver_error(*_, **__):
        raise cvxpy.SolverError

    monkeypatch.setattr(cvxpy.Problem, "solve", raise_solver_error)
    with pytest.raises(sid.ConvergenceError, match="cvxpy found no solution"):
        clone(model).set_params(solver="cvxpy").fit(X, Y)


@pytest.mark.parametrize("model", [sid.EpsilonSVR(1e4, max_iter=5), sid.RVM(max_iter=2)], ids=repr)
def test_exceeding_max_iter_raises_convergence_error(model):
    with pytest.raises(sid.ConvergenceError, match="max_iter"):
        model.fit(X, Y)


@pytest.mark.parametrize(
    ("kernel", "libsvm_kernel", "gamma"), [("gaussian", "rbf", 2), ("polynomial", "poly", 4)]
)
def test_epsilon_svr_matches_scikit_learn(kernel, libsvm_kernel, gamma):
    model = sid.EpsilonSVR(2, 0.1, 0.5, kernel=kernel, degree=2, tol=1e-6).fit(X, 3 * Y)
    reference = SVR(kernel=libsvm_kernel, degree=2, gamma=gamma, coef0=1, C=2, tol=1e-6).fit(
        X, 3 * Y
    )
    assert model.predict(X) == pytest.approx(reference.predict(X), abs=1e-3)
    assert model.duality_gap_ < 1e-4


@pytest.mark.parametrize("max_error", [0.3, 0.02, 1e-3])
def test_max_error_constraint_is_satisfied_and_active(max_error):
    model = sid.LInfSVR(max_error=max_error).fit(X, Y)
    assert 0.999 * max_error < np.abs(Y - model.predict(X)).max() <= max_error
    equivalent = sid.LInfSVR(model.C_).fit(X, Y)
    assert model.max_error_ == pytest.approx(equivalent.max_error_, rel=1e-4)


def test_large_max_error_gives_constant_model():
    model = sid.LInfSVR(max_error=10).fit(X, Y)
    assert len(model.support_) == 0 and model.max_error_ == pytest.approx(np.ptp(Y) / 2)


def test_infeasible_max_error_reports_cause():
    with pytest.raises(sid.ConvergenceError, match=r"same features.* at least 2\.5-fold"):
        sid.LInfSVR(max_error=0.2).fit([[0], [1], [1]], [0, 1, 2])
    # The best line through (−1, 1), (0, 0) and (1, 1) has a maximum error of 0.5.
    with pytest.raises(sid.ConvergenceError, match=r"linear kernel .* error achieved is 5 times"):
        sid.LInfSVR(max_error=0.1, kernel="linear").fit([[-1], [0], [1]], [1, 0, 1])
    with pytest.raises(sid.ParameterError, match="C and max_error are mutually exclusive"):
        sid.LInfSVR(10, max_error=0.1).fit(X, Y)


@pytest.mark.parametrize("model", EXACT_REGRESSORS, ids=repr)
def test_warm_start_needs_fewer_iterations_and_gives_same_model(model):
    rows, y = make_smooth_data(600)
    warm = clone(model).set_params(warm_start=True).fit(rows, y)
    cold = clone(model).set_params(C=1.2 * model.C).fit(rows, y)
    warm.set_params(C=cold.C).fit(rows, y)
    assert warm.n_iter_ < cold.n_iter_ / 3
    assert warm.predict(X) == pytest.approx(cold.predict(X), abs=1e-7)
    for data, parameters in [((rows, y), {"sigma": 2}), ((rows, -y), {}), ((X, Y), {})]:
        expected = cold.set_params(**parameters).fit(*data).predict(X)
        predicted = warm.set_params(**parameters).fit(*data).predict(X)
        assert predicted == pytest.approx(expected, abs=1e-7)


def test_failed_warm_start_falls_back_to_cold_start(monkeypatch):
    model = sid.L1SVR(warm_start=True).fit(X, Y)
    expected = model.predict(X)

    def solve_unless_warm_started(*arguments, start, **options):
        if start is not None:
            raise sid.ConvergenceError
        return solve_l1(*arguments, **options)

    monkeypatch.setattr(l1_svr, "solve_l1", solve_unless_warm_started)
    assert np.array_equal(model.fit(X, Y).predict(X), expected)
