"""Asking for `source.factory` where a checkpoint holds a class of the user's, and refusing it where it holds none."""

from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.profile import Source


def factory_needed(label: str, kind: str, dotted_name: str, example: str) -> MissingKeyError:
    """The error for a checkpoint with a custom `kind` of class, such as "model". `example` is a value for the key."""
    message = (
        f"{label} has the custom {kind} {dotted_name.removeprefix('__main__.')}. Its weights are saved, but what it "
        "does with them is your code, which runs only if you name it."
    )
    if dotted_name.startswith("__main__."):  # The training script defines it.
        message += " That file is run, so its training must stand under `if __name__ == '__main__':`."
    return MissingKeyError(message, {"source.factory": example})


def refuse_factory(source: Source, label: str, stock_parts: str) -> None:
    """Refuse `source.factory` and its arguments for a checkpoint that has only `stock_parts`, such as "network"."""
    if source.factory or source.args or source.kwargs:
        raise InputError(
            f"{label} has a stock {stock_parts}, so there is nothing for source.factory to build. Remove that key and "
            "its arguments.",
            code="bad-profile",
        )


def unused_arguments(source: Source, label: str) -> list[Finding]:
    """Warn of a factory's arguments for a live object, which is built already."""
    keys = [f"source.{key}" for key in ("args", "kwargs") if getattr(source, key)]
    if not keys:
        return []
    message = (
        f"{label} is built already, so it is converted as it is, without {' and '.join(keys)}. Remove that, or "
        "build the object with those arguments."
    )
    return [Finding("arguments-unused", "warning", message)]
