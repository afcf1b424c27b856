"""`mlagents-bridge init` and `schema`: help with writing a profile."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import Json, Verbose
from bridge.cli.outcome import attempt, finish

if TYPE_CHECKING:
    from rich.console import Console


def init(
    checkpoint: Annotated[Path, typer.Argument(metavar="CHECKPOINT", show_default=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PROFILE", show_default="the checkpoint's name")
    ] = None,
    policy: Annotated[str | None, typer.Option(metavar="ID", help="Which policy, where there are several.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing profile.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write a commented profile for a checkpoint.

    Example: mlagents-bridge init runs/soccer/checkpoint_000500 -o striker.yaml
    """
    from bridge.init import DraftResult, draft_profile
    from bridge.report.text import plain, print_findings

    def show(console: "Console", result: DraftResult) -> None:
        print_findings(console, result.findings)
        console.print(plain(f"Wrote {result.output}. Next: mlagents-bridge convert {result.output}", "bold"))

    result = attempt(checkpoint, lambda: draft_profile(checkpoint, output, policy=policy, force=force), verbose=verbose)
    finish([result], DraftResult, show, json=json)


def schema() -> None:
    """Print the JSON Schema of a profile, for editors.

    Example: mlagents-bridge schema > profile.schema.json
    """
    import json

    from bridge.profile.schema import json_schema

    print(json.dumps(json_schema(), indent=1))
