"""The static estimators, on four lagged signals of a noisy nonlinear plant."""

import copy
from functools import partial

import numpy as np

import sysid_sparse as sid
from speed_jobs import Comparison, Job

BATCH_SIZE = 100
BATCH_COUNT = 30


def make_data(row_count):
    """Return X = [y(k−1), y(k−2), u(k−1), u(k−2)] and y(k) of a noisy saturating plant."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, row_count + 2)
    y = np.tanh(lfilter([0, 0.8, 0.4], [1, -0.6, 0.2], u)) + rng.uniform(-0.05, 0.05, row_count + 2)
    return np.column_stack([y[1:-1], y[:-2], u[1:-1], u[:-2]]), y[2:]


def compute_gamma(sigma):
    """Return scikit-learn's `gamma` for a Gaussian kernel of width `sigma`."""
    return 1 / (2 * sigma**2)


def describe_support(model):
    return f"{len(model.support_):,} support vectors"


def make_prediction_check(X, tolerance):
    """Return a check that two models agree within `tolerance` on the first rows of `X`."""
    X = X[:2000]
    return lambda ours, peer: np.abs(ours.predict(X) - peer.predict(X)).max() < tolerance


def compare_linf_with_cvxpy(row_count, C, sigma):
    X, y = make_data(row_count)

    def solve_with_clarabel():
        import cvxpy as cp
        from sklearn.metrics.pairwise import rbf_kernel

        K = rbf_kernel(X, gamma=compute_gamma(sigma))
        c = cp.Variable(row_count)
        dual = cp.quad_form(c, cp.psd_wrap(K)) / 2 + cp.square(cp.norm1(c)) / (2 * C) - y @ c
        return -cp.Problem(cp.Minimize(dual), [cp.sum(c) == 0]).solve(solver=cp.CLARABEL)

    def check_results(model, optimum):
        squared_norm = model.dual_coef_ @ (model.predict(model.support_vectors_) - model.intercept_)
        return np.isclose((squared_norm + C * model.max_error_**2) / 2, optimum, rtol=1e-5)

    return Comparison(
        lambda: sid.LInfSVR(C, sigma).fit(X, y),
        solve_with_clarabel,
        check_results,
        describe_support,
        peer_modules=("cvxpy",),
    )


def compare_partial_fit(row_count, drift_per_batch):
    new_row_count = BATCH_COUNT * BATCH_SIZE
    X, y = make_data(row_count + new_row_count)
    y[row_count:] += drift_per_batch * np.arange(new_row_count) / BATCH_SIZE
    initial_model = sid.LInfSVR(1e3, 2.0).fit(X[:row_count], y[:row_count])
    stops = range(row_count + BATCH_SIZE, len(y) + 1, BATCH_SIZE)
    updating_batches = set()

    def fit_incrementally():
        model = copy.deepcopy(initial_model)
        for stop in stops:
            previous_expansion = model.expansion_
            batch = slice(stop - BATCH_SIZE, stop)
            model.partial_fit(X[batch], y[batch])
            if model.expansion_ is not previous_expansion:
                updating_batches.add(stop)
        return model

    def refit_per_batch():
        return [sid.LInfSVR(1e3, 2.0).fit(X[:stop], y[:stop]) for stop in stops][-1]

    return Comparison(
        fit_incrementally,
        refit_per_batch,
        make_prediction_check(X, 1e-5),
        lambda _: f"{len(updating_batches)} leave the tube",
    )


def compare_linf_with_libsvm(row_count, C, sigma):
    from sklearn.svm import SVR

    X, y = make_data(row_count)
    ours = sid.LInfSVR(C, sigma)
    # With ε equal to the optimal λ, and a C that no multiplier reaches, ε-SVR is the same problem.
    peer = SVR(C=C, epsilon=ours.fit(X, y).max_error_, gamma=compute_gamma(sigma))
    return Comparison(
        lambda: ours.fit(X, y),
        lambda: peer.fit(X, y),
        make_prediction_check(X, 0.02),
        describe_support,
    )


