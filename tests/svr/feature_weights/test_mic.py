from itertools import combinations

import numpy as np
import pytest
from scipy.stats import entropy

import sysid_sparse as sid


def compute_mic(x, y):
    return sid.MIC().fit(x[:, None], y).scores_[0]


def compute_mic_by_brute_force(x, y):
    """Enumerate all cuts on each axis, with bins of equal counts on the other."""
    max_cells = max(4, int(len(x) ** 0.6))
    best_score = 0
    for free, fixed in ((x, y), (y, x)):
        for q in range(2, max_cells // 2 + 1):
            labels = fixed.argsort().argsort() * q // len(x)
            for p in range(2, max_cells // q + 1):
                for cuts in combinations(np.unique(free)[:-1], p - 1):
                    joint = np.zeros((p, q))
                    np.add.at(joint, (np.searchsorted(cuts, free), labels), 1)
                    marginal_entropy = entropy(joint.sum(0)) + entropy(joint.sum(1))
                    information = marginal_entropy - entropy(joint.ravel())
                    best_score = max(best_score, information / np.log(min(p, q)))
    return best_score


@pytest.mark.parametrize("row_count", [6, 12, 24, 30])  # each divides into its 2 or 3 equal bins
@pytest.mark.parametrize("seed", range(2))
def test_agrees_with_brute_force(row_count, seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, row_count))
    y = x**2 + noise
    assert compute_mic(x, y) == pytest.approx(compute_mic_by_brute_force(x, y), abs=1e-12)


@pytest.mark.parametrize("f", [np.negative, np.exp, np.square, lambda x: np.sin(12 * x) + x])
def test_is_one_on_noise_free_functions(f):
    x = np.random.default_rng(0).uniform(-1, 1, 500)
    assert compute_mic(x, f(x)) == pytest.approx(1, abs=1e-12)


def test_is_small_on_independent_data_and_decreases_with_row_count():
    x, y = np.random.default_rng(0).normal(size=(2, 4000))
    assert compute_mic(x, y) < 0.1 < compute_mic(x[:400], y[:400]) < 0.22


def test_matches_value_in_minepy_documentation():
    x = np.linspace(0, 1, 1000)
    y = np.sin(10 * np.pi * x) + x + np.random.RandomState(0).uniform(-1, 1, 1000)
    assert compute_mic(x, y) == pytest.approx(0.505716693417, abs=1e-9)


def test_cuts_never_separate_equal_values():
    # Sorted rows would appear perfectly dependent if a cut could separate equal values.
    x, y = np.repeat([0.0, 1.0], 50), np.tile(np.repeat([0.0, 1.0], 25), 2)
    assert compute_mic(x, y) == 0
    imbalanced = np.repeat([0.0, 1.0], [90, 10])
    assert compute_mic(imbalanced, imbalanced) == pytest.approx(entropy([0.9, 0.1], base=2))


def test_row_limit_raises_data_error():
    with pytest.raises(sid.DataError, match="HSICLasso"):
        compute_mic(np.arange(100_001.0), np.arange(100_001.0))
