"""Evaluation, differentiation, printing and validation of `KernelExpansion`."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest

import sysid_sparse as sid
from support.printed_formulas import evaluate_printed_formula
from support.solver_cases import compute_reference_gram
from sysid_sparse.kernels.functions import Gaussian, Linear, Polynomial, Sigmoid

NAMES = ["flow", "feed", "temp"]
X = np.random.default_rng(1).normal(size=(20, 3))


def make_random_expansion(kernel, weights_shape):
    normal = np.random.default_rng(0).normal
    return sid.KernelExpansion(
        kernel,
        centres=normal(size=(5, weights_shape[0])),
        coefficients=normal(size=5),
        bias=-0.3,
        linear=normal(size=3),
        offset=normal(size=3),
        weights=normal(size=weights_shape),
        features=NAMES,
    )


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("kernel", [Gaussian(1.7), Linear(2), Polynomial(3), Sigmoid(2)], ids=repr)
class TestEveryKernelAndWeightShape:
    def test_values_match_numpy_reference(self, kernel, shape):
        f = make_random_expansion(kernel, shape)
        W = np.diag(f.weights) if len(shape) == 1 else f.weights
        terms = compute_reference_gram(kernel, (X - f.offset) @ W.T, f.centres) @ f.coefficients
        assert f(X) == pytest.approx(-0.3 + (X - f.offset) @ f.linear + terms, rel=1e-12)

    def test_gradient_matches_central_differences(self, kernel, shape):
        f = make_random_expansion(kernel, shape)
        differences = [(f(X + step) - f(X - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
        assert f.gradient(X) == pytest.approx(np.column_stack(differences), abs=1e-7)

    def test_printed_formula_evaluates_to_same_values(self, kernel, shape):
        f = make_random_expansion(kernel, shape)
        printed = [
            evaluate_printed_formula(str(f), dict(zip(NAMES, point, strict=True))) for point in X
        ]
        assert printed == pytest.approx(f(X), abs=1e-5)


def test_formula_without_terms_keeps_decimals_of_large_bias():
    f = sid.KernelExpansion(Gaussian(), np.empty((0, 2)), [], 1000000.125, linear=[-1, 0.5])
    assert str(f) == "y = 1000000.125 - x1 + 0.5 x2"


@pytest.mark.parametrize("term_count", [0, 2])
def test_default_expansion_propagates_nan_and_does_not_modify_its_argument(term_count):
    centers = X[:term_count]
    f = sid.KernelExpansion(Gaussian(), centers, np.ones(term_count), 0.5)
    rows = X.copy()
    rows[3, 1] = np.nan
    original_rows = rows.copy()
    expected = 0.5 + compute_reference_gram(Gaussian(), X, centers).sum(axis=1)
    expected[3] = np.nan
    assert f(rows) == pytest.approx(expected, nan_ok=True)
    assert np.array_equal(rows, original_rows, equal_nan=True)


def test_dataframe_columns_are_matched_by_name():
    f = make_random_expansion(Gaussian(), (3,))
    frame = pd.DataFrame(X, columns=NAMES)
    assert f(frame[NAMES[::-1]]) == pytest.approx(f(X), rel=1e-14)
    for incomplete in (frame.drop(columns="feed"), X[:, :2]):
        with pytest.raises(sid.DataError):
            f(incomplete)


def test_expansion_is_immutable_and_compares_by_value():
    coefficients = np.ones(2)
    f = sid.KernelExpansion(Gaussian(), X[:2], coefficients)
    coefficients[0] = 5
    assert f == sid.KernelExpansion(Gaussian(), X[:2], [1, 1]) != replace(f, kernel=Gaussian(2))
    with pytest.raises(ValueError, match="read-only"):
        f.centres[0] = 0
    with pytest.raises(FrozenInstanceError):
        f.bias = 1


@pytest.mark.parametrize(
    "change", [{"centres": X[:4]}, {"linear": [1]}, {"bias": np.nan}, {"features": ["a"]}]
)
def test_invalid_field_is_named_in_error(change):
    with pytest.raises(sid.DataError, match=next(iter(change))):
        replace(make_random_expansion(Gaussian(), (3,)), **change)
