"""`mlagents-bridge validate`."""

import dataclasses
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from bridge.cli.options import Json, Verbose
from bridge.cli.outcome import attempt, exit_with_worst, finish, finish_with_json
from bridge.errors import InputError
from bridge.files.globs import expand_glob, is_glob
from bridge.findings import Finding, Result
from bridge.ranking import ScoredResult

if TYPE_CHECKING:
    from bridge.validate.result import ValidationResult

# NAME=FILE, where NAME may end in ?team=N.
_NAMED_MODEL = re.compile(r"(?P<name>[^=/\\]+?(?:\?team=-?\d+)?)(?<!\?team)=(?P<path>.+)")


def validate(
    context: typer.Context,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="An ONNX file; a folder, a glob or several files, to rank them; or NAME=FILE for each behavior "
            "(NAME may end in ?team=N).",
        ),
    ],
    demo: Annotated[
        list[str] | None,
        typer.Option(
            help="A .demo recorded while Unity ran the model, or a folder of them; repeatable.", metavar="FILE"
        ),
    ] = None,
    build: Annotated[
        str | None,
        typer.Option(help="A Unity player or its folder, or `simulated` for the built-in one.", metavar="PATH"),
    ] = None,
    shipped: Annotated[
        bool, typer.Option("--shipped", help="Have the build run the model by itself, as the shipped game does.")
    ] = False,
    editor: Annotated[bool, typer.Option("--editor", help="Wait for Play in the Unity Editor instead.")] = False,
    behavior_name: Annotated[
        str | None, typer.Option(help="The behavior to play; by default, the one that the model fits.", metavar="NAME")
    ] = None,
    episodes: Annotated[int, typer.Option(help="Episodes to score, for each behavior and team.", metavar="N")] = 24,
    min_mean_reward: Annotated[float | None, typer.Option(help="Fail below this mean reward.", metavar="R")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the game and the model's sampling.", metavar="N")] = 0,
    deterministic: Annotated[bool, typer.Option("--deterministic", help="Play the greedy actions.")] = False,
    baseline: Annotated[bool, typer.Option("--baseline", help="Also score random actions.")] = False,
    report: Annotated[
        Path | None, typer.Option(help="Write a self-contained HTML report.", metavar="FILE.html")
    ] = None,
    in_engine: Annotated[
        bool, typer.Option("--in-engine", help="Run the model in the player and compare it with onnxruntime.")
    ] = False,
    tolerance: Annotated[float, typer.Option(help="The largest difference allowed.", metavar="X")] = 1e-4,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for each answer.", metavar="S")] = 60.0,
    max_steps: Annotated[
        int, typer.Option(help="Steps to wait for an episode to end or a behavior to appear.", metavar="N")
    ] = 10_000,
    time_scale: Annotated[float, typer.Option(help="Unity's time scale.", metavar="X")] = 20.0,
    env_param: Annotated[
        list[str] | None, typer.Option(help="An environment parameter; may be repeated.", metavar="KEY=VALUE")
    ] = None,
    graphics: Annotated[bool, typer.Option("--graphics", help="Render, as camera sensors need.")] = False,
    player_arg: Annotated[
        list[str] | None, typer.Option(help="An argument for the player; may be repeated.", metavar="ARG")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="The loopback port: any free one, or 5004 for the Editor.", metavar="N")
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Score a model in your game, and say where the game differs from training.

    With --demo or --shipped, Unity itself runs the model. Otherwise onnxruntime does, unless you give --in-engine.

    Example: mlagents-bridge validate Agent.onnx --build builds/Game --shipped
    """
    from bridge.profile.validation import Validation
    from bridge.report.text import progress_bar
    from bridge.report.validation import show_validation
    from bridge.validate import ValidationResult, run_validation
    from bridge.validate.many import play_each

    def job() -> Result | list[ScoredResult]:
        if report and report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report is {report}. Give a file name that ends in .html.")
        arguments = dict(context.params)
        arguments["environment_parameters"] = dict(map(_parameter, env_param or ()))
        arguments["player_args"] = player_arg
        to_rank, arguments["behavior_name"] = _models_to_rank(models, behavior_name)
        settings = Validation.from_arguments(arguments, command_line=True)
        with progress_bar("Behaviors" if demo else "Episodes") as progress:
            if to_rank:
                return play_each(to_rank, settings, progress)
            result = run_validation(_models(models), settings, progress)
        if report:
            return _with_report(result, report)
        return result

    outcome = attempt(", ".join(models), job, verbose=verbose)
    if isinstance(outcome, list):
        _finish_many(outcome, report, json=json)
    finish([outcome], ValidationResult, show_validation, json=json)


def _finish_many(results: list[ScoredResult], report: Path | None, *, json: bool) -> NoReturn:
    """Write and print the ranking, and exit."""
    from bridge.report.batch import show_batch
    from bridge.report.batch_page import write_batch_page
    from bridge.report.text import open_console
    from bridge.report.validation import conditions, scope
    from bridge.validate import ValidationResult

    played = [result for result in results if isinstance(result, ValidationResult) and result.steps]
    remarks = []
    if played:
        remarks.append(f"Each model: {conditions(played[0])}. {scope(played[0])}")
    if report:
        try:
            write_batch_page(report, results, "Validation", remarks)
            remarks.append(f"Report: {report}")
        except InputError as error:
            results = [*results, ScoredResult.from_error(report, error)]
    if json:
        finish_with_json(results)
    show_batch(open_console(), results, remarks=remarks)
    exit_with_worst(results)


def _models_to_rank(arguments: list[str], behavior_name: str | None) -> tuple[list[Path], str | None]:
    """The files, folders and globs whose models are to be ranked, if any, and the behavior that they play."""
    from bridge.validate.many import holds_many

    named = [match for match in map(_as_named, arguments) if match]
    if not named:
        paths = list(map(Path, arguments))
        if len(paths) > 1 or holds_many(paths[0]):
            return paths, behavior_name
    for match in named:
        if holds_many(Path(match["path"])):
            if len(arguments) > 1 or behavior_name:
                raise InputError(f"{match[0]} names many models, to be ranked. Give it alone, or name one file.")
            return [Path(match["path"])], match["name"]
    return [], behavior_name


def _as_named(argument: str) -> re.Match[str] | None:
    """The parts of NAME=FILE. A file that exists, or a glob that finds one, is never taken for that."""
    if os.path.lexists(argument) or (is_glob(Path(argument)) and expand_glob(Path(argument))):
        return None
    return _NAMED_MODEL.fullmatch(argument)


def _models(arguments: list[str]) -> str | dict[str, str]:
    """One model's path, or the paths by behavior name."""
    named: dict[str, str] = {}
    for argument in arguments:
        match = _as_named(argument)
        if not match and len(arguments) == 1:
            return argument
        if not match:
            raise InputError(
                f"Models that play together each need their behavior's name. Write {argument} as NAME={argument}"
            )
        name = match["name"]
        if name in named:
            raise InputError(f"{name} is given two models. Keep one, or name their teams as {name}?team=N.")
        named[name] = match["path"]
    return named


def _parameter(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name, float(value)
    except ValueError as error:
        raise InputError(f"--env-param is {text!r}. Give a name and a number, as in gravity=9.8.") from error


def _with_report(result: "ValidationResult", path: Path) -> "ValidationResult":
    """The episodes took time, so their scores are shown even if the page cannot be written."""
    from bridge.report.validation_page import write_validation_report

    try:
        write_validation_report(path, result)
    except InputError as error:
        findings = (*result.findings, Finding(error.code, "error", str(error)))
        return dataclasses.replace(result, findings=findings, bad_input=True)
    return dataclasses.replace(result, output=str(path))
