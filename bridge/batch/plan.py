"""From the inputs of a command to one job for each model, each with an output of its own."""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.batch.discover import discover, is_glob
from bridge.convert.naming import default_name, has_fields, output_path, survey
from bridge.convert.request import amend, with_default_output
from bridge.convert.result import ConversionResult, failed
from bridge.errors import InputError
from bridge.profile import Profile, is_profile, make_profile
from bridge.profile.load import read_entries
from bridge.profile.section import resolve_path
from bridge.runtimes import resolve_target
from bridge.sources.detect import open_checkpoint


@dataclass(frozen=True)
class Job:
    """`label` is what the results call the input. `one_of_many` marks a policy found by `policy: all`."""

    label: str
    profile: Profile
    one_of_many: bool = False

    @property
    def output(self) -> Path:
        return self.profile.output or Path()


@dataclass(frozen=True)
class Plan:
    """An input that could not be planned stands as its failed result. `single` means one model, named outright."""

    entries: tuple[Job | ConversionResult, ...]
    single: bool


def make_plan(
    inputs: Sequence[str | Path],
    output: str | Path | None = None,
    *,
    policy: str | None = None,
    target: str | Path | None = None,
) -> Plan:
    paths = [resolve_path(given, Path()) for given in inputs]
    where = None if output is None else resolve_path(output, Path())
    entries = list(_entries(paths, where, {"policy": policy, "target": target}))
    only = entries[0] if len(entries) == 1 == len(paths) else None
    single = isinstance(only, Job) and only.label == str(paths[0]) and not only.one_of_many
    is_folder = where is not None and _is_folder(where, not single or str(output).endswith(("/", "\\")))
    names = _default_names([entry for entry in entries if isinstance(entry, Job)])
    placed = [_placed(e, where, is_folder, names[id(e)]) if isinstance(e, Job) else e for e in entries]
    _refuse_clashes([entry for entry in placed if isinstance(entry, Job)])
    return Plan(tuple(_told_apart(placed)), single or isinstance(only, ConversionResult))


def foresee(entry: Job | ConversionResult) -> Job | ConversionResult:
    """For a dry run: the entry, or the failure that shows without reading any weights."""
    if not isinstance(entry, Job):
        return entry
    try:
        resolve_target(entry.profile.target)
        with open_checkpoint(entry.profile.source) as checkpoint:
            checkpoint.check_policy_name(entry.profile.source.policy)
    except Exception as error:
        return failed(entry.label, error)
    return entry


def _is_folder(where: Path, expected: bool) -> bool:
    if has_fields(where):
        return not where.suffix
    return where.suffix.lower() != ".onnx" and (expected or where.is_dir())


def _told_apart(entries: Sequence[Job | ConversionResult]) -> Iterator[Job | ConversionResult]:
    """A failed result has no output, so models of one checkpoint and policy carry theirs in their label."""
    titles = Counter(_title(entry) for entry in entries if isinstance(entry, Job))
    for entry in entries:
        if isinstance(entry, Job) and titles[_title(entry)] > 1:
            yield dataclasses.replace(entry, label=f"{entry.label} (for {entry.output})")
        else:
            yield entry


def _entries(paths: Sequence[Path], where: Path | None, changes: dict[str, object]) -> Iterator[Job | ConversionResult]:
    seen: set[str] = set()
    for given in paths:
        try:
            found = [path for path in discover(given, where) if _identity(path) not in seen]
        except Exception as error:
            yield failed(given, error)
            continue
        seen.update(map(_identity, found))
        described = [entry for path in found if is_profile(path) for entry in _expand(path, where, changes)]
        yield from described
        # A checkpoint that lies beside its profile is converted through the profile alone.
        covered = {_identity(entry.profile.source.checkpoint) for entry in described if isinstance(entry, Job)}
        for path in found:
            if not is_profile(path) and not (covered and covered & set(map(_identity, (path, *path.parents)))):
                yield from _expand(path, where, changes)


