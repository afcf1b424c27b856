"""What a finished conversion leaves for the next run: one small record beside each model, in a hidden folder.

A record that is missing, damaged, edited or of another format only means that its model is converted again.
"""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from bridge.batch.job import Job
from bridge.batch.stamps import game_stamps, uses_editor
from bridge.convert.result import ConversionResult
from bridge.errors import InputError
from bridge.files import read_json, write_atomically
from bridge.files.tracking import Dependencies, digest
from bridge.findings import Finding
from bridge.version import __version__

FOLDER = ".mlagents-bridge"


@dataclass(frozen=True)
class BatchRecord:
    """`request` is a digest of the profile and our version. `files` and `searches` are those of `Dependencies`.

    `checksum` is a digest of the other fields. Version 0.1.0 wrote none.
    """

    format: Literal[1]
    request: str
    files: dict[str, str]
    searches: list[tuple[str, str, list[str]]]
    result: ConversionResult
    checksum: str | None = None


_RECORD = TypeAdapter(BatchRecord)


def remember(job: Job, request: str, result: ConversionResult, seen: Dependencies) -> ConversionResult:
    """Write the job's record. Returns `result`, with a warning if that could not be done.

    `request` is the `request_digest` from before the work began, since the game may be built again meanwhile.
    """
    if not seen.complete or uses_editor(job.profile):
        return result
    values = dataclasses.asdict(BatchRecord(1, request, seen.files, seen.searches, result))
    values["checksum"] = _checksum(values)
    try:
        # Not flushed to the disk, for which a worker would wait: a record that a power cut damages costs little.
        write_atomically(_record_path(job), json.dumps(values).encode(), flush=False)
    except InputError as error:  # The model itself is written, and that is what was asked for.
        message = f"The model is written, but not its record, so the next run converts it again. {error}"
        return dataclasses.replace(result, findings=(*result.findings, Finding("record-not-saved", "warning", message)))
    return result


def recall(job: Job) -> ConversionResult | None:
    """The earlier result, if the profile, every file that was read, the model and our version are as they were."""
    try:
        record = read_record(_record_path(job))
        if record.request != request_digest(job):
            return None
    except (InputError, ValidationError, OSError):
        return None
    if not record.result.ok or record.result.behavior is None:  # We record only a conversion that succeeded.
        return None
    if str(job.output.absolute()) not in record.files:
        return None
    if not Dependencies(record.files, record.searches).unchanged():
        return None
    return dataclasses.replace(record.result, input=job.label, output=str(job.output), skipped=True)


def read_record(path: Path) -> BatchRecord:
    """The record in a file, with the type of every value checked."""
    values = read_json(path)
    record = _RECORD.validate_python(values)
    if record.checksum is not None and record.checksum != _checksum(values):
        raise InputError(f"{path} has been edited.", code="damaged-file")
    return record


def request_digest(job: Job) -> str:
    """A digest of all that decides a job's result, other than the files that its conversion reads."""
    keys = job.profile.model_dump(exclude_unset=True, exclude={"output"})
    text = json.dumps([__version__, keys, game_stamps(job.profile)], sort_keys=True, default=_path_as_text)
    return digest(text.encode())


def _checksum(values: dict[str, Any]) -> str:
    return digest(json.dumps(values | {"checksum": None}, sort_keys=True).encode())


def _path_as_text(value: object) -> str:
    """Other values that JSON lacks can only be arguments for a factory, such as a date."""
    return str(value.resolve()) if isinstance(value, Path) else repr(value)


def _record_path(job: Job) -> Path:
    return job.output.parent / FOLDER / f"{job.output.name}.json"
