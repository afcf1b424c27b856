"""`mlagents-bridge demo`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import Json, Verbose
from bridge.cli.outcome import attempt, finish
from bridge.findings import Result

if TYPE_CHECKING:
    from rich.console import Console


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="The model to write.")] = Path(
        "out/3DBall.onnx"
    ),
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Convert an RLlib policy, and play it in the simulated player.

    That is a stand-in for a Unity build, which comes with this tool.

    Example: mlagents-bridge demo
    """
    from bridge.demo import run_demo
    from bridge.report.conversion import show_conversion
    from bridge.report.validation import show_validation
    from bridge.validate import ValidationResult

    outcome = attempt("demo", lambda: run_demo(output), verbose=verbose)
    if isinstance(outcome, Result):
        finish([outcome], ValidationResult, show_validation, json=json)
    converted, played = outcome

    def show(console: "Console", result: ValidationResult) -> None:
        show_conversion(console, dataclasses.replace(converted, checkpoint="the demo's checkpoint"))
        console.print()
        show_validation(console, result)

    finish([played], ValidationResult, show, json=json)
