"""From a file or a mapping to profiles, with errors that give the line and the likely fix."""

import difflib
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.errors import InputError
from bridge.messages import BLANK, listing
from bridge.profile.document import PlainScalar, read_document
from bridge.profile.model import Profile
from bridge.profile.section import Section

_MAX_DEPTH = 10  # Values from Python may hold themselves.
_MAX_PROBLEMS = 10
_BATCH_KEYS = ("defaults", "models")


def is_profile(path: Path) -> bool:
    """Tell a profile from a checkpoint, by its suffix."""
    return path.suffix.lower() in (".yaml", ".yml")


def load_profile(path: Path) -> Profile:
    """Read a file that holds the profile of one model."""
    profiles = load_profiles(path)
    if len(profiles) != 1:
        raise InputError(f"{path} is a batch of {len(profiles)} models. Name a profile of one model here.")
    return profiles[0]


def load_profiles(path: Path) -> list[Profile]:
    """Read a file that holds one profile, or a batch of them."""
    return [make_profile(values, path.parent, str(path)) for values in read_entries(path)]


def read_entries(path: Path) -> list[Any]:
    """The values of the one profile in a file, or of each entry of a batch profile with its defaults."""
    document = read_document(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a profile. It must start with `source:`, or `models:`.", code="bad-profile")
    known = [*_keys(Profile), *_BATCH_KEYS]
    # A top-level key may exist only to hold an anchor.
    for key in list(document):
        if key not in known and (key.is_anchor or key.startswith("x-")):
            del document[key]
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
    blanks = list(_blank_keys(values))
    if blanks:
        message = f"{label}: {blanks[0]} is still blank ({BLANK}). Fill it in"
        if len(blanks) > 1:
            message += f", and {listing(blanks[1:])} too"
        raise InputError(f"{message}.", code="bad-profile")
    try:
        return Profile.model_validate(values, context={"base": base})
    except ValidationError as error:
        raise InputError("\n".join(_problems(error, values, label)[:_MAX_PROBLEMS]), code="bad-profile") from error


def merge(base: Any, changes: Any) -> Any:
    """Lay `changes` over `base`. Mappings are merged key by key, and anything else is replaced."""
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    # A changed key is taken from `changes`, since it knows the line that an error should name.
    merged = {key: value for key, value in base.items() if key not in changes}
    for key, value in changes.items():
        merged[key] = merge(base.get(key), value)
    return merged


def _blank_keys(value: Any, key: str = "", depth: int = 0) -> Iterator[str]:
    """The keys at which a line that a message offered was pasted without being filled in."""
    if isinstance(value, str) and value == BLANK:
        yield key
    elif isinstance(value, Mapping) and depth < _MAX_DEPTH:
        for name, item in value.items():
            yield from _blank_keys(item, f"{key}.{name}".lstrip("."), depth + 1)
    elif isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        for index, item in enumerate(value):
            yield from _blank_keys(item, f"{key}[{index}]", depth + 1)


def _long_form(entry: Any) -> Any:
    """In a batch, an entry may be just a checkpoint, and `checkpoint` and `policy` may stand outside `source`."""
    if not isinstance(entry, dict):
        return {"source": {"checkpoint": entry}}
    source = {key: value for key, value in entry.items() if key in ("checkpoint", "policy")}
    others = {key: value for key, value in entry.items() if key not in source}
    return merge({"source": source}, others)


def _problems(error: ValidationError, values: Any, label: str) -> list[str]:
    """One message for each key that is wrong, with unknown keys first."""
    unknown_keys = [one for one in error.errors() if one["type"] == "extra_forbidden"]
    others = [one for one in error.errors() if one["type"] != "extra_forbidden"]
    messages: dict[str, str] = {}
    for one in unknown_keys + others:
        if one["type"] == "missing" and unknown_keys:  # A misspelled key also shows as a missing one.
            continue
        if one["type"] == "too_short" and one["input"]:  # A list with one bad item also shows as too short.
            continue
        key, message = _explain(one, values, label)
        messages.setdefault(key, message)
    return list(messages.values())


def _explain(error: Mapping[str, Any], values: Any, label: str) -> tuple[str, str]:
    """Turn one of pydantic's errors into the dotted key that it is about, and a message."""
    # Follow the error's location through the user's values. Parts that are not among them name members of a union.
    section: type[Section] | None = Profile
    siblings = _keys(Profile)
    key, line = "", 0
    for part in error["loc"]:
        if isinstance(part, int) and isinstance(values, list | tuple) and part < len(values):
            key += f"[{part}]"
            values = values[part]
        elif isinstance(values, Mapping) and (part in values or error["type"] == "missing"):
            key += f".{part}"
            line = _line_of(part, values) or line
            values = values.get(part)
            siblings = _keys(section) if section else {}
            section = siblings.get(part)
    key = key.lstrip(".") or "the profile"
    where = f"{label}, line {line}" if line else label

    if error["type"] == "extra_forbidden":
        return key, f"{where}: unknown key {key}. {_fix_for_unknown(str(error['loc'][-1]), list(siblings))}"
    if error["type"] == "missing":
        return key, f"{where}: {key} is missing. Add it."
    wanted = "Input should be a mapping of keys" if error["type"] == "model_type" else error["msg"]
    wanted = wanted.removeprefix("Value error, ").replace("Input should", "should").replace("tuple", "list")
    found = "empty" if values is None else str(values)[:80]
    return key, f"{where}: {key} {wanted}, but is {found}. Correct it."


def _line_of(key: object, values: Mapping[Any, Any]) -> int:
    """The line of a key in its YAML file; 0 for a key that is missing, or that came from Python."""
    for name in values:
        if name == key and isinstance(name, PlainScalar):
            return name.line
    return 0


def _fix_for_unknown(name: str, siblings: Sequence[str]) -> str:
    for home, section in _keys(Profile).items():
        if section and name in _keys(section):
            return f"It belongs under `{home}`."
    if name in _keys(Profile):
        return "It belongs at the top level, with no indentation."
    return _suggest(name, siblings) or f"The keys here are: {', '.join(siblings)}."


def _keys(section: type[Section]) -> dict[str, type[Section] | None]:
    """The keys of a section, each with the section that it holds, if any."""
    return {field.alias or name: _section_in(field.annotation) for name, field in section.model_fields.items()}


def _section_in(annotation: Any) -> type[Section] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    for argument in typing.get_args(annotation):
        if section := _section_in(argument):
            return section
    return None


def _suggest(name: str, choices: Sequence[str]) -> str:
    matches = difflib.get_close_matches(name.lower(), choices, 1)
    return f"Did you mean {matches[0]}?" if matches else ""
