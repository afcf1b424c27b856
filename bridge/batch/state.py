"""What a finished conversion leaves for the next run: one small record beside each model, in a hidden folder.

A record that is missing, damaged or of another format only means that its model is converted again.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

from bridge.batch.plan import Job
from bridge.behavior import Behavior, Sensor
from bridge.convert.result import ConversionResult
from bridge.errors import InputError
from bridge.files import write_atomically
from bridge.files.tracking import Dependencies, digest
from bridge.findings import Finding
from bridge.version import __version__

FORMAT = 1
FOLDER = ".mlagents-bridge"


def remember(job: Job, result: ConversionResult, seen: Dependencies) -> ConversionResult:
    record = {"format": FORMAT, "request": _request(job), **dataclasses.asdict(seen)}
    try:
        write_atomically(_path(job), json.dumps(record | {"result": dataclasses.asdict(result)}).encode())
    except InputError as error:  # The model itself is written, and that is what was asked for.
        message = f"The model is written, but not its record, so the next run converts it again. {error}"
        return dataclasses.replace(result, findings=(*result.findings, Finding("record-not-saved", "warning", message)))
    return result


def recall(job: Job) -> ConversionResult | None:
    """The earlier result, if the profile, every file that was read, the model and our version are as they were."""
    try:
        record = json.loads(_path(job).read_bytes())
        same_request = record["format"] == FORMAT and record["request"] == _request(job)
        has_model = same_request and str(job.output.absolute()) in record["files"]
        if has_model and Dependencies(record["files"], record["searches"]).unchanged():
            return _result(record["result"] | {"input": job.label, "output": str(job.output), "skipped": True})
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None


def _path(job: Job) -> Path:
    return job.output.parent / FOLDER / f"{job.output.name}.json"


def _request(job: Job) -> str:
    keys = job.profile.model_dump(exclude_unset=True, exclude={"output"})
    build = _build_stamp(Path(job.profile.validation.build)) if job.profile.validation else None
    text = json.dumps([__version__, keys, build], sort_keys=True, default=lambda path: str(Path(path).resolve()))
    return digest(text.encode())


def _build_stamp(build: Path) -> list[tuple[str, int, int]]:
    """A new build makes the scores stale. Builds are large, so sizes and times stand in for contents."""
    files = [build, *build.rglob("*"), *(build.parent / f"{build.stem}_Data").rglob("*")]
    # Players write their timers into the build.
    kept = [(file.name, file.stat()) for file in sorted(files) if file.is_file() and "Timers" not in file.parts]
    return [(name, status.st_size, status.st_mtime_ns) for name, status in kept]


def _result(values: dict[str, Any]) -> ConversionResult:
    sensors = [Sensor(**_frozen(sensor)) for sensor in values["behavior"]["sensors"]]
    behavior = Behavior(**_frozen(values["behavior"], sensors=sensors))
    findings = [Finding(**_frozen(finding)) for finding in values["findings"]]
    return ConversionResult(**_frozen(values, behavior=behavior, findings=findings))


def _frozen(values: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in (values | changes).items()}
