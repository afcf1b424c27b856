"""The two steps of a job, converting and validating. Neither raises."""

import dataclasses
import traceback
from collections.abc import Callable

from bridge.batch.plan import Job
from bridge.convert.result import ConversionResult, failed
from bridge.convert.validation import add_validation
from bridge.files.tracking import Dependencies, note_file, watch


def convert_step(job: Job, verbose: bool) -> ConversionResult:
    return _attempt(job, lambda: _convert(job), verbose)


def watched_convert_step(job: Job, verbose: bool) -> tuple[ConversionResult, Dependencies]:
    """With the digest of every file read and of the model, for a batch's record."""
    seen = Dependencies()

    def convert() -> ConversionResult:
        with watch(seen):
            result = _convert(job)
            note_file(job.output, job.output.read_bytes())
        return result

    return _attempt(job, convert, verbose), seen


def validate_step(job: Job, result: ConversionResult, verbose: bool) -> ConversionResult:
    return _attempt(job, lambda: add_validation(result, job.profile), verbose)


def job_failed(job: Job, error: BaseException) -> ConversionResult:
    source = job.profile.source
    return dataclasses.replace(failed(job.label, error), checkpoint=str(source.checkpoint), policy=source.policy)


def _convert(job: Job) -> ConversionResult:
    from bridge.convert.pipeline import convert_profile

    return convert_profile(job.profile, None, job.label, identify=True)


def _attempt(job: Job, step: Callable[[], ConversionResult], verbose: bool) -> ConversionResult:
    try:
        return step()
    except Exception as error:
        if verbose:
            traceback.print_exc()
        return job_failed(job, error)
