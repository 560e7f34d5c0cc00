"""Identify a heater with a nonlinear valve, and draw the README's figure as overview.png."""

import control
import matplotlib.pyplot as plt
import numpy as np

import sysid_sparse as sid


def compute_steady_temp(valve):
    return 20 + 60 / (1 + np.exp((55 - valve) / 9))


heater = control.nlsys(
    lambda t, x, u, params: [
        x[0] + (compute_steady_temp(u[0]) - x[0]) / 5,
        x[1] + (x[0] - x[1]) / 3,
    ],
    lambda t, x, u, params: x[1:],
    states=2,
    dt=2.0,
)
valve = sid.signals.aprbs(1000, 10, 90, hold=8, seed=0)
experiment = sid.run_experiment(heater, valve, x0=40, output_noise=0.5, seed=0)
log = sid.Record(
    experiment.u, experiment.y, experiment.dt, "valve", "temp", units={"valve": "%", "temp": "°C"}
)
train, test = log.split(0.7)

model = sid.identify(train)
result = sid.validate(model, test)
print(result)

figure, (time_axes, curve_axes) = plt.subplots(
    1, 2, figsize=(10, 3.4), width_ratios=[2.4, 1], sharey=True, layout="constrained"
)
linear_scores = result.baseline.free_run
time_axes.plot(test.time, test.y, ".", color="0.15", markersize=3, label="measured")
for scores, name, style in [
    (linear_scores, "linear model", {"color": "#e69f00", "linewidth": 1}),
    (result.free_run, f"{model.n_terms} kernel terms", {"color": "#0072b2"}),
]:
    time_axes.plot(test.time, scores.y, label=f"{name}: RMSE {scores.rmse[0]:.2f} °C", **style)
time_axes.set(xlabel="time [s]", ylabel="temp [°C]")
time_axes.set_title("Simulated from the input alone, on data that the fit never saw", loc="left")

sweep = np.linspace(10, 90, 17)
curve_axes.plot(
    sweep, compute_steady_temp(sweep), "o", color="0.15", fillstyle="none", label="true plant"
)
for branch in sid.static_curve(model).branches:
    curve_axes.plot(branch.u, branch.y, color="#0072b2", label="model")
curve_axes.set_xlabel("valve [%]")
curve_axes.set_title("Steady state", loc="left")

time_axes.margins(y=0.15)
for axes, column_count in (time_axes, 3), (curve_axes, 1):
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", ncols=column_count, frameon=False, fontsize="small")
figure.savefig("overview.png", dpi=110)
