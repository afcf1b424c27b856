"""What is done for one job, in whichever process runs it. Every failure becomes a failed result."""

import contextlib
import traceback

from bridge.batch.job import Job, PlanEntry, with_planning_findings
from bridge.batch.outputs import with_current_output
from bridge.convert.result import ConversionResult
from bridge.convert.validation import add_validation
from bridge.errors import BridgeError
from bridge.files.opened import watch_user_code
from bridge.files.tracking import Dependencies, watch
from bridge.runtimes import resolve_target
from bridge.sources.detect import OpenCheckpoint, open_checkpoint
from bridge.startup import quick_imports

CHECKPOINT_MOVED = "checkpoint-moved"


def run_in_command(entry: PlanEntry, *, verbose: bool) -> ConversionResult:
    """One model in the command's own process, which is quickest. It is always converted, and leaves no record."""
    if not isinstance(entry, Job):
        return entry
    try:
        # The checkpoint is opened first, so that a wrong path need not wait for torch.
        with open_checkpoint(entry.profile.source) as checkpoint:
            with quick_imports():
                import bridge.convert.pipeline  # noqa: F401
            result = _convert(with_current_output(entry), checkpoint)
    except Exception as error:
        result = _failed(entry, error, verbose=verbose)
    else:
        result = validate_step(entry, result, verbose=verbose)
    return with_planning_findings(entry, result)


def preview(entry: PlanEntry, *, force: bool, verbose: bool) -> ConversionResult:
    """A dry run: say whether a batch would fail, skip the model or write it, without reading any weights."""
    from bridge.batch.state import unchanged_result  # Slow to import, and a single conversion needs no record.

    if not isinstance(entry, Job):
        return entry
    result = ConversionResult(
        input=entry.label, output=str(entry.output), checkpoint=str(entry.checkpoint), policy=entry.policy
    )
    try:
        with open_checkpoint(entry.profile.source) as checkpoint:
            resolve_target(entry.profile.target)
            checkpoint.check_policy_name(entry.policy)
        if not force:
            result = unchanged_result(entry) or result
    except Exception as error:
        result = _failed(entry, error, verbose=verbose)
    return with_planning_findings(entry, result)


def convert_step(job: Job, *, verbose: bool) -> tuple[ConversionResult, Dependencies]:
    """Convert one model of a batch. For its record, also returns the digests of the model and of every file read."""
    seen = Dependencies()
    try:
        import bridge.convert.pipeline  # noqa: F401 (what importing reads is not to be recorded)

        with contextlib.ExitStack() as stack:
            stack.enter_context(watch(seen))
            if job.profile.source.runs_code:
                stack.enter_context(watch_user_code(seen))
            result = _convert(job, None)
        seen.files.pop(str(job.output.absolute()), None)  # The model that it replaced may have been looked at.
        seen.add_file(job.output)
    except Exception as error:
        result = _failed(job, error, verbose=verbose)
    return result, seen


def validate_step(job: Job, result: ConversionResult, *, verbose: bool) -> ConversionResult:
    """Play the converted model, if the job's profile asks for that."""
    try:
        return add_validation(result, job.profile)
    except Exception as error:
        return _failed(job, error, verbose=verbose)


def _convert(job: Job, checkpoint: OpenCheckpoint | None) -> ConversionResult:
    """Convert the job's checkpoint, unless its model would then have the name of another step or run."""
    from bridge.convert.pipeline import convert_profile

    if with_current_output(job).output == job.output:
        result = convert_profile(job.profile, checkpoint, job.label, identify=True)
        if with_current_output(job).output == job.output:
            return result
        job.output.unlink()
    raise BridgeError(
        f"{job.checkpoint} gained a checkpoint while it was converted, so {job.output} would hold another than its "
        "name says. Run the command again, or name one checkpoint of the run.",
        code=CHECKPOINT_MOVED,
    )


def _failed(job: Job, error: Exception, *, verbose: bool) -> ConversionResult:
    if verbose:
        traceback.print_exception(error)
    return job.failed(error)
