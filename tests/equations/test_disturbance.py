"""The coefficients of `Disturbance`."""

import numpy as np
import pytest

from sysid_sparse.equations.noise_model import Disturbance


@pytest.mark.parametrize(
    ("ar", "ma", "expected"),
    [
        ((1.5, -0.56), (0.3,), [1.5, -0.56]),
        ((0.9,), (0.3, 0.2, 0.1), [0.9, 0.0, 0.0]),
        ((), (), []),
    ],
)
def test_ar_padded_and_poles_both_return_padded_ar_coefficients(ar, ma, expected):
    disturbance = Disturbance(ar, ma, noise=1.0)
    assert disturbance.ar_padded == expected
    assert disturbance.poles == expected


def test_filter_poles_are_roots_of_ar_polynomial():
    disturbance = Disturbance((1.5, -0.56), (), noise=1.0)
    poles = np.roots([1, *np.negative(disturbance.ar_padded)])
    assert sorted(poles) == pytest.approx([0.7, 0.8])
