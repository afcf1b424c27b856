"""Running a plan on worker processes, or on the caller's executor."""

import contextlib
import multiprocessing
import os
import queue
import sys
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor

from bridge.batch import state
from bridge.batch.games import with_game_agents
from bridge.batch.job import Job, with_remarks
from bridge.batch.outputs import refuse_clashes, with_current_output
from bridge.batch.plan import BatchPlan
from bridge.batch.steps import CHECKPOINT_MOVED, convert_step, validate_step
from bridge.batch.worker import Worker
from bridge.convert.result import ConversionResult
from bridge.errors import MAY_BE_OURS, BridgeError
from bridge.files import remove_partial_files
from bridge.ranking import rank_results

DEFAULT_TIMEOUT = 120.0
# How often a model is tried whose run keeps gaining checkpoints.
_ATTEMPTS = 3


def run_plan(
    plan: BatchPlan,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
    verbose: bool = False,
    own_process: bool = False,
) -> list[ConversionResult]:
    """A result for each entry of the plan, ranked where they were played. The arguments are those of `convert_many`.

    `own_process` says that this is the command's process, in which nothing else has run, so that it may be forked.
    """
    results: dict[int, ConversionResult] = {}
    todo: dict[int, Job] = {}
    for index, entry in enumerate(plan.entries):
        if not isinstance(entry, Job):
            results[index] = entry
        elif not force and (earlier := state.recall(entry)):
            results[index] = earlier
        else:
            todo[index] = entry
    planned = {index: entry for index, entry in enumerate(plan.entries) if isinstance(entry, Job)}
    for index, entry in with_game_agents(todo).items():
        if isinstance(entry, Job):
            todo[index] = planned[index] = entry
        else:
            results[index] = entry
            del todo[index]
    may_fork = own_process and "grpc" not in sys.modules  # Asking a game starts gRPC, which cannot survive a fork.
    progress = progress or (lambda done, total: None)
    if not todo:
        progress(len(results), len(plan.entries))
    remove_partial_files(job.output for job in todo.values())

    with contextlib.ExitStack() as stack:
        run_job: Callable[..., ConversionResult] = run_on_executor
        if executor is None:
            pool = _WorkerPool(min(jobs or _cores(), len(todo) or 1))
            stack.callback(pool.close)
            # A worker that ran the user's code is replaced, and that needs the server anyway.
            if may_fork and todo and not any(job.profile.source.runs_code for job in todo.values()):
                pool.fork_from_command()
            executor, run_job = pool.threads, pool.run
        for _ in range(_ATTEMPTS):
            if not todo:
                break
            indices = {}
            for index, job in todo.items():
                try:
                    future = executor.submit(run_job, job, timeout=timeout, verbose=verbose)
                except Exception as error:
                    results[index] = _lost(job, error)
                else:
                    indices[future] = index
                    stack.callback(future.cancel)

            progress(len(results), len(plan.entries))
            for future in _as_completed(indices):
                index = indices[future]
                results[index] = _result_of(future, todo[index])
                progress(len(results), len(plan.entries))
            todo = _rename_moved(planned, results)
    return rank_results([with_remarks(entry, results[index]) for index, entry in enumerate(plan.entries)])


def _rename_moved(planned: dict[int, Job], results: dict[int, ConversionResult]) -> dict[int, Job]:
    """The jobs whose run has gained a checkpoint since the plan, with that one's name. `planned` gets them too."""
    renamed = {}
    for index, job in list(planned.items()):
        if any(finding.code == CHECKPOINT_MOVED for finding in results[index].findings):
            try:
                current = with_current_output(job)
                refuse_clashes(list((planned | {index: current}).values()))
            except (BridgeError, OSError):  # Its failure stands, and the next plan will say more.
                continue
            planned[index] = renamed[index] = current
    return renamed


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
    return state.remember(job, request, result, seen)


def _as_completed(futures: Collection[Future[ConversionResult]]) -> Iterator[Future[ConversionResult]]:
    """The standard `as_completed` never wakes for a future that a shutdown canceled, nor on Windows for Ctrl-C."""
    ended: queue.SimpleQueue[Future[ConversionResult]] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    left = len(futures)
    while left:
        with contextlib.suppress(queue.Empty):
            yield ended.get(timeout=0.2)
            left -= 1


def _result_of(future: Future[ConversionResult], job: Job) -> ConversionResult:
    if future.cancelled():
        return _lost(job, CancelledError("canceled"))
    error = future.exception()
    if error is not None:
        return _lost(job, error)
    return future.result()


def _lost(job: Job, error: BaseException) -> ConversionResult:
    message = (
        f"The executor could not run this model ({type(error).__name__}: {error}). If it was stopped or lost a "
        f"process, run the batch again. {MAY_BE_OURS}"
    )
    return job.failed(BridgeError(message, code="conversion-crashed"))


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
