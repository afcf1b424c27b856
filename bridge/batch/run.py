"""Running a plan: skip the models that are unchanged, and convert the rest."""

import sys
from collections.abc import Callable
from concurrent.futures import Executor

from bridge.batch.games import with_game_agents
from bridge.batch.job import DEFAULT_TIMEOUT, Job, with_planning_findings
from bridge.batch.outputs import refuse_clashes, with_current_output
from bridge.batch.plan import BatchPlan
from bridge.batch.state import unchanged_result
from bridge.convert.result import ConversionResult
from bridge.errors import BridgeError
from bridge.files import remove_partial_files
from bridge.ranking import rank_results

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
    # Both are by the index in the plan. A job that has no result is still to do.
    planned = {index: entry for index, entry in enumerate(plan.entries) if isinstance(entry, Job)}
    results = _known_results(plan, force=force)
    for index, entry in with_game_agents(_without_result(planned, results)).items():
        if isinstance(entry, Job):
            planned[index] = entry
        else:
            results[index] = entry

    def report_progress() -> None:
        if progress:
            progress(len(results), len(plan.entries))

    todo = _without_result(planned, results)
    if todo:
        from bridge.batch.pool import as_completed, open_pool, result_of  # An unchanged batch needs none of it.

        remove_partial_files(job.output for job in todo.values())
        may_fork = own_process and "grpc" not in sys.modules  # Asking a game starts gRPC, which cannot survive a fork.
        with open_pool(
            todo.values(), jobs=jobs, executor=executor, timeout=timeout, verbose=verbose, may_fork=may_fork
        ) as submit:
            for _ in range(_ATTEMPTS):
                indices = {submit(job): index for index, job in todo.items()}
                report_progress()
                for future in as_completed(indices):
                    index = indices[future]
                    results[index] = result_of(future, todo[index])
                    report_progress()
                todo = _rename_moved(planned, results)
                if not todo:
                    break
    else:
        report_progress()
    return rank_results([with_planning_findings(entry, results[index]) for index, entry in enumerate(plan.entries)])


def _known_results(plan: BatchPlan, *, force: bool) -> dict[int, ConversionResult]:
    """The results that need no work: of inputs that could not be planned, and of models that are unchanged."""
    results = {}
    for index, entry in enumerate(plan.entries):
        if not isinstance(entry, Job):
            results[index] = entry
        elif not force and (earlier := unchanged_result(entry)):
            results[index] = earlier
    return results


def _without_result(planned: dict[int, Job], results: dict[int, ConversionResult]) -> dict[int, Job]:
    return {index: job for index, job in planned.items() if index not in results}


def _rename_moved(planned: dict[int, Job], results: dict[int, ConversionResult]) -> dict[int, Job]:
    """The jobs whose run has gained a checkpoint since the plan, with that one's name. `planned` gets them too."""
    from bridge.batch.steps import CHECKPOINT_MOVED

    renamed = {}
    for index, job in list(planned.items()):
        if any(finding.code == CHECKPOINT_MOVED for finding in results[index].findings):
            try:
                current = with_current_output(job)
                refuse_clashes(list((planned | {index: current}).values()))
            except (BridgeError, OSError):  # Its failure stands, and the next plan will say more.
                continue
            planned[index] = current
            renamed[index] = current
    return renamed
