"""Resolution of `Lags` to regressors."""

import numpy as np
import pytest

from sysid_sparse import Lags, ParameterError, Record

SAMPLES = np.arange(30.0)
# Each value encodes its signal in the hundreds and its sample index in the remainder.
RECORD = Record(
    np.column_stack([100 + SAMPLES, 200 + SAMPLES]), SAMPLES, inputs=["a", "b"], outputs="y"
)


@pytest.mark.parametrize(
    ("lags", "expected_names", "expected_at_sample_20"),
    [
        (Lags(2, 1), "y[k-1] y[k-2] a[k-1] b[k-1]", [19, 18, 119, 219]),
        (Lags(0, [0]), "a[k] b[k]", [120, 220]),
        (Lags([5, 1, 5], 0), "y[k-1] y[k-5]", [19, 15]),
        (Lags(1, {"b": 2}, delay=7), "y[k-1] b[k-8] b[k-9]", [19, 212, 211]),
        (Lags(0, {"b": [0], "a": range(1, 2)}, {"b": 3}), "a[k-1] b[k-3]", [119, 217]),
    ],
)
def test_regressor_names_match_regressor_values(lags, expected_names, expected_at_sample_20):
    signature = RECORD.signature
    regressors = lags.to_regressor_index(signature)
    matrix = regressors.build_matrix(RECORD.table(), np.array([20]))
    assert regressors.format_names(signature.columns) == tuple(expected_names.split())
    assert matrix.tolist() == [expected_at_sample_20]
    assert regressors.to_lags(signature).to_regressor_index(signature) == regressors


@pytest.mark.parametrize("seed", range(20))
def test_row_is_complete_only_if_its_lag_window_has_no_nan(seed):
    rng = np.random.default_rng(seed)
    table = np.where(rng.random((30, 3)) < 0.06, np.nan, RECORD.table())
    output_lags = rng.integers(1, 5, 2).tolist()
    input_lags = rng.integers(0, 5, 2).tolist()
    input_window_end = 1 if 0 in input_lags else 0
    expected = [
        k >= max(output_lags + input_lags)
        and not np.isnan(table[k - max(output_lags) : k, 0]).any()
        and not np.isnan(table[k - max(input_lags) : k + input_window_end, 1]).any()
        for k in range(30)
    ]
    regressors = Lags(output_lags, {"a": input_lags}).to_regressor_index(RECORD.signature)
    assert regressors.find_complete_rows(table).tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0]}, "at least 1"),
        ({"u": -1}, "at least 0"),
        ({"u": 1.5}, "whole number"),
        ({"u": "12"}, "whole number"),
        ({"delay": -1}, "delay"),
        ({"y": 10**9}, "limit"),
        ({"y": 0, "u": 0}, "no regressor"),
        ({"u": {"c": 1}}, r"'c', but the inputs are \['a', 'b'\]"),
    ],
)
def test_invalid_lags_raise_parameter_error(arguments, message):
    with pytest.raises(ParameterError, match=message):
        Lags(**arguments).to_regressor_index(RECORD.signature)
