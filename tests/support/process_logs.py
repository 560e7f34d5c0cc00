"""Step tests of process plants, which are discretised independently of the package."""

import numpy as np
from scipy import signal

import sysid_sparse as sid

# Simulation steps per sample, which sets the resolution of a dead time.
OVERSAMPLING = 10


def simulate_transfer_function(numerator, denominator, u, dead_time=0.0):
    """Return the response of a continuous plant to `u`, with a zero-order hold and zero state."""
    b, a, _ = signal.cont2discrete((numerator, denominator), 1 / OVERSAMPLING)
    oversampled = np.r_[np.zeros(round(OVERSAMPLING * dead_time)), np.repeat(u, OVERSAMPLING)]
    return signal.lfilter(b[0], a, oversampled)[: OVERSAMPLING * len(u) : OVERSAMPLING]


def simulate_first_order(u, gain, time_constant, dead_time=0.0):
    """Return the response of a first-order plant with dead time. Times are in samples."""
    return simulate_transfer_function([gain], [time_constant, 1], u, dead_time)


def generate_steps(row_count, hold, seed):
    """Return ten zeros, and then random levels between −1 and 1 that last `hold` samples each."""
    levels = np.random.default_rng(seed).uniform(-1, 1, row_count // hold + 1)
    return np.r_[np.zeros(10), np.repeat(levels, hold)][:row_count]


def generate_drift(row_count, time_constant, seed):
    """Return an AR(1) disturbance with unit standard deviation."""
    innovations = np.random.default_rng(seed).normal(size=row_count)
    values = signal.lfilter([1], [1, -np.exp(-1 / time_constant)], innovations)
    return values / values.std()


def make_noisy_record(u, y, noise, seed=0):
    """Return a record with white noise of standard deviation `noise` added to `y`."""
    return sid.Record(u, y + noise * np.random.default_rng(seed).normal(size=np.shape(y)))


def simulate_pi_loop(setpoint, disturbance, gain=2.0, time_constant=30.0, kp=1.5):
    """Return a record of a first-order plant under PI control, with `disturbance` on its output."""
    pole = np.exp(-1 / time_constant)
    state = integral = 0.0
    u, y = np.zeros((2, len(setpoint)))
    for k in range(len(setpoint)):
        y[k] = state + disturbance[k]
        integral += kp * (setpoint[k] - y[k]) / time_constant
        u[k] = kp * (setpoint[k] - y[k]) + integral
        state = pole * state + gain * (1 - pole) * u[k]
    return sid.Record(u, y)


def compute_dc_gain(model, **operating_point):
    """Return the steady-state gain of `model`, linearised at `operating_point`."""
    return np.squeeze(sid.linearize(model, **operating_point).dcgain())


def compute_step_error(model, plant, row_count=200, size=1.0):
    """Return the maximum error of `model` in the response to a step from 0 to `size`."""
    u = np.r_[np.zeros(5), np.full(row_count, size)]
    response = model.simulate(u)[:, 0]
    return np.abs(response - response[0] - plant(u)).max()
