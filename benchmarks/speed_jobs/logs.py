"""`read_log` against `pandas.read_csv` on the same million rows."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import sysid_sparse as sid
from speed_jobs import Comparison, Job

ROW_COUNT = 1_000_000
CHUNK_COUNT = 50


def write_log(path, time_kind):
    """Write the log in chunks, so that writing does not determine the process's peak memory."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("time (ms),valve (%),flow (l/s),temp (degC)\n")
        for times in np.split(10 * np.arange(ROW_COUNT), CHUNK_COUNT):
            if time_kind == "jittery":
                times += rng.integers(-2, 3, len(times))
            if time_kind == "date-times":
                times = np.datetime64("2025-06-02T08:00") + times.astype("timedelta64[ms]")
            signals = rng.normal(50, 10, (3, len(times))).tolist()
            file.writelines(
                f"{time},{valve:.2f},{flow:.4f},{temp:.3f}\n"
                for time, valve, flow, temp in zip(times.astype(str), *signals, strict=True)
            )


def measure_memory_increase(statement, path):
    """Return by how much `statement` raises the peak memory of a new process, after its imports."""
    code = (
        "import resource, sys, pandas; from sysid_sparse import read_log; path = sys.argv[1]; "
        "get_peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss; "
        f"initial_peak = get_peak(); {statement}; print(get_peak() - initial_peak)"
    )
    # A direct child would inherit this process's peak; the child of a shell does not.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", code, path]
    return int(subprocess.check_output(command))


def compare_with_pandas(time_kind):
    import pandas as pd

    directory = tempfile.TemporaryDirectory()

    def get_path():
        # The reference from this closure keeps the directory from being deleted.
        return Path(directory.name, "log.csv")

    write_log(get_path(), time_kind)

    def run_ours():
        return sid.read_log(get_path(), ["valve", "flow"], "temp")

    def run_peer():
        return pd.read_csv(get_path(), parse_dates=[0] if time_kind == "date-times" else None)

    def check_results(record, frame):
        inputs = frame.iloc[: len(record), 1:3]
        return (
            record.dt == 0.01 and len(record) >= ROW_COUNT - 1 and np.array_equal(record.u, inputs)
        )

    def describe_memory(_):
        our_memory = measure_memory_increase(
            "read_log(path, ['valve', 'flow'], 'temp')", get_path()
        )
        peer_memory = measure_memory_increase("pandas.read_csv(path)", get_path())
        return f"{our_memory / peer_memory:.2f}× the memory"

    return Comparison(run_ours, run_peer, check_results, describe_memory)


JOBS = [
    Job(
        f"`read_log`, {ROW_COUNT:,} rows, {time_kind}",
        "`pandas.read_csv`",
        1 / 3,
        partial(compare_with_pandas, time_kind),
    )
    for time_kind in ("even", "jittery", "date-times")
]
