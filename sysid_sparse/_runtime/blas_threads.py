"""Limiting BLAS to one thread for small matrices.

BLAS threads busy-wait. NumPy and SciPy each load their own thread pool, and the two compete for
cores with each other and with the kernel sums. On a loaded machine this makes a small solve a
hundred times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# BLAS keeps its threads only for calls with more multiply-adds than this.
_MULTITHREADING_THRESHOLD = 2e9

# The limit is process-wide, so it is reference counted: the first context to enter sets it, and
# the last one to exit removes it.
_lock = threading.Lock()
_active_limit = ExitStack()
_reference_count = 0


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # loads SciPy's BLAS, so that the controller finds it

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads(*, multiply_add_count: float = 0) -> Iterator[None]:
    """Limit BLAS to one thread within the context, unless the workload is large.

    `multiply_add_count` is the cost of the largest BLAS call in the context. No limit is set if it
    exceeds `_MULTITHREADING_THRESHOLD`.
    """
    global _reference_count
    if multiply_add_count > _MULTITHREADING_THRESHOLD:
        yield
        return
    with _lock:
        if not _reference_count:
            _active_limit.enter_context(_get_blas_controller().limit(limits=1))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _active_limit.close()
