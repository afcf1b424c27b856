"""What a checkpoint holds, and the choice of one policy among several."""

from collections.abc import Iterable
from dataclasses import dataclass

from bridge.errors import InputError, MissingKeyError


@dataclass(frozen=True)
class Contents:
    """What a batch needs to know of a checkpoint before converting it. `policies` is empty where they have no names."""

    policies: tuple[str, ...] = ()
    step: int | None = None
    run: str | None = None


def choose_policy(names: Iterable[str], wanted: str | None, holder: object) -> str:
    """Pick the policy that `source.policy` names, or the only one. `holder` is the checkpoint, for messages."""
    names = list(names)
    if wanted in names:
        return str(wanted)
    if wanted is None and len(names) == 1:
        return names[0]
    listed = ", ".join(names)
    if wanted is None:
        raise MissingKeyError(
            f"{holder} holds {len(names)} policies: {listed}. Choose one with --policy, or `all` for each.",
            {"source.policy": names[0] if names else "NAME"},
        )
    message = f"{holder} has no policy {wanted}. It holds: {listed}. Correct --policy or source.policy."
    raise InputError(message, code="unknown-policy")
