"""Running compiled loops on several threads without oversubscribing the cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

# Below this many multiply-adds, starting a thread costs more than it saves.
_WORK_PER_THREAD = 4_000_000


def get_thread_budget() -> int:
    """Return the number of threads that the caller may use.

    joblib and Dask workers state their allocation in OMP_NUM_THREADS. A caller that is not on the
    main thread is already one of several, and gets 1.
    """
    if threading.current_thread() is not threading.main_thread():
        return 1
    if hasattr(os, "sched_getaffinity"):
        thread_count = len(os.sched_getaffinity(0))
    else:
        thread_count = os.cpu_count() or 1
    omp_limit = os.environ.get("OMP_NUM_THREADS", "")
    if omp_limit.isdigit():
        thread_count = min(thread_count, int(omp_limit))
    return max(1, thread_count)


def run_on_slices(task: Callable[[slice], object], row_count: int, work_per_row: int) -> None:
    """Call `task` on slices that partition `range(row_count)`, with one thread for each slice.

    `task` must release the GIL. `work_per_row` is its cost in multiply-adds.
    """
    thread_count = min(row_count * work_per_row // _WORK_PER_THREAD, row_count)
    if thread_count > 1:
        thread_count = min(thread_count, get_thread_budget())
    if thread_count <= 1:
        task(slice(0, row_count))
        return
    boundaries = [row_count * i // thread_count for i in range(thread_count + 1)]
    local_slice, *pool_slices = (slice(start, stop) for start, stop in pairwise(boundaries))
    with ThreadPoolExecutor(len(pool_slices)) as pool:
        pool_results = pool.map(task, pool_slices)
        task(local_slice)
        list(pool_results)  # re-raises any exception from the pool
