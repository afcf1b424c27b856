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
        from bridge.batch.steps import run_in_command
        from bridge.convert.result import ConversionResult
        from bridge.profile import is_profile
        from bridge.report.batch import show_batch
        from bridge.report.batch_files import write_batch_report, write_junit
        from bridge.report.text import open_console

    playing = {"episodes": episodes, "min_mean_reward": min_mean_reward, "graphics": graphics or None}
    playing = {key: value for key, value in playing.items() if value is not None}
    single = True
    with contextlib.redirect_stdout(sys.stderr):
        try:
            if playing and not build and not any(is_profile(Path(given)) for given in inputs):
                flag = next(iter(playing)).replace("_", "-")
                raise InputError(f"--{flag} is for playing the model in a build. Name one with --build.")
            plan = make_plan(
                inputs,
                output,
                policy=policy,
                target=target,
                behavior=behavior,
                behavior_name=behavior_name,
                build=build,
                validate=playing or None,
            )
            single = plan.single and not dry_run
            if dry_run or (plan.single and timeout is None):
                results = [
                    run_in_command(entry, dry_run=dry_run, force=force, verbose=verbose) for entry in plan.entries
                ]
            else:
                results = _run_in_workers(plan, jobs=jobs, timeout=timeout, force=force, verbose=verbose)
        except Exception as error:
            if verbose:
                traceback.print_exc()
            results = [ConversionResult.from_error(" ".join(inputs[:3]), error)]
    for path, write in ((junit, write_junit), (report, write_batch_report)):
        try:
            if path:
                write(path, results)
        except InputError as error:
            results.append(ConversionResult.from_error(path, error))

    if json:
        finish_with_json(results)
    if single:
        from bridge.report.conversion import show_conversion

        for result in results:
            show_conversion(open_console(stderr=result.behavior is None), result)
    else:
        show_batch(open_console(), results)
    exit_with_worst(results)


def _run_in_workers(
    plan: "BatchPlan", *, jobs: int | None, timeout: float | None, force: bool, verbose: bool
) -> "list[ConversionResult]":
    from bridge.batch.run import DEFAULT_TIMEOUT, run_plan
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
