"""Terminal handling for the command: messages, progress, errors and Ctrl-C."""

import io
import os
import signal
import sys
import threading
import warnings
from _thread import interrupt_main
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from sysid_sparse.errors import SysIdError

_EXIT_INTERNAL_ERROR = 1
_EXIT_USER_ERROR = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
_INTERRUPT_RETRY_DELAY = 0.1  # seconds


def run_command(command: Callable[[], object]) -> None:
    """Run `command`, reporting an exception as one message and a nonzero exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # formulas contain Greek letters
    try:
        with handle_interrupts(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")
            command()
    except (SysIdError, OSError) as error:
        _exit_with_message(f"Error: {error}", _EXIT_USER_ERROR)
    except MemoryError:
        _exit_with_message(
            "Error: Out of memory. Use a shorter log or fewer signals.", _EXIT_USER_ERROR
        )
    except Exception as error:
        if os.environ.get("SYSID_SPARSE_TRACEBACK"):
            raise
        _exit_with_message(
            f"Internal error: {type(error).__name__}: {error}\n"
            "Please report it. SYSID_SPARSE_TRACEBACK=1 prints the traceback.",
            _EXIT_INTERNAL_ERROR,
        )


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Exit on Ctrl-C with status 130 and no traceback, whichever library is executing."""
    interrupted = threading.Event()

    def handle_sigint(*_: object) -> NoReturn:
        interrupted.set()
        threading.excepthook = lambda _: None  # joblib's manager thread fails as its workers exit
        # The compiler's callbacks discard exceptions, so a discarded interrupt is raised again.
        sys.unraisablehook = lambda _: threading.Timer(
            _INTERRUPT_RETRY_DELAY, interrupt_main
        ).start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if interrupted.is_set():
            _exit_with_message("Interrupted.", _EXIT_INTERRUPTED)


def print_message(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr)


def _exit_with_message(message: str, exit_status: int) -> NoReturn:
    print_message(message)
    sys.exit(exit_status)


@contextmanager
def show_progress() -> Iterator[Callable[[float, str], None]]:
    """Yield a progress callback that draws a bar on a terminal, or else prints each stage once."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    stage_column = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), stage_column
    printed_stages: set[str] = set()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=1.0)

        def report_progress(fraction: float, stage: str) -> None:
            bar.update(task, completed=fraction, description=stage)
            if not console.is_terminal and stage not in printed_stages:
                printed_stages.add(stage)
                print_message(f"{fraction:4.0%} {stage}")

        yield report_progress
