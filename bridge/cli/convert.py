"""`mlagents-bridge convert`."""

import contextlib
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import Json, TargetOption, Verbose
from bridge.errors import InputError
from bridge.startup import quick_imports

if TYPE_CHECKING:
    from bridge.batch import Plan
    from bridge.convert import ConversionResult


def convert(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT", help="Profiles, checkpoints, folders or globs.", show_default=False),
    ],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATH", help="The file for one model; a folder or pattern for several."),
    ] = None,
    policy: Annotated[str | None, typer.Option(metavar="ID", help="Which policy, or `all`.")] = None,
    target: TargetOption = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", metavar="N", min=1, help="Models at a time.", show_default="one for each core"),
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

    Example: mlagents-bridge convert runs/soccer/checkpoint_000500 --policy Striker -o Striker.onnx
    """
    with quick_imports():
        from bridge.batch import make_plan
        from bridge.convert.result import failed
        from bridge.report import batch as batch_report
        from bridge.report.text import open_console

    single = True
    with contextlib.redirect_stdout(sys.stderr):
        try:
            plan = make_plan(inputs, output, policy=policy, target=target)
            single = plan.single and not dry_run
            results = _planned(plan, force) if dry_run else _run(plan, jobs, timeout, force, verbose)
        except Exception as error:
            if verbose:
                traceback.print_exc()
            results = [failed(" ".join(inputs[:3]), error)]
    for path, write in ((junit, batch_report.write_junit), (report, batch_report.write_batch_report)):
        try:
            if path:
                write(path, results)
        except InputError as error:
            results.append(failed(path, error))

    if json:
        from bridge.report.json import render_json

        print(render_json(results))
    elif single:
        from bridge.report.conversion import show_conversion

        for result in results:
            show_conversion(open_console(stderr=result.behavior is None), result)
    else:
        batch_report.show_batch(open_console(), results)
    raise typer.Exit(max(result.exit_status for result in results))


def _run(plan: "Plan", jobs: int | None, timeout: float | None, force: bool, verbose: bool) -> "list[ConversionResult]":
    from bridge.batch import run
    from bridge.report.text import progress_bar

    if plan.single and timeout is None:
        return [run.run_here(entry, verbose) for entry in plan.entries]
    with progress_bar("Converting") as progress:
        limit = timeout or run.DEFAULT_TIMEOUT
        return run.run_plan(
            plan, jobs=jobs, timeout=limit, force=force or plan.single, progress=progress, verbose=verbose
        )


def _planned(plan: "Plan", force: bool) -> "list[ConversionResult]":
    from bridge.batch.plan import foresee
    from bridge.batch.run import preview

    return [preview(foresee(entry), force) for entry in plan.entries]
