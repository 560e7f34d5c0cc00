"""The papers' experiments, as the example scripts run them, against independent reference values.

The references were measured with cvxpy and HiGHS, on other seeds.
"""

import importlib
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

# Train RMSE, test RMSE, the range of the median number of support vectors, and free-run RMSE.
REFERENCES = {
    "linf_svr": {
        "sinc, as stated": (0.231, 0.243, (14, 20), None),
        "sinc, our reading": (0.1154, 0.1159, (11, 15), None),
        "linear plant, as stated": (0.0146, 0.0193, (33, 41), None),
        "linear plant, our reading": (0.0058, 0.0107, (49, 60), 0.046),
        "nonlinear plant, as stated": (0.0064, 0.034, (72, 88), None),
        "nonlinear plant, our reading": (0.0054, 0.0069, (12, 15), 0.0089),
    },
    "l1_svr": {
        "sinc": (0.00202, 0.00202, (10, 10), None),
        "sinc, free bias": (0.00433, 0.00433, (8, 8), None),
        "noisy sinc": (0.0711, 0.0732, (10, 13), None),
        "plant, as stated": (0.080, 0.084, (3, 3), 0.42),
        "plant, sigma of eq. 31, free bias": (0.028, 0.035, (6, 8), 0.076),
        "noisy plant, as stated": (0.707, 0.707, (5, 20), None),
        "noisy plant, our reading": (0.052, 0.053, (4, 6), None),
        "validation, sinusoid": (0.052, 0.041, (4, 6), None),
        "validation, step": (0.052, 0.092, (4, 6), None),
    },
}


@pytest.fixture
def import_script(monkeypatch):
    """Return a function that imports a module of examples/papers by name."""
    matplotlib.use("agg")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "papers")
    return importlib.import_module


def compute_median_scores(import_script, paper, name):
    """Run the experiment `name` without its baselines, and return its row of the table."""
    experiment = import_script(paper).EXPERIMENTS[name]
    experiment = experiment._replace(estimators=experiment.estimators[:1])
    return import_script("common").run_experiments({name: experiment}, seed_count=10).iloc[0]


@pytest.mark.parametrize(
    ("paper", "name"), [(paper, name) for paper in REFERENCES for name in REFERENCES[paper]]
)
def test_experiment_matches_reference_values(import_script, paper, name):
    train_rmse, test_rmse, (min_support, max_support), free_run_rmse = REFERENCES[paper][name]
    row = compute_median_scores(import_script, paper, name)
    # With eq. 31's narrow kernel the error varies from 0.027 to 0.040 with the sinusoid's phase.
    assert row["train RMSE"] == pytest.approx(train_rmse, rel=0.25 if "eq. 31" in name else 0.05)
    assert row["test RMSE"] == pytest.approx(test_rmse, rel=0.25)
    assert min_support <= row["SVs"] <= max_support
    if free_run_rmse:
        assert row["free run RMSE"] == pytest.approx(free_run_rmse, rel=0.25)


def test_narrow_kernel_overfits_noisy_sinc(import_script):
    row = compute_median_scores(import_script, "l1_svr", "noisy sinc, sigma 0.1")
    assert row["SVs"] == pytest.approx(130, abs=8)
    assert row["train RMSE"] < 0.06 and row["test RMSE"] > 0.08


@pytest.mark.parametrize(("paper", "figure_count"), [("linf_svr", 4), ("l1_svr", 6)])
def test_script_writes_table_and_figures(import_script, tmp_path, paper, figure_count):
    import_script(paper).main(["--quick", "--out", str(tmp_path)])
    (table,) = tmp_path.glob("*.csv")
    assert set(pd.read_csv(table).experiment) == set(import_script(paper).EXPERIMENTS)
    assert len(list(tmp_path.glob("*.png"))) == figure_count


@pytest.mark.slow
def test_weighting_script_ranks_methods_on_data_directory(import_script, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).uniform(size=(120, 4)), columns=list("abcd"))
    table.assign(rise_time=100 * np.sin(3 * table.a)).to_csv(tmp_path / "servo.csv", index=False)
    arguments = [str(tmp_path), "--quick", "--out", str(tmp_path / "out")]
    with pytest.raises(SystemExit):  # seven of the eight sets are missing
        import_script("hsic_lasso_svr").main(arguments)

    import_script("hsic_lasso_svr").main([*arguments, "--sets", "Servo"])
    ranks = pd.read_csv(tmp_path / "out" / "hsic_ranks.csv", index_col=0)
    assert ranks.sum(axis=1).tolist() == [15, 28]
    scores = pd.read_csv(tmp_path / "out" / "hsic_r2.csv").iloc[0]
    assert scores["HL"] > max(0.95, scores["SVR"])
    assert (tmp_path / "out" / "hsic_servo.png").exists()
