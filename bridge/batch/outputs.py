"""An output of its own for each model of a batch."""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from bridge.batch.job import Job, PlanEntry, with_planning_findings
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
    jobs = {index: entry for index, entry in enumerate(entries) if isinstance(entry, Job)}
    names = _default_names(jobs)
    assigned = list(entries)
    for index, job in jobs.items():
        pattern = _output_pattern(job, names[index], output, is_folder=is_folder)
        assigned[index] = _with_pattern_filled(job, pattern)
    refuse_clashes(_jobs(assigned))
    return _with_distinct_labels(assigned)


def with_current_output(job: Job) -> Job:
    """The job with its output named anew. A run that is still training may have a later checkpoint by now."""
    if job.pattern is None:
        return job
    with watch(None):
        return job.with_output(output_path(job.profile.with_output(job.pattern)))


def _jobs(entries: Sequence[PlanEntry]) -> list[Job]:
    return [entry for entry in entries if isinstance(entry, Job)]


def _is_folder(output: Path, *, expect_folder: bool) -> bool:
    if has_fields(output):
        return not _has_file_suffix(output)
    return output.suffix.lower() != ".onnx" and (expect_folder or os.path.isdir(output))  # noqa: PTH112 (never raises)


def _has_file_suffix(path: Path) -> bool:
    """Whether a name ends as a file's does. The dots of v1.2 and lr0.001-{step} do not make them files."""
    return path.suffix[1:].isalpha()


def _default_names(jobs: dict[int, Job]) -> dict[int, str]:
    """A file name for each job. Checkpoints of one name are told apart by their folders and policies.

    runs/a/model.zip and runs/b/model.zip give a-model.onnx and b-model.onnx.
    """
    stems = {index: default_name(job.checkpoint) for index, job in jobs.items()}
    indices_by_stem: defaultdict[str, list[int]] = defaultdict(list)
    for index, stem in stems.items():
        indices_by_stem[stem.casefold()].append(index)

    names = {}
    for indices in indices_by_stem.values():
        folders = [_folder_names(jobs[index].checkpoint) for index in indices]
        shared_depth = len(os.path.commonprefix(folders))  # noqa: RUF071 (these are tuples of names)
        policies_differ = len({jobs[index].policy for index in indices}) > 1
        for index, folder in zip(indices, folders, strict=True):
            words = [part.strip(":\\/") for part in folder[shared_depth:]]
            words.append(stems[index])
            if jobs[index].one_of_many or (policies_differ and jobs[index].policy):
                words.append("{policy}")
            names[index] = "-".join(words) + ".onnx"
    return names


def _folder_names(path: Path) -> tuple[str, ...]:
    return Path(os.path.abspath(path)).parts[:-1]  # noqa: PTH100 (resolve() would follow links)


def _output_pattern(job: Job, name: str, output: Path | None, *, is_folder: bool) -> Path:
    """The job's output, whose fields are not yet filled. `name` is taken where the profile gives only a folder."""
    own = job.output
    if _is_folder(own, expect_folder=not _has_file_suffix(own)):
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


def _with_pattern_filled(job: Job, pattern: Path) -> PlanEntry:
    try:
        output = output_path(job.profile.with_output(pattern))
    except Exception as error:
        return with_planning_findings(job, ConversionResult.from_error(job.label, error))
    if has_fields(pattern) and job.checkpoint.is_dir():
        job = dataclasses.replace(job, pattern=pattern)
    return job.with_output(output)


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
