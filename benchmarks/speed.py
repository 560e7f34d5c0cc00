"""Time each feature and its fastest peer, and print the results as a Markdown table.

    pip install -e '.[bench]'
    python benchmarks/speed.py              # every job
    python benchmarks/speed.py L1SVR hsic   # the jobs whose module or name contains one of these

The jobs are in the modules of speed_jobs/. The exit status is 1 if a job fails, or if its result
differs from the peer's. A missed target is only reported. Use an idle machine: on a busy one the
peers' BLAS threads busy-wait, which biases the ratios in our favour unless OMP_NUM_THREADS=1.
"""

import argparse
import importlib
import multiprocessing
import pkgutil
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import speed_jobs
from speed_jobs import Job

HEADER = ("Job", "Peer", "Ours", "Peer's", "Ratio", "Target", "Peak memory", "Result")
MAX_REPETITIONS = 10_000
# Longer than the busy-waiting of any threads that preparing the job has started.
MIN_TOTAL_SECONDS = 1
# A call whose first run takes longer is not repeated. Our first run may include compilation.
OUR_REPEAT_LIMIT_SECONDS = 20
PEER_REPEAT_LIMIT_SECONDS = 5
MAXRSS_UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


class Measurement(NamedTuple):
    our_seconds: float
    peer_seconds: float
    peak_mib: float
    results_agree: bool
    note: str


def collect_jobs() -> dict[tuple[str, str], Job]:
    """Return every job, by its module's name and its name."""
    jobs = {}
    for module_info in pkgutil.iter_modules(speed_jobs.__path__):
        module = importlib.import_module(f"speed_jobs.{module_info.name}")
        for job in getattr(module, "JOBS", ()):
            jobs[module_info.name, job.name] = job
    return jobs


def measure_min_time(
    function: Callable[[], Any], timer: Callable[[], float], repeat_limit_seconds: float
) -> tuple[float, Any]:
    """Return the shortest duration of several calls of `function`, and its result."""
    durations: list[float] = []
    while not durations or (
        durations[0] < repeat_limit_seconds
        and len(durations) < MAX_REPETITIONS
        and sum(durations[1:]) < MIN_TOTAL_SECONDS
    ):
        result = None  # so that two results are never in memory together
        start_time = timer()
        result = function()
        durations.append(timer() - start_time)
    return min(durations), result


def measure_job(key: tuple[str, str], use_cpu_time: bool) -> Measurement:
    """Prepare and time the job that `collect_jobs` has under `key`."""
    timer = time.process_time if use_cpu_time else time.perf_counter
    comparison = collect_jobs()[key].prepare_comparison()
    our_seconds, our_result = measure_min_time(comparison.run_ours, timer, OUR_REPEAT_LIMIT_SECONDS)
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # joblib's idle workers would delay the exit of this process by minutes.
    for child in multiprocessing.active_children():
        child.terminate()
    for module in comparison.peer_modules:
        importlib.import_module(module)
    peer_seconds, peer_result = measure_min_time(
        comparison.run_peer, timer, PEER_REPEAT_LIMIT_SECONDS
    )
    return Measurement(
        our_seconds=our_seconds,
        peer_seconds=peer_seconds,
        peak_mib=peak_rss / MAXRSS_UNITS_PER_MIB,
        results_agree=bool(comparison.check_results(our_result, peer_result)),
        note=comparison.describe_result(our_result),
    )


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-3:
        return f"{seconds / 1e-3:.3g} ms"
    return f"{seconds / 1e-6:.3g} µs"


def format_speedup(speedup: float) -> str:
    if speedup < 1:
        return f"{1 / speedup:.3g}× the time"
    return f"{speedup:,.0f}×" if speedup >= 100 else f"{speedup:.3g}×"


def format_cells(job: Job, measurement: Measurement) -> list[str]:
    """Return the job's cell in each column of `HEADER`."""
    speedup = measurement.peer_seconds / measurement.our_seconds
    target = format_speedup(job.target_speedup)
    is_target_met = speedup >= job.target_speedup
    if job.max_mib:
        target += f", {job.max_mib:,} MiB"
        is_target_met = is_target_met and measurement.peak_mib <= job.max_mib
    if not measurement.results_agree:
        status = "**answers differ**"
    else:
        status = "met" if is_target_met else "**missed**"
    return [
        f"{job.name} ({measurement.note})" if measurement.note else job.name,
        job.peer_name,
        format_duration(measurement.our_seconds),
        format_duration(measurement.peer_seconds),
        format_speedup(speedup),
        target,
        f"{measurement.peak_mib:,.0f} MiB",
        status,
    ]


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", help="select jobs by module or name")
    parser.add_argument("--list", action="store_true", help="name the jobs without running them")
    parser.add_argument("--cpu", action="store_true", help="use CPU time, on a busy machine")
    arguments = parser.parse_args()
    jobs = {
        key: job
        for key, job in collect_jobs().items()
        if any(pattern.lower() in ": ".join(key).lower() for pattern in arguments.patterns or [""])
    }
    if not jobs:
        parser.error(f"no job matches {arguments.patterns}; --list names them all")
    if arguments.list:
        print("\n".join(map(": ".join, jobs)))
        return 0

    print_row(HEADER)
    print_row(["---"] * len(HEADER))
    exit_status = 0
    for key, job in jobs.items():
        # A new process for each job makes the peak memory that of the job alone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            future = executor.submit(measure_job, key, arguments.cpu)
        if error := future.exception():
            print_row([job.name, job.peer_name, *[""] * 5, f"**failed**: {error!r}"])
        else:
            print_row(format_cells(job, future.result()))
        if error or not future.result().results_agree:
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
