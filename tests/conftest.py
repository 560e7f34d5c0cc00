import os
import sys

import pytest

# Set here and not through matplotlib, so that the scripts which tests start inherit it.
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def without_unseen_drift(monkeypatch):
    """Restrict the covariance to the fitted disturbance, which a Monte Carlo test can verify."""
    from sysid_sparse.estimation.optimization import covariance

    monkeypatch.setattr(
        covariance, "_estimate_drift_factor", lambda jacobian, *_: 0 * jacobian[:, :1]
    )
