"""One run of the Unity Editor in batch mode. unity_templates/Editor/Job.cs is the other half."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from bridge.errors import InputError, PlayerError
from bridge.files import read_json, scratch_folder, write_atomically
from bridge.findings import Finding, Severity
from bridge.runtimes import RUNTIMES
from bridge.unity.player.process import launch, log_tail
from bridge.unity.probe.wire import PROTOCOL

_LOG_TAIL_BYTES = 4 << 20
_LOG_LINES = 15
_REINSTALL = "Run `mlagents-bridge unity install PROJECT`."
# What the Editor logs when it gives up before our code runs.
_CAUSES = {
    r"another Unity instance is running|Multiple Unity instances": "The project is open in another Editor. Close it.",
    r"error CS\d+|Scripts have compiler errors": "The project's scripts do not compile. Mend them first.",
    r"executeMethod (class|method) .* could not be found": (
        f"Our package was not compiled; it needs ML-Agents 2.0, 2.3, 3.0 or 4 in the project. {_REINSTALL}"
    ),
    r"No valid Unity Editor license|has not been activated with a valid License": (
        "The Editor has no license. Sign in with Unity Hub."
    ),
}


@dataclass(frozen=True)
class EditorReport:
    """`findings` pairs each finding with the position of its model in the job, or with -1 for the whole job."""

    runtime: str
    findings: tuple[tuple[int, Finding], ...]

    def findings_of(self, model: int, model_count: int) -> list[Finding]:
        """The findings about the model at this position, and those about the whole job."""
        return [finding for about, finding in self.findings if about == model or not 0 <= about < model_count]


def run_editor(
    editor: Path, project: Path, method: str, job: Mapping[str, object], timeout: float, *arguments: str
) -> EditorReport:
    """Call `method` of our BatchMode class with `job`. The Editor's log stays in the project's Logs folder."""
    log = project / "Logs" / "mlagents-bridge.log"
    write_atomically(log, b"")
    scratch = f"Assets/MLAgentsBridgeImport-{os.urandom(8).hex()}"
    with scratch_folder() as folder:
        job_file, report_file = folder / "job.json", folder / "report.json"
        write_atomically(job_file, json.dumps({**job, "report": str(report_file), "scratch": scratch}).encode())
        command = ["-quit", "-projectPath", str(project), "-logFile", str(log), "-bridgeJob", str(job_file)]
        command += ["-executeMethod", f"MLAgentsBridge.Editor.BatchMode.{method}", *arguments]
        try:
            # Port 0 keeps any script that wakes ML-Agents from joining a trainer that is waiting on this machine.
            with launch([str(editor)], command, port=0, graphics=False) as process:
                process.wait(timeout)
                status = process.popen.poll()
                lines = []
                for file in reversed(process.logs):
                    lines += log_tail(file, _LOG_TAIL_BYTES)
        except InputError as error:
            raise InputError(
                f"Cannot start {editor}: {error.__cause__}. Name a Unity Editor for this system with --unity.",
                code="editor-not-found",
            ) from error
        finally:
            # The Editor removes these itself, unless it crashed or was stopped.
            shutil.rmtree(project / scratch, ignore_errors=True)
            (project / f"{scratch}.meta").unlink(missing_ok=True)
        if not report_file.exists():
            raise _failure(status, timeout, lines, log)
        return read_report(report_file)


def read_report(file: Path) -> EditorReport:
    """The report that our Editor code wrote. Anything else in the file raises `PlayerError`."""
    try:
        report = read_json(file, 16 << 20)
        if report["protocol"] != PROTOCOL:
            raise ValueError(f"it is in version {report['protocol']} of the protocol, not {PROTOCOL}")
        runtime = str(report["runtime"])
        runtimes = tuple(known.name for known in RUNTIMES if known.name == runtime)
        findings = []
        for row in report["findings"]:
            if row["severity"] not in get_args(Severity):
                raise ValueError(f"{row['severity']!r} is no severity")
            finding = Finding(str(row["code"]), row["severity"], str(row["message"]), runtimes)
            findings.append((int(row["model"]), finding))
    except (InputError, ValueError, TypeError, KeyError, OverflowError) as error:
        raise PlayerError(f"The Editor's report cannot be read: {error}. {_REINSTALL}", code="editor-failed") from error
    return EditorReport(runtime, tuple(findings))


def _failure(status: int | None, timeout: float, lines: list[str], log: Path) -> PlayerError:
    message = f"The Editor exited with code {status} before it had done the job."
    if status is None:
        message = f"The Editor had not finished after {timeout:g} s, and was stopped. Raise --timeout if it needs more."
    shown = lines[-_LOG_LINES:]
    for pattern, cause in _CAUSES.items():
        matching = list(dict.fromkeys(line for line in lines if re.search(pattern, line)))
        if matching:
            message, shown = f"{message} {cause}", matching[:_LOG_LINES]
            break
    if not shown:
        return PlayerError(f"{message} Its log is {log}, and is empty.", code="editor-failed")
    excerpt = "".join(f"\n    {line[:300]}" for line in shown)
    return PlayerError(f"{message} Its log is {log}:{excerpt}", code="editor-failed")
