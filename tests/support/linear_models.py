"""Models and logs of continuous-time linear plants with known parameters."""

import numpy as np
from scipy import signal

import sysid_sparse as sid
from support.process_logs import simulate_transfer_function
from sysid_sparse.equations.equation import Equation
from sysid_sparse.equations.regressors import RegressorIndex
from sysid_sparse.equations.trained_range import TrainedRange
from sysid_sparse.kernels.expansion import build_affine_expansion
from sysid_sparse.model.narx_model import build_model


def discretize_plant(numerator, denominator, delay=0, dt=1.0):
    """Build the exact zero-order-hold model of a plant, with a dead time of `delay` samples."""
    (b,), a, _ = signal.cont2discrete((numerator, denominator), dt)
    output_pairs = [(0, lag) for lag in range(1, len(a))]
    input_pairs = [(1, delay + lag) for lag in range(len(b))]
    coefficients = np.r_[-a[1:], b]
    terms = zip(output_pairs + input_pairs, coefficients, strict=True)
    regressors = RegressorIndex.from_pairs(pair for pair, coefficient in terms if coefficient)
    equation = Equation("y", regressors, build_affine_expansion(coefficients[coefficients != 0]))
    signature = sid.Record([0, 1], [0, 1], dt).signature
    trained_range = TrainedRange((-1.0, -1.0), (1.0, 1.0), (0.0, 0.0))
    return build_model(signature, [equation], trained_range=trained_range)


def make_two_by_two_record(sample_count=900):
    """Simulate a noisy log, sampled every 5 s, of a plant with the DC gains [[2, 1], [−1, 3]]."""
    rng = np.random.default_rng(0)
    step_signals = [
        np.repeat(rng.uniform(-1, 1, sample_count), step_length)[:sample_count]
        for step_length in (40, 55)
    ]
    u = np.column_stack(step_signals)
    u[:10] = 0
    # By output and input: the gain, and the time constant and dead time in samples.
    channels = [[(2, 10, 3), (1, 20, 8)], [(-1, 15, 5), (3, 8, 0)]]
    y = np.zeros((sample_count, 2))
    for output_index, input_index in np.ndindex(2, 2):
        gain, time_constant, dead_time = channels[output_index][input_index]
        y[:, output_index] += simulate_transfer_function(
            [gain], [time_constant, 1], u[:, input_index], dead_time
        )
    y += 0.03 * rng.normal(size=y.shape)
    units = {"steam": "t/h", "feed": "m3/h", "temp": "degC", "level": "%"}
    return sid.Record(u, y, 5.0, ["steam", "feed"], ["temp", "level"], units)
