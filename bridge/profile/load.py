"""From a file or a mapping to profiles, with errors that give the line and the likely fix."""

import difflib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.errors import InputError
from bridge.profile.document import read_document
from bridge.profile.model import Profile
from bridge.profile.section import Section

_BATCH_KEYS = ("defaults", "models")


def is_profile(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def load_profile(path: Path) -> Profile:
    profiles = load_profiles(path)
    if len(profiles) != 1:
        raise InputError(f"{path} is a batch of {len(profiles)} models. Name a profile of one model here.")
    return profiles[0]


def load_profiles(path: Path) -> list[Profile]:
    return [make_profile(values, path.parent, str(path)) for values in read_entries(path)]


def read_entries(path: Path) -> list[Any]:
    """The values of the one profile in a file, or of each entry of a batch profile with its defaults."""
    document = read_document(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a profile. It must start with `source:`, or `models:`.", code="bad-profile")
    known = [*_keys(Profile), *_BATCH_KEYS]
    # A top-level key may exist only to hold an anchor.
    document = {key: value for key, value in document.items() if key in known or not (key.anchors or key[:2] == "x-")}
    if not any(key in document for key in _BATCH_KEYS):
        return [document]
    for key in document:
        if key not in _BATCH_KEYS:
            fix = _suggest(key, _BATCH_KEYS) or "Move it under `defaults`."
            raise InputError(f"{path}, line {key.line}: a batch has no key {key}. {fix}", code="bad-profile")
    defaults, models = document.get("defaults") or {}, document.get("models")
    if not (isinstance(defaults, dict) and isinstance(models, list) and models):
        raise InputError(
            f"{path}: `models` must list a model or more, and `defaults` be a mapping.", code="bad-profile"
        )
    return [merge(_long_form(defaults), _long_form(model)) for model in models]


def make_profile(values: Any, base: Path = Path(), label: str = "The profile") -> Profile:
    """A profile from plain values, with paths taken from `base`."""
    try:
        return Profile.model_validate(values, context={"base": base})
    except ValidationError as error:
        problems: dict[str, str] = {}
        errors = sorted(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        for one in errors:
            # A misspelt key also shows as a missing one.
            echo = one["type"] == "missing" and errors[0]["type"] == "extra_forbidden"
            # A list with one bad item also shows as too short.
            if not echo and not (one["type"] == "too_short" and one["input"]):
                problems.setdefault(*_explain(one, values, label))
        raise InputError("\n".join(list(problems.values())[:10]), code="bad-profile") from error


def merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    kept = {key: value for key, value in base.items() if key not in changes}
    return kept | {key: merge(base.get(key), value) for key, value in changes.items()}


def _long_form(entry: Any) -> Any:
    """In a batch, an entry may be just a checkpoint, and `checkpoint` and `policy` may stand outside `source`."""
    if not isinstance(entry, dict):
        return {"source": {"checkpoint": entry}}
    source = {key: value for key, value in entry.items() if key in ("checkpoint", "policy")}
    return merge({"source": source}, {key: value for key, value in entry.items() if key not in source})


def _explain(error: Mapping[str, Any], values: Any, label: str) -> tuple[str, str]:
    """The dotted key that `error` is about, and the message."""
    section: type[Section] | None = Profile
    names, line, siblings = [], 0, _keys(Profile)
    for part in error["loc"]:
        if isinstance(part, int) and isinstance(values, list | tuple) and part < len(values):
            names.append(f"[{part}]")
            values = values[part]
        elif isinstance(values, Mapping) and (part in values or error["type"] == "missing"):
            names.append(f".{part}")
            line = next((getattr(key, "line", line) for key in values if key == part), line)
            siblings, values = _keys(section) if section else {}, values.get(part)
            section = siblings.get(part)
    key = "".join(names).lstrip(".") or "the profile"
    where = f"{label}, line {line}" if line else label
    if error["type"] == "extra_forbidden":
        name = str(error["loc"][-1])
        homes = [
            f"It belongs under `{home}`." for home, inner in _keys(Profile).items() if inner and name in _keys(inner)
        ]
        homes += ["It belongs at the top level, with no indentation."] * (name in _keys(Profile))
        fix = (homes and homes[0]) or _suggest(name, list(siblings)) or f"The keys here are: {', '.join(siblings)}."
        return key, f"{where}: unknown key {key}. {fix}"
    if error["type"] == "missing":
        return key, f"{where}: {key} is missing. Add it."
    wanted = "Input should be a mapping of keys" if error["type"] == "model_type" else error["msg"]
    wanted = wanted.removeprefix("Value error, ").replace("Input should", "should").replace("tuple", "list")
    return key, f"{where}: {key} {wanted}, but is {'empty' if values is None else str(values)[:80]}. Correct it."


def _keys(section: type[Section]) -> dict[str, type[Section] | None]:
    """The keys of a section, each with the section that it holds, if any."""
    return {field.alias or name: _section_in(field.annotation) for name, field in section.model_fields.items()}


def _section_in(annotation: Any) -> type[Section] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)


def _suggest(name: str, choices: Sequence[str]) -> str:
    return "".join(f"Did you mean {match}?" for match in difflib.get_close_matches(name.lower(), choices, 1))
