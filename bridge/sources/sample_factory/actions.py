"""The action heads, and the action space that they come from, which Sample Factory does not save."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import Tensor

from bridge.arrays import Array
from bridge.errors import ActionMismatchError, InputError, MissingKeyError
from bridge.findings import Finding
from bridge.policy import Continuous, Discrete, Head
from bridge.profile import Profile
from bridge.sources.sample_factory.saved import SavedExperiment

_LOG_STD_RANGE = (math.log(1e-4), math.log(1e4))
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


def find_action_space(
    saved: SavedExperiment, head_shape: Sequence[int], profile: Profile, *, has_fixed_std: bool
) -> tuple[Sequence[Subspace], list[Finding]]:
    """Work out the action space, and any doubts about it. `head_shape` is that of the last layer's weight."""
    width, label = head_shape[0], saved.weights.label
    if not has_fixed_std:
        inferred = _infer_from_optimizer(saved.content.get("optimizer"), tuple(head_shape))
        return _stated_space(profile, width, inferred, label)
    # Only a lone Box has a std that is no output of the network, so here the action space is known.
    space = [Subspace("Box", width)]
    if profile.source.action_space:
        _stated_space(profile, 2 * width, space, label)  # Refuses one of another size.
    return space, []


def action_heads(space: Sequence[Subspace], log_std: Tensor | None) -> tuple[Head, ...]:
    """One head for each member of the action space. `log_std` is None where the network gives it."""
    heads: list[Head] = []
    for part in space:
        if part.kind == "Discrete":
            heads.append(Discrete((part.size,)))
        elif log_std is None:
            heads.append(Continuous(part.size, "head", _LOG_STD_RANGE))
        else:
            heads.append(Continuous(part.size, log_std.reshape(part.size), _LOG_STD_RANGE))
    return tuple(heads)


def action_facts(space: Sequence[Subspace], profile: Profile) -> list[str]:
    """What the result says of the actions."""
    facts = [f"the action space is {_describe(space)}"]
    if _continuous_size(space) and profile.actions.low is None and profile.actions.high is None:
        facts.append("actions are not clipped, as in Sample Factory; actions.low and actions.high add a clip")
    return facts


def _stated_space(
    profile: Profile, width: int, inferred: Sequence[Subspace], label: str
) -> tuple[Sequence[Subspace], list[Finding]]:
    """The profile's action space, checked against a head of `width` outputs and the space that was `inferred`."""
    if profile.source.action_space:
        key, space = "source.action_space", _parse(profile.source.action_space)
    else:
        key, space = "`actions`", _from_actions(profile, width, inferred, label)
    if _width(space) != width:
        raise ActionMismatchError(
            f"The actions do not fit the policy. {_describe(space)} needs {_width(space)} outputs, and the head in "
            f"{label} has {width}. {_possibilities(width, inferred)} Correct {key}."
        )
    if not inferred or _join_boxes(space) == list(inferred):
        return space, []
    message = (
        f"The actions are read as {_describe(space)}, as given, but the optimizer's state in {label} is that of a "
        f"{_describe(inferred)}. Compare with the environment's action space, and correct the profile."
    )
    return space, [Finding("action-space-doubted", "warning", message)]


def _infer_from_optimizer(optimizer: Any, shape: tuple[int, ...]) -> list[Subspace]:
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

    tolerance = 0.02 * sizes.min()
    space = []
    start = 0
    while start < len(rows):
        if size := _softmax_size(rows[start:], tolerance):
            space.append(Subspace("Discrete", size))
        else:  # A Box runs up to the next softmax, and has a mean and a log-std for each action.
            end = start + 1
            while end < len(rows) and not _softmax_size(rows[end:], tolerance):
                end += 1
            if (end - start) % 2:
                return []
            space.append(Subspace("Box", (end - start) // 2))
        start += space[-1].width
    return space


def _softmax_size(rows: Array, tolerance: float) -> int:
    """How many of the first rows sum to zero, as the logits of one softmax do; 0 if no softmax starts here."""
    sums = np.abs(rows.cumsum(0)).max(1)
    ends = np.flatnonzero(sums < tolerance)
    return int(ends[0]) + 1 if len(ends) else 0


def _describe(space: Sequence[Subspace]) -> str:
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
    """The action space that the profile's `actions` describe. Where several would fit, it is asked for."""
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
            f"The head in {label} fits both {_describe(discrete)} and its flattened form, {_describe(fitting[1])}.",
            {"source.action_space": _describe([*box, *discrete])},
        )
    if box and branches and fitting:
        raise MissingKeyError(
            f"The head in {label} is a Tuple of Box and Discrete actions, and their order in it is not saved.",
            {"source.action_space": _describe([*box, *fitting[0]])},
        )
    if fitting:
        return box + fitting[0]
    return box + discrete  # The caller says why it does not fit.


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
        text += f" The optimizer's state suggests {_describe(inferred)}."
    return text


def _profile_keys(space: Sequence[Subspace]) -> dict[str, str]:
    keys = {}
    if continuous := _continuous_size(space):
        keys["actions.continuous"] = str(continuous)
    if branches := [part.size for part in space if part.kind == "Discrete"]:
        keys["actions.branches"] = str(branches)
    return keys
