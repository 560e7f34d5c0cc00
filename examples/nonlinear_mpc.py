"""Nonlinear model predictive control, with an identified model as the predictor.

The plant is a heater whose power is quadratic in its input, with a dead time. A load disturbance
that is not in the training data occurs halfway. Writes nonlinear_mpc.png.
"""

import warnings

import control
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import sysid_sparse as sid

HORIZON = 15  # samples
INPUT_LIMITS = (0.1, 0.9)
INPUT_CHANGE_WEIGHT = 10.0  # °C of tracking error that cost as much as an input change of 1
FINITE_DIFFERENCE_STEP = 1e-6


def step_heater(t, x, u, params):
    temperature, element, delayed_input = x
    return [
        temperature + 0.15 * (element - temperature),
        element + 0.4 * (20 + 80 * delayed_input**2 - element) - params["load"],
        u[0],
    ]


plant = control.nlsys(
    step_heater,
    lambda t, x, u, params: x[:1],
    inputs="drive",
    outputs="temperature",
    states=3,
    dt=1.0,
    params={"load": 0.0},
)
STEADY_STATE = [40.0, 40.0, 0.5]

excitation = sid.signals.aprbs(500, *INPUT_LIMITS, hold=8, seed=0)
log = sid.run_experiment(plant, excitation, x0=STEADY_STATE, output_noise=0.1, seed=0)
model = sid.identify(log, effort="quick")
# The optimiser also evaluates input sequences outside the trained range, and then rejects them.
warnings.simplefilter("ignore", sid.ExtrapolationWarning)


def solve_mpc(history, targets, initial_sequence):
    """Return the bounded input sequence that tracks `targets` with small input changes."""

    def compute_residuals(sequences):
        predicted = sid.simulate_batch(model, sequences, history)[:, :, 0]
        input_changes = np.diff(sequences, prepend=history.u[-1, 0])
        return np.hstack([predicted - targets, INPUT_CHANGE_WEIGHT * input_changes])

    def compute_jacobian(sequence):
        # One batch simulates the sequence itself and a perturbation of each of its samples.
        residuals = compute_residuals(
            sequence + FINITE_DIFFERENCE_STEP * np.eye(HORIZON + 1, HORIZON, k=-1)
        )
        return (residuals[1:] - residuals[0]).T / FINITE_DIFFERENCE_STEP

    solution = least_squares(
        lambda sequence: compute_residuals(sequence[None])[0],
        initial_sequence,
        compute_jacobian,
        INPUT_LIMITS,
        ftol=1e-4,
    )
    return solution.x


sample_count = 160
reference = np.repeat([40.0, 65.0, 65.0, 35.0, 35.0], sample_count // 4)
rng = np.random.default_rng(1)
state = STEADY_STATE
sequence = np.full(HORIZON, 0.5)
disturbance = 0.0

# The model runs in parallel with the plant. Their difference is taken as a constant disturbance.
stepper = sid.Stepper(model)
applied_inputs = [0.5]
simulated = [stepper.step(0.5)[0]]
measured = []
for k in range(sample_count):
    history = sid.Record(applied_inputs, simulated, model.dt)
    warm_start = np.append(sequence[1:], sequence[-1])
    sequence = solve_mpc(history, reference[k : k + HORIZON] - disturbance, warm_start)
    applied_inputs.append(sequence[0])
    simulated.append(stepper.step(sequence[0])[0])
    measured.append(plant.output(k, state, sequence[:1])[0] + rng.normal(0, 0.1))
    disturbance += 0.5 * (measured[-1] - simulated[-1] - disturbance)
    state = plant.dynamics(k, state, sequence[:1], {"load": 0.0 if k < 70 else 2.0})

steady_state_rows = np.r_[60:70, 100:110, 150:160]
steady_state_error = np.abs(measured - reference[:sample_count])[steady_state_rows].mean()
print(f"Mean error once settled, before and after the load: {steady_state_error:.2f} °C")

figure, (output_axes, input_axes) = plt.subplots(2, sharex=True, layout="constrained")
output_axes.step(
    range(sample_count), reference[:sample_count], "k:", where="post", label="setpoint"
)
output_axes.plot(measured, label="true plant")
output_axes.set(ylabel="temperature [°C]")
output_axes.legend()
input_axes.step(range(sample_count), applied_inputs[1:], where="post")
input_axes.set(xlabel="time [s]", ylabel="drive")
figure.savefig("nonlinear_mpc.png")
