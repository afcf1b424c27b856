"""Write the pages that are made from the code: the commands, the findings, the profile's keys and the JSON Schema.

Run it with `python dev.py docs`. A test fails while any of them is stale.
"""

import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
import yaml
from pydantic.fields import FieldInfo

from bridge.checks.graph.rule import OR_CONVERT, Rule
from bridge.checks.graph.rules import RULES
from bridge.cli import app
from bridge.profile import Profile
from bridge.profile.frameworks import FRAMEWORKS
from bridge.profile.model import CommonKeys, Source
from bridge.profile.schema import json_schema
from bridge.profile.section import Section
from bridge.runtimes import RUNTIMES

DOCS = Path(__file__).resolve().parent
CATALOG = DOCS.parent / "bridge" / "codes"
# The catalog's files, in the order in which the page shows them.
AREAS = ("input", "conversion", "sources", "checks", "assets", "validation", "editor")

FINDINGS_HEAD = """\
<!-- Made by `python dev.py docs` from bridge/codes/ and bridge/checks/graph/rules/. Edit those. -->
# Findings

Every error, warning and note has a code. Codes are stable, so scripts can match on them; messages may change. The code
is in the text report, is `code` in `--json`, and is `.code` on a `Finding` or an exception. A finding's own message
names the file, key or node, so read it first.

| Severity | Effect |
|---|---|
| error | The job fails. A model that fails a check of `convert` is not written |
| warning | The job succeeds, but something was assumed or deserves a look |
| note | For information |"""

RULES_TITLE = "Faults of Unity's runtimes"
RULES_INTRO = """\
These strike ONNX that may be valid. "Sentis" includes its later name, Inference Engine (2.2.1 and 2.4.0). Where a fix
ends in "or convert", `mlagents-bridge convert MODEL.onnx -o Fixed.onnx` rewrites the file."""

KEYS_HEAD = """\
<!-- Made by `python dev.py docs` from the fields in bridge/profile/. Edit those. -->
# Profile keys

Every key of a [profile](profile.md)."""

COMMANDS_HEAD = """\
<!-- Made by `python dev.py docs` from the help in bridge/cli/. Edit that. -->
# Commands

Each is run as `mlagents-bridge COMMAND`, and shows the same with `--help`. All share one
[exit status and JSON form](convert.md#exit-status-and-json). `mlagents-bridge --install-completion` adds completion to
your shell."""


def table(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table."""
    lines = []
    for cells in (header, *rows):
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def link(title: str) -> str:
    """A link to a heading on the same page."""
    anchor = re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
    return f"[{title}](#{anchor})"


def read_catalog() -> list[dict[str, Any]]:
    """The catalog's groups: a `title`, perhaps an `intro`, and `codes` with `severity`, `meaning` and `fix`."""
    groups = []
    for area in AREAS:
        groups += yaml.safe_load((CATALOG / f"{area}.yaml").read_text(encoding="utf-8"))
    return groups


def runtimes_with(rule: Rule) -> str:
    """The runtimes that have a fault, in few words."""
    if all(map(rule.applies_to, RUNTIMES)):
        return "any"
    parts = []
    for family in ("barracuda", "sentis"):
        members = [runtime for runtime in RUNTIMES if runtime.family == family]
        versions = [runtime.version for runtime in members]
        affected = [runtime.version for runtime in members if rule.applies_to(runtime)]
        if affected == versions:
            parts.append(family.title())
        elif len(affected) > 1 and " ".join(affected) in " ".join(versions):
            parts.append(f"{family.title()} {affected[0]} to {affected[-1]}")
        elif affected:
            parts.append(f"{family.title()} {' and '.join(affected)}")
    return ", ".join(parts)


def findings_page() -> str:
    """The catalog's codes, and then the graph rules, which carry their own text."""
    groups = read_catalog()
    titles = [*(group["title"] for group in groups), RULES_TITLE]
    parts = [FINDINGS_HEAD, " ·\n".join(map(link, titles))]
    listed = set()
    for group in groups:
        parts.append(f"## {group['title']}")
        if "intro" in group:
            parts.append(group["intro"])
        rows = []
        for code, entry in group["codes"].items():
            rows.append([f"`{code}`", entry["severity"], entry["meaning"], entry["fix"]])
            listed.add(code)
        parts.append(table(["Code", "Severity", "Meaning", "Fix"], rows))
    rows = []
    for rule in RULES:
        if rule.code not in listed:  # The catalog describes a code that other checks emit too.
            fix = rule.fix.replace(OR_CONVERT, ", or convert").format(model="MODEL.onnx")
            rows.append([f"`{rule.code}`", rule.severity, runtimes_with(rule), rule.effect, fix])
    parts += [f"## {RULES_TITLE}", RULES_INTRO, table(["Code", "Severity", "Runtimes", "Meaning", "Fix"], rows)]
    return "\n\n".join(parts) + "\n"


def types_within(annotation: Any) -> Iterator[Any]:
    """A type, and all that it is made of."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from types_within(argument)


def describe(field: FieldInfo) -> str:
    """A key's description, with the words that it takes and its default where the description leaves them out."""
    text = str(field.description)
    words = []
    for part in types_within(field.annotation):
        if typing.get_origin(part) is typing.Literal:
            words += [word for word in typing.get_args(part) if isinstance(word, str) and word not in words]
    if len(words) > 1 and not all(f"`{word}`" in text for word in words):
        text += " Takes " + ", ".join(f"`{word}`" for word in words) + "."
    if field.is_required():
        text += " Required."
    elif isinstance(field.default, int | float | str) and field.default is not False and "Default" not in text:
        text += f" Default: `{field.default}`."
    return text


def key_tables(title: str, path: str, fields: dict[str, FieldInfo], titles: dict[type, str]) -> list[str]:
    """The table of some keys, and then those of the keys within them. `titles` has the sections that are shown."""
    rows, within = [], []
    for name, field in fields.items():
        key = field.alias or name
        text = describe(field)
        for part in dict.fromkeys(filter(is_section, types_within(field.annotation))):
            if part not in titles:
                titles[part] = f"`{path}{key}`"
                part.model_rebuild()  # Resolves the types that it names as text.
                within += key_tables(titles[part], f"{path}{key}.", part.model_fields, titles)
            text += f" See {link(titles[part])}."
        rows.append([f"`{key}`", text])
    return [f"## {title}", table(["Key", "Meaning"], rows), *within]


def is_section(annotation: Any) -> bool:
    """Whether a type is a group of keys."""
    return typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section)


