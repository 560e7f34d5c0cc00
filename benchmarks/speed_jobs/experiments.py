"""`run_experiment` against python-control's simulation of the same sampled plant."""

from functools import partial

import numpy as np

import sysid_sparse as sid
from speed_jobs import Comparison, Job

DT = 0.01


def compare_simulations(plant, sample_count, simulate_peer):
    """Compare `run_experiment` with `simulate_peer(times, u)`, which returns the output."""
    u = sid.signals.uniform(sample_count, 0, 1, seed=0)
    times = DT * np.arange(sample_count)
    return Comparison(
        lambda: sid.run_experiment(plant, u, DT).y[:, 0],
        lambda: simulate_peer(times, u),
        partial(np.allclose, atol=1e-6),
    )


def compare_linear_plant(sample_count):
    import control

    plant = sid.plants.second_order()

    def simulate_peer(times, u):
        return control.forced_response(plant.sample(DT), times, u).outputs

    return compare_simulations(plant, sample_count, simulate_peer)


def compare_discrete_plant(sample_count):
    import control

    plant = sid.plants.rational(dt=DT)

    def simulate_peer(times, u):
        return control.input_output_response(plant, times, u).outputs

    return compare_simulations(plant, sample_count, simulate_peer)


def compare_continuous_plant(sample_count):
    import control

    pendulum = control.nlsys(
        lambda t, x, u, params: np.array([x[1], 40 * (u[0] - np.sin(x[0])) - 5 * x[1]]),
        lambda t, x, u, params: x[:1],
        inputs=1,
        outputs=1,
        states=2,
    )

    def simulate_peer(times, u):
        """Integrate each sample separately: one call would not apply a zero-order hold to `u`."""
        states = np.zeros((sample_count, 2))
        for k in range(sample_count - 1):
            response = control.input_output_response(pendulum, times[k : k + 2], u[k], states[k])
            states[k + 1] = response.states[:, -1]
        return states[:, 0]

    return compare_simulations(pendulum, sample_count, simulate_peer)


JOBS = [
    Job(
        f"`run_experiment`, {kind}, {sample_count:,} samples",
        "python-control",
        2,
        partial(prepare_comparison, sample_count),
    )
    for kind, prepare_comparison, sample_count in [
        ("linear", compare_linear_plant, 500),
        ("linear", compare_linear_plant, 100_000),
        ("discrete nonlinear", compare_discrete_plant, 20_000),
        ("continuous nonlinear", compare_continuous_plant, 2_000),
    ]
]
