"""`mlagents-bridge demo`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import Json, Verbose
from bridge.cli.outcome import attempt, finish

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

    conversions = []

    def job() -> ValidationResult:
        converted, played = run_demo(output)
        conversions.append(converted)
        return played

    def show(console: "Console", played: ValidationResult) -> None:
        show_conversion(console, dataclasses.replace(conversions[0], checkpoint="the demo's checkpoint"))
        console.print()
        show_validation(console, played)

    finish([attempt("demo", job, verbose=verbose)], ValidationResult, show, json=json)
