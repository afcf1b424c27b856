"""Running jobs side by side: on our worker processes, or on the caller's executor."""

import contextlib
import multiprocessing
import os
import queue
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor

from bridge.batch import state
from bridge.batch.job import Job
from bridge.batch.steps import convert_step, validate_step
from bridge.batch.worker import Worker
from bridge.convert.result import ConversionResult
from bridge.errors import MAY_BE_OURS, BridgeError

SubmitJob = Callable[[Job], Future[ConversionResult]]


@contextlib.contextmanager
def open_pool(
    todo: Collection[Job], *, jobs: int | None, executor: Executor | None, timeout: float, verbose: bool, may_fork: bool
) -> Iterator[SubmitJob]:
    """Yields a function that starts a job of `todo`. At the end, jobs that wait are canceled, and our workers stop.

    With `may_fork`, this process may be forked. The other arguments are those of `convert_many`.
    """
    with contextlib.ExitStack() as stack:
        run_job: Callable[..., ConversionResult] = run_on_executor
        if executor is None:
            workers = _WorkerPool(min(jobs or _cores(), len(todo)))
            stack.callback(workers.close)
            # A worker that ran the user's code is replaced, and that needs the server anyway.
            if may_fork and not any(job.profile.source.runs_code for job in todo):
                workers.fork_from_command()
            executor = workers.threads
            run_job = workers.run

        def submit(job: Job) -> Future[ConversionResult]:
            try:
                future = executor.submit(run_job, job, timeout=timeout, verbose=verbose)
            except Exception as error:  # Such as of an executor that was shut down.
                future = Future()
                future.set_exception(error)
            stack.callback(future.cancel)
            return future

        yield submit


def as_completed(futures: Collection[Future[ConversionResult]]) -> Iterator[Future[ConversionResult]]:
    """Each future as it ends.

    The standard `as_completed` never wakes for a future that a shutdown canceled, nor on Windows for Ctrl-C.
    """
    ended: queue.SimpleQueue[Future[ConversionResult]] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    left = len(futures)
    while left:
        with contextlib.suppress(queue.Empty):
            yield ended.get(timeout=0.2)
            left -= 1


def result_of(future: Future[ConversionResult], job: Job) -> ConversionResult:
    """The result of a future that has ended, or a failed one if the executor lost the job."""
    if future.cancelled():
        return _executor_failed(job, CancelledError("canceled"))
    error = future.exception()
    if error is not None:
        return _executor_failed(job, error)
    return future.result()


def run_on_executor(job: Job, *, timeout: float, verbose: bool) -> ConversionResult:
    """A job on the caller's executor. Stock checkpoints are only data; user code gets a process of its own."""
    worker = None
    if job.profile.source.runs_code and not multiprocessing.current_process().daemon:
        worker = Worker(share_imports=False)
    return _run_job(job, worker, timeout=timeout, verbose=verbose)


class _WorkerPool:
    """Worker processes, and as many threads, each of which waits on one."""

    def __init__(self, count: int) -> None:
        self.threads = ThreadPoolExecutor(count)
        self._workers = [Worker() for _ in range(count)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def fork_from_command(self) -> None:
        for worker in self._workers:
            worker.fork_from_command()

    def run(self, job: Job, *, timeout: float, verbose: bool) -> ConversionResult:
        worker = self._idle.get()
        try:
            return _run_job(job, worker, timeout=timeout, verbose=verbose)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()
        self.threads.shutdown()


def _run_job(job: Job, worker: Worker | None, *, timeout: float, verbose: bool) -> ConversionResult:
    """Convert, validate and record one model, in `worker` or else in this process."""
    try:
        request = state.request_digest(job)
        if worker is None:
            result, seen = convert_step(job, verbose=verbose)
            result = validate_step(job, result, verbose=verbose)
        else:
            result, seen = worker.call(convert_step, job, verbose=verbose, timeout=timeout)
            if result.ok and job.profile.validation:  # Validation has a timeout of its own.
                result = worker.call(validate_step, job, result, verbose=verbose, timeout=None)
    except (BridgeError, OSError) as error:
        return job.failed(error)
    finally:
        if worker and job.profile.source.runs_code:  # It may have changed anything in its process.
            worker.stop()
    if not result.ok:
        return result
    return state.save_record(job, request, result, seen)


def _executor_failed(job: Job, error: BaseException) -> ConversionResult:
    message = (
        f"The executor could not run this model ({type(error).__name__}: {error}). If it was stopped or lost a "
        f"process, run the batch again. {MAY_BE_OURS}"
    )
    return job.failed(BridgeError(message, code="conversion-crashed"))


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