def compare_linf_sizes(row_count, C, sigma):
    X, y = make_data(row_count)
    return Comparison(
        lambda: sid.LInfSVR(C, sigma).fit(X, y),
        lambda: sid.LInfSVR(C, sigma).fit(X[: row_count // 10], y[: row_count // 10]),
        lambda full, tenth: full.duality_gap_ < 1e-5 and tenth.max_error_ <= 1.1 * full.max_error_,
        describe_support,
    )


def solve_with_highs(X, y, C, epsilon, sigma):
    """Return the optimum of the smallest LP: Kc + b + (errors within ε) + (the excess) = y."""
    from scipy import sparse
    from scipy.optimize import linprog
    from sklearn.metrics.pairwise import rbf_kernel

    n = len(y)
    K = sparse.csc_array(rbf_kernel(X, gamma=compute_gamma(sigma)))
    identity = sparse.eye_array(n)
    # The variables: the positive and negative parts of c, of the errors within ε and of the
    # excess, and then b.
    matrix = sparse.hstack([K, -K, identity, -identity, identity, -identity, np.ones((n, 1))])
    costs = np.repeat([1, 1 + C, 0], [4 * n, 2 * n, 1])
    bounds = [(0, None)] * 2 * n + [(0, epsilon)] * 2 * n + [(0, None)] * 2 * n + [(None, None)]
    return linprog(costs, A_eq=matrix, b_eq=y, bounds=bounds, method="highs-ds").fun


def compare_l1_with_highs(row_count, peer_row_count, C, epsilon, sigma):
    X, y = make_data(row_count)

    def fit_model(fit_row_count):
        return sid.L1SVR(C, epsilon, sigma).fit(X[:fit_row_count], y[:fit_row_count])

    def check_results(model, optimum):
        subset_model = fit_model(peer_row_count)
        errors = np.abs(y[:peer_row_count] - subset_model.predict(X[:peer_row_count]))
        loss = errors.sum() + C * np.maximum(errors - epsilon, 0).sum()
        objective = np.abs(subset_model.dual_coef_).sum() + loss
        return model.duality_gap_ < 1e-5 and np.isclose(objective, optimum, rtol=1e-5)

    run_peer = partial(solve_with_highs, X[:peer_row_count], y[:peer_row_count], C, epsilon, sigma)
    return Comparison(partial(fit_model, row_count), run_peer, check_results, describe_support)


def compare_path_search(estimator_name, row_count, log10_C_range, **parameters):
    from sklearn.model_selection import GridSearchCV

    X, y = make_data(row_count)
    estimator = getattr(sid, estimator_name)(**parameters)
    Cs = np.logspace(*log10_C_range, 20)
    return Comparison(
        lambda: sid.PathSearchCV(estimator, Cs).fit(X, y),
        lambda: GridSearchCV(estimator, {"C": Cs}, scoring="neg_root_mean_squared_error").fit(X, y),
        lambda ours, peer: np.allclose(
            ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"], atol=1e-6
        ),
    )


def compare_predict(row_count, epsilon):
    from sklearn.svm import SVR

    X, y = make_data(max(row_count, 2000))
    ours = sid.EpsilonSVR(1.0, epsilon, 1.0).fit(X[:2000], y[:2000])
    peer = SVR(C=1.0, epsilon=epsilon, gamma=compute_gamma(1.0)).fit(X[:2000], y[:2000])
    return Comparison(
        lambda: ours.predict(X[:row_count]),
        lambda: peer.predict(X[:row_count]),
        lambda our_y, peer_y: np.abs(our_y - peer_y).max() < 0.01,
        lambda _: f"{describe_support(ours)}; peer {len(peer.support_):,}",
    )


def compare_lssvr(row_count, C, sigma):
    from sklearn.kernel_ridge import KernelRidge

    X, y = make_data(row_count)
    peer = KernelRidge(alpha=1 / C, kernel="rbf", gamma=compute_gamma(sigma))
    # Kernel ridge regression is LSSVR without the bias, which is near zero here.
    run_ours = partial(sid.LSSVR(C, sigma).fit, X, y)
    return Comparison(run_ours, lambda: peer.fit(X, y), make_prediction_check(X, 0.01))


def compare_rvm(row_count, sigma):
    from fastrvm import RVR

    X, y = make_data(row_count)
    peer = RVR(kernel="rbf", gamma=compute_gamma(sigma), fit_intercept=True)
    # The two find different local optima, so only the quality of the fit can agree.
    return Comparison(
        lambda: sid.RVM(sigma).fit(X, y),
        lambda: peer.fit(X, y),
        lambda our_model, peer_model: our_model.score(X, y) > peer_model.score(X, y) - 1e-3,
        describe_support,
    )


def make_job(name, peer_name, target_speedup, prepare_comparison, max_mib=None, **arguments):
    return Job(name, peer_name, target_speedup, partial(prepare_comparison, **arguments), max_mib)


LIBSVM = "libsvm, told the right ε"
HIGHS = "HiGHS on the smallest LP"
GRID_SEARCH = "`GridSearchCV`, each fit from cold"
SKLEARN = "scikit-learn's `SVR`"

# fmt: off
JOBS = [
    make_job("`LInfSVR`, 2,000 rows", "cvxpy with Clarabel", 300,
        compare_linf_with_cvxpy, row_count=2000, C=1e3, sigma=2.0),
    make_job("`LInfSVR`, 20,000 rows, wide kernel", LIBSVM, 10,
        compare_linf_with_libsvm, row_count=20_000, C=1e3, sigma=2.0),
    make_job("`LInfSVR`, 20,000 rows, narrow kernel", LIBSVM, 3,
        compare_linf_with_libsvm, row_count=20_000, C=1e4, sigma=0.43),
    make_job("`LInfSVR`, 1,000,000 rows", "itself at 100,000 rows", 1 / 15,
        compare_linf_sizes, row_count=1_000_000, C=1e3, sigma=2.0, max_mib=1024),
    make_job("`LInfSVR.partial_fit`, 30 batches of 100 on 100,000 rows", "a new fit for each", 20,
        compare_partial_fit, row_count=100_000, drift_per_batch=0.0),
    make_job("`LInfSVR.partial_fit`, the same on a drifting plant", "a new fit for each", 2,
        compare_partial_fit, row_count=100_000, drift_per_batch=0.005),
    make_job("`L1SVR`, 2,000 rows, wide kernel", HIGHS, 50,
        compare_l1_with_highs, row_count=2000, peer_row_count=2000, C=1, epsilon=0.1, sigma=3.0),
    make_job("`L1SVR`, 2,000 rows, narrow kernel", HIGHS, 20,
        compare_l1_with_highs, row_count=2000, peer_row_count=2000, C=1, epsilon=0.1, sigma=0.8),
    make_job("`L1SVR`, 100,000 rows, certified", "HiGHS at 4,000 rows", 1,
        compare_l1_with_highs, row_count=100_000, peer_row_count=4000, C=1, epsilon=0.1, sigma=3.0,
        max_mib=1024),
    make_job("Search over 20 values of C, `LInfSVR`, 2,000 rows", GRID_SEARCH, 3,
        compare_path_search, estimator_name="LInfSVR", row_count=2000,
        log10_C_range=(1, 5), sigma=1.0),
    make_job("Search over 20 values of C, `L1SVR`, 2,000 rows", GRID_SEARCH, 3,
        compare_path_search, estimator_name="L1SVR", row_count=2000,
        log10_C_range=(-1, 3), sigma=2.0, epsilon=0.1),
    make_job("Static `predict`, one row", SKLEARN, 5,
        compare_predict, row_count=1, epsilon=0.15),
    make_job("Static `predict`, 100,000 rows, wide tube", SKLEARN, 5,
        compare_predict, row_count=100_000, epsilon=0.25),
    make_job("Static `predict`, 100,000 rows, narrow tube", SKLEARN, 5,
        compare_predict, row_count=100_000, epsilon=0.05),
    make_job("`LSSVR`, 500 rows", "`KernelRidge`", 2,
        compare_lssvr, row_count=500, C=100, sigma=1.0),
    make_job("`LSSVR`, 5,000 rows", "`KernelRidge`", 2,
        compare_lssvr, row_count=5000, C=100, sigma=1.0),
    make_job("`RVM`, 300 rows", "fastrvm", 2,
        compare_rvm, row_count=300, sigma=1.0),
    make_job("`RVM`, 3,000 rows", "fastrvm", 2,
        compare_rvm, row_count=3000, sigma=1.0),
]
# fmt: on
