"""`unity install`, `unity check` and `unity build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import Json, Verbose
from bridge.cli.outcome import attempt, finish
from bridge.findings import Result

if TYPE_CHECKING:
    from rich.console import Console

unity = typer.Typer(
    no_args_is_help=True,
    help="Add our package to a Unity project, and drive its Editor.\n\nExample: mlagents-bridge unity install MyGame",
)

Project = Annotated[Path, typer.Argument(help="The Unity project's folder.", show_default=False)]
Editor = Annotated[
    Path | None,
    typer.Option(
        "--unity",
        metavar="PATH",
        envvar="UNITY_EDITOR_PATH",
        help="The Editor's program or folder.",
        show_default="the project's version, from Unity Hub",
    ),
]
Timeout = Annotated[float, typer.Option(metavar="S", help="Seconds that the Editor may take.")]


@unity.command()
def install(
    project: Project,
    sample: Annotated[bool, typer.Option("--sample", help="Also add the demo's balancing scene to Assets.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Add our Unity package to a project. Run it again to update it.

    Example: mlagents-bridge unity install MyGame
    """
    from bridge.unity.install import InstallResult
    from bridge.unity.install import install as install_package

    def show(console: "Console", result: InstallResult) -> None:
        lines = [f"Changed {len(result.changed)} files." if result.changed else "Nothing needed changing."]
        if result.output:
            lines.append(f"The package is in {result.output}")
        if result.sample_scene:
            lines.append(f"The sample scene is {result.sample_scene}")
        _print(console, result, "\n".join(lines))

    result = attempt(project, lambda: install_package(project, sample=sample), verbose=verbose)
    finish([result], InstallResult, show, json=json)


@unity.command()
def check(
    project: Project,
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL", help="ONNX files, inside the project or not.", show_default=False)
    ],
    behavior: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="A prefab or scene with the agents; repeatable.", show_default="Build Settings' scenes"
        ),
    ] = None,
    behavior_name: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The behavior to check against.", show_default="the only one, or the file's name"
        ),
    ] = None,
    editor: Editor = None,
    timeout: Timeout = 3600,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Import models in the Editor, and run Unity's own model check against the project's agents.

    Example: mlagents-bridge unity check MyGame Striker.onnx
    """
    from bridge.unity.editor import EditorResult, check_in_editor

    def job() -> list[Result]:
        return check_in_editor(
            project, models, behaviors=behavior or (), behavior_name=behavior_name, unity=editor, timeout=timeout
        )

    def show(console: "Console", result: EditorResult) -> None:
        verdict = "passed" if result.ok else "FAILED"
        _print(console, result, f"{result.input}: {verdict} on {result.runtime}")

    outcome = attempt(project, job, verbose=verbose)
    results = [outcome] if isinstance(outcome, Result) else outcome
    finish(results, EditorResult, show, json=json)


@unity.command()
def build(
    project: Project,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="The player, or a folder for it.",
            show_default="PROJECT/Builds/PLATFORM",
        ),
    ] = None,
    model: Annotated[
        list[Path] | None, typer.Option(help="A model to put in the player, for --shipped and --in-engine; repeatable.")
    ] = None,
    scene: Annotated[
        list[Path] | None, typer.Option(help="A scene to build; repeatable.", show_default="Build Settings' scenes")
    ] = None,
    platform: Annotated[str | None, typer.Option(help="linux, macos or windows.", show_default="this system")] = None,
    development: Annotated[
        bool, typer.Option("--development", help="Make a development build, which keeps the engine's assertions.")
    ] = False,
    editor: Editor = None,
    timeout: Timeout = 3600,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build a player that `validate` can run headless.

    Example: mlagents-bridge unity build MyGame --model Striker.onnx -o builds/soccer
    """
    from bridge.unity.editor import EditorResult, build_player

    def job() -> Result:
        return build_player(
            project,
            output,
            models=model or (),
            scenes=scene or (),
            platform=platform,
            development=development,
            unity=editor,
            timeout=timeout,
        )

    def show(console: "Console", result: EditorResult) -> None:
        verdict = f"Built {result.output} with {result.runtime}" if result.ok else "No player was built."
        _print(console, result, verdict)

    finish([attempt(project, job, verbose=verbose)], EditorResult, show, json=json)


def _print(console: "Console", result: Result, verdict: str) -> None:
    from bridge.report.text import print_findings, print_wrapped

    print_findings(console, result.findings)
    print_wrapped(console, verdict, "green" if result.ok else "bold red")
