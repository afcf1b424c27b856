"""The command line, in a process of its own."""

import json
import os
import subprocess
import sys

from tests.paths import ROOT

COMMAND = [sys.executable, "-m", "bridge"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def run(*arguments, cwd=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    options = {"env": ENVIRONMENT, "timeout": 300} | options
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, encoding="utf-8", **options)


def run_json(*arguments, cwd=None):
    done = run(*arguments, "--json", cwd=cwd)
    return done.returncode, json.loads(done.stdout)


def imported_by(*arguments, cwd=None):
    """The top-level packages that the command imports, in any of its processes."""
    done = run(*arguments, cwd=cwd, env=ENVIRONMENT | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