def _expand(path: Path, where: Path | None, changes: dict[str, object]) -> Iterator[Job | ConversionResult]:
    described = is_profile(path)
    try:
        entries = read_entries(path) if described else [{"source": {"checkpoint": path}}]
    except Exception as error:
        yield failed(path, error)
        return
    for number, values in enumerate(entries, 1):
        label: object = path if len(entries) == 1 else f"{path}, model {number}"
        try:
            profile = amend(make_profile(values, path.parent if described else Path(), str(path)), **changes)
            label = pattern = profile.source.checkpoint
            found = _checkpoints(profile, path, where) if described else [pattern]
        except Exception as error:
            yield failed(label, error)
            continue
        alone = len(entries) == 1 and found == [pattern]
        if described and profile.output is None:
            one = alone and profile.source.policy != "all"
            profile = with_default_output(profile, path) if one else profile.model_copy(update={"output": path.parent})
        for checkpoint in found:
            yield from _policies(Job(str(path if alone else checkpoint), _with_source(profile, checkpoint=checkpoint)))


def _checkpoints(profile: Profile, path: Path, where: Path | None) -> list[Path]:
    pattern = profile.source.checkpoint
    if profile.source.framework and not is_glob(pattern):
        return [pattern]  # The named framework knows its own folders best.
    found = [match for match in discover(pattern, where or profile.output) if not is_profile(match)]
    if not found and (is_profile(pattern) or is_glob(pattern)):
        raise InputError(
            f"{path} names {pattern} as a checkpoint, but that gives only profiles. Name the checkpoint itself, or "
            "give those profiles on the command line.",
            code="bad-profile",
        )
    return found or [pattern]


def _policies(job: Job) -> Iterator[Job | ConversionResult]:
    if job.profile.source.policy != "all":
        yield job
        return
    try:
        names = survey(job.profile).policies
    except Exception as error:
        yield failed(job.label, error)
        return
    for name in names or (None,):
        yield Job(job.label, _with_source(job.profile, policy=name), one_of_many=len(names) > 1)


def _with_source(profile: Profile, **keys: object) -> Profile:
    return profile.model_copy(update={"source": profile.source.model_copy(update=keys)})


def _default_names(jobs: Sequence[Job]) -> dict[int, str]:
    """A file name for each job. Checkpoints of one name are told apart by their folders, and policies by theirs."""
    namesakes: defaultdict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        namesakes[default_name(job.profile.source.checkpoint).casefold()].append(job)
    names = {}
    for group in namesakes.values():
        folders = [Path(os.path.abspath(job.profile.source.checkpoint)).parts[:-1] for job in group]  # noqa: PTH100
        shared = len(os.path.commonprefix(folders))  # noqa: RUF071 (these are tuples of names)
        several = len({job.profile.source.policy for job in group}) > 1
        for job, parts in zip(group, folders, strict=True):
            policy = ["{policy}"] if job.one_of_many or (several and job.profile.source.policy) else []
            name = default_name(job.profile.source.checkpoint)
            names[id(job)] = "-".join([*(part.strip(":\\/") for part in parts[shared:]), name, *policy]) + ".onnx"
    return names


def _placed(job: Job, where: Path | None, is_folder: bool, name: str) -> Job | ConversionResult:
    own = job.output
    if own.suffix.lower() != ".onnx" and (os.path.isdir(own) or not own.suffix):  # noqa: PTH112 (never raises)
        own /= name
    if where is not None:
        # Under a new folder, a pattern keeps the subfolders that tell its models apart.
        first = next((at for at, part in enumerate(own.parts) if has_fields(Path(part))), len(own.parts) - 1)
        own = where.joinpath(*own.parts[first:]) if is_folder else where
    try:
        output = output_path(job.profile.model_copy(update={"output": own}))
    except Exception as error:
        return failed(job.label, error)
    return dataclasses.replace(job, profile=job.profile.model_copy(update={"output": output}))


def _refuse_clashes(jobs: Sequence[Job]) -> None:
    # Windows and macOS take names that differ only in case for one file.
    inputs = {_identity(job.profile.source.checkpoint).casefold() for job in jobs}
    owners: dict[str, Job] = {}
    for job in jobs:
        key = _identity(job.output).casefold()
        if (other := owners.setdefault(key, job)) is not job:
            raise InputError(
                f"{_title(other)} and {_title(job)} would both write {job.output}, so nothing was converted. Give each "
                "its own output, with a folder for -o or a pattern such as out/{run}/{policy}-{step}.onnx.",
                code="duplicate-output",
            )
        if key in inputs:
            raise InputError(
                f"The output {job.output} is also an input, which would be lost, so nothing was converted. "
                "Choose another folder for the outputs.",
                code="duplicate-output",
            )


def _title(job: Job) -> str:
    return job.label + (f" (policy {job.profile.source.policy})" if job.profile.source.policy else "")


def _identity(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))
