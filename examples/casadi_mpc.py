"""Model predictive control of a two-by-two plant, with CasADi's Opti and an identified model.

Hot and cold water fill a tank that drains freely. The controller regulates level and temperature.
The hot water's temperature is a measured disturbance, and a leak that opens later is not measured.
The stepper warns of the leak. Needs `pip install casadi`. Writes casadi_mpc.png.
"""

import casadi
import matplotlib.pyplot as plt
import numpy as np

import sysid_sparse as sid

DT = 5.0  # s
HORIZON = 15  # samples
VALVE_LIMITS = (15.0, 85.0)  # of both valves, in percent
ERROR_WEIGHTS = np.array([1.0, 2.0])  # of the level and the temperature
INPUT_CHANGE_WEIGHT = 0.3
rng = np.random.default_rng(0)


def step_tank(state, hot, cold, supply, leak=0.0):
    """Return the true plant's level and temperature, one sample later."""
    level, temp = state
    return state + np.array(
        [
            0.05 * (hot + cold) - (0.7 + leak) * np.sqrt(level),
            0.0012 * (hot * (supply - temp) + cold * (15 - temp)),
        ]
    )


# A plant test: both valves are stepped, and the supply temperature varies independently.
input_ranges = {"hot": VALVE_LIMITS, "cold": VALVE_LIMITS, "supply": (60, 80)}
u = np.column_stack([np.repeat(rng.uniform(*limits, 40), 15) for limits in input_ranges.values()])
states = [np.array([50.0, 42.0])]
for sample in u[:-1]:
    states.append(step_tank(states[-1], *sample))
y = states + rng.normal(0, 0.1, (len(u), 2))
log = sid.Record(u, y, DT, inputs=list(input_ranges), outputs=["level", "temp"])
model = sid.identify(log, effort="quick", max_terms=8).offset_free(time=30)

# The optimal control problem, built once.
step_model = sid.to_casadi(model)
system = sid.to_control(model)
opti = casadi.Opti()
valves = opti.variable(2, HORIZON)
x0 = opti.parameter(system.nstates)
previous_valves = opti.parameter(2)
target = opti.parameter(2)
supply = opti.parameter(1)
valve_changes = casadi.diff(casadi.horzcat(previous_valves, valves), 1, 1)
cost = INPUT_CHANGE_WEIGHT**2 * casadi.sumsqr(valve_changes)
x = x0
for k in range(HORIZON):
    x, outputs = step_model(x, casadi.vertcat(valves[:, k], supply))
    cost += casadi.sumsqr(ERROR_WEIGHTS * (outputs - target))
opti.minimize(cost)
opti.subject_to(opti.bounded(VALVE_LIMITS[0], valves, VALVE_LIMITS[1]))
opti.solver("ipopt", {"print_time": False, "expand": True}, {"print_level": 0, "sb": "yes"})
solve_mpc = opti.to_function("solve_mpc", [x0, previous_valves, target, supply], [valves[:, 0]])

# The closed loop. The stepper estimates the state and the load from the measurements.
observer = sid.Stepper(model, log)
state = step_tank(states[-1], *u[-1])
valve_positions = [u[-1, :2]]
measured = []
setpoints = np.repeat([(50.0, 42.0), (60.0, 42.0), (60.0, 42.0), (60.0, 38.0)], 60, axis=0)
for k, setpoint in enumerate(setpoints):
    supply_temp = 70.0 if k < 90 else 64.0
    leak = 0.0 if k < 110 else 0.03
    estimated_state = sid.initial_state(system, observer)
    command = solve_mpc(estimated_state, valve_positions[-1], setpoint, supply_temp).full().ravel()
    measured.append(state + rng.normal(0, 0.1, 2))
    observer.step([*command, supply_temp], y=measured[-1])
    valve_positions.append(command)
    state = step_tank(state, *command, supply_temp, leak)

offset = np.abs((measured - setpoints)[-20:].mean(axis=0))
print(f"Offset under the leak: {offset[0]:.2f} in the level and {offset[1]:.2f} in the temperature")

figure, axes = plt.subplots(3, sharex=True, layout="constrained")
time = DT * np.arange(len(setpoints))
for i, name in enumerate(model.outputs):
    axes[i].plot(time, setpoints[:, i], "k:", time, np.array(measured)[:, i])
    axes[i].set(ylabel=name)
axes[2].step(time, valve_positions[1:], where="post", label=["hot", "cold"])
axes[2].set(xlabel="time [s]", ylabel="valves [%]")
axes[2].legend()
figure.savefig("casadi_mpc.png")
