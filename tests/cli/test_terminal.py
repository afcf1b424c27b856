"""Help, closed streams, Ctrl-C and telemetry: what every command shares."""

import re
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from bridge.cli import app
from tests.command import COMMAND, ENVIRONMENT


def command_paths(command, path=()):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_paths(inner, (*path, name))


def python(code, **environment):
    environment = {key: value for key, value in ENVIRONMENT.items() if key != "ORT_DISABLE_TELEMETRY"} | environment
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("path", list(command_paths(typer.main.get_command(app))), ids=" ".join)
def test_help_is_prose_that_fits_80_columns(path):
    text = CliRunner().invoke(app, [*path, "--help"], prog_name="mlagents-bridge", terminal_width=80).stdout
    assert "Example:" in text
    assert not re.search(r"<\w+.*>|\{[A-Z]|\[default|\[required|<=|None", text)
    assert [line for line in text.splitlines() if len(line) > 80] == []


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a POSIX shell")
@pytest.mark.parametrize("redirection", [">&-", "| true"])
def test_a_closed_standard_output_gives_no_traceback(redirection):
    shell = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "--help"]
    done = subprocess.run(shell, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)
    assert "Traceback" not in done.stderr
    assert "Exception" not in done.stderr


@pytest.mark.parametrize("interrupt", ["signal.raise_signal(2)", "InFinalizer() and None or time.sleep(0.5)"])
def test_ctrl_c_during_imports_gives_no_traceback(interrupt):
    done = python(
        "import sys, signal, time\n"
        "class InFinalizer:\n    def __del__(self): signal.raise_signal(2)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'typer' and ({interrupt}))\n"
        "import bridge.cli; bridge.cli.main()"
    )
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnxruntime_is_imported_unless_the_user_chose(given, seen):
    # The import is stopped, so that nothing is ever sent. A child process stands for workers and players.
    done = python(
        "import os, subprocess, sys\n"
        "def stop(event, args):\n"
        "    if event == 'import' and args[0] == 'onnxruntime':\n"
        "        subprocess.run([sys.executable, '-c', 'import os; print(os.getenv(\"ORT_DISABLE_TELEMETRY\"))'])\n"
        "        os._exit(0)\n"
        "sys.addaudithook(stop)\n"
        "import bridge.runner.session",
        **given,
    )
    assert done.stdout.strip() == seen
