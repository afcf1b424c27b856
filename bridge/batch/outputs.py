"""An output of its own for each model of a batch."""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from bridge.batch.job import Job, PlanEntry, with_remarks
from bridge.convert.naming import default_name, has_fields, output_path
from bridge.convert.result import ConversionResult
from bridge.errors import InputError
from bridge.files.globs import real_path
from bridge.files.tracking import watch


def assign_outputs(entries: Sequence[PlanEntry], output: Path | None, *, expect_folder: bool) -> list[PlanEntry]:
    """`entries`, with the file to write in each job's profile. Raises `InputError` if two would write one file.

    `output` overrides the profiles' own. With `expect_folder`, it is a folder unless it is plainly a file.
    """
    is_folder = output is not None and _is_folder(output, expect_folder=expect_folder)
    names = _default_names(_jobs(entries))
    assigned: list[PlanEntry] = []
    for entry in entries:
        if isinstance(entry, Job):
            entry = _with_output(entry, _output_pattern(entry, names[id(entry)], output, is_folder=is_folder))
        assigned.append(entry)
    refuse_clashes(_jobs(assigned))
    return _with_distinct_labels(assigned)


def with_current_output(job: Job) -> Job:
    """The job with its output named anew. A run that is still training may have a later checkpoint by now."""
    if job.pattern is None:
        return job
    with watch(None):
        output = output_path(job.profile.model_copy(update={"output": job.pattern}))
    return dataclasses.replace(job, profile=job.profile.model_copy(update={"output": output}))


def _jobs(entries: Sequence[PlanEntry]) -> list[Job]:
    return [entry for entry in entries if isinstance(entry, Job)]


def _is_folder(output: Path, *, expect_folder: bool) -> bool:
    if has_fields(output):
        return not output.suffix
    return output.suffix.lower() != ".onnx" and (expect_folder or output.is_dir())


def _default_names(jobs: Sequence[Job]) -> dict[int, str]:
    """A file name for each job, by its id. Checkpoints of one name are told apart by their folders and policies."""
    namesakes: defaultdict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        namesakes[default_name(job.checkpoint).casefold()].append(job)
    names = {}
    for group in namesakes.values():
        folders = [Path(os.path.abspath(job.checkpoint)).parts[:-1] for job in group]  # noqa: PTH100 (keeps links)
        shared = len(os.path.commonprefix(folders))  # noqa: RUF071 (these are tuples of names)
        policies_differ = len({job.policy for job in group}) > 1
        for job, folder in zip(group, folders, strict=True):
            words = [part.strip(":\\/") for part in folder[shared:]]
            words.append(default_name(job.checkpoint))
            if job.one_of_many or (policies_differ and job.policy):
                words.append("{policy}")
            names[id(job)] = "-".join(words) + ".onnx"
    return names


def _output_pattern(job: Job, name: str, output: Path | None, *, is_folder: bool) -> Path:
    """The job's output, whose fields are not yet filled. `name` is taken where the profile gives only a folder."""
    own = job.output
    if own.suffix.lower() != ".onnx" and (os.path.isdir(own) or not own.suffix):  # noqa: PTH112 (never raises)
        own /= name
    if output is None:
        return own
    if not is_folder:
        return output
    # Under a new folder, a pattern keeps the subfolders that tell its models apart.
    for index, part in enumerate(own.parts):
        if has_fields(Path(part)):
            return output.joinpath(*own.parts[index:])
    return output / own.name


def _with_output(job: Job, pattern: Path) -> PlanEntry:
    try:
        output = output_path(job.profile.model_copy(update={"output": pattern}))
    except Exception as error:
        return with_remarks(job, ConversionResult.from_error(job.label, error))
    if has_fields(pattern) and job.checkpoint.is_dir():
        job = dataclasses.replace(job, pattern=pattern)
    return dataclasses.replace(job, profile=job.profile.model_copy(update={"output": output}))


def refuse_clashes(jobs: Sequence[Job]) -> None:
    """Raise `InputError` if two jobs would write one file, or one would replace a checkpoint."""
    # Windows and macOS take names that differ only in case for one file.
    inputs = {real_path(job.checkpoint).casefold() for job in jobs}
    writers: dict[str, Job] = {}
    for job in jobs:
        output = real_path(job.output).casefold()
        if output in writers:
            raise InputError(
                f"{writers[output].title} and {job.title} would both write {job.output}, so nothing was converted. "
                "Give each its own output, with a folder for -o or a pattern such as out/{run}/{policy}-{step}.onnx.",
                code="duplicate-output",
            )
        if output in inputs:
            raise InputError(
                f"The output {job.output} is also an input, which would be lost, so nothing was converted. "
                "Choose another folder for the outputs.",
                code="duplicate-output",
            )
        writers[output] = job


def _with_distinct_labels(entries: Sequence[PlanEntry]) -> list[PlanEntry]:
    """A failed result has no output, so models of one checkpoint and policy carry theirs in their label."""
    titles = Counter(job.title for job in _jobs(entries))
    labeled: list[PlanEntry] = []
    for entry in entries:
        if isinstance(entry, Job) and titles[entry.title] > 1:
            entry = dataclasses.replace(entry, label=f"{entry.label} (for {entry.output})")
        labeled.append(entry)
    return labeled
