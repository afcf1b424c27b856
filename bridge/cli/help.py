"""Help in sentences. Typer's own shows types, ranges and brackets, and breaks a flag at its hyphens."""

import inspect
import textwrap
from collections.abc import Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

# Longer names stand on a line of their own.
_NAME_WIDTH = 21

# The context, formatter and parameters are Click's, or in later releases Typer's own copies of them: hence `Any`.


class CommandWithHelp(TyperCommand):
    """A command whose help is plain text."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [_name(one) for one in self.params if _is_argument(one)]
        return [*arguments, "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        _write_paragraphs(formatter, self.help)
        _write_parameters(formatter, self.get_params(ctx))


class GroupWithHelp(TyperGroup):
    """A group of commands, whose summaries are never cut short."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write_usage(ctx.command_path, "COMMAND [OPTIONS]")
        _write_paragraphs(formatter, self.help)
        rows = [(name, (command.help or "").split("\n\n")[0]) for name, command in self.commands.items()]
        _write_rows(formatter, "Commands", rows)
        _write_parameters(formatter, self.get_params(ctx))
        _write_paragraphs(formatter, self.epilog)


def _write_paragraphs(formatter: Any, text: str | None) -> None:
    for paragraph in filter(None, inspect.cleandoc(text or "").split("\n\n")):
        if paragraph.startswith("Example: "):  # It is there to be copied, so it is never broken.
            lines = ["Example:", f"  {paragraph.removeprefix('Example: ')}"]
        else:
            lines = _wrap(paragraph, formatter.width)
        formatter.write("\n" + "\n".join(lines) + "\n")


def _write_parameters(formatter: Any, parameters: Sequence[Any]) -> None:
    arguments = []
    options = []
    for parameter in parameters:
        if parameter.hidden:
            continue
        row = (_name(parameter), _meaning(parameter))
        if _is_argument(parameter):
            arguments.append(row)
        else:
            options.append(row)
    _write_rows(formatter, "Arguments", arguments)
    _write_rows(formatter, "Options", options)


def _write_rows(formatter: Any, title: str, rows: Sequence[tuple[str, str]]) -> None:
    if not rows:
        return
    formatter.write(f"\n{title}:\n")
    width = min(max(len(name) for name, _ in rows), _NAME_WIDTH)
    for name, meaning in rows:
        if len(name) > width:
            formatter.write(f"  {name}\n")
            name = ""
        for line in _wrap(meaning, formatter.width - width - 4) or [""]:
            formatter.write(f"  {name:<{width}}  {line}\n")
            name = ""


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), max(width, 20), break_on_hyphens=False, break_long_words=False)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _name(parameter: Any) -> str:
    value: str = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        return value if parameter.nargs == 1 else f"{value}..."
    flags = ", ".join(sorted(parameter.opts, key=len))
    return flags if parameter.is_flag else f"{flags} {value}"


def _meaning(parameter: Any) -> str:
    sentences = [parameter.help or ""]
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    if isinstance(default, float):
        default = f"{default:g}"
    if default is not None and not _is_argument(parameter) and not parameter.is_flag:
        sentences.append(f"Default: {default}.")
    if parameter.envvar:
        sentences.append(f"It can also be set in {parameter.envvar}.")
    return " ".join(sentences)
