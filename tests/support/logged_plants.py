"""Records of plants with known equations, for the tests of `refine` and `identify`."""

import numpy as np
from scipy.signal import lfilter

import sysid_sparse as sid

# The samples that are simulated and discarded before a record begins.
WARMUP_LENGTH = 250


def generate_piecewise_constant(row_count, rng, hold=5):
    """Return uniform random levels between −1 and 1, each lasting `hold` samples."""
    return np.repeat(rng.uniform(-1, 1, row_count // hold + 1), hold)[:row_count]


def apply_valve_curve(u):
    """Return the static nonlinearity of the Hammerstein plant."""
    return np.tanh(2 * u) + 0.4 * u**2


def simulate_linear(u, dead_time=0):
    """Return the response of a second-order plant with unit gain."""
    return lfilter([0] * (dead_time + 1) + [0.12, 0.08], [1, -1.3, 0.5], u)


def simulate_hammerstein(u, dead_time=0):
    """Return the response of the valve curve followed by the linear plant."""
    return simulate_linear(apply_valve_curve(u), dead_time)


def make_plant_record(plant, row_count, noise=0.02, seed=0, inputs=1, hold=5):
    """Return a record of `plant`, which takes `inputs` arrays, after a warm-up.

    `noise` is the standard deviation of the measurement noise. The first input changes every `hold`
    samples, and each further one two samples less often.
    """
    rng = np.random.default_rng(seed)
    u = [
        generate_piecewise_constant(row_count + WARMUP_LENGTH, rng, hold + 2 * input_index)
        for input_index in range(inputs)
    ]
    y = np.transpose(plant(*u))[WARMUP_LENGTH:]
    return sid.Record(np.transpose(u)[WARMUP_LENGTH:], y + noise * rng.normal(size=y.shape))


def make_hammerstein_record(row_count, noise=0.02, seed=0):
    """Return an open-loop record of the Hammerstein plant."""
    return make_plant_record(simulate_hammerstein, row_count, noise, seed)


def make_closed_loop_record(row_count, noise_pole, seed=0):
    """Return a record of the Hammerstein plant under PI control, with AR(1) measurement noise."""
    rng = np.random.default_rng(seed)
    setpoint = 0.8 * generate_piecewise_constant(row_count, rng, hold=30) + 0.3
    noise_gain = 0.1 * np.sqrt(1 - noise_pole**2)
    disturbance = lfilter([noise_gain], [1, -noise_pole], rng.normal(size=row_count))
    u, y = np.zeros(row_count), np.zeros(row_count)
    integral = 0.0
    for k in range(2, row_count):
        y[k] = (
            1.3 * y[k - 1]
            - 0.5 * y[k - 2]
            + 0.12 * apply_valve_curve(u[k - 1])
            + 0.08 * apply_valve_curve(u[k - 2])
        )
        error = setpoint[k] - y[k] - disturbance[k]
        integral = np.clip(integral + 0.08 * error, -1, 1)
        u[k] = np.clip(error + integral, -1.1, 1.1)
    return sid.Record(u, y + disturbance)
