"""Feature weights and the swarm search, on data whose target depends on three features."""

import contextlib
import io
from functools import partial

import numpy as np

import sysid_sparse as sid
from speed_jobs import Comparison, Job


def make_data(row_count, feature_count=20):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] ** 2 + X[:, 2] + 0.1 * rng.normal(size=row_count)


def compare_with_pyhsiclasso(row_count, tolerance, **peer_options):
    X, y = make_data(row_count)

    def run_peer():
        from pyHSICLasso import HSICLasso

        lasso = HSICLasso()
        lasso.input(X, y)
        with contextlib.redirect_stdout(io.StringIO()):
            lasso.regression(3, **peer_options)
        return lasso

    def check_results(_, lasso):
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor().shutdown()  # the peer's idle workers would delay the exit
        # The peer takes a number of features, so compare at the penalty where its path ended.
        penalties = lasso.lam[lasso.lam > 0]
        beta = np.ravel(lasso.beta)
        ours = sid.HSICLasso(float(penalties[-1] / penalties[0]), floor=0).fit(X, y)
        has_same_features = np.array_equal(ours.weights_ > 1e-3, beta > 0)
        return has_same_features and np.abs(ours.weights_ - beta / beta.max()).max() < tolerance

    return Comparison(
        lambda: sid.HSICLasso().fit(X, y), run_peer, check_results, peer_modules=("pyHSICLasso",)
    )


def compare_hsic_sizes(row_count):
    X, y = make_data(row_count)
    return Comparison(
        lambda: sid.HSICLasso().fit(X, y).weights_,
        lambda: sid.HSICLasso().fit(X[: row_count // 10], y[: row_count // 10]).weights_,
        partial(np.allclose, atol=0.05),
    )


def compare_swarm_search(row_count):
    from scipy.stats import loguniform
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import RandomizedSearchCV

    X, y = make_data(row_count, feature_count=4)
    bounds = {"C": (0.1, 1e4), "sigma": (0.1, 10)}
    ours = sid.SwarmSearchCV(sid.LSSVR(), bounds, n_particles=10, n_iter=6)
    # The same model except for its bias, with alpha = 1/C and gamma = 1/2σ².
    distributions = {"alpha": loguniform(1e-4, 10), "gamma": loguniform(0.005, 50)}
    peer = RandomizedSearchCV(
        KernelRidge(kernel="rbf"),
        distributions,
        n_iter=60,
        scoring="neg_root_mean_squared_error",
        random_state=0,
    )
    return Comparison(
        lambda: -ours.fit(X, y).best_score_,
        lambda: -peer.fit(X, y).best_score_,
        lambda our_error, peer_error: our_error < 1.02 * peer_error,
    )


JOBS = [
    Job(
        "`HSICLasso`, 200 rows, 20 features",
        "pyHSICLasso, exact",
        2,
        partial(compare_with_pyhsiclasso, 200, 1e-5, B=0, n_jobs=1),
    ),
    Job(
        "`HSICLasso`, 2,000 rows, 20 features",
        "pyHSICLasso, exact",
        300,
        partial(compare_with_pyhsiclasso, 2_000, 1e-5, B=0),
    ),
    Job(
        "`HSICLasso`, 20,000 rows, 20 features",
        "pyHSICLasso, its default block approximation",
        30,
        partial(compare_with_pyhsiclasso, 20_000, 0.25),
    ),
    Job(
        "`HSICLasso`, 100,000 rows, 20 features",
        "itself at 10,000 rows",
        1 / 15,
        partial(compare_hsic_sizes, 100_000),
        max_mib=1024,
    ),
    Job(
        "`SwarmSearchCV` of `LSSVR`, 60 candidates, 300 rows",
        "RandomizedSearchCV of KernelRidge",
        2,
        partial(compare_swarm_search, 300),
    ),
]
