"""Rerun the experiments of "Linear Programming-Based Sparse Kernel Regression with L1-Norm
Minimization for Nonlinear System Modeling"."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from common import (
    LAGS,
    Experiment,
    build_parser,
    compute_sinc,
    plot_experiment,
    run_experiments,
    save_figure,
    save_table,
)

import sysid_sparse as sid

PLANT = sid.plants.rational()  # eq. 29
WARMUP_LENGTH = 50  # samples dropped while the plant rises from zero to its operating range
PROCESS_NOISE_STD = 0.05  # reproduces the printed errors, unlike the stated variance of 0.5

# The validation inputs of Figures 12 to 14, each with the number of initial samples to drop.
VALIDATION_INPUTS = {
    "sinusoid": (lambda seed: sid.signals.sinusoid(550, 0, 1, period=100), WARMUP_LENGTH),
    "step": (lambda seed: sid.signals.step(500, 0, 1, at=0), 0),
    "random": (lambda seed: sid.signals.uniform(550, 0, 1, seed=1000 + seed), WARMUP_LENGTH),
}


def make_clean_sinc_data(seed):
    """Sample sin(x)/x, with the test points midway between the training points."""
    x = np.linspace(-10, 10, 399)
    return [(points[:, None], compute_sinc(points)) for points in (x[::2], x[1::2])]


def make_noisy_sinc_data(seed):
    """Sample sin(x)/x twice, with Gaussian noise of variance 0.005."""
    rng = np.random.default_rng(seed)
    x = np.linspace(-10, 10, 300)
    return [(x[:, None], compute_sinc(x) + rng.normal(0, np.sqrt(0.005), 300)) for _ in range(2)]


def make_sinusoid_data(seed):
    """Excite the plant with the sinusoid of eq. 35, at random phases. The paper specifies none."""
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 2)
    inputs = [sid.signals.sinusoid(500, 0, 1, period=100, phase=phase) for phase in phases]
    return [sid.run_experiment(PLANT, u) for u in inputs]


def make_noisy_plant_data(seed, *, noise_std=PROCESS_NOISE_STD, validation_input=None):
    """Excite the plant with random input, and add process noise inside the recursion.

    With a key of `VALIDATION_INPUTS` as `validation_input`, the test record is the noise-free
    response to that input.
    """
    rng = np.random.default_rng(seed)
    inputs = [sid.signals.uniform(500 + WARMUP_LENGTH, 0, 1, seed=rng) for _ in range(2)]
    train, test = (sid.run_experiment(PLANT, u, process_noise=noise_std, seed=rng) for u in inputs)
    if validation_input is None:
        return train[WARMUP_LENGTH:], test[WARMUP_LENGTH:]
    make_input, start = VALIDATION_INPUTS[validation_input]
    return train[WARMUP_LENGTH:], sid.run_experiment(PLANT, make_input(seed))[start:]


def make_l1_svr(epsilon, C, sigma):
    """Return an `L1SVR` without a bias, like the paper's formulas. The arguments follow it too."""
    return sid.L1SVR(C, epsilon, sigma, fit_intercept=False)


def make_estimators(epsilon, C, sigma):
    """Return the paper's estimator and its two baselines."""
    return [make_l1_svr(epsilon, C, sigma), sid.EpsilonSVR(C, epsilon, sigma), sid.RVM(sigma)]


NOISY_PLANT_ESTIMATOR = make_l1_svr(0.1, 1000, 6)
EXPERIMENTS = {
    "sinc": Experiment(make_clean_sinc_data, make_estimators(0.01, 100, 2.5)),
    "sinc, free bias": Experiment(make_clean_sinc_data, [sid.L1SVR(100, 0.01, 2.5)]),
    "noisy sinc": Experiment(make_noisy_sinc_data, make_estimators(0.1, 1000, 2.5)),
    "noisy sinc, sigma 0.1": Experiment(make_noisy_sinc_data, [make_l1_svr(0.1, 1000, 0.1)]),
    "plant, as stated": Experiment(make_sinusoid_data, [make_l1_svr(0.5, 1000, 6)]),
    "plant, sigma of eq. 31": Experiment(make_sinusoid_data, [make_l1_svr(0.5, 1000, 1.5)]),
    "plant, sigma of eq. 31, free bias": Experiment(
        make_sinusoid_data, [sid.L1SVR(1000, 0.5, 1.5)]
    ),
    "noisy plant, as stated": Experiment(
        partial(make_noisy_plant_data, noise_std=np.sqrt(0.5)), [NOISY_PLANT_ESTIMATOR]
    ),
    "noisy plant, our reading": Experiment(make_noisy_plant_data, [NOISY_PLANT_ESTIMATOR]),
} | {
    f"validation, {name}": Experiment(
        partial(make_noisy_plant_data, validation_input=name), [NOISY_PLANT_ESTIMATOR]
    )
    for name in VALIDATION_INPUTS
}
FIGURES = {
    "l1_sinc.png": "sinc",
    "l1_noisy_sinc.png": "noisy sinc",
    "l1_overfit.png": "noisy sinc, sigma 0.1",
    "l1_plant.png": "plant, sigma of eq. 31",
    "l1_noisy_plant.png": "noisy plant, our reading",
}


def plot_validations(model, path):
    """Plot the response of `model` to each of `VALIDATION_INPUTS`."""
    figure, axes = plt.subplots(len(VALIDATION_INPUTS), figsize=(10, 9), layout="constrained")
    for ax, name in zip(axes, VALIDATION_INPUTS, strict=True):
        _, test = make_noisy_plant_data(seed=0, validation_input=name)
        sid.plots.validation(sid.validate(model, test[:200]), ax=ax)
        ax.set_ylabel(f"y, {name} input")
    save_figure(figure, "The noisy plant's model on other inputs, first 200 samples", path)


def main(arguments=None):
    args = build_parser(__doc__).parse_args(arguments)
    table = run_experiments(EXPERIMENTS, seed_count=1 if args.quick else 10)
    save_table(table, "All experiments, medians over the seeds", args.out / "l1.csv")

    sinc_train, _ = make_clean_sinc_data(seed=0)
    print("\nEq. 27", make_l1_svr(0.01, 100, 2.5).fit(*sinc_train).expansion_, sep="\n")
    plant_train, _ = make_noisy_plant_data(seed=0)
    model = sid.fit(plant_train, LAGS, NOISY_PLANT_ESTIMATOR, scale=False)
    print("\nOur counterpart of eq. 33", model, sep="\n")

    for file_name, name in FIGURES.items():
        make_data, estimators = EXPERIMENTS[name]
        plot_experiment(name, make_data, estimators[0], args.out / file_name)
    plot_validations(model, args.out / "l1_validation.png")


if __name__ == "__main__":
    main()
