"""The command line: parse, call, print. Commands import their jobs when they run, so that `--help` stays quick."""

import importlib
import importlib.util

import typer

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _root() -> None:
    """Get a reinforcement-learning policy into a Unity ML-Agents game."""


for _name in ("convert", "init", "check", "validate", "demo", "unity"):
    if importlib.util.find_spec(f"bridge.cli.{_name}"):
        _command = getattr(importlib.import_module(f"bridge.cli.{_name}"), _name)
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name)
        else:
            app.command()(_command)


def main() -> None:
    app()
