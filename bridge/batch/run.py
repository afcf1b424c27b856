"""Running a plan on an executor."""

import contextlib
import multiprocessing
import os
import queue
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor

from bridge.batch import state
from bridge.batch.plan import Job, Plan
from bridge.batch.steps import convert_step, job_failed, validate_step, watched_convert_step
from bridge.batch.worker import Worker
from bridge.convert.result import ConversionResult
from bridge.errors import BridgeError
from bridge.files import remove_partial_files
from bridge.sources.detect import open_checkpoint
from bridge.startup import quick_imports

DEFAULT_TIMEOUT = 120.0


def run_plan(
    plan: Plan,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
    verbose: bool = False,
) -> list[ConversionResult]:
    entries = [
        (state.recall(entry) or entry) if isinstance(entry, Job) and not force else entry for entry in plan.entries
    ]
    todo = {at: entry for at, entry in enumerate(entries) if isinstance(entry, Job)}
    done = {at: entry for at, entry in enumerate(entries) if not isinstance(entry, Job)}
    remove_partial_files(job.output for job in todo.values())
    with contextlib.ExitStack() as stack:
        run: Callable[[Job, float, bool], ConversionResult] = run_elsewhere
        if executor is None:
            executor, run = stack.enter_context(_local(min(jobs or _cores(), len(todo) or 1)))
        futures = {}
        for at, job in todo.items():
            try:
                futures[executor.submit(run, job, timeout, verbose)] = at
            except Exception as error:
                done[at] = job_failed(job, _lost(error))
        stack.callback(lambda: [future.cancel() for future in futures])
        if progress:
            progress(len(done), len(entries))
        for future in _as_they_end(futures):
            at, failure = futures[future], CancelledError("cancelled") if future.cancelled() else future.exception()
            done[at] = job_failed(todo[at], _lost(failure)) if failure else future.result()
            if progress:
                progress(len(done), len(entries))
    return [done[at] for at in range(len(entries))]


def _as_they_end(futures: Collection[Future[ConversionResult]]) -> Iterator[Future[ConversionResult]]:
    """`as_completed` never wakes for a future that a shutdown cancelled, nor on Windows for Ctrl-C."""
    ended: queue.SimpleQueue[Future[ConversionResult]] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    left = len(futures)
    while left:
        with contextlib.suppress(queue.Empty):
            yield ended.get(timeout=0.2)
            left -= 1


def preview(entry: Job | ConversionResult, force: bool) -> ConversionResult:
    """What `run_plan` would do with an entry: skip it, fail on it, or write its output."""
    if not isinstance(entry, Job):
        return entry
    try:
        with open_checkpoint(entry.profile.source):
            pass
    except BridgeError as error:
        return job_failed(entry, error)
    source = entry.profile.source
    planned = ConversionResult(
        input=entry.label, output=str(entry.output), checkpoint=str(source.checkpoint), policy=source.policy
    )
    return (None if force else state.recall(entry)) or planned


def run_here(entry: Job | ConversionResult, verbose: bool) -> ConversionResult:
    """One model in the command's own process, which is quickest. It is always converted, and leaves no record."""
    if not isinstance(entry, Job):
        return entry
    if not (result := preview(entry, force=True)).ok:  # A wrong path need not wait for torch.
        return result
    with quick_imports():
        import bridge.convert.pipeline  # noqa: F401
    return validate_step(entry, convert_step(entry, verbose), verbose)


def run_elsewhere(job: Job, timeout: float, verbose: bool) -> ConversionResult:
    """A job on the caller's executor. Stock checkpoints are only data; user code gets a process of its own."""
    if not job.profile.source.runs_code or multiprocessing.current_process().daemon:
        return _run(job, None, timeout, verbose)
    return _run(job, Worker(share_imports=False), timeout, verbose)


@contextlib.contextmanager
def _local(count: int) -> Iterator[tuple[Executor, Callable[[Job, float, bool], ConversionResult]]]:
    """Threads that each wait on a worker process."""
    workers = [Worker() for _ in range(count)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Job, timeout: float, verbose: bool) -> ConversionResult:
        worker = idle.get()
        try:
            return _run(job, worker, timeout, verbose)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(count) as threads:
        try:
            yield threads, run
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()


def _run(job: Job, worker: Worker | None, timeout: float, verbose: bool) -> ConversionResult:
    try:
        result, seen = (
            worker.call(watched_convert_step, job, verbose, timeout=timeout)
            if worker
            else watched_convert_step(job, verbose)
        )
        if result.ok and job.profile.validation:  # Validation keeps its own time.
            args = job, result, verbose
            result = worker.call(validate_step, *args, timeout=None) if worker else validate_step(*args)
    except BridgeError as error:
        return job_failed(job, error)
    finally:
        if worker and job.profile.source.runs_code:  # It may have changed anything in its process.
            worker.stop()
    return state.remember(job, result, seen) if result.ok else result


def _lost(error: BaseException) -> BridgeError:
    message = f"The executor could not run this model ({type(error).__name__}: {error}). Run the batch again."
    return BridgeError(message, code="conversion-crashed")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