def keys_page() -> str:
    """The keys of a profile, with those under `source` grouped by the frameworks that take them."""
    titles: dict[type, str] = {Source: "`source`"}
    parts = [KEYS_HEAD, *key_tables("Top level", "", Profile.model_fields, titles)]
    parts += key_tables("`source`", "source.", CommonKeys.model_fields, titles)
    takers: dict[type[Section], list[str]] = {}
    for framework in FRAMEWORKS:
        for section in framework.keys:
            takers.setdefault(section, []).append(framework.name)
    groups: dict[str, dict[str, FieldInfo]] = {}
    for section, names in takers.items():
        own = {key: field for key, field in section.model_fields.items() if key not in CommonKeys.model_fields}
        groups.setdefault(", ".join(names), {}).update(own)
    for frameworks, fields in groups.items():
        parts += key_tables(f"`source` for {frameworks}", "source.", fields, titles)
    return "\n\n".join(parts) + "\n"


def parameter_row(parameter: Any) -> list[str]:
    """A command's argument or option as it is typed, and its help."""
    text = parameter.help or ""
    if parameter.param_type_name == "argument":
        return [f"`{parameter.metavar or parameter.name.upper()}`", text]
    spelling = ", ".join(parameter.opts)
    if not parameter.is_flag:
        spelling += f" {parameter.metavar or parameter.name.upper()}"
        default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
        if isinstance(default, Path):
            default = default.as_posix()
        if default is not None and "default" not in text.lower():
            text += f" Default: {default}."
    return [f"`{spelling}`", text.strip()]


def command_tables(group: Any, prefix: str = "") -> list[str]:
    """The summary and the parameters of each command in a group, and in the groups within it."""
    parts = []
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            parts += command_tables(command, f"{prefix}{name} ")
            continue
        summary = command.help.split("\n\n")[0]
        parts += [f"## {prefix}{name}", " ".join(summary.split())]
        rows = [parameter_row(parameter) for parameter in command.params if not parameter.hidden]
        if rows:
            parts.append(table(["Argument", "Meaning"], rows))
    return parts


def commands_page() -> str:
    """Every command, as its help describes it."""
    return "\n\n".join([COMMANDS_HEAD, *command_tables(typer.main.get_command(app))]) + "\n"


def generated_files() -> dict[Path, str]:
    """Each generated file, with the text that it should have."""
    return {
        DOCS / "reference" / "commands.md": commands_page(),
        DOCS / "reference" / "findings.md": findings_page(),
        DOCS / "reference" / "profile-keys.md": keys_page(),
        DOCS / "profile.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for file, content in generated_files().items():
        file.write_text(content, encoding="utf-8", newline="\n")
