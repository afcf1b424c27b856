"""The commands, in the order of the help. Each imports its job when it runs, so that `--help` stays quick."""

from typing import Annotated

import typer

from bridge.cli.check import check
from bridge.cli.convert import convert
from bridge.cli.demo import demo
from bridge.cli.help import CommandWithHelp, GroupWithHelp
from bridge.cli.init import init, schema
from bridge.cli.inspect import inspect
from bridge.cli.unity import unity
from bridge.cli.validate import validate
from bridge.version import __version__

_WORDS = (
    "A checkpoint is what training saved, and a policy is the trained network in it. A model is the ONNX file that "
    "goes in an agent's Model field. A runtime is a version of Barracuda, Sentis or Inference Engine, which runs the "
    "model in Unity. A profile is a YAML file that says what a checkpoint does not record; most need none."
)

app = typer.Typer(
    cls=GroupWithHelp,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog=_WORDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _command in (convert, inspect, check, validate, init, demo, schema):
    app.command(cls=CommandWithHelp)(_command)
for _registered in unity.registered_commands:
    _registered.cls = CommandWithHelp
app.add_typer(unity, name="unity", cls=GroupWithHelp)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mlagents-bridge {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Get a reinforcement-learning policy into a Unity ML-Agents game.

    Example: mlagents-bridge convert path/to/checkpoint -o Agent.onnx
    """
