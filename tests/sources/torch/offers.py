"""Reading the lines that an error or a warning offers, as a user would paste them."""

import re

import yaml

from bridge.profile.load import merge


def offered(problem):
    """The profile values in a MissingKeyError, or between backticks in another message."""
    text = getattr(problem, "message", str(problem))
    if "writes one):\n" in text:
        return yaml.safe_load(text.partition("writes one):\n")[2])
    lines = re.findall(r"`(\w+: [^`]*)`", text.partition("This was tried")[2])
    removed = dict.fromkeys(re.findall(r"remove source\.(\w+)", text))
    return {"source": removed | (yaml.safe_load("\n".join(lines)) or {})}


def filled(value, *answers):
    """`value` with its blanks filled in, in order. There must be one answer for each."""
    answers = list(answers)

    def fill(inner):
        if isinstance(inner, dict):
            return {key: fill(item) for key, item in inner.items()}
        if isinstance(inner, list):
            return [fill(item) for item in inner]
        return answers.pop(0) if inner == "..." else inner

    result = fill(value)
    assert not answers
    return result


def paste(convert, given, lines, **source):
    lines = merge({"source": source}, lines)
    keys = {key: value for key, value in lines.pop("source").items() if value is not None}
    return convert(given, lines, **keys)
