"""Identify a plant, tune a PI controller on the model, and close the real loop.

The plant is a tank that drains freely and is fed through a slow valve. Writes pi_control.png.
"""

import control
import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import odeint

import sysid_sparse as sid

DT = 2.0  # s
SETPOINT = 1.0  # m


def compute_tank_derivatives(state, t, valve):
    level, inflow = state
    return [(inflow - 0.5 * np.sqrt(max(level, 0))) / 6, (np.clip(valve, 0, 1) - inflow) / 5]


plant = control.nlsys(
    lambda t, x, u, params: odeint(compute_tank_derivatives, x, [0, DT], args=(u[0],))[-1],
    lambda t, x, u, params: x[:1],
    inputs="valve",
    outputs="level",
    states=2,
    dt=DT,
)
STEADY_STATE = [1.0, 0.5]

# 1. An experiment, and a model of it.
valve = sid.signals.aprbs(500, 0.25, 0.75, hold=10, seed=0)
log = sid.run_experiment(plant, valve, x0=STEADY_STATE, output_noise=0.005, seed=0)
model = sid.identify(log, effort="quick")

# 2. The valve position at the setpoint, and the linearised dynamics there.
operating_point = sid.steady_state(model, y=SETPOINT)
print(sid.process_model(model, y=SETPOINT))

# 3. Settings that are robust over the whole trained range.
pid = sid.tune_pid(model, y=SETPOINT)
controller = control.ss(pid.controller, inputs="error", outputs="change")
print(pid)

# 4. The same controller on the true plant and on the model.
time = DT * np.arange(180)
reference = np.select([time < 20, time < 190], [SETPOINT, 1.3], 0.8)
blocks = [
    controller,
    control.summing_junction(["reference", "-level"], "error"),
    control.summing_junction(["change", "bias"], "valve"),
]


def simulate_closed_loop(system, x0):
    loop = control.interconnect([system, *blocks], inputs=["reference", "bias"], outputs="level")
    return control.input_output_response(loop, time, [reference, operating_point.u[0]], [x0, 0]).y[
        0
    ]


actual = simulate_closed_loop(plant, STEADY_STATE)
predicted = simulate_closed_loop(sid.to_control(model, y=SETPOINT), 0)
print(f"The model predicts the closed loop to within {np.abs(actual - predicted).max():.3f} m")

figure, ax = plt.subplots(layout="constrained")
ax.step(time, reference, "k:", where="post", label="setpoint")
ax.plot(time, actual, label="true plant")
ax.plot(time, predicted, "--", label="model")
ax.set(xlabel="time [s]", ylabel="level [m]")
ax.legend()
figure.savefig("pi_control.png")
