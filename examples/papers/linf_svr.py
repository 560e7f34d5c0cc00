"""Rerun Tables 1 to 3 of "A Sparse L∞-Norm Regularized Least Squares Support Vector Regression"."""

from functools import partial

import numpy as np
from common import (
    Experiment,
    build_parser,
    compute_sinc,
    plot_experiment,
    run_experiments,
    save_table,
)

import sysid_sparse as sid


def make_sinc_data(seed, *, as_stated):
    """Sample eq. 55. The printed results need uniform noise on ±0.2, and the input x/π."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-4 * np.pi, 4 * np.pi, (2, 500))
    noise = rng.normal(0, 0.2, x.shape) if as_stated else rng.uniform(-0.2, 0.2, x.shape)
    X = x[:, :, None] / (1 if as_stated else np.pi)
    return list(zip(X, compute_sinc(x) + noise, strict=True))


def simulate_plant(seed, *, plant, sample_count, max_input):
    """Return a training and a test record, from zero initial state under uniform random input."""
    rng = np.random.default_rng(seed)
    inputs = [sid.signals.uniform(sample_count, 0, max_input, seed=rng) for _ in range(2)]
    return [sid.run_experiment(plant, u, dt=0.01) for u in inputs]


def make_linear_data(seed):
    """Simulate eq. 56."""
    return simulate_plant(seed, plant=sid.plants.second_order(), sample_count=500, max_input=2)


def make_nonlinear_data(seed):
    """Simulate eq. 58."""
    return simulate_plant(seed, plant=sid.plants.bilinear(), sample_count=200, max_input=1)


def define_experiment(make_data, *, sigma, C):
    """Compare `LInfSVR` with the baselines. The paper omits their settings, so all use the same."""
    estimators = [sid.LInfSVR(C, sigma), sid.LSSVR(C, sigma), sid.EpsilonSVR(C, 0.01, sigma)]
    return Experiment(make_data, estimators)


EXPERIMENTS = {
    "sinc, as stated": define_experiment(partial(make_sinc_data, as_stated=True), sigma=0.8, C=100),
    "sinc, our reading": define_experiment(
        partial(make_sinc_data, as_stated=False), sigma=0.8, C=100
    ),
    "linear plant, as stated": define_experiment(make_linear_data, sigma=0.8, C=1e3),
    "linear plant, our reading": define_experiment(make_linear_data, sigma=0.8, C=1e4),
    "nonlinear plant, as stated": define_experiment(make_nonlinear_data, sigma=0.2, C=1e3),
    "nonlinear plant, our reading": define_experiment(make_nonlinear_data, sigma=2.0, C=1e4),
}
# The experiment and the index of its estimator, by file name.
FIGURES = {
    "linf_sinc.png": ("sinc, our reading", 0),
    "linf_linear.png": ("linear plant, our reading", 0),
    # The paper's Figure 7: no coefficient of LSSVR is zero.
    "linf_linear_lssvr.png": ("linear plant, our reading", 1),
    "linf_nonlinear.png": ("nonlinear plant, our reading", 0),
}


def main(arguments=None):
    args = build_parser(__doc__).parse_args(arguments)
    table = run_experiments(EXPERIMENTS, seed_count=1 if args.quick else 10)
    save_table(table, "Tables 1 to 3, medians over the seeds", args.out / "linf.csv")
    for file_name, (name, estimator_index) in FIGURES.items():
        make_data, estimators = EXPERIMENTS[name]
        plot_experiment(name, make_data, estimators[estimator_index], args.out / file_name)


if __name__ == "__main__":
    main()
