import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.optimize import nnls

import sysid_sparse as sid
from sysid_sparse.svr.feature_weights import hsic

FEATURE_GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(size=shape),
    "levels": lambda rng, shape: rng.integers(0, 3, size=shape).astype(float),
    "clusters": lambda rng, shape: rng.integers(0, 2, shape) + 1e-3 * rng.normal(size=shape),
    "one spike": lambda rng, shape: rng.normal(size=shape) + 1e5 * np.eye(*shape),
    "slow lags": lambda rng, shape: np.lib.stride_tricks.sliding_window_view(
        rng.normal(size=sum(shape) - 1).cumsum(), shape[1]
    ),
}


def make_problem(kind="normal", seed=0, row_count=200, feature_count=6):
    rng = np.random.default_rng(seed)
    X = np.array(FEATURE_GENERATORS[kind](rng, (row_count, feature_count)))
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, np.sin(Z[:, 0]) + 0.5 * Z[:, 1] ** 2 + Z[:, 2] + 0.1 * rng.normal(size=row_count)


def compute_flat_gram(values):
    """Return the centred Gaussian Gram matrix of `values`, flattened and of unit norm."""
    K = np.exp(-0.5 * (np.subtract.outer(values, values) / values.std()) ** 2)
    K = K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()
    return K.ravel() / np.linalg.norm(K)


def compute_reference_weights(X, y, alpha):
    A = np.column_stack([compute_flat_gram(x) for x in X.T])
    L = compute_flat_gram(y)
    # Shifting L along A(AᵀA)⁻¹1 by λ turns the penalised problem into non-negative least squares.
    shift = A @ np.linalg.solve(A.T @ A, np.full(X.shape[1], alpha * (A.T @ L).max()))
    beta = nnls(A, L - shift)[0]
    return beta / beta.max()


@pytest.mark.parametrize("kind", FEATURE_GENERATORS)
@pytest.mark.parametrize(
    ("seed", "alpha", "row_count"), [(0, 0, 200), (1, 0.01, 400), (2, 0.3, 30)]
)
def test_weights_match_dense_computation(kind, seed, alpha, row_count):
    X, y = make_problem(kind, seed, row_count)
    weights = sid.HSICLasso(alpha, floor=0).fit(X, y).weights_
    assert weights == pytest.approx(compute_reference_weights(X, y, alpha), abs=1e-6)


def test_weights_are_independent_of_block_and_tile_sizes(monkeypatch):
    X, y = make_problem(feature_count=8)
    monkeypatch.setattr(hsic, "_BLOCK_ROWS", 64)
    monkeypatch.setattr(hsic, "_TILE_VARIABLES", 4)
    weights = hsic.compute_hsic_weights(X, y, floor=0)
    assert weights == pytest.approx(compute_reference_weights(X, y, 0.01), abs=1e-6)


def test_duplicate_features_do_not_change_other_weights():
    X, y = make_problem()
    weights = hsic.compute_hsic_weights(np.column_stack([X, X[:, 2], 5 - 3 * X[:, 0]]), y, floor=0)
    assert weights == pytest.approx([*hsic.compute_hsic_weights(X, y, floor=0), 0, 0], abs=1e-8)


def test_rank_deficient_problem_satisfies_kkt_conditions():
    X, y = make_problem(row_count=4, feature_count=30)
    A = np.column_stack([compute_flat_gram(x) for x in X.T])
    L = compute_flat_gram(y)
    beta = hsic.compute_hsic_coefficients(X, y, 0.01)
    gradient = A.T @ (A @ beta - L) + 0.01 * (A.T @ L).max()
    assert gradient.min() > -1e-7 and np.abs(gradient * beta).max() < 1e-7


def test_default_floor_retains_redundant_lag():
    record = sid.run_experiment(sid.plants.second_order(), sid.signals.uniform(500, seed=0), 0.01)
    y, u = record.y[:, 0], record.u[:, 0]
    X = np.column_stack([y[1:-1], y[:-2], u[1:-1], u[:-2]])
    assert sid.HSICLasso(floor=0).fit(X, y[2:]).weights_[1] == 0
    assert sid.HSICLasso().fit(X, y[2:]).weights_[1] == 0.1


def test_peak_allocation_for_100000_rows_is_under_100_mib():
    X, y = make_problem(row_count=100_000, feature_count=20)
    tracemalloc.start()
    weights = hsic.compute_hsic_weights(X, y, floor=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100 * 2**20
    assert np.flatnonzero(weights).tolist() == [0, 1, 2]


@pytest.mark.parametrize("options", [{"alpha": 1}, {"alpha": -1}, {"alpha": "x"}, {"floor": 2}])
def test_invalid_parameter_is_named(options):
    with pytest.raises(sid.ParameterError, match=next(iter(options))):
        sid.HSICLasso(**options).fit(*make_problem())


def test_feature_limit_raises_data_error():
    with pytest.raises(sid.DataError, match="5,000"):
        sid.HSICLasso().fit(*make_problem(row_count=3, feature_count=5001))


def test_hsic_module_does_not_import_scikit_learn():
    code = "import sys, sysid_sparse.svr.feature_weights.hsic; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
