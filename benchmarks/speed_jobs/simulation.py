"""Free runs: `simulate`, `Stepper`, `simulate_batch` and the python-control system."""

import ctypes
import subprocess
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import sysid_sparse as sid
from speed_jobs import Comparison, Job

LAGS = sid.Lags(y=2, u=2)
ZERO_HISTORY = sid.Record([0.0], [0.0])
is_close = partial(np.allclose, atol=1e-9)

# One translation unit, so that the compiler may inline the step as it would in a user's program.
C_DRIVER_SOURCE = """
#include "plant.c"
void simulate_plant(const double *u, double *y, long sample_count) {
    const double zero = 0;
    plant_state state;
    plant_init(&state, &zero, &zero);
    for (long k = 0; k < sample_count; ++k) plant_step(&state, u + k, y + k);
}
"""


def generate_input(sample_count, seed=1):
    u = sid.signals.uniform(sample_count, -1, 1, seed=seed)
    u[:2] = 0  # the peers use the first two samples as history
    return u


def make_record(sample_count, seed=0):
    u = generate_input(sample_count, seed)
    y = np.zeros(sample_count)
    for k in range(2, sample_count):
        y[k] = 0.6 * y[k - 1] - 0.2 * y[k - 2] + np.tanh(u[k - 1]) + 0.2 * u[k - 2] ** 2
    return sid.Record(u, y)


def fit_gaussian_model(term_count):
    """Fit `make_record`'s plant with a linear part and exactly `term_count` Gaussian terms."""
    warnings.simplefilter("ignore", sid.ExtrapolationWarning)
    model = sid.fit(make_record(term_count + 2), LAGS, sid.LSSVR(C=100, sigma=2), scale=False)
    train = make_record(2000)
    (expansion,) = model.expansions
    X = np.column_stack([train.y[1:-1], train.y[:-2], train.u[1:-1], train.u[:-2]])
    basis = np.column_stack([expansion.kernel(X, expansion.centres), X, np.ones(len(X))])
    *solution, bias = np.linalg.lstsq(basis, train.y[2:, 0], rcond=1e-5)[0]
    expansion = replace(
        expansion, coefficients=solution[:term_count], linear=solution[term_count:], bias=bias
    )
    return replace(model, expansions=(expansion,), support=None)


def compare_with_sysidentpy(epsilon, sample_count):
    from sklearn.svm import SVR
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.general_estimators import NARX

    train = make_record(1000)
    u = generate_input(sample_count)[:, None]
    model = sid.fit(train, LAGS, sid.EpsilonSVR(C=10, epsilon=epsilon, sigma=2), scale=False)
    svr = SVR(C=10, epsilon=epsilon, gamma=1 / 8)
    peer = NARX(base_estimator=svr, xlag=2, ylag=2, basis_function=Polynomial(degree=1))
    peer.fit(X=train.u.copy(), y=train.y.copy())
    return Comparison(
        lambda: model.simulate(u[2:], ZERO_HISTORY),
        lambda: peer.predict(X=u, y=np.zeros((2, 1)))[2:],
        partial(np.allclose, atol=0.02),  # libsvm stops at a tolerance
        lambda _: f"{model.n_terms} terms",
    )


def compare_with_fastcan(term_count, sample_count):
    """Compare with as many polynomial terms, fitted to the same plant: fastcan has no kernels."""
    from fastcan.narx import make_narx

    train = make_record(2000)
    u = generate_input(sample_count)[:, None]
    model = fit_gaussian_model(term_count)
    peer = make_narx(train.u, train.y, term_count, max_delay=2, poly_degree=4, verbose=0)
    peer.fit(train.u, train.y)
    return Comparison(
        lambda: model.simulate(u[2:], ZERO_HISTORY),
        lambda: peer.predict(u, y_init=np.zeros((2, 1)))[2:],
        lambda our_y, peer_y: np.std(our_y - peer_y) < 0.15 * np.std(peer_y),
    )


def compare_with_c(term_count, sample_count):
    u = generate_input(sample_count)
    model = fit_gaussian_model(term_count)
    with tempfile.TemporaryDirectory() as directory:
        sid.export(model, Path(directory, "plant.c"))
        Path(directory, "run.c").write_text(C_DRIVER_SOURCE)
        flags = ["-O2", "-shared", "-fPIC", "-fno-semantic-interposition"]
        subprocess.run(["gcc", *flags, "run.c", "-o", "run.so", "-lm"], cwd=directory, check=True)
        simulate_plant = ctypes.CDLL(str(Path(directory, "run.so"))).simulate_plant

    def run_in_c():
        y = np.empty((sample_count, 1))
        simulate_plant(u.ctypes, y.ctypes, ctypes.c_long(sample_count))
        return y

    return Comparison(lambda: model.simulate(u, ZERO_HISTORY), run_in_c, is_close)


