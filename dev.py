"""Run the demo, the tests, the linters, the benchmark or the docs' generator in a .venv, which is made if need be.

python dev.py demo | test | lint | bench | docs [more arguments]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS, SUFFIX = (VENV / "Scripts", ".exe") if os.name == "nt" else (VENV / "bin", "")
PYTHON = str(SCRIPTS / f"python{SUFFIX}")
TORCH = "torch==2.13.0"
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}

# For each task: the extra that it needs, and its commands. The last command gets any further arguments.
TASKS: dict[str, tuple[str, list[list[str]]]] = {
    "demo": ("", [[PYTHON, "-m", "bridge", "demo"]]),
    "test": ("test", [[PYTHON, "-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"]]),
    "bench": ("test", [[PYTHON, "-m", "tests.benchmarks"]]),
    "docs": ("", [[PYTHON, "-m", "docs.generate"]]),
    "lint": (
        "lint,test",
        [
            [PYTHON, "-m", "ruff", "check", "."],
            [PYTHON, "-m", "ruff", "format", "--check", "."],
            [str(SCRIPTS / f"lint-imports{SUFFIX}")],
            [PYTHON, "-m", "mypy"],
        ],
    ),
}


def run(command: list[str]) -> None:
    status = subprocess.call(command, cwd=ROOT, env=NO_TELEMETRY | os.environ)
    if status:
        sys.exit(status)


def install(extras: str) -> None:
    """Install only when the environment is new or pyproject.toml has changed."""
    if not (Path(PYTHON).exists() and (SCRIPTS / f"pip{SUFFIX}").exists()):  # An interrupted attempt leaves no pip.
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + TORCH.encode()).hexdigest()
    stamps = [VENV / f"installed-{extra or 'base'}" for extra in {"", *extras.split(",")}]
    if all(stamp.is_file() and stamp.read_text() == version for stamp in stamps):
        return
    print(f"Installing into {VENV}. The first time takes a few minutes.", file=sys.stderr, flush=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run([*pip, TORCH, "--editable", f".[{extras}]" if extras else "."])
    for stamp in stamps:
        stamp.write_text(version)


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] not in TASKS:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    if not (3, 10) <= sys.version_info[:2] <= (3, 14):
        sys.exit(f"mlagents-bridge needs Python 3.10 to 3.14, and this is {sys.version.split()[0]}.")
    extras, commands = TASKS[arguments[0]]
    install(extras)
    for command in commands[:-1]:
        run(command)
    run(commands[-1] + arguments[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
