"""What is done for one job, in whichever process runs it. Every failure becomes a failed result."""

import traceback

from bridge.batch import state
from bridge.batch.job import Job, PlanEntry
from bridge.convert.result import ConversionResult
from bridge.convert.validation import add_validation
from bridge.files.tracking import Dependencies, note_file, watch
from bridge.runtimes import resolve_target
from bridge.sources.detect import open_checkpoint
from bridge.startup import quick_imports


def run_in_command(entry: PlanEntry, *, dry_run: bool, force: bool, verbose: bool) -> ConversionResult:
    """One model in the command's own process, which is quickest. It is always converted, and leaves no record.

    A dry run stops before any weights are read, and says what a batch would do: fail, skip the model or write it.
    """
    if not isinstance(entry, Job):
        return entry
    try:
        # The checkpoint is opened first, so that a wrong path need not wait for torch.
        with open_checkpoint(entry.profile.source) as checkpoint:
            if dry_run:
                resolve_target(entry.profile.target)
                checkpoint.check_policy_name(entry.policy)
                return _planned(entry, force=force)
            with quick_imports():
                from bridge.convert.pipeline import convert_profile
            result = convert_profile(entry.profile, checkpoint, entry.label, identify=True)
    except Exception as error:
        return _failed(entry, error, verbose=verbose)
    return validate_step(entry, result, verbose=verbose)


def convert_step(job: Job, *, verbose: bool) -> tuple[ConversionResult, Dependencies]:
    """Convert one model of a batch. For its record, also returns the digests of the model and of every file read."""
    seen = Dependencies()
    try:
        from bridge.convert.pipeline import convert_profile

        with watch(seen):
            result = convert_profile(job.profile, None, job.label, identify=True)
            note_file(job.output, job.output.read_bytes())
    except Exception as error:
        result = _failed(job, error, verbose=verbose)
    return result, seen


def validate_step(job: Job, result: ConversionResult, *, verbose: bool) -> ConversionResult:
    """Play the converted model, if the job's profile asks for that."""
    try:
        return add_validation(result, job.profile)
    except Exception as error:
        return _failed(job, error, verbose=verbose)


def _planned(job: Job, *, force: bool) -> ConversionResult:
    if not force and (earlier := state.recall(job)):
        return earlier
    return ConversionResult(input=job.label, output=str(job.output), checkpoint=str(job.checkpoint), policy=job.policy)


def _failed(job: Job, error: Exception, *, verbose: bool) -> ConversionResult:
    if verbose:
        traceback.print_exception(error)
    return job.failed(error)
