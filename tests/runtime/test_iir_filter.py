import numpy as np
import pytest
from scipy.signal import lfilter

from sysid_sparse._runtime.iir_filter import apply_iir_filter


@pytest.mark.parametrize("shape", [(1,), (3,), (200,), (2, 3), (200, 1), (200, 5), (200, 0)])
@pytest.mark.parametrize(("zero_count", "pole_count"), [(0, 0), (0, 4), (5, 0), (2, 7)])
def test_iir_filter_matches_scipy_lfilter(shape, zero_count, pole_count):
    rng = np.random.default_rng(0)
    numerator = rng.normal(size=zero_count + 1)
    signals = rng.normal(size=shape)
    denominator = np.atleast_1d(np.poly(rng.uniform(-0.9, 0.9, pole_count)))
    expected = lfilter(numerator, denominator, signals, axis=0) if signals.size else signals
    np.testing.assert_allclose(
        apply_iir_filter(numerator, denominator, signals), expected, atol=1e-11, strict=True
    )
