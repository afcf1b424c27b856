"""Options that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the traceback of an error.")]
TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="TARGET",
        help="Your Unity project's folder, its ML-Agents package version (3.0.0), or a runtime (sentis-2.1.0).",
        show_default="every runtime",
    ),
]
BehaviorOption = Annotated[
    str | None,
    typer.Option(
        "--behavior",
        metavar="PATH",
        help="The agent that is to use the model: a .prefab, .unity or .demo file, a build, `editor` (then press Play) "
        "or `simulated`. Only a running game or a demo shows sensors that are made in code.",
    ),
]
BehaviorNameOption = Annotated[
    str | None, typer.Option("--behavior-name", metavar="NAME", help="The agent's Behavior Name, if there are several.")
]
