"""The time of a new process, with a warm numba cache and on the first run after installation.

The work is done in child processes, which `--cpu` and the peak memory do not include.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import sysid_sparse as sid
from speed_jobs import Comparison, Job

MAKE_LOG_SCRIPT = Path(__file__).parents[2] / "examples" / "make_log.py"
LARGE_MODULES = ["control", "cvxpy", "sklearn", "sympy", "matplotlib"]
HELP_ARGUMENTS = ["-m", "sysid_sparse", "--help"]
IDENTIFY_ARGUMENTS = [
    "-m", "sysid_sparse", "identify", "tank.csv", "-u", "valve", "-y", "temp", "--out", ".",
]  # fmt: skip
SIMULATE_ARGUMENTS = [
    "-c",
    "import json, sys, sysid_sparse as sid; y = sid.load('model.json').simulate([50] * 1000); "
    f"print(json.dumps([y[-1, 0], [name for name in {LARGE_MODULES} if name in sys.modules]]))",
]


class Workspace:
    """A temporary directory with the example log, a model and an optional separate numba cache."""

    def __init__(self, has_separate_cache=True):
        self._temporary_directory = tempfile.TemporaryDirectory()  # deleted with this object
        self.directory = Path(self._temporary_directory.name)
        self.cache_directory = self.directory / "cache"
        self.environment = (
            {"NUMBA_CACHE_DIR": str(self.cache_directory)} if has_separate_cache else {}
        )
        self.run_python([MAKE_LOG_SCRIPT])
        log = sid.read_log(self.directory / "tank.csv", "valve", "temp")
        self.model = sid.fit(log, sid.Lags(2, 2, delay=2), sid.LSSVR(), linear=True)
        sid.save(self.model, self.directory / "model.json")

    def run_python(self, arguments):
        process = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.directory,
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise RuntimeError(process.stderr[-300:])
        return process

    def run_with_empty_cache(self, arguments):
        shutil.rmtree(self.cache_directory, ignore_errors=True)
        return self.run_python(arguments)


def compare_help():
    workspace = Workspace()
    return Comparison(
        partial(workspace.run_python, HELP_ARGUMENTS),
        partial(workspace.run_python, ["-c", "import pandas"]),
        lambda process, _: "identify" in process.stdout,
    )


def compare_load_and_simulate():
    workspace = Workspace()
    workspace.run_python(SIMULATE_ARGUMENTS)
    expected = [workspace.model.simulate([50] * 1000)[-1, 0], []]
    return Comparison(
        partial(workspace.run_python, SIMULATE_ARGUMENTS),
        partial(workspace.run_python, ["-c", "import control"]),
        lambda process, _: json.loads(process.stdout) == expected,
    )


def compare_first_run(arguments):
    """Compare a first run with the same command after that run has filled numba's cache."""
    workspace = Workspace()

    def check_results(first, later):
        has_compiled = ["Compiling" in process.stderr for process in (first, later)]
        return first.stdout == later.stdout and has_compiled == [True, False]

    return Comparison(
        partial(workspace.run_with_empty_cache, arguments),
        partial(workspace.run_python, arguments),
        check_results,
    )


def compare_command(name, *arguments):
    """Time the command `name` on the model that `identify` gives for the example log."""
    workspace = Workspace(has_separate_cache=False)
    command_arguments = ["-m", "sysid_sparse", name, "model.json", *arguments]
    workspace.run_python([*IDENTIFY_ARGUMENTS, "--effort", "quick"])
    workspace.run_python(command_arguments)
    return Comparison(
        partial(workspace.run_python, command_arguments),
        partial(workspace.run_python, ["-c", "import control"]),
        lambda process, _: "temp" in process.stdout or "Wrote" in process.stderr,
    )


def compare_identify_command():
    workspace = Workspace(has_separate_cache=False)

    def run_in_process():
        log = sid.read_log(workspace.directory / "tank.csv", "valve", "temp")
        model = sid.identify(log, n_jobs=1)
        sid.report(model, log, workspace.directory / "in_process.html")
        return model

    run_in_process()
    return Comparison(
        partial(workspace.run_python, [*IDENTIFY_ARGUMENTS, "--jobs", "1"]),
        run_in_process,
        lambda process, model: str(model) in process.stdout,
    )


COMMANDS = [
    ["process"],
    ["tune"],
    ["validate", "tank.csv"],
    ["simulate", "tank.csv"],
    ["export", "tank.c"],
]
JOBS = [
    Job(
        "`sysid-sparse identify`, on one core",
        "the library, already running",
        1 / 2,
        compare_identify_command,
    ),
    *(
        Job(
            f"`sysid-sparse {name}`",
            "`import control`",
            1,
            partial(compare_command, name, *arguments),
        )
        for name, *arguments in COMMANDS
    ),
    Job("`sysid-sparse --help`", "`import pandas`", 1, compare_help),
    Job("New process: load and simulate", "`import control`", 1, compare_load_and_simulate),
    Job(
        "First run: load and simulate",
        "a later run",
        1 / 4,
        partial(compare_first_run, SIMULATE_ARGUMENTS),
    ),
    Job(
        "First run: `sysid-sparse identify`",
        "a later run",
        1 / 4,
        partial(compare_first_run, IDENTIFY_ARGUMENTS),
    ),
]
