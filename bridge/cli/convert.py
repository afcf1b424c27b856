"""`mlagents-bridge convert`."""

import contextlib
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import BehaviorNameOption, BehaviorOption, Json, TargetOption, Verbose
from bridge.cli.outcome import exit_with_worst, finish_with_json
from bridge.errors import InputError
from bridge.startup import quick_imports

if TYPE_CHECKING:
    from bridge.batch.plan import BatchPlan
    from bridge.convert.result import ConversionResult


def convert(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT", help="A checkpoint or profile, or a folder or glob of them.", show_default=False
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATH", help="The file for one model; a folder or pattern for several."),
    ] = None,
    policy: Annotated[str | None, typer.Option(metavar="ID", help="Which policy of the checkpoint, or `all`.")] = None,
    behavior: BehaviorOption = None,
    behavior_name: BehaviorNameOption = None,
    build: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Fit the model to the agent in this build (or `simulated`), then play it there."
        ),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Episodes to play in the build.", show_default="24")
    ] = None,
    min_mean_reward: Annotated[
        float | None, typer.Option(metavar="R", help="Fail if the mean reward in the build is below this.")
    ] = None,
    graphics: Annotated[
        bool, typer.Option("--graphics", help="Have the build render, as camera sensors need.")
    ] = False,
    target: TargetOption = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs",
            "-j",
            metavar="N",
            min=1,
            help="How many models to convert at a time.",
            show_default="one for each core",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="S", min=0.001, max=1e6, help="Seconds for each model of a batch.", show_default="120"),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Convert unchanged models of a batch again.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and convert nothing.")] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results as JUnit XML.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write the results as a page.")] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Convert checkpoints into checked ONNX models for ML-Agents.

    Example: mlagents-bridge convert model.zip --behavior Assets/Striker.prefab
    """
    with quick_imports():
        from bridge.batch import make_plan
        from bridge.convert.result import ConversionResult

    single = True
    with contextlib.redirect_stdout(sys.stderr):
        try:
            validate = _validate_keys(
                inputs, build, episodes=episodes, min_mean_reward=min_mean_reward, graphics=graphics or None
            )
            plan = make_plan(
                inputs,
                output,
                policy=policy,
                target=target,
                behavior=behavior,
                behavior_name=behavior_name,
                build=build,
                validate=validate,
            )
            single = plan.single and not dry_run
            results = _run(plan, dry_run=dry_run, jobs=jobs, timeout=timeout, force=force, verbose=verbose)
        except Exception as error:
            if verbose:
                traceback.print_exc()
            results = [ConversionResult.from_error(" ".join(inputs[:3]), error)]

    for flag, path in (("--junit", junit), ("--report", report)):
        try:
            if path:
                _write_report(flag, path, results)
        except InputError as error:
            results.append(ConversionResult.from_error(path, error))
    if json:
        finish_with_json(results)
    _show(results, single=single)
    exit_with_worst(results)


def _validate_keys(inputs: list[str], build: str | None, **options: float | None) -> dict[str, float] | None:
    """The options that were given for playing the model, as a profile's `validate` block."""
    given = {key: value for key, value in options.items() if value is not None}
    if not given:
        return None
    if not build and not any(map(_leads_to_a_profile, inputs)):
        flag = next(iter(given)).replace("_", "-")
        raise InputError(f"--{flag} is for playing the model in a build. Name one with --build.")
    return given


def _leads_to_a_profile(given: str) -> bool:
    """Whether an input is a profile, or a folder or glob with one. A profile may name the build itself."""
    from bridge.batch.discover import discover
    from bridge.profile import is_profile
    from bridge.profile.section import resolve_path

    return any(map(is_profile, discover(resolve_path(given, Path()), None)))


def _run(
    plan: "BatchPlan", *, dry_run: bool, jobs: int | None, timeout: float | None, force: bool, verbose: bool
) -> "list[ConversionResult]":
    """Each way to run a plan imports only what it needs."""
    if dry_run:
        from bridge.batch.steps import preview

        return [preview(entry, force=force, verbose=verbose) for entry in plan.entries]
    if plan.single and timeout is None:
        from bridge.batch.steps import run_in_command

        return [run_in_command(plan.entries[0], verbose=verbose)]

    with quick_imports():
        from bridge.batch.job import DEFAULT_TIMEOUT
        from bridge.batch.run import run_plan
        from bridge.report.text import progress_bar
    with progress_bar("Converting") as progress:
        return run_plan(
            plan,
            jobs=jobs,
            timeout=timeout or DEFAULT_TIMEOUT,
            force=force or plan.single,  # A model that is named outright is always converted.
            progress=progress,
            verbose=verbose,
            own_process="torch" not in sys.modules,  # Otherwise some other program is calling this command.
        )


def _write_report(flag: str, path: Path, results: "list[ConversionResult]") -> None:
    """A flag that was given without its file takes the next input for one, and that must not be lost."""
    from bridge.files import peek
    from bridge.report.batch_page import write_batch_page
    from bridge.report.junit import write_junit

    start = peek(path).strip()
    if start and not start.startswith(b"<") and path.suffix.lower() not in (".html", ".htm", ".xml"):
        raise InputError(f"{flag} would replace {path}, which is no report. Give {flag} a file name of its own.")
    if flag == "--junit":
        write_junit(path, results)
    else:
        write_batch_page(path, results, "Conversion")


def _show(results: "list[ConversionResult]", *, single: bool) -> None:
    from bridge.report.text import open_console

    if single:
        from bridge.report.conversion import show_conversion

        for result in results:
            show_conversion(open_console(stderr=result.behavior is None), result)
    else:
        from bridge.report.batch import show_batch

        show_batch(open_console(), results)
