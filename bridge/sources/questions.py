"""Asking for all that a checkpoint does not record, in one round."""

from collections.abc import Mapping

from bridge.errors import MissingKeyError


class Questions:
    """Collects what the profile must say, so that it is all asked for at once. False while there is nothing."""

    def __init__(self) -> None:
        self.reasons: list[str] = []
        self.keys: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self.keys)

    def add(self, reason: str, keys: Mapping[str, str]) -> None:
        """Ask for `keys`, as a `MissingKeyError` does."""
        if reason:
            self.reasons.append(reason)
        self.keys.update(keys)

    def error(self) -> MissingKeyError:
        """The one error that asks for everything."""
        return MissingKeyError(" ".join(self.reasons), self.keys)

    def ask(self) -> None:
        """Raise `error`, if there is anything to ask."""
        if self:
            raise self.error()
