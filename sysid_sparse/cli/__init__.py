"""The `sysid-sparse` command, which translates command-line arguments into library calls.

Each command imports the library lazily, so that `--help` is fast. Results go to standard output as
plain text, never through Rich's markup; everything else goes to standard error.
"""

import atexit
import gc

from sysid_sparse.cli.commands import app
from sysid_sparse.cli.console import run_command

_GC_THRESHOLD = 200_000  # allocations between garbage collections


def main() -> None:
    # Imports and plots create many long-lived objects. Scanning them for garbage, while running and
    # again at exit, would only slow a short command.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    run_command(lambda: app(prog_name="sysid-sparse"))
