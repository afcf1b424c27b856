"""The time and memory of whole commands, on Linux."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.command import ENVIRONMENT

# A child's peak memory starts from its parent's, so each command is started by a small process.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.mib:.0f} MiB"


def in_turn(*commands, rounds=5, workers=False):
    """The median cost of each command, over rounds in which each runs once."""
    runs = [[_run(command, workers) for command in commands] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*runs, strict=True)]


def _run(command, workers):
    """Memory is the peak resident size, or with `workers` the peak proportional size of all processes together."""
    launch, peak = [sys.executable, "-Sc", _LAUNCHER, *map(str, command)], 0
    environment = {name: value for name, value in ENVIRONMENT.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONWARNINGS"] = "ignore"
    with subprocess.Popen(launch, env=environment, stdout=subprocess.PIPE) as process:
        while workers and process.poll() is None:
            peak = max(peak, sum(map(_proportional_mib, _descendants(process.pid))))
            time.sleep(0.5)
        seconds, resident = map(float, process.stdout.read().split())
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return seconds, peak if workers else resident


def _descendants(pid):
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError):
            parents[int(name)] = int(Path(f"/proc/{name}/stat").read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for known in found:
        found.extend(child for child, parent in parents.items() if parent == known)
    return found[1:]


def _proportional_mib(pid):
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024
    return 0
