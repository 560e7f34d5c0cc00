"""Identify all of a plant's loops at once on a Dask cluster: python examples/many_loops.py

It needs the `dask` extra. Give a scheduler's address to use a real cluster; every worker there
must have sysid_sparse installed.
"""

import argparse

import joblib
import numpy as np
from distributed import Client
from scipy.signal import lfilter

import sysid_sparse as sid


def make_loop_log(loop_index: int) -> sid.Record:
    """Simulate a flow loop with a random lag, dead time and valve curve."""
    rng = np.random.default_rng(loop_index)
    valve = sid.signals.aprbs(550, 10, 90, hold=6, seed=loop_index)
    pole = rng.uniform(0.6, 0.9)
    dead_time = rng.integers(1, 10)
    flow = lfilter([0] * dead_time + [1 - pole], [1, -pole], (valve / 10) ** rng.uniform(1.3, 2))
    flow += rng.normal(0, 0.01 * flow.std(), len(flow))
    log = sid.Record(valve, flow, 1.0, f"FV{101 + loop_index}", f"FT{101 + loop_index}")
    return log[50:]  # the filter starts from a flow of zero, which a running loop does not


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scheduler", nargs="?", help="by default, a cluster on this machine")
    parser.add_argument("--loops", type=int, default=8)
    arguments = parser.parse_args()
    local_options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    logs = [make_loop_log(loop_index) for loop_index in range(arguments.loops)]

    # With many loops, give each worker a whole loop. For one large log, call identify itself
    # inside this block, and its candidates are distributed over the workers.
    client = Client(arguments.scheduler) if arguments.scheduler else Client(**local_options)
    with client, joblib.parallel_config(backend="dask"):
        tasks = (joblib.delayed(sid.identify)(log, effort="quick", n_jobs=1) for log in logs)
        models = joblib.Parallel(n_jobs=-1)(tasks)

    for model in models:
        (name,) = model.outputs
        sid.save(model, f"{name}.json")
        relative_rmse = model.held_out.free_run_rmse[0] / model.held_out.spread[0]
        print(f"{name}: {model.n_terms} terms, expected error {relative_rmse:.1%} of its spread")


if __name__ == "__main__":
    main()
