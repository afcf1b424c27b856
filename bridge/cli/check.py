"""`mlagents-bridge check`."""

import functools
import os
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.options import BehaviorNameOption, BehaviorOption, Json, TargetOption, Verbose
from bridge.cli.outcome import attempt, finish, finish_with_json
from bridge.errors import BridgeError, InputError
from bridge.files.globs import OnUnreadable, expand_glob, is_glob, models_under
from bridge.findings import Result
from bridge.startup import quick_imports


def check(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL", help="ONNX files, globs, or folders to search.", show_default=False),
    ],
    behavior: BehaviorOption = None,
    behavior_name: BehaviorNameOption = None,
    target: TargetOption = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Check as if Deterministic Inference were ticked.")
    ] = False,
    graph_only: Annotated[
        bool, typer.Option("--graph-only", help="Check only that the network runs, not that an agent can use it.")
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Say what Unity would do with any ONNX file, and how to fix it.

    --behavior also takes a profile.

    Example: mlagents-bridge check Striker.onnx --behavior Assets/Striker.prefab
    """
    with quick_imports():
        from bridge.check import CheckResult
        from bridge.check import check as check_file
        from bridge.checks.reference import AgentReference, read_reference

    @functools.cache
    def read_once() -> AgentReference | BridgeError:
        """However many models there are, a game is started once, also if it fails."""
        try:
            return read_reference(behavior, behavior_name)
        except BridgeError as error:
            return error

    def job(path: str) -> CheckResult:
        reference = read_once() if behavior else None
        if isinstance(reference, BridgeError):
            raise reference
        return check_file(
            path,
            behavior=reference,
            behavior_name=behavior_name,
            target=target,
            deterministic=deterministic,
            graph_only=graph_only,
        )

    results: dict[str, Result] = {}

    def on_unreadable(folder: Path, error: OSError) -> None:
        results[str(folder)] = Result.from_error(folder, error)

    for argument in models:
        try:
            paths = _expand(argument, on_unreadable)
        except InputError as error:
            results[argument] = Result.from_error(argument, error)
            continue
        for path in paths:
            if path not in results:
                results[path] = attempt(path, functools.partial(job, path), verbose=verbose)
    if json:
        finish_with_json(list(results.values()))  # Without importing what only text needs.
    from bridge.report.check import show_check

    finish(list(results.values()), CheckResult, show_check, json=False)


def _expand(argument: str, on_unreadable: OnUnreadable) -> list[str]:
    """The models that an argument stands for. These os.path calls, unlike pathlib's, never raise."""
    path = argument
    if not os.path.lexists(path):
        path = os.path.expanduser(path)  # noqa: PTH111 (Windows shells leave the ~)
    matches = [path]
    if is_glob(Path(path)):
        # A glob such as Models/* also matches the .meta file that Unity keeps beside each model.
        matches = [str(match) for match in expand_glob(Path(path), on_unreadable) if match.suffix != ".meta"]
    models: list[str] = []
    for match in matches:
        if os.path.isdir(match):  # noqa: PTH112
            for file in sorted(models_under(Path(match), on_unreadable), key=lambda file: (file.parent, file.name)):
                models.append(os.path.join(match, file.relative_to(match)))  # noqa: PTH118 (keeps it as it was typed)
        else:
            models.append(match)
    if not models:
        raise InputError(f"No .onnx file was found for {argument}. Check the path.", code="missing-file")
    return models
