"""From the inputs of a command to one job for each model."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.batch.discover import discover
from bridge.batch.job import Job, PlanEntry
from bridge.batch.outputs import assign_outputs
from bridge.batch.passed_over import PassedOver
from bridge.convert.naming import survey
from bridge.convert.request import amend, as_profile, with_default_output
from bridge.convert.result import ConversionResult
from bridge.errors import InputError
from bridge.files.globs import is_glob, list_folder, real_path
from bridge.findings import Finding
from bridge.profile import Profile, is_profile, make_profile
from bridge.profile.load import read_entries
from bridge.profile.section import resolve_path

# The path of a profile, checkpoint or folder, a glob, or a profile as a mapping.
BatchInput = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class BatchPlan:
    """The models to convert, in order. `single` means one model, named outright."""

    entries: tuple[PlanEntry, ...]
    single: bool


def make_plan(inputs: Sequence[BatchInput], output: str | Path | None = None, **keys: Any) -> BatchPlan:
    """A job for each model in `inputs`, each with an output of its own. `keys` override those of every profile."""
    planner = _Planner(None if output is None else resolve_path(output, Path()), keys)
    entries: list[PlanEntry] = []
    for given in inputs:
        if isinstance(given, Mapping):
            entries.extend(planner.from_mapping(given))
        else:
            entries.extend(planner.from_path(resolve_path(given, Path())))

    single = len(inputs) == 1 and len(entries) == 1 and _is_named_outright(entries[0], inputs[0])
    expect_folder = not single or str(output).endswith(("/", "\\")) or _may_hold_many(entries[0], planner.output)
    passed_over = planner.passed_over_findings(entries)
    if passed_over:  # What concerns the whole batch is said in its first result.
        entries[0] = _with_findings(entries[0], passed_over)
    return BatchPlan(tuple(assign_outputs(entries, planner.output, expect_folder=expect_folder)), single)


def _is_named_outright(entry: PlanEntry, given: BatchInput) -> bool:
    """Whether the input is this very model, and not a folder or glob that happens to hold only one."""
    if not isinstance(entry, Job):
        return True
    if entry.one_of_many or isinstance(given, Mapping):
        return False
    return entry.label == str(resolve_path(given, Path()))


def _may_hold_many(entry: PlanEntry, output: Path | None) -> bool:
    """Whether the input is a folder of checkpoints that has only one today. `output` is then a folder, as tomorrow."""
    if not isinstance(entry, Job) or output is None or output.is_file() or entry.label != str(entry.checkpoint):
        return False
    for path in list_folder(entry.checkpoint):
        if path.suffix.lower() == ".zip" or path.match("checkpoint_[0-9]*"):
            return True
    return False


def _with_findings(entry: PlanEntry, findings: Sequence[Finding]) -> PlanEntry:
    if isinstance(entry, Job):
        return dataclasses.replace(entry, planning_findings=tuple(findings))
    return dataclasses.replace(entry, findings=(*findings, *entry.findings))


class _Planner:
    """Turns each input into jobs. A file that several inputs lead to is planned once."""

    def __init__(self, output: Path | None, keys: dict[str, Any]) -> None:
        self.output = output
        self._keys = keys
        self._planned: set[str] = set()
        self._passed_over = PassedOver()

    def passed_over_findings(self, entries: Sequence[PlanEntry]) -> list[Finding]:
        """What the searches left out, and no other input has brought in."""
        checkpoints = {real_path(entry.checkpoint) for entry in entries if isinstance(entry, Job)}
        return self._passed_over.findings(lambda path: real_path(path) in checkpoints)

    def from_path(self, given: Path) -> Iterator[PlanEntry]:
        """The jobs for a profile, checkpoint, folder or glob."""
        try:
            found = discover(given, self.output, self._passed_over)
            found = [path for path in found if real_path(path) not in self._planned]
        except Exception as error:
            yield ConversionResult.from_error(given, error)
            return
        self._planned.update(map(real_path, found))

        # A checkpoint that lies beside its profile is converted through the profile alone.
        covered = set()
        for path in filter(is_profile, found):
            for entry in self._from_profile_file(path):
                if isinstance(entry, Job):
                    covered.add(real_path(entry.checkpoint))
                yield entry
        for path in found:
            if not is_profile(path) and not _lies_in(path, covered):
                yield from self._from_checkpoint(path)

    def from_mapping(self, values: Mapping[str, Any]) -> Iterator[PlanEntry]:
        """The jobs for a profile that is given as a mapping."""
        try:
            profile, _ = as_profile(values, **self._keys)
            checkpoints = self._checkpoints_of(profile, "The profile")
        except Exception as error:
            yield ConversionResult.from_error("a profile", error)
            return
        for checkpoint in checkpoints:
            yield from _for_each_policy(Job(str(checkpoint), profile.with_source(checkpoint=checkpoint)))

    def _from_checkpoint(self, path: Path) -> Iterator[PlanEntry]:
        try:
            profile = amend(make_profile({"source": {"checkpoint": path}}, Path(), str(path)), **self._keys)
        except Exception as error:
            yield ConversionResult.from_error(path, error)
            return
        yield from _for_each_policy(Job(str(path), profile))

    def _from_profile_file(self, path: Path) -> Iterator[PlanEntry]:
        try:
            models = read_entries(path)
        except Exception as error:
            yield ConversionResult.from_error(path, error)
            return
        for number, values in enumerate(models, 1):
            label = str(path) if len(models) == 1 else f"{path}, model {number}"
            try:
                profile = amend(make_profile(values, path.parent, str(path)), **self._keys)
                label = str(profile.source.checkpoint)
                checkpoints = self._checkpoints_of(profile, str(path))
            except Exception as error:
                yield ConversionResult.from_error(label, error)
                continue

            one_checkpoint = len(models) == 1 and checkpoints == [profile.source.checkpoint]
            if one_checkpoint and profile.source.policy != "all":
                profile = with_default_output(profile, path)
            elif profile.output is None:
                profile = profile.with_output(path.parent)
            for checkpoint in checkpoints:
                label = str(path if one_checkpoint else checkpoint)
                yield from _for_each_policy(Job(label, profile.with_source(checkpoint=checkpoint)))

    def _checkpoints_of(self, profile: Profile, label: str) -> list[Path]:
        """What the profile's `checkpoint` stands for, since it may be a glob or a folder of many."""
        named = profile.source.checkpoint
        if profile.source.framework and not is_glob(named):
            return [named]  # The named framework knows its own folders best.
        discovered = discover(named, self.output or profile.output, self._passed_over)
        found = [path for path in discovered if not is_profile(path)]
        if not found and (is_profile(named) or is_glob(named)):
            raise InputError(
                f"{label} names {named} as a checkpoint, but that gives only profiles. Name the checkpoint itself, or "
                "give those profiles on the command line.",
                code="bad-profile",
            )
        return found or [named]


def _lies_in(path: Path, checkpoints: set[str]) -> bool:
    """Whether `path` is one of `checkpoints`, or is inside one."""
    if not checkpoints:
        return False
    return any(real_path(place) in checkpoints for place in (path, *path.parents))


def _for_each_policy(job: Job) -> Iterator[PlanEntry]:
    """The job itself, or for `policy: all` one for each policy of its checkpoint."""
    if job.policy != "all":
        yield job
        return
    try:
        names = survey(job.profile).policies
    except Exception as error:
        yield ConversionResult.from_error(job.label, error)
        return
    if not names:
        yield Job(job.label, job.profile.with_source(policy=None))
    for name in names:
        yield Job(job.label, job.profile.with_source(policy=name), one_of_many=len(names) > 1)
