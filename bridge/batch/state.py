"""What a finished conversion leaves for the next run: one small record beside each model, in a hidden folder.

A record that is missing, damaged, edited or of another format only means that its model is converted again.
"""

import dataclasses
import json
import pickle
import uuid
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
    """What a conversion depended on, and its result.

    `request` is a digest of the profile and our version. `files` and `searches` are those of `Dependencies`.
    `checksum` is a digest of the other fields. Version 0.1.0 wrote none.
    """

    format: Literal[1]
    request: str
    files: dict[str, str]
    searches: list[tuple[str, str, list[str]]]
    result: ConversionResult
    checksum: str | None = None


_RECORD = TypeAdapter(BatchRecord)


def save_record(job: Job, request: str, result: ConversionResult, seen: Dependencies) -> ConversionResult:
    """Write the job's record. Returns `result`, with a warning if that could not be done.

    `request` is the `request_digest` from before the work began, since the game may be built again meanwhile.
    """
    if not seen.complete or uses_editor(job.profile):
        return result
    record = BatchRecord(format=1, request=request, files=seen.files, searches=seen.searches, result=result)
    values = dataclasses.asdict(record)
    values["checksum"] = _checksum(values)
    try:
        # Not flushed to the disk, for which a worker would wait: a record that a power cut damages costs little.
        write_atomically(_record_path(job), json.dumps(values).encode(), flush=False)
    except InputError as error:  # The model itself is written, and that is what was asked for.
        message = f"The model is written, but not its record, so the next run converts it again. {error}"
        return dataclasses.replace(result, findings=(*result.findings, Finding("record-not-saved", "warning", message)))
    return result


def unchanged_result(job: Job) -> ConversionResult | None:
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
    text = json.dumps([__version__, keys, game_stamps(job.profile)], sort_keys=True, default=_value_as_text)
    return digest(text.encode())


def _checksum(values: dict[str, Any]) -> str:
    return digest(json.dumps(values | {"checksum": None}, sort_keys=True).encode())


def _value_as_text(value: object) -> str:
    """Stands for a value that JSON lacks: a path, or an argument for a factory."""
    if isinstance(value, Path):
        return str(value.resolve())
    try:
        return digest(pickle.dumps(value))  # The repr of an array or a tensor leaves out digits and values.
    except Exception:  # Nothing shows that it is unchanged.
        return str(uuid.uuid4())


def _record_path(job: Job) -> Path:
    return job.output.parent / FOLDER / f"{job.output.name}.json"
