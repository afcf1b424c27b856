"""The action space, which Sample Factory does not save."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bridge.arrays import Array
from bridge.errors import ActionMismatchError, InputError, MissingKeyError
from bridge.findings import Finding
from bridge.profile import Profile

_SUBSPACE = re.compile(r"(box|discrete)\(([1-9]\d{0,6})\)")
_MAX_INFERRED_WIDTH = 1024


@dataclass(frozen=True)
class Subspace:
    """One member of the action space."""

    kind: Literal["Box", "Discrete"]
    size: int

    @property
    def width(self) -> int:
        """How many of the head's outputs it takes. A Box has a mean and a log-std for each action."""
        return 2 * self.size if self.kind == "Box" else self.size


def action_space(
    profile: Profile, width: int, inferred: Sequence[Subspace], label: str
) -> tuple[Sequence[Subspace], list[Finding]]:
    """Work out the action space for a head of `width` outputs. `inferred` is from `infer_from_optimizer`."""
    if profile.source.action_space:
        key, space = "source.action_space", _parse(profile.source.action_space)
    else:
        key, space = "`actions`", _from_actions(profile, width, inferred, label)
    if _width(space) != width:
        raise ActionMismatchError(
            f"The actions do not fit the policy. {describe(space)} needs {_width(space)} outputs, and the head in "
            f"{label} has {width}. {_possibilities(width, inferred)} Correct {key}."
        )
    if not inferred or _join_boxes(space) == list(inferred):
        return space, []
    message = (
        f"The actions are read as {describe(space)}, as given, but the optimizer's state in {label} is that of a "
        f"{describe(inferred)}. Compare with the environment's action space, and correct the profile."
    )
    return space, [Finding("action-space-doubted", "warning", message)]


def infer_from_optimizer(optimizer: Any, shape: tuple[int, ...]) -> list[Subspace]:
    """Read the action space from the optimizer's state for the head's weight of this shape; nothing if it is unclear.

    Adding a number to all logits of a softmax changes nothing, so their gradients sum to zero, and so do the running
    means that Adam keeps of them. The rows of a Box do not. Boxes side by side look like one.
    """
    gradients = _mean_gradients(optimizer, shape)
    if gradients is None or shape[0] > _MAX_INFERRED_WIDTH or shape[1] < 4 or not np.isfinite(gradients).all():
        return []
    largest_columns = np.argsort(-np.abs(gradients).sum(0))[:32]
    rows = gradients[:, largest_columns]
    sizes = np.abs(rows).max(1)
    if sizes.min() <= 1e-3 * sizes.max():  # A row with next to no gradient could belong to either neighbor.
        return []

    space = []
    start = box_rows = 0
    while True:
        sums = np.abs(rows[start:].cumsum(0)).max(1, initial=0)
        ends = np.flatnonzero(sums < 0.02 * sizes.min())
        if start < len(rows) and not len(ends):  # No softmax starts at this row.
            start += 1
            box_rows += 1
            continue
        if box_rows % 2:
            return []
        if box_rows:
            space.append(Subspace("Box", box_rows // 2))
        if start == len(rows):
            return space
        space.append(Subspace("Discrete", int(ends[0]) + 1))
        start += space[-1].size
        box_rows = 0


def describe(space: Sequence[Subspace]) -> str:
    """Write an action space as `source.action_space` takes it."""
    text = ", ".join(f"{part.kind}({part.size})" for part in space)
    return text if len(space) == 1 else f"Tuple({text})"


def _mean_gradients(optimizer: Any, shape: tuple[int, ...]) -> Array | None:
    """Adam's running mean for the head's weight, which is one of the last two parameters."""
    state = optimizer.get("state") if isinstance(optimizer, dict) else None
    if not isinstance(state, dict):
        return None
    means = [one.get("exp_avg") for one in state.values() if isinstance(one, dict)]
    for mean in means[-2:]:
        if isinstance(mean, np.ndarray) and mean.shape == shape:
            return mean.astype(np.float64)
    return None


def _from_actions(profile: Profile, width: int, inferred: Sequence[Subspace], label: str) -> list[Subspace]:
    continuous, branches = profile.actions.continuous or 0, profile.actions.branches or ()
    if not continuous and not branches:
        raise MissingKeyError(
            f"Sample Factory does not save the action space, and the head in {label} has {width} outputs. "
            f"{_possibilities(width, inferred)} Give the actions, or name the agent's prefab as `behavior`.",
            _profile_keys(inferred or [Subspace("Discrete", width)]),
        )
    box = [Subspace("Box", continuous)] if continuous else []
    discrete = [Subspace("Discrete", size) for size in branches]
    candidates = [discrete]
    if len(branches) > 1:  # Unity's branches may have been flattened into one Discrete, which the builder undoes.
        candidates.append([Subspace("Discrete", math.prod(branches))])
    fitting = [candidate for candidate in candidates if _width([*box, *candidate]) == width]

    inferred_discrete = [part for part in inferred if part.kind == "Discrete"]
    if inferred and inferred_discrete in fitting and _continuous_size(inferred) == continuous:
        return list(inferred)
    if len(fitting) > 1:
        raise MissingKeyError(
            f"The head in {label} fits both {describe(discrete)} and its flattened form, {describe(fitting[1])}.",
            {"source.action_space": describe([*box, *discrete])},
        )
    if box and branches and fitting:
        raise MissingKeyError(
            f"The head in {label} is a Tuple of Box and Discrete actions, and their order in it is not saved.",
            {"source.action_space": describe([*box, *fitting[0]])},
        )
    return box + (fitting[0] if fitting else discrete)


def _parse(text: str) -> list[Subspace]:
    members = re.sub(r"\s", "", text.lower())
    if members.startswith("tuple(") and members.endswith(")"):
        members = members.removeprefix("tuple(").removesuffix(")")
    space = []
    for member in members.split(","):
        match = _SUBSPACE.fullmatch(member)
        if match is None:
            message = f"source.action_space is {text}. Write it as Box(2), Discrete(3) or Tuple(Discrete(3), Box(2))."
            raise InputError(message, code="bad-profile")
        space.append(Subspace("Box" if match[1] == "box" else "Discrete", int(match[2])))
    return space


def _width(space: Sequence[Subspace]) -> int:
    return sum(part.width for part in space)


def _continuous_size(space: Sequence[Subspace]) -> int:
    return sum(part.size for part in space if part.kind == "Box")


def _join_boxes(space: Sequence[Subspace]) -> list[Subspace]:
    """Boxes side by side as one, which is how the optimizer's state shows them."""
    joined: list[Subspace] = []
    for part in space:
        if joined and part.kind == joined[-1].kind == "Box":
            joined[-1] = Subspace("Box", joined[-1].size + part.size)
        else:
            joined.append(part)
    return joined


def _possibilities(width: int, inferred: Sequence[Subspace]) -> str:
    options = []
    if width % 2 == 0:
        options.append(f"`continuous: {width // 2}` (a mean and a log-std each)")
    options.append(f"`branches: [{width}]`")
    if width > 3:
        options.append(f"several branches that add up to {width}, or a Tuple of both kinds")
    text = f"That allows {', or '.join(options)}."
    if inferred:
        text += f" The optimizer's state suggests {describe(inferred)}."
    return text


def _profile_keys(space: Sequence[Subspace]) -> dict[str, str]:
    keys = {}
    if continuous := _continuous_size(space):
        keys["actions.continuous"] = str(continuous)
    if branches := [part.size for part in space if part.kind == "Discrete"]:
        keys["actions.branches"] = str(branches)
    return keys
