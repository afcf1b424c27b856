"""`mlagents-bridge init` and `schema`: help with writing a profile."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import BehaviorNameOption, BehaviorOption, Json, Verbose
from bridge.cli.outcome import attempt, finish
from bridge.messages import shell_word

if TYPE_CHECKING:
    from rich.console import Console


def init(
    checkpoint: Annotated[
        Path, typer.Argument(metavar="CHECKPOINT", help="What training saved: a file or a folder.", show_default=False)
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PROFILE", help="The YAML file to write.", show_default="the checkpoint's name"
        ),
    ] = None,
    policy: Annotated[str | None, typer.Option(metavar="ID", help="Which policy, where there are several.")] = None,
    behavior: BehaviorOption = None,
    behavior_name: BehaviorNameOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing profile.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write a profile: a YAML file for what a checkpoint does not record.

    Example: mlagents-bridge init runs/soccer/checkpoint_000500 -o striker.yaml
    """
    from bridge.init import DraftResult, draft_profile
    from bridge.report.text import print_findings, print_wrapped

    def show(console: "Console", result: DraftResult) -> None:
        print_findings(console, result.findings)
        step = "Fill in what is marked FILL IN, and then run" if result.missing else "Next"
        command = f"mlagents-bridge convert {shell_word(result.output)}"
        print_wrapped(console, f"Wrote {result.output}. {step}:\n    {command}", "bold")

    result = attempt(
        checkpoint,
        lambda: draft_profile(
            checkpoint, output, policy=policy, force=force, behavior=behavior, behavior_name=behavior_name
        ),
        verbose=verbose,
    )
    finish([result], DraftResult, show, json=json)


def schema() -> None:
    """Print the JSON Schema of a profile, for editors.

    Example: mlagents-bridge schema > profile.schema.json
    """
    import json

    from bridge.profile.schema import json_schema

    print(json.dumps(json_schema(), indent=1))
