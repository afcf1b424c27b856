"""The action space, which Sample Factory does not save."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.profile import Profile

_PART = re.compile(r"(box|discrete)\(([1-9]\d{0,6})\)")
_MAX_TRACED_WIDTH = 1024


@dataclass(frozen=True)
class Part:
    """One member of the action space. A Box has a mean and a log-std for each action."""

    kind: Literal["Box", "Discrete"]
    size: int

    @property
    def width(self) -> int:
        return self.size * (2 if self.kind == "Box" else 1)


def action_parts(
    profile: Profile, width: int, traced: Sequence[Part], label: str
) -> tuple[Sequence[Part], list[Finding]]:
    """The action space for a head of `width` outputs. `traced` is from `traced_parts`."""
    given = profile.source.action_space
    parts = _parse(given) if given else _from_actions(profile, width, traced, label)
    if (wanted := sum(part.width for part in parts)) != width:
        raise InputError(
            f"The actions do not fit the policy. {written(parts)} needs {wanted} outputs, and the head in {label} has "
            f"{width}. {_readings(width, traced)} Correct {'source.action_space' if given else '`actions`'}.",
            code="action-mismatch",
        )
    message = (
        f"The actions are read as {written(parts)}, as given, but the optimizer's state in {label} is that of a "
        f"{written(traced)}. Compare with the environment's action space, and correct the profile."
    )
    doubted = bool(traced) and _merged(parts) != list(traced)
    return parts, [Finding("action-space-doubted", "warning", message)] if doubted else []


def traced_parts(optimizer: Any, shape: tuple[int, ...]) -> list[Part]:
    """The action space as training left its mark on the optimizer, or nothing if the mark is not clear.

    Adding a number to all logits of a softmax changes nothing, so their gradients sum to zero, and so do the running
    means that Adam keeps of them. The rows of a Box do not. Boxes side by side look like one.
    """
    state = optimizer.get("state") if isinstance(optimizer, dict) else None
    means = [one.get("exp_avg") for one in state.values() if isinstance(one, dict)] if isinstance(state, dict) else []
    found = [mean for mean in means[-2:] if isinstance(mean, np.ndarray) and mean.shape == shape]
    if not found or shape[0] > _MAX_TRACED_WIDTH or shape[1] < 4 or not np.isfinite(found[0]).all():
        return []
    rows = found[0].astype(np.float64)
    rows = rows[:, np.argsort(-np.abs(rows).sum(0))[:32]]
    sizes = np.abs(rows).max(1)
    if sizes.min() <= 1e-3 * sizes.max():  # A row with next to no gradient could belong to either neighbor.
        return []
    parts, start, boxed = [], 0, 0
    while start <= len(rows):
        ends = np.flatnonzero(np.abs(rows[start:].cumsum(0)).max(1, initial=0) < 0.02 * sizes.min())
        if not len(ends) and start < len(rows):
            start, boxed = start + 1, boxed + 1
            continue
        if boxed % 2:
            return []
        parts += [Part("Box", boxed // 2)] * bool(boxed) + [Part("Discrete", int(end) + 1) for end in ends[:1]]
        start, boxed = start + 1 + int(ends[:1].sum()), 0
    return parts


def written(parts: Sequence[Part]) -> str:
    text = ", ".join(f"{part.kind}({part.size})" for part in parts)
    return text if len(parts) == 1 else f"Tuple({text})"


def _from_actions(profile: Profile, width: int, traced: Sequence[Part], label: str) -> Sequence[Part]:
    continuous, branches = profile.actions.continuous or 0, profile.actions.branches or ()
    if not continuous and not branches:
        reason = f"Sample Factory does not save the action space, and the head in {label} has {width} outputs."
        reason += f" {_readings(width, traced)} Give the actions, or name the agent's prefab as `behavior`."
        raise MissingKeyError(reason, _keys(traced or [Part("Discrete", width)]))
    box, discrete = [Part("Box", continuous)] * bool(continuous), [Part("Discrete", size) for size in branches]
    # Several of Unity's branches may have been flattened into one Discrete, which the builder undoes.
    flattened = [Part("Discrete", math.prod(branches))] * (len(branches) > 1)
    readings = [one for one in (discrete, flattened) if sum(part.width for part in (*box, *one)) == width]
    readings = [one for one in readings if one or not branches]
    kinds = [[part for part in traced if part.kind == kind] for kind in ("Box", "Discrete")]
    if traced and kinds[1] in readings and sum(part.size for part in kinds[0]) == continuous:
        return traced
    if branches and len(readings) > 1:
        raise MissingKeyError(
            f"The head in {label} fits both {written(discrete)} and its flattened form, {written(flattened)}.",
            {"source.action_space": written([*box, *discrete])},
        )
    if box and branches and readings:
        raise MissingKeyError(
            f"The head in {label} is a Tuple of Box and Discrete actions, and their order in it is not saved.",
            {"source.action_space": written([*box, *readings[0]])},
        )
    return [*box, *(readings[0] if readings else discrete)]


def _parse(text: str) -> list[Part]:
    plain = re.sub(r"\s", "", text.lower())
    plain = plain[6:-1] if plain.startswith("tuple(") and plain.endswith(")") else plain
    matches = [_PART.fullmatch(part) for part in plain.split(",")]
    if not all(matches):
        message = f"source.action_space is {text}. Write it as Box(2), Discrete(3) or Tuple(Discrete(3), Box(2))."
        raise InputError(message, code="bad-profile")
    return [Part("Box" if match[1] == "box" else "Discrete", int(match[2])) for match in matches if match]


def _merged(parts: Sequence[Part]) -> list[Part]:
    merged: list[Part] = []
    for part in parts:
        joins = merged and part.kind == merged[-1].kind == "Box"
        merged.append(Part("Box", merged.pop().size + part.size) if joins else part)
    return merged


def _readings(width: int, traced: Sequence[Part]) -> str:
    readings = [f"`continuous: {width // 2}` (a mean and a log-std each)"] * (width % 2 == 0)
    readings += [f"`branches: [{width}]`"]
    readings += [f"several branches that add up to {width}, or a Tuple of both kinds"] * (width > 3)
    hint = f" The optimizer's state suggests {written(traced)}." if traced else ""
    return f"That allows {', or '.join(readings)}.{hint}"


def _keys(parts: Sequence[Part]) -> dict[str, str]:
    continuous = sum(part.size for part in parts if part.kind == "Box")
    branches = [part.size for part in parts if part.kind == "Discrete"]
    return {
        key: str(value) for key, value in (("actions.continuous", continuous), ("actions.branches", branches)) if value
    }
