"""Many conversions: plan them all, skip what is unchanged, and run the rest side by side."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from pathlib import Path

from bridge.batch.plan import Plan, make_plan
from bridge.batch.run import DEFAULT_TIMEOUT, run_plan
from bridge.convert.result import ConversionResult
from bridge.errors import InputError

__all__ = ["Plan", "convert_many", "make_plan", "run_plan"]


def convert_many(
    inputs: str | Path | Iterable[str | Path],
    output: str | Path | None = None,
    *,
    policy: str | None = None,
    target: str | Path | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[ConversionResult]:
    """Convert every profile, batch profile, checkpoint, folder and glob in `inputs`; one result a model, in order.

    `output` is a folder or a pattern. A model that fails, crashes or takes more than `timeout` seconds gets a failed
    result and stops nothing else. Only a bad option or two models with one output raise `InputError`, before any work.
    `executor` replaces our `jobs` worker processes; whatever it runs on must see the same files.
    """
    if (jobs is not None and jobs < 1) or not timeout > 0:
        raise InputError(f"jobs and timeout must be above 0, but are {jobs} and {timeout}.")
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    plan = make_plan(listed, output, policy=policy, target=target)
    return run_plan(plan, jobs=jobs, executor=executor, timeout=timeout, force=force, progress=progress)