def build_numpy_formula(model):
    """Return the formula as a numpy function, as a user would write it for one sample."""
    (expansion,) = model.expansions
    gain = -0.5 / expansion.kernel.sigma**2
    return lambda x: (
        expansion.bias
        + expansion.linear @ x
        + expansion.coefficients @ np.exp(gain * ((expansion.centres - x) ** 2).sum(axis=1))
    )


def compare_stepper(term_count, sample_count):
    u = generate_input(sample_count).tolist()
    model = fit_gaussian_model(term_count)
    evaluate_formula = build_numpy_formula(model)

    def run_stepper():
        step = sid.Stepper(model, ZERO_HISTORY).step
        return [step(sample)[0] for sample in u]

    def run_numpy_loop():
        x = np.zeros(4)
        y = []
        for sample in u:
            y.append(evaluate_formula(x))
            x = np.array([y[-1], x[0], sample, x[2]])
        return y

    return Comparison(run_stepper, run_numpy_loop, is_close)


def compare_batch(run_count, sample_count):
    u = generate_input(run_count * sample_count).reshape(run_count, sample_count)
    model = fit_gaussian_model(40)
    (expansion,) = model.expansions

    def run_vectorized():
        from sklearn.metrics.pairwise import rbf_kernel

        x = np.zeros((run_count, 4))
        y = np.empty((run_count, sample_count, 1))
        for k in range(sample_count):
            kernels = rbf_kernel(x, expansion.centres, gamma=0.5 / expansion.kernel.sigma**2)
            y[:, k, 0] = expansion.bias + x @ expansion.linear + kernels @ expansion.coefficients
            x = np.column_stack([y[:, k, 0], x[:, 0], u[:, k], x[:, 2]])
        return y

    return Comparison(lambda: sid.simulate_batch(model, u, ZERO_HISTORY), run_vectorized, is_close)


def compare_closed_loop(term_count, sample_count, is_peer_constant=False):
    """Compare feedback loops. An `is_peer_constant` peer measures python-control's overhead."""
    import control

    model = fit_gaussian_model(term_count)
    evaluate_formula = build_numpy_formula(model)
    numpy_system = control.nlsys(
        lambda t, x, u, params: np.array([evaluate_formula(x), x[0], u[0], x[2]]),
        lambda t, x, u, params: evaluate_formula(x),
        inputs=1,
        outputs=1,
        states=4,
        dt=1.0,
    )
    plant = sid.to_control(model)
    integrator = control.tf([0.1], [1, -1], 1.0)
    times = np.arange(float(sample_count))
    reference = generate_input(sample_count)

    def make_loop_simulation(system, x0):
        loop = control.feedback(system, integrator)
        return lambda: control.input_output_response(loop, times, reference, [x0, 0]).outputs

    run_ours = make_loop_simulation(plant, sid.initial_state(plant, ZERO_HISTORY))
    if is_peer_constant:
        zeros = np.zeros(4)
        constant_system = control.nlsys(
            lambda *_: zeros, lambda *_: zeros[:1], inputs=1, outputs=1, states=4, dt=1.0
        )
        return Comparison(
            run_ours,
            make_loop_simulation(constant_system, zeros),
            lambda our_y, peer_y: our_y.any() and not peer_y.any(),
        )
    return Comparison(run_ours, make_loop_simulation(numpy_system, np.zeros(4)), is_close)


def make_jobs(name_template, peer_name, target_speedup, prepare_comparison, argument_tuples):
    """Return a job for each tuple of arguments, which also fill `name_template`."""
    return [
        Job(
            name_template.format(*arguments),
            peer_name,
            target_speedup,
            partial(prepare_comparison, *arguments),
        )
        for arguments in argument_tuples
    ]


JOBS = [
    *make_jobs(
        "`simulate`, ε = {}, {:,} samples",
        "SysIdentPy with SVR",
        500,
        compare_with_sysidentpy,
        [(0.1, 1000), (0.005, 1000)],
    ),
    *make_jobs(
        "`simulate`, {} terms each, {:,} samples",
        "fastcan",
        100,
        compare_with_fastcan,
        [(12, 1000), (40, 20_000)],
    ),
    *make_jobs(
        "`simulate`, {} terms, {:,} samples",
        "exported C, -O2",
        1 / 1.2,
        compare_with_c,
        [(12, 1000), (12, 100_000), (40, 1000), (40, 100_000), (500, 20_000)],
    ),
    *make_jobs(
        "`Stepper`, {} terms, {:,} steps", "numpy by hand", 2, compare_stepper, [(40, 10_000)]
    ),
    *make_jobs(
        "`simulate_batch`, {:,} runs of {:,} samples",
        "scikit-learn's kernel across runs",
        2,
        compare_batch,
        [(2000, 30), (100, 2000)],
    ),
    *make_jobs(
        "`to_control` in a loop, {} terms, {:,} samples",
        "`control.nlsys` by hand",
        2,
        compare_closed_loop,
        [(40, 1000)],
    ),
    Job(
        "`to_control` in the same loop",
        "a `control.nlsys` that computes nothing",
        1 / 1.3,
        partial(compare_closed_loop, 40, 1000, is_peer_constant=True),
    ),
]
