"""Check that a refactoring leaves the models of `identify`, `fit` and `refine` unchanged.

    python benchmarks/recorded_models.py record DIRECTORY     # before the change
    python benchmarks/recorded_models.py compare DIRECTORY    # after it

Run both on one machine: the search amplifies the rounding differences between processors.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from generated_plants import KINDS, make_case
from scipy.signal import lfilter

import sysid_sparse as sid

# Relative to each array's largest magnitude.
TOLERANCE = 1e-7
LAGS = sid.Lags(y=2, u=2)


def make_log(kind: str) -> sid.Record:
    return make_case(KINDS.index(kind))[1]


def make_steps(rng: np.random.Generator, row_count: int, hold_length: int) -> np.ndarray:
    return np.repeat(rng.uniform(-1, 1, row_count // hold_length + 1), hold_length)[:row_count]


def apply_lag(u: np.ndarray, pole: float, delay: int = 1) -> np.ndarray:
    return lfilter([0] * delay + [1 - pole], [1, -pole], u)


def make_two_output_log() -> sid.Record:
    rng = np.random.default_rng(1)
    flow, heat = make_steps(rng, 500, 17), make_steps(rng, 500, 23)
    level = apply_lag(flow, 0.9) + 0.3 * apply_lag(heat, 0.7, delay=4)
    temperature = apply_lag(heat + 0.4 * flow * heat, 0.8)
    y = np.column_stack([level, temperature]) + 0.02 * rng.normal(size=(500, 2))
    return sid.Record(np.column_stack([flow, heat]), y)


def make_closed_loop_log() -> sid.Record:
    rng = np.random.default_rng(2)
    setpoint = make_steps(rng, 600, 60)
    disturbance = 0.1 * apply_lag(rng.normal(size=600), 0.7)
    u, y = np.zeros((2, 600))
    state = integral = 0.0
    for k in range(600):
        y[k] = state + disturbance[k]
        integral += 0.08 * (setpoint[k] - y[k])
        u[k] = setpoint[k] - y[k] + integral
        state = 0.93 * state + 0.14 * u[k]
    return sid.Record(u, y)


def make_logs_with_gaps() -> list[sid.Record]:
    rng = np.random.default_rng(3)
    logs = []
    for _ in range(2):
        u = make_steps(rng, 350, 25)
        y = 2 * apply_lag(u, 0.9, delay=6) + 0.03 * rng.normal(size=350)
        y[100:104], y[200], u[260] = np.nan, 9.0, np.nan
        logs.append(sid.Record(u, y))
    return logs


def make_long_log() -> sid.Record:
    rng = np.random.default_rng(4)
    u = make_steps(rng, 9000, 8)
    return sid.Record(u, apply_lag(np.tanh(2 * u), 0.8) + 0.05 * rng.normal(size=9000))


def make_time_series() -> sid.Record:
    noise = np.random.default_rng(5).normal(size=400)
    return sid.Record(None, lfilter([1], [1, -1.5, 0.7], noise))


def identify_quickly(log: sid.Record, **options: object) -> sid.NARXModel:
    return sid.identify(log, effort="quick", n_jobs=1, **options)


KNOWN = sid.Known(signs={("y", "u"): 1}, limits={"y": (-0.6, 0.5)})
# By name: the function that makes the log, and the one that fits a model to it.
CASES: dict[str, tuple[Callable, Callable]] = {
    "linear": (lambda: make_log("linear"), lambda log: sid.identify(log, n_jobs=1)),
    "hammerstein": (lambda: make_log("hammerstein"), identify_quickly),
    "integrating": (lambda: make_log("integrating"), identify_quickly),
    "duffing": (lambda: make_log("duffing"), lambda log: sid.identify(log, seed=1, n_jobs=1)),
    "rectified": (lambda: make_log("rectified"), identify_quickly),
    "two_outputs": (make_two_output_log, identify_quickly),
    "closed_loop": (make_closed_loop_log, identify_quickly),
    "gaps": (make_logs_with_gaps, identify_quickly),
    "long": (make_long_log, identify_quickly),
    "time_series": (make_time_series, identify_quickly),
    "known": (lambda: make_log("saturating"), lambda log: identify_quickly(log, known=KNOWN)),
    "user_lags": (lambda: make_log("wiener"), lambda log: identify_quickly(log, lags=LAGS)),
    "one_step": (lambda: make_log("duffing"), lambda log: identify_quickly(log, refine=False)),
    "fit_linf": (lambda: make_log("duffing"), lambda log: sid.fit(log, LAGS, sid.LInfSVR())),
    "fit_l1": (make_two_output_log, lambda log: sid.fit(log, LAGS, sid.L1SVR(), linear=True)),
    "refine_fit": (
        lambda: make_log("duffing"),
        lambda log: sid.refine(sid.fit(log, LAGS, sid.LInfSVR()), log, steps=24),
    ),
    "refine_identified": (
        make_logs_with_gaps,
        lambda logs: sid.refine(identify_quickly(logs[0]), logs[1]),
    ),
}


def collect_arrays(model: sid.NARXModel, log: sid.Record) -> dict[str, np.ndarray]:
    """Return the model's parameters, predictions and search scores, by name."""
    arrays = {"prediction": model.predict(log)}
    if model.inputs:
        arrays["simulation"] = model.simulate(np.nan_to_num(log.u), log)
    for index, equation in enumerate(model.equations):
        for name in ("centres", "coefficients", "linear", "weights", "bias"):
            arrays[f"equation {index} {name}"] = getattr(equation.expansion, name)
    for index, disturbance in enumerate(model.disturbances or ()):
        arrays[f"disturbance {index}"] = [*disturbance.ar, *disturbance.ma, disturbance.noise]
    if model.held_out:
        arrays["search"] = model.search["held_out_rmse"].dropna()
    return {name: np.asarray(values, float) for name, values in arrays.items()}


def measure_difference(expected: np.ndarray, actual: np.ndarray | None) -> float:
    """Return the largest difference over the largest magnitude; infinity if the shapes differ."""
    if actual is None or not np.array_equal(np.isnan(expected), np.isnan(actual)):
        return np.inf
    magnitude = np.nanmax(np.abs(expected), initial=1e-300)
    return float(np.nanmax(np.abs(actual - expected), initial=0.0) / magnitude)


def main() -> int:
    warnings.simplefilter("ignore", sid.ExtrapolationWarning)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    arguments = parser.parse_args()
    changed_count = 0
    for name in arguments.cases:
        make_data, fit_model = CASES[name]
        data, start_time = make_data(), time.perf_counter()
        model = fit_model(data)
        duration = time.perf_counter() - start_time
        arrays = collect_arrays(model, data[0] if isinstance(data, list) else data)
        path = arguments.directory / f"{name}.npz"
        if arguments.action == "record":
            arguments.directory.mkdir(parents=True, exist_ok=True)
            np.savez(path, **arrays)
            sid.save(model, path.with_suffix(".json"))
            print(f"{name:18} {duration:5.1f} s  recorded", flush=True)
            continue
        with np.load(path) as recorded:
            differences = {
                key: measure_difference(recorded[key], arrays.get(key)) for key in recorded
            }
        worst = max(differences, key=differences.__getitem__)
        is_changed = differences[worst] > TOLERANCE
        changed_count += is_changed
        status = f"CHANGED in {worst}" if is_changed else "unchanged"
        print(f"{name:18} {duration:5.1f} s  {status} ({differences[worst]:.1g})", flush=True)
    return int(changed_count > 0)


if __name__ == "__main__":
    sys.exit(main())
