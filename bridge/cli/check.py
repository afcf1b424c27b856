"""`mlagents-bridge check`."""

import functools
import glob
import os
from collections.abc import Iterator
from typing import Annotated

import typer

from bridge.cli.options import Json, TargetOption, Verbose
from bridge.cli.outcome import attempt, finish
from bridge.errors import InputError
from bridge.findings import Result, failure


def check(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL", help="ONNX files, globs, or folders to search.", show_default=False),
    ],
    behavior: Annotated[
        str | None, typer.Option(metavar="PATH", help="The agent: a .prefab, .unity or .demo file, or a profile.")
    ] = None,
    behavior_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which behavior, where that file has several.")
    ] = None,
    target: TargetOption = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Check as if Deterministic Inference were ticked.")
    ] = False,
    graph_only: Annotated[bool, typer.Option("--graph-only", help="Leave the ML-Agents contract out.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Say what Unity would do with any ONNX file, and how to fix it.

    Example: mlagents-bridge check Striker.onnx --behavior Assets/Striker.prefab --target 3.0.0
    """
    from bridge.check import CheckResult
    from bridge.check import check as check_file
    from bridge.checks.reference import read_reference

    # The agent's file is read once, however many models there are.
    reference = functools.cache(lambda: read_reference(behavior, behavior_name) if behavior else None)

    def job(path: str) -> CheckResult:
        return check_file(
            path,
            behavior=reference(),
            behavior_name=behavior_name,
            target=target,
            deterministic=deterministic,
            graph_only=graph_only,
        )

    results: dict[str, Result] = {}
    for argument in models:
        paths = _expand(argument)
        if not paths:
            error = InputError(f"No .onnx file was found for {argument}. Check the path.", code="missing-file")
            results[argument] = failure(argument, error)
        for path in paths:
            if path not in results:
                results[path] = attempt(path, functools.partial(job, path), verbose=verbose)
    if json:
        finish(list(results.values()), CheckResult, lambda console, result: None, json=True)
    from bridge.report.check import show_check

    finish(list(results.values()), CheckResult, show_check, json=False)


def _expand(argument: str) -> list[str]:
    """Windows shells expand neither `*` nor `~`. These os.path calls, unlike pathlib's, never raise."""
    path = argument if os.path.lexists(argument) else os.path.expanduser(argument)  # noqa: PTH111
    matches = [path]
    if not os.path.lexists(path) and any(mark in path for mark in "*?["):
        # A glob such as Models/* also matches the .meta file that Unity keeps beside each model.
        matches = [match for match in sorted(glob.glob(path, recursive=True)) if not match.endswith(".meta")]  # noqa: PTH207
    return [found for match in matches for found in (_search(match) if os.path.isdir(match) else [match])]  # noqa: PTH112


def _search(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        # Library holds the packages' own test models.
        caches = ("Library", "Temp") if "Assets" in folders else ()
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in caches)
        names = sorted(name for name in files if name.lower().endswith(".onnx") and not name.startswith("."))
        yield from (os.path.join(parent, name) for name in names)  # noqa: PTH118
