"""Many conversions: plan them all, skip what is unchanged, and run the rest side by side."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from bridge.batch.job import DEFAULT_TIMEOUT
from bridge.batch.plan import BatchInput, make_plan
from bridge.convert.result import ConversionResult
from bridge.errors import InputError

__all__ = ["convert_many", "make_plan"]


def convert_many(
    inputs: BatchInput | Iterable[BatchInput],
    output: str | Path | None = None,
    *,
    policy: str | int | None = None,
    target: str | Path | None = None,
    source: Mapping[str, Any] | None = None,
    observations: Sequence[Mapping[str, Any]] | None = None,
    actions: Mapping[str, Any] | None = None,
    behavior: str | Path | None = None,
    behavior_name: str | None = None,
    deterministic: bool | None = None,
    recording: str | Path | None = None,
    validate: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **other_keys: object,
) -> list[ConversionResult]:
    """Convert every profile, batch profile, checkpoint, folder and glob in `inputs`; one result a model, in order.

    A profile may also be given as a mapping. `output` is a folder or a pattern. The keywords from `policy` to
    `validate` are those of `convert`, and apply to every model.

    A model that fails, crashes or takes more than `timeout` seconds gets a failed result and stops nothing else. Only
    a bad option or two models with one output raise `InputError`, before any work. `executor` replaces our `jobs`
    worker processes; whatever it runs on must see the same files. `progress` is called with the models done and their
    total.
    """
    from bridge.batch.run import run_plan  # The command plans a single model too, and then needs none of this.

    if (jobs is not None and jobs < 1) or not timeout > 0:
        raise InputError(f"jobs and timeout must be above 0, but are {jobs} and {timeout}.")
    plan = make_plan(
        _as_list(inputs),
        output,
        policy=policy,
        target=target,
        source=source,
        observations=observations,
        actions=actions,
        behavior=behavior,
        behavior_name=behavior_name,
        deterministic=deterministic,
        recording=recording,
        validate=validate,
        **other_keys,
    )
    return run_plan(plan, jobs=jobs, executor=executor, timeout=timeout, force=force, progress=progress)


def _as_list(inputs: object) -> list[BatchInput]:
    if isinstance(inputs, str | os.PathLike | Mapping) or not isinstance(inputs, Iterable):
        inputs = [inputs]
    listed: list[Any] = list(inputs)
    for one in listed:
        if not isinstance(one, str | os.PathLike | Mapping):
            raise InputError(
                f"convert_many takes paths and profiles, since it converts in other processes, but was given a "
                f"{type(one).__name__}. Save it first, or use bridge.convert."
            )
    return listed
