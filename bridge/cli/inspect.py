"""`mlagents-bridge inspect`."""

from typing import Annotated

import typer

from bridge.cli.options import Json, Verbose
from bridge.cli.outcome import attempt, finish


def inspect(
    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH",
            help="A checkpoint, ONNX file, prefab, scene, demo, build or Unity project; or `editor` or `simulated`.",
        ),
    ],
    policy: Annotated[
        str | None, typer.Option(metavar="ID", help="Which policy of a checkpoint.", show_default="all")
    ] = None,
    start: Annotated[
        bool,
        typer.Option("--start", help="Run a build for a moment, to see its agents. The game may write its own files."),
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Say what a checkpoint, model, agent, build or project holds.

    It writes nothing and, without --start, runs none of your code.

    Example: mlagents-bridge inspect Assets/Striker.prefab
    """
    from bridge.inspect import InspectionResult
    from bridge.inspect import inspect as inspect_path
    from bridge.report.inspection import show_inspection

    result = attempt(path, lambda: inspect_path(path, policy=policy, start=start), verbose=verbose)
    finish([result], InspectionResult, show_inspection, json=json)
