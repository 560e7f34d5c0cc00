"""The jobs of speed.py. Each module here lists those of one subject in `JOBS`.

Every job's process imports all these modules, so they import large libraries inside functions:
otherwise those would count towards each job's memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Comparison(NamedTuple):
    """Two functions to time, and a check that their results agree."""

    run_ours: Callable[[], Any]
    run_peer: Callable[[], Any]
    check_results: Callable[[Any, Any], Any]  # true if our result and the peer's agree
    describe_result: Callable[[Any], str] = lambda result: ""  # a note on our result, for the table
    peer_modules: tuple[str, ...] = ()  # imported after `run_ours`, and not timed


class Job(NamedTuple):
    """A row of the table. `prepare_comparison` generates the data, and is not timed."""

    name: str
    peer_name: str
    target_speedup: float  # the minimum ratio of the peer's time to ours
    prepare_comparison: Callable[[], Comparison]
    max_mib: int | None = None  # a limit on the process's peak memory during `run_ours`
